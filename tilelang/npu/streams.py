"""Streams and events. Work finishes before the call that starts it returns, so there is never anything to wait for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilelang import clock
from tilelang.npu.placement import DEVICE


class Event:
    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        self._time_us: float | None = None

    def record(self, stream: "Stream | None" = None) -> None:
        self._time_us = clock.now_us()

    def elapsed_time(self, end_event: "Event") -> float:
        """Simulated milliseconds from this event to the other."""
        if self._time_us is None or end_event._time_us is None:
            raise RuntimeError("both events must be recorded before the time between them is read")
        return (end_event._time_us - self._time_us or clock.UNSIMULATED_INTERVAL_US) / 1000

    def query(self) -> bool:
        return True

    def wait(self, stream: "Stream | None" = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream:
    device = DEVICE

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.npu_stream = id(self)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: "Stream") -> None:
        pass

    def synchronize(self) -> None:
        pass


_DEFAULT_STREAM = Stream()


class _Thread(threading.local):
    stream = _DEFAULT_STREAM


_thread = _Thread()


def default_stream(device: Any = None) -> Stream:
    return _DEFAULT_STREAM


def current_stream(device: Any = None) -> Stream:
    return _thread.stream


def set_stream(stream: Stream) -> None:
    _thread.stream = stream


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    previous = current_stream()
    set_stream(stream or previous)
    try:
        yield
    finally:
        set_stream(previous)
