"""Choose how each tile lies in its memory, and the copies that make it so.

L1 and L0C tiles become zN, L0B nZ, and L0A zZ on A2 and zN on A5. On A2 one instruction then reorders a whole
tile into L0A. UB tiles whose rows are not whole blocks get padded rows, where nothing can see the padding:

    x: f16[8, 33]   ->   x: f16[8, 33] pitch=48

Disabled, it still gives the layouts that the cube demands, but loads L0A a row of fractals at a time, and
leaves UB dense, so that narrow rows are staged.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import networkx as nx

from compiler.analysis.dependence import Dependences
from compiler.analysis.ranges import map_streams
from compiler.ir.arithmetic import Ranges
from compiler.ir.build import ONE, fractal_layout
from compiler.ir.nodes import (
    Block,
    Buffer,
    Instr,
    Kernel,
    Lanes,
    Launch,
    Layout,
    Map,
    Op,
    Scope,
    Spread,
    Stmt,
    View,
)
from compiler.ir.traverse import (
    blocks_of,
    buffers_in,
    element_accesses,
    find,
    rewrite_statements,
    statements,
    update_buffers,
)
from compiler.operations.copy import COPY
from compiler.operations.lifetime import DISCARD
from compiler.operations.record import with_arguments
from compiler.operations.reduce import REDUCE
from compiler.options import Context
from isa_spec.formula import round_up
from isa_spec.machine import BLOCK, Memory


def run(kernel: Kernel, context: Context) -> Kernel:
    def lay_out(launch: Launch, scope: Scope, ranges: Ranges) -> Block:
        _note_mislaid_rows(scope.body, context)
        pitches = _pitches(scope.body, ranges, context) if context.enabled("layout") else {}

        for buffer, pitch in pitches.items():
            context.explain("layout", f"the rows of {buffer.name} are padded to {pitch} elements", buffer.loc)

        def placed(buffer: Buffer) -> Buffer:
            layout = fractal_layout(Memory(buffer.memory), context.platform.arch)
            return replace(buffer, layout=layout, pitch=pitches.get(buffer, buffer.pitch))

        body = update_buffers(scope.body, placed)
        return rewrite_statements(body, _whole_tile_load) if context.enabled("layout") else body

    return map_streams(kernel, lay_out)


def _whole_tile_load(stmt: Stmt) -> Iterator[Stmt]:
    if isinstance(stmt, Op) and stmt.operation is COPY and stmt["dst"].buffer.layout is Layout.ZZ:
        stmt = with_arguments(stmt, whole_tile=not stmt.flag("transpose"))
    yield stmt


def _is_narrow(buffer: Buffer) -> bool:
    if buffer.memory is not Memory.UB or len(buffer.dims) < 2 or buffer.dims[-1] == 1 or max(buffer.dims[:-1]) == 1:
        return False
    if buffer.pitch or buffer.handoff:  # whoever made it has laid it out
        return False
    return buffer.dtype.bits >= 8 and buffer.dims[-1] * buffer.dtype.size % BLOCK != 0


def _pitches(stream: Block, ranges: Ranges, context: Context) -> dict[Buffer, int]:
    """Narrow tiles that meet in a statement are padded together, if one needs it and none forbids it."""
    if not any(map(_is_narrow, buffers_in(stream))):
        return {}
    ties: nx.Graph = nx.Graph()
    wants: dict[bool, set[Buffer]] = defaultdict(set)
    for graph in Dependences(stream, ranges).walk():
        for position in graph.graph:
            stmt = graph.block[position]
            if not blocks_of(stmt):
                narrow = [access.buffer for access in graph.accesses[position] if _is_narrow(access.buffer)]
                ties.add_nodes_from(narrow)
                nx.add_path(ties, narrow if isinstance(stmt, Map) else [])
                for buffer in narrow:
                    if (verdict := _wants_padding(stmt, buffer)) is not None:
                        wants[verdict].add(buffer)
    wants[False] |= {buffer.storage for buffer in buffers_in(stream) if buffer.alias_of or buffer.pinned}
    pitches: dict[Buffer, int] = {}
    for group in nx.connected_components(ties):
        may_grow = context.choices.pad_rows or all(buffer.temporary for buffer in group)
        if may_grow and group & wants[True] and not group & wants[False]:
            unit = BLOCK // min(buffer.dtype.size for buffer in group)
            pitches |= {buffer: round_up(buffer.dims[-1], unit) for buffer in group}
    return pitches


def _wants_padding(stmt: Stmt, buffer: Buffer) -> bool | None:
    """True if a statement works row by row on the buffer, False if it reads it flat, None if either will do."""
    if isinstance(stmt, Map):
        leaves = find(stmt.value, Lanes)
        flat = [stmt.dst, *(leaf.view for leaf in leaves if leaf.spread is Spread.FLAT)]
        others = [leaf.view.buffer for leaf in leaves if leaf.spread not in (Spread.FLAT, Spread.ROW)]
        if stmt.count is not None or buffer in others or len({view.extents[-1] for view in flat}) > 1:
            return False
        whole = all(view.extents == view.buffer.shape for view in flat if view.buffer == buffer)
        return True if not whole or any(leaf.spread in (Spread.ROW, Spread.COLUMN) for leaf in leaves) else None
    if isinstance(stmt, Op) and stmt.operation is COPY:
        own, other = (stmt["src"], stmt["dst"]) if stmt["src"].buffer == buffer else (stmt["dst"], stmt["src"])
        if _rows(own) != _rows(other) or other.buffer.memory is Memory.UB and own.extents[-1] != other.extents[-1]:
            return False
        return (
            None
            if own.extents == buffer.shape and other.extents[-1] == other.buffer.shape[-1] == own.extents[-1]
            else True
        )
    if isinstance(stmt, Op) and stmt.operation is REDUCE:
        return stmt["dst"].buffer != buffer
    if isinstance(stmt, Op) and stmt.operation is DISCARD:
        return None
    element_only = not isinstance(stmt, Op | Instr) and all(
        len(e.indices) > 1 for e in element_accesses(stmt) if e.buffer == buffer
    )
    return None if element_only else False


def _rows(view: View) -> bool:
    return any(extent != ONE for extent in view.extents[:-1])


def _note_mislaid_rows(stream: Block, context: Context) -> None:
    for stmt in statements(stream):
        if isinstance(stmt, Op) and stmt.operation is COPY:
            views = {view.buffer.memory: view for view in (stmt["src"], stmt["dst"])}
            tile = views.get(Memory.UB)
            if tile and not tile.buffer.temporary and Memory.GM in views and _rows(views[Memory.GM]) and _rows(tile):
                if tile.buffer.dtype.bytes_for(tile.buffer.dims[-1]) % BLOCK:
                    message = f"a card mislays the rows of {tile.buffer.name}, which are not whole 32-byte blocks"
                    context.portability(message, stmt.loc)
