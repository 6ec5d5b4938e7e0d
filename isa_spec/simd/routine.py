"""A `simd` function as a tree of loops, with the bytes that each load and store touches.

Trip counts are known at the call and addresses are affine in the loops, so a call's footprints are formulas over its
operands, as those of any other instruction are.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from isa_spec.dtypes import DType
from isa_spec.errors import ListingError
from isa_spec.footprint import Strided, Use
from isa_spec.formula import Number, maximum, minimum
from isa_spec.instructions import simd
from isa_spec.instructions.vector_rearrange import BLOCKS
from isa_spec.listing import Address, Instruction, Label, Named, Value
from isa_spec.machine import BLOCK, REPEAT, Arch, Dialect
from isa_spec.printer import format_value
from isa_spec.record import Kind, Opcode, Operand, Operands
from isa_spec.spelling import kind_in, spell_mnemonic

_READS, _WRITES = (simd.LOAD, simd.LOAD_ONE, simd.GATHER), (simd.STORE, simd.SCATTER)
_NAMES = {
    Kind.VECTOR: simd.VECTORS,
    Kind.MASK: simd.MASKS,
    Kind.INT: simd.INTEGERS,
    Kind.FLOAT: simd.REALS,
    Kind.ADDRESS: simd.ADDRESSES,
}
REGISTER_KINDS = (Kind.VECTOR, Kind.MASK)


def value_of(given: int | str, o: Operands) -> Number:
    """A number, or the parameter of that name."""
    return getattr(o, given) if isinstance(given, str) else given


@dataclass(eq=False)
class Loop:
    trips: int | str
    level: int
    body: list["Node"] = field(default_factory=list)


@dataclass(eq=False)
class Step:
    """An instruction in its loops. `o` has its suffixes and operands, with registers and parameters by name."""

    instruction: Instruction
    loops: tuple[Loop, ...]
    o: Operands
    count: "Step | None" = None
    """Of a load or store: the `mask_first` that is sure to have set its mask."""
    is_covered: bool = False
    """Of a load: an earlier store wrote all that it reads."""

    @property
    def opcode(self) -> Opcode:
        return self.instruction.opcode

    @cached_property
    def result(self) -> str | None:
        return getattr(self.o, "dst", None)

    @cached_property
    def sources(self) -> list[str]:
        """The registers that it reads, in the order of its operands."""
        registers = (each.name for each in self.opcode.operands if each.kind in REGISTER_KINDS and each.name != "dst")
        return [name for name in (getattr(self.o, each) for each in registers) if name]

    @property
    def stores(self) -> bool:
        return self.opcode in _WRITES

    @property
    def is_indexed(self) -> bool:
        return self.opcode in (simd.GATHER, simd.SCATTER)

    @cached_property
    def dtype(self) -> DType:
        return getattr(self.o, "dtype", DType.U8)

    @cached_property
    def width(self) -> int:
        """How many lanes it works on, its mask aside."""
        widest = max(self.dtype.size, getattr(self.o, "to", self.dtype).size)
        return min(REPEAT // widest, getattr(self.o, "lanes", REPEAT), self.count.width if self.count else REPEAT)

    @cached_property
    def strides(self) -> tuple[int, ...]:
        return tuple(getattr(self.o, name) for name in simd.STRIDES[: len(self.loops)])

    @property
    def has_loose_mask(self) -> bool:
        """Whether only a run can tell which lanes its mask has."""
        return bool(getattr(self.o, "mask", 0)) and self.count is None

    @property
    def tail_level(self) -> int | None:
        """The loop in which its lanes run out."""
        return self.count.o.level if self.count and self.count.o.step else None

    def whole_trips(self, o: Operands) -> Number:
        """How many iterations at `tail_level` have all its lanes."""
        assert self.count is not None
        left, step = value_of(self.count.o.count, o), self.count.o.step
        return minimum((left + (step - self.width)) // step, value_of(self.loops[self.count.o.level].trips, o))

    def footprints(self, o: Operands) -> list[Strided]:
        """With a loop for each around it. If its lanes run out, the iteration in which they do has a second."""
        size, place = self.dtype.size, self.o.place
        use = Use.READ if not (self.stores or self.is_covered) else Use.WRITE
        if self.stores and (self.is_indexed or self.has_loose_mask):
            use = Use.UPDATE
        loops = [(value_of(loop.trips, o), stride) for loop, stride in zip(self.loops, self.strides, strict=True)]
        whole = Strided(place.base, use, self.width * size, tuple(loops), place.offset, self.dtype)
        if self.is_indexed or self.opcode is simd.LOAD_ONE:
            return [replace(whole, run=getattr(self.o, "elements", 1) * size)]
        if self.o.blk != 1:
            return [replace(whole, run=BLOCK, loops=(*loops, (BLOCKS, self.o.blk * BLOCK)))]
        if self.count is None:
            return [whole]
        left, level = value_of(self.count.o.count, o), self.tail_level
        if level is None:
            return [replace(whole, run=minimum(left, self.width) * size)]
        (trips, stride), full = loops[level], self.whole_trips(o)
        rest = minimum(maximum(left - full * self.count.o.step, 0), self.width) * size
        before, last = ((*loops[:level], (n, stride), *loops[level + 1 :]) for n in (full, minimum(trips - full, 1)))
        return [replace(whole, loops=before), replace(whole, run=rest, loops=last, offset=place.offset + full * stride)]

    def __str__(self) -> str:
        return spell_mnemonic(self.opcode, self.instruction.form)


Node: TypeAlias = Step | Loop


def steps_in(body: Iterable[Node]) -> Iterator[Step]:
    for node in body:
        yield from steps_in(node.body) if isinstance(node, Loop) else (node,)


class Routine:
    """Raises `ListingError` at the first line that is wrong."""

    def __init__(self, lines: Sequence[Instruction | Label]) -> None:
        self.lines = lines
        self.body: list[Node] = []
        self.counts: dict[str, int] = {}
        """The parameters that are trips or numbers of lanes, each with its greatest value."""
        self._open: list[Loop] = []
        self._named: set[str] = set()
        for line in lines:
            try:
                self._add(line)
            except ListingError as error:
                raise ListingError(error.message, line.origin or getattr(line, "location", None)) from None
        if self._open:
            raise ListingError("an rloop has no rend", lines[-1].origin)
        self.steps = list(steps_in(self.body))
        self.accesses = [step for step in self.steps if step.opcode in (*_READS, *_WRITES)]
        self.depth = max((len(step.loops) for step in self.steps), default=0)
        self.parameters = [name for name in (*simd.ADDRESSES, *simd.INTEGERS, *simd.REALS) if name in self._named]
        for step in self.accesses:
            step.count = None if step.is_indexed else self._count_of(step)
            step.is_covered = not step.stores and self._is_covered(step)

    def footprints(self, o: Operands) -> list[Strided]:
        return [footprint for step in self.accesses for footprint in step.footprints(o)]

    def length(self, o: Operands, body: Sequence[Node] | None = None) -> Number:
        """The instructions that a call runs, counted only until they pass `LONGEST_CALL`."""
        nodes = self.body if body is None else body
        lengths = (value_of(n.trips, o) * (1 + self.length(o, n.body)) if isinstance(n, Loop) else 1 for n in nodes)
        return minimum(sum(lengths), simd.LONGEST_CALL + 1)

    def _add(self, line: Instruction | Label) -> None:
        if isinstance(line, Label):
            raise ListingError("a simd function has no labels; its loops are rloop and rend")
        opcode, name = line.opcode, spell_mnemonic(line.opcode, line.form)
        if Dialect.SIMD not in opcode.dialects:
            raise ListingError(f"{name} cannot stand in a simd function")
        pairs = zip(opcode.operands, line.operands, strict=True)
        values = [self._operand(name, operand, kind_in(operand, opcode, line.form), value) for operand, value in pairs]
        step = Step(line, tuple(self._open), opcode.bind(Arch.A5, line.form, values, {}))
        _verify(step)
        body = self._open[-1].body if self._open else self.body
        if opcode is simd.LOOP:
            self._open.append(Loop(step.o.trips, len(self._open)))
            body.append(self._open[-1])
        elif opcode is simd.END:
            self._open.pop()
        else:
            body.append(step)

    def _operand(self, instruction: str, operand: Operand, kind: Kind, value: Value) -> Any:
        names = _NAMES[kind] if not operand.named or kind is Kind.MASK else ()
        name = value.name if isinstance(value, Named) else value.base if isinstance(value, Address) else None
        if name in names and isinstance(value, Address) == (kind is Kind.ADDRESS) and not getattr(value, "register", 0):
            self._named.add(name)
            if operand.limits:
                self.counts[name] = min(operand.limits[1], self.counts.get(name, operand.limits[1]))
            return value if isinstance(value, Address) else name
        if isinstance(value, int | float) and (kind in (Kind.INT, Kind.FLOAT) or value == operand.default):
            if operand.limits and not operand.limits[0] <= value <= operand.limits[1]:
                raise ListingError(
                    f"{operand.name} of {instruction}: {value} is outside {operand.limits[0]} to {operand.limits[1]}"
                )
            return value
        wanted = [
            *(["a number"] if kind in (Kind.INT, Kind.FLOAT) else []),
            *([f"{names[0]} to {names[-1]}"] if names else []),
        ]
        raise ListingError(
            f"{operand.name} of {instruction}: expected {' or '.join(wanted)}, not {format_value(value)}"
        )

    def _count_of(self, step: Step) -> Step | None:
        mask, position = getattr(step.o, "mask", 0), self.steps.index(step)
        setters = [other for other in self.steps if mask and other.result == mask]
        last = next((other for other in reversed(setters) if self.steps.index(other) < position), None)
        if last is None or last.opcode is not simd.FIRST or step.loops[: len(last.loops)] != last.loops:
            return None
        inner = step.loops[len(last.loops) :][:1]  # a later setter in this loop would reach the next iteration
        return None if any(loop in other.loops for loop in inner for other in setters) else last

    def _is_covered(self, load: Step) -> bool:
        earlier = self.accesses[: self.accesses.index(load)]
        stores = (s for s in earlier if s.opcode is simd.STORE and not s.has_loose_mask)
        return any(s.o.place.base == load.o.place.base and _covers(s, load) for s in stores)


def _verify(step: Step) -> None:
    o, depth = step.o, len(step.loops)
    problems = {
        f"loops nest at most {simd.LOOP_LEVELS} deep": step.opcode is simd.LOOP and depth == simd.LOOP_LEVELS,
        "this rend has no rloop": step.opcode is simd.END and not depth,
        f"{step} has a stride for a loop that is not around it": any(getattr(o, s, 0) for s in simd.STRIDES[depth:]),
    }
    if step.opcode is simd.FIRST and o.step:
        problems[f"there is no loop at level {o.level} around this"] = o.level >= depth
        problems["step must be 0, or at least lanes"] = o.step < o.lanes
    if hasattr(o, "place"):
        size = step.dtype.size
        problems[f"{step} needs multiples of {size} bytes"] = any(n % size for n in (o.place.offset, *step.strides))
        is_partial = bool(getattr(o, "mask", 0)) or step.width * size < REPEAT
        problems["with blk, it takes a whole register and no mask"] = getattr(o, "blk", 1) != 1 and is_partial
    for problem in (problem for problem, holds in problems.items() if holds):
        raise ListingError(problem)


def _covers(store: Step, load: Step) -> bool:
    """Whether the two have one shape, or the store fills a fixed range that holds the load, before that starts."""

    def shape(step: Step) -> tuple[object, ...]:
        count = step.count and (step.count.o.count, step.count.o.step, step.count.o.level)
        trips = [loop.trips for loop in step.loops]
        return step.o.place, step.o.blk, step.width * step.dtype.size, step.dtype.size, step.strides, trips, count

    if load.opcode is simd.LOAD and shape(store) == shape(load):
        return True
    is_fixed = all(s.count is None and all(isinstance(each.trips, int) for each in s.loops) for s in (store, load))
    if not is_fixed or set(store.loops) & set(load.loops):
        return False
    (written,), (read,) = store.footprints(Operands()), load.footprints(Operands())
    dense = written.run
    for trips, stride in sorted(written.loops, key=lambda loop: loop[1]):
        dense *= trips if stride == dense else 1
    return dense == written.span and written.offset <= read.offset and read.offset + read.span <= written.offset + dense
