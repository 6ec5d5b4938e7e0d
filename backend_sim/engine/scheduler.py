"""Blocks, and turns among their cores.

Blocks run one at a time, their cores taking turns as each comes to a wait. A launch that may hold an all-core
barrier has a team of cores for every block that the chip can hold, and those blocks run as one wave.
"""

from backend_sim.checks import shadow, surplus
from backend_sim.checks.accesses import forget_on_chip
from backend_sim.checks.reports import ROOM
from backend_sim.engine.chance import roll
from backend_sim.engine.codes import MOST_PIPES, POISON, Status
from backend_sim.engine.flags import note_left_set
from backend_sim.engine.pipes import EAGERNESS_LEVELS
from backend_sim.engine.scalar_unit import run_core
from backend_sim.engine.state import Core, Machine
from backend_sim.engine.unit_flag import note_left_full
from backend_sim.engine.words import clear_words, copy_words
from backend_sim.native import native
from backend_sim.native.intrinsics import memset

_BLOCK_FUEL = 1000
_TEMPERS = (0, 0, 1, EAGERNESS_LEVELS)
"""The eagerness that a pipe may be given for a block. Races show where a lazy pipe feeds an eager one."""


@native
def advance(machine: Machine) -> int:
    """Run the launch until it is DONE, or until the host must act for the core whose turn it is."""
    while machine.resident > 0 or machine.started < machine.blocks:
        if machine.resident == 0:
            if machine.fuel < 0:
                return Status.PAUSE
            _start_wave(machine)
        while machine.idle_turns < machine.resident:
            status = run_core(machine, machine.cores[machine.turn])
            if status > Status.YIELDED:
                machine.idle_turns = 0
                return status
            if status == Status.YIELDED:
                machine.turn, machine.idle_turns = roll(machine, machine.resident), 0
            else:
                machine.turn, machine.idle_turns = (machine.turn + 1) % machine.resident, machine.idle_turns + 1
        for number in range(machine.resident):
            if not machine.cores[number].ended or machine.cores[number].queued > 0:
                return Status.DEADLOCK
        if machine.checking and machine.checks.reports.lacks(ROOM):
            return Status.PAUSE
        _end_wave(machine)
    return Status.DONE


def _start_wave(machine: Machine) -> None:
    teams = min(len(machine.cores) // machine.team_size, machine.blocks - machine.started)
    machine.resident = teams * machine.team_size
    for number in range(machine.resident):
        core = machine.cores[number]
        position = machine.started + core.team
        _start_block(machine, core, machine.order[position] if len(machine.order) > 0 else position)
    machine.started += teams
    machine.fuel -= _BLOCK_FUEL
    machine.turn = roll(machine, machine.resident) if machine.random != 0 else 0
    machine.idle_turns = 0
    machine.signal_nodes.used, machine.signal_nodes.free = 1, 0


def _start_block(machine: Machine, core: Core, block: int) -> None:
    copy_words(core.registers, 0, core.initial, 0, len(core.initial))
    core.block = core.registers[0] = block
    core.pc = core.executed = core.issued = 0
    core.ended = False
    clear_words(core.raised)
    clear_words(core.signals)
    clear_words(core.filled_by)
    for memory in range(0, len(core.memories), 2):
        memset(core.memories[memory], POISON, core.memories[memory + 1])
    if machine.random != 0:
        for pipe in range(MOST_PIPES):
            core.eagerness[pipe] = _TEMPERS[roll(machine, len(_TEMPERS))]
    if machine.checking:
        core.flushed = core.news = 0
        clear_words(core.unmatched)
        clear_words(core.consumed)
        clear_words(core.clocks)
        clear_words(core.last_work)
        surplus.start_block(machine.checks, core)
        forget_on_chip(machine.checks, core)
        shadow.start_block(machine.checks, core)


def _end_wave(machine: Machine) -> None:
    for number in range(machine.resident):
        core = machine.cores[number]
        core.stream_ends[machine.wave], core.executed_by_wave[machine.wave] = core.trace.used, core.executed
        if machine.checking:
            note_left_set(machine.checks, core)
            note_left_full(machine.checks, core)
    machine.wave += 1
    machine.resident = 0
