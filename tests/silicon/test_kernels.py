"""Each rebuilt kernel computes what its published twin does, at a small size."""

import numpy as np
import pytest

from benchmarks.silicon.runs import build, published_runs
from isa_spec.listing import Instruction

RUNS = {(run.group, run.chip, run.variant): run for run in published_runs()}


def rebuilt(group, chip, variant, **changes):
    return build(RUNS[group, chip, variant].kernel, chip, **changes)


def random(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def result(kernel, *inputs):
    """The last parameter after a run, which any race or read of undefined data would stop."""
    outputs = [np.zeros(param.shape, str(param.dtype).removeprefix("torch.")) for param in kernel.params[len(inputs) :]]
    kernel.with_options(checks="error")(*inputs, *outputs)
    assert "left-set" not in [finding.kind for finding in kernel.findings]
    return outputs[-1]


def gelu(x):
    return x / (1 + np.exp(-1.595769 * (x + 0.044715 * x.astype(np.float64) ** 3)))


@pytest.mark.parametrize(
    ("chip", "variant", "cols"),
    [("910B1", "case0_scalar", 700), ("910B1", "case6_bank_offset", 20_000), ("950PR", "case3_big_tile", 20_000)],
)
def test_add(chip, variant, cols):
    x, y = random((2, 7 * cols), np.float16)
    kernel = rebuilt("add_ladder", chip, variant, cores=2, rows=7, cols=cols)
    np.testing.assert_array_equal(result(kernel, x, y), x + y)


@pytest.mark.parametrize(
    ("chip", "variant"), [("910B1", "ub_ops"), ("950PR", "ub_ops"), ("950PR", "register_fused_unroll6")]
)
def test_gelu(chip, variant):
    x = random((14, 8192), np.float32)
    kernel = rebuilt("gelu", chip, variant, cores=4, rows=14)
    np.testing.assert_allclose(result(kernel, x), gelu(x), rtol=1e-5)


@pytest.mark.parametrize("memory", ["ub", "l1"])
@pytest.mark.parametrize(
    ("changes", "origins"),
    [
        ({}, [(32, 0), (32, 32), (48, 0), (48, 32)]),
        ({"cols": 63}, [(32, 0), (32, 31), (48, 0), (48, 31)]),
        ({"passes": 2, "slices": 2}, [(32, 0), (48, 0)] * 2 + [(32, 32), (48, 32)] * 2),
        ({"cols": 32, "shared": "same"}, [(0, 0), (16, 0), (32, 0), (48, 0)]),
        ({"cols": 32, "shared": "rotated"}, [(32, 0), (48, 0), (0, 0), (16, 0)]),
    ],
    ids=["once", "ragged", "reread", "same", "rotated"],
)
def test_the_second_core_loads_its_tiles_in_order(memory, changes, origins):
    kernel = build(
        "benchmarks.silicon.loads:load(cores=2, tile=(16, 32), rows=64, cols=64)", "910B1", memory=memory, **changes
    )
    x, seen = random(kernel.params[0].shape, np.float16), []

    def note_the_buffer(stop):
        if stop.block == 1:
            seen.append(stop.read("buffer"))

    (function,) = kernel.listing.functions
    lines = {
        line.location.line for line in function.body if isinstance(line, Instruction) and line.opcode.pipe == "mte2"
    }
    kernel.with_options(checks="off", breakpoints=list(lines), on_break=note_the_buffer)(x)
    # A stop comes before each load, so it sees what the load before it brought.
    assert len(seen) == len(origins)
    for tile, (row, col) in zip(seen[1:], origins, strict=False):
        np.testing.assert_array_equal(tile, x[row : row + 16, col : col + 32])


@pytest.mark.filterwarnings("ignore::tilelang.KernelWarning")  # TileLang-Ascend reserves the end of L1
@pytest.mark.parametrize(
    ("group", "chip", "variant", "block", "size"),
    [
        ("matmul_ladder", "910B1", "case2_split_2x12", (128, 299), (256, 590, 192)),
        ("matmul_ladder", "910B1", "case6_l2_rounds", (128, 512), (256, 768, 1536)),
        ("matmul_handwritten", "950PR", "one_round", (512, 256), (512, 512, 768)),
        ("matmul_gelu", "910B1", "fused_via_gm", (384, 512), (384, 768, 512)),
        ("matmul_gelu", "950PR", "fused_via_ub", (256, 512), (256, 512, 512)),
    ],
)
def test_matmul(group, chip, variant, block, size):
    m, n, k = size
    a, b = random((m, k), np.float16) / 16, random((n, k), np.float16, 1)
    exact = a.astype(np.float64) @ b.T.astype(np.float64)
    actual = result(rebuilt(group, chip, variant, block=block, size=size), a, b)
    np.testing.assert_allclose(actual, gelu(exact) if group == "matmul_gelu" else exact, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("variant", ["n256_unit_flag1", "n128_unit_flag0"])
def test_mmad_chain(variant):
    kernel = rebuilt("mmad_chain", "910B1", variant)
    a, b = (random(param.shape, np.float16, seed) for seed, param in enumerate(kernel.params[:2]))
    np.testing.assert_allclose(result(kernel, a, b), 8 * a.astype(np.float64) @ b.astype(np.float64), atol=1e-3)


def test_banked_add():
    x, y = random((2, 64, 64), np.float32)
    shifted = rebuilt("ub_bank_a2", "910B2", "s5_dst_same_bank_shifted", iterations=2)
    np.testing.assert_array_equal(result(shifted, x, y), x + y)
    in_place = rebuilt("ub_bank_a2", "910B2", "s6_in_place", iterations=2)
    np.testing.assert_array_equal(result(in_place, x, y), x + y + x)
    blocks = x[:, :8].copy()
    walking = rebuilt("ub_bank_a2", "910B2", "s7_broadcast_walking", iterations=1)
    np.testing.assert_array_equal(result(walking, blocks, y), y + np.tile(blocks, 8))
    in_phase = rebuilt("ub_bank_a2", "910B2", "s8_broadcast_in_phase", iterations=1)
    np.testing.assert_array_equal(result(in_phase, x, y), y + np.tile(blocks, 8))


@pytest.mark.parametrize("variant", [variant for group, _, variant in RUNS if group == "reduce_micro"])
def test_total(variant):
    kernel = rebuilt("reduce_micro", "910B1", variant, iterations=1)
    x = np.random.default_rng(0).integers(1, 100, kernel.params[0].shape).astype(np.float32)
    assert result(kernel, x) == x.sum(dtype=np.float64)


@pytest.mark.parametrize("variant", ["case0_ub_ops", "case1_registers_unfused", "case3_fused_two_rows"])
def test_softmax(variant):
    x = random((4, 128), np.float32)
    kernel = rebuilt("softmax_one_core", "950PR", variant, rows=4)
    np.testing.assert_allclose(result(kernel, x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
