"""Dealing tiles out to cores, and the statements that do one tile of element-wise work."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from compiler.analysis.ranges import after, inside
from compiler.ir import build
from compiler.ir.arithmetic import (
    Ranges,
    all_of,
    as_index,
    bounds,
    compare,
    linear,
    maximum,
    minimum,
    product,
)
from compiler.ir.build import ONE, TRUE, ZERO, const, constant, expr, view
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    If,
    Launch,
    Load,
    Node,
    Parallel,
    Scope,
    Stmt,
    Store,
    Var,
    View,
)
from compiler.ir.traverse import assigned_in, element_accesses, find, is_pure, rewrite, substitute, uses
from compiler.operations.copy import COPY
from compiler.operations.lifetime import DISCARD
from compiler.options import Context
from compiler.passes.dealing import block_count, deal
from compiler.passes.simplify import simplify_block
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.listing import Location
from isa_spec.machine import Core, Memory

UNKNOWN_EXTENT = 1 << 20
"""What a symbolic extent is taken to be when tiles are chosen."""
_SCRATCH_TILES = 3  # left free for the temporaries of vector work


class Tiler:
    """What the tiling of one statement works with."""

    def __init__(self, context: Context, ranges: Ranges, needed: set[Buffer], loc: Location | None) -> None:
        self.context, self.ranges, self.needed, self.loc = context, ranges, needed, loc
        self.enabled = context.enabled("tile")
        self.block, self.sub_block = self.var("core"), self.var("half")

    def var(self, name: str) -> Var:
        return Var(self.context.names.fresh(name))

    def buffer(self, name: str, dtype: DType, shape: Sequence[Expr | int], memory: Memory) -> Buffer:
        return Buffer(
            self.context.names.fresh(name), dtype, tuple(map(expr, shape)), memory, temporary=True, loc=self.loc
        )

    @contextmanager
    def inside(self, loop: For) -> Iterator[None]:
        """While a loop's body is written."""
        outer, self.ranges = self.ranges, inside(loop, self.ranges)
        yield
        self.ranges = outer

    def bound(self, name: str, value: Expr) -> tuple[Block, Expr]:
        """A value as a variable, with the statement that binds it. `ranges` gains its range."""
        if isinstance(value, Const | Var):
            return (), value
        binding = Assign(self.var(name), value, loc=self.loc)
        self.ranges = after(binding, self.ranges)
        return (binding,), binding.var

    def blocks_for(self, counts: Sequence[Expr], cores: int) -> int:
        return block_count(self.context, product(counts), cores, self.loc) if self.enabled else 1

    def most_lanes(self, bytes_per_lane: int) -> int:
        """How many lanes of a tile fit in UB, in two versions."""
        choices = self.context.choices
        room = self.context.platform.capacity[Memory.UB] - _SCRATCH_TILES * choices.scratch_bytes
        return max(room // (2 * max(bytes_per_lane, 1) * choices.tile_shrink), 64)

    def launch(
        self, counts: Sequence[Expr], blocks: int, vector_cores: int, task: Callable[[list[Expr]], Block]
    ) -> Launch:
        """Blocks that take the tasks of a grid in turn. `task` gives the statements for one point of it."""
        total, index = product(counts), self.var("tile")
        launch = self._launch(blocks, vector_cores, ())
        trips, number_on = deal(self.context, total, blocks, self.block, self.loc)
        loop = For(index, ZERO, trips, (), stages=2, independent=True, loc=self.loc)
        self.ranges = inside(loop, inside(launch, self.ranges))
        number = number_on(index)
        point: list[Expr] = []
        for count in reversed(counts[1:]):
            point.insert(0, number % count)
            number = number // count
        if (outermost := constant(counts[0])) and bounds(number, self.ranges)[1] >= outermost:
            number = number % outermost  # it changes nothing, but shows later passes that tiles stay inside
        body = (replace(loop, body=task([number, *point])),)
        return replace(launch, body=simplify_block(body, inside(launch, self.ranges)))

    def on_one_core(self, stmt: Stmt) -> Launch:
        return self._launch(1, 1, (Scope(Core.VECTOR, (stmt,), loc=stmt.loc),))

    def _launch(self, blocks: int, vector_cores: int, body: Block) -> Launch:
        automatic = dict.fromkeys(("auto_sync", "combine", "reuse_memory"), True)
        return Launch(self.block, self.sub_block, expr(blocks), body, vector_cores, **automatic, loc=self.loc)

    def piece(self, start: Expr, size: int, total: Expr) -> Expr:
        """How much of a tile of `size` at `start` lies inside an axis."""
        return maximum(minimum(size, total - start, self.ranges), 0, self.ranges)

    def vector_tile(
        self, whole: Parallel, starts: Sequence[Expr], sizes: Sequence[int], ends: Sequence[Expr] = ()
    ) -> Block:
        """One tile of a loop, with the GM elements that it steps through moved to and from UB.

        `sizes` are those of the last axes; along the others the tile is one index. It stops at `ends`, or else where
        the loop does.
        """
        overrun = {load.buffer for load in find(whole.body, Load) if not _stays_inside(load, whole)}
        tiled = whole.vars[-len(sizes) :]
        steps = {var: var for var, total in zip(tiled, whole.extents[-len(sizes) :], strict=True) if total != ONE}
        shift = {var: start + steps.get(var, ZERO) for var, start in zip(whole.vars, starts, strict=True)}
        extents = tuple(map(self.piece, starts[-len(sizes) :], sizes, ends or whole.extents[-len(sizes) :]))
        loop = Parallel(tiled, extents, substitute(whole.body, shift), loc=whole.loc)
        loop = rewrite(
            loop, lambda e: replace(e, indices=tuple(map(as_index, e.indices))) if isinstance(e, Load | Store) else e
        )
        tiles: dict[tuple[Buffer, tuple[Expr, ...]], tuple[View, View, tuple[Expr, ...]]] = {}
        loads: list[Stmt] = []
        stores: dict[View, Stmt] = {}
        certain = {(s.buffer, s.indices) for s in loop.body if isinstance(s, Store)}
        for access in (item for stmt in loop.body for item in element_accesses(stmt)):
            key = access.buffer, access.indices
            if key not in tiles and (placed := self._tile_for(access, loop, sizes)):
                tiles[key] = placed
                if Load(*key) in find(loop.body, Load) or key not in certain:
                    gm = placed[0]
                    pad = const(0, gm.buffer.dtype) if gm.buffer in overrun else None
                    loads.append(COPY(src=gm, dst=placed[1], pad=pad, loc=loop.loc))
            if isinstance(access, Store) and key in tiles and access.buffer.storage in self.needed:
                stores[tiles[key][0]] = COPY(src=tiles[key][1], dst=tiles[key][0], loc=access.loc)

        def on_chip(item: Node) -> Node:
            if isinstance(item, Load | Store) and (placed := tiles.get((item.buffer, item.indices))):
                return replace(item, buffer=placed[1].buffer, indices=placed[2])
            return item

        # An axis of one element is indexed by 0 alone, so nothing else keeps an empty piece of it from being stored.
        present = all_of(
            compare("gt", extent, 0, self.ranges)
            for var, extent in zip(tiled, extents, strict=True)
            if var not in steps
        )
        loop = replace(loop, extents=tuple(n if var in steps else ONE for var, n in zip(tiled, extents, strict=True)))
        fresh = (discard(tile, loop.loc) for _, tile, _ in tiles.values())
        work = (*fresh, *loads, replace(loop, body=rewrite(loop.body, on_chip)), *stores.values())
        return work if present == TRUE else (If(present, work, loc=loop.loc),)

    @staticmethod
    def _is_stored(load: Load, loop: Parallel) -> bool:
        return any(store.buffer == load.buffer for store in find(loop.body, Store))

    def _tile_for(
        self, access: Load | Store, loop: Parallel, shape: Sequence[int]
    ) -> tuple[View, View, tuple[Expr, ...]] | None:
        steps = stepping_vars(access, loop) if access.buffer.memory is not Memory.UB else None
        if not steps or not (
            any(steps) or isinstance(access, Store) or access.buffer.temporary or self._is_stored(access, loop)
        ):
            return None
        origin = [index - var if var else index for index, var in zip(access.indices, steps, strict=True)]
        if isinstance(access, Load) and any(bounds(start, self.ranges)[0] < 0 for start in origin):
            return None  # perhaps under a guard
        order = tuple(var for var in steps if var)
        extent, size = dict(zip(loop.vars, loop.extents, strict=True)), dict(zip(loop.vars, shape, strict=True))
        tile = self.buffer(
            f"{access.buffer.storage.name}_ub", access.buffer.dtype, [size[var] for var in order] or [1], Memory.UB
        )
        gm = view(access.buffer, origin, [extent[var] if var else ONE for var in steps])
        return gm, view(tile, [0] * len(tile.shape), [extent[var] for var in order] or [1]), order or (ZERO,)


def discard(tile: View, loc: Location | None) -> Stmt:
    """A masked tile is written only in part, so say that the rest carries nothing over from the last one."""
    return DISCARD(view=build.whole(tile.buffer), loc=loc)


def stepping_vars(access: Load | Store, loop: Parallel) -> list[Var | None] | None:
    """For each index, the loop variable that steps it by one, if any; None if the access is not that simple."""
    inner, steps = assigned_in(loop.body), []
    for index in access.indices:
        var = next((var for var in loop.vars if linear(index).terms.get(var) == 1), None)
        rest = index - var if var else index
        if uses(rest, [*loop.vars, *inner]) or not is_pure(rest) or (var and var in steps):
            return None
        steps.append(var)
    return steps


def _stays_inside(load: Load, loop: Parallel) -> bool:
    last = {var: extent - 1 for var, extent in zip(loop.vars, loop.extents, strict=True)}
    ends = zip(substitute(load.indices, last), load.buffer.shape, strict=True)
    return load.buffer.temporary or all(compare("lt", as_index(end), size) == TRUE for end, size in ends)


def bytes_per_lane(loop: Parallel) -> int:
    """The UB that each point of a loop takes, counting every tensor that steps along its last axis."""
    accesses = {(a.buffer, a.indices) for stmt in loop.body for a in element_accesses(stmt)}
    return sum(
        buffer.dtype.size for buffer, indices in accesses if any(uses(index, loop.vars[-1:]) for index in indices)
    )


def even_tile(total: int, most: int, unit: int) -> int:
    """The size, a multiple of `unit`, of the fewest equal tiles of at most about `most` that cover `total`."""
    most = max(most // unit * unit, unit)
    return min(round_up(math.ceil(total / math.ceil(total / most)), unit), most) if total > 0 else unit
