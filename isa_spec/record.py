"""The record that describes one instruction. Every tool reads these; none keeps a table of its own."""

import importlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import product
from types import SimpleNamespace
from typing import Any, TypeAlias

from isa_spec.footprint import Footprint, Strided
from isa_spec.formula import Number
from isa_spec.machine import Arch, Core, Dialect, Memory, Pipe
from isa_spec.undefined import Spread


class Kind(Enum):
    """What may be written for an operand."""

    RESULT = auto()
    """A register that the instruction sets."""
    INT = auto()
    """A register or an integer."""
    FLOAT = auto()
    """A register or a number. Its value is the bits of a float32."""
    VALUE = auto()
    """FLOAT if the instruction's `dtype` suffix is a float type, else INT."""
    ADDRESS = auto()
    LABEL = auto()
    TEXT = auto()
    VECTOR = auto()
    """In a `simd` function: one of the registers `v0` to `v31`."""
    MASK = auto()
    """In a `simd` function: one of the registers `m0` to `m7`."""


@dataclass(frozen=True)
class Operand:
    name: str
    kind: Kind
    named: bool = False
    """Written `name=value` after the positional operands."""
    default: int | None = None
    limits: tuple[int, int] | None = None
    """The least and greatest value that the instruction's field holds."""
    memories: tuple[Memory, ...] = ()
    alignment: int | None = None
    """Of an address, in bytes. None is the size of the instruction's `dtype`."""
    reserved: tuple[int, ...] = ()
    """Values within its limits that mean nothing, and are refused."""
    sub_block: int | str | None = None
    """Set for an address in another core of the block: which one of its kind, or the suffix that ends in that."""


def address(name: str, *memories: Memory, align: int | None) -> Operand:
    return Operand(name, Kind.ADDRESS, memories=memories, alignment=align)


def count(name: str, most: int, default: int | None = None, least: int = 0) -> Operand:
    """A named integer field."""
    return Operand(name, Kind.INT, named=True, default=default, limits=(least, most))


class Operands(SimpleNamespace):
    """One execution of an instruction, as its formulas and its meaning see it.

    It has an attribute for each suffix, for each operand (an address is a byte offset into its memory or
    tensor), for each field of `INITIAL_STATE` as it stood at issue, and `arch`.
    """


INITIAL_STATE: Mapping[str, int] = {
    "mask_count": -1,
    "mask_top": 128,
    "mask_low": -1,
    "mask_high": -1,
    "atomic": 0,
    "deq_scale": 0x3F800000,
}
"""A core's control state at launch. The mask fields are those of `Sweep`; `deq_scale` holds float32 bits."""


class Effect(Enum):
    """How an instruction acts, which fixes how its `meaning` is called."""

    COMPUTE = auto()
    """`meaning(o)` returns the RESULT register's new value, a signed 64-bit int."""
    ELEMENT = auto()
    """`meaning(o, view)` on the scalar pipe; it returns the RESULT register's value, if there is one."""
    JUMP = auto()
    """`meaning(o)` says whether to go to the label."""
    STATE = auto()
    """`meaning(o)` is a formula for the fields of the control state that change."""
    WORK = auto()
    """Queued on its pipe. `meaning(o, *views)` gets one view per footprint, and can touch nothing else.

    It is called with NumPy's floating-point warnings off, and not at all if every footprint is empty.
    """
    REQUIRE = auto()
    """`meaning(o)` says whether all is well. If not, the finding named by the suffix is made."""
    CALL_REGISTERS = auto()
    """`isa_spec.simd.calls` makes it into WORK, with a record for the function that it calls."""
    REGISTERS = auto()
    """In a `simd` function."""
    PRINT = auto()
    """`meaning(o, *views)` returns text for standard output."""
    SET_FLAG = auto()
    WAIT_FLAG = auto()
    BARRIER = auto()
    SET_CROSS = auto()
    WAIT_CROSS = auto()
    FLUSH_CACHE = auto()
    CALL_THREADS = auto()
    LANES = auto()
    """In a `simt` function: `meaning(o)` takes an array for each operand, and returns the RESULT of every lane."""
    THREADS = auto()
    """In a `simt` function: an access, a jump or a meeting of threads."""


@dataclass(frozen=True)
class Cost:
    """`work` units on the resource `key`, whose rate and latency the platform file gives."""

    key: str
    work: Callable[[Operands], Number] = lambda o: 1


Form: TypeAlias = tuple[Any, ...]
"""The values of an instruction's suffixes. Each is a string or a member of a string enum."""


def forms(*choices: Iterable[Any]) -> dict[Arch, tuple[Form, ...]]:
    """Every combination of `choices`, on every architecture."""
    return dict.fromkeys(Arch, tuple(product(*choices)))


@dataclass(frozen=True, eq=False, repr=False)
class Opcode:
    mnemonic: str
    doc: str
    effect: Effect
    meaning: Callable[..., Any]
    operands: tuple[Operand, ...]
    suffixes: tuple[str, ...]
    forms: Mapping[Arch, tuple[Form, ...]]
    pipe: Pipe | str
    """The pipe that it is queued on, or the name of the suffix that says."""
    cores: tuple[Core, ...]
    footprints: Callable[[Operands], Sequence[Footprint]]
    cost: Cost
    spread: Spread | None = None
    """How undefined bytes pass through it."""
    spoils: Callable[[Operands], Sequence[Strided]] = lambda o: ()
    """The bytes, among those that it writes, that the hardware leaves undefined."""
    depends_on: Callable[[Operands], Sequence[Strided]] = lambda o: ()
    """For operands that it reads whole but uses in part: the bytes that it uses."""
    in_order: Callable[[Operands], Number] = lambda o: 0
    """Whether the hardware orders it with the other work of its pipe, so that it needs no barrier."""
    dialects: tuple[Dialect, ...] = (Dialect.STREAM,)
    """The functions that may hold it."""
    routine: Any = None
    """In the record made for the calls of a `simd` function: that function's `isa_spec.simd.routine.Routine`."""

    def __repr__(self) -> str:
        return self.mnemonic

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.mnemonic,)

    def supports(self, arch: Arch, *form: Any) -> bool:
        return form in self.forms.get(arch, ())

    def pipe_of(self, form: Form) -> Pipe:
        """The pipe that this form is queued on. What acts on all pipes at once holds the scalar pipe."""
        if isinstance(self.pipe, Pipe):
            return self.pipe
        name = form[self.suffixes.index(self.pipe)]
        return Pipe.S if name == "all" else Pipe(name)

    def peer_of(self, operand: Operand, form: Form) -> int | None:
        """For an address in a core of the other kind, the number of that core within the block."""
        if isinstance(operand.sub_block, str):
            return int(form[self.suffixes.index(operand.sub_block)][-1])
        return operand.sub_block

    def bind(self, arch: Arch, form: Form, values: Iterable[Any], state: Mapping[str, Any]) -> Operands:
        fields = dict(zip((operand.name for operand in self.operands), values, strict=True))
        return Operands(arch=arch, **dict(zip(self.suffixes, form, strict=True)), **fields, **state)


OPCODES: dict[str, Opcode] = {}
"""Every instruction by mnemonic. Import it from `isa_spec.instructions`, which fills it."""


def _named(mnemonic: str) -> Opcode:
    return importlib.import_module("isa_spec.instructions").OPCODES[mnemonic]


def instruction(
    mnemonic: str,
    *operands: Operand,
    effect: Effect = Effect.WORK,
    pipe: Pipe | str = Pipe.S,
    cores: tuple[Core, ...] = tuple(Core),
    suffixes: tuple[str, ...] = (),
    forms: Mapping[Arch, tuple[Form, ...]] | None = None,
    footprints: Callable[[Operands], Sequence[Footprint]] = lambda o: (),
    cost: Cost,
    doc: str | None = None,
    **checking: Any,
) -> Callable[[Callable[..., Any]], Opcode]:
    """Register the decorated function as an instruction's meaning; its docstring is the reference text.

    `checking` may give `spread`, `spoils`, `depends_on`, `in_order` and `dialects`.
    """

    def register(meaning: Callable[..., Any]) -> Opcode:
        prose = doc or inspect.getdoc(meaning)
        if mnemonic in OPCODES or not prose:
            raise ValueError(f"instruction {mnemonic} is defined twice, or has no description")
        every_form = forms or dict.fromkeys(Arch, ((),))
        OPCODES[mnemonic] = Opcode(
            mnemonic, prose, effect, meaning, operands, suffixes, every_form, pipe, cores, footprints, cost, **checking
        )
        return OPCODES[mnemonic]

    return register
