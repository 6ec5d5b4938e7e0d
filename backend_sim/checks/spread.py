"""Follows undefined bytes through an instruction that reads some, and looks for the first NaN."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from backend_sim.checks.layout import Tracker, origin_of
from backend_sim.decode.packets import is_atomic
from backend_sim.decode.slicing import is_data
from backend_sim.grid import Execution, HostCore
from isa_spec.footprint import Footprint, Lanes, LaneView, Strided, Use
from isa_spec.machine import Memory
from isa_spec.record import Operands
from isa_spec.undefined import HARMFUL, Flow, LaneTags, mingled, per_element

_FILLINGS = (0x00, 0xFF, 0x5A)
"""Zero, NaN and a large number in every float type."""


class Tagged:
    """One execution, with the tags of its footprints. The engine has brought those up to date."""

    def __init__(self, tracker: Tracker, core: HostCore, execution: Execution) -> None:
        self._tracker, self._core, self._execution = tracker, core, execution
        self._site, self._o = execution
        self._footprints = execution.footprints
        self._views = [self._tags(footprint) for footprint in self._footprints]

    def _tags(self, footprint: Footprint) -> Any:
        tags = self._tracker.tags_of(self._core, self._site.regions[footprint.operand])
        if tags is not None:
            return _view(footprint, tags, getattr(self._o, footprint.operand))
        assert isinstance(footprint, Strided)
        return np.zeros((*(count for count, _ in footprint.loops), footprint.run), np.uint8)

    def _each(self, use: Use) -> list[tuple[Footprint, Any]]:
        pairs = zip(self._footprints, self._views, strict=True)
        return [(footprint, view) for footprint, view in pairs if use in _use(footprint)]

    def spread(self, scalar_tag: int) -> None:
        opcode, o = self._site.instruction.opcode, self._o
        written = [view for _, view in self._each(Use.WRITE)]
        combined = [
            (view, view.copy()) for each, view in self._each(Use.WRITE) if o.atomic and is_atomic(self._site, each)
        ]
        if opcode.spread is Flow.MOVE:
            constants = {argument.operand.name: 0 for argument in self._site.arguments if is_data(self._site, argument)}
            bytewise = (view.lanes if isinstance(view, LaneTags) else view for view in self._views)
            opcode.meaning(Operands(**vars(o) | constants | {"atomic": 0}), *bytewise)
            self._excuse_workspace_tails(written)
        elif opcode.spread is Flow.LANES:
            tags = [view.read() for _, view in self._each(Use.READ) or self._each(Use.WRITE)]
            written[0].write(reduce(np.maximum, tags) if self._each(Use.READ) else np.zeros_like(tags[0]))
        elif opcode.spread is Flow.REDUCE:
            dst, source = self._views
            dst[:] = mingled(source.by_repeat(0).max(1), source.by_repeat(0xFF).min(1))[:, None]
        elif callable(opcode.spread):
            opcode.spread(o, *self._views)
        else:
            self._experiment()
        for view, old in combined:
            np.maximum(view, old, out=view)
        if scalar_tag and opcode.spread is not Flow.MOVE:
            for view in written:
                _write(view, np.maximum(_read(view), scalar_tag))

    def _excuse_workspace_tails(self, written: list[np.ndarray]) -> None:
        """What was never written in a tensor is only padding to a transfer that also finds data there."""
        for footprint, view in self._each(Use.READ):
            region = self._site.regions[footprint.operand]
            if region.memory is Memory.GM and not view.all():
                for target in written:
                    target[target == origin_of(region) | HARMFUL] = origin_of(region)

    def _experiment(self) -> None:
        """A byte is undefined if it comes out differently under different fillings of the undefined ones."""
        worst = max((int(_read(view).max(initial=0)) for _, view in self._each(Use.READ)), default=0)
        first, *others = (self._outcome(filling) for filling in _FILLINGS)
        for number, (footprint, view) in enumerate(zip(self._footprints, self._views, strict=True)):
            if Use.WRITE in footprint.use:
                differs = reduce(np.logical_or, (other[number] != first[number] for other in others))
                tags = _view(footprint, differs * np.uint8(worst), -footprint.offset)
                _write(view, _read(tags))

    def _outcome(self, filling: int) -> list[np.ndarray]:
        """The span of each footprint after the instruction has run on copies."""
        # Register code may load what it has stored, so its footprints share one copy.
        shared = np.empty_like(self._core.memories[Memory.UB]) if self._site.instruction.opcode.routine else None
        spans = []
        for footprint in self._footprints:
            region = self._site.regions[footprint.operand]
            start = getattr(self._o, footprint.operand) + footprint.offset
            span, tags = slice(start, start + footprint.span), self._tracker.tags_of(self._core, region)
            data = self._core.memory_of(region)
            filled = data[span].copy() if tags is None else np.where(tags[span], np.uint8(filling), data[span])
            if shared is not None:
                shared[span] = filled
            spans.append(filled if shared is None else shared[span])
        views = (
            footprint.view(span, -footprint.offset) for footprint, span in zip(self._footprints, spans, strict=True)
        )
        self._site.instruction.opcode.meaning(self._o, *views)
        return spans

    def holds_nan(self, use: Use) -> bool:
        """Whether a defined element that it reads, or that it writes, is NaN."""
        values = dict(zip(map(id, self._views), self._core.views(self._execution), strict=True))
        for footprint, tags in self._each(use):
            if footprint.dtype is None or not footprint.dtype.is_float:
                continue
            view: Any = values[id(tags)]
            if isinstance(view, LaneView):
                elements, undefined = view.read(), tags.read()
            else:
                elements, undefined = view.view(footprint.dtype.numpy), per_element(tags, footprint.dtype.size)
            if (np.isnan(elements) & (undefined == 0)).any():
                return True
        return False


def _use(footprint: Footprint) -> Use:
    return Use.WRITE if isinstance(footprint, Strided) and footprint.discards_old else footprint.use


def _view(footprint: Footprint, tags: np.ndarray, address: int) -> Any:
    if isinstance(footprint, Lanes):
        return LaneTags(replace(footprint, dtype=footprint.dtype.raw).view(tags, address))
    return footprint.view(tags, address)


def _read(view: LaneTags | np.ndarray) -> np.ndarray:
    return view.read() if isinstance(view, LaneTags) else view


def _write(view: LaneTags | np.ndarray, tags: np.ndarray) -> None:
    if isinstance(view, LaneTags):
        view.write(tags)
    else:
        view[...] = tags
