"""Collects micro-ops, and lays out the register file that they work on."""

from collections.abc import Hashable, Sequence

from backend_sim.decode.symbols import ANY, LEAF, Bounds, Symbol, Term, bounds_of, leaf
from backend_sim.engine.codes import Op
from backend_sim.native.intrinsics import wrap


class Emitter:
    """Within a basic block, a formula is computed once and a guard is made once."""

    def __init__(self, variables: Sequence[Hashable]) -> None:
        self.code: list[int] = []
        self.slots = {variable: slot for slot, variable in enumerate(variables)}
        """The slots that are known by a name. `variables` come first."""
        self.initial = [0] * len(self.slots)
        self._constants: dict[int, int] = {}
        self._scratch: list[int] = []
        self._scratch_used = 0
        self._leaves: dict[Hashable, Term] = {}
        self._guarded: set[tuple[Term, ...]] = set()

    def start_block(self) -> None:
        self._scratch_used = 0
        self._leaves.clear()
        self._guarded.clear()

    def slot(self, name: Hashable) -> int:
        if name not in self.slots:
            self.slots[name] = self._allocate([0])
        return self.slots[name]

    def read(self, name: Hashable, bounds: Bounds = ANY) -> Term:
        if name not in self._leaves:
            self._leaves[name] = leaf(self.slot(name), bounds)
        return self._leaves[name]

    def overwrite(self, name: Hashable) -> int:
        """The slot of `name`, for a micro-op that is about to change it."""
        self._leaves.pop(name, None)
        return self.slot(name)

    def assign(self, name: Hashable, value: Term) -> None:
        op, args = (value.op, value.args) if _is_pending(value) and isinstance(value, Symbol) else (Op.ADD, (value, 0))
        sources = [self.place(arg) for arg in args]
        self.append(op, self.overwrite(name), *sources)

    def emit(self, op: int, d: int = 0, a: Term = 0, b: Term = 0, c: int = 0) -> int:
        """Append a micro-op, and return the position of its `d`."""
        return self.append(op, d, self.place(a), self.place(b), c)

    def guard(self, site: int, value: Term, low: Term, high: Term) -> None:
        least, most = bounds_of(value)
        if (bounds_of(low)[1] > least or bounds_of(high)[0] < most) and (value, low, high) not in self._guarded:
            self._guarded.add((value, low, high))
            self.emit(Op.GUARD, site, low, high, self.place(value))

    def pack(self, words: Sequence[Term]) -> int:
        """Put `words` in consecutive slots, and return the first."""
        first = self._allocate([0 if isinstance(word, Symbol) else wrap(int(word)) for word in words])
        for slot, word in enumerate(words, first):
            if _is_pending(word):
                self.place(word, slot)
            elif isinstance(word, Symbol):
                self.emit(Op.ADD, slot, word)
        return first

    def place(self, term: Term, home: int | None = None) -> int:
        """The slot that holds `term`, computing it if need be."""
        if not isinstance(term, Symbol):
            if term not in self._constants:
                self._constants[term] = self._allocate([wrap(int(term))])
            return self._constants[term]
        if term.slot is None:
            sources = [self.place(arg) for arg in term.args]
            term.slot = self._take_scratch() if home is None else home
            self.append(term.op, term.slot, *sources)
        return term.slot

    def append(self, op: int, d: int, a: int, b: int, c: int = 0) -> int:
        self.code += (op, d, a, b, c)
        return len(self.code) - 4

    def _allocate(self, values: list[int]) -> int:
        self.initial += values
        return len(self.initial) - len(values)

    def _take_scratch(self) -> int:
        if self._scratch_used == len(self._scratch):
            self._scratch.append(self._allocate([0]))
        self._scratch_used += 1
        return self._scratch[self._scratch_used - 1]


def _is_pending(term: Term) -> bool:
    return isinstance(term, Symbol) and term.slot is None and term.op != LEAF
