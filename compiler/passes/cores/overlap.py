"""Let the cube and vector cores of a pipelined loop run ahead of each other.

The buffers of its hand-offs get versions. If data also comes back within an iteration, each core's body is cut into
stages at its waits, and later stages lag behind, so that a core starts the next iteration instead of waiting:

    for i: C1(i); wait; C2(i)   ->   for t: C1(t); wait; C2(t - 1)

On-chip buffers that live across stages get versions too, and so do scalars that an earlier stage binds. A loop that
carries a value from a later stage back to an earlier one stays as it is.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import networkx as nx

from compiler.analysis.access import gm_accesses, is_requirement
from compiler.analysis.liveness import Liveness
from compiler.analysis.ranges import inside, kernel_ranges
from compiler.analysis.regions import share_bytes
from compiler.ir.arithmetic import maximum, minimum
from compiler.ir.build import constant
from compiler.ir.nodes import Assign, Block, Buffer, For, If, Instr, Kernel, Launch, Op, Rotate, Scope, Stmt, Var
from compiler.ir.traverse import (
    assigned_in,
    blocks_of,
    buffers_in,
    is_pure,
    map_launches,
    rewrite_statements,
    statements,
    update_buffers,
    uses,
)
from compiler.operations import sync
from compiler.operations.copy import COPY
from compiler.operations.record import with_arguments
from compiler.operations.sync import HANDOFF, Step
from compiler.options import Context
from compiler.passes.cores.direct_paths import can_have_versions
from compiler.passes.cores.relay import bindings_of, ranges_at, relay_bindings
from isa_spec.listing import Role
from isa_spec.machine import Core, Memory

_ORDERED_BY_HAND = (sync.SET_FLAG, sync.WAIT_FLAG, sync.SET_CROSS, sync.WAIT_CROSS, sync.SYNC_ALL)


def overlap_cores(kernel: Kernel, context: Context) -> Kernel:
    def overlap(launch: Launch) -> Launch:
        for var in dict.fromkeys(s.var for s in statements(launch.body) if isinstance(s, For) and s.stages > 1):
            launch = _Pipeline(kernel, launch, var, context).run()
        return launch

    return map_launches(kernel, overlap)


def _markers(block: Block) -> list[Op]:
    return [stmt for stmt in statements(block) if isinstance(stmt, Op) and stmt.operation is HANDOFF]


@dataclass(frozen=True)
class _Stage:
    body: Block
    lag: int


class _Pipeline:
    """One pipelined loop, as it stands in both streams."""

    def __init__(self, kernel: Kernel, launch: Launch, var: Var, context: Context) -> None:
        self.kernel, self.launch, self.context = kernel, launch, context
        self.streams = {scope.core: scope.body for scope in launch.body if isinstance(scope, Scope)}
        self.loops = {
            core: stmt
            for core, stream in self.streams.items()
            for stmt in statements(stream)
            if isinstance(stmt, For) and stmt.var == var
        }
        self.versioned: dict[Buffer, Buffer] = {}
        self.crossing: dict[Core, list[Buffer]] = {}
        self.rotations: dict[str, Rotate] = {}

    def run(self) -> Launch:
        markers = [marker for loop in self.loops.values() for marker in _markers(loop.body)]
        if len(self.loops) < len(Core) or not markers:
            return self.launch
        depth = min(self.loops[Core.CUBE].stages, self.context.choices.most_stages)
        buffers = {buffer.name: buffer for buffer in buffers_in(self.launch)}
        deepened = [
            buffers[name] for name in sorted({m["buffer"] for m in markers}) if self._can_deepen(buffers[name], markers)
        ]
        stages = self._stages(depth, markers, {buffer.name for buffer in deepened})
        replaced: dict[Stmt, Block] = {self.loops[core]: self._skewed(core, own) for core, own in stages.items()}
        depth = max([depth, *(stage.lag + 1 for own in stages.values() for stage in own)])
        self._explain(deepened, depth, stages)
        for buffer in deepened:
            rotation = self.rotations[buffer.name] = Rotate(Var(self.context.names.fresh("slot"), mutable=True), depth)
            own = buffer.temporary or buffer.memory is not Memory.GM
            name = buffer.name if own else self.context.names.fresh(f"{buffer.name}_versions")
            self.versioned[buffer] = replace(buffer, name=name, temporary=True, versions=depth, slot=rotation.slot)
        body = rewrite_statements(self.launch.body, lambda stmt: replaced.get(stmt, (stmt,)))
        body = update_buffers(rewrite_statements(body, self._deepen), lambda b: self.versioned.get(b, b))
        return replace(self.launch, body=body)

    def _explain(self, deepened: list[Buffer], depth: int, stages: dict[Core, list[_Stage]]) -> None:
        say, loc = partial(self.context.explain, "double-buffer"), self.loops[Core.CUBE].loc
        if deepened:
            say(f"{depth} versions of {', '.join(b.name for b in deepened)}, so that one core can run ahead", loc)
        if stages:
            say(f"later stages run up to {max(s.lag for own in stages.values() for s in own)} iterations behind", loc)
        elif all(any(m["step"] == Step.PUBLISH for m in _markers(loop.body)) for loop in self.loops.values()):
            reason = "a later stage feeds an earlier one, a value cannot get versions, or the loop is ordered by hand"
            say(f"the cores take turns in each iteration: {reason}", loc, False)

    def _can_deepen(self, buffer: Buffer, markers: list[Op]) -> bool:
        """Whether a hand-off buffer serves only one pair of copies, in this loop, so that scratch will do."""
        own = [marker for marker in markers if marker["buffer"] == buffer.name]
        one_pair = len(own) == len(Step) and all(constant(marker["capacity"]) == 1 for marker in own)
        memory = Memory(buffer.memory)
        if owner := memory.core:
            depth = min(self.loops[Core.CUBE].stages, self.context.choices.most_stages)
            ranges, room = inside(self.launch, kernel_ranges(self.kernel)), self.context.platform.capacity[memory]
            return one_pair and can_have_versions(buffer, depth, self.streams[owner], ranges, self.launch, room)
        elsewhere = (
            stmt for stmt in self.kernel.body if not (isinstance(stmt, Launch) and stmt.block == self.launch.block)
        )
        copies = [access for access in gm_accesses((*self.launch.body, *elsewhere)) if access.buffer == buffer]
        returned = (buffer.name, Role.OUTPUT) in self.kernel.roles
        return one_pair and len(copies) == 2 and not returned and buffer.versions == 1 and self._is_rewritten(buffer)

    def _is_rewritten(self, buffer: Buffer) -> bool:
        """Whether the reader sees nothing of an earlier iteration: no write is skipped, adds, or goes elsewhere."""
        loops = self.loops.values()
        copies = [s for loop in loops for s in statements(loop.body) if isinstance(s, Op) and s.operation is COPY]
        ends = [(op, view) for op in copies for view, _ in COPY.uses(op) if view.buffer == buffer]
        moving = [s.var for loop in loops for s in (loop, *statements(loop.body)) if s is loop or isinstance(s, Assign)]
        drifts = len(ends) == 2 and any(uses(a - b, moving) for a, b in zip(*(v.origin for _, v in ends), strict=True))
        if any("atomic" in op.args for op, _ in ends) or (drifts and not buffer.temporary):
            return False
        for loop in self.loops.values():
            varying = assigned_in((loop,))
            for branch in (stmt for stmt in statements(loop.body) if isinstance(stmt, If)):
                writes = any(access.writes and access.buffer == buffer for access in gm_accesses((branch,)))
                signals = any(marker["buffer"] == buffer.name for marker in _markers((branch,)))
                if writes and not signals and (uses(branch.condition, varying) or not is_pure(branch.condition)):
                    return False
        return True

    def _deepen(self, stmt: Stmt) -> Iterator[Stmt]:
        if not (isinstance(stmt, Op) and stmt.operation is HANDOFF and stmt["buffer"] in self.rotations):
            yield stmt
            return
        rotation = self.rotations[stmt["buffer"]]
        name = next(new.name for old, new in self.versioned.items() if old.name == stmt["buffer"])
        yield with_arguments(stmt, buffer=name, capacity=rotation.versions)
        if stmt["step"] in (Step.ACQUIRE, Step.AWAIT):
            yield replace(rotation, loc=stmt.loc)

    def _stages(self, depth: int, markers: list[Op], deepened: set[str]) -> dict[Core, list[_Stage]]:
        """Each core's stages, or nothing if they cannot be made to lag."""
        cube, vector = self.loops[Core.CUBE], self.loops[Core.VECTOR]
        everything = [stmt for stmt in statements((cube, vector)) if not is_requirement(stmt)]
        by_hand = any(
            isinstance(s, Instr) or (isinstance(s, Op) and s.operation in _ORDERED_BY_HAND) for s in everything
        )
        same_trips = (cube.start, cube.stop) == (vector.start, vector.stop) and is_pure(cube.stop - cube.start)
        outermost = all(marker in (*cube.body, *vector.body) for marker in markers)
        if by_hand or not (self.launch.auto_sync and same_trips and outermost):
            return {}
        parts = {core: _cut(loop.body) for core, loop in self.loops.items()}
        lags = _lags(parts, depth)
        if not any(lags.values()) or max(lags.values()) >= self.context.choices.most_stages:
            return {}
        stages = {core: [_Stage(body, lags[core, n]) for n, body in enumerate(own)] for core, own in parts.items()}
        roomy = all(
            m["buffer"] in deepened or (constant(m.args.get("capacity")) or 1 << 30) > max(lags.values())
            for m in markers
        )
        if not roomy or not _gm_allows(stages, {marker["buffer"] for marker in markers}):
            return {}
        for core, own in stages.items():
            if (crossing := self._crossing(core, own)) is None:
                return {}
            self.crossing[core] = crossing
        return stages

    def _crossing(self, core: Core, stages: list[_Stage]) -> list[Buffer] | None:
        """The on-chip buffers that pass a value between stages; None if something passes that cannot have versions."""
        loop, stream = self.loops[core], self.streams[core]
        for stage in stages:
            changing = assigned_in(stage.body) - bindings_of(stage.body).keys()
            if any(uses(stmt, changing) for other in stages if other.lag != stage.lag for stmt in other.body):
                return None
        ranges = inside(self.launch, kernel_ranges(self.kernel))
        liveness = Liveness(stream, ranges)
        extent, iteration = liveness.loops[id(loop)]
        own = [Liveness(stage.body, inside(loop, ranges)) for stage in stages]
        aliased = {buffer.storage for buffer in buffers_in(stream) if buffer.alias_of}
        crossing = []
        for buffer in {buffer: None for part in own for buffer in part.written}:
            users = [part for part in own if buffer in part.touched]
            if buffer.pinned and any(other != buffer and share_bytes(buffer, other) for other in liveness.touched):
                return None
            if len({stage.lag for stage, part in zip(stages, own, strict=True) if part in users}) > 1:
                if buffer in iteration.exposed or (liveness.touched[buffer] | extent) != extent or buffer in aliased:
                    return None
                crossing += [buffer] if any(buffer in part.exposed_at_start for part in users) else []
        return None if any(buffer.pinned or buffer.single for buffer in crossing) else crossing

    def _skewed(self, core: Core, stages: list[_Stage]) -> Block:
        """Each stage becomes a loop of one trip or none over the same variable, and is pipelined by itself."""
        loop, versions = self.loops[core], stages[-1].lag - stages[0].lag + 1
        time, slot = Var(self.context.names.fresh("time")), Var(self.context.names.fresh("slot"), mutable=True)
        self.versioned |= {buffer: replace(buffer, versions=versions, slot=slot) for buffer in self.crossing[core]}
        choose = (Assign(slot, loop.var % versions, loc=loop.loc),) if self.crossing[core] else ()
        ranges = ranges_at(loop, self.streams[core], inside(self.launch, kernel_ranges(self.kernel)))
        setup, bodies = relay_bindings([(s.lag, s.body) for s in stages], loop.var, ranges, self.context.names)
        body = (
            replace(
                loop,
                start=maximum(time - s.lag, loop.start),
                stop=minimum(time - s.lag + 1, loop.stop),
                body=(*choose, *own),
            )
            for s, own in zip(stages, bodies, strict=True)
        )
        return (*setup, For(time, loop.start, loop.stop + stages[-1].lag, tuple(body), loc=loop.loc))


def _cut(body: Block) -> list[Block]:
    """A stage ends where, having handed something over, the core would next wait for something."""
    cuts, published, unfinished = [0], False, 0
    for position, stmt in enumerate(body):
        if isinstance(stmt, Op) and stmt.operation is HANDOFF:
            if stmt["step"] == Step.AWAIT and published and not unfinished:
                cuts, published = [*cuts, _before_loads(body, cuts[-1], position)], False
            published |= stmt["step"] == Step.PUBLISH
            if "capacity" in stmt.args:
                unfinished += 1 if stmt["step"] in (Step.ACQUIRE, Step.AWAIT) else -1
    return [body[start:stop] for start, stop in pairwise([*cuts, len(body)])]


def _before_loads(body: Block, start: int, wait: int) -> int:
    """Loads from GM that stand just before a wait, into tiles that its stage has not used, go with what follows."""
    cut = wait
    while cut > start and _only_loads(body[cut - 1]):
        filled = {buffer.storage for buffer in buffers_in(body[cut - 1]) if buffer.memory is not Memory.GM}
        if any(buffer.storage in filled for buffer in buffers_in(body[start : cut - 1])):
            break
        cut -= 1
    return cut


def _only_loads(stmt: Stmt) -> bool:
    def is_load(inner: Stmt) -> bool:
        return isinstance(inner, Op) and inner.operation is COPY and inner["src"].buffer.memory is Memory.GM

    simple = [inner for inner in statements((stmt,)) if not blocks_of(inner)]
    return all(map(is_load, simple)) and not any(buffer.handoff for buffer in buffers_in(stmt))


def _lags(parts: dict[Core, list[Block]], depth: int) -> dict[tuple[Core, int], int]:
    """How many iterations each stage runs behind: one step more for every round trip that precedes it."""
    graph: nx.DiGraph = nx.DiGraph()
    ends: dict[object, dict[str, tuple[Core, int]]] = defaultdict(dict)
    for core, own in parts.items():
        nx.add_path(graph, [(core, number) for number in range(len(own))])
        for number, body in enumerate(own):
            for marker in _markers(body):
                if ends[marker["channel"]].setdefault(marker["step"], (core, number)) != (core, number):
                    return {}  # stages that share a channel must keep their turns
    if not all({Step.PUBLISH, Step.AWAIT} <= steps.keys() for steps in ends.values()):
        return {}  # a channel's other end is outside the loop
    graph.add_edges_from((steps[Step.PUBLISH], steps[Step.AWAIT]) for steps in ends.values())
    if not nx.is_directed_acyclic_graph(graph):
        return {}
    trips = {stage: level // 2 for level, stages in enumerate(nx.topological_generations(graph)) for stage in stages}
    step = max((depth - 1) // max(*trips.values(), 1), 1)
    return {stage: count * step for stage, count in trips.items()}


def _gm_allows(stages: dict[Core, list[_Stage]], handed_off: set[str]) -> bool:
    """Whether every other tensor that the loop writes belongs to stages of one lag."""
    accesses = [(stage.lag, access) for own in stages.values() for stage in own for access in gm_accesses(stage.body)]
    written = {access.buffer for _, access in accesses if access.writes and access.buffer.name not in handed_off}
    return all(len({lag for lag, access in accesses if access.buffer == buffer}) == 1 for buffer in written)
