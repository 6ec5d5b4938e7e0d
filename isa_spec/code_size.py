"""How much of a core's instruction cache some code takes."""

from collections.abc import Iterable

from isa_spec.listing import Instruction, Label
from isa_spec.machine import Core
from isa_spec.platform import Platform
from isa_spec.record import Effect

SCALAR_BYTES = 4
"""The size of any instruction but work for a pipe."""


def instruction_cache_bytes(platform: Platform, core: Core) -> int:
    return int(platform.value(f"instruction_cache.{core}"))


def code_bytes(lines: Iterable[Instruction | Label], platform: Platform) -> int:
    """Work for a pipe is larger than other instructions, as it stands for the moves that set up its operands too."""
    work = int(platform.value("instruction_cache.work"))
    return sum(
        work if line.opcode.effect is Effect.WORK else SCALAR_BYTES for line in lines if isinstance(line, Instruction)
    )
