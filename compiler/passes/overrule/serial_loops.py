"""Choose how many iterations of each of the author's loops are in flight, for `double-buffer` to carry out.

    for k in range(8):    ->    for k in range(8), stages=2:

A loop is asked about if it is the innermost that renews a tile which a copy fills or empties, or if it passes data
between the cores.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.liveness import Liveness
from compiler.analysis.ranges import inside, rewrite_with_ranges
from compiler.ir.arithmetic import Ranges, bounds
from compiler.ir.nodes import Block, Buffer, For, Kernel, Launch, Op, Scope, Stmt, Var
from compiler.ir.traverse import assigned_in, blocks_of, statements, substitute, uses
from compiler.operations.copy import COPY
from compiler.operations.sync import HANDOFF
from compiler.options import Change, Context
from compiler.passes.double_buffer import obstacle_to_versions
from compiler.passes.overrule.launches import map_authors_launches
from compiler.passes.split_rows.touches import Touch, touches
from isa_spec.machine import Memory

NAME = "pipeline"
_DEPTHS = (2, 3, 4)


def run(kernel: Kernel, context: Context) -> Kernel:
    return map_authors_launches(kernel, context, NAME, _pipeline)


def _pipeline(launch: Launch, ranges: Ranges, context: Context) -> Launch:
    if not launch.auto_sync or not context.enabled("double-buffer"):
        return launch
    launch = _with_paired_loops(launch)
    loops = {loop.var: loop for loop in statements(launch.body) if isinstance(loop, For) and _own_markers(loop.body)}
    for scope in launch.body:
        loops |= _renewing_loops(blocks_of(scope)[0], ranges, context)
    depths = {}
    for var, loop in loops.items():
        written = max(loop.stages, 1)
        summary = "double-buffer this loop" if written == 1 else "change the number of this loop's stages"
        change = Change(NAME, "stages", summary, loop.loc, ("thin-sync",))
        deeper = [depth for depth in _DEPTHS if depth <= max(bounds(loop.stop - loop.start, ranges)[1], 2)]
        candidates = list(dict.fromkeys((max(written, 2), *deeper)))
        depths[var] = context.overrule(change, candidates, written, timed=len(candidates))

    def deepen(stmt: Stmt, ranges: Ranges) -> Iterator[Stmt]:
        if isinstance(stmt, For) and (stmt.var in depths or any(_is_copy(s) for s in statements(stmt.body))):
            apart = stmt.independent or _iterations_are_apart(stmt, ranges)
            stmt = replace(stmt, stages=depths.get(stmt.var, stmt.stages), independent=apart)
            nested = any(_is_marker(s) for s in statements(stmt.body)) and not _own_markers(stmt.body)
            stmt = replace(stmt, stages=0) if nested else stmt  # the inner loop gives its hand-offs their versions
        yield stmt

    return replace(launch, body=rewrite_with_ranges(launch.body, ranges, deepen))


def _is_copy(stmt: Stmt) -> bool:
    return isinstance(stmt, Op) and stmt.operation is COPY


def _is_marker(stmt: Stmt) -> bool:
    return isinstance(stmt, Op) and stmt.operation is HANDOFF


def _own_markers(block: Block) -> list[Op]:
    """The steps of hand-offs in a block, outside its loops."""
    found = [stmt for stmt in block if isinstance(stmt, Op) and _is_marker(stmt)]
    inner = (body for stmt in block if not isinstance(stmt, For) for body in blocks_of(stmt))
    return found + [marker for body in inner for marker in _own_markers(body)]


def _with_paired_loops(launch: Launch) -> Launch:
    """Loops of the two cores that make the same hand-offs get one variable, as if they had been written as one."""
    by_channels: dict[tuple, list[For]] = defaultdict(list)
    for loop in (stmt for stmt in statements(launch.body) if isinstance(stmt, For)):
        if channels := frozenset(marker["channel"] for marker in _own_markers(loop.body)):
            by_channels[channels, loop.start, loop.stop].append(loop)
    body = launch.body
    for first, second in (loops for loops in by_channels.values() if len(loops) == 2):
        homes = [scope for scope in body if isinstance(scope, Scope) and first.var in assigned_in(scope.body)]
        if len(homes) == 1 and second.var not in assigned_in(homes):
            body = substitute(body, {second.var: first.var})
    return replace(launch, body=body)


def _renewing_loops(stream: Block, ranges: Ranges, context: Context) -> dict[Var, For]:
    liveness = Liveness(stream, ranges)
    found: dict[Var, For] = {}
    served: set[Buffer] = set()

    def visit(block: Block, ranges: Ranges) -> None:
        for stmt in block:
            for branch, body in enumerate(blocks_of(stmt)):
                visit(body, inside(stmt, ranges, branch))
            if isinstance(stmt, For) and bounds(stmt.stop - stmt.start, ranges)[1] > 1:
                copied = {b for b in _copied_tiles(stmt.body) if not b.temporary} - served
                obstacles = {b: obstacle_to_versions(b, stmt, stream, liveness, ranges) for b in copied}
                renewed = {buffer for buffer, obstacle in obstacles.items() if obstacle is None}
                served.update(renewed)
                if renewed:
                    found[stmt.var] = stmt
                elif obstacles and stmt.stages < 2:
                    buffer = min(obstacles, key=lambda buffer: buffer.name)
                    message = f"the loop stays serial: {buffer.name} {obstacles[buffer]}"
                    context.explain(NAME, message, stmt.loc, taken=False)

    visit(stream, ranges)
    return found


def _copied_tiles(block: Block) -> set[Buffer]:
    ends = ((op["src"].buffer, op["dst"].buffer) for op in statements(block) if isinstance(op, Op) and _is_copy(op))
    moved = (buffer for src, dst in ends if src.memory is not dst.memory for buffer in (src, dst))
    return {buffer.storage for buffer in moved if buffer.memory is not Memory.GM}


def _iterations_are_apart(loop: For, ranges: Ranges) -> bool:
    """Whether each tensor that the loop writes has an axis along which every iteration keeps to its own stretch."""
    by_tensor: dict[Buffer, list[Touch]] = defaultdict(list)
    for touch in touches(loop.body, inside(loop, ranges)):
        if touch.buffer.memory is Memory.GM:
            by_tensor[touch.buffer.storage].append(touch)
    varying = assigned_in(loop.body)

    def apart(own: list[Touch], axis: int) -> bool:
        spans = [touch.span(axis, varying) for touch in own]
        terms = spans[0][0].terms
        if any(start.terms != terms for start, _ in spans) or sum(uses(term, [loop.var]) for term in terms) != 1:
            return False
        reach = max(start.offset + length for start, length in spans) - min(start.offset for start, _ in spans)
        return reach <= abs(terms.get(loop.var, 0))

    return all(
        len({touch.buffer for touch in own}) == 1 and any(apart(own, axis) for axis in range(len(own[0].buffer.shape)))
        for own in by_tensor.values()
        if any(touch.writes for touch in own)
    )
