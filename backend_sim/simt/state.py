"""The records that threads run on, and the codes in them."""

from backend_sim.engine.state import Core, Machine, Pool
from backend_sim.native import I64, U8, Record
from backend_sim.simt.news import News
from isa_spec.simt import WARP

ROW = 8 * WARP
"""Bytes in a row: a register's 64-bit value in each lane. Floats of any width are float32 bits."""
ALL_LANES = (1 << WARP) - 1
NEVER = 1 << 62
WEIGHT = 4
"""A warp's instruction counts as this many against the instruction budget, and in the size of a sample."""
SUBTICKS = 16
"""The times of arithmetic are in this many parts of a cycle."""


class Kind:
    """Of a micro-op. Those from `LOAD` on may add to the trace."""

    LANES, SKIP, JUMP, BRANCH_ZERO, BRANCH_NONZERO, SHUFFLE, BALLOT, REDUCE, PRINT = range(9)
    LOAD, STORE, ATOMIC, PREFETCH, LOAD_STACK, STORE_STACK, ROUTINE_STACK = range(9, 16)
    BARRIER, WARP_BARRIER, GRID_BARRIER, FENCE, INVALIDATE, SLEEP, END = range(16, 23)


class Number:
    """How atomics and reductions read their operands."""

    I32, U32, I64, U64, F16, BF16, F32 = range(7)


class How:
    ADD, SUB, MIN, MAX, AND, OR, XOR, INC, DEC, EXCH, CAS = range(11)


class Shuffle:
    IDX, UP, DOWN, XOR = range(4)


class Hint:
    CACHED, L2_ONLY, DIRECT = range(3)


class Stop:
    """Why `warps.run` returned. Those from `OUT_OF_BOUNDS` on are fatal."""

    DONE, GO_ON, PAUSE, HOST_LANES, PRINT, YIELD, STUCK = range(7)
    OUT_OF_BOUNDS, MISALIGNED, READ_ONLY, PARTIAL_BARRIER, OTHER_BARRIER, STRANDED, HUNG = range(7, 14)


class State:
    """Of a warp."""

    RUNS, AT_BARRIER, AT_GRID_BARRIER, ENDED = range(4)


class Op(Record):
    kind: int
    line: int
    """The number of its `function.Line`."""
    counts: int
    """1, or 0 if it only completes the instruction of a neighbour."""
    result: int
    """A row, like the operands. Rows below `Routine.shared_rows` are the same for all warps."""
    a: int
    b: int
    c: int
    when: int
    """The row of an access's predicate; -1 if it has none."""
    kernel: int
    how: int
    """A `How`, a `Shuffle` or a `Hint`; of a barrier, its id; of a fence, whether it spans the device."""
    number: int
    target: int
    """Of a jump. Also a shuffle's width, a barrier's threads, and the size of a slot in the stack."""
    place: int
    offset: int
    size: int
    is_signed: bool
    is_atomic: bool
    selects: bool
    gives_result: bool
    moves_data: bool
    """False where an estimate needs only the addresses."""
    polls: bool
    issue: int
    """How long it holds the core's arithmetic units."""
    delay: int
    """How long until its own warp can go on."""
    reads: int
    """A bit for each register, modulo 64, that it reads."""
    sets: int


class Routine(Record):
    """A function, decoded for one call of it."""

    ops: tuple[Op, ...]
    shared_rows: int
    own_rows: int
    first_register: int
    """The rows from this one on are a warp's registers."""
    parameters: I64
    """Pairs: the position of an operand of the call, and its row."""
    threads: int
    stack_bytes: int
    poisons: bool
    cache_lines: int
    poll_nanoseconds: int
    surveys_few: bool
    """No warp steers another, so a few of them show how long all run."""


class Place(Record):
    """A tensor or a buffer, as one core sees it."""

    host: int
    size: int
    is_writable: bool
    tensor: int
    """Its position among the tensors; -1 in UB."""
    address: int
    """In UB."""
    region: int
    tracked: int
    """Its address among the bytes that have tags, or -1."""
    first_tag: int
    """What its bytes are tagged if threads are the first to use it."""
    history: int
    """The host address of the record of accesses to its storage; 0 if they cannot race."""
    history_bytes: int
    """The size of each of that record's planes."""
    history_offset: int
    granule_shift: int
    is_read: bool
    """Whether the history has more than its plane of stores."""
    meets_pipes: bool
    """Other instructions of a stream touch it too."""
    low: int
    high: int


class Warp(Record):
    number: int
    first_row: int
    lanes: int
    """Those that exist."""
    pc: int
    mask: int
    state: int
    parked: int
    """How many groups of lanes wait further on in the text."""
    rejoin: int
    """Where the nearest of them waits."""
    executed: int
    rest: int
    """Rounds for which it sleeps."""
    issue: int
    delay: int
    """Of the arithmetic since its last event."""
    pending: int
    """The registers that loads have yet to fill."""
    link: int
    """The word of the trace that is to say where its next events are."""
    synced: int
    """Of its last barrier or exchange among lanes."""
    met: int
    """When it last left a barrier."""
    acquired: int
    """When it last could have heard of a fence."""
    news: int
    digest: int
    digest_version: int
    digest_age: int
    stuck_version: int
    """While this is the launch's version, the warp only goes round in a circle."""


class Launch(Record):
    """What all the calls of one launch share."""

    checking: bool
    timing: bool
    surveying: bool
    cuts_short: bool
    """Warps end when they have run their share of the core's budget."""
    takes_turns: bool
    streams: int
    trace: Pool
    calls: Pool
    """For each call: its stream, and where its header is in `trace`."""
    executions: I64
    """By line: how many warps ran it."""
    active_lanes: I64
    version: int
    """Counts the changes to memory."""
    clock: int
    """Ticks at each event that may order accesses."""
    grid_arrivals: int
    grid_generation: int
    grid_time: int
    released: I64
    """For each of `order`'s sources: the time up to which fences have released it. Empty if there can be none."""
    warps_per_stream: int
    news: News
    news_by_stream: I64
    """What the warps of a stream's last call knew."""
    ended_calls: I64
    """A ring for each core."""
    ended_counts: I64
    reports: Pool
    last_report: I64
    seen: I64
    """Scratch whose words count only by how far they are above the stamp."""
    tallies: I64
    stamp: int


class Frame(Record):
    """One call, on one core."""

    entry: int
    """The address of `warps.run`, which must be the first field."""
    launch: Launch
    routine: Routine
    machine: Machine
    core: Core
    site: int
    sub_block: int
    vector_cores: int
    stream: int
    warps: tuple[Warp, ...]
    places: tuple[Place, ...]
    rows: I64
    base: int
    """The host address of `rows`."""
    undefined: I64
    """For each row: the lanes whose value is undefined, and above them its tag."""
    parked_pcs: I64
    parked_masks: I64
    arrivals: I64
    """For each barrier: the warps that wait there."""
    stack: U8
    stack_tags: U8
    arguments: I64
    """For a kernel."""
    packet: I64
    running: bool
    turn: int
    first_turn: int
    has_polled: bool
    executed: int
    reported: int
    """The weight of the instructions that the machine's `visits` has of this call."""
    fuel: int
    stop: int
    op: int
    """With the fields below, what the host is asked about."""
    warp: int
    lane: int
    value: int
    grid_generation: int
    started: int
    barrier_time: int
    """Of the last barrier for all its warps."""
    follows: I64
    """The last call of each core that is before this one."""
    followed: int
    """How many words of those are in use."""
    invalidated: int
    cached_lines: I64
    cached_at: I64


def row_of(frame: Frame, warp: Warp, row: int) -> int:
    return row + warp.first_row if row >= frame.routine.shared_rows else row


def row_address(frame: Frame, warp: Warp, row: int) -> int:
    return frame.base + ROW * row_of(frame, warp, row)


def tick(launch: Launch) -> int:
    launch.clock += 1
    return launch.clock
