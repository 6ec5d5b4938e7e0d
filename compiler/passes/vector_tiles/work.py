"""The vector operations of one tile: what each reads and makes, what it costs, and its statements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from compiler.ir.arithmetic import maximum, minimum
from compiler.ir.build import ZERO, call, cast, constant, expr
from compiler.ir.nodes import Buffer, Call, Expr, For, Load, Parallel, Stmt, Store, Var
from compiler.ir.traverse import leaves, substitute
from compiler.lowering.costs import INTERLEAVED, VectorCosts
from compiler.lowering.reduction_routes import column_route, row_route
from compiler.operations.reduce import REDUCE
from compiler.options import Context
from compiler.passes.chains import chains_maps
from compiler.passes.vector_tiles.instructions import as_lanes
from compiler.passes.vector_tiles.nest import Nest
from compiler.passes.vector_tiles.tiles import Home, Place, Shape, Tile, Value
from isa_spec.dtypes import DType
from isa_spec.listing import Location
from isa_spec.machine import BLOCK, REPEAT

SCALAR_ROW_REPEATS = 12  # from here on, the scalar unit fetches a row's operand within the row's own time
_WITH_A_SCALAR = ("add", "mul", "max", "min", "sub")
_BITWISE = ("and", "or", "xor", "not", "reinterpret")
_STRIP_TEMPORARIES = 4


def costs_in(context: Context) -> VectorCosts:
    return VectorCosts(context.platform, context.choices.scratch_bytes, chains_maps(context))


@dataclass(frozen=True)
class Site:
    """All that an operation needs to be written out for one tile."""

    context: Context
    nest: Nest
    tile: Tile
    place: Place
    homes: Mapping[Value, Home]
    aliases: dict[object, Buffer]
    """Those made so far in the kernel, by what they are for."""

    def var(self, name: str) -> Var:
        return Var(self.context.names.fresh(name))

    def by_element(self, value: Value) -> Home:
        """A spaced value's buffer, with each element's own run as a last axis."""
        *outer, length = self.homes[value].buffer.dims
        return self._reshaped(value, "elements", *outer, length // value.spacing, value.spacing)

    def by_phase(self, value: Value) -> Home:
        """A transpose's buffer, with its rows in groups that have one of each phase."""
        *outer, rows, length = self.homes[value].buffer.dims
        return self._reshaped(value, "phases", *outer, rows // value.phases, value.phases, length)

    def flat(self, value: Value) -> Home:
        """A dense tile's buffer, as one run."""
        *outer, rows, length = self.homes[value].buffer.dims
        return self._reshaped(value, "flat", *outer, rows * length)

    def _reshaped(self, value: Value, suffix: str, *dims: int) -> Home:
        home = self.homes[value]
        if home.buffer not in self.aliases:
            name, shape = self.context.names.fresh(f"{home.buffer.name}_{suffix}"), tuple(map(expr, dims))
            self.aliases[home.buffer] = replace(
                home.buffer, name=name, shape=shape, pitch=dims[-1], alias_of=home.buffer
            )
        return replace(home, buffer=self.aliases[home.buffer])


@dataclass(frozen=True, eq=False)
class Work(ABC):
    result: Value
    operands: tuple[Value, ...]
    axes: frozenset[Var]
    """Those that its result varies along."""
    loc: Location | None

    @property
    def is_small(self) -> bool:
        """It works on what reductions give, and so takes little more than its latency."""
        return all(each.shape in (Shape.COLUMN, Shape.POINT, Shape.PARTS) for each in (self.result, *self.operands))

    def overwrites(self) -> tuple[Value, ...]:
        """The operands whose buffer the result could take, if nothing else needs them."""
        return ()

    @property
    def updates(self) -> Value | None:
        """The operand whose buffer the result must take."""
        return None

    @abstractmethod
    def statements(self, site: Site) -> Iterator[Stmt]: ...

    def cycles(self, tile: Tile, costs: VectorCosts) -> float:
        """On the vector pipe, until the result can be read."""
        return 0

    def scratch(self, tile: Tile, costs: VectorCosts) -> int:
        """The bytes of temporaries that its lowering takes."""
        return 0


@dataclass(frozen=True, eq=False)
class Compute(Work):
    """An element-wise expression of the operands and the axes."""

    value: Expr = ZERO
    addend: Value | None = None
    """The operand that a multiply-add accumulates into."""
    exact: bool = False
    """It must leave alone what lies past the end of the reduced axis."""

    def overwrites(self) -> tuple[Value, ...]:
        return tuple(each for each in self.operands if each.kind == self.result.kind)

    @property
    def updates(self) -> Value | None:
        return self.addend

    @cached_property
    def _shapes(self) -> set[Shape]:
        return {operand.shape for operand in self.operands}

    @cached_property
    def _lanewise(self) -> Expr:
        return as_lanes(cast(self.value, self.result.dtype), [each.var for each in self.operands], self.axes)

    @cached_property
    def _uses_axes(self) -> bool:
        return not self.axes.isdisjoint(leaves(self.value))

    def _rows_at_once(self, tile: Tile, costs: VectorCosts) -> int:
        """Fewer than the tile's where its rows, or bands of them, are better taken as flat runs."""
        if self.result.shape is not Shape.FULL:
            return tile.dims(self.result)[0]
        if Shape.BAND in self._shapes:
            return tile.band
        value, columns = self.value, [each.var for each in self.operands if each.shape is Shape.COLUMN]
        if not isinstance(value, Call) or value.function not in _WITH_A_SCALAR or len(self.operands) != 2:
            return tile.rows
        takes_scalar = value.args[1] in columns or (value.args[0] in columns and value.function != "sub")
        long_rows = tile.pitch * value.dtype.size >= SCALAR_ROW_REPEATS * REPEAT
        return 1 if takes_scalar and long_rows and not costs.in_registers else tile.rows

    def _mixes_lanes(self, costs: VectorCosts) -> bool:
        """Bits and bytes are moved and combined as words, whose padding the checks would take to spoil the rest."""
        is_bytewise = not isinstance(self.value, Call) or self.value.function in _BITWISE
        on_bits = sum(step.on_bits for step in costs.steps_of(self._lanewise) or ())
        return on_bits > 1 or (is_bytewise and self.result.dtype.size == 1 and bool(self.operands))

    def statements(self, site: Site) -> Iterator[Stmt]:
        tile, place, nest, shape = site.tile, site.place, site.nest, self.result.shape
        costs = costs_in(site.context)
        row, col, group = site.var("row"), site.var("col"), site.var("rows")
        groups = tile.rows // self._rows_at_once(tile, costs) if shape is Shape.FULL else 1
        first = group * (tile.rows // groups) if groups > 1 else ZERO
        down, lanes = first + row, {row: expr(tile.rows // groups), col: expr(tile.pitch)}
        unpadded = self._mixes_lanes(costs)
        if unpadded or (self.exact and nest.along == nest.row):
            lanes[row] = maximum(minimum(place.rows - first, lanes[row]), 0)
        # A fill goes to the end, since running results are reduced whole.
        is_symbolic = constant(nest.extents[nest.col]) is None and bool(self.operands)
        if not nest.is_dealt and (unpadded or is_symbolic or (self.exact and nest.along == nest.col)):
            lanes[col] = place.cols
        if shape is Shape.BAND:
            lanes[row] = expr(tile.band)
        elif shape is Shape.COLUMN:
            lanes = {row: lanes[row] if unpadded else expr(tile.lanes(self.result))}
        elif shape is not Shape.FULL:
            lanes = {col: lanes[col] if shape is Shape.ROW else expr(1 if unpadded else tile.lanes(self.result))}

        def element(value: Value) -> Load:
            point = (col,) if shape is Shape.POINT else (ZERO,)
            indices = {Shape.FULL: (down, col), Shape.BAND: (row, col), Shape.COLUMN: (down,), Shape.ROW: (col,)}
            return site.homes[value].at(*indices.get(value.shape, point))

        indices = {**place.origin}
        for axis, step in ((nest.row, down), (nest.col, col)):
            indices[axis] = indices.get(axis, ZERO) + step
        value = substitute(self.value, {**indices, **{each.var: element(each) for each in self.operands}})
        target = element(self.result)
        store = Store(target.buffer, target.indices, cast(value, self.result.dtype), loc=self.loc)
        loop = Parallel(tuple(lanes), tuple(lanes.values()), (store,), loc=self.loc)
        yield For(group, ZERO, expr(groups), (loop,), loc=self.loc) if groups > 1 else loop

    def cycles(self, tile: Tile, costs: VectorCosts) -> float:
        lanes, at_once = tile.lanes(self.result), self._rows_at_once(tile, costs)
        steps = costs.steps_of(self._lanewise, fused=self.addend is not None)
        if steps is None:
            return lanes * costs.scalar_element
        if len(tile.dims(self.result)) == 1:
            return sum(costs.run(step, lanes) + step.latency for step in steps)
        rows = tile.dims(self.result)[0]
        broadcasts = at_once > 1 and (self._uses_axes or bool(self._shapes & {Shape.COLUMN, Shape.ROW}))
        if not broadcasts:
            return sum(rows // at_once * costs.run(step, at_once * tile.pitch) + step.latency for step in steps)
        if rows > 1 and tile.pitch * self.result.dtype.size % BLOCK:
            return lanes / costs.rate("vector_gather", DType.U32) + rows * costs.scalar_element * 8
        by_row = len(steps) > 1 and (self._uses_axes or any(step.on_bits for step in steps))
        if by_row:
            return rows * sum(costs.run(step, tile.pitch) + step.latency for step in steps)
        has_column = Shape.COLUMN in self._shapes
        spreading = costs.latency("vector_alu") + rows / 8 if has_column else 0
        return spreading + sum(costs.matrix(step, rows, tile.pitch, has_column) + step.latency for step in steps)

    def scratch(self, tile: Tile, costs: VectorCosts) -> int:
        steps = costs.steps_of(self._lanewise, fused=self.addend is not None) or ()
        lanes, bits = tile.lanes(self.result), sum(step.on_bits for step in steps)
        is_ragged = tile.pitch * self.result.dtype.size % BLOCK and self.result.shape in (Shape.FULL, Shape.BAND)
        staged = 3 if is_ragged and self._shapes - {Shape.FULL, Shape.BAND} else 0
        strips = min(max(len(steps) - bits - 1 + 2 * self._uses_axes + staged, 0), _STRIP_TEMPORARIES)
        blocks = sum(each.shape is Shape.COLUMN for each in self.operands) * tile.rows + 8
        return strips * min(costs.scratch_bytes, lanes * 4) + bits * (lanes // 8 + BLOCK) + blocks * BLOCK


@dataclass(frozen=True, eq=False)
class Fold(Work):
    """The terms of a row reduction, made a length at a time and combined at once, so that they need no whole tile."""

    value: Expr = ZERO
    how: str = "add"

    def _lengths(self, tile: Tile) -> Iterator[tuple[int, int]]:
        step = tile.dims(self.result)[1]
        return ((start, min(step, tile.cols - start)) for start in range(0, tile.cols, step))

    def statements(self, site: Site) -> Iterator[Stmt]:
        for start, length in self._lengths(site.tile):
            row, col = site.var("row"), site.var("col")
            term = substitute(self.value, {each.var: site.homes[each].at(row, start + col) for each in self.operands})
            total = site.homes[self.result].at(row, col)
            store = Store(total.buffer, total.indices, call(self.how, total, term) if start else term, loc=self.loc)
            yield Parallel((row, col), (expr(site.tile.rows), expr(length)), (store,), loc=self.loc)

    def cycles(self, tile: Tile, costs: VectorCosts) -> float:
        term = costs.steps_of(as_lanes(self.value, [each.var for each in self.operands], ())) or ()
        add = costs.step("vector_mla" if self._contracts else "vector_arithmetic", self.result.dtype, sources=2)
        later = (add,) if self._contracts else (*term, add)
        return sum(
            tile.rows * costs.run(step, length) + step.latency
            for start, length in self._lengths(tile)
            for step in (later if start else term)
        )

    @property
    def _contracts(self) -> bool:
        return isinstance(self.value, Call) and (self.how, self.value.function) == ("add", "mul")

    def scratch(self, tile: Tile, costs: VectorCosts) -> int:
        return 0 if self._contracts else min(costs.scratch_bytes, tile.bytes(self.result))


@dataclass(frozen=True, eq=False)
class Reduce(Work):
    how: str = "add"
    axis: int = 1
    length: Expr | None = None
    """How much of the operand's axis counts; by default all."""
    of_piece: bool = False
    """Only what lies inside the index space counts."""
    interleaved: bool = False

    @property
    def _is_known(self) -> bool:
        return not self.of_piece and (self.length is None or constant(self.length) is not None)

    def _extents(self, tile: Tile) -> list[int]:
        extents = list(tile.dims(self.operands[0]))
        if self.operands[0].shape is not Shape.FOLDED:
            extents[self.axis] = constant(self.length) or (tile.cols if self.axis else extents[0])
        return extents

    def statements(self, site: Site) -> Iterator[Stmt]:
        source = site.homes[self.operands[0]]
        extents = list(map(expr, self._extents(site.tile)))
        if not self._is_known:
            extents[self.axis] = site.place.cols
        if self.result.dtype.size == 1 and site.nest.along == site.nest.row:
            extents[1] = site.place.cols  # as in `Compute._mixes_lanes`
        dst = site.homes[self.result].box(extents[1 - self.axis])
        axis = len(source.version) + self.axis
        yield REDUCE(
            src=source.box(*extents),
            dst=dst,
            how=self.how,
            axis=axis,
            roomy=True,
            interleaved=self.interleaved,
            loc=self.loc,
        )

    def _route(self, tile: Tile, costs: VectorCosts) -> tuple[float, int]:
        (rows, cols), dtype = self._extents(tile), self.result.dtype
        pitch = tile.dims(self.operands[0])[1]
        if rows > 1 and pitch * dtype.size % BLOCK:
            staged = cols / costs.rate("vector_gather", DType.U32) + costs.scalar_element * 8
            return rows * staged, 3 * costs.scratch_bytes
        route = (
            row_route(costs, dtype, rows, cols, pitch, self._is_known)
            if self.axis
            else column_route(costs, dtype, rows, cols)
        )
        return route.cycles, route.scratch + (0 if dtype.size > 1 else 3 * costs.scratch_bytes)

    def cycles(self, tile: Tile, costs: VectorCosts) -> float:
        if costs.in_registers and self.axis and self.result.dtype.is_float:
            (rows, cols), last = self._extents(tile), costs.step("vector_reduce", self.result.dtype)
            return costs.matrix(costs.step("vector_alu", last.dtype), rows, cols) + rows * last.latency
        return self._route(tile, costs)[0]

    def scratch(self, tile: Tile, costs: VectorCosts) -> int:
        return self._route(tile, replace(costs, exposed=INTERLEAVED) if self.interleaved else costs)[1]
