"""A profile's call, timed again with every event kept."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from backend_sim.detail.accounts import Accounts, CoreAccount
from backend_sim.detail.critical_path import CriticalPath, critical_path
from backend_sim.detail.events import Events
from backend_sim.timing.actions import PIPE_NUMBERS
from backend_sim.timing.chip import CUBE, VECTOR
from backend_sim.timing.result import LaunchTiming
from isa_spec.listing import Buffer, Function, Location
from isa_spec.machine import Memory, Pipe
from tilelang.runtime.subject import Subject

if TYPE_CHECKING:
    from tilelang.runtime.profile import Profile


class Detail:
    def __init__(self, profile: Profile, subject: Subject) -> None:
        kernel, self.subject, self.timing = subject.kernel, subject, profile.timing
        self.recording = kernel.simulator.record(
            subject.scalars, subject.tensors, kernel.run_options, profile.timing.placement
        )
        self.events: Events = self.recording.events
        self.accounts = Accounts(self.events)

    def us(self, ticks: float) -> float:
        """The share of the call's duration that these ticks are of the events', which may be a sample."""
        return float(ticks) / (self.events.total or 1) * self.timing.duration_us

    @cached_property
    def path(self) -> CriticalPath:
        return critical_path(self.events)

    def cores(self, kind: int) -> list[CoreAccount]:
        return [core for core in self.accounts.cores if core.is_cube == (kind == CUBE)]

    def mean_us(self, ticks: np.ndarray, kind: int) -> np.ndarray:
        """Ticks that are summed over the cores of a kind, as microseconds for each."""
        return ticks * self.us(1) / max(len(self.cores(kind)), 1)

    def location(self, site: int) -> Location | None:
        return self.events.sites[site].location if site < len(self.events.sites) else None

    def costliest(self, rows: np.ndarray, amounts: np.ndarray) -> int:
        """The site whose `rows` have the most of `amounts`."""
        return int(self.events.by_site(amounts, rows).argmax())

    @cached_property
    def launches(self) -> list[LaunchDetail]:
        edges = np.searchsorted(self.events.launch, np.arange(len(self.timing.launches) + 1))
        return [
            LaunchDetail(self, number, timing, np.arange(edges[number], edges[number + 1]))
            for number, timing in enumerate(self.timing.launches)
        ]


@dataclass(frozen=True, eq=False)
class LaunchDetail:
    detail: Detail
    number: int
    timing: LaunchTiming
    rows: np.ndarray

    @property
    def events(self) -> Events:
        return self.detail.events

    @property
    def functions(self) -> list[Function]:
        trace = self.events.traces[self.number]
        return [each.function for each in (trace.cube, trace.vector) if each is not None]

    @property
    def has_cube(self) -> bool:
        return self.events.traces[self.number].cube is not None

    @cached_property
    def multiplies(self) -> bool:
        return len(self.working(Pipe.M)) > 0

    @property
    def kind(self) -> int:
        """Of the cores that do its main work."""
        return CUBE if self.multiplies or len(self.functions) == self.has_cube else VECTOR

    @property
    def capacity(self) -> int:
        """How many blocks the chip runs at once."""
        trace, platform = self.events.traces[self.number], self.events.platform
        return platform.vector_cores if not self.has_cube and trace.vector_cores == 1 else platform.cube_cores

    @property
    def is_sample(self) -> bool:
        return self.detail.recording.parts[self.number].lead is not None

    @property
    def start_us(self) -> float:
        """The cost of the launch itself."""
        if not len(self.rows):
            return self.timing.duration_us
        return self.events.us(self.events.scalar_start[self.rows].min() - self.events.launch_starts[self.number])

    @property
    def span_us(self) -> float:
        return self.timing.duration_us - self.start_us

    @property
    def sampled_span_us(self) -> float:
        return self.events.timing.launch_durations_us[self.number] - self.start_us

    def working(self, pipe: Pipe) -> np.ndarray:
        events = self.events
        return self.rows[events.works[self.rows] & (events.pipe[self.rows] == PIPE_NUMBERS[pipe])]

    @cached_property
    def transfers(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that move data to or from GM, and their bytes."""
        own = self.events.launch[self.events.transfers] == self.number
        return self.events.transfers[own], self.events.transfer_bytes[own]

    @cached_property
    def loads(self) -> tuple[np.ndarray, np.ndarray]:
        rows, sizes = self.transfers
        reads = self.events.of_action("writes", rows) == 0
        return rows[reads], sizes[reads]

    def buffers(self, memory: Memory) -> list[Buffer]:
        return [buffer for function in self.functions for buffer in function.buffers if buffer.memory is memory]

    def used_bytes(self, memory: Memory) -> int:
        """Those that any buffer takes."""
        used = reach = 0
        for start, end in sorted((buffer.address, buffer.address + buffer.size) for buffer in self.buffers(memory)):
            used, reach = used + max(end - max(start, reach), 0), max(reach, end)
        return used

    def room(self, memory: Memory) -> float:
        """How many times its buffers would fit."""
        return self.events.platform.capacity[memory] / max(self.used_bytes(memory), 1)
