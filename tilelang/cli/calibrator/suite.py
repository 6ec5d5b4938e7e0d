"""The measured figures of a file, and what the simulator predicts for them on any variant of the chip."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from backend_sim import Simulator
from backend_sim.excerpt import Excerpt
from backend_sim.timing import Timing
from compiler.errors import CompileError
from isa_spec.errors import ListingError
from isa_spec.listing import Instruction
from isa_spec.platform import Platform
from isa_spec.platform_keys import COST_PREFIX
from tilelang.cli.calibrator.kernels import Call, Kernels, parse_defines
from tilelang.cli.calibrator.measurements import DURATION, LOOP, Measurement
from tilelang.errors import ArgumentError
from tilelang.runtime.signature import Binding

_REPLAYED = ("gm.", "l1.", "ub.", "launch.", "instruction_cache.", "scalar_cache.", "core.flag_", "core.cross_")
_SHORTEST_US = 1e-6


def is_recorded(platform: Platform, key: str) -> bool:
    """Whether a constant may have a part in the trace, and not only in its timing."""
    table = key.rpartition(".")[0]
    is_pipe_cost = table.startswith(COST_PREFIX) and f"{table}.latency" in platform.constants
    return not (is_pipe_cost or key.startswith(_REPLAYED))


class Subject:
    """One call of a kernel."""

    def __init__(self, call: Call) -> None:
        self._kernel = call.kernel
        self._binding = call.kernel.signature.bind(call.arguments, Binding())
        self._excerpts: dict[tuple[float, ...], Excerpt] = {}
        self._timings: dict[tuple[str, bool], Timing] = {}
        lines = (line for function in call.kernel.listing.functions for line in function.body)
        self._costs = {line.opcode.cost.key for line in lines if isinstance(line, Instruction)}

    def may_depend_on(self, key: str) -> bool:
        return not key.startswith(COST_PREFIX) or key.split(".")[1] in self._costs

    def timing(self, platform: Platform, whole: bool) -> Timing:
        """Of an estimate as `tilelang profile` makes it, or else of an excerpt."""
        if (platform.digest, whole) not in self._timings:
            if whole:
                simulator, binding = Simulator(self._kernel.listing, platform), self._binding
                timing = simulator.estimate(binding.scalars, binding.memories, self._kernel.run_options).timing
            else:
                timing = self._excerpt(platform).time(platform)
            assert timing is not None
            self._timings[platform.digest, whole] = timing
        return self._timings[platform.digest, whole]

    @cached_property
    def _recorded(self) -> list[str]:
        platform = self._kernel.platform
        return [key for key in platform.constants if is_recorded(platform, key) and self.may_depend_on(key)]

    def _excerpt(self, platform: Platform) -> Excerpt:
        values = tuple(map(platform.value, self._recorded))
        kernel, binding = self._kernel, self._binding
        excerpt = self._excerpts.pop(values, None) or Excerpt(
            kernel.listing, platform, binding.scalars, binding.memories, kernel.run_options
        )
        self._excerpts = dict([*self._excerpts.items(), (values, excerpt)][-2:])
        return excerpt


@dataclass(frozen=True)
class Figure:
    row: Measurement
    metric: str
    group: str
    subject: Subject
    baseline: Subject | None
    """Its duration is taken from that of the subject."""

    def predict(self, platform: Platform, whole: bool) -> float:
        timing = self.subject.timing(platform, whole)
        if self.baseline is not None:
            return timing.duration_us - self.baseline.timing(platform, whole).duration_us
        return timing.duration_us * (1 if self.metric == DURATION else timing.pipes.get(self.metric, 0))


@contextmanager
def _about(row: Measurement) -> Iterator[None]:
    try:
        yield
    except (ArgumentError, ListingError, CompileError) as error:
        raise ArgumentError(f"{row.place}: {error}") from None


class Suite:
    def __init__(self, rows: Sequence[Measurement], kernels: Kernels) -> None:
        self.figures: list[Figure] = []
        self.skipped: list[tuple[Measurement, str]] = []
        self._kernels = kernels
        self._subjects: dict[Call, Subject] = {}
        for row in rows:
            if kernels.spec_of(row) is None:
                self.skipped.append((row, "it has no kernel"))
            elif not row.times:
                self.skipped.append((row, "it has no time"))
            else:
                with _about(row):
                    self._add(row)

    def _add(self, row: Measurement) -> None:
        subject = self._subject(self._kernels.call(row))
        group = row.group or row.op_type or (self._kernels.spec_of(row) or "").partition("(")[0]
        try:
            subject.timing(self._kernels.platform, whole=True)
        except ValueError as error:  # it names a tensor that the estimate lacks
            raise ArgumentError(f"{error}; name an archive of its inputs in a column `inputs`") from None
        for metric in row.times:
            if metric == LOOP and not row.baseline:
                raise ArgumentError("a loop time needs a `baseline`: the arguments that leave the loop out")
            baseline = self._subject(self._kernels.call(row, **parse_defines(row.baseline))) if metric == LOOP else None
            figure = Figure(row, metric, group, subject, baseline)
            if figure.predict(self._kernels.platform, whole=True) > 0:
                self.figures.append(figure)
            else:
                self.skipped.append((row, f"its kernel spends no time in {metric}"))

    def _subject(self, call: Call) -> Subject:
        if call not in self._subjects:
            self._subjects[call] = Subject(call)
        return self._subjects[call]

    def predicted(self, platform: Platform, which: Sequence[int], whole: bool) -> np.ndarray:
        """Microseconds, for the figures with these numbers."""
        return np.array([max(self.figures[number].predict(platform, whole), _SHORTEST_US) for number in which])

    def measured(self, which: Sequence[int]) -> np.ndarray:
        figures = (self.figures[number] for number in which)
        return np.array(
            [each.row.times[each.metric].microseconds(self._kernels.platform.clock_mhz) for each in figures]
        )

    def log_errors(self, log_predicted: np.ndarray, which: Sequence[int]) -> np.ndarray:
        """The rate of a counter that is not known is taken to be whatever suits its group best."""
        errors = log_predicted - np.log(self.measured(which))
        counters: dict[tuple[str, str], list[int]] = {}
        for position, figure in enumerate(self.figures[number] for number in which):
            if (time := figure.row.times[figure.metric]).is_relative:
                counters.setdefault((figure.group, time.unit), []).append(position)
        for positions in counters.values():
            errors[positions] -= errors[positions].mean()
        return errors

    def errors(self, platform: Platform, which: Sequence[int]) -> np.ndarray:
        """Predicted over measured, less one, from whole estimates."""
        return np.expm1(self.log_errors(np.log(self.predicted(platform, which, whole=True)), which))
