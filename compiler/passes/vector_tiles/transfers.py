"""The copies of one tile between GM and UB, and what each costs.

A row that starts inside a sector is loaded in slow, short requests. A long one is better loaded from its first
sector boundary on, with its start fetched apart and put in place by the vector unit.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from compiler.ir.arithmetic import ceil_div, factor_of, maximum
from compiler.ir.build import ONE, ZERO, call, constant, expr, view
from compiler.ir.nodes import Expr, For, Lanes, Map, Op, Stmt, Var, View
from compiler.ir.traverse import substitute
from compiler.lowering.costs import VectorCosts
from compiler.operations.copy import COPY
from compiler.passes.vector_tiles.nest import Access, Nest
from compiler.passes.vector_tiles.tiles import ALIGNED_BYTES, END_BYTES, Shape, Tile, Value
from compiler.passes.vector_tiles.windows import window, without_window
from compiler.passes.vector_tiles.work import Site, Work
from isa_spec.dtypes import DType
from isa_spec.machine import BLOCK, REPEAT
from isa_spec.platform import Platform

_LONG_BURST = (16 * ALIGNED_BYTES, 2 * ALIGNED_BYTES)  # beside which a sector read twice is little, or the lesser cost
_UNEVEN_WINDOWS = 1.03
_ROW_LOOP_CYCLES = 24  # of scalar work, to find a row's boundary and issue its copy
_PHASE_LOOP_CYCLES = 48  # the same for several rows, whose gaps must be found too


@dataclass(frozen=True)
class Traffic:
    cycles: float
    """For which the core's port is busy, if L2 has it all."""
    missing: float
    """The same, if L2 has none of it and HBM is saturated."""
    bytes: float
    """That HBM moves for it, if none is in L2."""


@dataclass(frozen=True)
class Bursts:
    count: int
    length: int
    alignment: int
    """In bytes, of where each starts."""

    def traffic(self, platform: Platform, key: str, copies: int = 1) -> Traffic:
        value, is_load = platform.value, key == "gm_to_ub"

        def pieces(size: float) -> float:
            return max((self.length + size - min(self.alignment, size)) / size, 1)

        ranges, request = pieces(value("gm.request")), value(f"cost.{key}.request")
        off_boundary = 1 - min(self.alignment / value("gm.sector"), 1)
        misaligned = pieces(value("gm.misaligned_request")) * (request + value("gm.misaligned_cost"))
        asking = (1 - off_boundary) * ranges * request + off_boundary * misaligned
        hit = missing = max(asking, self.length / value(f"cost.{key}.rate"))
        if is_load:
            asking += ranges * (value(f"cost.{key}.miss_request") - request)
            missing = max(asking, self.length / value(f"cost.{key}.miss_rate"))
        filled = off_boundary * value("gm.sector") * (not is_load)  # a write fetches the sectors that it covers in part
        start = copies * value(f"cost.{key}.overhead")
        # HBM serves cores a window at a time, so those whose bursts are cut into more windows fall behind.
        window = value("gm.window")
        lag = _UNEVEN_WINDOWS if self.length > window and (self.alignment % window or self.length % window) else 1
        moved = self.count * (self.length + filled) * lag
        return Traffic(start + self.count * hit, start + self.count * missing, moved)


@dataclass(frozen=True, eq=False)
class Transfer(Work):
    access: Access | None = None
    nest: Nest | None = None

    @property
    def value(self) -> Value:
        return self.operands[0] if self.operands else self.result

    def _axes(self) -> tuple[Var | None, Var | None]:
        """Those that the value's rows and columns run along."""
        assert self.nest
        row, col = self.nest.row, self.nest.col
        lines = {Shape.COLUMN: (None, row), Shape.ROW: (None, col), Shape.POINT: (None, None), Shape.TURNED: (col, row)}
        lines[Shape.PACKED] = None, col
        return lines.get(self.value.shape, (row, col))

    def _strides(self) -> tuple[Expr, Expr]:
        assert self.access
        down, across = (self.access.stride(axis) if axis else ZERO for axis in self._axes())
        return down, ONE if across == ZERO or self.value.shape is Shape.PACKED else across

    def _sizes(self, tile: Tile) -> tuple[int, int]:
        assert self.nest
        rows = min(tile.rows, constant(self.nest.extents[self.nest.row]) or tile.rows)
        down, across = ({self.nest.row: rows, self.nest.col: tile.cols, None: 1}[axis] for axis in self._axes())
        return down, across * (tile.rows if self.value.shape is Shape.PACKED else 1)

    def _extents(self, site: Site, has_rows: bool = True) -> tuple[Expr, Expr]:
        inside = {site.nest.row: site.place.rows, site.nest.col: site.place.cols, None: ONE}
        extents = [inside[axis] for axis in self._axes()]
        extents[1] *= site.tile.rows if self.value.shape is Shape.PACKED else 1
        extents[not has_rows] = call("select", site.place.exists, extents[not has_rows], ZERO, dtype=DType.I64)
        return extents[0], extents[1]

    @property
    def _by_element(self) -> bool:
        """Whether each element is a burst. Otherwise any gaps are moved with the elements."""
        return self.value.spacing * self.value.dtype.size == BLOCK

    @property
    def _gap_at_end(self) -> int:
        """A load stops at its last element. What is stored with its gaps has them filled."""
        return 0 if self.operands else self.value.spacing - 1

    def _start(self, site: Site) -> Expr:
        assert self.access
        origin = site.place.origin
        steps = (origin[axis] * stride for axis, stride in self.access.strides.items() if axis in origin)
        return sum(steps, substitute(self.access.offset, origin))

    def _window(self, site: Site, start: Expr, strides: tuple[Expr, ...], extents: tuple[Expr, ...]) -> View:
        assert self.access
        return window(self.access.buffer, start, strides, extents, site.aliases, site.context.names)

    def _copy(self, site: Site, copy: Op) -> Iterable[Stmt]:
        assert self.access
        if not site.context.options.portable:
            return [copy]
        return without_window(copy, self.access.is_boxed, site.aliases, site.context.names)

    def _sides(self, site: Site) -> tuple[View, View]:
        """In GM, and in UB."""
        skip = 2 - len(site.tile.dims(self.value))
        strides, (rows, cols) = self._strides(), self._extents(site, has_rows=not skip)
        if self._by_element:
            extents = (rows, cols, ONE)[skip:]
            gm = self._window(site, self._start(site), (*strides, ONE)[skip:], extents)
            return gm, site.by_element(self.value).box(*extents)
        extents = (rows, cols * self.value.spacing - self._gap_at_end)[skip:]
        gm = self._window(site, self._start(site), (strides[0], ONE)[skip:], extents)
        return gm, site.homes[self.value].box(*extents)

    def bursts(self, tile: Tile) -> Bursts:
        assert self.access and self.nest
        (rows, cols), (down, across), size = self._sizes(tile), self._strides(), self.value.dtype.size
        steps = [factor_of(self.access.offset), 1 << 20]
        for axis, extent in self.nest.extents.items():
            span = {self.nest.row: tile.rows, self.nest.col: tile.cols}.get(axis, 1)
            if (constant(extent) or span + 1) > span:
                steps.append(factor_of(self.access.stride(axis)) * span)
        if self._by_element:
            return Bursts(rows * cols, size, size * math.gcd(*steps, factor_of(down), factor_of(across)))
        length = cols * self.value.spacing - self._gap_at_end
        if rows == 1 or constant(down) == length == tile.dims(self.value)[-1] * self.value.spacing:
            return Bursts(1, rows * length * size, size * math.gcd(*steps))
        return Bursts(rows, length * size, size * math.gcd(*steps, factor_of(down)))

    def cycles(self, tile: Tile, costs: VectorCosts) -> float:
        """Rows that do not start on blocks in UB are gathered through scratch, unless the tile is one burst."""
        dims = tile.dims(self.value)
        if len(dims) != 2 or dims[-1] * self.value.dtype.size % BLOCK == 0 or self.bursts(tile).count == 1:
            return 0
        return tile.lanes(self.value) / costs.rate("vector_gather", DType.U32) + dims[0] * 8 * costs.scalar_element

    def traffic(self, tile: Tile, platform: Platform) -> Traffic:
        key = "ub_to_gm" if self.operands else "gm_to_ub"
        return self.bursts(tile).traffic(platform, key)


@dataclass(frozen=True, eq=False)
class Fetch(Transfer):
    read_once: bool = False
    evicts: bool = False
    """In L2 it would push out results, each of which HBM must then write."""

    def bypasses_l2(self, tile: Tile) -> bool:
        """Short bursts that start inside a sector share it with other tiles, which had better find it in L2."""
        bursts = self.bursts(tile)
        is_whole = bursts.alignment % ALIGNED_BYTES == 0 or bursts.length >= _LONG_BURST[self.evicts]
        return self.read_once and (is_whole or constant(self._strides()[0]) == self._sizes(tile)[1])

    def traffic(self, tile: Tile, platform: Platform) -> Traffic:
        return self._sharing(self.bursts(tile).traffic(platform, "gm_to_ub"), tile, platform)

    def _sharing(self, traffic: Traffic, tile: Tile, platform: Platform) -> Traffic:
        """Short bursts that go through L2 share their lines, and each line misses only once."""
        bursts = self.bursts(tile)
        if bursts.alignment % ALIGNED_BYTES == 0:
            return traffic
        if self.bypasses_l2(tile):
            return replace(traffic, bytes=traffic.bytes + bursts.count * ALIGNED_BYTES)
        share = bursts.length / (bursts.length + platform.value("gm.line"))
        return replace(traffic, missing=traffic.cycles + (traffic.missing - traffic.cycles) * share)

    def statements(self, site: Site) -> Iterator[Stmt]:
        gm, ub = self._sides(site)
        bypass = self.bypasses_l2(site.tile) and not site.context.options.portable
        yield from self._copy(site, COPY(src=gm, dst=ub, l2_bypass=bypass, loc=self.loc))


@dataclass(frozen=True, eq=False)
class Deliver(Transfer):
    """Its result is its operand."""

    def statements(self, site: Site) -> Iterator[Stmt]:
        gm, ub = self._sides(site)
        yield from self._copy(site, COPY(src=ub, dst=gm, loc=self.loc))


@dataclass(frozen=True, eq=False)
class FetchMiddles(Fetch):
    """Of each row, all from its first boundary on; or if its tail is fetched apart, all but `ALIGNED_BYTES`."""

    has_tails: bool = True

    def statements(self, site: Site) -> Iterator[Stmt]:
        is_line = self.value.shape is Shape.ROW
        (rows, cols), down = self._extents(site, has_rows=not is_line), self._strides()[0]
        unit, row = ALIGNED_BYTES // self.value.dtype.size, site.var("row") if rows != ONE else ZERO
        start = self._start(site) + row * down
        head = (0 - start) % unit
        length = cols - (unit if self.has_tails else head)
        gm = self._window(site, start + head, (ONE,), (length,))
        ub = site.homes[self.value].box(*(1, length)[is_line:], origin=(row, head)[is_line:])
        copy = COPY(src=gm, dst=ub, l2_bypass=self.read_once, whole_blocks=True, loc=self.loc)
        yield For(row, ZERO, rows, (copy,), loc=self.loc) if isinstance(row, Var) else copy

    def bypasses_l2(self, tile: Tile) -> bool:
        return self.read_once

    def traffic(self, tile: Tile, platform: Platform) -> Traffic:
        rows, cols = self._sizes(tile)
        bursts = Bursts(rows, cols * self.value.dtype.size - ALIGNED_BYTES // (2 - self.has_tails), ALIGNED_BYTES)
        traffic = bursts.traffic(platform, "gm_to_ub", rows)
        return replace(traffic, cycles=max(traffic.cycles, rows * _ROW_LOOP_CYCLES))


@dataclass(frozen=True, eq=False)
class FetchInPhases(Fetch):
    """Each row from the start of its sector, into a margin. Rows that start alike in theirs are one copy."""

    def statements(self, site: Site) -> Iterator[Stmt]:
        value, (rows, cols), down, phase = self.value, self._extents(site), self._strides()[0], site.var("phase")
        start = self._start(site) + phase * down
        early, count = start % value.margin, ceil_div(maximum(rows - phase, 0), value.phases)
        length = maximum(cols, 0) + early
        gm = self._window(site, start - early, (down * value.phases, ONE), (count, length))
        ub = site.by_phase(value).box(count, 1, length, origin=(0, phase, value.margin - early))
        copy = COPY(src=gm, dst=ub, l2_bypass=self.bypasses_l2(site.tile), whole_blocks=True, loc=self.loc)
        yield For(phase, ZERO, expr(value.phases), (copy,), loc=self.loc)

    def traffic(self, tile: Tile, platform: Platform) -> Traffic:
        bursts, copies = self.bursts(tile), self.value.phases
        aligned = Bursts(bursts.count, bursts.length + ALIGNED_BYTES // 2, ALIGNED_BYTES)
        traffic = aligned.traffic(platform, "gm_to_ub", copies)
        traffic = self._sharing(replace(traffic, bytes=bursts.count * bursts.length), tile, platform)
        issuing = copies * _PHASE_LOOP_CYCLES
        return replace(traffic, cycles=max(traffic.cycles, issuing), missing=max(traffic.missing, issuing))


def _ends(cols: Expr, ends: Value) -> list[tuple[Expr, Expr]]:
    """The start and length of each end of a row. Both start on a block, and together cover what the middle may miss."""
    unit, block = ALIGNED_BYTES // ends.dtype.size, BLOCK // ends.dtype.size
    last = (cols - 1) // block * block - unit
    return [(ZERO, expr(unit)), (last, unit + (cols - 1) % block + 1)][: 1 + (ends.shape is Shape.ENDS)]


@dataclass(frozen=True, eq=False)
class FetchEnds(Fetch):
    """They go through L2, where the middles and the neighbouring rows then find the sectors that they share."""

    whole: Shape = Shape.FULL

    def _axes(self) -> tuple[Var | None, Var | None]:
        return Fetch(replace(self.result, shape=self.whole), (), self.axes, self.loc, self.access, self.nest)._axes()

    def statements(self, site: Site) -> Iterator[Stmt]:
        (rows, cols), down = self._extents(site), self._strides()[0]
        for end, (first, length) in enumerate(_ends(cols, self.value)):
            gm = self._window(site, self._start(site) + first, (down, ONE), (rows, length))
            yield COPY(src=gm, dst=site.homes[self.value].box(1, rows, length, origin=(end,)), loc=self.loc)

    def traffic(self, tile: Tile, platform: Platform) -> Traffic:
        rows, ends = self._sizes(tile)[0], tile.dims(self.value)[0]
        bursts = Bursts(ends * rows, ALIGNED_BYTES + BLOCK // 4, self.value.dtype.size)
        traffic = bursts.traffic(platform, "gm_to_ub", ends)
        missing = traffic.cycles + (traffic.missing - traffic.cycles) / ends  # a row ends where the next starts
        return Traffic(traffic.cycles, missing, 0)


@dataclass(frozen=True, eq=False)
class Repair(Work):
    """Rows from their middles and their ends."""

    @property
    def updates(self) -> Value | None:
        return self.operands[0]

    def statements(self, site: Site) -> Iterator[Stmt]:
        rows, cols = site.tile.rows, site.place.cols
        target, ends = site.homes[self.result], site.homes[self.operands[1]]
        for end, (first, length) in enumerate(_ends(cols, self.operands[1])):
            if constant(length) is None and self.result.dtype.size > 1:
                length = expr(END_BYTES // self.result.dtype.size)  # on into the padding, with one mask for all tiles
            if self.result.shape is Shape.ROW:
                dst, src = target.box(length, origin=(first,)), ends.box(1, 1, length, origin=(end,))
            else:
                dst, src = target.box(rows, length, origin=(0, first)), ends.box(1, rows, length, origin=(end,))
            yield Map(dst, Lanes(src), loc=self.loc)

    def cycles(self, tile: Tile, costs: VectorCosts) -> float:
        step = costs.step("vector_alu", self.result.dtype)
        return (
            tile.dims(self.operands[1])[0] * costs.matrix(step, tile.rows, REPEAT // self.result.dtype.size)
            + step.latency
        )


@dataclass(frozen=True, eq=False)
class Exchange(Work):
    """A core's part of a reduction goes to GM scratch, or all parts come from there."""

    scratch_name: str = ""

    def statements(self, site: Site) -> Iterator[Stmt]:
        tile, place, parts = site.tile, site.place, site.aliases[self.scratch_name]
        count = place.rows if site.nest.along == site.nest.col else place.cols
        count = call("select", place.exists, count, ZERO, dtype=DType.I64)
        if self.operands:
            gm = view(parts, (place.task, place.part, 0), (1, 1, count))
            yield COPY(src=site.homes[self.result].box(count), dst=gm, loc=self.loc)
        else:
            gm = view(parts, (place.task, 0, 0), (1, tile.parts, count))
            yield COPY(src=gm, dst=site.homes[self.result].box(tile.parts, count), loc=self.loc)
