"""The published runs in this folder's CSV files, and what the simulator predicts for each.

The files are in the form that `tilelang calibrate` reads. A row is one run, with its figures copied from the page
named in `source`. `kernel` is the call that rebuilds it; without one, `not_rebuilt` says why.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import tilelang
from isa_spec.platform import load_platform
from tilelang.cli.calibrator.kernels import parse_defines, split_call
from tilelang.cli.calibrator.measurements import DURATION, LOOP, Measurement, read_measurements
from tilelang.cli.target import find_target
from tilelang.runtime.profile import Profile

_INSTRUCTION_BUDGET = 10**11
"""The add on the scalar unit takes over a second of a core's time."""


@dataclass(frozen=True)
class Run:
    group: str
    chip: str
    variant: str
    kernel: str
    not_rebuilt: str
    measured_us: Mapping[str, float]
    """By metric."""
    baseline: str = ""
    is_relative: bool = False
    """Its figures come from a counter whose rate is in doubt, so only their ratios within the group count."""


@dataclass(frozen=True)
class Comparison:
    run: Run
    metric: str
    predicted_us: float

    @property
    def measured_us(self) -> float:
        return self.run.measured_us[self.metric]

    @property
    def error(self) -> float:
        return self.predicted_us / self.measured_us - 1


def published_runs() -> list[Run]:
    return [_run(row) for path in sorted(Path(__file__).parent.glob("*.csv")) for row in read_measurements(path)]


def _run(row: Measurement) -> Run:
    measured = {metric: time.microseconds(load_platform(row.chip).clock_mhz) for metric, time in row.times.items()}
    is_relative = any(time.is_relative for time in row.times.values())
    reason = row.others.get("not_rebuilt", "")
    return Run(row.group, row.chip, row.name, row.kernel, reason, measured, row.baseline, is_relative)


def build(kernel: str, platform: str, **changes: Any) -> tilelang.JITKernel:
    """Compile a call such as `module:softmax(rows=8)`, with some of its arguments changed."""
    spec, arguments = split_call(kernel)
    return tilelang.compile(find_target(spec).factory(**(arguments | changes)), platform=platform, opt_level=1)


@cache
def _estimate(kernel: str, platform: str, changes: str = "") -> Profile:
    built = build(kernel, platform, **parse_defines(changes))
    spec, arguments = split_call(kernel)
    inputs = getattr(find_target(spec).factory, "inputs", lambda **_: {})(**arguments)
    return built.with_options(instruction_budget=_INSTRUCTION_BUDGET).estimate(**inputs)


def compare(run: Run) -> list[Comparison]:
    profile = _estimate(run.kernel, run.chip)
    predicted = {DURATION: profile.duration_us} | {
        pipe: share * profile.duration_us for pipe, share in profile.pipes.items()
    }
    if LOOP in run.measured_us:
        predicted[LOOP] = profile.duration_us - _estimate(run.kernel, run.chip, run.baseline).duration_us
    return [Comparison(run, metric, predicted[metric]) for metric in run.measured_us]


def compare_all(runs: Iterable[Run]) -> list[Comparison]:
    """A counter whose rate is in doubt is given the rate that suits its group best."""
    comparisons = [each for run in runs for each in compare(run)]

    def rescaled(run: Run) -> Run:
        peers = (each for each in comparisons if each.run.is_relative and each.run.group == run.group)
        scale = geometric_mean(1 + each.error for each in peers)
        return replace(run, measured_us={metric: time * scale for metric, time in run.measured_us.items()})

    return [replace(each, run=rescaled(each.run)) if each.run.is_relative else each for each in comparisons]
