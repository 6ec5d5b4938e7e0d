"""The words of a listing: what the printer and the parser must agree on."""

import json
import re
from collections.abc import Container

from isa_spec.listing import CORE_REGISTERS
from isa_spec.machine import Memory
from isa_spec.record import Form, Kind, Opcode, Operand

REGISTER = re.compile(r"r([0-9]{1,9})", re.IGNORECASE)
FLOAT_WORDS = ("inf", "nan")
ON_CHIP = {memory.value: memory for memory in Memory if memory is not Memory.GM}
LAYOUTS = ("nd", "zn", "zz", "nz")


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def spell_name(name: str) -> str:
    """A name as it is written: bare, unless it would read as something else."""
    plain = name.isidentifier() and not REGISTER.fullmatch(name) and name.lower() not in FLOAT_WORDS
    return name if plain else quote(name)


def spell_mnemonic(opcode: Opcode, form: Form) -> str:
    return ".".join((opcode.mnemonic, *form))


def free_name(name: str, taken: Container[str] = ()) -> str:
    """`name` with as many underscores after it as keep it clear of `taken` and of the listing's own words."""
    while name in taken or name in ON_CHIP or name in CORE_REGISTERS or REGISTER.fullmatch(name):
        name += "_"
    return name


def kind_in(operand: Operand, opcode: Opcode, form: Form) -> Kind:
    """The operand's kind in this form, where VALUE has become FLOAT or INT."""
    if operand.kind is not Kind.VALUE:
        return operand.kind
    return Kind.FLOAT if form[opcode.suffixes.index("dtype")].is_float else Kind.INT
