"""Rows that a vector core moves from GM to GM, through UB."""

from dataclasses import dataclass, field, replace

from compiler.analysis.regions import element_offset
from compiler.ir.arithmetic import ceil_div
from compiler.ir.build import ONE, ZERO, expr, view, whole
from compiler.ir.nodes import Block, Expr, For, Scope, Stmt, View
from compiler.operations.copy import COPY
from compiler.passes.tile.grid import Tiler, discard, even_tile
from compiler.passes.tile.matmul.plan import STRIP_SHARE, STRIP_STAGES
from compiler.passes.tile.matmul.problem import part
from compiler.passes.vector_tiles.windows import Aliases, window
from isa_spec import formula
from isa_spec.machine import BLOCK, Core, Memory
from isa_spec.platform import VECTOR_CORES_PER_CUBE


@dataclass(frozen=True)
class Reading:
    """How an operand's rows are read."""

    bypass: bool = False
    """Past L2."""
    realigned: bool = False
    """Each by itself, from the start of the sector in which it starts."""
    aliases: Aliases = field(default_factory=dict, compare=False)

    def margins(self, tiler: Tiler) -> int:
        """The bytes around a row in UB. Those after it show `sync` that rows lie apart, wherever they start."""
        return self.realigned * (2 * int(tiler.context.platform.value("gm.sector")) + BLOCK)


def move_rows(source: View, target: View, shape: tuple[int, int], reading: Reading, tiler: Tiler) -> Block:
    """The source is a matrix of at most `shape`, whose columns are whole blocks."""
    dtype, (rows, columns), loc = source.buffer.dtype, source.extents[-2:], tiler.loc
    margin = int(tiler.context.platform.value("gm.sector")) // dtype.size * reading.realigned
    pitch = shape[1] + reading.margins(tiler) // dtype.size
    tile = tiler.buffer(f"{source.buffer.name}_ub", dtype, (shape[0], pitch), Memory.UB)
    used = view(tile, (0, margin), (rows, columns))
    store = COPY(src=used, dst=target, loc=loc)
    if not reading.realigned:
        return discard(used, loc), COPY(src=source, dst=whole(tile), l2_bypass=reading.bypass, loc=loc), store
    row = tiler.var("row")
    start = element_offset(source.buffer, (*source.origin[:-2], source.origin[-2] + row, source.origin[-1]))
    early = start % margin  # what precedes the row in its sector lands in the margin
    longer = window(source.buffer, start - early, (ONE,), (columns + early,), reading.aliases, tiler.context.names)
    landing = view(tile, (row, margin - early), (1, columns + early))
    load = COPY(src=longer, dst=landing, l2_bypass=reading.bypass, whole_blocks=True, loc=loc)
    return discard(used, loc), For(row, ZERO, rows, (load,), loc=loc), store


def share_rows(
    source: View,
    target: View,
    shape: tuple[int, int],
    reading: Reading,
    tiler: Tiler,
    first: Expr = ZERO,
    stop: Expr = ONE,
    shares: int = 1,
) -> Stmt:
    """A block's vector cores move a matrix of at most `shape`, taking its strips in turn.

    Of so many equal `shares` of it, they move those from `first` to `stop`.
    """
    size, (height, width), context = source.buffer.dtype.size, source.extents[-2:], tiler.context
    columns, each = (
        formula.round_up(shape[1], BLOCK // size),
        formula.ceil_div(shape[0], VECTOR_CORES_PER_CUBE * shares),
    )
    room = context.platform.capacity[Memory.UB] // STRIP_SHARE // context.choices.tile_shrink
    rows = even_tile(each, room // (columns * size + reading.margins(tiler)), 1)
    pairs = formula.ceil_div(shape[0], rows * VECTOR_CORES_PER_CUBE)
    first, stop = (ceil_div(end * pairs, shares) for end in (first, stop))
    loop = For(tiler.var("strip"), first, stop, (), stages=STRIP_STAGES, independent=True, loc=tiler.loc)
    with tiler.inside(loop):
        top = (loop.var * VECTOR_CORES_PER_CUBE + tiler.sub_block) * rows
        sides = (part(matrix, (top, ZERO), (tiler.piece(top, rows, height), width)) for matrix in (source, target))
        body = move_rows(next(sides), next(sides), (rows, columns), reading, tiler)
    return Scope(Core.VECTOR, (replace(loop, body=body),), loc=tiler.loc)


def touch_rows(source: View, shape: tuple[int, int], tiler: Tiler) -> Stmt:
    """A block's vector cores bring a matrix of at most `shape` to L2, by reading one block of each line."""
    dtype, (height, width), loc = source.buffer.dtype, source.extents[-2:], tiler.loc
    line, block = (size // dtype.size for size in (int(tiler.context.platform.value("gm.line")), BLOCK))
    half, lines = formula.ceil_div(shape[0], VECTOR_CORES_PER_CUBE), formula.ceil_div(shape[1], line)
    name, top = f"{source.buffer.name}_touched", tiler.sub_block * half
    landing, sink = (tiler.buffer(name, dtype, each, Memory.UB) for each in ((lines * half, block), (1, block)))
    loop = For(tiler.var("line"), ZERO, expr(lines), (), loc=loc)
    with tiler.inside(loop):
        size = tiler.piece(top, half, height), tiler.piece(loop.var * line, block, width)
        target = view(landing, (loop.var * half, 0), (half, block))
        loop = replace(loop, body=(COPY(src=part(source, (top, loop.var * line), size), dst=target, loc=loc),))
    # With a reader, the landing gets versions and flags. Without, each turn would wait for the last one's misses.
    work = discard(whole(landing), loc), loop, COPY(src=view(landing, (0, 0), (1, block)), dst=whole(sink), loc=loc)
    return Scope(Core.VECTOR, (For(tiler.var("once"), ZERO, ONE, work, stages=2, loc=loc),), loc=loc)
