"""Facts about lifetimes that instructions alone no longer show."""

from typing import Any

from compiler.ir.nodes import Op
from compiler.operations.record import operation
from isa_spec.footprint import Use


@operation("discard", view=Use.WRITE)
def DISCARD(core: Any, op: Op) -> None:
    """What `view` holds is never read again. Memory planning uses this, and then removes it."""
