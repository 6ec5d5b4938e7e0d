"""Element-wise `T.tile` operations, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilelang.language as T

TOLERANCE = {"float32": {"rtol": 1e-5, "atol": 1e-6}, "float16": {"rtol": 4e-3, "atol": 4e-3}}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# Each entry has the operation on (dst, positive, signed), and what `dst` must then hold.
FLOAT = {
    "add": (T.tile.add, lambda d, p, s: p + s),
    "sub": (T.tile.sub, lambda d, p, s: p - s),
    "mul": (T.tile.mul, lambda d, p, s: p * s),
    "div": (lambda d, p, s: T.tile.div(d, s, p), lambda d, p, s: s / p),
    "max": (T.tile.max, lambda d, p, s: np.maximum(p, s)),
    "min": (T.tile.min, lambda d, p, s: np.minimum(p, s)),
    "pow": (T.tile.pow, lambda d, p, s: p**s),
    "sub a scalar": (lambda d, p, s: T.tile.sub(d, s, 3), lambda d, p, s: s - 3),
    "div by a scalar": (lambda d, p, s: T.tile.div(d, s, 0.3), lambda d, p, s: s / 0.3),
    "mul by an element": (lambda d, p, s: T.tile.mul(d, s, p[5]), lambda d, p, s: s * p[5]),
    "exp": (lambda d, p, s: T.tile.exp(d, s), lambda d, p, s: np.exp(s)),
    "ln": (lambda d, p, s: T.tile.ln(d, p), lambda d, p, s: np.log(p)),
    "sqrt": (lambda d, p, s: T.tile.sqrt(d, p), lambda d, p, s: np.sqrt(p)),
    "rsqrt": (lambda d, p, s: T.tile.rsqrt(d, p), lambda d, p, s: p**-0.5),
    "reciprocal": (lambda d, p, s: T.tile.reciprocal(d, p), lambda d, p, s: 1 / p),
    "abs": (lambda d, p, s: T.tile.abs(d, s), lambda d, p, s: abs(s)),
    "relu": (lambda d, p, s: T.tile.relu(d, s), lambda d, p, s: s * (s > 0)),
    "leaky_relu": (lambda d, p, s: T.tile.leaky_relu(d, s, 0.25), lambda d, p, s: np.where(s < 0, s / 4, s)),
    "sigmoid": (lambda d, p, s: T.tile.sigmoid(d, s), lambda d, p, s: sigmoid(s)),
    "silu in place": (lambda d, p, s: T.tile.silu(d, d), lambda d, p, s: d * sigmoid(d)),
    "sin": (lambda d, p, s: T.tile.sin(d, s), lambda d, p, s: np.sin(s)),
    "cos": (lambda d, p, s: T.tile.cos(d, s), lambda d, p, s: np.cos(s)),
    "axpy": (lambda d, p, s: T.tile.axpy(d, s, 1.5), lambda d, p, s: d + 1.5 * s),
    "mul_add_dst": (T.tile.mul_add_dst, lambda d, p, s: d + p * s),
    "fill": (lambda d, p, s: T.tile.fill(d, -T.infinity("float32")), lambda d, p, s: d - np.inf),
    "fill with a comparison": (lambda d, p, s: T.tile.fill(d, p[0] > 0), lambda d, p, s: d * 0 + 1),
    "clear": (lambda d, p, s: T.tile.clear(d), lambda d, p, s: d * 0),
    "createvecindex": (lambda d, p, s: T.tile.createvecindex(d, 3), lambda d, p, s: np.arange(len(d)) + 3),
}
COUNTED = {
    "clamp": (lambda d, p, s, n: T.tile.clamp(d, s, -1, 0.5, n), lambda p, s: np.clip(s, -1, 0.5)),
    "clamp_max": (lambda d, p, s, n: T.tile.clamp_max(d, s, 0.5, n), lambda p, s: np.minimum(s, 0.5)),
    "clamp_min": (lambda d, p, s, n: T.tile.clamp_min(d, s, 0.5, n), lambda p, s: np.maximum(s, 0.5)),
    "round": (lambda d, p, s, n: T.tile.round(d, s, n), lambda p, s: np.rint(s)),
    "sub_experiment": (T.tile.sub_experiment, lambda p, s: p - s),
    "abs_experiment": (lambda d, p, s, n: T.tile.abs_experiment(d, s, n), lambda p, s: abs(s)),
    "mins_experiment": (lambda d, p, s, n: T.tile.mins_experiment(d, s, 1, n), lambda p, s: np.minimum(s, 1)),
    "arith_progression": (
        lambda d, p, s, n: T.tile.arith_progression(d, 2, -0.5, n),
        lambda p, s: 2 - np.arange(len(p)) / 2,
    ),
}
INTEGER = {
    "add": (T.tile.add, lambda d, a, b: a + b),
    "mul wraps": (lambda d, a, b: T.tile.mul(d, a, 30011), lambda d, a, b: a * 30011),
    "max": (lambda d, a, b: T.tile.max(d, a, 3), lambda d, a, b: np.maximum(a, 3)),
    "bitwise_and": (T.tile.bitwise_and, lambda d, a, b: a & b),
    "bitwise_and a scalar": (lambda d, a, b: T.tile.bitwise_and(d, a, 15), lambda d, a, b: a & 15),
    "bitwise_or": (T.tile.bitwise_or, lambda d, a, b: a | b),
    "bitwise_xor": (T.tile.bitwise_xor, lambda d, a, b: a ^ b),
    "bitwise_not": (lambda d, a, b: T.tile.bitwise_not(d, a), lambda d, a, b: ~a),
    "bitwise_lshift": (lambda d, a, b: T.tile.bitwise_lshift(d, a, 9), lambda d, a, b: a << 9),
    "bitwise_rshift": (lambda d, a, b: T.tile.bitwise_rshift(d, a, 2), lambda d, a, b: a >> 2),
    "fill with a float": (lambda d, a, b: T.tile.fill(d, 2.0), lambda d, a, b: d * 0 + 2),
    "createvecindex": (lambda d, a, b: T.tile.createvecindex(d, a[1]), lambda d, a, b: np.arange(len(d)) + a[1]),
}


@pytest.fixture
def by_rows(on_tiles):
    """Run each operation on its own row of `dst`, all in one kernel."""

    def by_rows(operations, dst, *others):
        def every(tile, *tiles):
            return [operation(tile[row, :], *tiles) for row, operation in enumerate(operations)]

        return on_tiles(every, dst, *others)

    return by_rows


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_float_operations(by_rows, random, dtype):
    dst, positive, signed = random((len(FLOAT), 144), dtype), abs(random(144, dtype)) + 0.5, random(144, dtype)
    results = by_rows([operation for operation, _ in FLOAT.values()], dst, positive, signed)
    for (name, (_, reference)), before, after in zip(FLOAT.items(), dst, results, strict=True):
        assert_allclose(
            after, reference(*map(np.float64, (before, positive, signed))), err_msg=name, **TOLERANCE[dtype]
        )


@pytest.mark.parametrize(("dtype", "count"), [("float32", 70), ("float16", 133), ("float32", 4096)])
def test_a_count_leaves_the_rest_and_is_cut_to_the_operands(by_rows, random, dtype, count):
    dst, positive, signed = random((len(COUNTED), 144), dtype), abs(random(144, dtype)), random(144, dtype)
    signed[:4] = 0.5, 1.5, 2.5, -0.5
    results = by_rows([lambda *tiles, f=f: f(*tiles, count) for f, _ in COUNTED.values()], dst, positive, signed)
    for (name, (_, reference)), before, after in zip(COUNTED.items(), dst, results, strict=True):
        assert_array_equal(after, [*reference(positive, signed)[:count], *before[count:]], name)


@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_integer_operations(by_rows, random, dtype):
    dst, a, b = random((len(INTEGER), 144), dtype), random(144, dtype), random(144, dtype)
    results = by_rows([operation for operation, _ in INTEGER.values()], dst, a, b)
    for (name, (_, reference)), before, after in zip(INTEGER.items(), dst, results, strict=True):
        assert_array_equal(after, reference(before, a, b), name)


def test_operands_are_flat_and_a_buffer_may_be_longer(on_tiles, random):
    dst, a, b = random((2, 8)), random((16,)), random((4, 8))
    assert_array_equal(on_tiles(T.tile.add, dst, a, b).ravel(), a + b.ravel()[:16])


def test_a_strided_slice_means_the_elements_that_it_names(on_tiles, random):
    tile = random((8, 32))
    expected = tile.copy()
    expected[:, 8:24] += tile[2, 3]
    assert_array_equal(on_tiles(lambda t: T.tile.add(t[:, 8:24], t[:, 8:24], t[2, 3]), tile), expected)


def test_run_time_sizes(on_tiles, random):
    def operations(tile, source, n):
        return T.tile.mul(tile[0, : n[0]], source[: n[0]], 2), T.tile.clamp_min(tile[1, :], source, 0, n[0])

    tile, source = random((2, 96)), random(96)
    expected = tile.copy()
    expected[:, :67] = source[:67] * 2, np.maximum(source[:67], 0)
    assert_array_equal(on_tiles(operations, tile, source, np.int32([67])), expected)


def test_a_buffer_of_one_element_fills(on_tiles, random):
    assert_array_equal(on_tiles(T.tile.fill, random(16), np.float32([4.5])), [4.5] * 16)


ROUNDED = {
    "CAST_RINT": [2, 4, -2, 3, -3, 0],
    "CAST_ROUND": [3, 4, -3, 3, -3, 0],
    "CAST_FLOOR": [2, 3, -3, 2, -3, 0],
    "CAST_CEIL": [3, 4, -2, 3, -2, 1],
    "CAST_TRUNC": [2, 3, -2, 2, -2, 0],
}


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_cast_rounds_by_its_mode(by_rows, dtype):
    casts = [lambda d, s, mode=mode: T.tile.cast(d, s, mode, 6) for mode in ROUNDED]
    results = by_rows(casts, np.full((5, 8), 9, dtype), np.float32([2.5, 3.5, -2.5, 2.7, -2.7, 0.25, 1, 1]))
    assert_array_equal(results, [[*row, 9, 9] for row in ROUNDED.values()])


def test_cast_between_floats(on_tiles, by_rows, random):
    values = random(16)
    assert_array_equal(on_tiles(lambda d, s: T.tile.cast(d, s, "CAST_NONE", 16), random(16), values), values)
    casts = [lambda d, s, mode=mode: T.tile.cast(d, s, mode, 2) for mode in ("CAST_NONE", "CAST_ODD", "CAST_CEIL")]
    results = by_rows(casts, np.zeros((3, 16), np.float16), np.float32([2048.5, 2051]))
    assert_array_equal(results[:, :2], [[2048, 2052], [2050, 2050], [2050, 2052]])


def test_the_dequantisation_scale_applies_from_int32_to_float16(on_tiles, random):
    def dequantise(dst, src):
        return T.set_deq_scale(0.25), T.tile.cast(dst, src, "CAST_NONE", 32)

    values = random(32, "int32")
    assert_array_equal(on_tiles(dequantise, random(32, "float16"), values), values / 4)


def test_compare_packs_bits_and_leaves_later_bytes(by_rows, random):
    tests = {
        "EQ": np.equal,
        "NE": np.not_equal,
        "GT": np.greater,
        "GE": np.greater_equal,
        "LT": np.less,
        "LE": np.less_equal,
    }
    a, b = np.rint(random(128)), np.rint(random(128))
    a[3] = np.nan
    compares = [lambda d, x, y, mode=mode: T.tile.compare(d, x, y, mode) for mode in tests]
    compares += [lambda d, x, y: T.tile.compare(d, x, 1, "GE"), lambda d, x, y: T.tile.compare(d, x, y[9], "LT")]
    results = by_rows(compares, np.full((8, 32), 0xA5, np.uint8), a, b)
    expected = [*(test(a, b) for test in tests.values()), a >= 1, a < b[9]]
    assert_array_equal(results[:, :16], np.packbits(expected, axis=1, bitorder="little"))
    assert (results[:, 16:] == 0xA5).all()


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_select(by_rows, random, dtype):
    a, b, mask = random(256, dtype), random(256, dtype), random(32, "uint8") * 2 + 1
    selects = [
        lambda d, m, x, y: T.tile.select(d, m, x, y, "VSEL_TENSOR_TENSOR_MODE"),
        lambda d, m, x, y: T.tile.select(d, m, x, -T.infinity(dtype), "VSEL_TENSOR_SCALAR_MODE"),
        lambda d, m, x, y: T.tile.select(d, m, x, y[4], "VSEL_TENSOR_SCALAR_MODE"),
        lambda d, m, x, y: T.tile.select(d, m, x, y, "VSEL_CMPMASK_SPR"),
    ]
    bits = np.unpackbits(mask, bitorder="little")
    repeated = np.resize(bits[: 256 // a.itemsize], 256)
    expected = [np.where(bits, a, b), np.where(bits, a, -np.inf), np.where(bits, a, b[4]), np.where(repeated, a, b)]
    assert_array_equal(by_rows(selects, random((4, 256), dtype), mask, a, b), expected)


@pytest.mark.parametrize(
    ("dst", "src", "axis", "meant"),
    [
        ((8, 16), (1, 16), 0, (1, 16)),
        ((8, 16), (8, 1), None, (8, 1)),
        ((8, 16), (8,), None, (8, 1)),
        ((16, 16), (16,), None, (1, 16)),
        ((16, 16), (16,), 1, (16, 1)),
        ((24,), (1,), None, (1,)),
        ((8, 16), (8, 16), None, (8, 16)),
    ],
)
def test_broadcast(on_tiles, random, dst, src, axis, meant):
    source = random(src)
    result = on_tiles(lambda d, s: T.tile.broadcast(d, s, axis=axis), random(dst), source)
    assert_array_equal(result, np.broadcast_to(source.reshape(meant), dst))


def test_row_expand_mul(on_tiles, random):
    tile, factors = random((8, 24)), random((1, 8))
    assert_array_equal(on_tiles(T.tile.row_expand_mul, random((8, 24)), tile, factors), tile * factors.T)


@pytest.mark.parametrize(("name", "reference"), [("mul", np.multiply), ("sub", np.subtract), ("div", np.divide)])
def test_row_expand_on_column_slices(on_tiles, random, name, reference):
    expand = getattr(T.tile, f"row_expand_{name}_experiment")

    def both_forms(x, scalars, blocks):
        return expand(x[1, :, :64], x[1, :, :64], blocks), expand(x[1, :, 64:], x[0, :, 64:], scalars, tmp=blocks)

    x, scalars, blocks = random((2, 8, 128)), random(8), random((8, 8))
    expected = x.copy()
    expected[1, :, :64] = reference(x[1, :, :64], np.tile(blocks, 8))
    expected[1, :, 64:] = reference(x[0, :, 64:], scalars[:, None])
    assert_allclose(on_tiles(both_forms, x, scalars, blocks), expected, rtol=1e-6)
