"""A listing, numbered: its instructions as sites, and the bases of its addresses as regions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from backend_sim.decode.symbols import leaf
from backend_sim.engine.codes import Action
from backend_sim.findings import FindingKind
from backend_sim.native.intrinsics import wrap
from backend_sim.simt.function import Line, ThreadFunction
from isa_spec import simt
from isa_spec.footprint import Footprint, Use
from isa_spec.listing import Address, Buffer, Function, Instruction, Label, Listing, Location, Register, Tensor, Value
from isa_spec.machine import PIPES, Arch, Dialect, Memory, Pipe
from isa_spec.numerics import float_bits
from isa_spec.platform import Platform
from isa_spec.record import INITIAL_STATE, Effect, Kind, Operand, Operands
from isa_spec.spelling import ON_CHIP, kind_in, spell_mnemonic
from isa_spec.unit_flag import may_use_unit_flag

SYNC_ACTIONS = {
    Effect.SET_FLAG: Action.SET_FLAG,
    Effect.WAIT_FLAG: Action.WAIT_FLAG,
    Effect.BARRIER: Action.BARRIER,
    Effect.SET_CROSS: Action.SET_CROSS,
    Effect.WAIT_CROSS: Action.WAIT_CROSS,
    Effect.FLUSH_CACHE: Action.FLUSH_CACHE,
}


@dataclass(frozen=True, eq=False)
class Region:
    """A tensor, one function's buffer, or the whole of an on-chip memory."""

    number: int
    name: str
    memory: Memory
    address: int = 0
    size: int = 0
    """Only a run knows a tensor's."""
    peer: int | None = None
    """Set for bytes in a core of the other kind: the number of that core within the block."""

    def overlaps(self, other: "Region") -> bool:
        if self.memory is Memory.GM or self.memory is not other.memory:
            return self is other
        return self.address < other.address + other.size and other.address < self.address + self.size


class Argument(NamedTuple):
    """An operand, and what an instruction gives for it."""

    operand: Operand
    kind: Kind
    value: Value

    @property
    def register(self) -> Register | None:
        """The register that it reads."""
        if isinstance(self.value, Address):
            return self.value.register
        return self.value if isinstance(self.value, Register) and self.kind is not Kind.RESULT else None

    @property
    def constant(self) -> int | None:
        """A literal number, as a register would hold it."""
        if not isinstance(self.value, int | float):
            return None
        return float_bits(self.value) if self.kind is Kind.FLOAT else wrap(int(self.value))


@dataclass(frozen=True, eq=False)
class Site:
    number: int
    """Within the listing."""
    index: int
    """Within the function."""
    function: Function
    instruction: Instruction
    arch: Arch
    arguments: tuple[Argument, ...]
    regions: Mapping[str, Region]
    """By the name of each address operand."""
    threads: ThreadFunction | None = None
    """What a `call_simt` runs."""

    @property
    def effect(self) -> Effect:
        return self.instruction.opcode.effect

    @property
    def location(self) -> Location | None:
        return self.instruction.location or self.instruction.origin

    @property
    def name(self) -> str:
        return spell_mnemonic(self.instruction.opcode, self.instruction.form)

    @property
    def pipe(self) -> Pipe:
        return self.instruction.opcode.pipe_of(self.instruction.form)

    @property
    def result(self) -> Register | None:
        results = (value for _, kind, value in self.arguments if kind is Kind.RESULT and isinstance(value, Register))
        return next(results, None)

    def pipe_number(self, pipe: Pipe) -> int:
        return PIPES[self.function.core].index(pipe)

    def bind(self, values: list[object], state: Mapping[str, object]) -> Operands:
        return self.instruction.opcode.bind(self.arch, self.instruction.form, values, state)

    def alignment(self, operand: Operand) -> int:
        if operand.alignment is not None:
            return operand.alignment
        return int(self.instruction.form[self.instruction.opcode.suffixes.index("dtype")].size)

    def unbound(self, state: Mapping[str, object] | None = None) -> Operands:
        """Its operands as far as the listing's text gives them, with symbols for the rest."""
        values: list[object] = []
        for argument in self.arguments:
            limits, constant = argument.operand.limits, argument.constant
            values.append(constant if constant is not None else leaf(bounds=limits) if limits else leaf())
        return self.bind(values, state or {name: leaf() for name in INITIAL_STATE})

    @cached_property
    def uses(self) -> tuple[tuple[Region, Use], ...]:
        """The region of each footprint, and what is done to it."""
        if self.threads:
            return self.threads.uses
        if not self.regions:
            return ()
        footprints: list[Footprint] = list(self.instruction.opcode.footprints(self.unbound(INITIAL_STATE)))
        return tuple((self.regions[footprint.operand], footprint.use) for footprint in footprints)

    @property
    def written(self) -> list[Region]:
        return [region for region, use in self.uses if Use.WRITE in use]

    @property
    def enables_atomics(self) -> bool:
        return self.effect is Effect.STATE and self.instruction.opcode.meaning(self.unbound()).get("atomic", 0) != 0

    @property
    def may_use_unit_flag(self) -> bool:
        return may_use_unit_flag(self.instruction.opcode, self.instruction.operands)

    @property
    def only_warns(self) -> bool:
        """Whether it is a requirement that the run outlives."""
        return self.effect is Effect.REQUIRE and FindingKind.PORTABILITY in self.instruction.form

    def __str__(self) -> str:
        return f"{self.name} at {self.location}" if self.location else f"{self.name} in {self.function.name}"


@dataclass(frozen=True, eq=False)
class Body:
    """One function's share of the numbering."""

    function: Function
    sites: tuple[Site, ...]
    labels: Mapping[str, int]
    """The index of the site that follows each."""
    regions: Mapping[str, Region]
    """Its buffers, and the whole memories that it addresses."""
    inbound: list[Region] = field(default_factory=list)
    """The regions of its memories that the other cores of a block write."""

    @cached_property
    def outbound(self) -> tuple[Region, ...]:
        """The regions that it addresses in other cores."""
        return tuple({r: None for site in self.sites for r in site.regions.values() if r.peer is not None})

    @cached_property
    def written(self) -> frozenset[Region]:
        return frozenset(region for site in self.sites for region in site.written)

    @cached_property
    def extents(self) -> dict[Memory, int]:
        """How much of each on-chip memory it can reach."""
        ends: dict[Memory, int] = {}
        for region in (*self.regions.values(), *self.inbound):
            ends[region.memory] = max(ends.get(region.memory, 0), region.address + region.size)
        return ends

    @cached_property
    def may_meet_all_cores(self) -> bool:
        """Whether any cross-core signal can be of mode 0, or threads can wait for those of another block."""
        if any(site.threads and site.threads.meets_other_blocks for site in self.sites):
            return True
        modes = (site.arguments[1].constant for site in self.sites if site.effect is Effect.SET_CROSS)
        return any(mode in (0, None) for mode in modes)


class Numbering:
    def __init__(self, listing: Listing, platform: Platform) -> None:
        self.listing, self.platform = listing, platform
        self.sites: list[Site] = []
        self.regions: list[Region] = []
        self.thread_lines: list[Line] = []
        self.params = {param.name: param for param in listing.params if isinstance(param, Tensor)}
        self.tensors = {name: self._region(name, Memory.GM) for name in self.params}
        streams = (function for function in listing.functions if function.dialect is Dialect.STREAM)
        self.bodies = {function.name: self._body(function) for function in streams}
        for launch in listing.launches:
            if launch.cube is not None and launch.vector is not None:
                cube, vector = self.bodies[launch.cube], self.bodies[launch.vector]
                cube.inbound.extend(vector.outbound)
                vector.inbound.extend(cube.outbound)

    def declaration(self, region: Region) -> Tensor | Buffer | None:
        if region.memory is Memory.GM:
            return self.params[region.name]
        owner = next(body for body in self.bodies.values() if region in (*body.regions.values(), *body.outbound))
        return next((buffer for buffer in owner.function.buffers if buffer.name == region.name), None)

    def _region(self, name: str, memory: Memory, address: int = 0, size: int = 0) -> Region:
        self.regions.append(Region(len(self.regions), name, memory, address, size))
        return self.regions[-1]

    def _body(self, function: Function) -> Body:
        own = {each.name: self._region(each.name, each.memory, each.address, each.size) for each in function.buffers}
        first, labels = len(self.sites), {}
        far: dict[tuple[Region, int], Region] = {}
        for line in function.body:
            index = len(self.sites) - first
            if isinstance(line, Label):
                labels[line.name] = index
                continue
            arguments = tuple(_arguments(line))
            bases = {operand.name: value.base for operand, _, value in arguments if isinstance(value, Address)}
            for base in bases.values():
                if base not in own and base not in self.tensors:
                    own[base] = self._region(base, ON_CHIP[base], 0, self.platform.capacity[ON_CHIP[base]])
            regions = {name: own.get(base) or self.tensors[base] for name, base in bases.items()}
            for operand in line.opcode.operands:
                if (peer := line.opcode.peer_of(operand, line.form)) is not None:
                    if (key := (regions[operand.name], peer)) not in far:
                        far[key] = replace(key[0], number=len(self.regions), peer=peer)
                        self.regions.append(far[key])
                    regions[operand.name] = far[key]
            threads = self._threads(line, function, own) if line.opcode.effect is Effect.CALL_THREADS else None
            regions = dict(threads.regions) if threads else regions
            self.sites.append(
                Site(len(self.sites), index, function, line, self.platform.arch, arguments, regions, threads)
            )
        own = {name: region for name, region in own.items() if region.memory.core is function.core}
        return Body(function, tuple(self.sites[first:]), labels, own)

    def _threads(self, line: Instruction, caller: Function, own: dict[str, Region]) -> ThreadFunction:
        """A buffer that the function declares just as its caller does is the caller's."""
        call = simt.Call.of(line, caller, self.listing)
        declared = {each.name: (each.address, each.size) for each in call.function.buffers}
        operands = (value for each in simt.instructions_of(call.function) for value in each.operands)
        regions = {}
        for base in dict.fromkeys(value.base for value in operands if isinstance(value, Address)):
            place = declared.get(base, (0, self.platform.capacity[Memory.UB]))
            key = (
                base if base not in own or (own[base].address, own[base].size) == place else (call.function.name, base)
            )
            if base not in self.tensors and str(key) not in own:
                own[str(key)] = self._region(base, Memory.UB, *place)
            regions[base] = self.tensors.get(base) or own[str(key)]
        threads = ThreadFunction(call, regions, len(self.thread_lines), line.location or line.origin)
        self.thread_lines += threads.lines
        return threads


def _arguments(instruction: Instruction) -> Iterator[Argument]:
    for operand, value in zip(instruction.opcode.operands, instruction.operands, strict=True):
        yield Argument(operand, kind_in(operand, instruction.opcode, instruction.form), value)
