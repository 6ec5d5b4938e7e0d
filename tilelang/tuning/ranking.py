"""Which configurations to time next, when not all can be.

A time is its bound times a loss that no static count sees: stalls, misses, and work that does not overlap. A Gaussian
process learns the logarithm of that loss from those timed so far, and the most hopeful predictions go first.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tilelang.tuning.outcomes import Config, Outcome

_USUAL_LOSS = 0.2
_SPREAD = 0.2
_NOISE = 0.01
_OPTIMISM = 1.0
"""Standard deviations."""


def most_promising(
    configs: Sequence[Config],
    outcomes: Mapping[int, Outcome],
    times: Mapping[int, float],
    among: Sequence[int],
    count: int,
) -> list[int]:
    """`count` of the numbers in `among`. Each pick lowers the hope for its neighbours, so that they differ."""
    numbers = [*times, *among]
    bounds = np.log([outcomes[number].bound_us or 1e-3 for number in numbers])
    serial = np.log([outcomes[number].serial_us or 1e-3 for number in numbers])
    covariance = _covariance([configs[number] for number in numbers], bounds, serial - bounds)
    loss = _USUAL_LOSS * (1 + np.maximum(serial - bounds, 0))

    def observe(at: int, value: float) -> None:
        gain = covariance[:, at] / (covariance[at, at] + _NOISE**2)
        loss[:] += gain * (value - loss[at])
        covariance[:] -= np.outer(gain, covariance[at])

    for at, time in enumerate(times.values()):
        observe(at, np.log(max(time, 1e-3)) - bounds[at])
    left, picks = list(range(len(times), len(numbers))), list[int]()
    while left and len(picks) < count:
        hope = bounds + np.maximum(loss - _OPTIMISM * np.sqrt(np.maximum(covariance.diagonal(), 0)), 0.1 * loss)
        at = min(left, key=lambda each: round(hope[each], 9))
        left.remove(at)
        picks.append(numbers[at])
        observe(at, loss[at])
    return picks


def _covariance(configs: Sequence[Config], bounds: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """Each parameter has an effect of its own, and all have one together."""
    names = sorted({name for config in configs for name in config})
    likenesses = [_likeness([config.get(name) for config in configs]) for name in names]
    likenesses = [each for each in likenesses if each.min() < 1] or [np.eye(len(configs))]
    alone = sum(likenesses) / len(likenesses)
    together = np.prod([0.5 + 0.5 * each for each in likenesses], axis=0)
    trends = sum(np.outer(each - each.min(), each - each.min()) for each in (bounds, overlap))
    return _SPREAD**2 * (1 + alone + 0.5 * together + trends)


def _likeness(values: Sequence[object]) -> np.ndarray:
    """From 0 to 1, for each pair. Numbers are alike by their ratio."""
    if all(isinstance(value, int | float) and not isinstance(value, bool) and value > 0 for value in values):
        logs = np.log2(np.array(values, float))
        return np.exp(-np.abs(logs[:, None] - logs))
    texts = np.array([repr(value) for value in values])
    return (texts[:, None] == texts).astype(float)
