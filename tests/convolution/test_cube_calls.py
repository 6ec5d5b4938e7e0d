"""T.img2col, the tables and T.fixpipe, in the simulator and in the IR's interpreter, against plain NumPy."""

import itertools

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from compiler.interpreter import interpret
from isa_spec.dtypes import DType
from isa_spec.instructions import OPCODES
from isa_spec.machine import Arch
from isa_spec.record import INITIAL_STATE

AUTO = {"tl.ascend_auto_sync": True}
RNG = np.random.default_rng(0)


def both_ways(func, platform, *inputs):
    kernel = tilelang.compile(func, out_idx=[-1], pass_configs=AUTO, platform=platform, checks="error")
    simulated = kernel(*inputs)
    interpreted = np.zeros_like(simulated)
    names = [param.name for param in func.kernel.params]
    interpret(kernel.source.kernel, dict(zip(names, (*inputs, interpreted), strict=True)), {})
    assert np.array_equal(simulated, interpreted)
    return simulated


def convolution_matrix(image, kernel, stride, padding, dilation, fill):
    """Of a (C1, H, W, C0) image, by the definition."""
    padded = np.pad(image, ((0, 0), padding[:2], padding[2:], (0, 0)), constant_values=fill)
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    corners = itertools.product(*(range(0, padded.shape[1 + a] - reach[a] + 1, stride[a]) for a in (0, 1)))
    windows = [padded[:, y : y + reach[0] : dilation[0], x : x + reach[1] : dilation[1]] for y, x in corners]
    return np.stack(windows).reshape(len(windows), -1)


@pytest.mark.parametrize(("platform", "dtype", "c0"), [("A2", "float16", 16), ("A5", "int8", 32), ("A2", "float32", 8)])
def test_img2col_makes_the_convolution_matrix_and_the_bias_starts_each_row(platform, dtype, c0):
    window = (3, 2), (1, 2), (1, 0, 2, 1), (2, 1)
    total = "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def main(
        X: T.Tensor((2, 9, 11, c0), dtype),
        W: T.Tensor((7 * c0, 32), dtype),
        bias: T.Tensor((32,), total),
        Y: T.Tensor((30, 32), total),
    ):
        with T.Kernel(1, is_npu=True):
            x, w, row = T.alloc_L1((99, 2 * c0), dtype), T.alloc_L1((7 * c0, 32), dtype), T.alloc_L1((32,), total)
            a, b, c = T.alloc_L0A((30, 7 * c0), dtype), T.alloc_L0B((7 * c0, 32), dtype), T.alloc_L0C((30, 32), total)
            table = T.alloc_BT((32,), total)
            T.load_nz(X, x)
            T.copy(W, w)
            T.copy(bias, row)
            T.copy(row, table)
            T.img2col(x, a, (9, 11), *window, start=(5, 4 * c0), pad_value=3)
            T.copy(w, b)
            T.mma(a, b, c, init=True, bias=table)
            T.copy(c, Y)

    x, w, bias = (RNG.integers(-5, 6, shape) for shape in ((2, 9, 11, c0), (7 * c0, 32), 32))
    y = both_ways(main, platform, x.astype(dtype), w.astype(dtype), bias.astype(total))
    assert np.array_equal(y, convolution_matrix(x, *window, fill=3)[5:35, 4 * c0 : 11 * c0] @ w + bias)


@pytest.mark.parametrize("layout", ["nd", "nz"])
def test_scaled_results_pass_through_l1_to_a_second_product(layout):
    shape = (20, 40) if layout == "nd" else (3, 4, 5, 16)

    @T.prim_func
    def main(
        A: T.Tensor((32, 64), "int8"), B: T.Tensor((64, 64), "int8"), S: T.Tensor((64,)), Y: T.Tensor(shape, "float16")
    ):
        with T.Kernel(1, is_npu=True):
            a, b, c = T.alloc_L1((32, 64), "int8"), T.alloc_L1((64, 64), "int8"), T.alloc_L0C((32, 64), "int32")
            middle, row, scales = T.alloc_L1((32, 64), "int8"), T.alloc_L1((64,), "float32"), T.alloc_FP((64,))
            T.copy(A, a)
            T.copy(B, b)
            T.copy(S, row)
            T.copy(row, scales)
            T.gemm_v0(a, b, c, init=True)
            T.fixpipe(c, middle, scales, relu=True)
            T.gemm_v0(middle, b, c, init=True)
            if layout == "nd":
                T.fixpipe(c, Y[0:32, 0:64], scales)
            else:
                T.fixpipe(c, Y[0:4, 0:4, 0:8, :], scales, layout="nz")

    a, b = RNG.integers(-20, 21, (32, 64)), RNG.integers(-9, 10, (64, 64))
    scales = RNG.integers(1, 200, 64) / 512
    ignored = (scales * (1 + 2.0**-12)).astype(np.float32)  # bits that the fixpipe drops
    y = both_ways(main, "A2", a.astype(np.int8), b.astype(np.int8), ignored)
    middle = np.clip(np.rint(a @ b * scales), 0, 127)
    assert middle.max() == 127
    full = (middle @ b * scales).astype(np.float32).astype(np.float16)
    expected = full[:20, :40] if layout == "nd" else full.reshape(4, 8, 4, 16)[:, :5, :3].transpose(2, 0, 1, 3)
    assert np.array_equal(y, expected)


def test_the_time_of_img2col_is_the_sum_over_its_fractals():
    img2col = OPCODES["img2col"]
    for width, stride, start in itertools.product((16, 17, 24, 28, 56, 64, 7), (1, 2, 3, 4), (0, 3, 16, 40)):
        given = {"height": 99, "width": width * stride, "stride_w": stride, "m": 96, "m_start": start, "k_blocks": 1}
        o = img2col.bind(
            Arch.A2, (DType.U16,), [given.get(x.name, x.default or 0) for x in img2col.operands], INITIAL_STATE
        )
        spans = [(first + 15) // width - first // width + 1 for first in range(start, start + 96, 16)]
        each = [min((16 if stride == 3 else 2 * stride) + (n if n > 1 else 0), 16) for n in spans]
        assert img2col.cost.work(o) == 256 * sum(each), (width, stride, start)


MISTAKES = {
    "too few rows": lambda t: T.img2col(t["x"], t["a"], (9, 9), 3),
    "stride_h of 1 to 63": lambda t: T.img2col(t["x"], t["a"], (4, 4), 1, stride=64),
    "multiple of 16": lambda t: T.img2col(t["x"], t["a"], (4, 4), 1, start=(0, 8)),
    "whole matrix": lambda t: T.img2col(t["x"], t["a"][0:16, 0:16], (4, 4), 1),
    "must be in L1": lambda t: T.img2col(t["X"], t["a"], (4, 4), 1),
    "has no fixpipe_l1_scaled.f32.f16": lambda t: T.fixpipe(t["c"], t["x"], t["scales"]),
    "only from L1": lambda t: T.copy(t["X"][0, 0, 0, :], t["scales"][0:16]),
    "must be in BT": lambda t: T.mma(t["a"], t["b"], t["c"], bias=t["scales"]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_refused(message):
    with pytest.raises(tilelang.CompileError, match=message):

        @tilelang.jit(platform="A2", pass_configs=AUTO)
        @T.prim_func
        def main(X: T.Tensor((2, 4, 8, 16), "float16")):
            with T.Kernel(1, is_npu=True):
                x, a, b = (
                    T.alloc_L1((32, 32), "float16"),
                    T.alloc_L0A((32, 32), "float16"),
                    T.alloc_L0B((32, 32), "float16"),
                )
                c, scales = T.alloc_L0C((32, 32), "float32"), T.alloc_FP((32,))
                MISTAKES[message]({"X": X, "x": x, "a": a, "b": b, "c": c, "scales": scales})
