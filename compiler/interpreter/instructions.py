"""Machine instructions, run through their own records."""

from typing import Any

import numpy as np

from compiler.interpreter.core import CoreState
from compiler.interpreter.errors import InterpreterError
from compiler.ir.nodes import Address, Expr, Instr
from isa_spec.footprint import Footprint
from isa_spec.instructions.vector import set_mask, set_mask_count
from isa_spec.numerics import float_bits, wrap
from isa_spec.record import Effect, Operand, Operands
from isa_spec.spelling import spell_mnemonic


def run_instruction(core: CoreState, stmt: Instr) -> None:
    opcode = stmt.opcode
    if not opcode.supports(core.arch, *stmt.form):
        raise InterpreterError(f"{core.arch} has no {spell_mnemonic(opcode, stmt.form)}")
    if stmt.mask:
        setter, lanes = set_mask_count if stmt.mask.counter else set_mask, core.scalar(stmt.mask.lanes)
        _check_limits(setter.operands[0], lanes)
        core.state |= setter.meaning(setter.bind(core.arch, (), [lanes], core.state))
    values = [_operand_value(core, *pair) for pair in zip(opcode.operands, stmt.operands, strict=True)]
    bound = opcode.bind(core.arch, stmt.form, values, core.state)
    match opcode.effect:
        case Effect.STATE:
            core.state |= opcode.meaning(bound)
        case Effect.WORK | Effect.ELEMENT:
            footprints = opcode.footprints(bound)
            if any(footprint.span for footprint in footprints):
                opcode.meaning(bound, *(_view(core, stmt, bound, footprint) for footprint in footprints))
        case Effect.PRINT:
            views = (_view(core, stmt, bound, footprint) for footprint in opcode.footprints(bound))
            print(opcode.meaning(bound, *views), end="")
        case Effect.REQUIRE if bound.fault != "portability" and not opcode.meaning(bound):
            raise InterpreterError(bound.message)
        case Effect.SET_CROSS:
            core.signal(bound.id, bound.mode)
        case Effect.WAIT_CROSS:
            core.await_signal(bound.id)


def _operand_value(core: CoreState, operand: Operand, given: Expr | Address | str) -> Any:
    if isinstance(given, str):
        return given
    if isinstance(given, Address):
        return core.scalar(given.offset)
    if given.type.is_float:
        return float_bits(core.scalar(given))
    return _check_limits(operand, wrap(core.scalar(given)))


def _check_limits(operand: Operand, value: int) -> int:
    if operand.limits and not operand.limits[0] <= value <= operand.limits[1]:
        raise InterpreterError(f"{operand.name} is {value}, outside {operand.limits[0]} to {operand.limits[1]}")
    if value in operand.reserved:
        raise InterpreterError(f"{operand.name} is {value}, which is reserved")
    return value


def _view(core: CoreState, stmt: Instr, bound: Operands, footprint: Footprint) -> Any:
    operand, address = next(
        pair for pair in zip(stmt.opcode.operands, stmt.operands, strict=True) if pair[0].name == footprint.operand
    )
    assert isinstance(address, Address)
    buffer, offset = address.buffer, getattr(bound, operand.name)
    if not footprint.span:
        return footprint.view(np.empty(0, np.uint8), 0)
    if (peer := stmt.opcode.peer_of(operand, stmt.form)) is not None:
        core = core.reaching(peer)
    data, first = core.bytes_of(buffer), offset + footprint.offset
    if not 0 <= first <= len(data) - footprint.span:
        raise InterpreterError(f"bytes {first} to {first + footprint.span} are outside {buffer.name}'s {len(data)}")
    alignment = operand.alignment or bound.dtype.size
    if ((buffer.storage.address or 0) + offset) % alignment:
        raise InterpreterError(f"byte {offset} of {buffer.name} is not a multiple of {alignment} into its memory")
    return footprint.view(data, offset)
