"""What every instruction's kernel starts from: its operands, and its footprints taken from the record."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import permutations
from operator import or_

from backend_sim.kernels.code import Code, Value, Variable
from isa_spec.footprint import Footprint, Lanes, Strided, Use
from isa_spec.formula import Number, ceil_div, round_up
from isa_spec.machine import BLOCK, Arch
from isa_spec.record import INITIAL_STATE, Form, Opcode

DONE, DECLINED = 0, 1
_CACHE_LINE = 64


class Frame:
    """One instruction's kernel while it is being written.

    On entry to an emitter, at least one footprint is not empty, no strided write overlaps itself, and any source that
    the destination could overwrite too early has been copied aside.
    """

    def __init__(self, code: Code, opcode: Opcode, form: Form, arch: Arch) -> None:
        self.code = code
        count = len(opcode.operands)
        state = {name: code.argument(count + index) for index, name in enumerate(INITIAL_STATE)}
        self.o = opcode.bind(arch, form, map(code.argument, range(count)), state)
        """The operands, as the record's meaning sees them, but with host addresses."""
        self._footprints = {footprint.operand: footprint for footprint in opcode.footprints(self.o)}
        self._memories = {operand.name: set(operand.memories) for operand in opcode.operands}
        self._heap = Variable(code.constant(0))

    def write(self, emit: Callable[["Frame"], None]) -> None:
        with self.code.when(reduce(or_, (each.span for each in self._footprints.values())).eq(0)):
            self._leave(DONE)
        target = next(each for each in self._footprints.values() if Use.WRITE in each.use)  # any other is its twin
        if isinstance(target, Strided) or Use.READ in target.use:
            self.decline_if(~self._is_one_to_one(target))
        self._set_sources_aside(target)
        emit(self)
        self._leave(DONE)

    def decline_if(self, condition: Value) -> None:
        """Leave the instruction to its NumPy meaning. Nothing may have been written yet."""
        with self.code.when(condition, likely=False):
            self._leave(DECLINED)

    def scratch(self, size: Value) -> Value:
        """The address of `size` bytes that last until the kernel returns. A kernel has one such area."""
        self._heap.set(self.code.allocate(size + _CACHE_LINE))
        self.decline_if(self._heap.get().eq(0))
        return round_up(self._heap.get(), _CACHE_LINE)

    def address(self, operand: str) -> Value:
        """Of the first byte of the operand's footprint."""
        return getattr(self.o, operand) + self._footprints[operand].offset

    def strided(self, operand: str) -> Strided:
        footprint = self._footprints[operand]
        assert isinstance(footprint, Strided)
        return footprint

    def lanes(self) -> dict[str, Lanes]:
        """The footprints of the vector operands."""
        return {name: footprint for name, footprint in self._footprints.items() if isinstance(footprint, Lanes)}

    @contextmanager
    def runs(self, *operands: str) -> Iterator[list[Value]]:
        """Loop over the runs of strided footprints that have the same counts, giving the address of each."""
        addresses = [self.address(operand) for operand in operands]
        with ExitStack() as nest:
            for level in zip(*(self.strided(operand).loops for operand in operands), strict=True):
                index = nest.enter_context(self.code.loop(level[0][0]))
                addresses = [address + index * stride for address, (_, stride) in zip(addresses, level, strict=True)]
            yield addresses

    def _leave(self, status: int) -> None:
        with self.code.when(self._heap.get().ne(0)):
            self.code.free(self._heap.get())
        self.code.leave(status)

    def _is_one_to_one(self, footprint: Footprint) -> Value:
        """True only if no byte is visited twice: in some order, each loop steps over all that is inside it."""
        if isinstance(footprint, Strided):
            run, loops = footprint.run, footprint.loops
        else:
            blocks = ceil_div(footprint.sweep.body * footprint.dtype.size, BLOCK)
            run, loops = 1, ((footprint.sweep.repeats, footprint.rep), (blocks, footprint.blk))
        zero = self.code.constant(0)

        def nests(order: tuple[tuple[Number, Number], ...]) -> Value:
            holds, inside = zero.eq(0), zero + run
            for count, stride in order:
                holds = holds & ((zero + count <= 1) | (inside <= stride))
                inside = inside + (count - 1) * stride
            return holds

        return reduce(or_, map(nests, permutations(loops)))

    def _set_sources_aside(self, target: Footprint) -> None:
        """A meaning reads all its sources before it writes, so point those at risk to a copy."""
        sizes = {
            name: self._is_at_risk(source, target).choose(source.span, 0)
            for name, source in self._footprints.items()
            if Use.READ in source.use and source is not target and self._memories[name] & self._memories[target.operand]
        }
        if not sizes:
            return
        bases = {name: Variable(getattr(self.o, name)) for name in sizes}
        total = sum((round_up(size, BLOCK) for size in sizes.values()), self.code.constant(0))
        with self.code.when(total > 0, likely=False):
            spare = self.scratch(total)
            for name, size in sizes.items():
                self.code.copy(spare, self.address(name), size)
                bases[name].set(size.choose(spare - self._footprints[name].offset, bases[name].get()))
                spare = spare + round_up(size, BLOCK)
        vars(self.o).update({name: base.get() for name, base in bases.items()})

    def _is_at_risk(self, source: Footprint, target: Footprint) -> Value:
        start, target_start = self.address(source.operand), self.address(target.operand)
        overlaps = (start < target_start + target.span) & (target_start < start + source.span)
        if isinstance(source, Lanes) and isinstance(target, Lanes) and source.dtype.size == target.dtype.size:
            in_place = start.eq(target_start) & target.blk.eq(source.blk) & target.rep.eq(source.rep)
            return overlaps & ~(in_place & self._is_one_to_one(target))
        return overlaps


@dataclass(frozen=True)
class Kernel:
    emit: Callable[[Frame], None]
    covers: Callable[..., bool]
    """Given the suffixes, whether `emit` handles that form."""


KERNELS: dict[str, Kernel] = {}
"""By mnemonic."""


def kernel(
    *mnemonics: str, covers: Callable[..., bool] = lambda *form: True
) -> Callable[[Callable[[Frame], None]], Callable[[Frame], None]]:
    """Register the decorated function as the one that writes these instructions' kernels."""

    def register(emit: Callable[[Frame], None]) -> Callable[[Frame], None]:
        KERNELS.update(dict.fromkeys(mnemonics, Kernel(emit, covers)))
        return emit

    return register
