"""Atomics on an element, or on each element of a region."""

from collections.abc import Callable, Sequence
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.nodes import Call, Expr, Load, Parallel, Unplaced, View
from compiler.ir.thread_functions import Order
from compiler.operations.threads import DO
from tilelang.language.builder import Instruction, current
from tilelang.language.copies import copy_views
from tilelang.language.errors import one_of
from tilelang.language.scalars import Scalar, convert, is_scalar
from tilelang.language.tensors import Element, Tensor, differ, is_region, long_axes, show_shape
from tilelang.language.threads.caches import element_of
from tilelang.language.threads.scope import Effect, act, effect

_ORDERS = {
    "relaxed": Order.RELAXED,
    "consume": Order.ACQUIRE,
    "acquire": Order.ACQUIRE,
    "release": Order.RELEASE,
    "acq_rel": Order.ACQUIRE | Order.RELEASE,
    "seq_cst": Order.ACQUIRE | Order.RELEASE,
}


def order_of(memory_order: str | None) -> Order:
    return Order.RELAXED if memory_order is None else _ORDERS[one_of(memory_order, _ORDERS, "memory_order")]


def update_of(how: str, element: Load, value: Expr, order: Order = Order.RELAXED, expected: Expr | None = None) -> Call:
    operands: list[Expr | int] = [element, value, expected or build.const(0, element.dtype), int(order)]
    return effect(f"atomic_{how}", f"atomic_{how}", operands, element.dtype)


def update(how: str, dst: Any, value: Any, memory_order: str | None, return_prev: bool) -> Any:
    order = order_of(memory_order)
    if is_region(dst) and is_scalar(value) and not long_axes(dst.view):
        dst = Element(Tensor(dst.view.buffer), dst.view.origin)
    if is_region(dst) or is_region(value):
        if return_prev:
            raise CompileError("return_prev gives the old value of one element, and this updates a region")
        return _update_region(how, dst, value, order)
    element = element_of(dst, f"atomic_{how}")
    call = update_of(how, element, convert(value, element.dtype), order)
    return Effect(call) if return_prev else Instruction(DO(call=call))


def _update_region(how: str, dst: Any, value: Any, order: Order) -> Instruction:
    source, target = (None, dst.view) if is_scalar(value) and not isinstance(value, Element) else copy_views(value, dst)
    extents = long_axes(target)
    if source and (len(long_axes(source)) != len(extents) or any(map(differ, long_axes(source), extents))):
        raise CompileError(f"dst is {show_shape(target.extents)}, but value is {show_shape(source.extents)}")
    if target.buffer.memory is Unplaced.LOCAL:
        raise CompileError(f"T.atomic_{how} works on GM and shared memory, and {target.buffer.name} is not there")
    extents = extents or [build.ONE]
    steps, dtype = [current().variable("i") for _ in extents], target.buffer.dtype
    operand = build.cast(_at(source, steps), dtype) if source else convert(value, dtype)
    body = (DO(call=update_of(how, _at(target, steps), operand, order), loc=current().loc),)
    if source and source.buffer.memory is Unplaced.LOCAL:
        return Instruction(*build.nest(list(zip(steps, extents, strict=True)), body, current().loc))
    return Instruction(Parallel(tuple(steps), tuple(extents), body))


def _at(view: View, steps: Sequence[Expr]) -> Load:
    remaining = iter(steps)
    axes = zip(view.origin, view.extents, strict=True)
    return Load(view.buffer, tuple(start if extent == build.ONE else start + next(remaining) for start, extent in axes))


def _atomic(how: str, doc: str, gives_old: bool = False) -> Callable[..., Any]:
    def atomic(dst: Any, value: Any, memory_order: str | None = None, return_prev: bool = gives_old) -> Any:
        return update(how, dst, value, memory_order, return_prev)

    atomic.__name__, atomic.__doc__ = f"atomic_{how}", doc
    return atomic


atomic_sub = _atomic("sub", "Subtract from `dst`. With `return_prev`, give an element's old value.")
atomic_max = _atomic("max", "Keep the greater of `dst` and `value`.")
atomic_min = _atomic("min", "Keep the lesser of `dst` and `value`.")
atomic_and, atomic_or, atomic_xor = (_atomic(how, f"Bitwise {how} into `dst`.") for how in ("and", "or", "xor"))
atomic_exch = _atomic("exch", "Store `value`, and give the old value.", gives_old=True)
atomic_inc = _atomic("inc", "Count up to `value` and then from 0, and give the old value.", gives_old=True)
atomic_dec = _atomic("dec", "Count down to 0 and then from `value`, and give the old value.", gives_old=True)


def atomic_cas(dst: Any, compare: Any, value: Any, memory_order: str | None = None) -> Scalar:
    """Store `value` if the element has the bits of `compare`, and give its old value."""
    element = element_of(dst, "atomic_cas")
    operand, expected = (convert(each, element.dtype) for each in (value, compare))
    return Effect(update_of("cas", element, operand, order_of(memory_order), expected))


def atomic_load(src: Any, memory_order: str = "seq_cst") -> Scalar:
    element, order = element_of(src, "atomic_load"), order_of(memory_order) & Order.ACQUIRE
    return Effect(effect("atomic_load", "load_volatile", [element, int(order)], element.dtype))


def atomic_store(dst: Any, src: Any, memory_order: str = "seq_cst") -> Instruction:
    element, order = element_of(dst, "atomic_store"), order_of(memory_order) & Order.RELEASE
    return act("atomic_store", "store_volatile", element, convert(src, element.dtype), int(order))


def _add_several(count: int) -> Callable[..., Any]:
    def neighbours(start: Any) -> list[Any]:
        if is_region(start):
            start = Element(Tensor(start.view.buffer), start.view.origin)
        if not isinstance(start, Element):
            return [start] * count
        return [Element(start.tensor, (*start.origin[:-1], start.origin[-1] + step)) for step in range(count)]

    def add(dst: Any, value: Any, return_prev: bool = False) -> Any:
        pairs = zip(neighbours(dst), neighbours(value), strict=True)
        return tuple(update("add", target, term, None, return_prev) for target, term in pairs)

    add.__name__, add.__doc__ = f"atomic_addx{count}", f"Add to {count} neighbouring elements, each atomically."
    return add


atomic_addx2, atomic_addx4 = _add_several(2), _add_several(4)
