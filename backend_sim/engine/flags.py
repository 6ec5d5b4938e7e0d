"""Flags and barriers: the order within one core."""

from backend_sim.checks import surplus
from backend_sim.checks.clocks import ALL_PIPES, FLUSHED, join
from backend_sim.checks.reports import ROOM, Problem, report_flag
from backend_sim.engine.codes import MOST_PIPES, SCALAR_PIPE, Action, Packet, Status
from backend_sim.engine.state import Checks, Core, Machine
from backend_sim.engine.words import copy_words
from backend_sim.native import I64
from isa_spec.machine import EVENT_IDS

EVENTS = MOST_PIPES * MOST_PIPES * EVENT_IDS


def first_event(source: int, destination: int) -> int:
    return (source * MOST_PIPES + destination) * EVENT_IDS


def event_of(words: I64, packet: int) -> int:
    return words[packet + Packet.FLAGS] + words[packet + Packet.OPERANDS]


def note_issue(checks: Checks, core: Core, words: I64, packet: int) -> None:
    """Match sets with waits in the order of issue, which no schedule changes."""
    event, site = event_of(words, packet), words[packet + Packet.SITE]
    if words[packet + Packet.ACTION] == Action.WAIT_FLAG:
        core.unmatched[event] -= 1
        return
    if core.unmatched[event] > 0:
        report_flag(checks, core, Problem.DOUBLE_SET, site, core.last_set[event], event % EVENT_IDS)
    core.unmatched[event] += 1
    core.last_set[event] = site


def set_flag(machine: Machine, core: Core, words: I64, packet: int) -> int:
    """A second set counts, so that the run can go on after it is reported."""
    event = event_of(words, packet)
    if machine.checking:
        checks, pipe, site = machine.checks, words[packet + Packet.PIPE], words[packet + Packet.SITE]
        if checks.reports.lacks(ROOM):
            return Status.PAUSE
        clock, waiter = pipe * checks.width, event // EVENT_IDS % MOST_PIPES
        if core.raised[event] > 0:
            report_flag(checks, core, Problem.DOUBLE_SET, site, site, event % EVENT_IDS)
        elif checks.strict_flags and waiter != SCALAR_PIPE:
            if core.clocks[clock + core.agent + waiter] < core.consumed[event]:
                report_flag(checks, core, Problem.UNPROVED_SET, site, site, event % EVENT_IDS)
        copy_words(core.flag_clocks, event * checks.width, core.clocks, clock, checks.width)
        core.flag_clocks[event * checks.width + core.agent + pipe] = words[packet + Packet.STAMP]
    core.raised[event] += 1
    return Status.DONE


def wait_flag(machine: Machine, core: Core, words: I64, packet: int) -> int:
    event = event_of(words, packet)
    if core.raised[event] == 0:
        return Status.BLOCKED
    core.raised[event] -= 1
    if machine.checking:
        width, pipe = machine.checks.width, words[packet + Packet.PIPE]
        surplus.watch(machine.checks, core, words, packet, event * width)
        join(core.clocks, pipe * width, core.flag_clocks, event * width, width)
        core.consumed[event] = words[packet + Packet.STAMP]
        if pipe == SCALAR_PIPE:
            core.news = ALL_PIPES
    return Status.DONE


def barrier(machine: Machine, core: Core, words: I64, packet: int) -> int:
    if machine.checking:
        pipe = words[packet + Packet.PIPE]
        surplus.watch(machine.checks, core, words, packet)
        core.clocks[pipe * machine.checks.width + core.agent + pipe] = words[packet + Packet.STAMP]
    return Status.DONE


def barrier_all(machine: Machine, core: Core, words: I64, packet: int) -> int:
    if core.queued > core.lengths[SCALAR_PIPE]:
        return Status.BLOCKED
    if machine.checking:
        surplus.watch(machine.checks, core, words, packet)
        for pipe in range(MOST_PIPES):
            join(core.clocks, 0, core.clocks, pipe * machine.checks.width, machine.checks.width)  # news of other cores
            core.clocks[core.agent + pipe] = words[packet + Packet.STAMP]
        core.news = ALL_PIPES
    return Status.DONE


def flush_cache(machine: Machine, core: Core, words: I64, packet: int) -> int:
    if machine.checking:
        core.flushed = words[packet + Packet.STAMP]
        core.clocks[core.agent + FLUSHED] = core.flushed
        core.news = ALL_PIPES
    return Status.DONE


def note_left_set(checks: Checks, core: Core) -> None:
    if core.registers[core.atomic_slot] != 0:
        core.leaves_atomic_on = True
    for event in range(EVENTS):
        if core.raised[event] > 0:
            site = core.last_set[event]
            report_flag(checks, core, Problem.FLAG_LEFT_SET, site, site, event % EVENT_IDS)
