"""Undefined bytes count only where they reach an output."""

import numpy as np
import pytest

TENSORS = ".tensor X input f32[1024]\n.tensor W workspace f32[1024]\n.tensor Y output f32[{}]"
LOAD_TAIL = "copy_gm_ub.f32 a, X, bytes=148"
"""37 of the 64 lanes."""


def outcome(kernel, steps, count, **options):
    """Run steps one after another, and store `count` elements of c."""
    body = "\nbarrier.all @k.py:1\n".join([*steps, f"copy_ub_gm.f32 Y, c, bytes={4 * count} # store"])
    run = kernel(body, tensors=TENSORS.format(count)).run(**options)
    run.found = [kind for kind in run.kinds if kind != "surplus-sync"]
    return run


def test_an_accumulator_that_was_never_cleared_is_named(kernel):
    steps = ["copy_gm_ub.f32 a, X, bytes=256", "vadd.f32 b, b, a, repeat=1", "vabs.f32 c, b, repeat=1"]
    run = outcome(kernel, steps, 64)
    assert run.hazards == [("uninitialised", "store")]
    assert "256 bytes of Y, the first in Y[0]" in run.message("uninitialised")
    assert "bytes of b that were never written" in run.message("uninitialised")
    assert outcome(kernel, ["vdup.f32 b, 0, repeat=1", *steps], 64).found == []


@pytest.mark.parametrize(
    "steps",
    [
        ["vexp.f32 c, a, repeat=1"],
        ["copy_ub_ub c, a, blocks=8"],
        ["vconv.f32.f16.rint b, a, repeat=1, dst_rep=4", "vconv.f16.f32.rint c, b, repeat=1, a_rep=4"],
        ["vcmps.ne.f32 b, a, 5, repeat=1", "vsels.u32 c, b, a, 0, repeat=1"],
        ["vbrcb.u32 wide, a, repeat=8", "vramp.i32 b, 0, repeat=1", "vshl.i32 b, b, 5, repeat=1"]
        + ["vgather.u32 c, wide, b, repeat=1, table_bytes=2048"],
        ["copy_ub_gm.f32 W, a, bytes=256", "copy_gm_ub.f32 c, W, bytes=256"],
        ["copy_ub_gm.f32 W, a, bytes=148", "copy_gm_ub.f32 c, W, bytes=256"],
    ],
)
def test_a_ragged_tail_is_followed_lane_by_lane(kernel, steps):
    assert outcome(kernel, [LOAD_TAIL, *steps], 37).found == []
    run = outcome(kernel, [LOAD_TAIL, *steps], 38)
    assert run.found == ["undefined-padding"] and "the first in Y[37]" in run.message("undefined-padding")


def test_a_tail_that_is_masked_away_or_padded_is_defined(kernel):
    selected = [LOAD_TAIL, f"st.u64 b, {2**37 - 1}", "vsels.u32 c, b, a, 0, repeat=1"]
    assert outcome(kernel, selected, 64).found == []
    assert outcome(kernel, ["copy_gm_ub.f32 c, X, bytes=148, right_pad=12, pad_bits=7"], 40).found == []


def test_padding_that_is_summed_with_data_is_a_hazard(kernel):
    assert outcome(kernel, [LOAD_TAIL, "vcadd.f32 c, a, repeat=1"], 1).found == ["uninitialised"]
    masked = outcome(kernel, [LOAD_TAIL, "set_mask lanes=37\nvcadd.f32 c, a, repeat=1"], 1)
    assert masked.found == [] and masked["Y"][0] == 37 * 38 / 2
    rows = ["copy_gm_ub.f32 wide, X, bytes=768", "vcmax.f32 c, wide, repeat=8"]
    assert outcome(kernel, rows, 3).found == [] and outcome(kernel, rows, 8).found == ["undefined-padding"]


def test_registers_carry_undefined_values(kernel):
    assert outcome(kernel, ["ld.f32 r0, a", "fadd r1, r0, 1", "st.f32 c, r1"], 1).found == ["uninitialised"]
    assert outcome(kernel, ["ld.f32 r0, a", "vdup.f32 c, r0, repeat=1"], 1).found == ["uninitialised"]
    assert outcome(kernel, ["ld.f32 r0, a", "sel r1, r2, r0, 5", "st.f32 c, r1"], 1).found == []
    assert outcome(kernel, ["ld.f32 r0, a", "mov r0, 5", "st.f32 c, r0"], 1).found == []


def test_a_workspace_that_nobody_wrote_is_undefined(kernel):
    assert outcome(kernel, ["copy_gm_ub.f32 c, W, bytes=256"], 64).found == ["uninitialised"]


def test_output_bytes_that_are_never_written_are_counted(kernel):
    body = "vdup.f32 a, 1, repeat=1\nsync.v.mte3\ncopy_ub_gm.f32 Y, a, bytes=36"
    run = kernel(body, tensors=".tensor Y output f32[5, 7]").run()
    assert run.message("uninitialised") == "104 bytes of Y, the first in Y[1, 2], are never written"
    assert kernel(body, tensors=".tensor Y output f32[3, 3]").run().kinds == []
    assert kernel(body, tensors=".tensor Y input f32[5, 7]").run().kinds == []


def test_an_undefined_store_is_forgiven_once_it_is_overwritten(kernel):
    assert outcome(kernel, ["copy_ub_gm.f32 Y, b, bytes=32", "vdup.f32 c, 1, repeat=1"], 8).found == []


def test_an_atomic_add_needs_a_cleared_output(kernel):
    fill, add = "vdup.f32 c, 1, repeat=1", "set_atomic.add"
    assert outcome(kernel, [fill, add], 8).hazards == [("uninitialised", "store")]
    assert outcome(kernel, [fill, "copy_ub_gm.f32 Y, c, bytes=32", add], 8).hazards == []


def test_each_block_starts_undefined(kernel):
    body = "branch.ne block_idx, 0, use\nvdup.f32 a, 1, repeat=1\njump end\nuse:\ncopy_ub_gm.f32 Y, a, bytes=32\nend:"
    assert kernel(body, blocks=2).run().kinds == ["uninitialised"]


@pytest.mark.parametrize(
    ("k", "stored", "expected"), [(20, 5, []), (20, 6, ["undefined-padding"]), (21, 5, ["uninitialised"])]
)
def test_a_product_is_followed_by_rows_and_columns(kernel, k, stored, expected):
    """A has 5 rows and is stored [m, k]. B has 20 rows and is stored [k, n], so that its tail in k is unwritten."""
    cube = f"""
        nd2nz.f16 staged, A, rows=5, cols=20, src_pitch=20, col_stride=16
        nd2nz.f16 staged[1024], B, rows=20, cols=16, src_pitch=16, col_stride=32
        sync.mte2.mte1
        load2d left, staged, fractals=2
        load2d_transpose.u16 right, staged[1024], squares=2
        sync.mte1.m
        mmad.f16 total, left, right, m=16, n=16, k={k}, init=1
        sync.m.fix
        fixpipe.f32.f16 C, total, m={stored}, n=16, src_stride=16, dst_pitch=16
    """
    tensors = f".tensor A input f16[5, 20]\n.tensor B input f16[20, 16]\n.tensor C output f16[{stored}, 16]"
    assert kernel(cube=cube, tensors=tensors).run().kinds == expected


def test_the_first_nan_is_trapped_but_poison_and_inputs_are_not(kernel):
    def program(shift):
        steps = [
            LOAD_TAIL,
            f"vadds.f32 b, a, {shift}, repeat=1",
            "vsqrt.f32 c, b, repeat=1 # root",
            "vabs.f32 c, c, repeat=1",
        ]
        return kernel("\nbarrier.all\n".join(steps))

    program(0).run(trap_nan=True)
    program(0).run(trap_nan=True, X=np.full(1024, np.nan, np.float32))
    trapped = program(-2)
    finding = trapped.fault(trap_nan=True, checks=False)
    assert (finding.kind, trapped.lines(finding)) == ("nan", ["root"]) and "in c" in finding.message
    assert "fdiv makes a NaN" in kernel("fdiv r0, r1, r1").fault(trap_nan=True).message
