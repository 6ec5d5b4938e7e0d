"""Flags, barriers and cross-core counters. They move no data: their `Effect` is their meaning."""

from typing import Any

from isa_spec.machine import CROSS_IDS, EVENT_IDS, INTRA_MODE, Arch, Core, Pipe, has_flag
from isa_spec.record import Cost, Effect, Kind, Operand, forms, instruction

_EVENT = Operand("id", Kind.INT, limits=(0, EVENT_IDS - 1))
_COUNTER = Operand("id", Kind.INT, limits=(0, CROSS_IDS - 1))
_INTRA = (
    Operand("id", Kind.INT, limits=(0, 2 * CROSS_IDS - 1)),
    Operand("mode", Kind.INT, named=True, default=INTRA_MODE, limits=(INTRA_MODE, INTRA_MODE)),
)
_PAIRS = dict.fromkeys(
    Arch, tuple((src, dst) for src in Pipe for dst in Pipe if any(has_flag(core, src, dst) for core in Core))
)
_QUEUED = [pipe for pipe in Pipe if pipe is not Pipe.S]


def _sync(mnemonic: str, effect: Effect, doc: str, *operands: Operand, **fields: Any) -> None:
    instruction(mnemonic, *operands, effect=effect, cost=Cost("sync"), doc=doc, **fields)(lambda o: None)


_sync(
    "set_flag",
    Effect.SET_FLAG,
    "Raise the one-bit event (src, dst, id) once all earlier work of pipe src is complete. It blocks nothing.",
    _EVENT,
    pipe="src",
    suffixes=("src", "dst"),
    forms=_PAIRS,
)
_sync(
    "wait_flag",
    Effect.WAIT_FLAG,
    "Hold pipe dst until the event (src, dst, id) is raised, and clear it. Only a wait on S stops issue.",
    _EVENT,
    pipe="dst",
    suffixes=("src", "dst"),
    forms=_PAIRS,
)
_sync(
    "barrier",
    Effect.BARRIER,
    "Hold a pipe until its earlier work is complete. `all` stops issue until every pipe of this core is idle.",
    pipe="pipe",
    suffixes=("pipe",),
    forms=forms([*_QUEUED, "all"]),
)
_sync(
    "set_cross",
    Effect.SET_CROSS,
    "Signal other cores once all earlier work of the pipe is complete.\n\n"
    "Mode 2: a cube core raises the counter of each vector core in its block; the cube core's goes up once "
    "every one of them has signalled. Mode 1: the block's vector cores all go up once all have signalled. "
    "Mode 0: the same among all cores of this kind in the launch. A counter holds at most 15.",
    _COUNTER,
    Operand("mode", Kind.INT, named=True, default=2, limits=(0, 2)),
    pipe="pipe",
    suffixes=("pipe",),
    forms=forms(_QUEUED),
)
_sync(
    "wait_cross",
    Effect.WAIT_CROSS,
    "Stop issue until this core's counter is above 0, and take 1 from it. Work already queued goes on.",
    _COUNTER,
)
_sync(
    "wait_cross_on",
    Effect.WAIT_CROSS,
    "As `wait_cross`, but hold only one pipe, and let issue go on.",
    _COUNTER,
    pipe="pipe",
    suffixes=("pipe",),
    forms={Arch.A5: forms(_QUEUED)[Arch.A5]},
)
_sync(
    "set_intra",
    Effect.SET_CROSS,
    "Signal between the cube core and one vector core (mode 4), once all earlier work of the pipe is complete.\n\n"
    "A vector core has ids 0 to 15. The cube core's ids 0 to 15 pair with those of vector core 0, and 16 to 31 "
    "with those of vector core 1. These counters are separate from those of `set_cross`.",
    *_INTRA,
    pipe="pipe",
    suffixes=("pipe",),
    forms={Arch.A5: forms(_QUEUED)[Arch.A5]},
)
_sync(
    "wait_intra",
    Effect.WAIT_CROSS,
    "Hold a pipe until a counter of `set_intra` is above 0, and take 1 from it. Only a wait on S stops issue.",
    *_INTRA,
    pipe="pipe",
    suffixes=("pipe",),
    forms={Arch.A5: forms(Pipe)[Arch.A5]},
)
_sync(
    "flush_cache",
    Effect.FLUSH_CACHE,
    "Write back and invalidate the scalar unit's data cache, which is coherent with neither DMA nor other "
    "cores. One runs by itself when a core ends.",
)
