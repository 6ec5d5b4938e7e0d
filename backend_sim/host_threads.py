"""Runs independent blocks on all of the host's cores.

A rehearsal runs the blocks in order with checks and timing, computing only what steers them. If no two blocks
conflict, their order cannot matter, and threads then compute the values with nothing else to do. Otherwise the
rehearsal, which has written to no tensor, is thrown away. So nothing depends on the number of threads.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

import numpy as np

from backend_sim.arguments import Arguments
from backend_sim.call import Call, GiveUp
from backend_sim.decode.executable import Executable
from backend_sim.decode.sites import Numbering, Site
from backend_sim.decode.slicing import ControlSlice
from backend_sim.decode.tagging import tag_carriers
from backend_sim.engine.codes import Status
from backend_sim.grid import Grid, Plan
from backend_sim.native import native_enabled
from backend_sim.options import RunOptions
from isa_spec.listing import evaluate
from isa_spec.machine import Memory
from isa_spec.record import Effect

LEAST_BYTES = 1 << 20
"""With smaller tensors, products are over before threads would pay for themselves."""
_VECTOR_FACTOR = 32
"""Vector work takes so much less time for each byte that most of a run is checks and timing."""


def thread_count(numbering: Numbering, arguments: Arguments, options: RunOptions) -> int:
    """How many threads are worth trying."""
    is_plain = options.schedule is None and not options.breakpoints and not options.trap_nan
    multiplies = any(launch.cube is not None for launch in numbering.listing.launches)
    is_large = sum(arguments.storage_sizes) >= LEAST_BYTES * (1 if multiplies else _VECTOR_FACTOR)
    if not (is_plain and is_large and (multiplies or options.checks) and native_enabled()):
        return 1
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    blocks = max((evaluate(launch.blocks, arguments.scalars) for launch in numbering.listing.launches), default=1)
    return min(options.threads or available, blocks)


class Rehearsal:
    """What a listing's text says about rehearsing it."""

    def __init__(self, numbering: Numbering) -> None:
        control, bodies = ControlSlice(numbering, jumps_only=False), numbering.bodies.values()
        self._steering = control.tensors
        self._written = {region for body in bodies for region in body.written if region.memory is Memory.GM}
        self._skipped = np.array([site not in control.sites for site in numbering.sites], np.uint8)
        self._needs_poison = control.writes
        picks_tags = any(site.instruction.opcode.mnemonic == "sel" for body in bodies for site in tag_carriers(body)[0])
        blocks_meet = any(body.may_meet_all_cores for body in bodies)
        self._is_possible = not (picks_tags or blocks_meet or any(map(self._has_ordered_effect, numbering.sites)))

    def _has_ordered_effect(self, site: Site) -> bool:
        stores_to_gm = site.effect is Effect.ELEMENT and not self._written.isdisjoint(site.written)
        return stores_to_gm or site.enables_atomics or site.effect in (Effect.PRINT, Effect.CALL_THREADS)

    def suits(self, arguments: Arguments) -> bool:
        """It does not if the blocks' steps depend on anything that they write."""
        steering, written = (
            {arguments.tensors[each.name].storage for each in tensors} for tensors in (self._steering, self._written)
        )
        return self._is_possible and steering.isdisjoint(written)

    def supervise(self, grid: Grid, status: int) -> bool:
        """Give up where a verdict needs values, or where blocks conflict."""
        if status == Status.NEW:
            grid.machine.skipped = self._skipped.data
            for core in () if self._needs_poison else grid.cores:
                core.state.memories = core.state.memories[:0]
        if status == Status.HOST_SPREAD:
            site = grid.first_in_queue(grid.current, grid.current.state.interrupted - 1).site
            if site.instruction.opcode.spread is None:
                raise GiveUp
        if status == Status.NEEDS_VALUES or grid.machine.checks.blocks_conflict:
            raise GiveUp
        return False


@contextmanager
def computing(executable: Executable, arguments: Arguments, options: RunOptions, threads: int) -> Iterator[None]:
    """Compute the values of a rehearsed call, while the body of the `with` runs."""
    abandoned = Event()

    def stop_if_abandoned(grid: Grid, status: int) -> bool:
        if abandoned.is_set():
            raise GiveUp
        return False

    def run_share(plan: Plan) -> None:
        Call(executable, arguments, options).launch(plan, stop_if_abandoned)

    with ThreadPoolExecutor(threads) as pool:
        try:
            launches = executable.numbering.listing.launches
            for number, launch in enumerate(launches, 1):
                plan = Plan.of(launch, executable, arguments)
                shares = (
                    replace(plan, window=plan.window[first::threads]) for first in range(min(threads, plan.blocks))
                )
                results = pool.map(run_share, shares)
                if number == len(launches):
                    yield
                list(results)
        finally:
            abandoned.set()
