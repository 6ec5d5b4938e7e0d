"""Everything that changes while a launch runs."""

from backend_sim.native import I64, U8, Record


class Pool(Record):
    """Words that the host adds to on request."""

    words: I64
    used: int
    wanted: int
    free: int
    """For a pool of equal nodes: the first of those given back, each of which holds the next. 0 is none."""

    def lacks(self, count: int) -> bool:
        """Whether `count` more words would not fit. If so, the caller returns `Status.PAUSE` and tries again."""
        if self.used + count <= len(self.words):
            return False
        self.wanted = self.used + count
        return True

    def take(self, size: int) -> int:
        node = self.free
        if node != 0:
            self.free = self.words[node]
            return node
        self.used += size
        return self.used - size

    def give_back(self, node: int) -> None:
        self.words[node] = self.free
        self.free = node


class Core(Record):
    """A cube or vector core. The blocks that it runs in turn each find it as if new."""

    code: I64
    registers: I64
    initial: I64
    """What the first slots of `registers` hold when a block starts. Slot 0 is the block's index."""
    memories: I64
    """The host address and the length of each on-chip memory."""
    is_cube: bool
    team: int
    """Which of the blocks that are resident together it belongs to."""
    block: int
    pc: int
    ended: bool
    """Whether its scalar program has. Its pipes may still be busy."""
    stepping: bool
    executed: int
    budget: int
    """The most instructions that it may execute for a block."""
    executed_by_wave: I64
    cycles: int
    trace: Pool
    stream_ends: I64
    """Where each block's events end in `trace`."""

    issued: int
    queues: I64
    """A ring of packets for each pipe."""
    heads: I64
    lengths: I64
    queued: int
    interrupted: int
    """1 more than the pipe whose first packet returned to the host midway, or 0."""
    eagerness: I64
    """Under a seeded schedule: how often in four each pipe runs before it has to."""

    raised: I64
    """For each event: the sets that no wait has consumed."""
    unmatched: I64
    """For each event: sets less waits, as issued."""
    last_set: I64
    """For each event: the site that last issued a set."""
    signals: I64
    """For each queue of cross-core signals: its length, first node and last node."""
    filled_by: I64
    """For each fractal of L0C: 1 more than the site that set its full bit, or 0 while that is clear."""

    atomic_slot: int
    leaves_atomic_on: bool
    agent: int
    """Its first component in every vector clock."""
    clocks: I64
    """For each pipe: what is complete before its next instruction starts."""
    flag_clocks: I64
    consumed: I64
    """For each event: the stamp of the last wait."""
    news: int
    """A bit for each pipe that has not been told all that the scalar pipe knows."""
    snapshots: I64
    """For each place in `queues`: whether a clock follows, and what the scalar pipe knew at that issue."""
    flushed: int
    """The stamp of the last flush of the scalar cache."""
    places: I64
    """For each region: its address among the bytes that checks track, or -1."""
    first_tracked: int
    end_tracked: int
    """Where its on-chip memories lie among those bytes."""
    touched: U8
    """For each region: whether this block has used it."""
    last_work: I64
    """For each pipe: the stamp of its latest work."""
    windows: I64
    """For each watched barrier or wait: the work that it last put in order."""


class Checks(Record):
    """The state of `backend_sim.checks`."""

    width: int
    """Components in a vector clock."""
    strict_flags: bool
    reports: Pool
    last_report: I64
    """For each site: its latest report."""
    combs: Pool
    regions: I64
    """For each region, a `RegionInfo`."""

    accesses: Pool
    pages: I64
    """For each page of tracked bytes: its latest access, or 0."""
    rivals: Pool
    """Unordered stores to the same bytes, to be judged once it is known whether the later changed anything."""

    blocks_conflict: bool

    summary: U8
    tags: U8
    spoilers: I64
    """For each site: the start and end of the tracked bytes of GM among which it left some undefined."""
    operands: I64
    """Room for the operands of a kernel that runs on tags."""

    verdicts: U8
    """For each watched barrier or wait: what is known of its use."""
    doubtful: Pool
    """The watched ones that have run and have yet to order anything."""


class Machine(Record):
    cores: tuple[Core, ...]
    """Team by team: the cube core, if there is one, and then the vector cores."""
    team_size: int
    blocks: int
    order: I64
    """The blocks in the order to run them, or nothing for ascending order."""
    started: int
    """How many blocks have."""
    wave: int
    resident: int
    """How many of `cores` have a block now."""
    turn: int
    idle_turns: int
    queue_depth: int
    packet_size: int
    signal_nodes: Pool
    visits: I64
    """For the last site of each basic block: the instructions executed in it. After them, those of threads."""
    fuel: int
    """Roughly, the instructions left until the next pause."""
    random: int
    """The state of a seeded schedule's generator; 0 for the plain schedule."""
    site: int
    """The scalar instruction that the host is asked about."""
    skipped: U8
    """Empty, or for each site: whether to leave its values uncomputed."""
    checking: bool
    checks: Checks
