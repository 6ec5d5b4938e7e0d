"""An instruction as it was written, and how its words become an `Instruction`'s form and operands."""

import json
import math
import re
from collections.abc import Container
from functools import cache
from typing import NamedTuple

from isa_spec import simt
from isa_spec.errors import ListingError, excerpt, unknown
from isa_spec.instructions import OPCODES, simd
from isa_spec.listing import CORE_REGISTERS, Address, Label, Named, Register, Value
from isa_spec.machine import Dialect
from isa_spec.numerics import to_float32, wrap
from isa_spec.record import Form, Kind, Opcode, Operand
from isa_spec.spelling import FLOAT_WORDS, ON_CHIP, REGISTER, kind_in, spell_mnemonic

_INTEGER = re.compile(r"0x[0-9a-f_]+|0b[01_]+|[0-9][0-9_]*", re.IGNORECASE)
_OWN_WORDS = {
    Dialect.STREAM: (CORE_REGISTERS, ON_CHIP),
    Dialect.SIMD: ((*simd.VECTORS, *simd.MASKS, *simd.INTEGERS, *simd.REALS), simd.ADDRESSES),
    Dialect.SIMT: ((*simt.THREAD_NAMES, *simt.PARAMETERS), ON_CHIP),
}
"""What may stand for a value, and for the base of an address, without being declared."""
EXPECTED = {
    Kind.RESULT: "a register",
    Kind.INT: "a register or an integer",
    Kind.FLOAT: "a register or a number",
    Kind.ADDRESS: "an address, such as x or x[r1+32]",
    Kind.LABEL: "a label",
    Kind.VECTOR: "a vector register, such as v0",
    Kind.MASK: "a mask register, such as m0",
    Kind.TEXT: "text in double quotes",
}


class Word(NamedTuple):
    """A number, a name or a string, whose meaning depends on the operand that it stands for."""

    sign: str
    text: str

    @property
    def is_number(self) -> bool:
        return self.text[0] in ".0123456789"


class Indexed(NamedTuple):
    base: str
    terms: tuple[Word, ...]


class Keyword(NamedTuple):
    name: str
    value: Word | Indexed


class Written(NamedTuple):
    mnemonic: str
    operands: tuple[Word | Indexed | Keyword, ...]


def unquote(text: str) -> str:
    if not text.startswith('"'):
        return text
    try:
        return str(json.loads(text, strict=False))
    except ValueError:
        raise ListingError(f"bad escape in {excerpt(text)}; write a backslash as two") from None


def read_integer(sign: str, digits: str) -> int:
    """A decimal, 0x or 0b literal that fits 64 bits, signed or unsigned."""
    try:
        value = int(sign + digits, 10 if digits.isdigit() else 0)
    except ValueError:
        raise ListingError(f"expected an integer of at most 64 bits, not {excerpt(sign + digits)}") from None
    if not -(1 << 63) <= value < 1 << 64:
        raise ListingError(f"{excerpt(sign + digits)} does not fit in 64 bits")
    return value


def _read_float(word: Word) -> float:
    if word.text.lower() == "nan":
        return math.nan
    try:
        is_radix = _INTEGER.fullmatch(word.text) and not word.text.isdigit()
        value = to_float32(read_integer(*word) if is_radix else float(word.sign + word.text))
    except ValueError:
        raise ListingError(f"{excerpt(word.text)} is not a number") from None
    if math.isinf(value) and word.is_number:
        raise ListingError(f"{excerpt(word.text)} is too large for a float32; infinity is written inf")
    return value


@cache
def _forms_by_spelling(opcode: Opcode) -> dict[str, Form]:
    return {spell_mnemonic(opcode, form): form for forms in opcode.forms.values() for form in forms}


def read_mnemonic(text: str) -> tuple[Opcode, Form]:
    spelling = text.lower()
    stem = spelling.partition(".")[0]
    if stem not in OPCODES:
        raise ListingError(unknown("instruction", stem, OPCODES))
    forms = _forms_by_spelling(OPCODES[stem])
    if spelling not in forms:
        raise ListingError(unknown(f"form of {stem}:", spelling, forms))
    return OPCODES[stem], forms[spelling]


def read_instruction(written: Written, declared: Container[str]) -> tuple[Opcode, Form, tuple[Value, ...]]:
    """The opcode, form and operands. A name in `declared` hides a word of the listing's own."""
    opcode, form = read_mnemonic(written.mnemonic)
    given = _match_operands(opcode, written)
    values: list[Value] = []
    for operand in opcode.operands:
        if operand.name not in given:
            if operand.default is None:
                raise ListingError(f"{opcode.mnemonic} needs {operand.name}; write `{usage(opcode)}`")
            values.append(operand.default)
            continue
        kind = kind_in(operand, opcode, form)
        value = _read_value(given[operand.name], kind, declared, opcode.dialects[0])
        if value is None:
            raise ListingError(f"{operand.name} of {opcode.mnemonic} must be {EXPECTED[kind]}")
        values.append(value)
    return opcode, form, tuple(values)


def usage(opcode: Opcode) -> str:
    """How the instruction is written, with only the operands that have no default."""

    def spell(operand: Operand) -> str:
        return f"{operand.name}=N" if operand.named else operand.name

    required = sorted((each for each in opcode.operands if each.default is None), key=lambda each: each.named)
    mnemonic = spell_mnemonic(opcode, tuple(suffix.upper() for suffix in opcode.suffixes))
    return f"{mnemonic} {', '.join(map(spell, required))}".rstrip()


def _match_operands(opcode: Opcode, written: Written) -> dict[str, Word | Indexed]:
    positions = (operand.name for operand in opcode.operands if not operand.named)
    keywords = [operand.name for operand in opcode.operands if operand.named]
    given: dict[str, Word | Indexed] = {}
    for argument in written.operands:
        if isinstance(argument, Keyword):
            name = argument.name.lower()
            if name not in keywords:
                raise ListingError(unknown(f"operand of {opcode.mnemonic}:", argument.name, keywords))
            if name in given:
                raise ListingError(f"{name} is given twice")
            given[name] = argument.value
        elif position := next(positions, None):
            given[position] = argument
        else:
            raise ListingError(f"too many operands; write `{usage(opcode)}`")
    return given


def _read_value(written: Word | Indexed, kind: Kind, declared: Container[str], dialect: Dialect) -> Value | None:
    """The operand, or None if what is written is not of this kind."""
    registers, bases = _OWN_WORDS[dialect]
    if isinstance(written, Indexed):
        return _read_address(written, bases, declared) if kind is Kind.ADDRESS else None
    if kind is Kind.FLOAT and (written.is_number or written.text.lower() in FLOAT_WORDS):
        return _read_float(written)
    if written.is_number:
        return wrap(read_integer(*written)) if kind is Kind.INT else None
    if written.sign:
        return None
    name = unquote(written.text)
    match kind:
        case Kind.LABEL:
            return Label(name)
        case Kind.TEXT:
            return name if written.text.startswith('"') else None
        case Kind.ADDRESS:
            return Address(_own_word(name, bases, declared), None, 0)
    if register := _read_register(written):
        return register
    if kind is Kind.RESULT or written.text.lower() in FLOAT_WORDS:
        return None
    return Named(_own_word(name, registers, declared))


def _read_register(word: Word) -> Register | None:
    match = REGISTER.fullmatch(word.text)
    return Register(int(match[1])) if match and word.sign != "-" else None


def _read_address(written: Indexed, bases: Container[str], declared: Container[str]) -> Address:
    register = _read_register(written.terms[0])
    offsets = written.terms[register is not None :]
    if len(offsets) > 1 or any(not word.is_number or (register and not word.sign) for word in offsets):
        raise ListingError("an address takes a register, a number of bytes, or both: x[r1], x[32] or x[r1+32]")
    offset = wrap(read_integer(*offsets[0])) if offsets else 0
    return Address(_own_word(written.base, bases, declared), register, offset)


def _own_word(name: str, words: Container[str], declared: Container[str]) -> str:
    """The listing's own words may be in any letter case; declared names are exact."""
    return name.lower() if name not in declared and name.lower() in words else name
