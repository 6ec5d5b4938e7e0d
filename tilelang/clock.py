"""The simulated device's clock. Every launch advances it, and timers such as `do_bench` read it."""

import os
import threading

_lock = threading.Lock()
_elapsed_us = 0.0


def advance(microseconds: float) -> None:
    global _elapsed_us
    with _lock:
        _elapsed_us += microseconds


def now_us() -> float:
    """Simulated time spent in this process's launches so far."""
    return _elapsed_us


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()  # another thread of the parent may have held it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
