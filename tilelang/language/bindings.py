"""What a name holds after `name = value`."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from compiler.ir.nodes import Call, Const, Expr, Load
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


def _freeze_all(indices: tuple[Expr, ...], name: str) -> tuple[Expr, ...]:
    return tuple(index if is_pure(index) else current().snapshot(f"{name}_at", index) for index in indices)


def _freeze(value: Expr, name: str) -> Expr:
    return value if is_pure(value) and _may_inline(value) else current().snapshot(name, value)


def _may_inline(value: Expr) -> bool:
    if current().dialect is Dialect.WHOLE_TENSOR or not isinstance(value, Call):
        return True  # the host has no variables
    if value.function in ("add", "sub", "mul") and any(isinstance(arg, Const) for arg in value.args):
        return True  # so that `lo:hi` has a constant extent after `hi = lo + 64`
    return next(islice(walk(value), _LARGEST_INLINED, None), None) is None
