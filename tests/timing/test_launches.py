"""Blocks, launches and signals between cores. The test chip has 4 AI Cores and a cross-core latency of 300."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from backend_sim import KernelFault
from backend_sim.timing import TimingModel
from isa_spec.platform import load_platform

FILL = "vdup.f32 ub[0], 0.0, repeat=100"  # 120 cycles
MMAD = "mmad.f16 l0c[0], l0a[0], l0b[0], m=128, n=128, k=64, init=1"  # 316 cycles


def uneven(by):
    """1 scalar cycle, then 20 + 100 * `by` of vector work."""
    return f"mul r0, {by}, 6400 | set_mask_count count=r0 | vdup.f32 ub[0], 0.0, repeat=1"


@pytest.mark.parametrize(("blocks", "waves"), [(0, 0), (1, 1), (8, 1), (9, 2), (17, 3)])
def test_lone_vector_blocks_spread_over_all_vector_cores(timed, blocks, waves):
    timing = timed(FILL, blocks=blocks)
    assert (timing.cycles, timing.instructions) == (120 * waves, blocks)
    assert timing.cores == ({"vector": min(blocks, 8)} if blocks else {})


def test_other_blocks_take_a_whole_ai_core(timed):
    assert timed(FILL, blocks=5, vector_cores=2).cycles == 2 * 120
    assert timed(cube=MMAD, blocks=5).cycles == 2 * 316
    mixed = timed(FILL, cube=MMAD, blocks=5, vector_cores=2)
    assert (mixed.cycles, mixed.cores) == (2 * 316, {"cube": 4, "vector": 8})
    assert mixed.pipes["cube.m"] == pytest.approx(5 / 8)


def test_only_kinds_of_core_that_ran_have_pipes(timed):
    assert set(timed(cube=MMAD).pipes) == {f"cube.{pipe}" for pipe in ("s", "m", "mte1", "mte2", "mte3", "fix")}


def test_a_block_waits_for_its_own_core_and_not_for_the_whole_wave(timed):
    assert timed(uneven("block_idx"), blocks=9).cycles == 2 + 2 + 820  # blocks 0 and 8; block 7 ends at 722


def test_launch_costs(timed):
    costs = "launch = { start = '2 us', per_core = '100 ns', block = 7 }"
    assert timed(FILL, changes=costs).cycles == 2000 + 120
    assert timed(FILL, changes=costs, blocks=9).cycles == 2000 + 3 * 100 + 120 + 7 + 120


def test_launches_run_in_turn_and_share_l2(timed):
    timing = timed("copy_gm_ub.f16 ub[0], X[0], bytes=4096", launches=2, changes="launch.start = '1 us'")
    assert timing.launch_durations_us == (1.214, 1.164)
    assert (timing.cycles, timing.l2_hit_rate) == (2378, 0.5)


def test_the_cube_core_signals_both_vector_cores(timed):
    timing = timed(f"wait_cross 5 | {FILL}", cube=f"{MMAD} | set_cross.m 5", vector_cores=2)
    assert timing.cycles == 316 + 300 + 120


def test_the_cube_core_hears_from_the_later_vector_core(timed):
    timing = timed(f"{uneven('sub_block')} | set_cross.v 0", cube=f"wait_cross 0 | {MMAD}", vector_cores=2)
    assert timing.cycles == 122 + 300 + 316


def test_counters_keep_the_time_of_each_signal(timed):
    cube = f"{MMAD} | set_cross.m 0 | {MMAD} | set_cross.m 0"
    long_fill = "vdup.f32 ub[0], 0.0, repeat=255"
    assert timed(f"wait_cross 0 | {long_fill} | {long_fill} | wait_cross 0", cube=cube).cycles == 616 + 510 + 20
    assert timed(f"wait_cross 0 | wait_cross 0 | {FILL}", cube=cube).cycles == 580 + 300 + 120


def test_ping_pong_over_many_rounds_and_waves(timed):
    loop = "top: {} | add r0, r0, 1 | branch.lt r0, 40, top"
    cube = loop.format(f"{MMAD} | set_cross.m 0 | wait_cross 1")
    vector = loop.format(f"wait_cross 0 | {FILL} | set_cross.v 1")
    assert timed(vector, cube=cube, vector_cores=2, blocks=6).cycles == 2 * 40 * (316 + 300 + 120 + 300 + 3)


def test_the_vector_cores_of_a_block_meet(timed):
    code = f"{uneven('sub_block')} | set_cross.v 0, mode=1 | wait_cross 0"
    assert timed(code, vector_cores=2).cycles == 122 + 300


def test_all_cores_meet_only_if_all_are_resident(timed):
    code = f"{uneven('block_idx')} | set_cross.v 0, mode=0 | set_mask lanes=64 | wait_cross 0 | {FILL}"
    assert timed(code, blocks=8).cycles == 722 + 300 + 120
    with pytest.raises(KernelFault, match="held by wait_cross"):
        timed(code, blocks=9)


def test_runs_do_not_affect_each_other(make_listing, make_trace):
    listing = make_listing("shl r0, block_idx, 16 | copy_gm_ub.f16 ub[0], X[r0], bytes=65536", blocks=100)
    model = TimingModel(listing, load_platform("A2"))
    trace, tensors = make_trace(model, listing), dict.fromkeys("XYZ", (0, 1 << 24))
    with ThreadPoolExecutor(4) as pool:
        timings = list(pool.map(lambda run: model.time(trace, tensors, warm_l2=bool(run % 2)), range(12)))
    assert timings == timings[:2] * 6
    assert timings[1].cycles < timings[0].cycles
