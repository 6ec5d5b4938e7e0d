"""The instruction set: one record per instruction, in a module per unit."""

from isa_spec.record import OPCODES
from isa_spec.registry import import_modules_of

__all__ = ["OPCODES"]

import_modules_of(__name__)
