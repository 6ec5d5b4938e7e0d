"""Integer expressions in the few operations that a listing can work out before a launch: + - * // % min max."""

from compiler.ir.arithmetic import as_index, index_op, maximum, minimum
from compiler.ir.nodes import Call, Const, Expr
from isa_spec.dtypes import DType


def exact(value: Expr) -> Expr:
    """`value` with no step that wraps, and in those operations as far as it can be."""
    if not isinstance(value, Call) or any(arg.type.is_float for arg in value.args):
        return as_index(value)
    match value.function, [exact(arg) for arg in value.args]:
        case "add" | "sub" | "mul" | "floordiv" | "floormod" | "min" | "max", [a, b]:
            return index_op(value.function, a, b)
        case "neg", [a]:
            return 0 - a
        case "cast", [a] if value.dtype.bits >= 32:
            return a
        case "shl", [a, Const(int(bits))] if 0 <= bits < 63:
            return a * (1 << bits)
        case "shr", [a, Const(int(bits))] if 0 <= bits < 63:
            return a // (1 << bits)
        case "select", [holds, a, b]:
            return b + holds * (a - b)
        case function, operands if value.dtype is DType.BOOL:
            return _zero_or_one(function, operands) or value
    return as_index(value)


def _zero_or_one(function: str, operands: list[Expr]) -> Expr | None:
    """A condition as arithmetic, so that a grid may depend on one."""
    match function, operands:
        case "not", [a]:
            return 1 - a
        case "and", [a, b]:
            return minimum(a, b)
        case "or", [a, b]:
            return maximum(a, b)
        case "lt" | "le" | "gt" | "ge" | "eq" | "ne", [a, b]:
            below, above = minimum(maximum(b - a, 0), 1), minimum(maximum(a - b, 0), 1)
            held = {"lt": below, "gt": above, "ne": below + above}
            return (held | {"ge": 1 - below, "le": 1 - above, "eq": 1 - below - above})[function]
    return None
