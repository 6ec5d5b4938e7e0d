"""Let the cube and vector cores of a pipelined loop run ahead of each other, by giving hand-offs versions."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from compiler.ir.build import constant
from compiler.ir.nodes import Block, Buffer, For, Launch, Op, Rotate, Stmt, Var
from compiler.ir.traverse import blocks_of, buffers_in, rewrite_statements, update_buffers
from compiler.operations.record import with_arguments
from compiler.operations.sync import HANDOFF, Step
from compiler.options import Context


def overlap_cores(launch: Launch, context: Context) -> Launch:
    markers: dict[str, list[tuple[Op, int]]] = defaultdict(list)
    for marker, stages in _markers(launch.body, 0):
        markers[marker["buffer"]].append((marker, stages))
    hidden = {buffer.name for buffer in buffers_in(launch) if buffer.temporary}
    rotations = {}
    for name, found in markers.items():
        depth = min(context.choices.most_stages, *(stages for _, stages in found))
        one_pair = len(found) == len(Step) and all(constant(marker["capacity"]) == 1 for marker, _ in found)
        if name in hidden and one_pair and depth > 1:
            rotations[name] = Rotate(Var(context.names.fresh("slot"), mutable=True), depth)

    def deepen(stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, Op) and stmt.operation is HANDOFF and (rotation := rotations.get(stmt["buffer"])):
            yield with_arguments(stmt, capacity=rotation.versions)
            if stmt["step"] in (Step.ACQUIRE, Step.AWAIT):
                yield replace(rotation, loc=stmt.loc)
        else:
            yield stmt

    def versioned(buffer: Buffer) -> Buffer:
        rotation = rotations.get(buffer.name)
        return replace(buffer, versions=rotation.versions, slot=rotation.slot) if rotation else buffer

    return replace(launch, body=update_buffers(rewrite_statements(launch.body, deepen), versioned))


def _markers(block: Block, stages: int) -> Iterator[tuple[Op, int]]:
    """Each hand-off step, with the stages of the pipelined loop that it is in."""
    for stmt in block:
        if isinstance(stmt, Op) and stmt.operation is HANDOFF:
            yield stmt, stages
        for body in blocks_of(stmt):
            yield from _markers(body, max(stages, stmt.stages) if isinstance(stmt, For) else stages)
