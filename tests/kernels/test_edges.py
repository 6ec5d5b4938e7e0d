"""Cases that random operands seldom reach."""

import numpy as np
import pytest

from isa_spec.dtypes import DType
from isa_spec.instructions import OPCODES
from isa_spec.machine import Arch
from isa_spec.numerics import Rounding, convert

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


@pytest.fixture
def apply(execution):
    def to_all(mnemonic, form, values, result_type):
        results = np.zeros(values.size, result_type)
        widest = max(values.itemsize, results.itemsize)
        fields = {"a_rep": 8 * values.itemsize // widest, "dst_rep": 8 * results.itemsize // widest}
        run = execution(OPCODES[mnemonic], form, Arch.A2, {"repeat": 0, "mask_count": values.size, **fields})
        assert run.run_native({"dst": results, "a": values})
        return results

    return to_all


@pytest.mark.parametrize(("mnemonic", "function"), [("vexp", np.exp), ("vln", np.log)])
@pytest.mark.parametrize("dtype", [DType.F16, DType.F32])
def test_exp_and_ln_are_float64_rounded(apply, mnemonic, function, dtype):
    spread = np.arange(0, 1 << 32, 4099, np.uint32)[: 16_000 * 64].view(np.float32)
    values = EVERY_HALF if dtype is DType.F16 else spread
    with np.errstate(all="ignore"):
        expected = function(values.astype(np.float64)).astype(np.float32).astype(dtype.numpy)
    assert np.array_equal(apply(mnemonic, (dtype,), values, dtype.numpy), expected, equal_nan=True)


@pytest.mark.parametrize("rounding", Rounding)
def test_narrowing_at_and_around_every_float16_tie(apply, rounding):
    exact = EVERY_HALF[:0x7C00].astype(np.float32)
    ties = exact + np.diff(exact, append=np.float32(65536)) / 2
    values = np.concatenate([exact, ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(np.inf))])
    values = np.concatenate([values, -values])
    narrowed = apply("vconv", (DType.F32, DType.F16, rounding), values, np.float16)
    assert narrowed.tobytes() == convert(values, DType.F32, DType.F16, rounding).tobytes()


def test_a_shifted_overlap_reads_before_it_writes(execution):
    memory = np.arange(200, dtype=np.float32)
    run = execution(OPCODES["vadd"], (DType.F32,), Arch.A2, {"dst": 32, "repeat": 2})
    assert run.run_native(dict.fromkeys(("dst", "a", "b"), memory))
    assert np.array_equal(memory[8:136], 2 * np.arange(128))


def test_accumulating_into_one_repeat_twice_is_declined(execution):
    memory = np.ones(256, np.float32)
    run = execution(OPCODES["vmla"], (DType.F32,), Arch.A2, {"a": 256, "b": 256, "repeat": 2, "dst_rep": 0})
    assert not run.run_native(dict.fromkeys(("dst", "a", "b"), memory))
    assert (memory == 1).all()
