"""Rewriting a lane-wise expression into what the vector unit has.

`primitive` names the instruction for a call, if there is one. Otherwise a recipe gives an equal expression,
which is looked at in turn. What has neither runs on the scalar unit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from compiler.ir.build import call, cast, const, constant
from compiler.ir.functions import CONVERSIONS
from compiler.ir.nodes import Call, Const, Expr
from compiler.ir.traverse import is_lanewise
from isa_spec.dtypes import DType
from isa_spec.instructions import OPCODES
from isa_spec.instructions.scalar import COMPARISONS
from isa_spec.machine import Arch
from isa_spec.numerics import Rounding

BOOL, F16, F32, I8, I16, I32, I64 = DType.BOOL, DType.F16, DType.F32, DType.I8, DType.I16, DType.I32, DType.I64
U8, U16 = DType.U8, DType.U16


class NotVector(Exception):
    """The vector unit cannot do this."""


@dataclass(frozen=True)
class Primitive:
    spelling: str
    sources: tuple[Expr, ...]
    """Vector operands; a scalar among them is first spread over a block."""
    dtype: DType
    """The type whose elements the instruction's mask counts."""
    scalar: Expr | None = None


_DIRECT = {"add": "vadd", "sub": "vsub", "mul": "vmul", "div": "vdiv", "max": "vmax", "min": "vmin", "abs": "vabs"}
_DIRECT |= {"exp": "vexp", "log": "vln", "sqrt": "vsqrt", "rsqrt": "vrsqrt", "reciprocal": "vrec"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_BITWISE = ("and", "or", "not")
_ADD_PRODUCT = "add_product"
"""Of two factors, into the destination. It exists only while a statement is lowered."""


def working_type(value: Call) -> DType:
    """The type of a call's lanes before it is applied."""
    if value.function == "select":
        return value.dtype
    return next((arg.type for arg in value.args if is_lanewise(arg)), value.dtype)


def primitive(value: Call, arch: Arch) -> Primitive | None:
    function, args, dtype = value.function, value.args, working_type(value)

    def having(
        mnemonic: str, *form: object, sources: tuple[Expr, ...] = args, scalar: Expr | None = None
    ) -> Primitive | None:
        if not OPCODES[mnemonic].supports(arch, *form):
            return None
        if dtype.size == 8 and not all(map(is_lanewise, sources)):
            return None  # nothing spreads a 64-bit scalar
        counted = max((kind for kind in form if isinstance(kind, DType)), key=lambda kind: kind.size)
        return Primitive(".".join(map(str, (mnemonic, *form))), sources, counted, scalar)

    if function in CONVERSIONS:
        return having("vconv", dtype, value.dtype, CONVERSIONS[function])
    if function == _ADD_PRODUCT:
        return (
            having("vmla", dtype) if is_lanewise(args[1]) else having("vaxpy", dtype, sources=args[:1], scalar=args[1])
        )
    if function in _BITWISE:
        return having(f"v{function}", U16) if dtype is BOOL or dtype.size > 1 else having(f"v{function}", U8)
    if function == "select":
        if dtype is BOOL:
            return None
        if is_lanewise(args[2]):
            return having("vsel", dtype.raw)
        return having("vsels", dtype.raw, sources=args[:2], scalar=call("reinterpret", args[2], dtype=dtype.raw))
    if len(args) == 2 and not is_lanewise(args[0]) and function in (*COMPARISONS, "add", "mul", "max", "min"):
        return primitive(Call(_MIRRORED.get(function, function), args[::-1], value.dtype), arch)
    by_scalar = len(args) == 2 and not is_lanewise(args[1])
    if function in COMPARISONS:
        return (
            having("vcmps", function, dtype, sources=args[:1], scalar=args[1])
            if by_scalar
            else having("vcmp", function, dtype)
        )
    if by_scalar and function in ("add", "mul", "max", "min", "shl", "shr"):
        if (
            function == "max"
            and args[1] in (Const(0), Const(0.0, dtype))
            and (relu := having("vrelu", dtype, sources=args[:1]))
        ):
            return relu
        return having(f"v{function}" + ("" if function[0] == "s" else "s"), dtype, sources=args[:1], scalar=args[1])
    if by_scalar and function == "sub":
        return having("vadds", dtype, sources=args[:1], scalar=call("neg", args[1], dtype=dtype))
    if by_scalar and function == "div" and _exact_reciprocal(args[1]):
        return having("vmuls", dtype, sources=args[:1], scalar=call("reciprocal", args[1]))
    return having(_DIRECT[function], dtype) if function in _DIRECT else None


def contracted(value: Expr, dst: Expr) -> Expr:
    """`dst + a * b` as one instruction. In float32 it rounds as the two would; in float16 it would not."""
    if isinstance(value, Call) and value.function == "add" and value.dtype is F32 and dst in value.args:
        product = value.args[value.args[0] == dst]
        if isinstance(product, Call) and product.function == "mul" and is_lanewise(product):
            if not any(isinstance(factor, Call) and is_lanewise(factor) for factor in product.args):
                return Call(_ADD_PRODUCT, tuple(sorted(product.args, key=is_lanewise, reverse=True)), F32)
    return value


def _exact_reciprocal(value: Expr) -> bool:
    return isinstance(value, Const) and abs(math.frexp(value.value)[0]) == 0.5 and 2**-14 <= abs(value.value) <= 2**14


def legalise(value: Expr, arch: Arch) -> Expr:
    """An equal expression in which every lane-wise call is a primitive, a `reinterpret` or `lane`."""
    done: dict[Expr, Expr] = {}

    def visit(current: Expr) -> Expr:
        if not isinstance(current, Call) or not current.args or not is_lanewise(current):
            return current
        if current not in done:
            typed = _with_one_type(current)
            if typed.function == "reinterpret" or primitive(typed, arch):
                done[current] = Call(typed.function, tuple(map(visit, typed.args)), typed.dtype)
            else:
                done[current] = visit(_rewrite(typed, arch))
        return done[current]

    return visit(value)


def _with_one_type(value: Call) -> Call:
    """Integer arguments may be of any width, but the lanes of one instruction may not."""
    if value.function in (*CONVERSIONS, "cast", "reinterpret"):
        return value
    skip, dtype = int(value.function == "select"), value.dtype
    if value.function in COMPARISONS:
        dtype = max((arg.type for arg in value.args if is_lanewise(arg)), key=lambda kind: kind.bits)
        outside = any(isinstance(a, Const) and const(a.value, dtype).value != a.value for a in value.args)
        if dtype.is_int and (outside or any(a.type is not dtype and not isinstance(a, Const) for a in value.args)):
            dtype = I32 if dtype.bits < 32 or (dtype is I32 and not outside) else I64
    if not dtype.is_int:
        return value
    args = (cast(arg, dtype) if is_lanewise(arg) else arg for arg in value.args[skip:])
    return Call(value.function, (*value.args[:skip], *args), value.dtype)


Recipe = Callable[..., Expr | None]
RECIPES: dict[str, Recipe] = {}
"""By function: `recipe(*args)` for lanes of float32, or of an integer type that the unit has arithmetic for."""


def recipe(*functions: str) -> Callable[[Recipe], Recipe]:
    def register(build: Recipe) -> Recipe:
        RECIPES.update(dict.fromkeys(functions, build))
        return build

    return register


def _rewrite(value: Call, arch: Arch) -> Expr:
    function, args, dtype = value.function, value.args, working_type(value)
    if function in CONVERSIONS:
        result = _convert(args[0], value.dtype, CONVERSIONS[function], arch)
    elif function == "cast":
        result = _cast(args[0], value.dtype)
    elif function == "select":
        result = _select(dtype, *args)
    elif function == "xor":
        either, both = (call(name, *args, dtype=dtype) for name in ("or", "and"))
        result = call("and", either, call("not", both))
    elif function == "neg" and dtype in (F16, F32, I16, I32):
        result = call("mul", args[0], const(-1, dtype))
    elif wider := _wider(dtype, function):
        widened = (cast(arg, wider) if arg.type.is_float or is_lanewise(arg) else arg for arg in args)
        result = cast(call(function, *widened, dtype=BOOL if value.dtype is BOOL else wider), value.dtype)
    elif function in COMPARISONS and dtype is I32:
        result = _compare_integers(function, *args)
    else:
        result = (
            RECIPES[function](*args)
            if function in RECIPES and (dtype is F32 or _has_integer_recipe(function, dtype))
            else None
        )
    if result is None:
        raise NotVector
    return result


def _has_integer_recipe(function: str, dtype: DType) -> bool:
    return dtype in (I16, I32) and function != "pow"


def _wider(dtype: DType, function: str) -> DType | None:
    """A type that gives the same result, and that the unit has more instructions for."""
    if dtype.is_float:
        return None if dtype is F32 else F32
    if dtype is DType.U32:
        return I32 if function in ("add", "sub", "mul", "neg", "eq", "ne") else None
    if dtype is U16 or (dtype is I16 and function in COMPARISONS):
        return I32
    return I16 if dtype in (I8, U8) else None


def convert(value: Expr, dtype: DType, rounding: Rounding = Rounding.RINT) -> Expr:
    return Call(f"convert_{rounding}", (value,), dtype)


def reinterpret(value: Expr, dtype: DType) -> Expr:
    return value if value.type is dtype else call("reinterpret", value, dtype=dtype)


def _convert(value: Expr, dst: DType, rounding: Rounding, arch: Arch) -> Expr | None:
    """Widen exactly until the rounding can be done, and then only saturate."""
    src = value.type
    if src is dst and not src.is_float:
        return value
    if rounding is not Rounding.RINT and OPCODES["vconv"].supports(arch, src, dst, Rounding.RINT):
        exact = not OPCODES["vconv"].supports(arch, src, dst, Rounding.FLOOR)
        return convert(value, dst) if exact and dst.bits > 8 else None
    if src in (BOOL, U16):
        return convert(cast(value, F32), dst, rounding) if dst is not F32 else cast(value, F32)
    if src is dst:
        return convert(convert(convert(value, F32), F32, rounding), dst)
    if src in (I8, U8):
        return convert(convert(value, F16), dst, rounding)
    if dst in (I8, U8) and src in (F32, I16, I32):
        step = convert(value, F32, rounding) if src is F32 else convert(value, I16) if src is I32 else value
        return convert(convert(step, F16), dst)
    if src is I64 and dst in (I8, U8, I16):
        return convert(convert(value, I32), dst)
    if src is not F32 and (dst.is_float or src.is_float or src is I16):
        to_single = rounding if src in (I32, I64) else Rounding.RINT
        return convert(convert(value, F32, to_single), dst, rounding) if dst is not F32 else None
    return None


def _cast(value: Expr, dst: DType) -> Expr | None:
    src = value.type
    if dst is BOOL:
        return call("ne", value, const(0, src))
    if src is BOOL:
        through = dst if dst.size in (2, 4) else F16 if dst.size == 1 else I32
        return cast(Call("select", (value, const(1, through), const(0, through)), through), dst)
    if src.is_float:
        return convert(value, dst, Rounding.RINT if dst.is_float else Rounding.TRUNC)
    if src is U16 and dst.bits > 16 or (src is U16 and dst.is_float):
        return cast(call("and", convert(reinterpret(value, I16), I32), Const(0xFFFF)), dst)
    if dst.is_float:  # from int32 the direct way to float16 would apply the core's scale
        return convert(convert(value, F32) if (src, dst) == (I32, F16) else value, dst)
    signed = DType(f"i{dst.bits}")
    if dst.bits >= src.bits:
        return reinterpret(value if dst.bits == src.bits else convert(value, signed), dst)
    if src.bits == 64:
        return None
    spare = Const(src.bits - dst.bits)  # wrapping keeps the low bits, and then nothing saturates
    low_bits = call("shr", call("shl", reinterpret(value, DType(f"i{src.bits}")), spare), spare)
    return reinterpret(convert(low_bits, signed), dst)


def _select(dtype: DType, condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if dtype is BOOL and not is_lanewise(condition):
        return None
    if dtype is BOOL:
        return call("or", call("and", condition, a), call("and", call("not", condition), b))
    if dtype.size != 1:
        return None
    return cast(Call("select", (condition, cast(a, F16), cast(b, F16)), F16), dtype)


def _compare_integers(test: str, a: Expr, b: Expr) -> Expr:
    """A2 compares integers only for equality."""
    if test in ("ge", "le"):
        return call("eq", call("max" if test == "ge" else "min", a, b, dtype=I32), a)
    return call("not", call({"ne": "eq", "lt": "ge", "gt": "le"}[test], a, b))


def number(value: float) -> Const:
    return const(value, F32)


@recipe("abs")
def _abs(x: Expr) -> Expr:
    return call("max", x, call("neg", x))


@recipe("sigmoid")
def _sigmoid(x: Expr) -> Expr:
    return call("div", number(1), call("add", call("exp", call("neg", x)), number(1)))


@recipe("isnan")
def _isnan(x: Expr) -> Expr:
    return call("ne", x, x)


@recipe("isinf")
def _isinf(x: Expr) -> Expr:
    return call("eq", call("abs", x), number(math.inf))


def _integral(rounding: Rounding) -> Recipe:
    return lambda x: convert(x, F32, rounding) if x.type is F32 else x


RECIPES |= {"round": _integral(Rounding.RINT)} | {
    name: _integral(Rounding(name)) for name in ("floor", "ceil", "trunc")
}


def _power_of_two(value: Expr) -> int | None:
    known = constant(value)
    return known if known and known > 0 and known & (known - 1) == 0 else None


@recipe("floordiv")
def _floordiv(a: Expr, b: Expr) -> Expr | None:
    if a.type is F32:
        return call("floor", call("div", a, b))
    divisor = _power_of_two(b)
    return call("shr", a, Const(divisor.bit_length() - 1)) if divisor else None


@recipe("floormod")
def _floormod(a: Expr, b: Expr) -> Expr | None:
    if a.type is F32:
        return call("sub", a, call("mul", call("floordiv", a, b), b))
    divisor = _power_of_two(b)
    return call("and", a, Const(divisor - 1)) if divisor else None
