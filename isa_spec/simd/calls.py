"""A record for each `simd` function, so that every tool can treat its call as one more instruction."""

import re
from dataclasses import replace
from functools import cache

import numpy as np

from isa_spec.errors import ListingError, excerpt, unknown
from isa_spec.instructions import simd
from isa_spec.listing import Instruction, Label, Listing, Location
from isa_spec.machine import Dialect
from isa_spec.operand_syntax import read_instruction
from isa_spec.record import Cost, Effect, Kind, Opcode, Operand, Operands
from isa_spec.simd.execute import Execution, is_steered_by_data
from isa_spec.simd.routine import Routine

SEPARATOR = "; "


def record_of(routine: Routine) -> Opcode:
    """It has the function's text or name as its first operand, and then just the parameters that the function reads."""

    def operand(generic: Operand) -> Operand:
        if generic.kind is Kind.ADDRESS:
            size = max(step.dtype.size for step in routine.accesses if step.o.place.base == generic.name)
            return replace(generic, default=None, alignment=size)
        most = routine.counts.get(generic.name)
        return replace(generic, default=None, limits=None if most is None else (0, most))

    def meaning(o: Operands, *views: np.ndarray) -> None:
        Execution(routine, o, views).run()

    def spread(o: Operands, *tags: np.ndarray) -> None:
        Execution(routine, o, tags, on_tags=True).run()

    name, *parameters = simd.CALL.operands
    return replace(
        simd.CALL,
        effect=Effect.WORK,
        operands=(name, *(operand(each) for each in parameters if each.name in routine.parameters)),
        meaning=meaning,
        footprints=routine.footprints,
        spread=None if is_steered_by_data(routine) else spread,
        cost=Cost(simd.CALL.cost.key, lambda o: 0),
        routine=routine,
    )


@cache
def record_from_text(text: str) -> Opcode:
    """For a function written on one line, as the compiler's IR has it. `@12` ends an instruction from that line."""
    from isa_spec.parser import parse_instruction  # lark is slow to import

    lines = []
    for part in filter(None, text.split(SEPARATOR)):
        code, _, line = part.partition(" @")
        if line and not re.fullmatch("[0-9]{1,18}", line):
            raise ListingError(f"expected a line number after @, not {excerpt(line)}")
        if (written := parse_instruction(code)) is not None:
            lines.append(Instruction(*read_instruction(written, ()), Location("", int(line)) if line else None))
    return record_of(Routine(lines))


def listed_call(record: Opcode, name: str, values: list, location: Location | None) -> Instruction:
    """The call as a listing has it, given the values of `record`'s parameters."""
    given = dict(zip((operand.name for operand in record.operands), (name, *values), strict=True))
    return Instruction(simd.CALL, (), tuple(given.get(each.name, 0) for each in simd.CALL.operands), location)


class Linker:
    """Gives the calls of one listing their records."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._records: dict[str, Opcode] = {}
        for function in (each for each in listing.functions if each.dialect is Dialect.SIMD):
            if function.buffers:
                raise ListingError("a simd function has no buffers: its call gives it addresses", function.origin)
            self._records[function.name] = record_of(Routine(function.body))

    def bind(self, line: Instruction) -> Instruction:
        if line.opcode is not simd.CALL:
            return line
        given = dict(zip((operand.name for operand in line.opcode.operands), line.operands, strict=True))
        if (record := self._records.get(str(given["function"]))) is None:
            raise ListingError(unknown("simd function", str(given["function"]), self._records))
        for name in (name for name in record.routine.parameters if name in simd.ADDRESSES and given[name] == 0):
            raise ListingError(f"{given['function']} needs the address {name}")
        return replace(line, opcode=record, operands=tuple(given[operand.name] for operand in record.operands))

    def linked(self) -> Listing:
        """The listing with every call bound."""
        if not self._records:
            return self._listing

        def bound(line: Instruction | Label) -> Instruction | Label:
            return self.bind(line) if isinstance(line, Instruction) else line

        functions = tuple(replace(each, body=tuple(map(bound, each.body))) for each in self._listing.functions)
        return replace(self._listing, functions=functions)
