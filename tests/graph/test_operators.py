"""Small models that cover the operators, against onnxruntime."""

import numpy as np
import pytest

import tilelang.graph
from tilelang.graph.translate import TRANSLATIONS

POSITIVE = np.linspace(0.5, 1.5, 24, dtype=np.float32)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


MODELS = {
    "mobile": (
        """(float[N, 3, 17, 18] x) => (float[N, 10] y, float[N, 48, 3, 3] side) {
            p = Pad(x, pads)
            c1 = Conv<strides = [2, 2]>(p, w1)
            n1 = BatchNormalization(c1, gamma, beta, beta, gamma)
            a1 = Clip(n1, zero, six)
            c2 = Conv<group = 24, auto_pad = "SAME_UPPER">(a1, depthwise, beta)
            a2 = HardSwish(c2)
            s = GlobalAveragePool(a2)
            e = Conv(s, w2)
            g = HardSigmoid(e)
            m = Mul(a2, g)
            c3 = Conv(m, w2)
            r = Add(a1, c3)
            o = Relu(r)
            top = MaxPool<kernel_shape = [3, 3], strides = [3, 3], ceil_mode = 1>(o)
            mean = AveragePool<kernel_shape = [3, 3], strides = [3, 3], pads = [1, 1, 0, 0]>(o)
            side = Concat<axis = 1>(top, mean)
            best = GlobalMaxPool(o)
            d = Dropout(best)
            f = Flatten(d)
            y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(f, w3, b3)
        }""",
        17,
        {"pads": ints(0, 0, 1, 0, 0, 0, 1, 1), "w1": (24, 3, 3, 3), "gamma": POSITIVE, "beta": (24,), "b3": (10,)}
        | {
            "zero": np.float32(0),
            "six": np.float32(1),
            "depthwise": (24, 1, 2, 3),
            "w2": (24, 24, 1, 1),
            "w3": (10, 24),
        },
    ),
    "encoder": (
        """(int64[N, 7] ids, int64[N, 7] mask) => (float[N, 32] pooled, int64[N] label, float[N, 7, 32] out) {
            real = Greater(ids, zero)
            count = Cast<to = 7>(real)
            places = CumSum(count, one)
            word = Gather(table, ids)
            place = Gather(table, places)
            h = Add(word, place)
            n = LayerNormalization(h, gamma, gamma)
            qkv = MatMul(n, w)
            size = Shape<end = 2>(n)
            heads = Concat<axis = 0>(size, tail)
            parts = Reshape(qkv, heads)
            turned = Transpose<perm = [0, 2, 1, 3]>(parts)
            q, k, v = Split<axis = 1, num_outputs = 3>(turned)
            kt = Transpose<perm = [0, 1, 3, 2]>(k)
            scores = MatMul(q, kt)
            wide = Unsqueeze(mask, middle)
            hidden = Equal(wide, zero)
            masked = Where(hidden, lowest, scores)
            weights = Softmax(masked)
            mixed = MatMul(weights, v)
            back = Transpose<perm = [0, 2, 1, 3]>(mixed)
            same = Shape(n)
            joined = Reshape(back, same)
            out = Gelu(joined)
            first = Gather<axis = 1>(out, zero)
            pooled = LpNormalization(first)
            likely = LogSoftmax(first)
            label = ArgMax<axis = 1, keepdims = 0>(likely)
        }""",
        20,
        {
            "zero": np.int64(0),
            "one": np.int64(1),
            "table": (50, 32),
            "gamma": (32,),
            "w": np.eye(32, 96, dtype="f4")[:, ::-1] / 2
            + np.eye(32, 96, dtype="f4") / 2
            + np.eye(32, 96, 32, "f4") / 2,
        }
        | {"tail": ints(-1, 16), "middle": ints(1, 2), "lowest": np.finfo(np.float32).min},
    ),
    "decoder": (
        """(float[N, 16, 5, 6] x) => (float[N, 32, 10, 12] y, float[N, 16, 8, 6] z, float[N, 4, 15] line) {
            up = ConvTranspose<strides = [2, 2], pads = [1, 0, 1, 1], output_padding = [1, 0]>(x, w)
            near = Resize(x, , twice)
            both = Concat<axis = 1>(up, near)
            n = InstanceNormalization(both, gamma, gamma)
            y = LeakyRelu(n)
            z = Resize<mode = "linear">(x, , taller)
            flat = Reshape(x, row)
            line = Conv<strides = [2], pads = [2, 2], dilations = [2]>(flat, w1)
        }""",
        13,
        {"w": (16, 16, 3, 3), "twice": floats(1, 1, 2, 2), "taller": floats(1, 1, 1.6, 1), "gamma": (32,)}
        | {"row": ints(0, 0, -1), "w1": (4, 16, 3)},
    ),
    "stems": (
        """(float[N, 3, 32, 288] x) => (float[] small, float[] patches) {
            small = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(x, w)
            patches = Conv<strides = [32, 32]>(x, wide)
        }""",
        17,
        {"w": (8, 3, 7, 7), "wide": (8, 3, 32, 32)},
    ),
    "rare": (
        """(float[N, 4, 4, 6] x) => (float[] a, float[] b, float[] c, float[] d, float[] e, float[] f) {
            a = GroupNormalization<num_groups = 2>(x, gamma, gamma)
            b = RMSNormalization(x, gain)
            c = LRN<size = 3, alpha = 0.5>(x)
            count = Size(x)
            many = Greater(count, one)
            d = If(many) <
                then_branch = yes () => (float[] deep) { deep = SpaceToDepth<blocksize = 2>(x) },
                else_branch = no () => (float[] never) { never = Atan(x) }
            >
            e = GatherND(x, places)
            length = ReduceL1(x, last)
            row = Squeeze(length, last)
            half = CastLike(one, row)
            more = Add(row, half)
            f = Expand(more, twice)
        }""",
        23,
        {"gamma": (4,), "gain": (6,), "one": np.int64(1), "places": ints(1, 3, 0, -1).reshape(2, 2)}
        | {"last": ints(-1), "twice": ints(2, 1, 1, 1)},
    ),
    "movement": (
        """(float[N, 8, 4, 6] x)
        => (float[] a, float[] b, float[] c, float[] d, float[] e, float[] f, float[] g, float[] h) {
            a = Slice(x, starts, ends, axes, steps)
            b = Pad<mode = "reflect">(x, pads)
            c = Tile(x, times)
            d = DepthToSpace<blocksize = 2>(x)
            e = Softmax<axis = 2>(x)
            f = ReduceMax<axes = [1, 3], keepdims = 0>(x)
            g = Identity(x)
            best = ArgMin<axis = 2>(x)
            h = GatherElements<axis = 2>(x, best)
        }""",
        11,
        {"starts": ints(-1, 1), "ends": ints(-99, 99), "axes": ints(1, 3), "steps": ints(-3, 2)}
        | {"pads": ints(0, 0, 2, 0, 0, 0, 1, 0), "times": ints(1, 1, 2, 1)},
    ),
}


def agree(model, reference, tolerance, inputs=None, **settings):
    for output in model.graph.output:  # the checker wants a shape, and nothing reads it
        output.type.tensor_type.shape.SetInParent()
    compiled = tilelang.graph.compile(model, checks="error", **settings)
    inputs = compiled.random_inputs(**dict.fromkeys(compiled.signature.listing.symbols, 2)) | (inputs or {})
    report = compiled.profile(inputs)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for name, expected in reference(model, inputs).items():
        np.testing.assert_allclose(report.outputs[name], expected, tolerance, tolerance, err_msg=name, strict=True)
    return report


@pytest.mark.parametrize("name", MODELS)
def test_a_model_agrees_with_onnxruntime(make_model, reference, name):
    text, opset, weights = MODELS[name]
    masks = {"mask": np.array([[1, 1, 1, 1, 0, 0, 0], [0] * 7])} if name == "encoder" else None
    report = agree(make_model(text, opset, **weights), reference, 1e-2, masks)
    if name == "mobile":
        assert [layer.ops for layer in report.layers if layer.kind == "conv"][::3] == [
            ["Conv", "Pad", "BatchNormalization"],
            ["Conv", "Add", "Relu"],
        ]
        assert report.program.linked.arena_bytes < report.program.linked.unshared_bytes / 2


def test_element_wise_operators_in_float32(make_model, reference):
    unary = "Abs Ceil Celu Cos Elu Erf Exp Floor Mish Neg Round Selu Sigmoid Sign Sin Softplus Softsign Tanh".split()
    steps = [f"{op}(x)" for op in unary] + [f"{op}(p)" for op in ("Log", "Sqrt", "Reciprocal")]
    steps += [f"{op}(p, x)" for op in ("Pow", "Div", "Sub", "Max", "Min", "Mean")] + ["PRelu(x, p)"]
    body = "\n".join(f"y{n} = {step}" for n, step in enumerate(steps))
    # Chained, so that they share a few kernels.
    total = f"y = Sum({', '.join(f'y{n}' for n in range(len(steps)))})"
    logic = "a = Less(x, p) b = GreaterOrEqual(x, half) c = Xor(a, b) d = Not(c) e = And(d, a) flag = Or(e, c)"
    text = f"(float[3, 40] x) => (float[] y, bool[] flag) {{ p = Sigmoid(x) q = Identity(p) {body} {total} {logic} }}"
    agree(make_model(text, 18, half=np.float32(0.5)), reference, 1e-4, dtype="float32")


EXACT = {
    "a quotient that is whole": ("(float[3] x) => (float[] y) { d = Div(x, n) y = Floor(d) }", floats(41, 82, 5)),
    "a mean that is whole": (
        "(float[41] x) => (int64[] y) { m = ReduceMean(x) y = Cast<to = 7>(m) }",
        floats(*[1] * 41),
    ),
    "numbers that float16 lacks": ("(float[2] x) => (bool[] y) { y = Equal(x, odd) }", floats(0.1, 2048)),
    "numbers through a gather": (
        "(int64[3] x) => (int64[] y) { f = Cast<to = 1>(x) g = Gather(f, order) y = Cast<to = 7>(g) }",
        ints(2049, 70001, 5),
    ),
    "an open side of a clip": ("(int64[3] x) => (int64[] y) { y = Clip(x, zero, most) }", ints(-5, 3, 9)),
    "a pad that cuts": ('(float[5] x) => (float[] y) { y = Pad<mode = "reflect">(x, sides) }', floats(1, 2, 3, 4, 5)),
    "an infinity among nearest pixels": (
        '(float[1, 1, 2, 6] x) => (float[] y) { y = Resize<mode = "nearest">(x, , , sizes) }',
        floats(*range(11), -np.inf).reshape(1, 1, 2, 6),
    ),
}


@pytest.mark.filterwarnings("ignore:y is not finite")
@pytest.mark.parametrize("name", EXACT)
def test_what_needs_no_rounding_is_exact_in_float16(make_model, reference, name):
    text, x = EXACT[name]
    constants = {"n": np.float32(41), "odd": floats(0.1, 2049), "order": ints(2, 0, 1), "sides": ints(-1, 2)}
    constants |= {"zero": np.int64(0), "most": np.int64(2**63 - 1), "sizes": ints(1, 1, 1, 7)}
    agree(make_model(text, 19, **constants), reference, 0, {"x": x})


def test_the_manual_lists_every_operator(request):
    page = (request.config.rootpath / "docs/models.md").read_text()
    listed = page.split("## Operators")[1].split("\n## ")[0].replace("`", " ").split()
    assert set(TRANSLATIONS) <= set(listed)
