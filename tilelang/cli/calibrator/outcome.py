"""What a calibration found: as tables, as JSON, and as a platform file."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from isa_spec.platform import Platform, builtin_platforms
from isa_spec.platform_file import FORMAT_VERSION
from tilelang.cli.calibrator.measurements import DURATION
from tilelang.cli.calibrator.suite import Suite

_FAR_OFF = 0.3


@dataclass(frozen=True)
class Outcome:
    suite: Suite
    start: Platform
    fitted: Platform
    errors: Mapping[str, np.ndarray]
    """Of every figure: `before`, `after`, and perhaps `held_out`."""

    @property
    def changed(self) -> list[str]:
        return [name for name in self.start.constants if self.start.value(name) != self.fitted.value(name)]

    def platform_file(self, path: Path) -> str:
        source = self.start.source
        parent = source if source in builtin_platforms() else Path(os.path.relpath(source, path.resolve().parent))
        lines = [
            f"# Written by `tilelang calibrate`, from {len(self.suite.figures)} measured figures.",
            f"format = {FORMAT_VERSION}",
            f"extends = {json.dumps(parent if isinstance(parent, str) else parent.as_posix(), ensure_ascii=False)}",
        ]
        for table, names in groupby(
            sorted(self.changed, key=lambda name: name.rpartition(".")), lambda name: name.rpartition(".")[0]
        ):
            lines += ["", f"[{table}]"]
            lines += [f"{name.rpartition('.')[2]} = {self.fitted.entry(name)}" for name in names]
        return "\n".join(lines) + "\n"

    def _mean_errors(self, durations: bool, group: str | None = None) -> dict[str, Any]:
        figures = enumerate(self.suite.figures)
        which = [n for n, each in figures if (each.metric == DURATION) == durations and group in (None, each.group)]
        means = {name: float(np.abs(errors[which]).mean()) if which else None for name, errors in self.errors.items()}
        return {"count": len(which), **means}

    @property
    def _groups(self) -> list[str]:
        return list(dict.fromkeys(figure.group for figure in self.suite.figures))

    def to_dict(self) -> dict[str, Any]:
        figures = self.suite.figures
        measured = self.suite.measured(range(len(figures)))
        return {
            "platform": self.start.name,
            "durations": self._mean_errors(True),
            "parts": self._mean_errors(False),
            "groups": {
                group: {"durations": self._mean_errors(True, group), "parts": self._mean_errors(False, group)}
                for group in self._groups
            },
            "constants": {
                name: {
                    "before": self.start.value(name),
                    "after": self.fitted.value(name),
                    "unit": self.start.keys[name].unit,
                }
                for name in self.changed
            },
            "figures": [
                {
                    "name": figure.row.label,
                    "group": figure.group,
                    "metric": figure.metric,
                    "measured_us": None if figure.row.times[figure.metric].is_relative else float(measured[number]),
                    **{name: float(errors[number]) for name, errors in self.errors.items()},
                }
                for number, figure in enumerate(figures)
            ],
            "skipped": [
                {"name": row.label, "place": row.place, "reason": reason} for row, reason in self.suite.skipped
            ],
        }

    def __str__(self) -> str:
        stages = [name.replace("_", " ") for name in self.errors]
        constants = [
            (
                name,
                *(f"{each.as_written(name)[0]:.4g}" for each in (self.start, self.fitted)),
                self.start.as_written(name)[1],
            )
            for name in self.changed
        ]
        means = [
            (group or "all", *_cells(self._mean_errors(True, group)), *_cells(self._mean_errors(False, group)))
            for group in [*self._groups, None]
        ]
        far_off = [
            (
                f"{figure.group} {figure.row.label}: {figure.metric}",
                *(f"{each[number]:+.0%}" for each in self.errors.values()),
            )
            for number, figure in enumerate(self.suite.figures)
            if abs(self.errors["after"][number]) > _FAR_OFF
        ]
        sections = [
            _table(("constant", "before", "after", "unit"), constants) or "No constant moved.",
            _table(("mean error", "durations", *stages, "parts", *stages), means),
            _table((f"off by over {_FAR_OFF:.0%}", *stages), far_off),
        ]
        return "\n\n".join(filter(None, sections))


def _cells(means: Mapping[str, Any]) -> list[str]:
    count, *errors = means.values()
    return [str(count), *(f"{error:.1%}" for error in errors)] if count else [""] * len(means)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, *rows]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    aligned = (
        "  ".join([name.ljust(first), *(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))]).rstrip()
        for name, *cells in lines
    )
    return "\n".join(aligned) if len(lines) > 1 else ""
