"""Runs one call: the warps of a block take turns, each until it ends, waits or may be polling.

Where a warp's lanes part, those earliest in the text go first and the rest are parked. A loop that waits for a
parked lane therefore never ends, as on the chip. A warp whose registers come round again while memory stands still
is stuck, and so is a block that has no other kind of warp to run.
"""

from backend_sim.engine.chance import roll
from backend_sim.engine.codes import POISON, Packet
from backend_sim.engine.words import clear_words, fill_bytes
from backend_sim.native import native
from backend_sim.native.intrinsics import HASH_FACTOR, call_pointer, ctz, load, memset, popcount, wrap
from backend_sim.simt import barriers, events, exchange, memory, order, races, undefined
from backend_sim.simt.events import Event
from backend_sim.simt.lanes import MASK, RESULT
from backend_sim.simt.rows import fill_row, nonzero_lanes
from backend_sim.simt.state import (
    ALL_LANES,
    NEVER,
    ROW,
    WEIGHT,
    Frame,
    Kind,
    Op,
    State,
    Stop,
    Warp,
    row_address,
    row_of,
    tick,
)
from isa_spec.simt import WARP

_FUEL = 1_000_000
"""Instructions between two chances for the host to hear Ctrl-C."""
_TRIPS_PER_TURN = 256
_SURVEYED_WARPS = 3
_LONGEST_REST = 64


@native
def run(frame: Frame, operands: int) -> int:
    """Start a call whose operands are at this host address, or go on with it. Returns a `Stop`."""
    launch = frame.launch
    frame.stop = Stop.GO_ON
    if not frame.running:
        if launch.timing and (launch.trace.lacks(events.ROOM) or launch.calls.lacks(2)):
            frame.stop = Stop.PAUSE
            return frame.stop
        _start(frame, operands)
    frame.fuel = _FUEL
    tick(launch)
    while frame.stop == Stop.GO_ON:
        frame.stop = _round(frame)
    _report_work(frame)
    if frame.stop == Stop.DONE:
        if launch.checking and not races.publish(frame):
            frame.stop = Stop.PAUSE
        else:
            _finish(frame)
    return frame.stop


def _start(frame: Frame, operands: int) -> None:
    launch, routine = frame.launch, frame.routine
    frame.running, frame.has_polled = True, False
    frame.stream = frame.core.block * frame.vector_cores + frame.sub_block
    frame.turn = frame.executed = frame.reported = frame.grid_generation = frame.first_turn = 0
    frame.started = frame.barrier_time = frame.invalidated = tick(launch)
    launch.version += 1
    clear_words(frame.arrivals)
    for pair in range(0, len(routine.parameters), 2):
        fill_row(frame.base + ROW * routine.parameters[pair + 1], load(operands + 8 * routine.parameters[pair], 8))
    for number in range(len(frame.warps)):
        _start_warp(frame, frame.warps[number])
    fill_bytes(frame.stack, 0, len(frame.stack), POISON)
    if launch.timing:
        events.begin_call(frame)
    if launch.checking:
        for word in range(Packet.OPERANDS):
            frame.packet[word] = load(operands + 8 * (word - Packet.OPERANDS), 8)
        fill_bytes(frame.stack_tags, 0, len(frame.stack_tags), undefined.UNNAMED)
        undefined.claim_buffers(frame)
        memory.forget_extents(frame)
        order.begin_call(frame)


def _start_warp(frame: Frame, warp: Warp) -> None:
    routine = frame.routine
    warp.pc = warp.parked = warp.executed = warp.rest = warp.issue = warp.delay = warp.pending = 0
    warp.mask, warp.rejoin, warp.state = warp.lanes, NEVER, State.RUNS
    if routine.surveys_few and not _is_surveyed(frame, warp.number):
        warp.state = State.ENDED
    if routine.poisons:
        first, end = (
            row_of(frame, warp, routine.first_register),
            warp.first_row + routine.shared_rows + routine.own_rows,
        )
        memset(frame.base + ROW * first, POISON, ROW * (end - first))
        for row in range(first, end):
            frame.undefined[row] = ALL_LANES | undefined.UNNAMED << WARP


def _is_surveyed(frame: Frame, number: int) -> bool:
    """The middle warp of each third."""
    return (
        len(frame.warps) <= _SURVEYED_WARPS
        or (number * _SURVEYED_WARPS + len(frame.warps) // 2) % len(frame.warps) < _SURVEYED_WARPS
    )


def _report_work(frame: Frame) -> None:
    """An estimate must learn that a call is long before it ends."""
    count = WEIGHT * frame.executed
    if frame.routine.surveys_few:
        count = count * len(frame.warps) // min(_SURVEYED_WARPS, len(frame.warps))
    frame.machine.visits[len(frame.machine.visits) - 1] += count - frame.reported
    frame.reported = count


def _finish(frame: Frame) -> None:
    frame.running = False
    if frame.launch.checking:
        order.end_call(frame)
    frame.launch.version += 1
    frame.core.executed += frame.reported
    frame.machine.fuel -= frame.reported


def _round(frame: Frame) -> int:
    """Give each warp that can run a turn."""
    launch, count = frame.launch, len(frame.warps)
    barriers.leave_grid_barrier(frame)
    if frame.turn == 0 and frame.first_turn == 0 and frame.machine.random != 0:
        frame.first_turn = 1 + roll(frame.machine, count)
    while frame.turn < count:
        warp = frame.warps[frame.turn if frame.first_turn == 0 else (frame.first_turn + count - frame.turn) % count]
        if warp.state == State.RUNS and warp.rest > 0:
            warp.rest -= 1
            frame.has_polled = True
        elif warp.state == State.RUNS:
            stop = _turn(frame, warp)
            if stop != Stop.YIELD:
                return stop
        frame.turn += 1
    frame.turn = frame.first_turn = 0
    ended, waiting, stuck = 0, 0, 0
    for number in range(count):
        warp = frame.warps[number]
        ended += int(warp.state == State.ENDED)
        waiting += int(warp.state in (State.AT_BARRIER, State.AT_GRID_BARRIER))
        stuck += int(warp.state == State.RUNS and warp.stuck_version == launch.version)
    if ended == count or (ended + waiting == count and launch.cuts_short):
        return Stop.DONE if ended == count else _end_waiting(frame)
    if ended + waiting + stuck == count and not 0 < frame.grid_generation <= launch.grid_generation:
        return Stop.STUCK if stuck > 0 or frame.grid_generation > 0 else Stop.STRANDED
    has_polled, frame.has_polled = frame.has_polled, False
    return Stop.YIELD if has_polled and launch.takes_turns else Stop.GO_ON


def _end_waiting(frame: Frame) -> int:
    """In a sample, the warps that a barrier waits for may have been cut short."""
    for number in range(len(frame.warps)):
        warp = frame.warps[number]
        if warp.state != State.ENDED:
            warp.state, warp.pc = State.RUNS, len(frame.routine.ops) - 1
    return Stop.GO_ON


def _turn(frame: Frame, warp: Warp) -> int:
    launch = frame.launch
    if launch.timing:
        if launch.trace.lacks(2 * events.ROOM):
            return Stop.PAUSE
        events.resume(launch, warp)
    before = warp.executed
    stop = _execute(frame, warp)
    frame.warp = warp.number
    frame.executed += warp.executed - before
    frame.fuel -= warp.executed - before
    if launch.timing and warp.state != State.ENDED:
        events.suspend(launch, warp)
    if stop == Stop.YIELD and warp.state == State.RUNS:
        if not launch.cuts_short and WEIGHT * frame.executed > frame.core.budget:
            return Stop.HUNG
        if frame.fuel < 0:
            frame.turn += 1
            return Stop.PAUSE
    return stop


def _execute(frame: Frame, warp: Warp) -> int:
    launch, ops, trips = frame.launch, frame.routine.ops, 0
    while True:
        if warp.pc >= warp.rejoin:
            _rejoin(frame, warp)
        op, mask = ops[warp.pc], warp.mask
        if launch.timing:
            if op.kind >= Kind.LOAD and launch.trace.lacks(2 * events.ROOM):
                return Stop.PAUSE
            if op.reads & warp.pending != 0:
                events.wait_for_loads(launch, warp, op)
            warp.issue += op.issue
            warp.delay += op.delay
            launch.executions[op.line] += op.counts
            launch.active_lanes[op.line] += op.counts * popcount(mask)
        frame.op = warp.pc
        warp.pc += 1
        warp.executed += op.counts
        stop = Stop.GO_ON
        if op.kind == Kind.LANES:
            stop = _compute(frame, warp, op, mask)
        elif Kind.JUMP <= op.kind <= Kind.BRANCH_NONZERO:
            if _branch(frame, warp, op, mask):
                trips += 1
                if launch.cuts_short and WEIGHT * warp.executed * len(frame.warps) > frame.core.budget:
                    warp.pc, warp.parked, warp.rejoin = len(ops) - 1, 0, NEVER
                elif trips == _TRIPS_PER_TURN:
                    return _pass_turn(frame, warp)
        elif Kind.LOAD <= op.kind <= Kind.PREFETCH:
            stop = memory.access(frame, warp, op, mask)
            if op.polls and stop == Stop.GO_ON:
                frame.has_polled = frame.has_polled or frame.places[op.place].tensor >= 0
                return _pass_turn(frame, warp)
        elif op.kind != Kind.SKIP:
            stop = _other(frame, warp, op, mask)
        if stop != Stop.GO_ON:
            return stop


def _compute(frame: Frame, warp: Warp, op: Op, mask: int) -> int:
    if frame.launch.checking:
        undefined.through_arithmetic(frame, warp, op, mask)
    if op.kernel == 0:
        return Stop.HOST_LANES
    arguments, result, a = frame.arguments, row_address(frame, warp, op.result), row_address(frame, warp, op.a)
    b, c = row_address(frame, warp, op.b), row_address(frame, warp, op.c)
    arguments[MASK], arguments[RESULT], arguments[1], arguments[2], arguments[3] = mask, result, a, b, c
    call_pointer(op.kernel, arguments, 0)
    return Stop.GO_ON


def _branch(frame: Frame, warp: Warp, op: Op, mask: int) -> bool:
    """Returns whether the warp went back."""
    taken = mask
    if op.kind != Kind.JUMP:
        nonzero = nonzero_lanes(row_address(frame, warp, op.a))
        taken &= nonzero if op.kind == Kind.BRANCH_NONZERO else ~nonzero
    if taken == 0:
        return False
    goes_back = op.target < warp.pc
    if taken != mask:
        _park(frame, warp, warp.pc if goes_back else op.target, mask & ~taken if goes_back else taken)
        warp.mask = taken if goes_back else mask & ~taken
    if taken == mask or goes_back:
        warp.pc = op.target
    return goes_back


def _park(frame: Frame, warp: Warp, pc: int, mask: int) -> None:
    """The groups are kept in order, the earliest last."""
    pcs, masks, bottom = frame.parked_pcs, frame.parked_masks, warp.number * WARP
    at = bottom + warp.parked
    while at > bottom and pcs[at - 1] < pc:
        at -= 1
    if at > bottom and pcs[at - 1] == pc:
        masks[at - 1] |= mask
        return
    for moved in range(bottom + warp.parked, at, -1):
        pcs[moved], masks[moved] = pcs[moved - 1], masks[moved - 1]
    pcs[at], masks[at] = pc, mask
    warp.parked += 1
    warp.rejoin = pcs[bottom + warp.parked - 1]


def _rejoin(frame: Frame, warp: Warp) -> None:
    """The running lanes have reached parked ones, or have jumped past them."""
    _park(frame, warp, warp.pc, warp.mask)
    warp.parked -= 1
    top = warp.number * WARP + warp.parked
    warp.pc, warp.mask = frame.parked_pcs[top], frame.parked_masks[top]
    warp.rejoin = frame.parked_pcs[top - 1] if warp.parked > 0 else NEVER


def _pass_turn(frame: Frame, warp: Warp) -> int:
    """Look for a cycle in the warp's state, by comparing it with one that is renewed ever more rarely."""
    version, routine = frame.launch.version, frame.routine
    if warp.digest_version != version:
        warp.digest_version, warp.digest_age = version, 0
    elif warp.stuck_version != version:
        digest, first = warp.pc << WARP | warp.mask, row_address(frame, warp, routine.shared_rows)
        for word in range(first, first + ROW * routine.own_rows, 8):
            digest = wrap((digest ^ load(word, 8)) * HASH_FACTOR)
            digest ^= digest >> 32 & ALL_LANES
        for byte in range(warp.number * WARP * routine.stack_bytes, (warp.number + 1) * WARP * routine.stack_bytes):
            digest = wrap((digest ^ frame.stack[byte]) * HASH_FACTOR)
        if warp.digest_age > 0 and digest == warp.digest:
            warp.stuck_version = version
        if warp.digest_age & warp.digest_age - 1 == 0:
            warp.digest = digest
        warp.digest_age += 1
    return Stop.YIELD


def _other(frame: Frame, warp: Warp, op: Op, mask: int) -> int:
    launch = frame.launch
    match op.kind:
        case Kind.LOAD_STACK | Kind.STORE_STACK:
            return memory.access_stack(frame, warp, op, mask)
        case Kind.BARRIER | Kind.GRID_BARRIER:
            return barriers.arrive(frame, warp, op)
        case Kind.PRINT:
            return Stop.PRINT
        case Kind.SHUFFLE:
            exchange.shuffle(frame, warp, op, mask)
        case Kind.BALLOT:
            exchange.ballot(frame, warp, op, mask)
        case Kind.REDUCE:
            exchange.reduce(frame, warp, op, mask)
        case Kind.ROUTINE_STACK:
            if launch.timing:
                memory.spill_routine(frame, warp, op)
        case Kind.FENCE:
            if launch.checking:
                order.fence(frame, warp, op.how != 0)
            if launch.timing and op.how != 0:
                events.begin(launch, warp, Event.FENCE, op.line)
        case Kind.INVALIDATE:
            frame.invalidated = tick(launch)
            if launch.timing:
                events.begin(launch, warp, Event.INVALIDATE, op.line)
        case Kind.SLEEP:
            nanoseconds = min(max(load(row_address(frame, warp, op.a) + 8 * ctz(mask), 8), 0), 1 << 30)
            warp.rest = 0 if launch.surveying else min(nanoseconds // frame.routine.poll_nanoseconds, _LONGEST_REST)
            if launch.timing:
                events.append(launch, events.begin(launch, warp, Event.SLEEP, op.line), nanoseconds)
            return Stop.YIELD if warp.rest > 0 else Stop.GO_ON
        case Kind.END:
            warp.state = State.ENDED
            if launch.timing:
                events.begin(launch, warp, Event.END, 0)
            return Stop.YIELD
    if op.kind <= Kind.REDUCE or op.kind == Kind.WARP_BARRIER:
        warp.synced = tick(launch)
    return Stop.GO_ON
