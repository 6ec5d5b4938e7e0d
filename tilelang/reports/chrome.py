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
_FLAGS = (Step.SET_FLAG, Step.WAIT_FLAG)


def chrome_trace(detail: Detail, name: str) -> str:
    timeline = Timeline(detail, with_flags=True)
    about = {"kernel": name, "platform": detail.events.platform.name, "shows": timeline.description}
    events = ",\n".join(
        [*map(json.dumps, _tracks(detail, timeline)), *_slices(detail, timeline), *_arrows(detail, timeline)]
    )
    return f'{{"displayTimeUnit": "ns", "otherData": {json.dumps(about)}, "traceEvents": [\n{events}\n]}}\n'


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


def _nanoseconds(detail: Detail, ticks: np.ndarray) -> np.ndarray:
    """Perfetto rounds to whole nanoseconds. Rounding both ends here keeps neighbours from overlapping."""
    return np.rint(ticks * (1e3 / (TICKS_PER_CYCLE * detail.events.platform.clock_mhz))).astype(np.int64)


def _slices(detail: Detail, timeline: Timeline) -> Iterator[str]:
    events = detail.events
    start, end = _nanoseconds(detail, timeline.start), _nanoseconds(detail, timeline.end)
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


def _arrows(detail: Detail, timeline: Timeline) -> Iterator[str]:
    """From each set to its wait. An end of an arrow belongs to the slice that is open at its time."""
    events, own = detail.events, timeline.slice_of_row
    waits = np.flatnonzero((events.setter != NONE) & (own != NONE) & (own[events.setter] != NONE))
    sets, waits = own[events.setter[waits]], own[waits]
    sent = _nanoseconds(detail, timeline.start[sets])
    begun, ended = _nanoseconds(detail, timeline.start[waits]), _nanoseconds(detail, timeline.end[waits])
    columns = (timeline.track[sets], sent, timeline.track[waits], np.maximum(np.maximum(begun, ended - 1), sent))
    for number, (source, first, target, last) in enumerate(zip(*(each.tolist() for each in columns), strict=True)):
        common = f'"name": "flag", "cat": "sync", "id": {number + 1}'
        yield f'{{"ph": "s", {common}, {_track_text(source)}, "ts": {first / 1000}}}'
        yield f'{{"ph": "f", "bp": "e", {common}, {_track_text(target)}, "ts": {last / 1000}}}'
