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


def run(kernel: Kernel, context: Context) -> Kernel:
    if not context.enabled("double-buffer") or context.choices.most_stages < 2:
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
        extent, iteration = self.liveness.loops[id(loop)]
        aliased = {buffer.storage for buffer in buffers_in(self.stream) if buffer.alias_of}
        rotation = Rotate(
            Var(self.context.names.fresh("slot"), mutable=True),
            min(loop.stages, self.context.choices.most_stages),
            loc=loop.loc,
        )
        chosen = False
        for buffer in _blocking_buffers(graph):
            touched = self.liveness.touched[buffer]
            local = (touched | extent) == extent or iteration.has_killed(buffer, whole_region(buffer), self.ranges)
            if (
                buffer in iteration.exposed
                or not local
                or buffer.pinned
                or buffer.slot
                or buffer in aliased
                or buffer in self.versioned
            ):
                continue
            versioned = replace(buffer, versions=rotation.versions, slot=rotation.slot)
            lifetimes = self.lifetimes | {buffer: self.lifetimes[buffer] | extent}
            sizes = {b: self.versioned.get(b, b).bytes for b in lifetimes if b.memory is buffer.memory}
            if (
                peak_bytes(lifetimes, sizes | {buffer: versioned.bytes})
                <= self.context.platform.capacity[Memory(buffer.memory)]
            ):
                self.versioned[buffer], self.lifetimes, chosen = versioned, lifetimes, True
        return rotation if chosen else None


def _blocking_buffers(graph: Dependences) -> list[Buffer]:
    """Those that make one pipe wait for another's work of an earlier iteration, loaded ones first."""
    loaded: dict[Buffer, bool] = defaultdict(bool)
    for _, _, edge in graph.edges():
        source, sink = edge.source, edge.sink
        if edge.distance and edge.hazard is Hazard.WAR and source.pipe not in (sink.pipe, Pipe.S):
            if source.buffer == sink.buffer and sink.buffer.memory is not Memory.GM:
                loaded[sink.buffer] |= sink.pipe in (Pipe.MTE2, Pipe.MTE1)
    return sorted(loaded, key=lambda buffer: (not loaded[buffer], buffer.name))
