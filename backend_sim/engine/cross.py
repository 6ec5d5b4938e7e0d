"""Cross-core counters.

A signal waits in its sender's outbox until every core that must join it has sent one, and then goes to the
inbox of each receiver. The length of an inbox is the hardware's counter.
"""

from backend_sim.checks.clocks import AGENTS_PER_CORE, ALL_PIPES, join
from backend_sim.checks.reports import ROOM, Problem, report_flag
from backend_sim.engine.codes import SCALAR_PIPE, Packet, Status
from backend_sim.engine.state import Core, Machine, Pool
from backend_sim.engine.words import copy_words
from backend_sim.native import I64
from isa_spec.machine import CROSS_COUNTER_MAX, CROSS_COUNTERS, CROSS_IDS, INTRA_MODE

ALL_OF_A_KIND, VECTORS_OF_A_BLOCK, ACROSS_A_BLOCK, INBOX = range(4)
"""A core's queues of signals: an outbox for each mode, and the inbox."""
_LENGTH, _FIRST, _LAST, _QUEUE_SIZE = range(4)
SIGNAL_WORDS = (INBOX + 1) * CROSS_COUNTERS * _QUEUE_SIZE
_CLOCK = 1
"""A node holds the next node, and then a vector clock."""
_HELD_BACK = 1


def _queue(box: int, counter: int) -> int:
    return (box * CROSS_COUNTERS + counter) * _QUEUE_SIZE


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
    if mode == INTRA_MODE:
        return _set_intra(machine, core, words, packet)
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
    if _lacks_room(machine, receivers + 1):
        return Status.PAUSE
    _push(machine.signal_nodes, core, _queue(mode, counter), _signal(machine, core, words, packet))
    if mode != ALL_OF_A_KIND or machine.blocks * machine.team_size <= len(machine.cores):
        _deliver(machine, core, mode, counter)
    machine.idle_turns = 0
    return Status.DONE


def _set_intra(machine: Machine, core: Core, words: I64, packet: int) -> int:
    """A signal of mode 4 has one sender and one receiver, so it goes straight to the inbox."""
    number, cube = words[packet + Packet.OPERANDS], core.team * machine.team_size
    sub_block = number // CROSS_IDS if core.is_cube else core.agent // AGENTS_PER_CORE - cube - 1
    if not machine.cores[cube].is_cube or 1 + sub_block >= machine.team_size:
        return Status.DONE
    receiver = machine.cores[cube + 1 + sub_block if core.is_cube else cube]
    counter = CROSS_IDS + number % CROSS_IDS + (0 if core.is_cube else sub_block * CROSS_IDS)
    if pending(receiver, INBOX, counter) >= CROSS_COUNTER_MAX:
        words[packet + Packet.PHASE] = _HELD_BACK
        return Status.BLOCKED
    if _lacks_room(machine, 1):
        return Status.PAUSE
    _push(machine.signal_nodes, receiver, _queue(INBOX, counter), _signal(machine, core, words, packet))
    machine.idle_turns = 0
    return Status.DONE


def _lacks_room(machine: Machine, signals: int) -> bool:
    checks = machine.checks
    return machine.signal_nodes.lacks(signals * (_CLOCK + checks.width)) or (
        machine.checking and checks.reports.lacks(ROOM)
    )


def _signal(machine: Machine, core: Core, words: I64, packet: int) -> int:
    """A new node, with what the sending pipe knows to be complete."""
    nodes, checks = machine.signal_nodes, machine.checks
    node = nodes.take(_CLOCK + checks.width)
    if machine.checking:
        pipe, site = words[packet + Packet.PIPE], words[packet + Packet.SITE]
        copy_words(nodes.words, node + _CLOCK, core.clocks, pipe * checks.width, checks.width)
        nodes.words[node + _CLOCK + core.agent + pipe] = words[packet + Packet.STAMP]
        if words[packet + Packet.PHASE] == _HELD_BACK:
            report_flag(checks, core, Problem.RUNS_AHEAD, site, site, words[packet + Packet.OPERANDS])
    return node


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
    if words[packet + Packet.SIZE] > Packet.OPERANDS + 1:  # only a wait of mode 4 names its mode
        counter = CROSS_IDS + (counter if core.is_cube else counter % CROSS_IDS)
    if pending(core, INBOX, counter) == 0:
        return Status.BLOCKED
    node = _pop(nodes, core, _queue(INBOX, counter))
    pipe, width = words[packet + Packet.PIPE], machine.checks.width
    join(core.clocks, pipe * width, nodes.words, node + _CLOCK, width)
    nodes.give_back(node)
    if pipe == SCALAR_PIPE:
        core.news = ALL_PIPES
    machine.idle_turns = 0
    return Status.DONE
