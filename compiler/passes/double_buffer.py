"""Give several versions to the buffers that carry data between pipes in a pipelined loop.

    for k in range(8) stages=2:           for k in range(8):
        copy(A[k], a)                ->       rotate slot % 2      # a has 2 versions, chosen by slot
        total = total + a                     copy(A[k], a); total = total + a

The pipes run independently, so nothing need be reordered: once the next load no longer overwrites what the current
work reads, sync insertion lets it start early. A value carried between iterations keeps one version, and so does a
buffer whose versions would not fit. `cores.overlap` does the same between the cube and vector cores.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.dependence import Dependences, Hazard
from compiler.analysis.liveness import ALWAYS, Liveness, peak_bytes
from compiler.analysis.ranges import map_streams
from compiler.analysis.regions import whole_region
from compiler.ir.arithmetic import Ranges
from compiler.ir.nodes import Block, Buffer, For, Kernel, Launch, Rotate, Scope, Stmt, Var
from compiler.ir.traverse import buffers_in, map_blocks, update_buffers
from compiler.options import Context
from compiler.passes.cores.overlap import overlap_cores
from isa_spec.machine import Memory, Pipe

NAME = "double-buffer"


def run(kernel: Kernel, context: Context) -> Kernel:
    if not context.enabled(NAME) or context.choices.most_stages < 2:
        return kernel
    kernel = overlap_cores(kernel, context)
    return map_streams(kernel, lambda launch, scope, ranges: _Versioner(launch, scope, ranges, context).run())


class _Versioner:
    def __init__(self, launch: Launch, scope: Scope, ranges: Ranges, context: Context) -> None:
        self.launch, self.stream, self.ranges, self.context = launch, scope.body, ranges, context
        self.versioned: dict[Buffer, Buffer] = {}

    def run(self) -> Block:
        graphs = list(Dependences(self.stream, self.ranges).walk())
        pipelined = [graph for graph in graphs if isinstance(graph.owner, For) and graph.owner.stages > 1]
        if not pipelined:
            return self.stream
        self.liveness = Liveness(self.stream, self.ranges)
        self.lifetimes = self.liveness.lifetimes()
        if not self.launch.reuse_memory:
            self.lifetimes = {b: life if b.temporary else ALWAYS for b, life in self.lifetimes.items()}
        rotations = {}
        for graph in sorted(pipelined, key=lambda graph: -graph.loop_depth):
            if rotation := self._version(graph):
                rotations[id(graph.owner)] = rotation

        def rotating(block: Block) -> Iterator[Stmt]:
            for stmt in block:
                new = map_blocks(stmt, rotating)
                if isinstance(new, For) and id(stmt) in rotations:
                    new = replace(new, body=(rotations[id(stmt)], *new.body))
                yield new

        return update_buffers(tuple(rotating(self.stream)), lambda buffer: self.versioned.get(buffer, buffer))

    def _version(self, graph: Dependences) -> Rotate | None:
        loop = graph.owner
        assert isinstance(loop, For)
        wanted = []
        for buffer in (buffer for buffer in _blocking_buffers(graph) if buffer not in self.versioned):
            if (obstacle := obstacle_to_versions(buffer, loop, self.stream, self.liveness, self.ranges)) is None:
                wanted.append(buffer)
            elif not buffer.temporary and not buffer.slot:
                self.context.explain(NAME, f"{buffer.name} keeps one version: it {obstacle}", loop.loc, taken=False)
        # Two versions of every buffer are worth more than three of some.
        depths = range(min(loop.stages, self.context.choices.most_stages), 1, -1)
        fitting = {depth: self._fitting(wanted, depth, loop) for depth in depths}
        depth = max(depths, key=lambda depth: len(fitting[depth]))
        rotation = Rotate(Var(self.context.names.fresh("slot"), mutable=True), depth, loc=loop.loc)
        for buffer in fitting[depth]:
            self.versioned[buffer] = replace(buffer, versions=depth, slot=rotation.slot)
            self.lifetimes[buffer] |= self.liveness.loops[id(loop)][0]
        self._explain(loop, depth, fitting[depth], [buffer for buffer in wanted if buffer not in fitting[depth]])
        return rotation if fitting[depth] else None

    def _fitting(self, buffers: list[Buffer], depth: int, loop: For) -> list[Buffer]:
        """Those that there is room for, the first ones first."""
        lifetimes, fitting = self.lifetimes, []
        sizes = {buffer: self.versioned.get(buffer, buffer).bytes for buffer in lifetimes}
        for buffer in buffers:
            longer = lifetimes | {buffer: lifetimes[buffer] | self.liveness.loops[id(loop)][0]}
            larger = sizes | {buffer: buffer.version_bytes * depth}
            peak = peak_bytes(longer, {other: size for other, size in larger.items() if other.memory is buffer.memory})
            if peak <= self.context.platform.capacity[Memory(buffer.memory)]:
                lifetimes, sizes = longer, larger
                fitting.append(buffer)
        return fitting

    def _explain(self, loop: For, depth: int, versioned: list[Buffer], left_out: list[Buffer]) -> None:
        if versioned:
            fewer = f", since {loop.stages} do not fit" if depth < loop.stages else ""
            names = ", ".join(buffer.name for buffer in versioned)
            self.context.explain(NAME, f"{depth} versions of {names}{fewer}", loop.loc)
        for buffer in left_out:
            needed = f"{depth} would take {buffer.version_bytes * depth:,} bytes"
            message = f"{buffer.name} keeps one version: {needed}, which {buffer.memory.upper()} has no room for"
            self.context.explain(NAME, message, loop.loc, taken=False)


def obstacle_to_versions(buffer: Buffer, loop: For, stream: Block, liveness: Liveness, ranges: Ranges) -> str | None:
    """Why a buffer must be the same one in every iteration of a loop, as the rest of a sentence about it."""
    extent, iteration = liveness.loops[id(loop)]
    if buffer in iteration.exposed:
        return "carries data from one iteration to the next"
    if (liveness.touched[buffer] | extent) != extent and not iteration.has_killed(buffer, whole_region(buffer), ranges):
        return "is used outside the loop, and an iteration may write only part of it"
    if buffer.pinned:
        return "has a fixed address"
    if buffer.single:
        return "is annotated so"
    if buffer.slot:
        return "has versions for another loop"
    if any(other.alias_of and other.storage == buffer for other in buffers_in(stream)):
        return "is also seen under another shape or dtype"
    return None


def _blocking_buffers(graph: Dependences) -> list[Buffer]:
    """Those that make one pipe wait for another's work of an earlier iteration, loaded ones first."""
    loaded: dict[Buffer, bool] = defaultdict(bool)
    for _, _, edge in graph.edges():
        source, sink = edge.source, edge.sink
        if edge.distance and edge.hazard is Hazard.WAR and source.pipe not in (sink.pipe, Pipe.S):
            if source.buffer == sink.buffer and sink.buffer.memory is not Memory.GM:
                loaded[sink.buffer] |= sink.pipe in (Pipe.MTE2, Pipe.MTE1)
    return sorted(loaded, key=lambda buffer: (not loaded[buffer], buffer.name))
