"""A profile as a Chrome trace, with the names that the vendor's traces use. Perfetto and chrome://tracing open it."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from backend_sim.detail.accounts import CAUSE_NAMES
from backend_sim.detail.events import NONE
from backend_sim.timing.actions import ID, PIPE_NUMBERS, Step
from backend_sim.timing.chip import PIPES_PER_CORE
from backend_sim.timing.ticks import TICKS_PER_CYCLE
from isa_spec.machine import Pipe
from isa_spec.printer import format_instruction
from tilelang.reports import words
from tilelang.reports.detail import Detail
from tilelang.reports.timeline import SCALAR_WORK, WORK, Timeline

PIPE_NAMES = {Pipe.S: "SCALAR", Pipe.V: "VECTOR", Pipe.M: "CUBE", Pipe.FIX: "FIXP"}
_SYNC_NAMES: dict[int, str] = {
    Step.BARRIER: "BAR",
    Step.BARRIER_ALL: "BAR",
    Step.WAIT_CROSS: "WAIT_FLAG_DEVI",
    Step.END: "END",
}
_SHORTEST_NS = 2
_FLAGS = (Step.SET_FLAG, Step.WAIT_FLAG)


def chrome_trace(detail: Detail, name: str) -> str:
    timeline = Timeline(detail, with_flags=True)
    events, own = detail.events, timeline.slice_of_row
    rows = np.flatnonzero((events.setter != NONE) & (own != NONE) & (own[events.setter] != NONE))
    sets, waits = own[events.setter[rows]], own[rows]
    start, end = _nanoseconds(detail, timeline, sets, waits)
    about = {"kernel": name, "platform": events.platform.name, "shows": timeline.description}
    lines = [*map(json.dumps, _tracks(detail, timeline)), *_slices(detail, timeline, start, end)]
    # Perfetto draws an arrow from the slice that starts first, so a wait that began before its set gets a mark.
    held = waits[start[waits] <= start[sets]]
    lines += map(_release, timeline.track[held].tolist(), (end[held] - _SHORTEST_NS).tolist())
    text = ",\n".join([*lines, *_arrows(timeline.track[sets], end[sets] - 1, timeline.track[waits], end[waits] - 1)])
    return f'{{"displayTimeUnit": "ns", "otherData": {json.dumps(about)}, "traceEvents": [\n{text}\n]}}\n'


def _ids(track: int) -> dict[str, int]:
    """Perfetto wants a thread's id to be unique, and gives 0 a meaning of its own."""
    return {"pid": track // PIPES_PER_CORE + 1, "tid": 1000 + track}


def _tracks(detail: Detail, timeline: Timeline) -> Iterator[dict[str, Any]]:
    for core in detail.accounts.cores:
        yield {"ph": "M", "name": "process_name", "pid": core.number + 1, "args": {"name": core.name}}
        yield {"ph": "M", "name": "process_sort_index", "pid": core.number + 1, "args": {"sort_index": core.number}}
    pipes = list(PIPE_NUMBERS)
    for track in np.unique(timeline.track).tolist():
        pipe = pipes[track % PIPES_PER_CORE]
        yield {"ph": "M", "name": "thread_name", **_ids(track), "args": {"name": PIPE_NAMES.get(pipe, pipe.upper())}}


def _nanoseconds(
    detail: Detail, timeline: Timeline, sets: np.ndarray, waits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each slice's start and end in Perfetto's unit.

    An arrow is tied to the slice that is open at its time, and must run forwards. So every slice is made long enough
    to hold an arrow's end, which may delay its neighbours by a few nanoseconds.
    """
    scale = 1e3 / (TICKS_PER_CYCLE * detail.events.platform.clock_mhz)
    start, end = (np.rint(ticks * scale).astype(np.int64) for ticks in (timeline.start, timeline.end))
    end = np.maximum(end, start + _SHORTEST_NS)
    room = int(end.max(initial=0)) + 4 * _SHORTEST_NS * len(end)  # keeps one track from pushing the next
    offset = timeline.track * np.int64(room) - _SHORTEST_NS * np.arange(len(end))
    while True:
        end = np.maximum.accumulate(end + offset) - offset
        if not (early := end[waits] <= end[sets]).any():
            break
        end[waits[early]] = end[sets[early]] + 1
    is_next = np.diff(timeline.track, prepend=-1) == 0
    return np.maximum(start, np.roll(end, 1) * is_next), end


def _slices(detail: Detail, timeline: Timeline, start: np.ndarray, end: np.ndarray) -> Iterator[str]:
    events = detail.events
    ids, is_flag = np.zeros(len(start), np.int64), np.isin(events.step[timeline.row], _FLAGS)
    ids[is_flag] = events.column(ID, timeline.row[is_flag])
    columns = (events.site[timeline.row], timeline.what, ids, timeline.track, start, end, events.block[timeline.row])
    texts: dict[tuple[int, int, int], str] = {}
    for site, what, flag, track, first, last, block in zip(*(each.tolist() for each in columns), strict=True):
        if (site, what, flag) not in texts:
            texts[site, what, flag] = json.dumps(_described(detail, site, what, flag))[1:-2]
        times = f'"ts": {first / 1000}, "dur": {(last - first) / 1000}'
        yield f'{{"ph": "X", {_track_text(track)}, {times}, {texts[site, what, flag]}, "block": {block}}}}}'


def _track_text(track: int) -> str:
    return '"pid": {pid}, "tid": {tid}'.format_map(_ids(track))


def _described(detail: Detail, number: int, what: int, flag: int) -> dict[str, Any]:
    """`args` comes last, so that more can be added to its text."""
    if what == SCALAR_WORK:
        return {"name": "SCALAR", "cat": "work", "args": {"detail": "scalar work and issue"}}
    step, category = detail.events.actions[number].step, "work" if what == WORK else "stall"
    args = {} if what == WORK else {"cause": CAUSE_NAMES[what]}
    if step == Step.END:
        return {"name": "END", "cat": category, "args": args | {"detail": "the end of the block"}}
    site = detail.events.sites[number]
    name, args["detail"] = (
        _SYNC_NAMES.get(step, site.instruction.opcode.mnemonic.upper()),
        format_instruction(site.instruction),
    )
    if step in _FLAGS:
        source, target = ("VEC" if pipe == Pipe.V else pipe.upper() for pipe in site.instruction.form)
        args["detail"] = f"PIPE:{source},TRIGGERPIPE:{target},FLAGID:{flag},"
    if what != WORK and not CAUSE_NAMES[what].startswith("flag") and step not in _SYNC_NAMES:
        name = CAUSE_NAMES[what].upper().replace(" ", "_")
    if site.location:
        args |= {"source": str(site.location), "code": words.place(site.location)["source"]}
    return {"name": name, "cat": category, "args": args}


def _release(track: int, start: int) -> str:
    times = f'"ts": {start / 1000}, "dur": {_SHORTEST_NS / 1000}'
    return f'{{"ph": "X", {_track_text(track)}, {times}, "name": "RELEASED", "cat": "sync"}}'


def _arrows(*columns: np.ndarray) -> Iterator[str]:
    """From the track and time of each set to those of its wait."""
    for number, (source, first, target, last) in enumerate(zip(*(each.tolist() for each in columns), strict=True)):
        common = f'"name": "flag", "cat": "sync", "id": {number + 1}'
        yield f'{{"ph": "s", {common}, {_track_text(source)}, "ts": {first / 1000}}}'
        yield f'{{"ph": "f", "bp": "e", {common}, {_track_text(target)}, "ts": {last / 1000}}}'
