"""What a name holds after `name = value`."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from compiler.ir.nodes import Call, Const, Expr, Load
from compiler.ir.thread_functions import EFFECTS
from compiler.ir.traverse import is_pure, walk
from tilelang.language.builder import Dialect, current
from tilelang.language.scalars import Scalar, Variable
from tilelang.language.tensors import Element, Slice

_LARGEST_INLINED = 48
"""Nodes in an expression that stands in for its name. With no limit, a chain of bindings could double it each time."""


@dataclass(frozen=True)
class _Kept:
    value: Any


def meta_var(x: Any) -> Any:
    """In `name = T.meta_var(x)`, bind the name to `x` itself: loads in it happen where the name is used."""
    return _Kept(x)


def freeze(value: Any, name: str) -> Any:
    """`value` as it is at this point in the kernel, whatever is stored later."""
    match value:
        case _Kept():
            return value.value
        case Variable(is_named=False):
            return value
        case Element():
            origin = _freeze_all(value.origin, name)
            loaded = replace(value.expr, indices=origin) if isinstance(value.expr, Load) else value.expr
            return Element(value.tensor, origin, _freeze(loaded, name))
        case Scalar():
            return Scalar(_freeze(value.expr, name))
        case Slice():
            return Slice(value.tensor, _freeze_all(value.origin, name), _freeze_all(value.extents, name))
    if type(value) in (tuple, list):
        return type(value)(freeze(item, name) for item in value)
    if type(value) is dict:
        return {key: freeze(item, name) for key, item in value.items()}
    return value


def happened(value: Any, name: str) -> Any:
    """A macro's argument. Its loads happen where it is used, but an atomic or a shuffle in it must happen once."""
    parts = value.origin if isinstance(value, Element | Slice) else (value.expr,) if isinstance(value, Scalar) else ()
    if not any(isinstance(node, Call) and node.function in EFFECTS for node in walk(parts)):
        return value
    return Element(value.tensor, _freeze_all(value.origin, name)) if isinstance(value, Element) else freeze(value, name)


def _freeze_all(indices: tuple[Expr, ...], name: str) -> tuple[Expr, ...]:
    return tuple(index if is_pure(index) else current().snapshot(f"{name}_at", index) for index in indices)


def _freeze(value: Expr, name: str) -> Expr:
    if is_pure(value) and (current().dialect is Dialect.WHOLE_TENSOR or _is_small(value)):
        return value  # outside a launch there are no variables
    if isinstance(value, Call) and value.dtype.is_int and value.function in ("add", "sub", "mul"):
        if any(isinstance(arg, Const) for arg in value.args):  # so that `lo:hi` has extent 64 after `hi = lo + 64`
            return replace(value, args=tuple(_freeze(arg, name) for arg in value.args))
    return current().snapshot(name, value)


def _is_small(value: Expr) -> bool:
    return next(islice(walk(value), _LARGEST_INLINED, None), None) is None
