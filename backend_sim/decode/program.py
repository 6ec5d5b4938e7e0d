"""One function as micro-ops."""

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from backend_sim.checks.register_calls import RegisterCall
from backend_sim.decode.emitter import Emitter
from backend_sim.decode.flow import BasicBlock, basic_blocks, state_after, state_bounds, target_of
from backend_sim.decode.packets import flow_of, packet_words, shape_words
from backend_sim.decode.scalar_ops import native_meaning
from backend_sim.decode.sites import SYNC_ACTIONS, Argument, Body, Region, Site
from backend_sim.decode.slicing import is_data
from backend_sim.decode.symbols import MOST, Bounds, Symbol, Term, apply
from backend_sim.decode.tagging import tag_carriers
from backend_sim.engine.codes import Flows, Op, Packet
from backend_sim.kernels import native_kernel
from backend_sim.native.intrinsics import wrap
from backend_sim.simt.entry import call_kernel
from backend_sim.trace import Probe
from isa_spec.footprint import Footprint, Use
from isa_spec.formula import choose, maximum, minimum
from isa_spec.instructions.simd import LONGEST_CALL
from isa_spec.listing import BLOCK_INDEX, Address, Named, Register
from isa_spec.machine import Memory
from isa_spec.record import INITIAL_STATE, Effect, Kind, Operands
from isa_spec.unit_flag import handshake

OUTCOME = "outcome"
"""The slot for what the host finds a jump's or a requirement's meaning to be."""
_END_OF_STREAM = -1


def base_of(region: Region) -> Hashable:
    """The slot for the host address of a tensor or an on-chip memory."""
    if region.peer is not None:
        return region.memory, region.peer
    return ("base", region.name) if region.memory is Memory.GM else region.memory


def size_of(tensor: Region, use: Use) -> Hashable:
    """The slot for how many of a tensor's bytes may be used in this way."""
    return ("writable" if Use.WRITE in use else "readable", tensor.name)


def frame_of(call: Site) -> Hashable:
    """The slot for the host address of the record that a call's threads run on."""
    return ("frame", call.number)


def tag_of(register: Register | None) -> Hashable:
    """The slot for the tag of a register's value."""
    return ("tag", register)


@dataclass(frozen=True)
class Recipe:
    """What to decode for."""

    probe: Probe | None
    checks: bool
    trap_nan: bool
    watches: Mapping[Site, int]
    register_calls: Mapping[Site, RegisterCall]
    breaks: Container[Site] | None
    """None if no debugger will step."""
    needed: Container[Site] | None
    """For an estimate: the only sites whose values are computed."""
    skims: bool
    """Whether to leave out the sites that are not needed altogether, guards and all."""


@dataclass(frozen=True, eq=False)
class Program:
    body: Body
    code: np.ndarray
    registers: np.ndarray
    end: int
    """Where in `code` the function ends."""
    variables: int
    """How many slots, from the first, a block changes and needs reset."""
    slots: Mapping[Hashable, int]
    """By `Register`, `Named`, field of the control state, `base_of` and `size_of`."""
    packet_size: int
    constants: np.ndarray
    varying: np.ndarray


def decode(body: Body, recipe: Recipe) -> Program:
    return _Decoder(body, recipe).program()


class _Decoder:
    def __init__(self, body: Body, recipe: Recipe) -> None:
        self.body, self.recipe = body, recipe
        self.tag_sites, self.tagged = tag_carriers(body) if recipe.checks else (set(), set())
        results = dict.fromkeys(site.result for site in body.sites if site.result)
        variables = [Named(BLOCK_INDEX), *INITIAL_STATE, *results, *(tag_of(register) for register in self.tagged)]
        self.variables = len(variables)
        self.out = Emitter(variables)
        for name, value in INITIAL_STATE.items():
            self.out.initial[self.out.slot(name)] = value
        self.state: Mapping[str, Bounds] = {}
        self.cycles = 0
        """Scalar time that no micro-op has counted yet."""
        self.packet_size = Packet.OPERANDS
        self.columns: dict[int, Sequence[Term]] = {}
        self.branches: list[tuple[int, int]] = []

    def program(self) -> Program:
        out, blocks = self.out, basic_blocks(self.body)
        states, entries = state_bounds(blocks), {}
        for start, block in blocks.items():
            entries[start] = len(out.code)
            if block.sites and start in states:
                self.state = states[start]
                self._block(block)
        if self.recipe.probe is not None:
            out.emit(Op.EVENT, out.pack([_END_OF_STREAM, 0]), c=2)
        out.emit(Op.END)
        for position, target in self.branches:
            out.code[position] = entries[target]
        code, registers = np.array(out.code, np.int64), np.array(out.initial, np.int64)
        end, tables = entries[len(self.body.sites)], self._column_tables()
        return Program(self.body, code, registers, end, self.variables, out.slots, self.packet_size, *tables)

    def _column_tables(self) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.body.sites)
        constants = np.zeros((count, max(map(len, self.columns.values()), default=0)), np.int64)
        varying = np.zeros(count, np.int64)
        for index, columns in self.columns.items():
            constants[index, : len(columns)] = [0 if isinstance(column, Symbol) else wrap(column) for column in columns]
            varying[index] = sum(isinstance(column, Symbol) << bit for bit, column in enumerate(columns))
        return constants, varying

    def _block(self, block: BasicBlock) -> None:
        self.out.start_block()
        last, taken = block.sites[-1], None
        for site in block.sites:
            taken = self._site(site)
        self.out.emit(Op.TICK, len(block.sites), last.number, c=self.cycles)
        self.cycles = 0
        if taken is not None:
            self.branches.append((self.out.emit(Op.BRANCH, a=taken), target_of(last, self.body)))

    def _site(self, site: Site) -> "Term | None":
        """Returns, for a jump, whether it is taken."""
        out, recipe, opcode = self.out, self.recipe, site.instruction.opcode
        if recipe.skims and site.effect not in (Effect.JUMP, Effect.CALL_THREADS) and site not in (recipe.needed or ()):
            return None
        if recipe.breaks is not None:
            out.emit(Op.BREAK, site.number, c=int(site in recipe.breaks))
        state = {name: out.read(name, bounds) for name, bounds in self.state.items()}
        o = site.bind([self._operand(site, argument) for argument in site.arguments], state)
        if site.threads:
            self._call_threads(site, o)
            return None
        footprints = opcode.footprints(o)
        spans = [footprint.span for footprint in footprints]
        self._guard_addresses(site, o, footprints, spans)
        if opcode.routine:
            out.guard(site.number, opcode.routine.length(o), 0, LONGEST_CALL)
        self._record(site, o)
        if site.effect is Effect.JUMP:
            return self._outcome(site, o)
        if site in recipe.register_calls:
            digest, address = recipe.register_calls[site].lookup(o)
            out.emit(Op.LOAD, out.overwrite(OUTCOME), address, c=8)
            self._tell_host_unless(site, apply(Op.EQUAL, out.read(OUTCOME), digest))
        if site.only_warns:
            self._tell_host_unless(site, self._outcome(site, o))
        elif site.effect is Effect.REQUIRE:
            out.guard(site.number, self._outcome(site, o), 1, 1)
        elif site.effect is Effect.STATE:
            for name, value in opcode.meaning(o).items():
                out.assign(name, value)
            self.state = state_after(site, self.state)
        elif site.effect in SYNC_ACTIONS:
            operands = [getattr(o, operand.name) for operand in opcode.operands]
            self._issue(packet_words(site, {Packet.WATCH: recipe.watches.get(site, 0)}, operands))
        elif recipe.needed is None or site in recipe.needed:
            if site.effect is Effect.COMPUTE:
                self._compute(site, o)
            elif site.effect is Effect.ELEMENT:
                self._element(site, o, footprints)
            else:
                self._work(site, o, footprints, sum(spans))
        elif site.may_use_unit_flag:
            self._work(site, o, footprints, 0)  # it computes nothing, but other work may wait for it
        return None

    def _tell_host_unless(self, site: Site, is_fine: Term) -> None:
        """The host sets the site's own slot once it has made its finding."""
        skip = self.out.emit(Op.BRANCH, a=is_fine | self.out.read(site))
        self.out.emit(Op.HOST, site.number)
        self.out.code[skip] = len(self.out.code)

    def _operand(self, site: Site, argument: Argument) -> object:
        operand, kind, value = argument
        if isinstance(value, Address):
            start = wrap(site.regions[operand.name].address + value.offset)
            return self.out.read(value.register) + start if value.register else start
        if kind is Kind.RESULT or not isinstance(value, Register | Named):
            return value if argument.constant is None else argument.constant
        term = self.out.read(value)
        if operand.limits is None or not isinstance(term, Symbol):
            return term
        self.out.guard(site.number, term, *operand.limits)
        for reserved in operand.reserved:
            self.out.guard(site.number, (term < reserved) | (term > reserved), 1, 1)
        return term.within(*operand.limits)

    def _guard_addresses(self, site: Site, o: Operands, footprints: Sequence[Footprint], spans: list[Term]) -> None:
        out, operands = self.out, {argument.operand.name: argument.operand for argument in site.arguments}
        for footprint, span in zip(footprints, spans, strict=True):
            region, address = site.regions[footprint.operand], getattr(o, footprint.operand)
            used = span > 0
            size = out.read(size_of(region, footprint.use), (0, MOST)) if region.memory is Memory.GM else region.size
            start = choose(used, address + footprint.offset, region.address)
            out.guard(site.number, start, region.address, size + region.address - span)
            out.guard(site.number, choose(used, address % site.alignment(operands[footprint.operand]), 0), 0, 0)
            if region.memory is Memory.GM and self.recipe.needed is not None and site in self.recipe.needed:
                out.guard(site.number, choose(used, out.read(base_of(region)), 1), 1, MOST)

    def _record(self, site: Site, o: Operands) -> None:
        probe = self.recipe.probe
        if probe is None:
            return
        self.cycles += probe.scalar_cycles(site.function, site.instruction)
        if (columns := probe.columns(site.function, site.instruction, o)) is not None:
            self.columns[site.index] = columns
            words: list[Term] = [site.index, self.cycles, *(column for column in columns if isinstance(column, Symbol))]
            self.out.emit(Op.EVENT, self.out.pack(words), c=len(words))
            self.cycles = 0

    def _outcome(self, site: Site, o: Operands) -> Term:
        outcome = native_meaning(site.instruction.opcode.mnemonic, site.instruction.form, o)
        if outcome is not None:
            return outcome
        self._ask_host(site, OUTCOME)
        return self.out.read(OUTCOME)

    def _ask_host(self, site: Site, result: Hashable) -> None:
        self.out.emit(Op.HOST, site.number)
        self.out.overwrite(result)

    def _compute(self, site: Site, o: Operands) -> None:
        if site in self.tag_sites:
            self.out.assign(tag_of(site.result), self._result_tag(site, o))
        value = native_meaning(site.instruction.opcode.mnemonic, site.instruction.form, o)
        if value is None or (self.recipe.trap_nan and any(kind is Kind.FLOAT for _, kind, _ in site.arguments)):
            self._ask_host(site, site.result)
        else:
            self.out.assign(site.result, value)

    def _result_tag(self, site: Site, o: Operands) -> Term:
        tags = [self._argument_tag(argument) for argument in site.arguments if argument.kind is not Kind.RESULT]
        match site.instruction.opcode.mnemonic:
            case "sel":
                return maximum(tags[0], choose(o.condition, tags[1], tags[2]))
            case "and":  # a defined mask may be there to clear the undefined bits
                return minimum(*tags)
        return reduce(maximum, tags, 0)

    def _argument_tag(self, argument: Argument) -> Term:
        return self.out.read(tag_of(argument.register), (0, 0xFF)) if argument.register in self.tagged else 0

    def _scalar_tag(self, site: Site) -> Term:
        return reduce(
            maximum, (self._argument_tag(argument) for argument in site.arguments if is_data(site, argument)), 0
        )

    def _element(self, site: Site, o: Operands, footprints: Sequence[Footprint]) -> None:
        out = self.out
        if self.recipe.checks:
            words = packet_words(
                site, {Packet.SCALAR_TAG: self._scalar_tag(site)}, (), shape_words(site, o, footprints)
            )
            packet = out.pack(words)
            out.emit(
                Op.CHECK_ELEMENT, packet, c=out.overwrite(tag_of(site.result) if site in self.tag_sites else OUTCOME)
            )
        match site.instruction.opcode.mnemonic:
            case "ld":
                pointer = out.place(self._pointer(site, o, "src"))
                signed = int(o.dtype.is_int and not o.dtype.is_unsigned)
                out.append(Op.LOAD, out.overwrite(site.result), pointer, out.place(signed), o.dtype.size)
            case "st":
                out.emit(Op.STORE, a=self._pointer(site, o, "dst"), b=o.bits, c=o.dtype.size)
            case _:
                self._ask_host(site, site.result or OUTCOME)
        if self.recipe.checks and any(region.memory is Memory.GM for region in site.written):
            out.emit(Op.JUDGE)

    def _work(self, site: Site, o: Operands, footprints: Sequence[Footprint], span: Term) -> None:
        opcode, is_work = site.instruction.opcode, site.effect is Effect.WORK
        operands = [
            self._pointer(site, o, operand.name)
            if kind is Kind.ADDRESS
            else 0
            if kind is Kind.TEXT
            else getattr(o, operand.name)
            for operand, kind, _ in site.arguments
        ]
        kernel = native_kernel(opcode, site.instruction.form, site.arch) if is_work and not self.recipe.trap_nan else 0
        header = {
            Packet.KERNEL: kernel or 0,
            Packet.BYTES: span if is_work else 1,
            Packet.IN_ORDER: opcode.in_order(o),
            Packet.SCALAR_TAG: self._scalar_tag(site),
            Packet.FLOW: Flows.INSPECTED if self.recipe.trap_nan else flow_of(site, footprints, bool(kernel)),
        }
        shapes = shape_words(site, o, footprints) if self.recipe.checks and is_work else ()
        operands += (getattr(o, name) for name in INITIAL_STATE)
        turn = handshake(opcode, o) if site.may_use_unit_flag else None
        self._issue(packet_words(site, header, operands, shapes, turn))

    def _call_threads(self, site: Site, o: Operands) -> None:
        """The frame stands for the function's name. It also holds a place in the event for the call's duration."""
        o.function = o.x = self.out.read(frame_of(site))
        self._record(site, o)
        header: dict[int, Term] = {Packet.KERNEL: call_kernel(), Packet.BYTES: 1, Packet.IN_ORDER: 1}
        self._issue(packet_words(site, header, [getattr(o, argument.operand.name) for argument in site.arguments]))

    def _pointer(self, site: Site, o: Operands, operand: str) -> Term:
        return self.out.read(base_of(site.regions[operand])) + getattr(o, operand)

    def _issue(self, words: list[Term]) -> None:
        self.packet_size = max(self.packet_size, len(words))
        self.out.emit(Op.ISSUE, self.out.pack(words))
