"""The kernel language, imported as `T`. `docs/language.md` is its reference."""

from typing import NoReturn

from tilelang.language import simd, threads, tile
from tilelang.language.allocation import (
    alloc_fragment,
    alloc_global,
    alloc_L0A,
    alloc_L0B,
    alloc_L0C,
    alloc_L1,
    alloc_shared,
    alloc_ub,
    alloc_var,
    annotate_address,
    annotate_layout,
    reinterpretcast,
    reshape,
    view,
)
from tilelang.language.assembly import asm
from tilelang.language.bindings import meta_var
from tilelang.language.convolution import alloc_BT, alloc_FP, alloc_sparse_index, fixpipe, img2col, load_nz, mma_sparse
from tilelang.language.copies import copy
from tilelang.language.frames import Else, If, Kernel, Scope, Then
from tilelang.language.functions import (
    And,
    Cast,
    Not,
    Or,
    abs,
    cast,
    ceil,
    ceildiv,
    clamp,
    cos,
    erf,
    exp,
    exp2,
    floor,
    floordiv,
    floormod,
    if_then_else,
    infinity,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    max,
    max_value,
    min,
    min_value,
    popcount,
    pow,
    reinterpret,
    round,
    rsqrt,
    shift_left,
    shift_right,
    sigmoid,
    sin,
    sqrt,
    tanh,
    trunc,
    truncdiv,
    truncmod,
)
from tilelang.language.loops import Parallel, Persistent, Pipelined, grid, loop_break, serial, unroll, vectorized
from tilelang.language.mainline import atomic_add, clear, cumsum, fill, reduce_absmax, reduce_abssum
from tilelang.language.matrix import GemmWarpPolicy, gemm, gemm_v0, mma
from tilelang.language.printing import dump_tensor, printf
from tilelang.language.program import PrimFunc, dyn, func_attr, macro, prim_func, symbolic
from tilelang.language.reduce_ascend import reduce_max, reduce_min, reduce_sum
from tilelang.language.scalars import ScalarType
from tilelang.language.simd.region import SimdVF
from tilelang.language.swizzle import use_swizzle
from tilelang.language.sync import (
    barrier_all,
    pipe_barrier,
    set_cross_flag,
    set_flag,
    sync_all,
    wait_cross_flag,
    wait_flag,
)
from tilelang.language.tensors import StridedTensorType, TensorType
from tilelang.language.threads import *  # noqa: F403
from tilelang.language.tile.conversion import set_deq_scale
from tilelang.language.unsupported import missing

__all__ = [
    "And", "Buffer", "Cast", "Else", "FragmentBuffer", "GemmWarpPolicy", "If", "Kernel", "Not", "Or", "Parallel",
    "Persistent", "Pipelined", "PrimFunc", "Scope", "Select", "Serial", "SharedBuffer", "Tensor", "Then", "abs",
    "alloc_L0A", "alloc_L0B", "alloc_L0C", "alloc_L1", "alloc_fragment", "alloc_global", "alloc_shared", "alloc_ub",
    "alloc_var", "annotate_address", "annotate_layout", "asm", "atomic_add", "barrier_all", "bfloat16", "bool", "cast",
    "ceil", "ceildiv", "clamp", "clear", "copy", "cos", "cumsum", "dump_tensor", "dyn", "dynamic", "e4m3_float8",
    "e5m2_float8", "erf", "exp", "exp2", "fill", "float", "float16", "float32", "floor", "floordiv", "floormod",
    "func_attr", "gemm", "gemm_v0", "grid", "if_then_else", "infinity", "int", "int16", "int32", "int4", "int64",
    "int8", "isinf", "isnan", "log", "log1p", "log2", "loop_break", "macro", "max", "max_value", "meta_var", "min",
    "min_value", "mma", "pipe_barrier", "popcount", "pow", "prim_func", "printf", "reduce_absmax", "reduce_abssum",
    "reduce_max", "reduce_min", "reduce_sum", "reinterpret", "reinterpretcast", "reshape", "round", "rsqrt",
    "serial", "set_cross_flag", "set_deq_scale", "set_flag", "shift_left", "shift_right", "sigmoid", "sin", "sqrt",
    "symbolic", "sync_all", "tanh", "tile", "trunc", "truncdiv", "truncmod", "uint16", "uint32", "uint64", "uint8",
    "unroll", "use_swizzle", "vectorized", "view", "wait_cross_flag", "wait_flag",
    "alloc_BT", "alloc_FP", "alloc_sparse_index", "fixpipe", "img2col", "load_nz", "mma_sparse",
    "SimdVF", "simd",
    "StridedTensor",
]  # fmt: skip
__all__ += threads.__all__

Tensor = Buffer = SharedBuffer = FragmentBuffer = TensorType
StridedTensor = StridedTensorType
Select = if_then_else
Serial = serial
dynamic = symbolic

float16, bfloat16, float32 = map(ScalarType, ("float16", "bfloat16", "float32"))
int4, int8, int16, int32, int64 = map(ScalarType, ("int4", "int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(ScalarType, ("uint8", "uint16", "uint32", "uint64"))
e4m3_float8, e5m2_float8, bool = map(ScalarType, ("e4m3_float8", "e5m2_float8", "bool"))
float, int = float32, int32


def __getattr__(name: str) -> NoReturn:
    raise missing("T", name, __all__)
