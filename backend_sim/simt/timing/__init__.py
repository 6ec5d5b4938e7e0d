"""Times the thread calls of a launch by replaying their warps' traces, on all cores at once.

Each call's duration then goes into its core's stream, where the timing of pipes sees it as work on pipe V.
"""

from dataclasses import replace

import numpy as np

from backend_sim.native import I64, native, view
from backend_sim.native.intrinsics import popcount
from backend_sim.simt.counters import Counter, ThreadCounters
from backend_sim.simt.timing.replay import replay
from backend_sim.simt.timing.state import Chip
from backend_sim.timing.chip import VECTOR, Program
from backend_sim.timing.chip import Chip as PipesChip
from backend_sim.trace import ThreadTrace
from isa_spec.platform import Platform

_EPOCHS_PER_CALL = 20_000
"""Native code returns this often, so that Ctrl-C is heard."""


def time_calls(trace: ThreadTrace, pipes: PipesChip, platform: Platform, instructions: int) -> ThreadCounters:
    """Write each call's cycles into the vector program of a launch that `pipes` is about to time.

    A replay may leave out the last blocks, or number a second copy of the function's `instructions` after the first.
    """
    count = np.searchsorted(trace.streams, pipes.blocks * pipes.vector_cores)
    trace = replace(trace, streams=trace.streams[:count], headers=trace.headers[:count])
    program, memory, cores = pipes.programs[VECTOR], pipes.memory, pipes.team_count * pipes.vector_cores
    order = np.argsort(trace.streams % cores, kind="stable")
    chip = Chip(platform, memory, trace, order, np.searchsorted((trace.streams % cores)[order], np.arange(cores + 1)))
    chip.moved = pipes.moved
    while not replay(chip, _EPOCHS_PER_CALL):
        memory.l2.make_room()
    is_call = np.isin(np.arange(len(program.varying)) % instructions, list(trace.functions)).astype(np.int64)
    cycles = np.empty(len(order), np.int64)
    cycles[order] = chip.durations
    _write_durations(program, view(is_call), view(np.array(trace.streams)), view(cycles))
    return ThreadCounters.of(
        trace, np.asarray(chip.counters).reshape(-1, len(Counter)), chip.launching, int(cycles.sum())
    )


@native
def _write_durations(program: Program, is_call: I64, streams: I64, cycles: I64) -> None:
    """A call's event has one column, the amount of its work."""
    call = 0
    while call < len(streams):
        stream = streams[call]
        position = program.starts[stream]
        while call < len(streams) and streams[call] == stream:
            index = program.events[position]
            if is_call[index] != 0:
                program.events[position + 2] = cycles[call]
                call += 1
            position += 2 + popcount(program.varying[index])
