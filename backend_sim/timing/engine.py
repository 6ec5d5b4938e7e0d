"""The event loop.

There is no global clock. An instruction's times follow from those of what it waits for, so each core runs ahead
until all its pipes are blocked: on a flag, on another core, or on a transfer. Only transfers compete across cores.
When nothing else can move, the earliest transfer window is served, and whatever that unblocks starts later still.
"""

from backend_sim import handshakes
from backend_sim.native import I64, native
from backend_sim.native.intrinsics import clz, popcount
from backend_sim.timing import agenda, banks, blocks, cross_core, gm, instruction_cache, l1, l2, log, simd, unit_flag
from backend_sim.timing.actions import (
    ADDRESS,
    AMOUNT,
    ATOMIC,
    FIXPIPE,
    ID,
    LOADS,
    MATRIX,
    MODE,
    RUN,
    SCALAR,
    Action,
    Step,
)
from backend_sim.timing.chip import PIPES_PER_CORE, Chip, CoreState, PipeState, Program, wake
from backend_sim.timing.ticks import TICKS_PER_CYCLE

_BLOCKED = -1
EVENT_HEADER = 2


@native
def run(chip: Chip, windows: int) -> bool:
    """Go on with the launch for at most so many transfer windows. True once nothing more can happen."""
    for _ in range(windows):
        while chip.woken_count > 0:
            chip.woken_count -= 1
            _advance(chip, chip.cores[chip.woken[chip.woken_count]])
        if chip.agenda.size == 0:
            return True
        if l2.needs_room(chip.memory.l2):
            break
        number = agenda.take(chip.agenda)
        if number < 0:
            blocks.claim(chip, chip.teams[~number])
        else:
            _serve(chip, number)
    return False


@native
def sum_busy(chip: Chip, busy_cycles: I64, cores: I64) -> None:
    """Add up, by kind of core, the cores that ran and the whole cycles for which each pipe was busy."""
    for number in range(len(chip.cores)):
        core = chip.cores[number]
        if core.used:
            cores[core.kind] += 1
            for index in range(PIPES_PER_CORE):
                busy_cycles[core.kind * PIPES_PER_CORE + index] += core.pipes[index].busy // TICKS_PER_CYCLE


def _serve(chip: Chip, number: int) -> None:
    core = chip.cores[number // PIPES_PER_CORE]
    index = number % PIPES_PER_CORE
    pipe = core.pipes[index]
    transfer = pipe.transfer
    start = transfer.now
    gm.serve_window(chip.memory, transfer)
    if transfer.fills_l1:
        lost = l1.reading_cycles(core.l1_reads, start, transfer.now) * chip.l1_clash
        transfer.now += lost
        transfer.arrival = max(transfer.arrival, transfer.now)
    if index == FIXPIPE and core.l0c.draining[handshakes.MODE] != 0:
        unit_flag.drain(core.l0c, transfer.left, start, transfer.now)
        wake(chip, core, MATRIX)
    if transfer.left > 0:
        agenda.add(chip.agenda, transfer.now, number)
        return
    busy = pipe.busy
    _occupy(pipe, transfer.started, transfer.now, transfer.arrival + transfer.latency)
    if index == SCALAR:
        pipe.free = pipe.done
    if len(chip.log.rows) > 0:
        log.settle(chip.log, number, pipe.free, pipe.done, pipe.busy - busy)
    wake(chip, core, index)
    wake(chip, core, SCALAR)


def _advance(chip: Chip, core: CoreState) -> None:
    program = chip.programs[core.kind]
    while core.woken != 0:
        index = 63 - clz(core.woken)  # the scalar pipe goes last, when the queues have most room
        core.woken ^= 1 << index
        if index == SCALAR:
            _issue(chip, core, program)
        else:
            _drain(chip, core, program, core.pipes[index])
    core.stacked = False


def _issue(chip: Chip, core: CoreState, program: Program) -> None:
    """Put instructions in their queues, until one is full or the scalar pipe itself has to wait."""
    scalar = core.pipes[SCALAR]
    while True:
        if not _is_idle(scalar):
            _drain(chip, core, program, scalar)
        if not (core.running and _is_idle(scalar)):
            return
        instruction = program.events[core.position]
        index = program.actions[instruction + 1].pipe
        pipe = core.pipes[index]
        if pipe.tail - pipe.head == chip.queue_depth:
            return
        elapsed = program.events[core.position + 1] * chip.scalar_cycle
        scalar.busy += elapsed
        address = program.addresses[instruction + 1]
        scalar.free = instruction_cache.reach(core.code, address, elapsed, scalar.free + elapsed)
        if pipe.tail >= chip.queue_depth:
            scalar.free = max(scalar.free, pipe.times[(pipe.tail - chip.queue_depth) & chip.ring_mask])
        pipe.positions[pipe.tail & chip.ring_mask] = core.position
        pipe.times[pipe.tail & chip.ring_mask] = scalar.free
        pipe.tail += 1
        if index != SCALAR:
            core.woken |= 1 << index
        if instruction >= 0:
            chip.events += 1
            core.position += EVENT_HEADER + popcount(program.varying[instruction])


def _is_idle(pipe: PipeState) -> bool:
    return pipe.head == pipe.tail and pipe.transfer.left == 0


def _drain(chip: Chip, core: CoreState, program: Program, pipe: PipeState) -> None:
    """Start queued instructions in order, until one has to wait."""
    while pipe.head < pipe.tail and pipe.transfer.left == 0:
        slot = pipe.head & chip.ring_mask
        position = pipe.positions[slot]
        action = program.actions[program.events[position] + 1]
        _decode(program, position, action.columns, chip.values)
        headed, busy = max(pipe.free, pipe.times[slot]), pipe.busy
        started = _start(chip, core, pipe, action, headed)
        if started == _BLOCKED:
            return
        pipe.free = max(pipe.free, started)
        if len(chip.log.rows) > 0:
            log.add(chip.log, pipe.number, position, pipe.times[slot], headed, started)
            log.settle(chip.log, pipe.number, pipe.free, pipe.done, pipe.busy - busy)
        pipe.times[slot] = started
        pipe.head += 1
        if action.pipe != SCALAR:
            core.woken |= 1 << SCALAR


def _decode(program: Program, position: int, columns: int, values: I64) -> None:
    instruction = program.events[position]
    position += EVENT_HEADER
    for column in range(columns):
        if program.varying[instruction] >> column & 1 != 0:
            values[column] = program.events[position]
            position += 1
        else:
            values[column] = program.constants[instruction * program.columns + column]


def _start(chip: Chip, core: CoreState, pipe: PipeState, action: Action, now: int) -> int:
    """Act on the instruction at the head of a queue. Returns when it leaves the queue, or `_BLOCKED`."""
    values = chip.values
    if action.handshake != 0 and values[action.handshake + handshakes.MODE] != 0:
        return _start_in_turn(chip, core, pipe, action, now)
    match action.step:
        case Step.WORK:
            duration = values[AMOUNT] * action.per_unit
            if action.uses_l1:
                l1.add_read(core.l1_reads, now, duration)
                if _is_filling_l1(core.pipes[LOADS].transfer, now):
                    duration += duration * chip.l1_read_loss // TICKS_PER_CYCLE
            _work(pipe, action, now, duration)
        case Step.VECTOR:
            _work(
                pipe, action, now, max(values[AMOUNT] * action.per_unit, banks.access_time(chip.banks, action, values))
            )
        case Step.REGISTERS:
            simd.time_call(chip.scheduler, action.code, values)
            _occupy(pipe, now, now + chip.scheduler.issued_by, now + chip.scheduler.complete_by)
        case Step.TRANSFER:
            if _count_bytes(chip, action) > 0:
                _begin_transfer(chip, pipe, action, now)
        case Step.ELEMENT:
            _count_bytes(chip, action)
            _access_element(chip, core, pipe, action, now)
        case Step.FLUSH_CACHE:
            blocks.flush_cache(core)
        case Step.SET_FLAG:
            core.flags[action.flag + values[ID]] += 1
            core.flag_times[action.flag + values[ID]] = max(now, pipe.done) + chip.flag_latency
            core.woken |= 1 << action.waiter
        case Step.WAIT_FLAG:
            if core.flags[action.flag + values[ID]] == 0:
                return _BLOCKED
            core.flags[action.flag + values[ID]] -= 1
            return max(now, core.flag_times[action.flag + values[ID]])
        case Step.SET_CROSS:
            cross_core.send(chip, core, values[ID], values[MODE], max(now, pipe.done))
        case Step.WAIT_CROSS:
            raised = cross_core.receive(core, cross_core.awaited(core, action, values))
            return _BLOCKED if raised == cross_core.NOT_YET else max(now, raised)
        case Step.BARRIER:
            return max(now, pipe.done)
        case Step.BARRIER_ALL:
            return _drained(core, now)
        case Step.END:
            now = _drained(core, now)
            if now != _BLOCKED:
                blocks.end_stream(chip, core, now)
    return now


def _start_in_turn(chip: Chip, core: CoreState, pipe: PipeState, action: Action, now: int) -> int:
    """Start work that uses the unit flag, once it is known when each of its bits flips."""
    values, at, bits = chip.values, action.handshake, core.l0c
    if handshakes.must_wait(bits.full, values, at):
        return _BLOCKED
    duration = values[AMOUNT] * action.per_unit
    start = max(now + action.overhead, unit_flag.earliest_start(bits, values, at, duration))
    leaves = max(now, unit_flag.last_flip(bits, values, at))  # no sooner, or the scalar unit would resume in the past
    if action.step == Step.TRANSFER:
        unit_flag.begin_draining(bits, values, at, _count_bytes(chip, action))
        gm.begin(chip.memory, pipe.transfer, action, values, now)
        pipe.transfer.now = start  # the stall counts as busy, as in the vendor's profile
        agenda.add(chip.agenda, start, pipe.number)
    else:
        _work(pipe, action, start - action.overhead, duration)
        count, first_done = handshakes.fractal_count(values, at), start + action.latency
        unit_flag.flip(bits, values, at, 0, count, first_done, first_done + duration)
        core.woken |= 1 << MATRIX | 1 << FIXPIPE
    return leaves


def _count_bytes(chip: Chip, action: Action) -> int:
    size = gm.count_bytes(chip.memory, action, chip.values)
    chip.moved[2 * action.tensor + action.writes] += size
    return size


def _is_filling_l1(transfer: gm.Transfer, now: int) -> bool:
    return transfer.left > 0 and transfer.fills_l1 and transfer.started <= now


def _work(pipe: PipeState, action: Action, now: int, duration: int) -> None:
    if duration > 0:
        free = now + action.overhead + duration
        _occupy(pipe, now, free, free + action.latency)


def _occupy(pipe: PipeState, start: int, free: int, complete: int) -> None:
    """A pipe is busy while any of its instructions has started and is not complete."""
    pipe.free = free
    if complete > pipe.done:
        pipe.busy += complete - max(start, pipe.done)
        pipe.done = complete


def _drained(core: CoreState, now: int) -> int:
    """When all queued pipes are idle; `_BLOCKED` if that is not known yet."""
    for index in range(PIPES_PER_CORE):
        pipe = core.pipes[index]
        if index != SCALAR and not _is_idle(pipe):
            return _BLOCKED
        now = max(now, pipe.free, pipe.done)
    return now


def _begin_transfer(chip: Chip, pipe: PipeState, action: Action, now: int) -> None:
    gm.begin(chip.memory, pipe.transfer, action, chip.values, now)
    agenda.add(chip.agenda, pipe.transfer.now, pipe.number)


def _access_element(chip: Chip, core: CoreState, pipe: PipeState, action: Action, now: int) -> None:
    """A scalar load or store that misses the data cache stalls the core while the whole line comes."""
    base = chip.memory.bases[action.tensor]
    line = (base + chip.values[ADDRESS]) // chip.cache_line
    slots = len(core.cached_lines)
    slot = (line + line // slots + line // (slots * slots)) % slots  # folded, as the real cache has several ways
    if core.cached_lines[slot] != line + 1:
        core.cached_lines[slot] = line + 1
        core.cache_in_use = True
        chip.values[ADDRESS] = line * chip.cache_line - base
        chip.values[RUN] = chip.cache_line
        chip.values[ATOMIC] = action.writes
        _begin_transfer(chip, pipe, action, now)
