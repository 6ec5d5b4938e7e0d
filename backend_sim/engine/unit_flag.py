"""Work that waits for the full bits of L0C, and may flip them."""

from backend_sim.checks.reports import Problem, report
from backend_sim.engine.codes import Packet, Status
from backend_sim.engine.state import Checks, Core, Machine
from backend_sim.engine.work import work
from backend_sim.handshakes import FILLS, MODE, fractal_at, fractal_count, must_wait
from backend_sim.native import I64
from isa_spec.unit_flag import WAIT_AND_FLIP


def work_in_turn(machine: Machine, core: Core, words: I64, packet: int) -> int:
    at = packet + words[packet + Packet.HANDSHAKE]
    if must_wait(core.filled_by, words, at):
        return Status.BLOCKED
    status = work(machine, core, words, packet)
    if status == Status.DONE and words[at + MODE] == WAIT_AND_FLIP:
        filler = words[at + FILLS] * (words[packet + Packet.SITE] + 1)
        for position in range(fractal_count(words, at)):
            core.filled_by[fractal_at(words, at, position)] = filler
    return status


def note_left_full(checks: Checks, core: Core) -> None:
    for filler in core.filled_by:
        if filler != 0:
            report(checks, core, Problem.LEFT_FULL, filler - 1, filler - 1)
