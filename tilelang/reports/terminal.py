"""The report as plain text, from a profile's JSON. It goes from what to do, through the bounds, down to lines."""

import os
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tilelang.reports.words import microseconds, size

_WIDTH = 110
_BAR_WIDTH = 20
_MOST_ROWS = 6
_MOST_SOURCE = 52
_VISIBLE = 0.005
"""Smaller shares of the duration are left out."""
_FUSION_GAINS = (
    ("gain", "serial_us", "cube, vector and copies in turn"),
    ("gain_over_unfused", "unfused_us", "a launch for each statement"),
)

Report = Mapping[str, Any]


def render(report: Report) -> str:
    sections = {"Advice": _advice, "Bounds": _bounds, "Pipes": _pipes, "Memory": _memory, "Cores": _cores}
    sections |= {"Critical path": _critical_path, "Lines": _lines, "Instructions": _instructions}
    sections |= {"Lines of threads": _thread_lines}
    texts = {title: list(section(report)) for title, section in sections.items()}
    for title, counters in report["counters"].items():
        texts[title] = list(table([(name, f"{round(value, 3):,.15g}") for name, value in counters.items()], "<>"))
    texts["Trust"] = list(_trust(report))
    blocks = (title + "".join(f"\n  {line}" for line in lines) for title, lines in texts.items() if lines)
    return "\n\n".join(blocks)


def table(rows: Sequence[Sequence[str]], alignment: str) -> Iterator[str]:
    """`alignment` has `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths, strict=True)
        ).rstrip()


def bar(share: float, stalled: float = 0) -> str:
    return ("#" * round(share * _BAR_WIDTH)).ljust(round((share + stalled) * _BAR_WIDTH), "-")


def printable(text: str) -> str:
    """Source text and names must not steer the terminal."""
    return "".join(each if each.isprintable() else "?" for each in text)


def _whole(report: Report) -> float:
    """What shares are taken of."""
    return report["duration_us"] or 1


def _advice(report: Report) -> Iterator[str]:
    for number, advice in enumerate(report["advice"], 1):
        yield from textwrap.wrap(
            printable(advice["message"]), _WIDTH, initial_indent=f"{number}. ", subsequent_indent="   "
        )
        if advice["source"]:
            yield f"   {_place(advice)}: {printable(advice['source'])}"


def _bounds(report: Report) -> Iterator[str]:
    limits, duration = report["limits"], _whole(report)
    notes = {"issue": "the busiest scalar unit", "launch": "comes on top of the others"}
    if limits["binding"]:
        notes["compute"] = f"cube {microseconds(limits['cube_us'])} us, vector {microseconds(limits['vector_us'])} us"
        notes["data"] = "inputs, and outputs beyond L2, over HBM"
    rows = [
        (
            name,
            f"{microseconds(time)} us",
            f"{time / duration:.0%}",
            "<- binds" * (name == limits["binding"]),
            notes[name],
        )
        for name in ("compute", "data", "issue", "launch")
        if (time := limits[f"{name}_us"]) is not None
    ]
    yield from table(rows, "<>><<")
    if not limits["binding"]:
        yield "The compute and data bounds come from the source, which a listing lacks."


def _pipes(report: Report) -> Iterator[str]:
    duration, rows = _whole(report), [("pipe", "busy", "stalled", "idle", "", "stalled by")]
    for pipe, times in report["pipe_time"].items():
        busy, stalled, idle = (times[f"{name}_us"] / duration for name in ("busy", "stalled", "idle"))
        if busy:
            causes = _largest(times["stalls"], duration)
            rows.append((pipe, f"{busy:.1%}", f"{stalled:.1%}", f"{idle:.1%}", bar(busy, stalled), causes))
    yield from table(rows, "<>>><<") if len(rows) > 1 else ()


def _largest(times: Mapping[str, float], duration: float, count: int = 3) -> str:
    ranked = sorted(times.items(), key=lambda item: -item[1])[:count]
    return ", ".join(f"{name} {time / duration:.0%}" for name, time in ranked if time > _VISIBLE * duration)


def _memory(report: Report) -> Iterator[str]:
    traffic, banks = report["traffic"], report["bank_conflicts"]
    moved = f"{report['gm_read_bytes']:,} bytes read, {report['gm_written_bytes']:,} written"
    if traffic["over_minimum"]:
        moved += f": {traffic['over_minimum']:.2f} times the minimum of {size(traffic['minimum_bytes'])}"
    rows = [
        ("GM", moved),
        ("L2", f"{report['l2_hit_rate']:.1%} of reads hit"),
        ("HBM", f"{report['hbm_bytes']:,} bytes, {traffic['hbm_use']:.1%} of what it sustains"),
    ]
    if report["pipes"].get("vector.v"):
        rows.append(("UB", f"bank conflicts take {banks['share']:.1%} of the vector pipe's time"))
    rows += [
        ("overlap", f"{share:.0%} of copy with compute on {kind} cores") for kind, share in report["overlap"].items()
    ]
    return table(rows, "<<")


def _cores(report: Report) -> Iterator[str]:
    duration, rows = _whole(report), [["kind", "cores", "busy", "stalled", "idle", "busy for", "blocks each"]]
    for kind, word in (("cube", "cubecore"), ("vector", "veccore")):
        if cores := [each for each in report["core_time"] if word in each["core"]]:
            means = (sum(each[f"{name}_us"] for each in cores) / len(cores) for name in ("busy", "stalled", "idle"))
            busy = _range(microseconds, (each["busy_us"] for each in cores)) + " us"
            blocks = "" if report["sampled"] else _range(str, (each["blocks"] for each in cores))
            rows.append([kind, str(len(cores)), *(f"{mean / duration:.1%}" for mean in means), busy, blocks])
    yield from table(rows, "<>>>>>>") if len(rows) > 1 else ()
    for waves in report["waves"][:_MOST_ROWS]:
        count = f"{waves['waves']:,} wave{'s' * (waves['waves'] != 1)}"
        yield f"Blocks: {waves['blocks']:,} in {count}; the last wave has {waves['last_wave']} of {waves['capacity']}."
    if waits := report["hand_offs"]:
        cube, vector = (waits[f"{kind}_waits_us"] / duration for kind in ("cube", "vector"))
        yield f"The cube core waits for the vector cores {cube:.0%} of the time, and they wait for it {vector:.0%}."
    fusion = report["fusion"] or {}
    for gain, time, rival in _FUSION_GAINS:
        if gain in fusion:
            yield f"Fusion gain: {fusion[gain]:.0%} over {rival} ({microseconds(fusion[time])} us)."


def _range(spell: Any, values: Iterable[float]) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys((spell(ordered[0]), spell(ordered[-1]))))


def _critical_path(report: Report) -> Iterator[str]:
    yield from textwrap.wrap(_largest(report["critical_path"], _whole(report), count=12), _WIDTH)


def _lines(report: Report) -> Iterator[str]:
    return _hotspots(report, report["lines"], "source")


def _instructions(report: Report) -> Iterator[str]:
    return _hotspots(report, report["costliest_instructions"], "instruction")


def _hotspots(report: Report, entries: Sequence[Report], text: str) -> Iterator[str]:
    duration, rows = _whole(report), [("", "critical", "busy", text, "stalled by")]
    for entry in entries[:_MOST_ROWS]:
        if max(entry["critical_us"], entry["busy_us"]) > _VISIBLE * duration:
            shares = f"{entry['critical_us'] / duration:.1%}", f"{entry['busy_us'] / duration:.1%}"
            rows.append((_place(entry), *shares, _brief(entry[text]), _largest(entry["stalls"], duration, count=2)))
    yield from table(rows, "<>><<") if len(rows) > 1 else ()


def _thread_lines(report: Report) -> Iterator[str]:
    names = "wait_cycles", "instructions", "gm_lines", "bank_conflicts"
    rows = [
        (_place(entry), *(f"{entry.get(name, 0):,.0f}" for name in names), _brief(entry["source"]))
        for entry in report["thread_lines"][:_MOST_ROWS]
    ]
    yield from table([("", *names, "source"), *rows], "<>>>><") if rows else ()


def _brief(text: str) -> str:
    words = printable(text)
    return words if len(words) <= _MOST_SOURCE else f"{words[: _MOST_SOURCE - 3]}..."


def _place(entry: Report) -> str:
    return printable(f"{os.path.basename(entry['file'])}:{entry['line']}") if entry["file"] else "no line"


def _trust(report: Report) -> Iterator[str]:
    yield from (f"{printable(caveat)}." for caveat in report["caveats"])
    if report["sampled"]:
        yield "The call is too long to follow whole, so its stalls, lines and timeline come from a sample."
