"""Which flags and barriers one block needs, from its dependence graph."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from compiler.analysis.dependence import Dependence, Dependences, drains_all_pipes
from compiler.analysis.ranges import trip_count
from compiler.ir.build import constant
from compiler.ir.nodes import Buffer, For, Instr, Op, Stmt
from compiler.ir.traverse import blocks_of, buffers_in, statements
from compiler.operations.sync import FENCE, SET_FLAG, WAIT_FLAG
from compiler.passes.sync.order import Link, Order, Tick, at
from isa_spec.listing import Location
from isa_spec.machine import EVENT_IDS, PIPES, Core, Pipe, has_flag

_MOST_EXTRA_IDS = 2  # beyond its distance; past that, a flag in the other direction is cheaper
_DEEPEST = EVENT_IDS - 3  # leaves ids for one more pair of versions, and a single flag


@dataclass
class Plan:
    order: Order
    flags: dict[Link, int] = field(default_factory=dict)
    """Each with the number of ids that it cycles through."""
    stalls: list[Link] = field(default_factory=list)
    """The scalar unit waits for a pipe, there and then."""
    barriers: list[Link] = field(default_factory=list)


@dataclass(frozen=True)
class _Need:
    """Work on `dst` in statement `sink`, `distance` executions on, must follow work on `src` in statement `source`."""

    src: Pipe
    source: int
    dst: Pipe
    sink: int
    distance: int
    loc: Location | None
    awaited: frozenset[Pipe]
    """The pipes whose earlier work the sink's own sync already waits for."""


def plan_block(
    graph: Dependences,
    core: Core,
    must_order: Callable[[Dependence], bool],
    inner: dict[int, Plan],
    prefetched: int = 0,
) -> Plan:
    """`inner` has the plans of nested blocks, by the `id` of their graphs."""
    plan = Plan(Order(len(graph.block), graph.cyclic, prefetched))
    order = plan.order
    _add_existing(graph, core, order, inner)

    def start(need: _Need) -> int:
        return at(need.source, Tick.DURING)

    def end(need: _Need) -> int:
        return need.distance * order.period + at(need.sink, Tick.DURING)

    def is_met_inside(need: _Need) -> bool:
        entry = need.distance * order.period + at(need.sink, Tick.BEFORE)
        return any(pipe is need.src or order.arrival(need.src, start(need), pipe) <= entry for pipe in need.awaited)

    for position, stmt in enumerate(graph.block):
        if isinstance(stmt, Op) and stmt.operation is FENCE:
            link = Link(
                Pipe(stmt["src"]), at(position, Tick.BEFORE), Pipe(stmt["dst"]), at(position, Tick.AFTER), 0, stmt.loc
            )
            if has_flag(core, link.src, link.dst):
                _add_flag(plan, link)
    needs = _needs(graph, must_order, inner, prefetched)
    # Only a shorter link can imply another, or one to a pipe that the sink awaits, so those are taken first.
    for need in sorted(
        (n for n in needs if n.src is not n.dst),
        key=lambda n: (end(n) - start(n), n.sink, len(n.awaited), n.src, n.dst),
    ):
        if order.guarantees(need.src, start(need), need.dst, end(need)) or is_met_inside(need):
            continue
        if need.dst is Pipe.S:
            time = at(need.sink, Tick.STALL)
            plan.stalls.append(Link(need.src, time, Pipe.S, time, 0, need.loc))
            order.links.append(plan.stalls[-1])
        else:
            set_at, wait_at = at(need.source, Tick.AFTER), at(need.sink, Tick.BEFORE)
            _add_flag(plan, Link(need.src, set_at, need.dst, wait_at, need.distance, need.loc))
    _make_reuse_safe(plan)
    for need in sorted((n for n in needs if n.src is n.dst), key=lambda n: (n.distance, n.sink, n.src)):
        if not order.guarantees(need.src, start(need), need.dst, end(need)):
            time = at(need.sink, Tick.BEFORE)
            plan.barriers.append(Link(need.src, time, need.src, time, 0, need.loc))
            order.add_barrier(need.src, time)
    return plan


def work_line(stmt: Stmt) -> Location | None:
    """The line of a statement's first work. Sync that stood on a loop's own line would pass for the author's."""
    working = (inner for inner in statements((stmt,)) if not blocks_of(inner) and buffers_in(inner))
    return next(working, stmt).loc


def _add_flag(plan: Plan, link: Link) -> None:
    plan.flags[link] = 1
    plan.order.links.append(link)


def _needs(
    graph: Dependences, must_order: Callable[[Dependence], bool], inner: dict[int, Plan], prefetched: int
) -> list[_Need]:
    """For each statement and pair of pipes, the nearest conflict; it covers the earlier ones."""

    @cache
    def awaited_by(sink: int, buffer: Buffer, pipe: Pipe) -> frozenset[Pipe]:
        return _awaited(graph.inner[sink], buffer, pipe, inner)

    nearest: dict[tuple, _Need] = {}
    for source, sink, edge in graph.edges():
        if must_order(edge) and not _is_ordered_by_its_reader(graph.block[sink], edge):
            src, dst = edge.source.pipe, edge.sink.pipe
            # Later conflicts are ordered through a write, so it needs its flag even when it does not run.
            only_if_it_runs = not edge.sink.writes and dst not in (src, Pipe.S) and sink >= prefetched
            awaited = awaited_by(sink, edge.sink.buffer, dst) if only_if_it_runs else frozenset()
            need = _Need(src, source, dst, sink, edge.distance, work_line(graph.block[sink]), awaited)
            known = nearest.setdefault(key := (src, dst, sink, awaited), need)
            if (need.distance, -need.source) < (known.distance, -known.source):
                nearest[key] = need
    return list(nearest.values())


def _awaited(blocks: list[Dependences], buffer: Buffer, pipe: Pipe, plans: dict[int, Plan]) -> frozenset[Pipe]:
    """The pipes whose work before a loop or branch is complete before each use of `buffer` on `pipe` in its `blocks`.

    No trip count matters: on every path to a use, the flag is both set and awaited after the statement begins.
    """
    common: frozenset[Pipe] | None = None
    for block in blocks:
        for position, accesses in enumerate(block.accesses):
            if any(access.pipe is pipe and access.buffer == buffer for access in accesses):
                order, use = plans[id(block)].order, at(position, Tick.DURING)
                here = {src for src in {link.src for link in order.links} if order.arrival(src, 0, pipe) <= use}
                found = _awaited(block.inner[position], buffer, pipe, plans) | here
                common = found if common is None else common & found
    return common or frozenset()


def _is_ordered_by_its_reader(sink: Stmt, edge: Dependence) -> bool:
    """A loop's first iteration reads the load that primed it, and the loop's own flags hold later loads behind that."""
    reloads = edge.source.pipe is edge.sink.pipe is Pipe.MTE2 and edge.source.buffer == edge.sink.buffer
    return isinstance(sink, For) and sink.loads_ahead and reloads and not edge.distance


def _add_existing(graph: Dependences, core: Core, order: Order, inner: dict[int, Plan]) -> None:
    """The author's barriers and simple flag pairs, and the flags of inner loops that are sure to run."""
    raised: dict[tuple[str, str, int | None], int] = {}
    for position, stmt in enumerate(graph.block):
        before, during, after = (at(position, tick) for tick in (Tick.BEFORE, Tick.DURING, Tick.AFTER))
        if drains_all_pipes(stmt):
            order.links += [Link(pipe, during, Pipe.S, during) for pipe in PIPES[core]]
        elif isinstance(stmt, Instr) and stmt.opcode.mnemonic == "barrier":
            order.add_barrier(stmt.form[0], during)
        elif isinstance(stmt, For) and trip_count(stmt):
            body = graph.inner[position][0]
            own = inner[id(body)]
            certain = (link for link in own.order.links if not link.distance and link.dst is not Pipe.S)
            for src, dst in sorted({(link.src, link.dst) for link in certain}):
                covers_the_loop = own.order.arrival(src, 0, dst) <= _first_work(body, dst)
                order.links.append(Link(src, before, dst, during if covers_the_loop else after))
        for flag in statements((stmt,)):
            if isinstance(flag, Op) and flag.operation in (SET_FLAG, WAIT_FLAG):
                src, dst, number = event = flag["src"], flag["dst"], constant(flag["id"])
                set_at = raised.pop(event, None)
                if number is None:
                    raised = {other: time for other, time in raised.items() if other[:2] != (src, dst)}
                elif flag is stmt and flag.operation is SET_FLAG:
                    raised[event] = during
                elif flag is stmt and set_at is not None and has_flag(core, Pipe(src), Pipe(dst)):
                    order.links.append(Link(Pipe(src), set_at, Pipe(dst), during))


def _first_work(graph: Dependences, pipe: Pipe) -> int:
    users = (position for position, accesses in enumerate(graph.accesses) if any(a.pipe is pipe for a in accesses))
    return at(next(users, len(graph.block)), Tick.DURING)


def _make_reuse_safe(plan: Plan) -> None:
    """A flag is one bit, so the next set of an id must follow the wait that consumed the last."""
    if not plan.order.cyclic:
        return
    for link in sorted(plan.flags, key=lambda link: (-link.distance, link.set_at - link.wait_at)):
        # A buffer with many versions takes as many ids in one direction, and would lose them to a shorter flag.
        back = (other.distance for other in plan.flags if (other.src, other.dst) == (link.dst, link.src))
        most = max([link.distance + _MOST_EXTRA_IDS + 1, *(distance for distance in back if distance <= _DEEPEST)])
        if plan.order.executions_until_reuse(link) > most:
            carried = int(link.wait_at > link.set_at)
            if link.src is Pipe.S:
                time = link.set_at - link.set_at % len(Tick)
                plan.stalls.append(Link(link.dst, time, Pipe.S, time, 0, link.loc))
                plan.order.links.append(plan.stalls[-1])
            else:
                _add_flag(plan, Link(link.dst, link.wait_at, link.src, link.set_at, carried, link.loc))
    plan.flags = {link: plan.order.executions_until_reuse(link) for link in plan.flags}
