"""A warp's native arithmetic against the records."""

import numpy as np
import pytest

from backend_sim.native import native_enabled, view
from backend_sim.native.intrinsics import call_pointer
from backend_sim.simt import lanes
from isa_spec.dtypes import DType
from isa_spec.instructions import OPCODES
from isa_spec.machine import Arch
from isa_spec.record import Effect
from isa_spec.simt import result_type

EDGES = [0, 1, -1, 2, 31, 32, 33, 64, -(2**31), 2**31 - 1, 2**32 - 1, -(2**63), 2**63 - 1]
FLOATS = [0.0, -0.0, 1.5, -2.5, 0.1, np.inf, -np.inf, np.nan, 65520.0, 3e9, -3e9, 1e19, 1e-7, 255.9]


def operand_row(rng, dtype):
    if dtype.is_float:
        values = np.array([*FLOATS, *rng.normal(0, 50, 32 - len(FLOATS))], np.float32)
    else:
        values = np.array([*EDGES, *rng.integers(-(2**63), 2**63 - 1, 32 - len(EDGES)) >> rng.integers(0, 60, 19)])
    with np.errstate(all="ignore"):
        return lanes.to_row(rng.permutation(values).astype(dtype.numpy), dtype)


def check(opcode, form, rng):
    if not (kernel := lanes.lane_kernel(opcode, form)):
        return
    for _ in range(12):
        rows = [operand_row(rng, lanes.type_of(each, opcode, form)) for each in lanes.sources_of(opcode)]
        result, mask = np.full(32, 77), int(rng.integers(1 << 32))
        arguments = [result.ctypes.data, *(row.ctypes.data for row in (rows * 3)[:3]), mask]
        call_pointer(kernel, view(np.array(arguments)), 0)
        wanted = np.where(mask >> np.arange(32) & 1, lanes.compute(opcode, form, rows), 77)
        if result_type(opcode, form).is_float:
            result, wanted = (np.where(np.isnan(lanes.from_row(row, DType.F32)), -1, row) for row in (result, wanted))
        elif opcode.mnemonic == "tpack" and form[1].is_float:
            result, wanted = (row[~np.isnan(lanes.from_row(rows[0], DType.F32))] for row in (result, wanted))
        np.testing.assert_array_equal(result, wanted, f"{opcode} {form}")


@pytest.mark.skipif(not native_enabled(), reason="there are no kernels")
@pytest.mark.parametrize("opcode", [opcode for opcode in OPCODES.values() if opcode.effect is Effect.LANES], ids=repr)
def test_a_kernel_gives_the_bits_of_its_record(opcode):
    for form in opcode.forms[Arch.A5]:
        check(opcode, form, np.random.default_rng(0))


def test_records_worked_by_hand():
    def compute(spelling, *operands):
        opcode, *suffixes = spelling.split(".")
        form = next(form for form in OPCODES[opcode].forms[Arch.A5] if list(form) == suffixes)
        return lanes.compute(OPCODES[opcode], form, [np.array([each]) for each in operands])[0]

    assert (compute("tdiv.i32", -7, 4), compute("trem.i32", -7, 4), compute("tdiv.i32", 5, 0)) == (-1, -3, 0)
    assert (compute("tshr.i32", -8, 40), compute("tshl.u32", 1, 32), compute("tadd.i32", 2**31 - 1, 1)) == (
        -1,
        0,
        -(2**31),
    )
    assert compute("tmulhi.u32", 0xFFFFFFFF, 6) == 5
    assert compute("tunpack.f16", 0x3C00_0000, 16) == 0x3F800000
    assert compute("tpack.u32.i8", -2, 0x11, 8) == 0xFE11
