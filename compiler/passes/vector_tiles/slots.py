"""The buffers of a stage. A result takes the buffer of an operand that nothing else needs."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import IntFlag
from functools import cached_property

from compiler.ir.build import call
from compiler.ir.nodes import Call, Const, Expr
from compiler.passes.vector_tiles.program import Stage
from compiler.passes.vector_tiles.tiles import Shape, Value
from compiler.passes.vector_tiles.transfers import Deliver, Exchange, Fetch, Repair, Transfer
from compiler.passes.vector_tiles.work import Compute, Work
from isa_spec.dtypes import DType

_MOST_FLAGGED_LOADS = 3
_SMALL = (Shape.COLUMN, Shape.POINT, Shape.ENDS, Shape.HEADS)


class Reuse(IntFlag):
    """More saves memory, and keeps a buffer from DMA for longer."""

    WORK = 0
    LOADS = 1
    """Results may overwrite what was loaded."""
    STORES = 2
    """Results may leave from a buffer that other work has used."""
    ALL = LOADS | STORES


@dataclass(frozen=True)
class Depths:
    """The versions of each large buffer that is loaded, or only stored."""

    loads: int
    stores: int
    exchange: int = 0
    """In a team, the trips from storing a part of a reduction to loading all the parts."""
    strands: int = 0
    """How many tiles a trip takes, whose work is interleaved against a clock; 0 for one, in the order of the text."""


@dataclass(eq=False)
class Slot:
    value: Value
    """The first that it holds."""
    loaded: bool = False
    stored: bool = False
    first: int | None = None
    """The positions, among the stage's vector work, of its first and last use."""
    last: int = -1
    exchanges: int = 0
    """In a team, how many it outlasts."""

    waits: bool = False
    """It holds a value while small work goes on, when another strand would want it."""

    def strands(self, depths: Depths | None) -> int:
        """How many of each version there are."""
        is_own = self.loaded or self.stored or self.waits or self.value.shape is not Shape.FULL
        return max(depths.strands, 1) if depths and is_own else 1

    def copies(self, depths: Depths | None) -> int:
        return self.versions(depths) * self.strands(depths)

    def versions(self, depths: Depths | None) -> int:
        if depths and depths.exchange:
            ahead = 1 if self.value.shape is Shape.PARTS else depths.loads - 1
            return 1 + self.exchanges * depths.exchange + ahead * self.loaded + (depths.stores - 1) * self.stored
        if not depths or not (self.loaded or self.stored):
            return 1
        if self.value.shape in _SMALL:
            return 2
        return depths.loads if self.loaded else depths.stores


class Assigned:
    """A stage as loads, vector work and stores, with a slot for each value that does not outlast it."""

    def __init__(self, stage: Stage, kept: Collection[Value], reuse: Reuse, contracts: bool) -> None:
        self.repeats, self.kept, self.reuse = stage.repeats, kept, reuse
        moves = [work for work in stage.works if isinstance(work, Fetch | Deliver | Exchange)]
        self.loads = [work for work in moves if not work.operands]
        self.stores = [work for work in moves if work.operands]
        self.works = [work for work in stage.works if work not in moves]
        self.slots: dict[Value, Slot] = {w.result: Slot(w.result, True) for w in self.loads if w.result not in kept}
        self._leaving = {work.result for work in self.stores}
        self.leads = _leads(stage)
        """For each value, the exchanges between its making and the tile's end."""
        if any(self.leads.values()):
            self.works.sort(key=lambda work: (-self.leads[work.result], not work.is_small))
        if contracts:
            self._contract()
        self._assign()
        self._count_exchanges()

    @cached_property
    def distinct(self) -> list[Slot]:
        return list(dict.fromkeys(self.slots.values()))

    @property
    def is_crowded(self) -> bool:
        """Each load would take two flags either way, and a pair of pipes has eight."""
        return sum(1 + (load.result.shape is Shape.ENDS) for load in self.loads) > _MOST_FLAGGED_LOADS

    @cached_property
    def may_load_ahead(self) -> bool:
        """A tile's store must follow the load of the same elements. Across trips, only its data can see to that."""
        sources: dict[Value, set[Work]] = {work.result: {work} for work in self.loads}
        for work in self.works:
            sources[work.result] = set().union(*(sources.get(operand, ()) for operand in work.operands))
        return all(
            load in sources.get(store.result, ())
            for load in self.loads
            for store in self.stores
            if isinstance(load, Transfer) and isinstance(store, Transfer) and load.access and store.access
            if load.access.buffer.storage == store.access.buffer.storage
        )

    def _count_exchanges(self) -> None:
        leads: dict[Slot, set[int]] = defaultdict(set)
        for work in (*self.loads, *self.works):
            for value in (value for value in (work.result, *work.operands) if value in self.slots):
                leads[self.slots[value]].add(self.leads[work.result])
        for slot, own in leads.items():
            slot.exchanges = max(own) - min(own)

    def _may_hold(self, result: Value, was_loaded: bool) -> bool:
        return (Reuse.LOADS in self.reuse or not was_loaded) and (
            Reuse.STORES in self.reuse or result not in self._leaving
        )

    def _last_uses(self) -> dict[Value, int]:
        last = {operand: position for position, work in enumerate(self.works) for operand in work.operands}
        return last | dict.fromkeys(self._leaving, len(self.works))

    def _assign(self) -> None:
        last = self._last_uses()
        free: list[Slot] = []
        for position, work in enumerate(self.works):
            result = work.result
            dying = [self.slots[each] for each in work.operands if each in self.slots and last[each] == position]
            if result not in self.kept and result not in self.slots:
                own = (self.slots[each] for each in work.overwrites() if self.slots.get(each) in dying)
                alike = (slot for slot in free if slot.value.kind == result.kind)
                wider = (slot for slot in free if _has_room_for(slot.value, result))
                usable = (slot for slot in (*own, *alike, *wider) if self._may_hold(result, slot.loaded))
                self.slots[result] = self.slots[work.updates] if work.updates else next(usable, Slot(result))
            free = [slot for slot in (*free, *dying) if slot is not self.slots.get(result)]
            for slot in (self.slots[each] for each in (*work.operands, result) if each in self.slots):
                slot.first, slot.last = position if slot.first is None else slot.first, position
        for value in self._leaving.intersection(self.slots):
            self.slots[value].stored = True
        for slot in self.slots.values():
            slot.waits = any(work.result.shape in _SMALL for work in self.works[slot.first or 0 : slot.last])

    def _contract(self) -> None:
        """A float32 product that only one sum reads goes into that sum, if it can overwrite its other term."""
        readers = Counter(operand for work in (*self.works, *self.stores) for operand in work.operands)
        for work in list(self.works):
            if isinstance(work, Compute) and work.result.dtype is DType.F32 and work.result not in self.kept:
                for addend, product, negated in _sums(work):
                    maker = next((each for each in self.works if each.result == product), None)
                    factors = _factors(maker, negated) if readers[product] == 1 and product not in self.kept else None
                    if maker and factors and self._can_accumulate(work, addend):
                        value = call("add", addend.var, call("mul", *factors))
                        operands = tuple(dict.fromkeys((addend, *maker.operands)))
                        self.works[self.works.index(work)] = replace(
                            work, operands=operands, value=value, addend=addend
                        )
                        self.works.remove(maker)
                        break

    def _can_accumulate(self, work: Work, addend: Value) -> bool:
        was_loaded = addend in self.slots or any(isinstance(w, Repair) and w.result == addend for w in self.works)
        is_last = self._last_uses()[addend] == self.works.index(work)
        return is_last and addend not in self.kept and self._may_hold(work.result, was_loaded)


def _has_room_for(held: Value, result: Value) -> bool:
    are_tiles = held.kind[1:] == result.kind[1:] == (Shape.FULL, 1)
    return are_tiles and held.dtype.size > result.dtype.size > 1


def _leads(stage: Stage) -> dict[Value, int]:
    """Each value is made as late as its readers allow. Parts are loaded one exchange after they are stored."""
    leads: dict[Value, int] = defaultdict(int)
    loaded: dict[str, int] = {}
    for work in reversed(stage.works):
        if isinstance(work, Exchange) and not work.operands:
            loaded[work.scratch_name] = leads[work.result]
        elif isinstance(work, Exchange) and work.scratch_name in loaded:
            leads[work.result] = loaded[work.scratch_name] + 1
        for operand in work.operands:
            leads[operand] = max(leads[operand], leads[work.result])
    return leads


def _sums(work: Compute) -> list[tuple[Value, Value, bool]]:
    """The ways to see some work as one whole tile plus, or minus, another."""
    value = work.value
    terms: dict[Expr, Value] = {each.var: each for each in work.overwrites()}
    if work.exact or not isinstance(value, Call) or len(terms) != 2 or work.result.shape is not Shape.FULL:
        return []
    if value.function not in ("add", "sub") or set(value.args) != terms.keys():
        return []
    first, second = (terms[arg] for arg in value.args)
    return [(first, second, True)] if value.function == "sub" else [(first, second, False), (second, first, False)]


def _factors(work: Work | None, negated: bool) -> tuple[Expr, ...] | None:
    if not isinstance(work, Compute) or not isinstance(work.value, Call) or work.value.function != "mul":
        return None
    factors = sorted(work.value.args, key=lambda factor: isinstance(factor, Const))
    if any(isinstance(factor, Call) for factor in factors) or (negated and not isinstance(factors[1], Const)):
        return None
    return factors[0], call("neg", factors[1]) if negated else factors[1]


def assign(stages: list[Stage], reuse: Reuse, contracts: bool) -> tuple[list[Value], list[Assigned]]:
    """The values that pass from one stage to another, and the stages."""
    kept: dict[Value, None] = {}
    for stage in stages:
        made = {work.result for work in stage.works if work.result not in work.operands}
        kept |= dict.fromkeys(each for work in stage.works for each in work.operands if each not in made)
    return list(kept), [Assigned(stage, kept, reuse, contracts) for stage in stages]
