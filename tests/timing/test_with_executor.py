"""The executor's trace, with its folded constants, must time exactly as the plain tracer's does."""

import pytest

from backend_sim import KernelFault, Simulator
from backend_sim.timing import TimingModel
from isa_spec.platform import load_platform

CUBE = """
    shl r0, block_idx, 16
top:
    nd2nz.f16 l1[0], X[r0], rows=32, cols=64, src_pitch=100, col_stride=32
    set_flag.mte2.mte1 0 | wait_flag.mte2.mte1 0
    load2d l0a[0], l1[0], fractals=8 | load2d l0b[0], l1[0], fractals=8
    set_flag.mte1.m 0 | wait_flag.mte1.m 0
    mmad.f16 l0c[0], l0a[0], l0b[0], m=32, n=32, k=64, init=1
    set_flag.m.fix 0 | wait_flag.m.fix 0
    fixpipe.f32.f32 Z[r0], l0c[0], m=32, n=32, src_stride=32, dst_pitch=32
    set_cross.fix 0 | wait_cross 1
    add r0, r0, 8192 | add r1, r1, 1 | branch.lt r1, 3, top
"""
VECTOR = """
    shl r0, block_idx, 16 | shl r2, sub_block, 11 | add r0, r0, r2
top:
    wait_cross 0
    copy_gm_ub.f32 ub[0], Z[r0], bytes=2048
    set_flag.mte2.v 0 | wait_flag.mte2.v 0
    mul r3, r1, 100 | set_mask_count count=r3 | shl r4, r1, 8
    vadd.f32 ub[0x4000], ub[0], ub[r4], repeat=1
    ld.u8 r5, Y[r0]
    barrier.all | set_cross.v 1
    add r0, r0, 8192 | add r1, r1, 1 | branch.lt r1, 3, top
"""


@pytest.mark.parametrize("name", ["A2", "A5"])
def test_a_mixed_launch_of_two_waves(make_listing, make_trace, name):
    listing, platform = make_listing(VECTOR, CUBE, blocks=35, vector_cores=2), load_platform(name)
    model = TimingModel(listing, platform)
    tensors = {name: (index << 24, 1 << 24) for index, name in enumerate("XYZ")}
    expected = model.time(make_trace(model, listing), tensors, warm_l2=False)
    assert expected.gm_bytes == 35 * 3 * (3 * 4096 + 2)
    timing = Simulator(listing, platform).estimate({}).timing
    assert (timing.instructions, timing.gm_bytes) == (expected.instructions, expected.gm_bytes)
    assert timing == expected


def test_a_full_queue_reaches_the_caller_as_a_deadlock(make_listing):
    fills = "top: vdup.f32 ub[0], 0.0, repeat=1 | add r0, r0, 1 | branch.lt r0, 40, top"
    listing = make_listing(f"wait_flag.mte2.v 0 | {fills} | set_flag.mte2.v 0")
    with pytest.raises(KernelFault, match="deadlock.*queue"):
        Simulator(listing, load_platform("A2")).estimate({})
