"""The simulated device's clock. Every launch advances it, and timers such as `do_bench` read it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

UNSIMULATED_INTERVAL_US = 1.0
"""What an interval without a kernel launch measures. Torch's work is not simulated, yet scripts divide by its time."""

_paused = ContextVar("paused", default=False)
_lock = threading.Lock()
_elapsed_us = 0.0
_has_been_read = False


def advance(microseconds: float) -> None:
    global _elapsed_us
    if not _paused.get():
        with _lock:
            _elapsed_us += microseconds


def now_us() -> float:
    """Simulated time so far. Only the difference between two readings has a meaning."""
    global _has_been_read
    _has_been_read = True
    return _elapsed_us


def has_been_read() -> bool:
    """Until it has, no interval can be under way, and a launch need not advance it."""
    return _has_been_read


@contextmanager
def paused() -> Iterator[None]:
    """Keep this thread's launches off the clock, as the tuner's trial runs should be."""
    token = _paused.set(True)
    try:
        yield
    finally:
        _paused.reset(token)


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()  # another thread of the parent may have held it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
