"""Inputs that show a misplaced element, and outputs that show a stray store."""

import inspect
from contextlib import contextmanager

import ml_dtypes  # noqa: F401  (it teaches NumPy the name "bfloat16")
import numpy as np

_GUARD_VALUE, _GUARD_LENGTH = 111, 256


def distinct(shape, dtype, seed=0):
    """Shuffled whole numbers, small enough for every dtype to hold them and their sums exactly."""
    return (np.random.default_rng(seed).permutation(np.prod(shape)) % 101 - 50).reshape(shape).astype(dtype)


@contextmanager
def guarded(shape, dtype):
    """An output whose neighbours in memory must come through unchanged."""
    storage = np.full(np.prod(shape) + 2 * _GUARD_LENGTH, _GUARD_VALUE, dtype)
    yield storage[_GUARD_LENGTH:-_GUARD_LENGTH].reshape(shape)
    np.testing.assert_array_equal([storage[:_GUARD_LENGTH], storage[-_GUARD_LENGTH:]], _GUARD_VALUE)


def line_of(function, text):
    """The number of the one line of a function that holds `text`."""
    lines, first = inspect.getsourcelines(function)
    (number,) = (first + offset for offset, line in enumerate(lines) if text in line)
    return number


def lines_of(finding):
    return {location.line for location in finding.locations}


def of_kind(findings, kind):
    return [finding for finding in findings if finding.kind == kind]
