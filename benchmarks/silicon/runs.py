"""The published runs in measurements.csv, and what the simulator predicts for each.

A row is one run, with its figures copied from the page named in `source`. `kernel` is the call that rebuilds it;
without one, `not_rebuilt` says why. `duration` is the whole launch, `loop` is timed inside the kernel, and the other
figures are a pipe's busy time, averaged over cores.
"""

import ast
import csv
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import tilelang
from benchmarks.silicon import loads, matmul, one_core, vector
from isa_spec.platform import load_platform
from tilelang.language import PrimFunc
from tilelang.runtime.profile import Profile

FACTORIES: Mapping[str, Callable[..., PrimFunc]] = {
    "add": vector.add,
    "gelu": vector.gelu,
    "load": loads.load,
    "matmul": matmul.matmul,
    "banked_add": one_core.banked_add,
    "total": one_core.total,
    "softmax": one_core.softmax,
    "mmad_chain": matmul.mmad_chain,
}
DURATION, LOOP = "duration", "loop"
_INSTRUCTION_BUDGET = 10**10
"""The add on the scalar unit takes over a second of a core's time."""
_DESCRIPTIVE_COLUMNS = ("group", "chip", "variant", "kernel", "not_rebuilt", "unit", "source")


@dataclass(frozen=True)
class Run:
    group: str
    chip: str
    variant: str
    kernel: str
    not_rebuilt: str
    measured_us: Mapping[str, float]
    """By metric."""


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
    with Path(__file__).with_name("measurements.csv").open(encoding="utf-8", newline="") as file:
        return [_run(row) for row in csv.DictReader(file)]


def _run(row: Mapping[str, str]) -> Run:
    per_us = {"us": 1, "tick_50MHz": 50, "cycle": load_platform(row["chip"]).clock_mhz}
    figures = {name: text for name, text in row.items() if text and name not in _DESCRIPTIVE_COLUMNS}
    measured = {metric: float(text) / per_us[row["unit"]] for metric, text in figures.items()}
    return Run(row["group"], row["chip"], row["variant"], row["kernel"], row["not_rebuilt"], measured)


def build(kernel: str, platform: str, **changes: Any) -> tilelang.JITKernel:
    """Compile a call such as `softmax(rows=8)`, with some of its arguments changed."""
    call = ast.parse(kernel, mode="eval").body
    assert isinstance(call, ast.Call)
    arguments = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    function = FACTORIES[ast.unparse(call.func)](**(arguments | changes))
    return tilelang.compile(function, platform=platform, opt_level=1)


@cache
def _estimate(kernel: str, platform: str, **changes: Any) -> Profile:
    return build(kernel, platform, **changes).with_options(instruction_budget=_INSTRUCTION_BUDGET).estimate()


def compare(run: Run) -> list[Comparison]:
    profile = _estimate(run.kernel, run.chip)
    predicted = {DURATION: profile.duration_us} | {
        pipe: share * profile.duration_us for pipe, share in profile.pipes.items()
    }
    if LOOP in run.measured_us:
        predicted[LOOP] = profile.duration_us - _estimate(run.kernel, run.chip, iterations=0).duration_us
    return [Comparison(run, metric, predicted[metric]) for metric in run.measured_us]
