"""All the work of a nest's tiles, in stages.

Where a tile or a team holds the whole of the reduced axis, there is one stage, after one for what no tile changes.
Otherwise each level of reductions is a pass over it in pieces, which computes again what it needs of earlier passes.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from compiler.ir.arithmetic import compare, factor_of
from compiler.ir.build import ONE, TRUE, ZERO, call, constant
from compiler.ir.nodes import Buffer, Call, Const, Expr, Load, Store, Var
from compiler.ir.traverse import leaves, substitute
from compiler.operations.reduce import identity_of
from compiler.passes.vector_tiles.flow import Step
from compiler.passes.vector_tiles.nest import Access, Nest
from compiler.passes.vector_tiles.rearranging import Close, Deal, Space, Stretch, Turn, Weave
from compiler.passes.vector_tiles.space import Reduced
from compiler.passes.vector_tiles.tiles import ALIGNED_BYTES, Shape, Value
from compiler.passes.vector_tiles.transfers import (
    Deliver,
    Exchange,
    Fetch,
    FetchEnds,
    FetchInPhases,
    FetchMiddles,
    Repair,
)
from compiler.passes.vector_tiles.work import Compute, Fold, Reduce, Work
from isa_spec.machine import BLOCK

_PACKED = {Shape.FULL: Shape.PACKED, Shape.ROW: Shape.ROW}


class Rows(StrEnum):
    PADDED = "padded"
    """Each is a burst, and starts on a block in UB."""
    DENSE = "dense"
    """They lie in UB as in GM, so a tile is one long copy."""
    REPAIRED = "repaired"
    """They are padded, and each is loaded from a sector boundary, with its ends apart."""
    DEALT = "dealt"
    """A tile is one long copy, and is transposed in UB, so that lanes run across the rows."""


class Passes(StrEnum):
    ONE = "whole"
    PIECES = "pieces"
    """One core takes the reduced axis in pieces."""
    SHARED = "shared"
    """Several cores do, and each pass is a launch."""
    TEAM = "team"
    """Several cores hold it together, a piece each, and exchange their parts of each reduction."""

    @property
    def reads_once(self) -> bool:
        return self in (Passes.ONE, Passes.TEAM)


@dataclass(frozen=True)
class Form:
    rows: Rows
    passes: Passes
    bands: bool
    steady: frozenset[Var]
    """The axes along which all the tiles of a core have one place."""
    hoists_work: bool = True
    """Whether what is computed from steady loads is kept too, and not only those."""
    has_tails: bool = False
    """A repaired row's last bytes are fetched apart too, through L2, since they share a line with another tile's."""
    folds: bool = False
    """Whether the terms of a reduction are combined as they are made, where that saves a tile."""
    interleaved: bool = False
    """Whether other tiles' work will fill the waits of a reduction, so that it can have more levels."""
    negates: bool = False
    """Whether a column that is subtracted is negated first."""
    stretches: bool = False
    """Whether a column is first made a whole tile, since dense rows do not start on blocks."""


@dataclass(frozen=True)
class Stage:
    works: tuple[Work, ...]
    repeats: bool
    """It runs for each tile or piece of a core."""


class Program:
    def __init__(self, nest: Nest, form: Form, streamed: Collection[Buffer], evicts: bool) -> None:
        """`streamed` has the tensors that need not stay in L2 once they are read, and `evicts` is `Fetch`'s."""
        self.nest, self.form, self.streamed, self.evicts = nest, form, streamed, evicts
        self.works: list[Work] = []
        self.made: dict[Value, Work] = {}
        self.level: dict[Work, int] = {}
        self.accumulations: dict[Work, list[Work]] = {}
        """Each accumulation, with the work that hands a core's part of it on."""
        self._values: dict[Expr, Value] = {}
        self._bands: dict[Value, Value] = {}
        self._stretched: dict[Value, Value] = {}
        self._written = {access.buffer.storage for access in nest.outputs.values()}
        for var, step in nest.flow.steps.items():
            self._values[var] = self._step(var, step)
        weaves = [group for group in nest.weaves if self._value_of(group[0]).shape is Shape.FULL]
        alone = (store for store in nest.outputs if not any(store in group for group in weaves))
        self.delivers = [*map(self._weave, weaves), *(self._deliver(store, nest.outputs[store]) for store in alone)]

    def launches(self) -> list[list[Stage]]:
        if self.form.passes.reads_once:
            once = [work for work in self.works if self._is_hoisted(work)]
            launches = [[Stage(tuple(once), False), Stage(tuple(w for w in self.works if w not in once), True)]]
        elif self.form.passes is Passes.PIECES:
            launches = [self._in_pieces()]
        else:
            launches = [self._shared(level) for level in range(max(self.level.values()) + 1)]
        fetched = [work for stages in launches for stage in stages for work in stage.works if isinstance(work, Fetch)]

        def hinted(work: Work) -> Work:
            if isinstance(work, Reduce):
                return replace(work, interleaved=self.form.interleaved)
            if isinstance(work, Fetch) and fetched.count(work) == 1 and self._is_read_once(work):
                return replace(work, read_once=True, evicts=self.evicts)
            return work

        return [[replace(s, works=tuple(map(hinted, s.works))) for s in stages if s.works] for stages in launches]

    def _is_read_once(self, work: Fetch) -> bool:
        assert work.access
        tensor = work.access.buffer.storage
        alone = sum(access.buffer.storage == tensor for access in self.nest.inputs.values()) == 1
        everywhere = all(axis in work.access.strides for axis, extent in self.nest.extents.items() if extent != ONE)
        return alone and everywhere and tensor in self.streamed and not isinstance(work, FetchEnds)

    def _is_hoisted(self, work: Work) -> bool:
        if isinstance(work, Deliver) or not self._is_steady(work.axes):
            return False
        return self.form.hoists_work or isinstance(work, Fetch)

    def _is_steady(self, axes: frozenset[Var]) -> bool:
        reached = (axis for axis in self.nest.extents if axis in axes or axis == self.nest.along)
        return self.form.passes.reads_once and self.form.steady.issuperset(reached)

    def _is_wide(self, work: Work) -> bool:
        return self.nest.along in work.axes

    def _needs(self, sinks: Iterable[Work]) -> list[Work]:
        needed = set(sinks)
        for work in reversed(self.works):
            if work in needed:
                needed.update(self.made[operand] for operand in work.operands)
        return [work for work in self.works if work in needed]

    def _sinks(self, level: int) -> list[Work]:
        """What the pass at this level is for."""
        last = level == max(self.level.values())
        return (
            [w for w in self.delivers if self._is_wide(w)]
            if last
            else [w for w in self.accumulations if self.level[w] == level]
        )

    def _pass(self, level: int) -> Stage:
        needed = set(self._sinks(level))
        for work in reversed(self.works):
            if work in needed:
                needed.update(filter(self._is_wide, (self.made[operand] for operand in work.operands)))
        return Stage(tuple(work for work in self.works if work in needed), True)

    def _in_pieces(self) -> list[Stage]:
        narrow = [work for work in self.works if not self._is_wide(work)]
        stages = []
        for level in range(max(self.level.values()) + 1):
            between = (work for work in narrow if self.level[work] == level and work not in self.delivers)
            stages += [Stage(tuple(between), False), self._pass(level)]
        return [*stages, Stage(tuple(work for work in narrow if work in self.delivers), False)]

    def _shared(self, level: int) -> list[Stage]:
        sinks = self._sinks(level)
        after = [work for sink in sinks for work in self.accumulations.get(sink, ())]
        if level == max(self.level.values()):
            after = [work for work in self.delivers if not self._is_wide(work)]
        before = (work for work in self._needs([*sinks, *after]) if not self._is_wide(work) and work not in after)
        return [Stage(tuple(before), False), self._pass(level), Stage(tuple(after), False)]

    # The work of each step

    def _add(self, work: Work, makes: bool = True, level: int = 0) -> Value:
        self.level[work] = max([level, *(self.level[self.made[operand]] for operand in work.operands)])
        self.works.append(work)
        if makes:
            self.made[work.result] = work
        return work.result

    def _new(self, like: Value, suffix: str, shape: Shape | None = None, spacing: int = 1) -> Value:
        var = Var(self.nest.flow.names.fresh(f"{like.var.name}_{suffix}"), like.dtype)
        return Value(var, shape or like.shape, spacing)

    def _shape(self, axes: frozenset[Var]) -> Shape:
        nest = self.nest
        if nest.col in axes:
            return Shape.FULL if nest.row in axes or nest.extents[nest.row] == ONE else Shape.ROW
        return Shape.COLUMN if nest.row in axes else Shape.POINT

    def _step(self, var: Var, step: Step) -> Value:
        value = Value(var, self._shape(step.axes))
        if isinstance(step.value, Load):
            return self._fetch(value, step, self.nest.inputs[var])
        if isinstance(step.value, Reduced):
            return self._reduce(value, step, step.value)
        step = self._with_kept_divisor(self._with_negated_column(step, value), value)
        read = sorted(
            (leaf for leaf in leaves(step.value) if isinstance(leaf, Var) and leaf in self._values),
            key=lambda var: var.name,
        )
        operands = {var: self._stretch(self._operand(self._values[var], value), value) for var in read}
        expression = substitute(step.value, {var: operand.var for var, operand in operands.items()})
        return self._add(Compute(value, tuple(operands.values()), step.axes, step.loc, expression))

    def _with_negated_column(self, step: Step, result: Value) -> Step:
        """A scalar can only be added. Negating each row's takes the scalar unit too long, unless the rows are long."""
        value = step.value
        if not (self.form.negates and isinstance(value, Call) and value.function == "sub" and value.dtype.is_float):
            return step
        left, right = (self._values.get(arg) for arg in value.args)
        if not (left and right and left.shape is result.shape is Shape.FULL and right.shape is Shape.COLUMN):
            return step
        negated = self._new(right, "negated")
        self._add(Compute(negated, (right,), self.made[right].axes, step.loc, call("neg", right.var)))
        self._values[negated.var] = negated
        return replace(step, value=call("add", left.var, negated.var))

    def _with_kept_divisor(self, step: Step, result: Value) -> Step:
        """Division takes no scalar, so a constant would be spread again for each tile's means."""
        match step.value:
            case Call(function="div", args=(left, Const() as right)) if result.shape is Shape.COLUMN:
                if right not in self._values:
                    divisor = Compute(self._new(result, "divisor"), (), frozenset(), step.loc, right)
                    self._values[right] = self._values[divisor.result.var] = self._add(divisor)
                return replace(step, value=replace(step.value, args=(left, self._values[right].var)))
        return step

    def _operand(self, operand: Value, reader: Value) -> Value:
        maker = self.made[operand]
        is_kept = self._is_steady(maker.axes) and self.form.hoists_work
        if operand.shape is Shape.ROW and reader.shape is Shape.FULL and self.form.bands:
            if not is_kept and self.form.rows is not Rows.DENSE:
                return operand
            suffix, shape = "band", Shape.BAND
        elif operand.shape in (Shape.COLUMN, Shape.POINT) and operand.shape is not reader.shape:
            if not isinstance(maker, Fetch) or self._is_hoisted(maker):
                return operand
            suffix, shape = "held", operand.shape  # a scalar read of a load would wait for the next tile's loads too
        else:
            return operand
        if operand not in self._bands:
            copy = Compute(self._new(operand, suffix, shape=shape), (operand,), maker.axes, maker.loc, operand.var)
            self._bands[operand] = self._add(copy)
        return self._bands[operand]

    def _stretch(self, operand: Value, reader: Value) -> Value:
        if not (self.form.stretches and operand.shape is Shape.COLUMN and reader.shape is Shape.FULL):
            return operand
        if operand not in self._stretched:
            whole, maker = self._new(operand, "stretched", shape=Shape.FULL), self.made[operand]
            self._stretched[operand] = self._add(Stretch(whole, (operand,), maker.axes, maker.loc))
        return self._stretched[operand]

    def _spacing(self, value: Value, access: Access, reads: bool) -> int:
        """Close elements are loaded with the gaps between them. Others are a burst each, and so take a block."""
        nest = self.nest
        axis = {Shape.COLUMN: nest.row, Shape.POINT: None}.get(value.shape, nest.col)
        if axis is None or access.stride(axis) in (ZERO, ONE):
            return 1
        step, block = constant(access.stride(axis)), BLOCK // value.dtype.size
        if not reads or step is None or step >= block or access.buffer.storage in self._written:
            return block
        down = access.stride(nest.row) if value.shape is Shape.FULL else ZERO
        return step if down == ZERO or compare("gt", down, (nest.extents[axis] - 1) * step) == TRUE else block

    def _fetch(self, value: Value, step: Step, access: Access) -> Value:
        nest, where = self.nest, (step.axes, step.loc)
        if nest.is_dealt and value.shape in _PACKED:
            raw = self._add(Fetch(self._new(value, "packed", shape=_PACKED[value.shape]), (), *where, access, nest))
            return self._add(Deal(value, (raw,), *where))
        if value.shape is Shape.FULL and nest.is_turned(access):
            turned = replace(self._new(value, "turned", shape=Shape.TURNED), phases=self._phases(access))
            raw = self._add((FetchInPhases if turned.phases else Fetch)(turned, (), *where, access, nest))
            return self._add(Turn(value, (raw,), *where))
        if (spacing := self._spacing(value, access, reads=True)) > 1:
            raw = self._add(Fetch(self._new(value, "spaced", spacing=spacing), (), *where, access, nest))
            return self._add(Close(value, (raw,), *where))
        is_row = value.shape in (Shape.FULL, Shape.ROW) and not self._is_steady(step.axes)
        if self.form.rows is Rows.REPAIRED and is_row and is_misaligned(nest, access):
            ends = self._new(value, "ends", shape=Shape.ENDS if self.form.has_tails else Shape.HEADS)
            self._add(FetchEnds(ends, (), *where, access, nest, whole=value.shape))
            middles = self._new(value, "middles")
            self._add(FetchMiddles(middles, (), *where, access, nest, has_tails=self.form.has_tails))
            return self._add(Repair(value, (middles, ends), *where))
        return self._add(Fetch(value, (), *where, access, nest))

    def _phases(self, access: Access) -> int:
        """0 unless a transposed tensor is read from sector boundaries, which takes bytes that must not change."""
        if self.form.rows is not Rows.REPAIRED or access.buffer.storage in self._written:
            return 0
        step = factor_of(access.stride(self.nest.col)) * access.buffer.dtype.size
        return ALIGNED_BYTES // math.gcd(ALIGNED_BYTES, step) * is_misaligned(self.nest, access)

    def _value_of(self, store: Store) -> Value:
        assert isinstance(store.value, Var)
        return self._values[store.value]

    def _weave(self, stores: list[Store]) -> Work:
        values = tuple(map(self._value_of, stores))
        where = self.made[values[0]].axes, stores[0].loc
        woven = self._add(Weave(self._new(values[0], "woven", spacing=len(values)), values, *where))
        self._add(Deliver(woven, (woven,), *where, self.nest.outputs[stores[0]], self.nest), makes=False)
        return self.works[-1]

    def _deliver(self, store: Store, access: Access) -> Work:
        nest, value = self.nest, self._value_of(store)
        where = self.made[value].axes, store.loc
        if nest.is_dealt and value.shape in _PACKED:
            value = self._add(Deal(self._new(value, "packed", shape=_PACKED[value.shape]), (value,), *where, undo=True))
        elif value.shape is Shape.FULL and nest.is_turned(access):
            value = self._add(Turn(self._new(value, "turned", shape=Shape.TURNED), (value,), *where))
        elif (spacing := self._spacing(value, access, reads=False)) > 1:
            value = self._add(Space(self._new(value, "spaced", spacing=spacing), (value,), *where))
        self._add(Deliver(value, (value,), *where, access, nest), makes=False)
        return self.works[-1]

    def _reduce(self, result: Value, step: Step, reduced: Reduced) -> Value:
        nest, how, where = self.nest, reduced.how, (step.axes, step.loc)
        assert nest.along and isinstance(reduced.value, Var)
        terms, axis = self._values[reduced.value], int(nest.along == nest.col)
        if self.form.folds and reduced.value in self.nest.foldable:
            maker = self.made.pop(terms)
            assert isinstance(maker, Compute)
            self.works.remove(maker)
            folded = self._new(terms, "folded", shape=Shape.FOLDED)
            terms = self._add(Fold(folded, maker.operands, maker.axes, maker.loc, maker.value, how))
        if self.form.passes is Passes.ONE:
            return self._add(Reduce(result, (terms,), *where, how, axis, nest.extents[nest.along]))
        if self.form.passes is Passes.TEAM:
            own = self._add(Reduce(self._new(result, "part"), (terms,), *where, how, axis, of_piece=True))
            return self._combine(result, self._hand_on(own, result, step), how, step, self.level[self.made[terms]])
        level, total = self.level[self.made[terms]], self._new(terms, how)
        self._add(Compute(total, (), step.axes, step.loc, identity_of(how, total.dtype)), level=level)
        axes, combined = self.made[terms].axes, call(how, total.var, terms.var)
        adding = Compute(total, (total, terms), axes, step.loc, combined, exact=True)
        self._add(adding, makes=False)
        self.accumulations[adding] = []
        if self.form.passes is not Passes.SHARED:
            return self._add(Reduce(result, (total,), *where, how, axis), level=level + 1)
        own = self._add(Reduce(self._new(result, "part"), (total,), *where, how, axis))
        self.accumulations[adding] = [self.made[own], handing := self._hand_on(own, result, step)]
        return self._combine(result, handing, how, step, level)

    def _hand_on(self, own: Value, result: Value, step: Step) -> Exchange:
        """This core's part of a reduction goes to scratch."""
        work = Exchange(own, (own,), step.axes, step.loc, self.nest.flow.names.fresh(f"{result.var.name}_parts"))
        self._add(work, makes=False)
        return work

    def _combine(self, result: Value, handing: Exchange, how: str, step: Step, level: int) -> Value:
        """A reduction from the parts that all the cores have handed on."""
        name, where = handing.scratch_name, (step.axes, step.loc)
        parts = self._add(Exchange(self._new(result, "parts", shape=Shape.PARTS), (), *where, name), level=level + 1)
        return self._add(Reduce(result, (parts,), *where, how, 0))


def is_misaligned(nest: Nest, access: Access) -> bool:
    """Whether some of a tensor's rows may start inside a sector."""
    along = nest.row if nest.is_turned(access) else nest.col
    steps = (stride for axis, stride in access.strides.items() if axis in nest.extents and axis != along)
    return math.gcd(*map(factor_of, (access.offset, *steps))) * access.buffer.dtype.size % ALIGNED_BYTES != 0
