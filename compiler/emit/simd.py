"""The `simd` functions that a stream calls."""

from dataclasses import replace

from compiler.ir.build import Names
from isa_spec.listing import Function, Instruction, Label, Location
from isa_spec.machine import Core, Dialect
from isa_spec.simd.calls import listed_call


def with_callees(stream: Function, kernel: str, names: Names) -> list[Function]:
    """A stream whose calls hold their functions' text, as one whose calls name them, and then those functions."""
    callees: dict[object, Function] = {}

    def named(line: Instruction | Label) -> Instruction | Label:
        if isinstance(line, Label) or not line.opcode.routine:
            return line
        if line.opcode not in callees:
            body = tuple(replace(each, location=_located(each, line)) for each in line.opcode.routine.lines)
            callees[line.opcode] = Function(names.fresh(f"{kernel}_simd"), Core.VECTOR, (), body, Dialect.SIMD)
        return listed_call(line.opcode, callees[line.opcode].name, list(line.operands[1:]), line.location)

    return [replace(stream, body=tuple(map(named, stream.body))), *callees.values()]


def _located(line: Instruction, call: Instruction) -> Location | None:
    return replace(call.location, line=line.location.line) if line.location and call.location else call.location
