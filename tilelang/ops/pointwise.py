"""Activations, rotary embeddings and the transpose, as whole-tensor kernels. Arithmetic is in float32."""

from typing import Any

import tilelang.language as T
from isa_spec.dtypes import DType
from tilelang.ops import activations
from tilelang.ops.factory import FLOATS, Operator, Target, choice, element_type, optional_number, switch, whole_number
from tilelang.runtime.kernel import JITKernel

_MOVABLE = (*FLOATS, DType.I8, DType.U8, DType.I16, DType.U16, DType.I32, DType.U32)


def _shape(M: Any, N: Any) -> tuple[int, ...]:
    return (whole_number("M", M),) if N is None else (whole_number("M", M), whole_number("N", N))


@Operator
def gelu(
    target: Target, M: int, N: int | None = None, dtype: Any = "float16", *, approximate: str = "none"
) -> JITKernel:
    """`kernel(x)` is GELU, or with `approximate="tanh"` its cheaper approximation."""
    shape, dtype = _shape(M, N), element_type("dtype", dtype, FLOATS).long_name
    function = (
        activations.gelu_tanh if choice("approximate", approximate, ("none", "tanh")) == "tanh" else activations.gelu
    )

    @T.prim_func
    def main(x: T.Tensor(shape, dtype), y: T.Tensor(shape, dtype)) -> None:
        for index in T.Parallel(*shape):
            value = T.float32(x[index])
            y[index] = function(value)

    return target.compile("gelu", main, "y")


@Operator
def swiglu(target: Target, M: int, N: int | None = None, dtype: Any = "float16") -> JITKernel:
    """`kernel(gate, up)` is `silu(gate) * up`."""
    shape, dtype = _shape(M, N), element_type("dtype", dtype, FLOATS).long_name

    @T.prim_func
    def main(gate: T.Tensor(shape, dtype), up: T.Tensor(shape, dtype), y: T.Tensor(shape, dtype)) -> None:
        for index in T.Parallel(*shape):
            value = T.float32(gate[index])
            y[index] = activations.silu(value) * T.float32(up[index])

    return target.compile("swiglu", main, "y")


@Operator
def rope(
    target: Target, batch: int, heads: int, seq: int, dim: int, dtype: Any = "float16", *, interleaved: bool = False
) -> JITKernel:
    """`kernel(x, cos, sin)` turns pair j of each vector of `x` (batch, heads, seq, dim) by an angle for its position.

    `cos` and `sin` are float32 (seq, dim / 2). A pair is elements j and j + dim / 2, or if `interleaved` 2j and 2j + 1.
    """
    batch, heads, seq = whole_number("batch", batch), whole_number("heads", heads), whole_number("seq", seq)
    pairs, dtype = whole_number("dim", dim, 2, 2) // 2, element_type("dtype", dtype, FLOATS).long_name
    shape, interleaved = (batch, heads, seq, 2 * pairs), switch("interleaved", interleaved)

    @T.prim_func
    def main(
        x: T.Tensor(shape, dtype), cos: T.Tensor((seq, pairs)), sin: T.Tensor((seq, pairs)), y: T.Tensor(shape, dtype)
    ) -> None:
        for b, h, s, j in T.Parallel(batch, heads, seq, pairs):
            one, other = (2 * j, 2 * j + 1) if interleaved else (j, j + pairs)
            real, imaginary = T.float32(x[b, h, s, one]), T.float32(x[b, h, s, other])
            y[b, h, s, one] = real * cos[s, j] - imaginary * sin[s, j]
            y[b, h, s, other] = imaginary * cos[s, j] + real * sin[s, j]

    return target.compile("rope", main, "y")


@Operator
def transpose(target: Target, M: int, N: int, dtype: Any = "float16", *, batch: int | None = None) -> JITKernel:
    """`kernel(x)` swaps the last two axes of (M, N), or of (batch, M, N)."""
    M, N, dtype = whole_number("M", M), whole_number("N", N), element_type("dtype", dtype, _MOVABLE).long_name
    lead = () if optional_number("batch", batch) is None else (batch,)

    @T.prim_func
    def main(x: T.Tensor((*lead, M, N), dtype), y: T.Tensor((*lead, N, M), dtype)) -> None:
        for index in T.Parallel(*lead, M, N):
            y[(*index[:-2], index[-1], index[-2])] = x[index]

    return target.compile("transpose", main, "y")
