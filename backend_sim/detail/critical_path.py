"""The chain of events that sets the duration: each link is what the next one was last waiting for.

Every row has two moments, its issue and its start, and every moment has one that it follows from. The time between
the two is the moment's own (scalar work, or a signal's latency), or else the work of the earlier row.
"""

from dataclasses import dataclass

import numpy as np

from backend_sim.detail.events import NONE, Events
from backend_sim.native import I64, native, view, zeros
from backend_sim.timing.actions import FIXPIPE, MATRIX, SCALAR, Step
from backend_sim.timing.chip import PIPES_PER_CORE
from backend_sim.timing.ticks import ticks_of


@dataclass(frozen=True)
class CriticalPath:
    """Ticks on the path, by row. With `launching` they add up to the duration."""

    work: np.ndarray
    scalar: np.ndarray
    """Before the row's issue."""
    signalling: np.ndarray
    """The latency of the flag that the row waits for."""
    launching: int
    """Starting launches and blocks."""


def critical_path(events: Events) -> CriticalPath:
    count = len(events)
    if not count:
        return CriticalPath(events.busy, events.busy, events.busy, events.total)
    # Moment r is the start of row r, and moment count + r its issue.
    (before_start, latency), (before_issue, scalar) = _before_start(events), _before_issue(events)
    before, own = np.concatenate([before_start, before_issue]), np.concatenate([latency, scalar])
    time, path = np.concatenate([np.maximum(events.start, events.left), events.issued]), zeros(2 * count)
    ends = np.flatnonzero(events.is_end)
    moments = np.asarray(path)[: _follow(view(before), int(ends[events.left[ends].argmax()]), path)]
    times = np.minimum.accumulate(time[moments])
    lengths = times - np.append(times[1:], 0)
    owned = np.zeros(2 * count, np.int64)
    owned[moments] = np.minimum(own[moments], lengths)
    work = np.zeros(2 * count, np.int64)
    work[moments[1:]] = (lengths - owned[moments])[:-1]
    work = np.where(events.is_end, 0, work[:count])
    return CriticalPath(work, owned[count:], owned[:count], events.total - int(work.sum() + owned.sum()))


@native
def _follow(before: I64, moment: int, path: I64) -> int:
    length = 0
    while moment != NONE:
        path[length] = moment
        length += 1
        earlier = before[moment]
        before[moment] = NONE  # moments that tie could lead round in a circle
        moment = earlier if length < len(path) else NONE
    return length


def _before_start(events: Events) -> tuple[np.ndarray, np.ndarray]:
    rows, last_work = np.arange(len(events)), _last_work(events)
    before = np.where((events.headed > events.issued) & (events.previous != NONE), events.previous, len(events) + rows)
    latency, waited = np.zeros(len(events), np.int64), np.maximum(events.start, events.left) > events.headed

    waits = np.flatnonzero(waited & (events.setter != NONE))
    sets = events.setter[waits]
    before[waits] = np.where((events.done[sets] > events.left[sets]) & (last_work[sets] != NONE), last_work[sets], sets)
    latency[waits] = events.left[waits] - events.signalled[sets]

    barriers = np.flatnonzero(waited & (events.step == Step.BARRIER))
    before[barriers] = last_work[barriers]

    draining = np.flatnonzero(waited & np.isin(events.step, (Step.BARRIER_ALL, Step.END)))
    taking_turns = np.flatnonzero((events.of_action("handshake") != 0) & waited)
    for pipe in range(PIPES_PER_CORE):
        latest = np.maximum.accumulate(np.where(events.pipe == pipe, rows, NONE))
        last = latest[draining]
        is_last = (last != NONE) & (np.maximum(events.free[last], events.done[last]) == events.left[draining])
        if pipe != SCALAR:
            blocker = np.where(
                (events.done[last] > events.left[last]) & (last_work[last] != NONE), last_work[last], last
            )
            before[draining[is_last]] = blocker[is_last]
        if pipe in (MATRIX, FIXPIPE):
            other = taking_turns[(events.pipe[taking_turns] != pipe) & (latest[taking_turns] != NONE)]
            partner = last_work[latest[other]]
            before[other[partner != NONE]] = partner[partner != NONE]
    return before, latency


def _last_work(events: Events) -> np.ndarray:
    """The row up to this one, on its pipe and in its stream, that completes last."""
    order, last = events.by_track, np.full(len(events), NONE)
    last[order] = order[np.maximum.accumulate(np.where(events.busy[order] > 0, np.arange(len(order)), 0))]
    is_own = (events.stream[last] == events.stream) & (events.pipe[last] == events.pipe) & (events.busy[last] > 0)
    return np.where(is_own, last, NONE)


def _before_issue(events: Events) -> tuple[np.ndarray, np.ndarray]:
    earlier = np.arange(len(events)) - 1
    before = np.where(events.pipe[earlier] == SCALAR, earlier, len(events) + earlier)
    held = events.found_queue_full != NONE
    before[held] = events.found_queue_full[held]

    ends, firsts = np.flatnonzero(events.is_end), np.flatnonzero(events.is_first)
    ends = ends[np.argsort(events.left[ends], kind="stable")]
    opens_launch = (firsts == 0) | (events.track[firsts - 1] // PIPES_PER_CORE != events.core[firsts])
    opens_launch |= events.launch[firsts - 1] != events.launch[firsts]
    next_block = events.scalar_start[firsts] - ticks_of(events.platform, "launch.block")
    freed = np.where(opens_launch, events.launch_starts[events.launch[firsts]], next_block)
    latest = np.searchsorted(events.left[ends], freed, "right") - 1
    before[firsts] = np.where(latest < 0, NONE, ends[latest])
    return before, np.where(held, 0, events.issued - events.scalar_start)
