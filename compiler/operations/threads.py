"""The statements that belong to thread code."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from compiler.errors import CompileError
from compiler.ir.nodes import Op
from compiler.operations.record import operation
from isa_spec.footprint import Use
from isa_spec.machine import Core

if TYPE_CHECKING:
    from compiler.interpreter.core import CoreState

MOST_BUFFERS = 64


def _refuse(op: Op) -> NoReturn:
    raise CompileError("the IR's interpreter does not run threads", op.loc, "run the listing instead")


@operation("do")
def DO(core: CoreState, op: Op) -> None:
    """Evaluate `call`, one of the thread functions, for its effect."""
    _refuse(op)


@operation(
    "call_threads",
    core=Core.VECTOR,
    **{f"{name}{n}": use for name, use in (("in", Use.READ), ("out", Use.UPDATE)) for n in range(MOST_BUFFERS)},  # type: ignore[arg-type]
)
def CALL_THREADS(core: CoreState, op: Op) -> None:
    """Run the region that the compilation keeps under the name `function`, as one piece of work on pipe V.

    It reads the buffers `in0`, `in1` and so on, may change `out0` and the rest, and takes the scalars from `p0` on.
    """
    _refuse(op)
