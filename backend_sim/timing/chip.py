"""The state of the chip while a trace is timed. All times are ticks since the first launch was dispatched."""

from backend_sim.native import I64, Record, zeros
from backend_sim.timing.actions import FLAGS, MOST_COLUMNS, Action
from backend_sim.timing.agenda import Agenda
from backend_sim.timing.banks import Banks
from backend_sim.timing.gm import GlobalMemory, Port, Transfer
from backend_sim.timing.instruction_cache import CodeFetches, InstructionCache
from backend_sim.timing.l1 import L1Reads
from backend_sim.timing.log import Log
from backend_sim.timing.simd import Scheduler
from backend_sim.timing.ticks import ticks_of
from backend_sim.timing.unit_flag import FullBits
from isa_spec.machine import CROSS_COUNTER_MAX, CROSS_COUNTERS, CROSS_IDS, Core, Memory, Pipe
from isa_spec.platform import VECTOR_CORES_PER_CUBE, Platform
from isa_spec.unit_flag import L0C_FRACTAL

CUBE, VECTOR = range(2)
CORES_PER_AI_CORE = 1 + VECTOR_CORES_PER_CUBE
PIPES_PER_CORE = len(Pipe)
CROSS_MODES = 3
SIGNALS_HELD = CROSS_COUNTER_MAX + 1


class Program(Record):
    """A `FunctionTrace`, flattened."""

    actions: tuple[Action, ...]
    """By instruction index plus one, so that the event that ends a stream has the first."""
    addresses: I64
    """Where each of those lies in the code."""
    columns: int
    constants: I64
    varying: I64
    events: I64
    starts: I64
    """Where each stream starts in `events`."""


class PipeState(Record):
    number: int
    """Among the pipes of the whole chip."""
    head: int
    """How many instructions have left the queue."""
    tail: int
    """How many have entered it."""
    positions: I64
    """A ring: where each instruction's event is."""
    times: I64
    """A ring: when each instruction entered the queue, or once it has left, when it did so."""
    free: int
    """When the next instruction can start. For the scalar pipe, this is the core's clock."""
    done: int
    """When all work started so far is complete."""
    busy: int
    transfer: Transfer


class CoreState(Record):
    number: int
    kind: int
    team: int
    used: bool
    running: bool
    position: int
    """Of the next event to issue."""
    woken: int
    """A bit for each pipe that may be able to go on. The core is on the chip's `woken` stack while any is set."""
    stacked: bool
    pipes: tuple[PipeState, ...]
    port: Port
    code: InstructionCache
    l1_reads: L1Reads
    l0c: FullBits
    flags: I64
    """Sets less waits, by flag."""
    flag_times: I64
    sent: I64
    """Cross-core sets, by mode and id."""
    raised: I64
    """By id: how often the counter has gone up."""
    taken: I64
    raised_times: I64
    """A ring for each id."""
    cached_lines: I64
    """The scalar data cache, direct-mapped: one more than the number of the line in each slot."""
    cache_in_use: bool


class Rendezvous(Record):
    """Cross-core signals that count only when every member has sent one: a ring of rounds for each mode and id."""

    arrived: I64
    times: I64


class Team(Record):
    """The cores that run a block together, and then the next block of their wave."""

    first: int
    size: int
    block: int
    running: int
    finished: int
    rendezvous: Rendezvous


class Chip(Record):
    queue_depth: int
    ring_mask: int
    flag_latency: int
    cross_latency: int
    block_start: int
    has_shared_counter: bool
    claim: int
    l1_clash: int
    l1_read_loss: int
    cache_line: int
    cores: tuple[CoreState, ...]
    """For each AI Core, its cube core and then its vector cores."""
    teams: tuple[Team, ...]
    everyone: tuple[Rendezvous, ...]
    """By kind of core."""
    memory: GlobalMemory
    banks: Banks
    scheduler: Scheduler
    agenda: Agenda
    woken: I64
    woken_count: int
    values: I64
    """Scratch: the columns of the event in hand."""
    events: int
    scalar_cycle: int
    """In ticks. A replay may shorten it."""
    moved: I64
    """By tensor: the bytes read from it in this launch, and the bytes written."""
    log: Log

    programs: tuple[Program, ...]
    """Of the current launch, like the fields below; by kind of core."""
    blocks: int
    team_count: int
    vector_cores: int
    """In each block."""
    blocks_claimed: int
    blocks_done: int
    finished: int

    def __init__(self, platform: Platform) -> None:
        self.queue_depth = int(platform.value("core.queue_depth"))
        self.ring_mask = (1 << self.queue_depth.bit_length()) - 1
        self.flag_latency = ticks_of(platform, "core.flag_latency")
        self.cross_latency = ticks_of(platform, "core.cross_latency")
        self.block_start = ticks_of(platform, "launch.block")
        self.has_shared_counter = platform.has_shared_counter
        self.claim = ticks_of(platform, "launch.claim")
        self.l1_clash = ticks_of(platform, "l1.read_write_clash")
        self.l1_read_loss = ticks_of(platform, "l1.read_loss")
        self.cache_line = int(platform.value("scalar_cache.line"))
        count = platform.cube_cores * CORES_PER_AI_CORE
        fetches = {kind: CodeFetches() for kind in Core}
        self.cores = tuple(_core(platform, number, self.ring_mask + 1, fetches) for number in range(count))
        self.teams = tuple(Team(rendezvous=_rendezvous()) for _ in range(platform.vector_cores))
        self.everyone = (_rendezvous(), _rendezvous())
        self.memory = GlobalMemory(platform)
        self.banks = Banks(platform)
        self.scheduler = Scheduler()
        self.agenda = Agenda(times=zeros(count * PIPES_PER_CORE), pipes=zeros(count * PIPES_PER_CORE))
        self.woken = zeros(count)
        self.values = zeros(MOST_COLUMNS)
        self.log = Log(latest=zeros(count * PIPES_PER_CORE))


def _core(platform: Platform, number: int, ring: int, fetches: dict[Core, CodeFetches]) -> CoreState:
    kind = Core.VECTOR if number % CORES_PER_AI_CORE else Core.CUBE
    port = Port(core=number, domain=number // CORES_PER_AI_CORE * platform.domains // platform.cube_cores)
    pipes = range(number * PIPES_PER_CORE, (number + 1) * PIPES_PER_CORE)
    return CoreState(
        number=number,
        kind=CUBE if kind is Core.CUBE else VECTOR,
        pipes=[
            PipeState(number=pipe, positions=zeros(ring), times=zeros(ring), transfer=Transfer(port=port))
            for pipe in pipes
        ],
        port=port,
        code=InstructionCache(platform, kind, fetches[kind]),
        l1_reads=L1Reads(),
        l0c=FullBits(-(-platform.capacity[Memory.L0C] // L0C_FRACTAL) if kind is Core.CUBE else 0),
        flags=zeros(FLAGS),
        flag_times=zeros(FLAGS),
        sent=zeros(CROSS_MODES * CROSS_IDS),
        raised=zeros(CROSS_COUNTERS),
        taken=zeros(CROSS_COUNTERS),
        raised_times=zeros(CROSS_COUNTERS * SIGNALS_HELD),
        cached_lines=zeros(int(platform.value("scalar_cache.size") // platform.value("scalar_cache.line"))),
    )


def _rendezvous() -> Rendezvous:
    rounds = CROSS_MODES * CROSS_IDS * SIGNALS_HELD
    return Rendezvous(arrived=zeros(rounds), times=zeros(rounds))


def wake(chip: Chip, core: CoreState, pipe: int) -> None:
    core.woken |= 1 << pipe
    if not core.stacked:
        core.stacked = True
        chip.woken[chip.woken_count] = core.number
        chip.woken_count += 1
