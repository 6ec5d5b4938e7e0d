"""A call's traces, kept so that they can be timed again: in detail, or with one cause of delay taken away."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np

from backend_sim.decode.flow import basic_blocks
from backend_sim.decode.sites import Numbering
from backend_sim.detail.events import Events
from backend_sim.estimate import Part
from backend_sim.native import view
from backend_sim.timing.actions import Action, Step
from backend_sim.timing.chip import CUBE, VECTOR, Program
from backend_sim.timing.model import LaunchLog, TimingModel
from backend_sim.timing.result import Timing
from backend_sim.timing.ticks import TICKS_PER_CYCLE
from backend_sim.trace import FunctionTrace
from isa_spec.platform import Platform


@dataclass(frozen=True)
class Change:
    """A way in which a replay differs from the run. Masks have an element for each of the `Events`."""

    scale: Mapping[str, float] = field(default_factory=dict)
    """Factors for the platform's constants, by patterns such as `cost.*.latency`."""
    scalar_time: float = 1
    """A factor for all time on the scalar unit."""
    skipped: np.ndarray | None = None
    """The instructions that are issued, and then do nothing."""
    issued_at_once: np.ndarray | None = None
    """Those that no scalar work precedes."""
    conflict_free: bool = False
    """UB's banks never clash."""
    blocks: Mapping[int, int] = field(default_factory=dict)
    """By launch: how many of its first blocks run."""


class Recording:
    def __init__(
        self, numbering: Numbering, parts: Sequence[Part], placement: Mapping[str, tuple[int, int]], warm_l2: bool
    ) -> None:
        self.numbering, self.parts, self.placement, self.warm_l2 = numbering, parts, placement, warm_l2

    @property
    def is_sample(self) -> bool:
        return any(part.lead is not None for part in self.parts)

    @cached_property
    def events(self) -> Events:
        model = TimingModel(self.numbering.listing, self.numbering.platform)
        logs: list[LaunchLog] = []
        timing = model.time([part.trace for part in self.parts], self.placement, self.warm_l2, logs)
        executions = self._executions()
        cycles = [model.scalar_cycles(site.function, site.instruction) for site in self.numbering.sites]
        return Events(self.numbering, logs, timing, executions, executions * np.array(cycles, np.int64))

    def _executions(self) -> np.ndarray:
        """By site. The executor counts the instructions of each basic block, at its last."""
        counts = np.zeros(len(self.numbering.sites), np.int64)
        for body in self.numbering.bodies.values():
            for block in basic_blocks(body).values():
                if block.sites:
                    first, last = block.sites[0].number, block.sites[-1].number
                    counts[first : last + 1] = sum(part.visits[last] for part in self.parts) // len(block.sites)
        return counts

    def replay(self, change: Change) -> Timing:
        model = _ChangedModel(self.numbering, change, self.events)
        traces = [
            replace(part.trace, blocks=change.blocks.get(number, part.trace.blocks))
            for number, part in enumerate(self.parts)
        ]
        return model.time(traces, self.placement, self.warm_l2)


class _ChangedModel(TimingModel):
    def __init__(self, numbering: Numbering, change: Change, events: Events) -> None:
        super().__init__(numbering.listing, _scaled(numbering.platform, change.scale))
        self.scalar_cycle = round(TICKS_PER_CYCLE * change.scalar_time)
        self._change, self._events = change, events
        self._owners = {
            id(trace): (launch, kind)
            for launch, each in enumerate(events.traces)
            for kind, trace in ((CUBE, each.cube), (VECTOR, each.vector))
        }

    def program(self, trace: FunctionTrace | None) -> Program:
        program, change, events = super().program(trace), self._change, self._events
        if not len(program.events):
            return program
        launch, kind = self._owners[id(trace)]
        own, words = (events.launch == launch) & (events.kind == kind), np.asarray(program.events)
        if change.conflict_free:
            program.actions = tuple(
                _without_banks(each) if each.step == Step.VECTOR else each for each in program.actions
            )
        if change.issued_at_once is not None:
            words[events.position[own & change.issued_at_once] + 1] = 0
        if change.skipped is not None:  # every instruction gets a twin that does nothing
            words[events.position[own & change.skipped]] += len(program.varying)
            program.actions += tuple(Action(step=Step.WORK, pipe=each.pipe) for each in program.actions[1:])
            program.addresses = view(np.append(program.addresses, program.addresses[1:]))
            program.varying = view(np.tile(program.varying, 2))
        return program


def _without_banks(action: Action) -> Action:
    costs = {name: getattr(action, name) for name in ("pipe", "columns", "per_unit", "overhead", "latency")}
    return Action(step=Step.WORK, **costs)


def _scaled(platform: Platform, scale: Mapping[str, float]) -> Platform:
    constants = dict(platform.constants)
    for pattern, factor in scale.items():
        for key, constant in constants.items():
            if fnmatchcase(key, pattern):
                constants[key] = replace(constant, value=constant.value * factor)
    return replace(platform, constants=constants, digest=f"{platform.digest}{dict(scale)}") if scale else platform
