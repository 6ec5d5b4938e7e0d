"""A warp's loads, stores and atomics."""

from backend_sim.native.intrinsics import address_of, ctz, load, load_signed, popcount, store
from backend_sim.simt import events, order, races, undefined
from backend_sim.simt.events import LINE_SHIFT, Event, Field
from backend_sim.simt.exchange import broadcast
from backend_sim.simt.numbers import combine, rounded, to_memory, to_row
from backend_sim.simt.rows import aligned_lanes, lanes_on_ramp, lanes_within, load_words, nonzero_lanes, store_words
from backend_sim.simt.state import (
    ALL_LANES,
    NEVER,
    Frame,
    How,
    Kind,
    Number,
    Op,
    Place,
    Stop,
    Warp,
    row_address,
    row_of,
)
from isa_spec.simt import WARP

_STACK_WORD_SHIFT = 2


def _extent(row: int, mask: int) -> tuple[int, int]:
    low, high = NEVER, -NEVER
    while mask != 0:
        offset = load(row + 8 * ctz(mask), 8)
        mask &= mask - 1
        low, high = min(low, offset), max(high, offset)
    return low, high


def _are_valid(row: int, mask: int, offset: int, size: int, limit: int, address: int) -> bool:
    valid = lanes_within(row, -offset, limit - size) & aligned_lanes(row, address + offset, size - 1)
    return limit >= size and mask & ~valid == 0


def _fault(frame: Frame, row: int, mask: int, offset: int, size: int, limit: int, address: int) -> int:
    """Find the first lane at fault."""
    while mask != 0:
        frame.lane = ctz(mask)
        mask &= mask - 1
        frame.value = load(row + 8 * frame.lane, 8) + offset
        if not 0 <= frame.value <= limit - size:
            return Stop.OUT_OF_BOUNDS
        if (address + frame.value) & size - 1 != 0:
            return Stop.MISALIGNED
    return Stop.READ_ONLY


def access(frame: Frame, warp: Warp, op: Op, mask: int) -> int:
    launch, place, row, size = frame.launch, frame.places[op.place], row_address(frame, warp, op.a), op.size
    passed_over = mask & ~nonzero_lanes(row_address(frame, warp, op.when)) if op.when >= 0 else 0
    mask &= ~passed_over
    if mask != 0:
        is_refused = op.moves_data and not place.is_writable and op.kind in (Kind.STORE, Kind.ATOMIC)
        if is_refused or not _are_valid(row, mask, op.offset, size, place.size, place.address):
            return _fault(frame, row, mask, op.offset, size, place.size, place.address)
        is_dense = op.kind != Kind.ATOMIC and mask == ALL_LANES and lanes_on_ramp(row, load(row, 8), size) == ALL_LANES
        if launch.timing and place.tensor >= 0:
            _trace_gm(frame, warp, op, place, mask)
        elif launch.timing and (op.kind == Kind.ATOMIC or not is_dense):
            _trace_ub(frame, warp, op, place, mask)
        if launch.checking and op.kind != Kind.PREFETCH and (place.tracked >= 0 or op.gives_result):
            _check(frame, warp, op, place, mask, is_dense)
        if op.moves_data and is_dense and size == 4 and op.kind == Kind.LOAD:
            load_words(row_address(frame, warp, op.result), place.host + op.offset + load(row, 8), op.is_signed)
        elif op.moves_data and is_dense and size == 4 and op.kind == Kind.STORE:
            launch.version += 1
            store_words(row_address(frame, warp, op.b), place.host + op.offset + load(row, 8))
        elif op.moves_data:
            _move(frame, warp, op, place.host + op.offset, mask)
    if passed_over != 0 and op.gives_result:
        broadcast(row_address(frame, warp, op.result), passed_over, 0)
        undefined.mark(frame, row_of(frame, warp, op.result), passed_over, 0, 0)
    return Stop.GO_ON


def _check(frame: Frame, warp: Warp, op: Op, place: Place, mask: int, is_dense: bool) -> None:
    row = row_address(frame, warp, op.a)
    low, high = (load(row, 8), load(row + 8 * (WARP - 1), 8)) if is_dense else _extent(row, mask)
    low, high = low + op.offset, high + op.offset + op.size
    if place.history != 0:
        races.check(frame, warp, op, place, mask, low, high)
    held = frame.undefined[row_of(frame, warp, op.b)]
    if op.gives_result:
        undefined.through_load(frame, warp, op, place, mask, low, high)
    if op.kind != Kind.LOAD:
        undefined.through_store(frame, warp, op, place, mask, low, high, held)
    if op.is_atomic:
        order.atomic(frame, warp, op, place, mask)


def _move(frame: Frame, warp: Warp, op: Op, base: int, mask: int) -> None:
    row, values = row_address(frame, warp, op.a), row_address(frame, warp, op.b)
    if op.kind == Kind.LOAD:
        _load(row_address(frame, warp, op.result), base, row, mask, op.size, op.is_signed)
    elif op.kind == Kind.STORE:
        frame.launch.version += 1
        while mask != 0:
            lane = ctz(mask)
            mask &= mask - 1
            store(base + load(row + 8 * lane, 8), op.size, load(values + 8 * lane, 8))
    elif op.kind == Kind.ATOMIC and op.how == How.ADD and op.number <= Number.U32 and not op.gives_result:
        frame.launch.version += 1
        _add_words(base, row, values, mask)
    elif op.kind == Kind.ATOMIC:
        _update(frame, warp, op, base, mask)


def _add_words(base: int, row: int, values: int, mask: int) -> None:
    for lane in range(WARP):
        if mask >> lane & 1 != 0:
            address = base + load(row + 8 * lane, 8)
            store(address, 4, load(address, 4) + load(values + 8 * lane, 4))


def _load(result: int, base: int, row: int, mask: int, size: int, is_signed: bool) -> None:
    while mask != 0:
        lane = ctz(mask)
        mask &= mask - 1
        address = base + load(row + 8 * lane, 8)
        store(result + 8 * lane, 8, load_signed(address, size) if is_signed else load(address, size))


def _update(frame: Frame, warp: Warp, op: Op, base: int, mask: int) -> None:
    row, values, number = row_address(frame, warp, op.a), row_address(frame, warp, op.b), op.number
    expected, result = row_address(frame, warp, op.c), row_address(frame, warp, op.result)
    while mask != 0:
        lane = ctz(mask)
        mask &= mask - 1
        address = base + load(row + 8 * lane, 8)
        bits, value = load(address, op.size), rounded(number, load(values + 8 * lane, 8))
        old = to_row(number, bits)
        new = combine(op.how, number, old, value, rounded(number, load(expected + 8 * lane, 8)))
        store(address, op.size, to_memory(number, new))
        frame.launch.version += int(load(address, op.size) != bits)
        if op.gives_result:
            store(result + 8 * lane, 8, old)


def _trace_gm(frame: Frame, warp: Warp, op: Op, place: Place, mask: int) -> None:
    launch, event = frame.launch, op.kind - Kind.LOAD
    if op.kind == Kind.ATOMIC:
        event = Event.ATOMIC if op.gives_result or op.size == 8 else Event.REDUCTION
    else:
        event = (Event.PREFETCH if op.kind == Kind.PREFETCH else event) | op.how << Field.DETAIL
    event |= ctz(op.size) << Field.SIZE_SHIFT | int(op.gives_result) << Field.RESULT | place.tensor << Field.TENSOR
    at = events.begin(launch, warp, event, op.line)
    if event & 31 == Event.REDUCTION:
        events.add_updates(launch, at, row_address(frame, warp, op.a), op.offset, mask)
    else:
        events.add_units(launch, at, row_address(frame, warp, op.a), op.offset, mask, LINE_SHIFT)
    warp.pending |= op.sets


def _trace_ub(frame: Frame, warp: Warp, op: Op, place: Place, mask: int) -> None:
    """An access that no bank holds up is only so much arithmetic."""
    is_plain, row = op.kind != Kind.ATOMIC, row_address(frame, warp, op.a)
    passes = events.bank_passes(frame.launch, row, place.address + op.offset, mask, is_plain)
    if passes > 1 or not is_plain:
        event = (Event.UB if is_plain else Event.UB_ATOMIC) | passes << Field.DETAIL
        warp.delay -= op.delay
        events.begin(frame.launch, warp, event | int(op.gives_result) << Field.RESULT, op.line)


def access_stack(frame: Frame, warp: Warp, op: Op, mask: int) -> int:
    """The stacks of a warp's threads are interleaved, so that one word of all of them is one line."""
    launch, row, size, loads = frame.launch, row_address(frame, warp, op.a), op.size, op.kind == Kind.LOAD_STACK
    if not _are_valid(row, mask, 0, size, op.target, op.offset):
        return _fault(frame, row, mask, 0, size, op.target, op.offset)
    if launch.timing:
        at = events.begin(launch, warp, Event.LOAD_STACK if loads else Event.STORE_STACK, op.line)
        events.add_units(launch, at, row, op.offset, mask, _STACK_WORD_SHIFT)
        warp.pending |= op.sets
    data = row_of(frame, warp, op.result if loads else op.b)
    rest, held, spoilt, worst = mask if op.moves_data else 0, frame.undefined[data], 0, 0
    while rest != 0:
        lane = ctz(rest)
        rest &= rest - 1
        start = (warp.number * WARP + lane) * frame.routine.stack_bytes + op.offset + load(row + 8 * lane, 8)
        address, element = address_of(frame.stack) + start, frame.base + 8 * (WARP * data + lane)
        if loads:
            store(element, 8, load_signed(address, size) if op.is_signed else load(address, size))
        else:
            store(address, size, load(element, 8))
        for byte in range(start, start + size if launch.checking else start):
            if not loads:
                frame.stack_tags[byte] = held >> WARP if held >> lane & 1 != 0 else 0
            elif frame.stack_tags[byte] != 0:
                spoilt, worst = spoilt | 1 << lane, max(worst, frame.stack_tags[byte])
    if loads and launch.checking:
        undefined.mark(frame, data, mask, spoilt, worst)
    return Stop.GO_ON


def spill_routine(frame: Frame, warp: Warp, op: Op) -> None:
    """A routine that lacks registers stores each word that does not fit, and loads it again."""
    launch, top = frame.launch, frame.routine.stack_bytes >> _STACK_WORD_SHIFT
    for event in range(Event.STORE_STACK, Event.LOAD_STACK - 1, -1):
        at = events.begin(launch, warp, event, op.line)
        for word in range(top - min(op.size >> _STACK_WORD_SHIFT, WARP), top):
            events.append(launch, at, word << events.Entry.NUMBER | popcount(warp.mask) << events.Entry.LANES)
    events.wait_for_loads(launch, warp, op)


def forget_extents(frame: Frame) -> None:
    for number in range(len(frame.places)):
        frame.places[number].low, frame.places[number].high = NEVER, 0
