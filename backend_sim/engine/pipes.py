"""Issue, and the queue in front of each pipe.

An instruction runs as it is issued unless its pipe is held by a wait, or a seeded schedule puts it off. The
scalar pipe has a queue too, for the one instruction that stops issue.
"""

from backend_sim.checks.clocks import ISSUED, join
from backend_sim.engine import cross, flags
from backend_sim.engine.chance import roll
from backend_sim.engine.codes import MOST_PIPES, SCALAR_PIPE, Action, Packet, Status
from backend_sim.engine.state import Core, Machine
from backend_sim.engine.unit_flag import work_in_turn
from backend_sim.engine.words import copy_words
from backend_sim.engine.work import work
from backend_sim.native import I64

EAGERNESS_LEVELS = 4


def place_in_queue(machine: Machine, core: Core, pipe: int, position: int) -> int:
    """A ring has one place more than the hardware's queue, for the instruction that the scalar unit is stuck on."""
    ring = machine.queue_depth + 1
    return pipe * ring + (core.heads[pipe] + position) % ring


def issue(machine: Machine, core: Core, packet: int) -> int:
    """Returns DONE if the scalar program may go on."""
    words = core.registers
    pipe, action = words[packet + Packet.PIPE], words[packet + Packet.ACTION]
    core.issued += 1
    words[packet + Packet.STAMP] = core.issued
    words[packet + Packet.PHASE] = 0
    is_next = core.lengths[pipe] == 0
    if machine.checking:
        if action in (Action.SET_FLAG, Action.WAIT_FLAG):
            flags.note_issue(machine.checks, core, words, packet)
        if core.news >> pipe & 1:
            _pass_on_news(machine, core, pipe)
    status = Status.BLOCKED
    if is_next and machine.random == 0:
        status = _execute(machine, core, words, packet)
        if status == Status.DONE:
            may_release = action != Action.WORK or words[packet + Packet.HANDSHAKE] != 0
            return settle(machine, core) if core.queued > 0 and may_release else Status.DONE
    place = place_in_queue(machine, core, pipe, core.lengths[pipe])
    copy_words(core.queues, place * machine.packet_size, words, packet, words[packet + Packet.SIZE])
    core.lengths[pipe] += 1
    core.queued += 1
    if status != Status.BLOCKED:
        core.interrupted = pipe + 1
        return status
    return settle(machine, core)


def _pass_on_news(machine: Machine, core: Core, pipe: int) -> None:
    """What the scalar pipe knows at an issue holds for that instruction, but not for those queued before it."""
    width = machine.checks.width
    core.news &= ~(1 << pipe)
    if core.lengths[pipe] == 0:
        join(core.clocks, pipe * width, core.clocks, 0, width)
    else:
        snapshot = place_in_queue(machine, core, pipe, core.lengths[pipe]) * (width + 1)
        core.snapshots[snapshot] = 1
        copy_words(core.snapshots, snapshot + 1, core.clocks, 0, width)


def _execute(machine: Machine, core: Core, words: I64, packet: int) -> int:
    if machine.checking:
        issued = words[packet + Packet.PIPE] * machine.checks.width + core.agent + ISSUED
        core.clocks[issued] = max(core.clocks[issued], words[packet + Packet.STAMP])
    match words[packet + Packet.ACTION]:
        case Action.WORK:
            if words[packet + Packet.HANDSHAKE] != 0:
                return work_in_turn(machine, core, words, packet)
            return work(machine, core, words, packet)
        case Action.SET_FLAG:
            return flags.set_flag(machine, core, words, packet)
        case Action.WAIT_FLAG:
            return flags.wait_flag(machine, core, words, packet)
        case Action.BARRIER:
            return flags.barrier(machine, core, words, packet)
        case Action.BARRIER_ALL:
            return flags.barrier_all(machine, core, words, packet)
        case Action.SET_CROSS:
            return cross.set_cross(machine, core, words, packet)
        case Action.WAIT_CROSS:
            return cross.wait_cross(machine, core, words, packet)
    return flags.flush_cache(machine, core, words, packet)


def _run_first(machine: Machine, core: Core, pipe: int) -> int:
    place, width = place_in_queue(machine, core, pipe, 0), machine.checks.width
    if machine.checking and core.snapshots[place * (width + 1)] != 0:
        core.snapshots[place * (width + 1)] = 0
        join(core.clocks, pipe * width, core.snapshots, place * (width + 1) + 1, width)
    status = _execute(machine, core, core.queues, place * machine.packet_size)
    if status == Status.DONE:
        core.heads[pipe] += 1
        core.lengths[pipe] -= 1
        core.queued -= 1
    core.interrupted = pipe + 1 if status > Status.BLOCKED else 0
    return status


def _is_stalled(machine: Machine, core: Core) -> bool:
    if core.lengths[SCALAR_PIPE] > 0 or (core.ended and core.queued > 0):
        return True
    for length in core.lengths:
        if length > machine.queue_depth:
            return True
    return False


def settle(machine: Machine, core: Core) -> int:
    """Run what is queued and can run. Returns DONE if the scalar program may go on."""
    if core.interrupted != 0:
        status = _run_first(machine, core, core.interrupted - 1)
        if status > Status.BLOCKED:
            return status
    status = Status.DONE
    while core.queued > 0 and status == Status.DONE:
        status = _run_earliest(machine, core) if machine.random == 0 else _run_any(machine, core)
    if status > Status.BLOCKED:
        return status
    return Status.BLOCKED if _is_stalled(machine, core) else Status.DONE


def _run_earliest(machine: Machine, core: Core) -> int:
    """Of the queued instructions that can run, run the one that was issued first."""
    tried = 0
    while True:
        chosen, earliest = -1, core.issued + 1
        for pipe in range(MOST_PIPES):
            if core.lengths[pipe] > 0:
                stamp = core.queues[place_in_queue(machine, core, pipe, 0) * machine.packet_size + Packet.STAMP]
                if tried < stamp < earliest:
                    chosen, earliest = pipe, stamp
        if chosen < 0:
            return Status.BLOCKED
        status = _run_first(machine, core, chosen)
        if status != Status.BLOCKED:
            return status
        tried = earliest


def _run_any(machine: Machine, core: Core) -> int:
    """Run one instruction of a pipe chosen by chance. A lazy pipe runs only when the core cannot go on without."""
    stalled, start = _is_stalled(machine, core), roll(machine, MOST_PIPES)
    for attempt in range(2 * MOST_PIPES if stalled else MOST_PIPES):
        pipe = (start + attempt) % MOST_PIPES
        if core.lengths[pipe] == 0 or not (stalled or roll(machine, EAGERNESS_LEVELS) < core.eagerness[pipe]):
            continue
        first = place_in_queue(machine, core, pipe, 0) * machine.packet_size
        if core.queues[first + Packet.ACTION] == Action.SET_FLAG and attempt < MOST_PIPES:
            if core.raised[flags.event_of(core.queues, first)] > 0:
                continue  # programs count on the waiting pipe to keep up, so it goes first if it can
        if core.lengths[pipe] > 1 and roll(machine, 2) == 0:
            _overtake(machine, core, pipe)
        status = _run_first(machine, core, pipe)
        if status != Status.BLOCKED:
            return status
    return Status.BLOCKED


def _overtake(machine: Machine, core: Core, pipe: int) -> None:
    """Swap a pipe's first two instructions, if both are work and nothing orders them."""
    words, place = core.queues, place_in_queue(machine, core, pipe, 1)
    first, second = place_in_queue(machine, core, pipe, 0) * machine.packet_size, place * machine.packet_size
    if words[first + Packet.ACTION] != Action.WORK or words[second + Packet.ACTION] != Action.WORK:
        return
    if words[first + Packet.IN_ORDER] != 0 or words[second + Packet.IN_ORDER] != 0:
        return
    if words[first + Packet.HANDSHAKE] != 0 or words[second + Packet.HANDSHAKE] != 0:
        return
    if machine.checking:
        snapshot = place * (machine.checks.width + 1)
        if core.snapshots[snapshot] != 0:
            return
    for word in range(machine.packet_size):
        words[first + word], words[second + word] = words[second + word], words[first + word]
