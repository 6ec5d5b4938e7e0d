"""The statements that layers are written in."""

from collections.abc import Callable, Sequence
from typing import Any

import tilelang.language as T
from compiler.ir import build
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import BLOCK, Memory
from isa_spec.platform import Platform
from tilelang.language.builder import Instruction
from tilelang.language.scalars import truth

_LEAST_ROWS = 8  # for a core: below this, starting one more costs more than it saves


def _listed(index: Any) -> list[Any]:
    return list(index) if isinstance(index, Sequence) else [index]


def _moved(index: Any, origin: Sequence[int]) -> list[Any]:
    return [place + start for place, start in zip(_listed(index), origin, strict=True)]


@T.macro
def each(out: Any, value: Callable[[list[Any]], Any]) -> None:
    for index in T.Parallel(*out.shape):
        out[_listed(index)] = value(_listed(index))


@T.macro
def place(part: Any, out: Any, origin: Sequence[int]) -> None:
    for index in T.Parallel(*part.shape):
        out[_moved(index, origin)] = part[_listed(index)]


@T.macro
def reduce(how: str, x: Any, out: Any, axis: int) -> None:
    """Floats are reduced in float32, whatever their own types."""
    terms = T.alloc_global(x.shape, "float32") if x.dtype.bits < 32 else x
    total = T.alloc_global(out.shape, "float32") if out.dtype.bits < 32 else out
    if terms is not x:
        T.copy(x, terms)
    getattr(T, "reduce_" + how)(terms, total, dim=axis)
    if total is not out:
        T.copy(total, out)


@T.macro
def multiply(a: Any, b: Any, out: Any, transpose_a: bool, transpose_b: bool) -> None:
    T.gemm(a, b, out, transpose_a, transpose_b, clear_accum=True)


@T.macro
def running_sum(x: Any, out: Any) -> None:
    with T.Kernel(1, is_npu=True, threads=1), T.Scope("V"):
        for outer, inner in T.grid(x.shape[0], x.shape[2]):
            total = T.alloc_var("float32" if x.buffer.dtype.is_float else "int32")
            for step in T.serial(x.shape[1]):
                total += x[outer, step, inner]
                out[outer, step, inner] = total


def _require(condition: Any, message: str) -> Instruction:
    return Instruction(build.instr("require.out_of_bounds", truth(condition), message))


@T.macro
def gather(chip: Platform, table: Any, indices: Any, out: Any) -> None:
    """Rows of the middle axis, each by a transfer. A negative index counts from the end."""
    outer, rows, inner = T.meta_var(table.shape)
    count = T.meta_var(indices.shape[0])
    width = T.meta_var(min(round_up(inner, BLOCK), chip.capacity[Memory.UB] // 32 // BLOCK * BLOCK))
    blocks = T.meta_var(min(ceil_div(outer * count, _LEAST_ROWS), chip.vector_cores))
    share = T.meta_var(ceil_div(outer * count, blocks))
    with T.Kernel(blocks, is_npu=True, threads=1) as core, T.Scope("V"):
        row = T.alloc_ub((width,), table.dtype)
        for step in T.Pipelined(T.min(share, outer * count - core * share), num_stages=4):
            plane, position = (core * share + step) // count, (core * share + step) % count
            index = indices[position]
            _require(T.And(index >= -rows, index < rows), f"an index of a Gather is outside its table's {rows} rows")
            for part in T.serial(ceil_div(inner, width)):
                T.copy(table[plane, T.if_then_else(index < 0, index + rows, index), part * width], row)
                T.copy(row, out[plane, position, part * width])
