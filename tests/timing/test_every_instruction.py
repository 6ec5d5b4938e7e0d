"""A new record must be timed from its cost and footprints alone."""

import dataclasses

import pytest

from backend_sim.timing import TimingModel
from isa_spec.instructions import OPCODES
from isa_spec.listing import Address, Instruction
from isa_spec.machine import Memory
from isa_spec.platform import load_platform
from isa_spec.record import Effect, Kind
from isa_spec.unit_flag import OFF, UNIT_FLAG

PLATFORMS = [load_platform("A2"), load_platform("A5")]


def some_value(operand):
    if operand.kind is Kind.ADDRESS:
        return Address("Z" if operand.memories[0] is Memory.GM else operand.memories[0].value, None, 0)
    if operand is UNIT_FLAG:
        return OFF  # alone, an instruction would wait for ever
    least, most = operand.limits or (1, 1)
    return operand.default or max(least, min(most, 16))


@pytest.mark.parametrize("platform", PLATFORMS, ids=lambda platform: platform.name)
def test_every_cost_has_a_table(platform):
    own = [opcode for opcode in OPCODES.values() if opcode.forms.get(platform.arch)]
    assert {f"cost.{opcode.cost.key}.rate" for opcode in own} <= set(platform.constants)


@pytest.mark.parametrize("opcode", [opcode for opcode in OPCODES.values() if opcode.effect is Effect.WORK], ids=str)
def test_work_keeps_its_own_pipe_busy_and_no_other(make_listing, make_trace, opcode):
    core = opcode.cores[0]
    empty = make_listing(**{core: ""})
    for platform in PLATFORMS:
        for form in opcode.forms.get(platform.arch, ())[-2:]:
            body = (Instruction(opcode, form, tuple(map(some_value, opcode.operands))),)
            listing = dataclasses.replace(empty, functions=(dataclasses.replace(empty.functions[0], body=body),))
            model = TimingModel(listing, platform)
            timing = model.time(make_trace(model, listing), dict.fromkeys("XYZ", (0, 1 << 24)), warm_l2=False)
            busy = {pipe for pipe, share in timing.pipes.items() if share}
            assert busy == {f"{core}.s", f"{core}.{opcode.pipe_of(form)}"}
