"""What the text of a `simt` function says: what it touches, and which instructions steer it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from isa_spec import simt
from isa_spec.footprint import Use
from isa_spec.listing import Address, Instruction, Label, Location, Register
from isa_spec.machine import Memory
from isa_spec.record import Kind

if TYPE_CHECKING:
    from backend_sim.decode.sites import Region

_USES = {"tld": Use.READ, "tst": Use.WRITE, "tatom": Use.UPDATE, "tred": Use.UPDATE, "tprefetch": Use(0)}
_STEERING_OPERANDS = ("when", "offset", "nanoseconds")
_FIRST_STACK_FACT = 128
"""Facts are bits: one for each register, and above them one for each word at which a stack slot starts."""


@dataclass(frozen=True)
class Line:
    """One instruction of a function, as one call of it sees it."""

    number: int
    """Among the thread instructions of the whole listing."""
    instruction: Instruction
    region: Region | None
    target: int | None
    """Of a jump: the position that it goes to."""

    @property
    def mnemonic(self) -> str:
        return self.instruction.opcode.mnemonic

    @property
    def use(self) -> Use:
        return _USES.get(self.mnemonic, Use(0))

    @property
    def is_atomic(self) -> bool:
        return self.use is Use.UPDATE or "volatile" in self.instruction.form

    @property
    def releases(self) -> bool:
        """Whether it is a fence, or a barrier that may be for only some warps."""
        return self.mnemonic == "tfence" or simt.field(self.instruction, "threads") > 0

    @property
    def location(self) -> Location | None:
        return self.instruction.location or self.instruction.origin

    def facts(self, chosen: Callable[[str, Kind], bool]) -> int:
        facts = 0
        for operand, value in zip(self.instruction.opcode.operands, self.instruction.operands, strict=True):
            register = value.register if isinstance(value, Address) else value
            if isinstance(register, Register) and chosen(operand.name, operand.kind):
                facts |= 1 << register.index
        return facts

    @cached_property
    def reads(self) -> int:
        return self.facts(lambda name, kind: kind is not Kind.RESULT) | self._slot("tld_stack")

    @cached_property
    def sets(self) -> int:
        return self.facts(lambda name, kind: kind is Kind.RESULT)

    @cached_property
    def changes(self) -> int:
        return self.sets | self._slot("tst_stack")

    def _slot(self, mnemonic: str) -> int:
        if self.mnemonic != mnemonic:
            return 0
        base, size = simt.field(self.instruction, "base"), simt.field(self.instruction, "size")
        return ((2 << (base + size - 1) // 4 - base // 4) - 1) << _FIRST_STACK_FACT + base // 4


@dataclass(frozen=True)
class Slice:
    """The instructions whose values are computed, and the regions that they read."""

    needed: frozenset[int]
    """By position."""
    reads: frozenset[Region]
    writes: bool


class ThreadFunction:
    def __init__(
        self, call: simt.Call, regions: Mapping[str, Region], first_number: int, location: Location | None
    ) -> None:
        self.call, self.regions, self.location = call, regions, location
        labels: dict[str, int] = {}
        instructions: list[Instruction] = []
        for line in call.function.body:
            if isinstance(line, Label):
                labels[line.name] = len(instructions)
            else:
                instructions.append(line)
        self.lines = [
            Line(
                number,
                each,
                next((regions[value.base] for value in each.operands if isinstance(value, Address)), None),
                next((labels[value.name] for value in each.operands if isinstance(value, Label)), None),
            )
            for number, each in enumerate(instructions, first_number)
        ]

    @cached_property
    def resources(self) -> simt.Resources:
        return simt.resources_of(self.call.function)

    @cached_property
    def uses(self) -> tuple[tuple[Region, Use], ...]:
        return tuple(dict.fromkeys((line.region, line.use) for line in self.lines if line.region and line.use))

    @cached_property
    def written(self) -> frozenset[Region]:
        return frozenset(region for region, use in self.uses if Use.WRITE in use)

    @cached_property
    def polls(self) -> frozenset[int]:
        """The positions at which a warp may be waiting for another: reads, in a loop, that steer a branch."""
        loops = [range(line.target, at) for at, line in enumerate(self.lines) if line.target is not None]

        def sees_others(line: Line) -> bool:
            return line.is_atomic or ("ca" not in line.instruction.form and line.region in self.written)

        return frozenset(
            at
            for at in self.slice(jumps_only=True).needed
            if (line := self.lines[at]).region and line.sets and sees_others(line) and any(at in loop for loop in loops)
        )

    @cached_property
    def meets_other_blocks(self) -> bool:
        polled = (self.lines[at].region for at in self.polls)
        in_gm = any(region and region.memory is Memory.GM for region in polled)
        return in_gm or any(line.mnemonic == "tbarrier_grid" for line in self.lines)

    @cached_property
    def reads_unset_registers(self) -> bool:
        live = self._propagate(lambda at, line, live: live & ~line.sets | line.reads)
        return live % (1 << _FIRST_STACK_FACT) != 0

    def slice(self, jumps_only: bool, demanded: Collection[Region] = ()) -> Slice:
        """What feeds branches, addresses unless `jumps_only`, and the final contents of the `demanded` regions."""
        needed: set[int] = set()
        reads: set[Region] = set()

        def steers(name: str, kind: Kind) -> bool:
            return not jumps_only and (kind is Kind.ADDRESS or name in _STEERING_OPERANDS)

        def live_before(at: int, line: Line, live: int) -> int:
            region = line.region
            feeds = region and Use.WRITE in line.use and any(map(region.overlaps, (*reads, *demanded)))
            if not (feeds or live & line.changes or line.target is not None):
                return live | line.facts(steers)
            needed.add(at)
            reads.update([region] if region and Use.READ in line.use else [])
            return live & ~line.sets | line.reads

        known = None
        while known != len(reads):
            known = len(reads)
            self._propagate(live_before)
        return Slice(frozenset(needed), frozenset(reads), any(Use.WRITE in self.lines[at].use for at in needed))

    def _propagate(self, live_before: Callable[[int, Line, int], int]) -> int:
        """Returns the facts that are live at the start."""
        live, changed = [0] * (len(self.lines) + 1), True
        while changed:
            changed = False
            for at, line in reversed(list(enumerate(self.lines))):
                after = (0 if line.mnemonic == "tjump" else live[at + 1]) | (
                    0 if line.target is None else live[line.target]
                )
                before = live_before(at, line, after) | live[at]
                changed |= before != live[at]
                live[at] = before
        return live[0]
