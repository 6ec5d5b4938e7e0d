"""`T.tile`: vector operations on regions of UB, in a module for each family."""

from typing import NoReturn

from tilelang.language.tile.arithmetic import (
    abs,
    abs_experiment,
    add,
    axpy,
    bitwise_and,
    bitwise_lshift,
    bitwise_not,
    bitwise_or,
    bitwise_rshift,
    bitwise_xor,
    clamp,
    clamp_max,
    clamp_min,
    cos,
    div,
    exp,
    leaky_relu,
    ln,
    max,
    min,
    mins_experiment,
    mul,
    mul_add_dst,
    pow,
    reciprocal,
    relu,
    round,
    rsqrt,
    sigmoid,
    silu,
    sin,
    sqrt,
    sub,
    sub_experiment,
)
from tilelang.language.tile.atomics import atomic_add
from tilelang.language.tile.blocks import (
    bilinear_interpolation,
    brcb,
    brcb_experiment,
    datacachecleanandinvalid_experiment,
    fill_experiment,
    gatherb,
    gathermask_experiment,
)
from tilelang.language.tile.conversion import cast
from tilelang.language.tile.filling import arith_progression, clear, createvecindex, fill
from tilelang.language.tile.masks import compare, select
from tilelang.language.tile.partial_reductions import (
    block_reduce_max,
    block_reduce_min,
    block_reduce_sum,
    reduce_sum_experiment,
    reduce_sum_mask_experiment,
    sum_experiment,
    wholereducemax,
    wholereducemin,
    wholereducesum,
)
from tilelang.language.tile.rearranging import gather, gather_mask, transpose
from tilelang.language.tile.sorting import init_sort_buf, merge_sort, sort, sort32, topk
from tilelang.language.tile.spreading import (
    broadcast,
    row_expand_div_experiment,
    row_expand_mul,
    row_expand_mul_experiment,
    row_expand_sub_experiment,
)
from tilelang.language.unsupported import missing

__all__ = [
    "abs", "abs_experiment", "add", "arith_progression", "atomic_add", "axpy", "bilinear_interpolation",
    "bitwise_and", "bitwise_lshift", "bitwise_not", "bitwise_or", "bitwise_rshift", "bitwise_xor",
    "block_reduce_max", "block_reduce_min", "block_reduce_sum", "brcb", "brcb_experiment", "broadcast", "cast",
    "clamp", "clamp_max", "clamp_min", "clear", "compare", "cos", "createvecindex",
    "datacachecleanandinvalid_experiment", "div", "exp", "fill", "fill_experiment", "gather", "gather_mask",
    "gatherb", "gathermask_experiment", "init_sort_buf", "leaky_relu", "ln", "max", "merge_sort", "min",
    "mins_experiment", "mul", "mul_add_dst", "pow", "reciprocal", "reduce_sum_experiment",
    "reduce_sum_mask_experiment", "relu", "round", "row_expand_div_experiment", "row_expand_mul",
    "row_expand_mul_experiment", "row_expand_sub_experiment", "rsqrt", "select", "sigmoid", "silu", "sin", "sort",
    "sort32", "sqrt", "sub", "sub_experiment", "sum_experiment", "topk", "transpose", "wholereducemax",
    "wholereducemin", "wholereducesum",
]  # fmt: skip


def __getattr__(name: str) -> NoReturn:
    raise missing("T.tile", name, __all__)
