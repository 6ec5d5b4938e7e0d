"""Flags and barriers, between the pipes of a core and between cores."""

from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.nodes import Expr
from compiler.operations.sync import BARRIER, SET_CROSS, SET_FLAG, SYNC_ALL, WAIT_CROSS, WAIT_FLAG
from isa_spec.machine import CROSS_IDS, INTRA_MODE, Pipe
from isa_spec.unit_flag import MODES, OFF
from tilelang.language.builder import Dialect, Instruction, dialect, require_launch
from tilelang.language.errors import one_of
from tilelang.language.scalars import index, static_int


def _pipe(name: Any, *also: str) -> str:
    require_launch("synchronisation")
    return one_of(name.lower() if isinstance(name, str) else name, [*map(str, Pipe), *also], "a pipe")


def _event(eventId: Any) -> Expr:
    event = index(eventId, "an event id")
    if (build.constant(event) or 0) < 0:
        raise CompileError(f"an event id cannot be negative, and this one is {eventId}")
    return event


def _cross_flag(flag: Any, mode: Any) -> Expr:
    if mode is not None and static_int(mode, "mode") not in (0, 1, 2, INTRA_MODE):
        raise CompileError(f"mode must be 0, 1 or 2, or on the 950 {INTRA_MODE}, not {mode}")
    counter, ids = index(flag, "a cross-core flag"), CROSS_IDS * (2 if mode == INTRA_MODE else 1)
    if not 0 <= (build.constant(counter) or 0) < ids:
        raise CompileError(f"cross-core flags are 0 to {ids - 1}, not {flag}")
    return counter


def unit_flag_mode(unit_flag: Any) -> Expr | None:
    """The `unit_flag` argument of an operation; None where it is off."""
    mode = index(unit_flag, "unit_flag")
    known = build.constant(mode)
    if known == OFF:
        return None
    if known is not None and known not in MODES:
        raise CompileError(f"unit_flag must be 0, 2 or 3, not {known}")
    if dialect() is not Dialect.ASCEND:
        raise CompileError("the unit flag needs a T.Kernel with is_npu=True")
    return mode


def set_flag(src: str, dst: str, eventId: Any) -> Instruction:
    """Raise an event for pipe `dst` once all earlier work on pipe `src` has finished."""
    return Instruction(SET_FLAG(src=_pipe(src), dst=_pipe(dst), id=_event(eventId)))


def wait_flag(src: str, dst: str, eventId: Any) -> Instruction:
    """Hold later work on pipe `dst` until the event is raised, and consume it."""
    return Instruction(WAIT_FLAG(src=_pipe(src), dst=_pipe(dst), id=_event(eventId)))


def pipe_barrier(pipe: str) -> Instruction:
    """Finish earlier work on a pipe before later work on it starts."""
    return Instruction(BARRIER(pipe=_pipe(pipe, "all")))


def barrier_all() -> Instruction:
    """Finish earlier work on every pipe of this core."""
    return pipe_barrier("all")


def set_cross_flag(pipe: str, flag: Any, mode: int = 2) -> Instruction:
    """Signal other cores once earlier work on `pipe` has finished.

    Mode 2 joins a block's cube core and its vector cores, mode 1 its two vector cores, and mode 0 all cores of a kind.
    Mode 4, on the 950, joins the cube core and one vector core: the cube core's flags 16 to 31 are core 1's 0 to 15.
    """
    return Instruction(SET_CROSS(pipe=_pipe(pipe), id=_cross_flag(flag, mode), mode=static_int(mode, "mode")))


def wait_cross_flag(flag: Any, pipe: str = "", *, mode: int | None = None) -> Instruction:
    """Wait for a signal from other cores, and consume it. On the 950 only `pipe` waits, if it is given.

    Signals of mode 4 have counters of their own. `mode` need say so only if the kernel uses other modes too.
    """
    counter = _cross_flag(flag, mode)
    return Instruction(WAIT_CROSS(id=counter, pipe=_pipe(pipe, "") or None, mode=mode and int(mode)))


def sync_all() -> Instruction:
    """Wait until every core of the launch has come here."""
    require_launch("T.sync_all")
    return Instruction(SYNC_ALL())
