"""Robust least squares on the logarithms of times, with a prior that keeps each constant near its start.

A simulation is dear and its slopes are only finite differences, so the search takes few of both: slopes come from
excerpts, are corrected by each step taken (Broyden's rule), and whole estimates judge each round.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import least_squares

from isa_spec.platform import Platform
from tilelang.cli.calibrator.knobs import Knob
from tilelang.cli.calibrator.measurements import DURATION
from tilelang.cli.calibrator.suite import Suite

_DURATION_NOISE, _PART_NOISE = 0.03, 0.08
"""The errors that are not worth chasing. Larger ones count in proportion, not squared."""
_STEPS_IN_A_ROUND = 8
_WIDEST_STEP = 0.7
_LEAST_GAIN = 0.02
_LEAST_EFFECT = 0.002
"""A constant stays as it was unless its change moves some figure by this much."""


class Fitter:
    def __init__(self, suite: Suite, start: Platform, knobs: Sequence[Knob], note: Callable[[str], None]) -> None:
        self._suite, self._start, self._note = suite, start, note
        subjects = {figure.subject for figure in suite.figures}
        self._knobs = [knob for knob in knobs if any(each.may_depend_on(knob.name) for each in subjects)]
        self._spreads = np.array([knob.spread for knob in self._knobs])
        self._noise = np.array([_DURATION_NOISE if each.metric == DURATION else _PART_NOISE for each in suite.figures])
        self._first_slopes = self._slopes(np.zeros(len(self._knobs)), range(len(suite.figures)))

    def fit(self, which: Sequence[int], rounds: int) -> Platform:
        """The chip that best explains the figures with these numbers. No other measurement has a part in it."""
        best = position = np.zeros(len(self._knobs))
        if not self._knobs:
            return self._start
        slopes, logs = self._first_slopes[list(which)], self._logs(position, which, whole=True)
        least = self._cost(position, logs, which)
        for number in range(rounds):
            if number:
                slopes = self._slopes(position, which)
            self._note(f"fitting, round {number + 1}")
            position = self._descend(position, logs, slopes, which)
            logs = self._logs(position, which, whole=True)
            cost = self._cost(position, logs, which)
            gain = least - cost
            if gain > 0:
                best, least = position, cost
            if abs(gain) < _LEAST_GAIN * max(least, 1) or not position.any():
                break
        return self._platform(best)

    def fit_quickly(self, which: Sequence[int]) -> Platform:
        """The same by excerpts and the first slopes alone."""
        position = np.zeros(len(self._knobs))
        if not (self._knobs and which):
            return self._start
        logs, slopes = self._logs(position, which, whole=True), self._first_slopes[list(which)]
        return self._platform(self._descend(position, logs, slopes, which))

    def _platform(self, position: np.ndarray) -> Platform:
        return self._start.with_values(
            {knob.name: knob.value_at(at) for knob, at in zip(self._knobs, position, strict=True)}
        )

    def _logs(self, position: np.ndarray, which: Sequence[int], whole: bool = False) -> np.ndarray:
        return np.log(self._suite.predicted(self._platform(position), which, whole))

    def _slopes(self, position: np.ndarray, which: Sequence[int]) -> np.ndarray:
        """Of each figure's logarithm, by each knob's position."""
        logs, slopes = self._logs(position, which), np.zeros((len(which), len(self._knobs)))
        for column, knob in enumerate(self._knobs):
            self._note(f"varying {knob.name}")
            nearby = position.copy()
            nearby[column] = knob.nudged(position[column])
            rows = [row for row, each in enumerate(which) if self._suite.figures[each].subject.may_depend_on(knob.name)]
            if step := nearby[column] - position[column]:
                slopes[rows, column] = (self._logs(nearby, [which[row] for row in rows]) - logs[rows]) / step
        return slopes

    def _residuals(self, position: np.ndarray, logs: np.ndarray, which: Sequence[int]) -> np.ndarray:
        errors = self._suite.log_errors(logs, which) / self._noise[list(which)]
        # Only the errors are softened. A soft prior would let one row that nothing explains carry a constant far away.
        softened = errors * np.sqrt(2 / (np.sqrt(1 + errors**2) + 1))
        return np.concatenate([softened, position / self._spreads])

    def _cost(self, position: np.ndarray, logs: np.ndarray, which: Sequence[int]) -> float:
        return float(np.sum(self._residuals(position, logs, which) ** 2)) / 2

    def _descend(self, position: np.ndarray, logs: np.ndarray, slopes: np.ndarray, which: Sequence[int]) -> np.ndarray:
        """Take the steps that lower the cost, with excerpts scaled to agree with `logs` at the outset."""
        offset, reach = logs - self._logs(position, which), _WIDEST_STEP
        for _ in range(_STEPS_IN_A_ROUND):
            trial = self._linear_optimum(position, logs, slopes, which, reach)
            step = trial - position
            if not step.any():
                break
            trial_logs = self._logs(trial, which) + offset
            # Each figure's surprise is put down to the knobs that it feels, so that no slope appears from nowhere.
            blame = np.abs(slopes) * step
            scale = np.divide(trial_logs - logs - slopes @ step, blame @ step + 1e-3)
            slopes = slopes + blame * scale[:, None]
            if self._cost(trial, trial_logs, which) < self._cost(position, logs, which):
                position, logs, reach = trial, trial_logs, min(1.5 * reach, _WIDEST_STEP)
            else:
                reach = min(reach, np.abs(step).max()) / 2
        return position

    def _linear_optimum(
        self, position: np.ndarray, logs: np.ndarray, slopes: np.ndarray, which: Sequence[int], reach: float
    ) -> np.ndarray:
        least, most = np.array([knob.limits for knob in self._knobs]).T
        bounds = np.maximum(least, position - reach) - 1e-9, np.minimum(most, position + reach) + 1e-9

        def residuals(trial: np.ndarray) -> np.ndarray:
            return self._residuals(trial, logs + slopes @ (trial - position), which)

        best = least_squares(residuals, np.clip(position, *bounds), bounds=bounds).x
        best[np.abs(slopes * best).max(0) < _LEAST_EFFECT] = 0
        return np.array([knob.position_of(knob.value_at(at)) for knob, at in zip(self._knobs, best, strict=True)])
