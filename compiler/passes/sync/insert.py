"""Order the pipes of each core. It runs on physical addresses, since shared bytes make hazards of their own.

    for i in range(n):          set_flag.v.mte2 0
        copy_gm_ub a, X    ->   for i in range(n):
        vexp b, a                   wait_flag.v.mte2 0; copy_gm_ub a, X; set_flag.mte2.v 0
                                    wait_flag.mte2.v 0; vexp b, a; set_flag.v.mte2 0
                                wait_flag.v.mte2 0

With automatic sync it orders every conflict. Without, it orders only what the author cannot or need not:
dependent vector instructions, element accesses, small multiplies, the compiler's temporaries, and buffers that
the planner laid over each other. Where ids run out, and when the pass is disabled, it drains every pipe instead.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from compiler.analysis.dependence import Dependence, Dependences
from compiler.analysis.ranges import inside, kernel_ranges, trip_count
from compiler.ir.arithmetic import Ranges, ceil_div, compare
from compiler.ir.build import FALSE, TRUE, expr, instr
from compiler.ir.nodes import Block, Buffer, Expr, For, If, Instr, Kernel, Launch, Op, Rotate, Scope, Stmt, Var
from compiler.ir.traverse import buffers_in, find, map_launches, rewrite_statements, statements, with_blocks
from compiler.operations.matrix import SELF_ORDERING_FRACTALS
from compiler.operations.sync import FENCE
from compiler.options import Context
from compiler.passes.sync.author_ids import AuthorIds, Pair, is_authors_flag
from compiler.passes.sync.drains import fewest_drains
from compiler.passes.sync.load_lead import with_loads_ahead
from compiler.passes.sync.order import Link, Tick, at
from compiler.passes.sync.plan import Plan, plan_block, work_line
from compiler.passes.sync.prefetch import can_move_flags, leading_loads, prefetching
from compiler.passes.sync.round_trips import PlannedBlock, drop_implied
from isa_spec.machine import EVENT_IDS, FRACTAL_ROWS, Core, Memory, Pipe, has_flag


def run(kernel: Kernel, context: Context) -> Kernel:
    def order(launch: Launch) -> Launch:
        ranges = inside(launch, kernel_ranges(kernel))
        streams = [_Stream(launch, scope, ranges, context) for scope in launch.body if isinstance(scope, Scope)]
        blocks = [block for stream in streams for block in stream.plan()]
        implied = drop_implied(blocks) if context.enabled("sync") and context.platform.has_flags else set()
        return replace(launch, body=tuple(stream.write(implied) for stream in streams))

    return map_launches(kernel, order)


@dataclass(frozen=True)
class _Event:
    """Consecutive ids that a flag takes in turn, as `phase` counts its block's executions."""

    first: int
    count: int
    phase: Var | None

    def id(self, back: int = 0) -> Expr:
        """The id that was set `back` executions ago."""
        if self.phase is None:
            return expr(self.first)
        ahead = -back % self.count
        return self.first + ((self.phase + ahead) % self.count if ahead else self.phase)


class _Stream:
    def __init__(self, launch: Launch, scope: Scope, ranges: Ranges, context: Context) -> None:
        self.launch, self.scope, self.core, self.context = launch, scope, scope.core, context
        self.ranges = ranges
        self.graph = Dependences(scope.body, ranges)
        self.author = AuthorIds(scope.body, scope.core, ranges, context)
        self.small_accumulators = _small_accumulators(scope.body, ranges)
        self.taken: dict[Pair, set[int]] = defaultdict(set)
        self.plans: dict[int, Plan] = {}
        self.kinds: dict[Dependences, tuple] = {}
        """Blocks of one kind share their ids."""
        self.events: dict[int, list[_Event | None]] = {}
        self.primed: list[tuple[Link, _Event]] = []

    def plan(self) -> list[PlannedBlock]:
        graphs = [graph for graph in self.graph.walk() if graph.block]
        for graph in reversed(graphs):
            self.plans[id(graph)] = self._plan_block(graph)
        for graph in graphs:
            self.kinds[graph] = (_height(graph), _signature(self.plans[id(graph)])) if graph.cyclic else (id(graph),)
        counts = Counter(self.kinds.values())
        # Loads that are issued early do not wait for the round trips that stand before them.
        leads = any(isinstance(graph.owner, For) and graph.owner.load_lead for graph in graphs)
        return [PlannedBlock(self.core, g, self.plans[id(g)], leads or counts[k] > 1) for g, k in self.kinds.items()]

    def _plan_block(self, graph: Dependences) -> Plan:
        context, platform = self.context, self.context.platform
        free = (
            self.launch.auto_sync and self.core is Core.VECTOR and platform.has_flags and not context.options.portable
        )
        if free and context.enabled("schedule") and context.enabled("sync"):
            if count := leading_loads(graph, int(platform.value("core.queue_depth"))):
                plan = plan_block(graph, self.core, self._must_order, self.plans, count)
                nested = (
                    self.plans.get(id(part)) for parts in graph.inner[:count] for top in parts for part in top.walk()
                )
                if can_move_flags(plan) and not any(inner and (inner.flags or inner.stalls) for inner in nested):
                    return plan
        return plan_block(graph, self.core, self._must_order, self.plans)

    def write(self, implied: set[tuple[Core, Stmt]]) -> Scope:
        """The stream with its planned flags and barriers, and without the `implied` signals between cores."""
        alike: dict[tuple, list[_Event | None]] = {}
        for graph, kind in sorted(self.kinds.items(), key=lambda item: -item[0].loop_depth):  # the hottest choose first
            if kind not in alike:
                alike[kind] = self._allocate(self.plans[id(graph)])
            self.events[id(graph)] = alike[kind]
        ends: dict[str, list[Stmt]] = {"set_flag": [], "wait_flag": []}
        fresh = {id(link) for graph in self.kinds if self._starts_afresh(graph) for link in self.plans[id(graph)].flags}
        for link, event in self.primed:
            for back in range(link.distance, 0, -1):
                first = expr(event.first + -back % event.count)
                if not (id(link) in fresh and link.dst is Pipe.MTE2 and back == link.distance):
                    ends["set_flag"].append(_flag("set_flag", link, first))
                ends["wait_flag"].append(_flag("wait_flag", link, event.id(back)))
        body = (*ends["set_flag"], *self._write(self.graph), *ends["wait_flag"])
        if implied:
            body = rewrite_statements(body, lambda stmt: () if (self.core, stmt) in implied else (stmt,))
        plans = self.plans.values()
        flags, barriers = (sum(map(len, each)) for each in ([p.flags for p in plans], [p.barriers for p in plans]))
        if flags or barriers:
            message = f"the {self.core} core gets {flags} flags between pipes and {barriers} barriers within one"
            self.context.explain("sync", message, self.launch.loc)
        return replace(self.scope, body=body)

    def _starts_afresh(self, graph: Dependences) -> bool:
        """Whether a loop's first loads are issued before it, once, and so have no flag to wait for."""
        loop = graph.owner
        if not (self.plans[id(graph)].order.prefetched and isinstance(loop, For) and trip_count(loop)):
            return False
        alone = list(self.kinds.values()).count(self.kinds[graph]) == 1
        return alone and None not in self.events[id(graph)] and any(graph in parts for parts in self.graph.inner)

    def _must_order(self, edge: Dependence) -> bool:
        source, sink = edge.source, edge.sink
        if source.pipe is Pipe.S and (sink.pipe is Pipe.S or not source.writes or source.buffer.memory is Memory.GM):
            return False  # it is complete, or in the cache, before anything later issues
        if source.pipe is sink.pipe is Pipe.M:
            return bool({source.buffer, sink.buffer} & self.small_accumulators)
        is_operand = source.buffer.temporary and source.buffer.memory in (Memory.L0A, Memory.L0B)
        if source.pipe is sink.pipe is Pipe.MTE1 and source.buffer == sink.buffer and is_operand:
            return False  # the pieces of one load lie apart, and a multiply comes between one load and the next
        if source.unit_flagged and sink.unit_flagged:
            return False
        if self.launch.auto_sync or Pipe.S in (source.pipe, sink.pipe) or source.pipe is sink.pipe is Pipe.V:
            return True
        planned = source.buffer != sink.buffer and not (source.buffer.pinned and sink.buffer.pinned)
        return planned or source.buffer.temporary

    def _take(self, pair: Pair, count: int) -> int | None:
        if "sync" in self.context.options.disabled or not (
            self.context.platform.has_flags and has_flag(self.core, *pair)
        ):
            return None
        busy = self.taken[pair] | self.author.taken(pair)
        first = next((n for n in range(EVENT_IDS - count + 1) if busy.isdisjoint(range(n, n + count))), None)
        self.taken[pair].update(range(first, first + count) if first is not None else ())
        return first

    def _allocate(self, plan: Plan) -> list[_Event | None]:
        """An event for each flag, in the order of `_in_order`; None where no ids are left."""
        events: list[_Event | None] = []
        phases: dict[int, Var] = {}
        chains: list[tuple[list[Link], _Event]] = []
        for link in _in_order(plan):
            count = plan.flags[link]
            simple = count == 1 and not link.distance
            chain = next((chain for chain in chains if simple and _can_follow(chain[0], link, plan)), None)
            if chain:
                chain[0].append(link)
                events.append(chain[1])
                continue
            first = self._take((link.src, link.dst), count)
            if first is not None and count > 1 and count not in phases:
                phases[count] = Var(self.context.names.fresh("phase"), mutable=True)
            events.append(event := None if first is None else _Event(first, count, phases.get(count)))
            if event and simple:
                chains.append(([link], event))
            if event and link.distance:
                self.primed.append((link, event))
        return events

    def _stall_id(self, pipe: Pipe) -> int | None:
        """The scalar unit has consumed one set before it issues the next, so one id serves every stall."""
        pair = pipe, Pipe.S
        return min(self.taken[pair]) if self.taken[pair] else self._take(pair, 1)

    def _write(self, graph: Dependences) -> Iterator[Stmt]:
        yield from (stmt for part in self._parts(graph) for stmt in part)

    def _parts(self, graph: Dependences) -> list[list[Stmt]]:
        """Each statement with its sync, and last the rotations of the ids."""
        if not graph.block:
            return []
        plan = self.plans[id(graph)]
        waits: dict[int, list[Stmt]] = defaultdict(list)
        sets: dict[int, list[Stmt]] = defaultdict(list)
        unflagged = []
        for link in plan.stalls:
            if (number := self._stall_id(link.src)) is None:
                unflagged.append(link)
            else:
                waits[link.wait_at] += [_flag(action, link, expr(number)) for action in ("set_flag", "wait_flag")]
        events = self.events[id(graph)]
        for link, event in zip(_in_order(plan), events, strict=True):
            if event is None:
                unflagged.append(link)
                continue
            source = graph.block[link.set_at // len(Tick)]
            sets[link.set_at].append(_flag("set_flag", replace(link, loc=work_line(source)), event.id()))
            waits[link.wait_at].append(_flag("wait_flag", link, event.id(link.distance)))
        if unflagged and self.context.enabled("sync") and self.context.platform.has_flags:
            for link in unflagged:
                message = f"a barrier across all pipes stands in for a flag from {link.src} to {link.dst}: none is left"
                self.context.explain("sync", message, link.loc, taken=False)
        for link in plan.barriers:
            waits[link.wait_at].append(instr(f"barrier.{link.src}", loc=link.loc))
        each_its_own = {link.wait_at: link.loc for link in unflagged}
        for time, loc in (each_its_own if self.context.platform.has_flags else fewest_drains(unflagged)).items():
            waits[time].append(instr("barrier.all", loc=loc))
        parts: list[list[Stmt]] = [[] for _ in graph.block]
        for position, stmt in enumerate(graph.block):
            for tick in Tick:
                parts[position] += (*waits[at(position, tick)], *sets[at(position, tick)])
                if tick is Tick.DURING:
                    parts[position] += self._statement(stmt, graph.inner[position])
        phases = {event.phase: event.count for event in events if event and event.phase}
        return [*parts, [Rotate(phase, count, loc=graph.block[-1].loc) for phase, count in phases.items()]]

    def _statement(self, stmt: Stmt, inner: list[Dependences]) -> Iterator[Stmt]:
        if isinstance(stmt, Op) and is_authors_flag(stmt):
            yield from self.author.lower(stmt)
        elif (small := _is_small_multiply(stmt, self.ranges)) not in (TRUE, FALSE):
            barrier = If(small, (instr(f"barrier.{Pipe.M}", loc=stmt.loc),), loc=stmt.loc)
            yield from (barrier, stmt, barrier)
        elif isinstance(stmt, For) and stmt.body and (count := self.plans[id(inner[0])].order.prefetched):
            *parts, phases = self._parts(inner[0])
            loads, work = (tuple(each for part in some for each in part) for some in (parts[:count], parts[count:]))
            if None in self.events[id(inner[0])]:  # a barrier stands in for a flag, and must keep its place
                yield replace(stmt, body=(*loads, *work, *phases))
                return
            self.context.explain("sync", "each iteration issues the loads of the next before its own work", stmt.loc)
            afresh = self._starts_afresh(inner[0])
            yield from prefetching(stmt, loads, work, find(phases, Rotate), afresh, self.context.names)
        elif not (isinstance(stmt, Op) and stmt.operation is FENCE):
            stmt = with_blocks(stmt, (tuple(self._write(part)) for part in inner))
            yield from (self._leading(stmt, inner[0]) if isinstance(stmt, For) else None) or (stmt,)

    def _leading(self, outer: For, graph: Dependences) -> Block | None:
        """The loop with the loads of an inner one issued early, though never before a flag that they wait for."""
        inner = next(
            (g for parts in graph.inner for g in parts if isinstance(g.owner, For) and g.owner.load_lead), None
        )
        if inner is None or not isinstance(loop := inner.owner, For) or not self.context.enabled("schedule"):
            return None
        around, within = ([k.distance for k in self.plans[id(g)].flags if k.dst is Pipe.MTE2] for g in (graph, inner))
        lead = min([loop.load_lead, *(n * (trip_count(loop) or 1) for n in around), *(n - 1 for n in within)])
        position = next(n for n, stmt in enumerate(outer.body) if isinstance(stmt, For) and stmt.var == loop.var)
        if lead < 1 or not (moved := with_loads_ahead(outer, position, lead, self.context.names)):
            return None
        self.context.explain("sync", f"loads are issued {lead} ahead of the work that needs them", loop.loc)
        return moved


def _flag(action: str, link: Link, number: Expr) -> Instr:
    return instr(f"{action}.{link.src}.{link.dst}", number, loc=link.loc)


def _in_order(plan: Plan) -> list[Link]:
    return sorted(plan.flags, key=lambda link: (link.set_at, link.wait_at, link.src, link.dst, link.distance))


def _can_follow(chain: list[Link], link: Link, plan: Plan) -> bool:
    """Whether a flag may use the bit of those before it: each set must follow the last wait, round the loop too."""
    order, first, last = plan.order, chain[0], chain[-1]
    if (first.src, first.dst) != (link.src, link.dst) or order.arrival(last.dst, last.wait_at, link.src) > link.set_at:
        return False
    return not order.cyclic or order.arrival(link.dst, link.wait_at, link.src) <= order.period + first.set_at


def _signature(plan: Plan) -> tuple:
    """The block's sync with its statements left out.

    Blocks that agree in this, and do not hold one another, can share ids: to the flags, their executions in any
    order are executions of one block.
    """
    links = plan.order.links
    rank = {time: n for n, time in enumerate(sorted({t for link in links for t in (link.set_at, link.wait_at)}))}
    described = ((k.src, rank[k.set_at], k.dst, rank[k.wait_at], k.distance, plan.flags.get(k, 0)) for k in links)
    return bool(plan.order.prefetched), *sorted(described)


def _height(graph: Dependences) -> int:
    return 1 + max((_height(part) for parts in graph.inner for part in parts), default=0)


def _is_small_multiply(stmt: Stmt, ranges: Ranges) -> Expr:
    if not (isinstance(stmt, Instr) and stmt.opcode.pipe is Pipe.M):
        return FALSE
    operands = stmt.named_operands
    m, n = operands["m"], operands["n"]
    assert isinstance(m, Expr) and isinstance(n, Expr)
    return compare("lt", ceil_div(m, FRACTAL_ROWS) * ceil_div(n, FRACTAL_ROWS), SELF_ORDERING_FRACTALS, ranges)


def _small_accumulators(stream: Block, ranges: Ranges) -> set[Buffer]:
    """Those of multiplies that are always small. One that is small only at times gets its barriers then."""
    small = (stmt for stmt in statements(stream) if _is_small_multiply(stmt, ranges) == TRUE)
    return {buffer.storage for stmt in small for buffer in buffers_in(stmt) if buffer.memory is Memory.L0C}
