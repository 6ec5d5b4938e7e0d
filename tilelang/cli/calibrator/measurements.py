"""Measured runs, from a CSV of the user's own or from the vendor profiler's op_summary."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from isa_spec.machine import PIPES
from tilelang.cli.calibrator.sheet import Numbers, Row, read_sheet
from tilelang.errors import ArgumentError

DURATION, LOOP = "duration", "loop"
_VENDOR_CORES, _VENDOR_PIPES = (
    {"cube": "aic", "vector": "aiv"},
    {"s": "scalar", "m": "mac", "v": "vec", "fix": "fixpipe"},
)
_METRICS = {
    **dict.fromkeys(("duration", "task_duration", "time", "latency", "measured"), DURATION),
    **dict.fromkeys(("loop", "loop_time"), LOOP),
    "aic_cube_time": "cube.m",
    **{
        spelling: f"{core}.{pipe}"
        for core, pipes in PIPES.items()
        for pipe in pipes
        for spelling in (f"{core}_{pipe}", f"{_VENDOR_CORES[core]}_{_VENDOR_PIPES.get(pipe, pipe)}_time")
    },
}
_FIELDS = {
    **{name: name for name in ("kernel", "defines", "baseline", "inputs", "name", "group", "chip", "l2", "unit")},
    **{name: name for name in ("op_name", "op_type", "input_shapes", "input_data_types")},
    "variant": "name",
    "platform": "chip",
    "args": "defines",
    "arguments": "defines",
    "units": "unit",
}
_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
_NUMBER_AND_UNIT = re.compile(r"(.*?\d\.?)\s*([nu\N{GREEK SMALL LETTER MU}\N{MICRO SIGN}m]?s|cycles?)?", re.IGNORECASE)


@dataclass(frozen=True)
class Time:
    value: float
    unit: str
    """`us`, `cycle`, or the name of a counter whose rate is not known."""

    @property
    def is_relative(self) -> bool:
        return self.unit not in ("us", "cycle")

    def microseconds(self, clock_mhz: float) -> float:
        """Of a relative time, only in proportion."""
        return self.value / clock_mhz if self.unit == "cycle" else self.value


@dataclass(frozen=True)
class Measurement:
    """A row. docs/calibration.md explains the fields."""

    place: str
    times: Mapping[str, Time]
    """By metric: `DURATION`, `LOOP`, or a pipe as a profile names it."""
    others: Mapping[str, str] = field(default_factory=dict)
    """The cells of the columns that mean nothing here, by heading."""
    kernel: str = ""
    defines: str = ""
    baseline: str = ""
    inputs: str = ""
    name: str = ""
    group: str = ""
    chip: str = ""
    l2: str = ""
    op_name: str = ""
    op_type: str = ""
    input_shapes: str = ""
    input_data_types: str = ""

    @property
    def label(self) -> str:
        described = (self.op_name or self.op_type or self.kernel, self.defines, self.input_shapes.strip('"'))
        return self.name or " ".join(filter(None, described)) or self.place


def read_measurements(path: Path, decimal: str | None = None) -> list[Measurement]:
    """Rows that differ only in their times, such as the repeated launches of a profile, become their median."""
    sheet = read_sheet(path, _is_header)
    if sheet is None:
        raise ArgumentError(
            f"{path} has no header row with a column `kernel` or `Op Name`, and one of times such as `duration_us` "
            "or `Task Duration(us)`"
        )
    columns = _columns(sheet.header)
    timed = [number for number, (name, _) in enumerate(columns) if name in _METRICS.values()]
    texts = [_split_unit(row.cells[number])[0] for row in sheet.rows for number in timed]
    numbers = Numbers(texts, sheet.separator, decimal)
    repeats: dict[object, list[Measurement]] = {}
    for row in sheet.rows:
        each = _measurement(row, columns, numbers)
        others = () if each.op_name or each.op_type else tuple(each.others.items())  # a profile's vary with each launch
        units = tuple((metric, time.unit) for metric, time in each.times.items())
        repeats.setdefault((repr(replace(each, place="", times={}, others={})), others, units), []).append(each)
    return [replace(same[0], times=_medians(same)) for same in repeats.values()]


def _medians(same: Sequence[Measurement]) -> dict[str, Time]:
    times = same[0].times.items()
    return {metric: replace(time, value=median(each.times[metric].value for each in same)) for metric, time in times}


def _words(text: str) -> str:
    plain = unicodedata.normalize("NFKC", text).lower().replace("\N{GREEK SMALL LETTER MU}", "u")
    return "_".join(re.findall(r"[^\W_]+", plain))


def _column(heading: str) -> tuple[str, str]:
    """What a column holds, and the unit that its heading gives. A column that means nothing keeps its heading."""
    words = _words(heading)
    stem, _, unit = words.rpartition("_")
    if stem in _METRICS and (unit in _MICROSECONDS or unit in ("cycle", "cycles")):
        return _METRICS[stem], unit
    return _METRICS.get(words) or _FIELDS.get(words) or heading, ""


def _is_header(cells: Sequence[str]) -> bool:
    names = {_column(cell)[0] for cell in cells}
    return bool(names & {"kernel", "op_name", "op_type"} and names & set(_METRICS.values()))


def _columns(header: Row) -> list[tuple[str, str]]:
    columns = [_column(cell) for cell in header.cells]
    headings: dict[str, str] = {}
    for heading, (name, _) in zip(header.cells, columns, strict=True):
        if name and name in headings:
            raise ArgumentError(f"{header.place}: the columns {headings[name]} and {heading} mean the same; keep one")
        headings[name] = heading
    return columns


def _measurement(row: Row, columns: Sequence[tuple[str, str]], numbers: Numbers) -> Measurement:
    cells = {name: cell for (name, _), cell in zip(columns, row.cells, strict=True) if name and cell}
    unit_of_row, times = cells.pop("unit", ""), {}
    for metric, unit_of_column in columns:
        if metric in _METRICS.values() and metric in cells:
            text, unit = _split_unit(cells.pop(metric))
            value = numbers.read(text, row.place)
            if not 0 <= value < math.inf or (value == 0 and metric in (DURATION, LOOP)):
                raise ArgumentError(f"{row.place}: {metric} is {text}, but a time is above zero")
            if value > 0:  # the profiler writes 0 for the pipes that a kernel leaves alone
                times[metric] = _time(value, _words(unit or unit_of_column or unit_of_row), row.place, metric)
    fields = {name: cells.pop(name) for name in set(_FIELDS.values()) & cells.keys()}
    return Measurement(row.place, times, {name: numbers.plain(cell) for name, cell in cells.items()}, **fields)


def _split_unit(cell: str) -> tuple[str, str]:
    found = _NUMBER_AND_UNIT.fullmatch(cell)
    return (found[1], found[2] or "") if found else (cell, "")


def _time(value: float, unit: str, place: str, metric: str) -> Time:
    if unit in _MICROSECONDS:
        return Time(value * _MICROSECONDS[unit], "us")
    if unit in ("cycle", "cycles"):
        return Time(value, "cycle")
    if counter := re.fullmatch(r"ticks?_([1-9]\d*)_?([mg])hz", unit):
        return Time(value / (int(counter[1]) * (1e3 if counter[2] == "g" else 1)), "us")
    if re.fullmatch(r"ticks?(_\w+)?", unit):
        return Time(value, unit)
    problem = f"the unknown unit {unit!r}" if unit else "no unit"
    raise ArgumentError(
        f"{place}: {metric} has {problem}. Give ns, us, ms, s or cycles in its heading, as in `{metric}_us`, "
        "or in a column `unit`"
    )
