"""The functions that a `Call` may name, and what each means on NumPy values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler.ir.thread_functions import THREAD_FUNCTIONS
from isa_spec.dtypes import DType
from isa_spec.instructions.scalar import COMPARISONS, LIBRARY
from isa_spec.numerics import Rounding, convert, greater, lesser, widen


@dataclass(frozen=True)
class Function:
    arity: int
    meaning: Callable[..., Any] | None = None
    """On float32 or 64-bit integer arrays. Conversions, `select` and `lane` are worked out in `apply`."""


def _truncdiv(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integers wrap, and with a negative exponent are cut towards zero."""
    if a.dtype.kind == "f":
        return a.astype(np.float64) ** b
    return np.where((b < 0) & (np.abs(a) != 1), 0, a ** np.abs(b))


_ONLY_FROM_FLOAT32 = (DType.BF16, DType.E4M3, DType.E5M2)
"""The chip has no direct way from integers to these, so those conversions round twice, as torch's do."""
CONVERSIONS = {f"convert_{rounding}": rounding for rounding in Rounding}
"""The vector unit's conversions. Unlike `cast` they saturate, and int32 to float16 applies the core's scale."""

FUNCTIONS: dict[str, Function] = {
    "add": Function(2, np.add),
    "sub": Function(2, np.subtract),
    "mul": Function(2, np.multiply),
    "div": Function(2, np.divide),  # floats only
    "floordiv": Function(2, lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b),
    "floormod": Function(2, lambda a, b: a - np.floor(a / b) * b if a.dtype.kind == "f" else a - a // b * b),
    "truncdiv": Function(2, _truncdiv),
    "truncmod": Function(2, lambda a, b: a - _truncdiv(a, b) * b),
    "min": Function(2, lesser),
    "max": Function(2, greater),
    "neg": Function(1, np.negative),
    "abs": Function(1, np.abs),
    "and": Function(2, np.bitwise_and),  # these four are logical on bools, and evaluate both sides
    "or": Function(2, np.bitwise_or),
    "xor": Function(2, np.bitwise_xor),
    "not": Function(1, np.invert),
    "shl": Function(2, np.left_shift),
    "shr": Function(2, np.right_shift),
    "popcount": Function(1),  # of the argument's bits at the result's width
    **{name: Function(2, test) for name, test in COMPARISONS.items()},
    "isnan": Function(1, np.isnan),
    "isinf": Function(1, np.isinf),
    **{name: Function(1, routine) for name, routine in LIBRARY.items()},
    "sqrt": Function(1, np.sqrt),
    "rsqrt": Function(1, lambda a: 1 / np.sqrt(a)),
    "reciprocal": Function(1, np.reciprocal),
    "sigmoid": Function(1, lambda a: 1 / (1 + LIBRARY["exp"](-a))),
    "pow": Function(2, _power),
    "floor": Function(1, np.floor),
    "ceil": Function(1, np.ceil),
    "round": Function(1, np.rint),
    "trunc": Function(1, np.trunc),
    "select": Function(3),  # as a scalar, it evaluates only the chosen side
    "cast": Function(1),  # as C does: floats cut towards zero, integers wrap, and a bool is "not 0"
    "reinterpret": Function(1),  # the same bits
    **dict.fromkeys(CONVERSIONS, Function(1)),
    "lane": Function(0),  # the number of the lane, in a `Map`
    **{name: Function(arity) for name, arity in THREAD_FUNCTIONS.items()},
}

OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
"""Of each comparison of integers."""
PREDICATES = frozenset({*COMPARISONS, "isnan", "isinf"})


def cast(values: np.ndarray, src: DType, dst: DType) -> np.ndarray:
    """C's conversion. Where C leaves a float out of range undefined, it saturates, and NaN gives 0."""
    if src is dst:
        return values
    if dst is DType.BOOL:
        return widen(values, src) != 0
    if not src.is_float:
        return convert(values + np.uint8(0), DType.I64, dst) if dst.is_float else values.astype(dst.numpy)
    return convert(values, src, dst, Rounding.RINT if dst.is_float else Rounding.TRUNC)


def apply(function: str, args: Sequence[np.ndarray], types: Sequence[DType], dtype: DType) -> np.ndarray:
    """The value of a call whose arguments are arrays of at least one axis, of the given types."""
    with np.errstate(all="ignore"):
        converts = function == "cast" or function in CONVERSIONS
        if converts and types[0].is_int and dtype in _ONLY_FROM_FLOAT32:
            return apply(function, [apply(function, args, types, DType.F32)], [DType.F32], dtype)
        if function in CONVERSIONS:
            return convert(args[0], types[0], dtype, CONVERSIONS[function])
        if function == "cast":
            return cast(args[0], types[0], dtype)
        if function == "reinterpret":
            bits = args[0] if types[0].is_float else args[0].astype(dtype.raw.numpy)
            return np.ascontiguousarray(bits).view(dtype.numpy)
        if function == "select":
            return np.where(args[0], args[1].astype(dtype.numpy), args[2].astype(dtype.numpy))
        if function == "popcount":
            return np.bitwise_count(args[0].astype(dtype.raw.numpy)).astype(dtype.numpy)
        meaning = FUNCTIONS[function].meaning
        assert meaning is not None
        if types[0].is_float:
            working = [widen(arg, kind) for arg, kind in zip(args, types, strict=True)]
            return np.asarray(meaning(*working)).astype(np.float32).astype(dtype.numpy)
        if dtype is DType.BOOL and function not in PREDICATES:
            return np.asarray(meaning(*(arg.astype(bool) for arg in args)))
        word = np.uint64 if DType.U64 in (dtype, *types) else np.int64
        return np.asarray(meaning(*(arg.astype(word) for arg in args))).astype(dtype.numpy)
