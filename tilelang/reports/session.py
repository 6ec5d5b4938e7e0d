"""The launches of a whole script on one time axis, with the host's time to submit each.

The host submits one call after another without waiting for them, and the device takes each when it is free. The
script's own time between calls is not simulated.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilelang.reports.terminal import printable, table

_AXIS_WIDTH = 40


@dataclass(frozen=True)
class Slot:
    name: str
    submitted_us: float
    """When the host began to submit it."""
    submit_us: float
    start_us: float
    duration_us: float
    wait_us: float
    """How long the device was idle before it."""

    @property
    def end_us(self) -> float:
        return self.start_us + self.duration_us

    @classmethod
    def after(cls, last: "Slot | None", name: str, submit_us: float, duration_us: float) -> "Slot":
        host, device = (last.submitted_us + last.submit_us, last.end_us) if last else (0.0, 0.0)
        start = max(host + submit_us, device)
        return cls(name, host, submit_us, start, duration_us, start - device)


def waterfall(slots: Sequence[Slot]) -> Iterator[str]:
    total = slots[-1].end_us or 1
    rows = [["launch", "host submit, us", "start, us", "duration, us", "- submit, # device"]]
    for slot in slots:
        axis = [" "] * _AXIS_WIDTH
        for mark, start, length in (("-", slot.submitted_us, slot.submit_us), ("#", slot.start_us, slot.duration_us)):
            first, last = (min(int(time / total * _AXIS_WIDTH), _AXIS_WIDTH - 1) for time in (start, start + length))
            axis[first : last + 1] = mark * (last + 1 - first)
        times = (f"{time:,.2f}" for time in (slot.submit_us, slot.start_us, slot.duration_us))
        rows.append([printable(slot.name), *times, f"|{''.join(axis)}|"])
    yield from table(rows, "<>>><")
    waiting = sum(slot.wait_us for slot in slots)
    yield f"{total:,.2f} us in all; the device waits for the host {waiting / total:.0%} of the time"


def chrome_trace(slots: Sequence[Slot]) -> str:
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for pid, name in ((1, "host"), (2, "device"))
    ]
    for number, slot in enumerate(slots, 1):
        sides = (
            (1, "submit", slot.submitted_us, slot.submit_us, "s"),
            (2, "kernel", slot.start_us, slot.duration_us, "f"),
        )
        for pid, category, start, length, arrow_end in sides:
            first, last = round(start * 1000), round((start + length) * 1000)
            track = {"pid": pid, "tid": pid, "ts": first / 1000}
            events.append({"ph": "X", "name": slot.name, "cat": category, **track, "dur": (last - first) / 1000})
            events.append({"ph": arrow_end, "bp": "e", "name": "launch", "cat": "launch", "id": number, **track})
    return json.dumps({"traceEvents": events}) + "\n"
