"""A binary heap of the pipes that have a transfer window to serve, earliest first."""

from backend_sim.native import I64, Record


class Agenda(Record):
    size: int
    times: I64
    pipes: I64
    """Ties go to the lower number, so the order does not depend on when a pipe was added.

    The complement of a team's number stands for that team's claim of a block.
    """


def add(agenda: Agenda, time: int, pipe: int) -> None:
    agenda.size += 1
    _rise(agenda, agenda.size - 1, time, pipe)


def take(agenda: Agenda) -> int:
    """Remove the earliest pipe."""
    earliest = agenda.pipes[0]
    agenda.size -= 1
    hole = 0
    while 2 * hole + 1 < agenda.size:
        child = 2 * hole + 1
        if child + 1 < agenda.size and _precedes(agenda, agenda.times[child + 1], agenda.pipes[child + 1], child):
            child += 1
        _place(agenda, hole, agenda.times[child], agenda.pipes[child])
        hole = child
    _rise(agenda, hole, agenda.times[agenda.size], agenda.pipes[agenda.size])
    return earliest


def _rise(agenda: Agenda, hole: int, time: int, pipe: int) -> None:
    while hole > 0 and _precedes(agenda, time, pipe, (hole - 1) >> 1):
        parent = (hole - 1) >> 1
        _place(agenda, hole, agenda.times[parent], agenda.pipes[parent])
        hole = parent
    _place(agenda, hole, time, pipe)


def _precedes(agenda: Agenda, time: int, pipe: int, slot: int) -> bool:
    return time < agenda.times[slot] or (time == agenda.times[slot] and pipe < agenda.pipes[slot])


def _place(agenda: Agenda, slot: int, time: int, pipe: int) -> None:
    agenda.times[slot] = time
    agenda.pipes[slot] = pipe
