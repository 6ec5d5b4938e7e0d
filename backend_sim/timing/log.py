"""A row of times for each instruction that leaves a queue, kept only when a report asks for it.

It notes what the engine did to the pipe and nothing of why, so a new kind of step needs no code here.
"""

from backend_sim.native import I64, Record

POSITION, PIPE, ISSUED, HEADED, LEFT, FREE, DONE, BUSY = range(8)
"""A row: where the event is in its program, and the pipe's number on the chip; when the instruction entered the
queue, came to its head and left it; the pipe's `free` and `done` after it, and the busy time that it added."""
ROW = 8


class Log(Record):
    rows: I64
    """Empty if nothing is to be logged."""
    used: int
    latest: I64
    """By pipe: where its last row starts."""


def add(log: Log, pipe: int, position: int, issued: int, headed: int, left: int) -> None:
    at = log.used
    log.used += ROW
    log.latest[pipe] = at
    log.rows[at + POSITION] = position
    log.rows[at + PIPE] = pipe
    log.rows[at + ISSUED] = issued
    log.rows[at + HEADED] = headed
    log.rows[at + LEFT] = left


def settle(log: Log, pipe: int, free: int, done: int, busy: int) -> None:
    """Note the effect of a pipe's last instruction. For a transfer, that is known only at its last window."""
    at = log.latest[pipe]
    log.rows[at + FREE] = free
    log.rows[at + DONE] = done
    log.rows[at + BUSY] = busy
