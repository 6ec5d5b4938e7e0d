"""The buffers of a stage. A result takes the buffer of an operand that nothing else needs."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

from compiler.ir.build import call
from compiler.ir.nodes import Call, Const, Expr
from compiler.passes.vector_tiles.program import Stage
from compiler.passes.vector_tiles.tiles import Shape, Value
from compiler.passes.vector_tiles.transfers import Deliver, Exchange, Fetch, Repair
from compiler.passes.vector_tiles.work import Compute, Work
from isa_spec.dtypes import DType

_SMALL = (Shape.COLUMN, Shape.POINT, Shape.ENDS)


class Reuse(IntEnum):
    """More saves memory, and keeps a buffer from DMA for longer."""

    WORK = 0
    LOADS = 1
    """Results may overwrite what was loaded."""
    ALL = 2
    """And leave from wherever they are made."""


@dataclass(frozen=True)
class Depths:
    """The versions of each large buffer that is loaded, or only stored."""

    loads: int
    stores: int


@dataclass(eq=False)
class Slot:
    value: Value
    """The first that it holds."""
    loaded: bool = False
    stored: bool = False
    first: int | None = None
    """The positions, among the stage's vector work, of its first and last use."""
    last: int = -1

    def versions(self, depths: Depths | None) -> int:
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
        if contracts:
            self._contract()
        self._assign()

    @cached_property
    def distinct(self) -> list[Slot]:
        return list(dict.fromkeys(self.slots.values()))

    def _may_hold(self, result: Value, was_loaded: bool) -> bool:
        return self.reuse >= max(Reuse.LOADS if was_loaded else 0, Reuse.ALL if result in self._leaving else 0)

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
                usable = (slot for slot in (*own, *alike) if self._may_hold(result, slot.loaded))
                self.slots[result] = self.slots[work.updates] if work.updates else next(usable, Slot(result))
            free = [slot for slot in (*free, *dying) if slot is not self.slots.get(result)]
            for slot in (self.slots[each] for each in (*work.operands, result) if each in self.slots):
                slot.first, slot.last = position if slot.first is None else slot.first, position
        for value in self._leaving.intersection(self.slots):
            self.slots[value].stored = True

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
