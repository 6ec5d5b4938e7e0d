"""Accesses that say where GM's lines are to be kept. None changes a value."""

from collections.abc import Callable
from typing import Any

from compiler.errors import CompileError
from compiler.ir.nodes import Load, Unplaced
from compiler.ir.thread_functions import Order
from isa_spec.machine import Memory
from tilelang.language.builder import Instruction
from tilelang.language.errors import CompileTypeError
from tilelang.language.scalars import Scalar, convert, describe
from tilelang.language.tensors import Element
from tilelang.language.threads.scope import act, effect


def element_of(value: Any, name: str, in_gm: bool = False) -> Load:
    if not isinstance(value, Element):
        raise CompileTypeError(f"T.{name} takes an element, such as A[i], not {describe(value)}")
    buffer = value.tensor.buffer
    if buffer.memory is Unplaced.LOCAL or (in_gm and buffer.memory is not Memory.GM):
        raise CompileError(
            f"T.{name} works on {'GM' if in_gm else 'GM and shared memory'}, and {buffer.name} is not there"
        )
    return Load(buffer, value.origin)


def _load(name: str, hint: str, doc: str) -> Callable[[Any], Scalar]:
    def load(src: Any) -> Scalar:
        element = element_of(src, name, in_gm=True)
        return Scalar(effect(name, f"load_{hint}", [element, int(Order.RELAXED)], element.dtype))

    load.__doc__ = doc
    return load


def _store(name: str, hint: str, doc: str) -> Callable[[Any, Any], Instruction]:
    def store(dst: Any, value: Any) -> Instruction:
        element = element_of(dst, name, in_gm=True)
        return act(name, f"store_{hint}", element, convert(value, element.dtype), int(Order.RELAXED))

    store.__doc__ = doc
    return store


ldca = _load("ldca", "ca", "Load through the core's data cache, as a plain load does.")
ldcg = _load("ldcg", "cg", "Load from L2, past the core's data cache.")
load_direct = _load("load_direct", "direct", "Load without keeping the line in the data cache or in L2.")
stcg = _store("stcg", "cg", "Store without keeping the line in the data cache.")
stwt = _store("stwt", "wt", "Store and keep the line in the data cache, as a plain store does.")


def prefetch(src: Any) -> Instruction:
    """Start to bring an element's line into the data cache. Outside its tensor, do nothing."""
    return act("prefetch", "prefetch", element_of(src, "prefetch", in_gm=True))


def invalidate_cache() -> Instruction:
    """Empty the core's data cache, so that plain loads see what other cores have written."""
    return act("invalidate_cache", "invalidate")
