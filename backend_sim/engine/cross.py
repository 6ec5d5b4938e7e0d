"""Cross-core counters.

A signal waits in its sender's outbox until every core that must join it has sent one, and then goes to the
inbox of each receiver. The length of an inbox is the hardware's counter.
"""

from backend_sim.checks.clocks import ALL_PIPES, join
from backend_sim.checks.reports import ROOM, Problem, report_flag
from backend_sim.engine.codes import Packet, Status
from backend_sim.engine.state import Core, Machine, Pool
from backend_sim.engine.words import copy_words
from backend_sim.native import I64
from isa_spec.machine import CROSS_COUNTER_MAX, CROSS_IDS

ALL_OF_A_KIND, VECTORS_OF_A_BLOCK, ACROSS_A_BLOCK, INBOX = range(4)
"""A core's queues of signals: an outbox for each mode, and the inbox."""
_LENGTH, _FIRST, _LAST, _QUEUE_SIZE = range(4)
SIGNAL_WORDS = (INBOX + 1) * CROSS_IDS * _QUEUE_SIZE
_CLOCK = 1
"""A node holds the next node, and then a vector clock."""
_HELD_BACK = 1


def _queue(box: int, counter: int) -> int:
    return (box * CROSS_IDS + counter) * _QUEUE_SIZE


def pending(core: Core, box: int, counter: int) -> int:
    return core.signals[_queue(box, counter) + _LENGTH]


def _push(nodes: Pool, core: Core, queue: int, node: int) -> None:
    if core.signals[queue + _LENGTH] == 0:
        core.signals[queue + _FIRST] = node
    else:
        nodes.words[core.signals[queue + _LAST]] = node
    core.signals[queue + _LAST] = node
    core.signals[queue + _LENGTH] += 1


def _pop(nodes: Pool, core: Core, queue: int) -> int:
    node = core.signals[queue + _FIRST]
    core.signals[queue + _FIRST] = nodes.words[node]
    core.signals[queue + _LENGTH] -= 1
    return node


def _neighbours(machine: Machine, core: Core, mode: int) -> tuple[int, int]:
    if mode == ALL_OF_A_KIND:
        return 0, machine.resident
    return core.team * machine.team_size, (core.team + 1) * machine.team_size


def _receives(other: Core, sender: Core, mode: int) -> bool:
    return (other.is_cube != sender.is_cube) == (mode == ACROSS_A_BLOCK)


def set_cross(machine: Machine, core: Core, words: I64, packet: int) -> int:
    """A signal that would overflow a counter is held back. That is fatal only if no core ever makes room."""
    counter, mode = words[packet + Packet.OPERANDS], words[packet + Packet.OPERANDS + 1]
    nodes, checks = machine.signal_nodes, machine.checks
    first, stop = _neighbours(machine, core, mode)
    receivers = 0
    for number in range(first, stop):
        other = machine.cores[number]
        if _receives(other, core, mode):
            receivers += 1
            if pending(core, mode, counter) + pending(other, INBOX, counter) >= CROSS_COUNTER_MAX:
                words[packet + Packet.PHASE] = _HELD_BACK
                return Status.BLOCKED
    if receivers == 0:
        return Status.DONE
    if nodes.lacks((receivers + 1) * (_CLOCK + checks.width)) or (machine.checking and checks.reports.lacks(ROOM)):
        return Status.PAUSE
    node = nodes.take(_CLOCK + checks.width)
    if machine.checking:
        pipe, site = words[packet + Packet.PIPE], words[packet + Packet.SITE]
        copy_words(nodes.words, node + _CLOCK, core.clocks, pipe * checks.width, checks.width)
        nodes.words[node + _CLOCK + core.agent + pipe] = words[packet + Packet.STAMP]
        if words[packet + Packet.PHASE] == _HELD_BACK:
            report_flag(checks, core, Problem.RUNS_AHEAD, site, site, counter)
    _push(nodes, core, _queue(mode, counter), node)
    if mode != ALL_OF_A_KIND or machine.blocks * machine.team_size <= len(machine.cores):
        _deliver(machine, core, mode, counter)
    machine.idle_turns = 0
    return Status.DONE


def _deliver(machine: Machine, core: Core, mode: int, counter: int) -> None:
    nodes, width = machine.signal_nodes, machine.checks.width
    first, stop = _neighbours(machine, core, mode)
    for number in range(first, stop):
        other = machine.cores[number]
        if other.is_cube == core.is_cube and pending(other, mode, counter) == 0:
            return
    joined = _pop(nodes, core, _queue(mode, counter))
    for number in range(first, stop):
        other = machine.cores[number]
        if other.is_cube == core.is_cube and other.agent != core.agent:
            node = _pop(nodes, other, _queue(mode, counter))
            join(nodes.words, joined + _CLOCK, nodes.words, node + _CLOCK, width)
            nodes.give_back(node)
    for number in range(first, stop):
        other = machine.cores[number]
        if _receives(other, core, mode):
            node = nodes.take(_CLOCK + width)
            copy_words(nodes.words, node, nodes.words, joined, _CLOCK + width)
            _push(nodes, other, _queue(INBOX, counter), node)
    nodes.give_back(joined)


def wait_cross(machine: Machine, core: Core, words: I64, packet: int) -> int:
    counter, nodes = words[packet + Packet.OPERANDS], machine.signal_nodes
    if pending(core, INBOX, counter) == 0:
        return Status.BLOCKED
    node = _pop(nodes, core, _queue(INBOX, counter))
    join(core.clocks, 0, nodes.words, node + _CLOCK, machine.checks.width)
    nodes.give_back(node)
    core.news = ALL_PIPES
    machine.idle_turns = 0
    return Status.DONE
