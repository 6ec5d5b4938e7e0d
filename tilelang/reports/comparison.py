"""Two stored profiles side by side."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tilelang.reports.stored import is_amount
from tilelang.reports.terminal import printable, table

_FIGURES = {
    "duration_us": ("duration, us", ",.2f"),
    "bound_us": ("bound, us", ",.2f"),
    "instructions": ("instructions", ",.0f"),
    "gm_bytes": ("GM bytes", ",.0f"),
    "hbm_bytes": ("HBM bytes", ",.0f"),
    "l2_hit_rate": ("L2 hits", ".1%"),
}
_MOST_LINES = 6
_VISIBLE = 0.005

Stored = Mapping[str, Any]


@dataclass(frozen=True)
class Row:
    group: str
    name: str
    before: float | None
    after: float | None

    @property
    def change(self) -> float | None:
        """As a share of `before`."""
        return self.after / self.before - 1 if self.before and self.after is not None else None


@dataclass(frozen=True)
class Comparison:
    before: Stored
    after: Stored

    @property
    def duration(self) -> Row:
        return Row("figures", "duration_us", self.before["duration_us"], self.after["duration_us"])

    def is_slower_by(self, share: float) -> bool:
        return bool(self.after["duration_us"] > self.before["duration_us"] * (1 + share))

    def rows(self) -> Iterator[Row]:
        both = self.before, self.after
        for key in _FIGURES:
            if any(is_amount(each.get(key)) for each in both):
                yield Row("figures", key, *(each[key] if is_amount(each.get(key)) else None for each in both))
        least = _VISIBLE * max(each["duration_us"] for each in both)
        for group, amounts in (("pipes", _busy), ("critical_path", _critical), ("lines", _lines)):
            old, new = map(amounts, both)
            if old and new:
                rows = [Row(group, name, old.get(name, 0), new.get(name, 0)) for name in old | new]
                rows.sort(key=lambda row: -abs(new.get(row.name, 0) - old.get(row.name, 0)))
                visible = [row for row in rows if max(old.get(row.name, 0), new.get(row.name, 0)) > least]
                yield from visible[: _MOST_LINES if group == "lines" else None]

    def notes(self) -> Iterator[str]:
        for key in ("kernel", "platform"):
            if self.before.get(key) != self.after.get(key):
                yield printable(f"The {key}s differ: {self.before.get(key)} and {self.after.get(key)}.")

    def to_dict(self) -> dict[str, Any]:
        rows = [vars(row) | {"change": row.change} for row in self.rows()]
        durations = {"before_us": self.duration.before, "after_us": self.duration.after, "change": self.duration.change}
        return {**durations, "rows": rows, "notes": list(self.notes())}

    def render(self, names: tuple[str, str]) -> str:
        titles = {"pipes": "Pipes, us busy", "critical_path": "Critical path, us", "lines": "Lines, us on that path"}
        cells, group = [("", *map(printable, names), "change")], "figures"
        for row in self.rows():
            if row.group != group:
                group = row.group
                cells += [("", "", "", ""), (titles[group], "", "", "")]
            label, spec = _FIGURES[row.name] if group == "figures" else (f"  {printable(row.name):.60}", ",.2f")
            before, after = ("" if value is None else format(value, spec) for value in (row.before, row.after))
            cells.append((label, before, after, "" if row.change is None else f"{row.change:+.1%}"))
        return "\n".join([*table(cells, "<>>>"), *self.notes()])


def _amounts(values: object) -> dict[str, float]:
    return {name: value for name, value in values.items() if is_amount(value)} if isinstance(values, dict) else {}


def _busy(profile: Stored) -> dict[str, float]:
    return {pipe: share * profile["duration_us"] for pipe, share in _amounts(profile.get("pipes")).items()}


def _critical(profile: Stored) -> dict[str, float]:
    return _amounts(profile.get("critical_path"))


def _lines(profile: Stored) -> dict[str, float]:
    """By their text, since an edit moves their numbers."""
    times: Counter[str] = Counter()
    for line in lines if isinstance(lines := profile.get("lines"), list) else ():
        if isinstance(line, dict) and is_amount(line.get("critical_us")):
            times[str(line.get("source") or f"line {line.get('line')}")] += line["critical_us"]
    return dict(times)
