"""The events as slices of time on tracks, one for each pipe of each core. Slices of a track never overlap."""

import numpy as np

from backend_sim.detail.accounts import CAUSE_NAMES
from backend_sim.detail.events import NONE
from backend_sim.timing.actions import SCALAR, Step
from backend_sim.timing.chip import CORES_PER_AI_CORE, PIPES_PER_CORE
from tilelang.reports.detail import Detail

WORK, SCALAR_WORK = len(CAUSE_NAMES), len(CAUSE_NAMES) + 1
"""What a slice is, unless it is a stall: then it is the stall's cause."""
MOST_SLICES = 2_000_000
"""Viewers cannot hold many more, so later cores are left out."""


class Timeline:
    def __init__(self, detail: Detail, with_flags: bool, most: int = MOST_SLICES) -> None:
        """`with_flags` adds a slice of no length for each set, and for each wait that did not have to."""
        events, stalls = detail.events, detail.accounts.stalls
        work, scalar = np.flatnonzero(events.works), np.flatnonzero(events.scalar > 0)
        stalled = np.zeros(len(events), bool)
        stalled[stalls.row[stalls.start >= events.issued[stalls.row]]] = True
        is_flag = np.isin(events.step, (Step.SET_FLAG, Step.SET_CROSS, Step.WAIT_FLAG)) & with_flags
        instants = np.flatnonzero(is_flag & ~stalled)
        moment = events.left[instants]
        first = events.scalar_start[scalar]
        parts = (
            (instants, events.pipe[instants], moment, moment, np.full(len(instants), WORK)),
            (stalls.row, stalls.pipe, stalls.start, stalls.end, stalls.cause),
            (work, events.pipe[work], events.start[work], events.done[work], np.full(len(work), WORK)),
            (
                scalar,
                np.full(len(scalar), SCALAR),
                first,
                first + events.scalar[scalar],
                np.full(len(scalar), SCALAR_WORK),
            ),
        )
        row, pipe, start, end, what = (np.concatenate(column) for column in zip(*parts, strict=True))
        track = events.core[row] * PIPES_PER_CORE + pipe

        by_ai_core = np.bincount(events.core[row] // CORES_PER_AI_CORE).cumsum()
        shown = max(int(np.searchsorted(by_ai_core, most, "right")), 1)
        kept = np.flatnonzero(events.core[row] < shown * CORES_PER_AI_CORE)
        until = np.partition(start[kept], most)[most] if len(kept) > most else events.total + 1
        kept = kept[start[kept] < until]
        order = kept[np.lexsort((start[kept], row[kept], track[kept]))]
        self.row, self.track, self.start, self.what = row[order], track[order], start[order], what[order]
        self.end = _clipped(self.track, self.start, end[order])
        """A slice of no length may lie inside the one before."""

        self.slice_of_row = np.full(len(events), NONE)
        """The slice that shows a row on its own pipe."""
        own = np.flatnonzero((self.what != SCALAR_WORK) & (self.start >= events.issued[self.row]))
        self.slice_of_row[self.row[own]] = own
        self.description = "a sample of the call" if detail.recording.is_sample else "the whole call"
        self.description += f", on the first {shown} of {len(by_ai_core)} AI Cores" * (shown < len(by_ai_core))
        self.description += f", up to {events.us(until):,.0f} us" * bool(until <= events.total)


def _clipped(track: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """An instruction's latency runs on under the next, so its slice ends where that one starts."""
    lasting = np.flatnonzero(end > start)
    this, following = lasting[:-1], lasting[1:]
    end[this] = np.where(track[this] == track[following], np.minimum(end[this], start[following]), end[this])
    return end
