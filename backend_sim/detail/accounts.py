"""Where each core's and each pipe's time went: busy, stalled and why, or idle."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from backend_sim.detail.events import NONE, Events
from backend_sim.timing.actions import MATRIX, PIPE_NUMBERS, SCALAR, Step
from backend_sim.timing.chip import CORES_PER_AI_CORE, PIPES_PER_CORE
from isa_spec.machine import EVENT_IDS, Pipe

VECTOR_PIPE = PIPE_NUMBERS[Pipe.V]


class Cause(IntEnum):
    """Why a pipe is stalled. The values below these are waits for a flag from the pipe of that number."""

    CUBE_CORE = PIPES_PER_CORE
    VECTOR_CORES = PIPES_PER_CORE + 1
    BARRIER = PIPES_PER_CORE + 2
    END_OF_BLOCK = PIPES_PER_CORE + 3
    UNIT_FLAG = PIPES_PER_CORE + 4
    FULL_QUEUE = PIPES_PER_CORE + 5
    INSTRUCTION_FETCH = PIPES_PER_CORE + 6


CAUSE_NAMES = (*(f"flag from {pipe}" for pipe in Pipe), *(cause.name.lower().replace("_", " ") for cause in Cause))


@dataclass(frozen=True)
class Spans:
    """Stretches of time on pipes, each on account of a row of the events."""

    row: np.ndarray
    pipe: np.ndarray
    start: np.ndarray
    end: np.ndarray
    cause: np.ndarray

    @property
    def length(self) -> np.ndarray:
        return self.end - self.start


@dataclass(frozen=True)
class CoreAccount:
    """In ticks. A core is busy while any of its pipes is, and stalled in the rest of the time that it has a block."""

    number: int
    blocks: int
    computing: int
    """Its matrix or vector pipe is busy."""
    copying: int
    """A pipe that moves data to or from GM is busy."""
    overlapped: int
    """Both at once."""
    busy: int
    stalled: int
    idle: int
    finished: int

    @property
    def is_cube(self) -> bool:
        return self.number % CORES_PER_AI_CORE == 0

    @property
    def name(self) -> str:
        """As the vendor's traces have it."""
        ai_core, member = divmod(self.number, CORES_PER_AI_CORE)
        return f"core{ai_core}." + (f"veccore{member - 1}" if member else "cubecore0")


class Accounts:
    def __init__(self, events: Events) -> None:
        self.events = events
        self._tracks = (int(events.core.max(initial=0)) + 1) * PIPES_PER_CORE

    @cached_property
    def stalls(self) -> Spans:
        """A pipe is stalled while it has an instruction that cannot start, and no earlier one under way."""
        events = self.events
        since, ready = np.maximum(events.headed, events.done_before), events.scalar_start + events.scalar
        waits, held = np.flatnonzero(events.start > since), np.flatnonzero(events.issued > ready)
        why_held = np.where(events.found_queue_full[held] == NONE, Cause.INSTRUCTION_FETCH, Cause.FULL_QUEUE)
        return Spans(
            row=np.concatenate([waits, held]),
            pipe=np.concatenate([events.pipe[waits], np.full(len(held), SCALAR, np.int8)]),
            start=np.concatenate([since[waits], ready[held]]),
            end=np.concatenate([events.start[waits], events.issued[held]]),
            cause=np.concatenate([self._causes(waits), why_held]),
        )

    def _causes(self, rows: np.ndarray) -> np.ndarray:
        events = self.events
        step, sender = events.step[rows], events.kind[events.setter[rows]]
        by_step = {
            Step.WAIT_FLAG: events.of_action("flag", rows) // (EVENT_IDS * PIPES_PER_CORE),
            Step.WAIT_CROSS: Cause.CUBE_CORE + sender.astype(np.int64),
            Step.END: Cause.END_OF_BLOCK,
        }
        other = np.where(events.works[rows], Cause.UNIT_FLAG, Cause.BARRIER)
        return np.select([step == each for each in by_step], list(by_step.values()), other)

    @cached_property
    def busy(self) -> np.ndarray:
        """Ticks, by core and pipe."""
        events = self.events
        busy = np.bincount(events.track, events.busy, self._tracks).reshape(-1, PIPES_PER_CORE)
        busy[:, SCALAR] += np.bincount(events.core, events.scalar, len(busy))
        return busy

    @cached_property
    def stalled(self) -> np.ndarray:
        """Ticks, by core, pipe and cause."""
        stalls, causes = self.stalls, len(CAUSE_NAMES)
        cell = (self.events.core[stalls.row] * PIPES_PER_CORE + stalls.pipe) * causes + stalls.cause
        return np.bincount(cell, stalls.length, self._tracks * causes).reshape(-1, PIPES_PER_CORE, causes)

    @cached_property
    def cores(self) -> list[CoreAccount]:
        return [self._core(number, rows) for number, rows in self._rows_by_core()]

    def _rows_by_core(self) -> Iterator[tuple[int, np.ndarray]]:
        core = self.events.core
        order = np.argsort(core, kind="stable")
        numbers, firsts = np.unique(core[order], return_index=True)
        return zip(numbers.tolist(), np.split(order, firsts[1:]), strict=False)

    def _core(self, number: int, rows: np.ndarray) -> CoreAccount:
        events = self.events
        working = rows[events.busy[rows] > 0]
        start, end = events.done[working] - events.busy[working], events.done[working]
        computes = np.isin(events.pipe[working], (MATRIX, VECTOR_PIPE))
        copies = events.step[working] == Step.TRANSFER
        computing, copying, either = (_union(start[each], end[each]) for each in (computes, copies, computes | copies))
        scalar = events.scalar_start[rows]
        busy = _union(np.concatenate([start, scalar]), np.concatenate([end, scalar + events.scalar[rows]]))
        began, ended = scalar[events.is_first[rows]], events.left[rows][events.is_end[rows]]
        idle = int((np.append(began, events.total) - np.append(0, ended)).sum())
        stalled, overlapped = int((ended - began).sum()) - busy, computing + copying - either
        return CoreAccount(number, len(ended), computing, copying, overlapped, busy, stalled, idle, int(ended[-1]))


def _union(start: np.ndarray, end: np.ndarray) -> int:
    """The time that any of some intervals covers."""
    order = np.argsort(start, kind="stable")
    reach = np.maximum.accumulate(end[order])
    return int((reach - np.maximum(start[order], np.append(0, reach)[:-1])).sum())
