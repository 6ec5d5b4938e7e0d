"""Every native kernel against its record's NumPy meaning, on random operands, masks, strides and overlaps."""

import zlib
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from backend_sim.kernels import native_kernel
from backend_sim.kernels.library import KERNELS
from isa_spec.dtypes import DType
from isa_spec.footprint import Lanes, Use
from isa_spec.formula import round_up
from isa_spec.instructions import OPCODES
from isa_spec.instructions.cube import accumulator_of
from isa_spec.machine import BLOCK, Arch
from isa_spec.numerics import float_bits
from isa_spec.record import Kind
from isa_spec.spelling import kind_in, spell_mnemonic

TRIALS = 24
GUARD = 1024
POOL = 1 << 19
SPECIAL_FLOATS = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, -0.5, 1.5, 2.5, -2.5, 65504, 65520, 2**31, -(2**31), 2**63]
SPECIAL_FLOATS += [1e-40, -1e-45, 6e-8, 2**-25, 1 + 2**-11, 1 + 2**-8, 3.4e38, 127.5, -128.5, 32767.5, 88.7, -100]
MOST = {"bytes": 300, "cols": 90, "rows": 20, "m": 40, "n": 50, "k": 70, "left_pad": 32, "right_pad": 32}
MOST |= {"table_bytes": 700, "src_pitch": 100, "col_stride": 120, "dst_pitch": 200, "src_gap": 9}
MOST |= {"lanes": 200, "room": 300, "dst_stride": 20, "dst_row": 40} | {f"{name}_records": 40 for name in "abcd"}


def repeats_other_cases(mnemonic, form):
    """A comparison's test and type are independent, so not every pair needs compiling."""
    if mnemonic == "vcmps":
        return form[0] != "gt"
    return mnemonic == "vcmp" and form[0] != "lt" and form[1] not in (DType.F32, DType.I32)


def native_forms():
    """Each form once, on the first architecture that has it; only those that use L0A differ between them."""
    cases = {}
    for mnemonic, kernel in KERNELS.items():
        for arch, forms in OPCODES[mnemonic].forms.items():
            for form in forms:
                name = spell_mnemonic(OPCODES[mnemonic], form) + (f"-{arch}" if mnemonic in ("mmad", "img2col") else "")
                if kernel.covers(*form) and not repeats_other_cases(mnemonic, form):
                    cases.setdefault(name, pytest.param(OPCODES[mnemonic], form, arch, id=name))
    return cases.values()


@cache
def element_pool(dtype, small_integers=False):
    """Bytes to draw from: a mixture of ordinary values, edge cases and arbitrary bits."""
    rng = np.random.default_rng(1)
    count = POOL // dtype.size
    if small_integers:  # whose sums are exact in any order
        return rng.integers(-4, 5, count).astype(np.float32).astype(dtype.numpy).view(np.uint8)
    if dtype.is_float:
        ordinary, special = rng.normal(size=count) * 4, rng.choice(SPECIAL_FLOATS, count)
    else:
        ordinary = rng.integers(-8, 700, count)
        special = (1 << rng.integers(0, 63, count)) * rng.choice([-3, -1, 1, 3], count) + rng.integers(-1, 2, count)
    with np.errstate(all="ignore"):
        choices = [each.astype(dtype.numpy).view(dtype.raw.numpy) for each in (ordinary, special)]
    arbitrary = rng.integers(0, 256, POOL, np.uint8).view(dtype.raw.numpy)
    return np.choose(rng.choice(3, count, p=[0.7, 0.15, 0.15]), [*choices, arbitrary]).view(np.uint8)


def random_mask(rng):
    lanes = int(rng.integers(0, 129))
    low, high = (int(word) for word in rng.integers(-(2**63), 2**63, 2) >> rng.integers(0, 64, 2))
    settings = [
        ("set_mask", {"lanes": 128}),
        ("set_mask", {"lanes": lanes}),
        ("set_mask_bits", {"low": low, "high": high * int(rng.integers(2))}),
        ("set_mask_count", {"count": int(rng.integers(0, 700))}),
    ]
    mnemonic, operands = settings[rng.integers(len(settings))]
    return OPCODES[mnemonic].meaning(SimpleNamespace(**operands))


def random_fields(rng, opcode, form):
    fields = random_mask(rng)
    fields |= {"atomic": int(rng.choice([0, 0, 0, 1, 2, 3])), "deq_scale": float_bits(rng.normal())}
    tendency_to_default = rng.choice([1, 0.7, 0.2])
    for operand in opcode.operands:
        kind = kind_in(operand, opcode, form)
        if kind is Kind.FLOAT:
            fields[operand.name] = float_bits(rng.choice(SPECIAL_FLOATS) if rng.random() < 0.2 else rng.normal())
        elif kind is Kind.INT and operand.limits is None:
            fields[operand.name] = int(rng.integers(-2, 40) if rng.random() < 0.7 else rng.integers(-(2**63), 2**63))
        elif kind is Kind.INT and (operand.default is None or rng.random() > tendency_to_default):
            most = MOST.get(operand.name, 20 if operand.name.endswith("_rep") else 4)
            fields[operand.name] = int(rng.integers(operand.limits[0], min(operand.limits[1], most) + 1))
    if "dst_stride" in fields and "m" in fields:  # mostly wide enough for the rows
        fields["dst_stride"] += fields["m"] - 2 * (fields["m"] > 2)
    return fields


def make_dense(run):
    for footprint in run.footprints:
        if isinstance(footprint, Lanes) and f"{footprint.operand}_rep" in run.fields:
            run.fields[f"{footprint.operand}_rep"] = footprint.sweep.width * footprint.dtype.size // BLOCK


def lay_out(rng, run):
    """A memory for each operand, with guard bytes. Operands in UB share one, and some of them overlap."""
    o, operands = run.operands, {operand.name: operand for operand in run.opcode.operands}
    dtype, regions, start = getattr(o, "dtype", DType.U8), {}, GUARD
    for footprint in run.footprints:
        held = footprint.dtype if isinstance(footprint, Lanes) else dtype
        if run.opcode.mnemonic.startswith("mmad") and footprint.operand in ("c", "bias"):
            held = accumulator_of(dtype)
        elif footprint.operand == "scales":
            held = DType.F32
        elif Use.WRITE in footprint.use:
            held = getattr(o, "to", held)
        size = round_up(footprint.span + GUARD, GUARD)
        first = int(rng.integers(0, POOL - size + 1)) // 8 * 8
        regions[footprint.operand] = element_pool(held, run.opcode.mnemonic.startswith("mmad"))[first : first + size]
        run.fields[footprint.operand] = start + (operands[footprint.operand].alignment or held.size) % BLOCK
        start += size
    target, *sources = run.footprints
    for source in sources:
        if operands[source.operand].memories == operands[target.operand].memories and rng.random() < 0.4:
            run.fields[source.operand] = GUARD + BLOCK * int(rng.choice([0, 0, 0, -1, 1, 8]))
    guard = rng.integers(0, 256, GUARD, np.uint8)
    return np.concatenate([guard, *regions.values(), guard])


def without_nan_payloads(memory, run):
    for target in (footprint for footprint in run.footprints if Use.WRITE in footprint.use):
        memory = without_nan_payloads_in(target, memory, run)
    return memory


def without_nan_payloads_in(target, memory, run):
    o = run.operands
    dtype = getattr(o, "to", getattr(o, "dtype", DType.U8))
    makes_no_nan = run.opcode.mnemonic in ("copy_gm_ub", "nd2nz", "vcmp", "vcmps", "mmad", "vsort32", "vmerge")
    makes_no_nan |= run.opcode.mnemonic == "mmad_bias"
    if not dtype.is_float or makes_no_nan or (run.opcode.mnemonic == "copy_ub_gm" and not o.atomic):
        return memory
    memory = memory.copy()
    if isinstance(target, Lanes):
        view = target.view(memory, run.fields[target.operand])
        with np.errstate(all="ignore"):
            view.write(np.where(np.isnan(view.read()), view.elements.dtype.type(np.nan), view.read()))
    else:
        runs = target.view(memory, run.fields[target.operand])
        elements = runs[..., : runs.shape[-1] // dtype.size * dtype.size].view(dtype.numpy)
        with np.errstate(all="ignore"):
            elements[np.isnan(elements)] = np.nan
    return memory


@pytest.mark.parametrize(("opcode", "form", "arch"), native_forms())
def test_kernel_leaves_the_bytes_that_the_meaning_does(execution, opcode, form, arch):
    rng = np.random.default_rng(zlib.crc32(spell_mnemonic(opcode, form).encode()))
    worked = 0
    for trial in range(TRIALS):
        run = execution(opcode, form, arch, random_fields(rng, opcode, form))
        if trial % 3 == 0:
            make_dense(run)
        before = lay_out(rng, run)
        expected, actual = before.copy(), before.copy()
        names = [footprint.operand for footprint in run.footprints]
        if run.run_native(dict.fromkeys(names, actual)):
            run.run_meaning(dict.fromkeys(names, expected))
            expected, actual = without_nan_payloads(expected, run), without_nan_payloads(actual, run)
            worked += not np.array_equal(expected, before)
        assert np.array_equal(actual, expected), (run.fields, np.flatnonzero(actual != expected)[:8])
    assert worked >= TRIALS // 6


def test_there_is_no_kernel_when_native_code_is_off(monkeypatch):
    monkeypatch.setenv("TL_NATIVE", "0")
    assert native_kernel(OPCODES["vadd"], (DType.F16,), Arch.A2) is None


def test_there_is_no_kernel_for_a_scalar_instruction_or_a_missing_form():
    assert native_kernel(OPCODES["add"], (), Arch.A2) is None
    assert native_kernel(OPCODES["vadd"], (DType.BF16,), Arch.A2) is None
