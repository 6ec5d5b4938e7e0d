"""Constructors that keep the IR in its usual form."""

import re
from collections.abc import Iterable, Reversible, Sequence
from typing import Any, TypeVar

import numpy as np

from compiler.ir.functions import FUNCTIONS, PREDICATES, apply
from compiler.ir.nodes import Address, Block, Buffer, Call, Const, Expr, For, Instr, Layout, Load, Mask, Var, View
from compiler.ir.thread_functions import THREAD_FUNCTIONS
from isa_spec.dtypes import DType
from isa_spec.instructions import OPCODES
from isa_spec.listing import Location
from isa_spec.machine import Arch, Memory
from isa_spec.numerics import wrap

T = TypeVar("T")
ZERO, ONE = Const(0), Const(1)
FALSE, TRUE = Const(0, DType.BOOL), Const(1, DType.BOOL)
LANE = Call("lane", (), DType.I32)


def const(value: float, dtype: DType) -> Const:
    """A Python number converted to `dtype` as C would."""
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return Const(float(np.array(float(value)).astype(dtype.numpy)), dtype)
    if isinstance(value, float) and dtype is not DType.BOOL:
        low, high = dtype.int_range
        value = 0 if value != value else int(max(low, min(high, value)))
    return Const(int(value != 0) if dtype is DType.BOOL else wrap(int(value), dtype), dtype)


def expr(value: Expr | int) -> Expr:
    if isinstance(value, Expr):
        return value
    return Const(int(value), DType.BOOL if isinstance(value, bool) else DType.I64)


def call(function: str, *args: Expr, dtype: DType | None = None) -> Expr:
    """A call, folded if its arguments are constants. Its type is by default that of its first operand."""
    if len(args) != FUNCTIONS[function].arity:
        raise TypeError(f"{function} takes {FUNCTIONS[function].arity} arguments")
    if dtype is None:
        dtype = DType.BOOL if function in PREDICATES else args[function == "select"].type
    if function == "select" and isinstance(args[0], Const):
        return cast(args[1] if args[0].value else args[2], dtype)
    if args and all(isinstance(arg, Const) for arg in args) and function not in THREAD_FUNCTIONS:
        values = [np.array([arg.value], arg.type.numpy) for arg in args]  # type: ignore[attr-defined]
        result = apply(function, values, [arg.type for arg in args], dtype)[0]
        return Const(float(result) if dtype.is_float else int(result), dtype)
    return Call(function, tuple(_plain(arg) for arg in args), dtype)


def _plain(arg: Expr) -> Expr:
    narrow_constant = isinstance(arg, Const) and arg.dtype.is_int and arg.dtype.bits < 64
    return Const(arg.value) if narrow_constant else arg  # type: ignore[attr-defined]


def cast(value: Expr, dtype: DType) -> Expr:
    return value if value.type is dtype else call("cast", value, dtype=dtype)


def constant(value: Expr | int | None) -> int | None:
    """The value of an integer constant; None for anything else."""
    if isinstance(value, Const):
        return None if value.dtype.is_float else int(value.value)
    return value if isinstance(value, int) else None


def view(buffer: Buffer, origin: Sequence[Expr | int], extents: Sequence[Expr | int]) -> View:
    return View(buffer, tuple(map(expr, origin)), tuple(map(expr, extents)))


def whole(buffer: Buffer) -> View:
    return View(buffer, (ZERO,) * len(buffer.shape), buffer.shape)


def long_axes(box: View) -> list[int]:
    """The axes whose extent is not the constant 1."""
    return [axis for axis, extent in enumerate(box.extents) if extent != ONE]


def long_extents(box: View) -> list[Expr]:
    return [box.extents[axis] for axis in long_axes(box)]


def element_at(box: View, steps: Iterable[Expr]) -> Load:
    """The element that lies so many steps from a view's origin, along each of its long axes."""
    moves = dict(zip(long_axes(box), steps, strict=True))
    return Load(box.buffer, tuple(start + moves[n] if n in moves else start for n, start in enumerate(box.origin)))


def fractal_layout(memory: Memory, arch: Arch) -> Layout:
    layouts = {Memory.L1: Layout.ZN, Memory.L0C: Layout.ZN, Memory.L0B: Layout.NZ}
    return (Layout.ZZ if arch is Arch.A2 else Layout.ZN) if memory is Memory.L0A else layouts.get(memory, Layout.ND)


def swapped_if(condition: bool, first: T, second: T) -> tuple[T, T]:
    """A row and a column, or what belongs to them, in the order of a matrix that may be transposed."""
    return (second, first) if condition else (first, second)


def instr(name: str, *positional: Any, mask: Mask | None = None, loc: Location | None = None, **named: Any) -> Instr:
    """An instruction from its spelling, such as `vadd.f16`; operands that are left out take their defaults."""
    mnemonic, *suffixes = name.split(".")
    opcode = OPCODES[mnemonic]
    every_form = (form for options in opcode.forms.values() for form in options)
    form = next(form for form in every_form if list(form) == suffixes)
    given = dict(zip((operand.name for operand in opcode.operands), positional, strict=False)) | named
    values = [given.pop(operand.name, operand.default) for operand in opcode.operands]
    if given or any(value is None for value in values):
        raise TypeError(f"wrong operands for {name}")
    operands = tuple(value if isinstance(value, Address | str) else expr(value) for value in values)
    return Instr(opcode, form, operands, mask, loc=loc)


class Names:
    """Hands out names that nothing else in a kernel has, as close as it can to the one asked for."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    def copy(self) -> "Names":
        """For a trial whose names may be thrown away."""
        return Names(self._taken)

    @property
    def taken(self) -> frozenset[str]:
        return frozenset(self._taken)

    def reserve(self, other: "Names") -> None:
        """Keep the names of a trial."""
        self._taken |= other._taken

    def fresh(self, wanted: str) -> str:
        name, stem, number = wanted, re.sub(r"_\d+$", "", wanted), 0
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name


def nest(axes: Reversible[tuple[Var, Expr]], body: Block, loc: Location | None) -> Block:
    """`body` inside one loop from zero for each variable and extent, the first outermost."""
    for var, extent in reversed(axes):
        body = (For(var, ZERO, extent, body, loc=loc),)
    return body
