"""Tells the user, on standard error, that a long command is alive and how far it has got."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from backend_sim.progress import heard_by

QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LOG_LINES = 10.0
_SECONDS_BETWEEN_REDRAWS = 0.2
_ERASE_LINE = "\r\x1b[K"


@contextmanager
def showing_progress(wanted: bool = True) -> Iterator[None]:
    """A terminal gets one line that is redrawn and then erased. A log gets a line now and then."""
    if not wanted:
        yield
        return
    display = _Display(sys.stderr)
    thread = threading.Thread(target=display.run, daemon=True)
    thread.start()
    try:
        with heard_by(display.hear):
            yield
    finally:
        display.finished.set()
        thread.join()


class _Display:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._state, self.finished = stream, "preparing", threading.Event()

    def hear(self, activity: str, done: int, blocks: int) -> None:
        self._state = activity + f", block {min(done, blocks):,} of {blocks:,}" * (blocks > 1)

    def run(self) -> None:
        start, pause, in_place, shown = time.monotonic(), QUIET_SECONDS, self._stream.isatty(), False
        while not self.finished.wait(pause):
            line = f"tilelang: {self._state} ({time.monotonic() - start:.0f} s)"
            print(_ERASE_LINE + line if in_place else line, end="" if in_place else "\n", file=self._stream, flush=True)
            pause, shown = _SECONDS_BETWEEN_REDRAWS if in_place else _SECONDS_BETWEEN_LOG_LINES, True
        if shown and in_place:
            print(_ERASE_LINE, end="", file=self._stream, flush=True)
