"""Every instruction that went through a pipe's queue, as a table of NumPy columns.

Rows are in order of launch, core and issue, so the row before is the instruction that the core issued before.
A stream is one core's part of one block; its last row is its end. Times are in ticks, and -1 is "no row".
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from backend_sim.decode.sites import Numbering, Site
from backend_sim.timing import log
from backend_sim.timing.actions import AMOUNT, END, ID, PLANES, ROWS, RUN, SCALAR, Action, Step
from backend_sim.timing.chip import CORES_PER_AI_CORE, CUBE, PIPES_PER_CORE, VECTOR
from backend_sim.timing.engine import EVENT_HEADER
from backend_sim.timing.model import LaunchLog
from backend_sim.timing.result import Timing
from backend_sim.timing.ticks import TICKS_PER_CYCLE, ticks_of
from isa_spec.machine import EVENT_IDS

NONE = -1


class Events:
    def __init__(
        self,
        numbering: Numbering,
        logs: Sequence[LaunchLog],
        timing: Timing,
        executions: np.ndarray,
        scalar_cycles: np.ndarray,
    ) -> None:
        self.platform, self.timing, self.traces = numbering.platform, timing, [each.trace for each in logs]
        self.sites: Sequence[Site] = numbering.sites
        self.executions, self.scalar_cycles = executions, scalar_cycles
        """By site, over all cores. These cover scalar instructions too, which have no rows."""
        self.total = logs[-1].end if logs else 0
        self.launch_starts = np.array([each.start for each in logs], np.int64)
        self._programs = [program for each in logs for program in each.programs]

        rows = np.concatenate([np.zeros((0, log.ROW), np.int64), *(each.rows for each in logs)])
        launch = np.repeat(np.arange(len(logs), dtype=np.int32), [len(each.rows) for each in logs])
        core = (rows[:, log.PIPE] // PIPES_PER_CORE).astype(np.int32)
        order = np.lexsort((rows[:, log.POSITION], core, launch))
        self.launch, self.core, self.position = launch[order], core[order], rows[order, log.POSITION]
        self.pipe = (rows[order, log.PIPE] % PIPES_PER_CORE).astype(np.int8)
        self.kind = np.where(self.core % CORES_PER_AI_CORE, VECTOR, CUBE).astype(np.int8)
        self.issued, self.headed, self.left = (rows[order, each] for each in (log.ISSUED, log.HEADED, log.LEFT))
        self.free, self.done, self.busy = (rows[order, each] for each in (log.FREE, log.DONE, log.BUSY))

        self.site, self.block = np.zeros(len(order), np.int32), np.zeros(len(order), np.int32)
        """The end of a stream has the site `len(sites)`."""
        self.scalar = np.zeros(len(order), np.int64)
        """The time that the scalar unit worked between the row before and this one's issue."""
        self.actions: list[Action] = [END] * (len(self.sites) + 1)
        self._program = self.launch * 2 + self.kind
        self._index = np.zeros(len(order), np.int32)
        for number, each in enumerate(logs):
            for kind, trace in ((CUBE, each.trace.cube), (VECTOR, each.trace.vector)):
                if trace is not None and len(trace.streams):
                    body = numbering.bodies[trace.function.name]
                    cores = each.trace.vector_cores if kind == VECTOR else 1
                    self._identify(2 * number + kind, body.sites, cores)
        self.step = self.of_action("step").astype(np.int8)
        self.is_end = self.step == Step.END
        self.stream = np.cumsum(self.is_end) - self.is_end
        self.is_first = np.concatenate([[True], self.is_end[:-1]])[: len(order)]
        # By the time that an end is logged, the next block may have taken the pipe.
        self.free[self.is_end] = self.done[self.is_end] = self.left[self.is_end]

    def _identify(self, number: int, sites: Sequence[Site], cores_per_block: int) -> None:
        program, rows = self._programs[number], np.flatnonzero(self._program == number)
        words, position, first = np.asarray(program.events), self.position[rows], sites[0].number if sites else 0
        self._index[rows] = index = words[position]
        self.site[rows] = np.where(index < 0, len(self.sites), first + index)
        self.scalar[rows] = words[position + 1] * TICKS_PER_CYCLE
        self.block[rows] = (np.searchsorted(program.starts, position, "right") - 1) // cores_per_block
        self.actions[first : first + len(sites)] = program.actions[1:]

    def __len__(self) -> int:
        return len(self.site)

    def us(self, ticks: float) -> float:
        return float(ticks) / (TICKS_PER_CYCLE * self.platform.clock_mhz)

    def of_action(self, field: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.array([getattr(action, field) for action in self.actions], np.int64)[self.site[rows]]

    def column(self, column: int, rows: np.ndarray) -> np.ndarray:
        """One of the values that `timing.actions` records, for rows that have it."""
        values, programs = np.zeros(len(rows), np.int64), self._program[rows]
        for number in np.flatnonzero(np.bincount(programs)):
            program, own = self._programs[number], programs == number
            index, position = self._index[rows[own]], self.position[rows[own]]
            varying = np.asarray(program.varying)[index]
            place = position + EVENT_HEADER + np.bitwise_count(varying & ((1 << column) - 1))
            recorded = np.asarray(program.events).take(place, mode="clip")
            constant = np.asarray(program.constants)[index * program.columns + column]
            values[own] = np.where(varying >> column & 1, recorded, constant)
        return values

    def by_site(self, amounts: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.bincount(self.site[rows], amounts, len(self.sites) + 1).astype(float)

    @cached_property
    def transfers(self) -> np.ndarray:
        """The rows that move data to or from GM by DMA."""
        return np.flatnonzero((self.step == Step.TRANSFER) & self.works)

    @cached_property
    def transfer_bytes(self) -> np.ndarray:
        return np.prod([self.column(each, self.transfers) for each in (RUN, ROWS, PLANES)], axis=0)

    @cached_property
    def works(self) -> np.ndarray:
        return (self.busy > 0) | (self.free > self.left)

    @cached_property
    def track(self) -> np.ndarray:
        """A number for each pipe of each core."""
        return self.core * PIPES_PER_CORE + self.pipe

    @cached_property
    def by_track(self) -> np.ndarray:
        """The rows, sorted by track and then in the order in which each took them."""
        return np.argsort(
            self.track.astype(np.uint16) if self.track.max(initial=0) < 1 << 16 else self.track, kind="stable"
        )

    def earlier_on_pipe(self, distance: int = 1) -> np.ndarray:
        """The row that a pipe took so many before, in the same stream."""
        order, earlier = self.by_track, np.full(len(self), NONE)
        later, before = order[distance:], order[:-distance]
        same = (self.stream[later] == self.stream[before]) & (self.pipe[later] == self.pipe[before])
        earlier[later[same]] = before[same]
        return earlier

    @cached_property
    def previous(self) -> np.ndarray:
        return self.earlier_on_pipe()

    @cached_property
    def done_before(self) -> np.ndarray:
        """When the earlier work of the row's pipe was complete."""
        return np.where(self.previous == NONE, 0, self.done[self.previous])

    @cached_property
    def start(self) -> np.ndarray:
        """When a row's work started, or its wait ended. The unit flag can put that before or after `left`."""
        late = (self.busy > 0) & (self.done - self.busy > self.done_before)
        return np.where(late, self.done - self.busy, np.where(self.works, self.headed, self.left))

    @cached_property
    def scalar_start(self) -> np.ndarray:
        """When the scalar unit began the work that leads up to the row."""
        after = np.where(self.pipe == SCALAR, self.free, self.issued)
        return np.where(self.is_first, self.issued - self.scalar, np.roll(after, 1))

    @cached_property
    def found_queue_full(self) -> np.ndarray:
        """The row whose leaving made room for this one, if this one had to wait for that."""
        ahead = self.earlier_on_pipe(int(self.platform.value("core.queue_depth")))
        waited = (self.issued > self.scalar_start + self.scalar) & (self.left[ahead] == self.issued)
        return np.where(waited, ahead, NONE)

    @cached_property
    def lost(self) -> np.ndarray:
        """How much longer work took than it would with nothing in its way: to memory, UB's banks or L1's."""
        rows, lost = np.flatnonzero(self.works), np.zeros(len(self), np.int64)
        alone = self.of_action("overhead", rows) + self.column(AMOUNT, rows) * self.of_action("per_unit", rows)
        in_gm = np.isin(self.step[rows], (Step.TRANSFER, Step.ELEMENT))
        end = np.where(in_gm, self.done[rows] - self.of_action("latency", rows), self.free[rows])
        lost[rows] = np.clip(end - self.start[rows] - alone, 0, self.busy[rows])
        return lost

    @cached_property
    def signalled(self) -> np.ndarray:
        """When a set took effect, its latency aside."""
        return np.maximum(self.left, self.done)

    @cached_property
    def setter(self) -> np.ndarray:
        """For a wait, the set that it took. A cross-core wait has one only if it had to wait."""
        setter = np.full(len(self), NONE)
        self._pair_flags(setter)
        self._pair_signals(setter)
        return setter

    def _pair_flags(self, setter: np.ndarray) -> None:
        """The n-th wait for a flag takes its n-th set."""
        sets, waits = (np.flatnonzero(self.step == step) for step in (Step.SET_FLAG, Step.WAIT_FLAG))
        flags = PIPES_PER_CORE**2 * EVENT_IDS
        raised, wanted = (
            self.stream[r] * flags + self.of_action("flag", r) + self.column(ID, r) for r in (sets, waits)
        )
        by_set, by_wait = (np.argsort(keys, kind="stable") for keys in (raised, wanted))
        raised, wanted = raised[by_set], wanted[by_wait]
        turn = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
        setter[waits[by_wait]] = sets[by_set][np.searchsorted(raised, wanted) + turn]

    def _pair_signals(self, setter: np.ndarray) -> None:
        """The set whose signal arrived just as the wait ended. Among several, one of the same block."""
        sets = np.flatnonzero(self.step == Step.SET_CROSS)
        waits = np.flatnonzero((self.step == Step.WAIT_CROSS) & (self.left > self.headed))
        if not len(sets):
            return
        times, rank = np.unique(self.signalled[sets], return_inverse=True)
        sent = self.left[waits] - ticks_of(self.platform, "core.cross_latency")
        blocks = int(self.block.max()) + 1
        keys = rank * blocks + self.block[sets]
        order, latest = np.argsort(keys, kind="stable"), np.maximum(np.searchsorted(times, sent, "right") - 1, 0)
        found = np.searchsorted(keys[order], latest * blocks + self.block[waits])
        setter[waits] = sets[order[np.minimum(found, np.searchsorted(keys[order], (latest + 1) * blocks) - 1)]]
