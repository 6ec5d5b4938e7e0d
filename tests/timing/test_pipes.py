"""One core. Issuing work is free on the test chip, and a flag or barrier takes the scalar unit one cycle."""

import pytest

from backend_sim import KernelFault

FILL = "vdup.f32 ub[0], 0.0, repeat=100"
LOAD = "copy_gm_ub.f16 ub[0], X[0], bytes=4096"  # 64 cycles, then 50 of HBM latency and 100 of its own
MMAD = "mmad.f16 l0c[0], l0a[0], l0b[0], m=128, n=128, k=64, init=1"  # 8 x 8 x 4 fractals


def test_work_takes_its_repeats_and_its_latency(timed):
    timing = timed(FILL)
    assert (timing.cycles, timing.duration_us, timing.instructions) == (120, 0.12, 1)
    assert timing.pipes == {"vector.s": 0, "vector.v": 1, "vector.mte2": 0, "vector.mte3": 0}


def test_latency_overlaps_unless_a_barrier_intervenes(timed):
    assert timed(f"{FILL} | {FILL}").cycles == 100 + 100 + 20
    assert timed(f"{FILL} | barrier.v | {FILL}").cycles == 120 + 120


def test_an_instruction_with_no_work_takes_no_time_in_its_pipe(timed):
    assert timed("vdup.f32 ub[0], 0.0, repeat=0 | copy_gm_ub.f16 ub[0], X[0], bytes=0").cycles == 0


@pytest.mark.parametrize(("dtype", "per_repeat"), [("f16", 4), ("f32", 2)])
def test_rates_depend_on_the_type(timed, dtype, per_repeat):
    assert timed(f"vexp.{dtype} ub[0], ub[0], repeat=10").cycles == 10 * per_repeat + 30


def test_counter_mode_sets_the_repeats(timed):
    assert timed("set_mask_count count=641 | vdup.f32 ub[0], 0.0, repeat=1").cycles == 1 + 11 + 20


def test_pipes_overlap_unless_a_flag_orders_them(timed):
    assert timed(f"{LOAD} | {FILL}").cycles == 214
    ordered = timed(f"{LOAD} | set_flag.mte2.v 0 | wait_flag.mte2.v 0 | {FILL}")
    assert ordered.cycles == 214 + 10 + 120
    assert ordered.pipes["vector.v"] == pytest.approx(120 / 344)
    assert ordered.pipes["vector.mte2"] == pytest.approx(214 / 344)


def test_a_set_does_not_hold_up_its_pipe(timed):
    assert timed(f"{FILL} | set_flag.v.mte3 0 | {FILL} | wait_flag.v.mte3 0").cycles == 220


def test_flags_are_told_apart_by_id(timed):
    code = f"set_flag.mte2.v 0 | {LOAD} | set_flag.mte2.v 1 | wait_flag.mte2.v {{}} | {FILL}"
    assert timed(code.format(0)).cycles == 1 + 214
    assert timed(code.format(1)).cycles == 1 + 214 + 10 + 120


def test_only_a_wait_on_the_scalar_pipe_stops_issue(timed):
    assert timed(f"{LOAD} | set_flag.mte2.mte3 0 | wait_flag.mte2.mte3 0 | {FILL}").cycles == 224
    assert timed(f"{LOAD} | set_flag.mte2.s 0 | wait_flag.mte2.s 0 | {FILL}").cycles == 224 + 120


def test_barrier_all_drains_every_pipe(timed):
    assert timed(f"{LOAD} | barrier.all | {FILL}").cycles == 214 + 120


def test_short_instructions_are_bound_by_issue(timed):
    timing = timed(" | ".join(["vdup.f32 ub[0], 0.0, repeat=1"] * 10), changes="core.issue = 6")
    assert timing.cycles == 10 * 6 + 1 + 20
    assert timing.pipes["vector.s"] == pytest.approx(60 / 81)


def test_scalar_loops_cost_their_instructions(timed):
    assert timed("top: ld.u32 r1, ub[0] | add r0, r0, 1 | branch.lt r0, 50, top").cycles == 50 * (5 + 1 + 2)


def test_a_full_queue_starves_the_other_pipes(timed):
    code = " | ".join([FILL] * 12 + ["copy_gm_ub.f16 ub[0], X[0], bytes=65536"])  # the load takes 1024 + 150
    assert timed(code, changes="core.queue_depth = 12").cycles == 1220
    assert timed(code).cycles == 300 + 1174  # the 12th fill enters when the 4th starts


def test_a_wait_that_fills_its_queue_before_the_set_is_a_deadlock(timed):
    def code(fills):
        return " | ".join(["wait_flag.mte2.v 0", *[FILL] * fills, "set_flag.mte2.v 0"])

    assert timed(code(7)).cycles == 2 + 10 + 700 + 20
    with pytest.raises(KernelFault, match="V queue is full .8 instructions.*V is held by wait_flag.mte2.v") as caught:
        timed(code(8))
    (finding,) = caught.value.findings
    assert finding.kind == "deadlock"
    assert finding.locations[1].line - finding.locations[0].line == 8
    assert timed(FILL).cycles == 120  # the failed run leaves nothing behind


@pytest.mark.parametrize("wait", ["wait_flag.mte2.v 3", "wait_flag.mte2.s 3", "wait_cross 3"])
def test_an_unmatched_wait_is_a_deadlock(timed, wait):
    with pytest.raises(KernelFault, match=f"block 0 cannot finish: . is held by {wait[:-2]}"):
        timed(wait)


def test_a_chain_of_mmads_pays_the_latency_once(timed):
    assert timed(cube=" | ".join([MMAD] * 4)).cycles == 4 * (256 + 8) + 52


def test_mmad_rounds_up_to_fractals_and_is_slower_in_float32(timed):
    assert timed(cube="mmad.f16 l0c[0], l0a[0], l0b[0], m=17, n=1, k=33, init=1").cycles == 2 * 1 * 3 + 60
    assert timed(cube=MMAD.replace("f16", "f32")).cycles == 4 * 256 + 60


@pytest.mark.parametrize(("memory", "per_fractal"), [("l0a", 2), ("l0b", 4)])
def test_a_rate_can_depend_on_the_destination(timed, memory, per_fractal):
    assert timed(cube=f"load2d {memory}[0], l1[0], fractals=10").cycles == 10 * per_fractal + 25


def test_the_950_is_slower_at_integer_arithmetic_but_not_at_moving_integers(timed):
    def cycles(instruction):
        return timed(f"{instruction}, repeat=100", platform="950PR").cycles

    assert cycles("vadds.i32 ub[0], ub[0], 1") == cycles("vadds.f32 ub[0], ub[0], 1.0") + 100
    assert cycles("vcopy.u32 ub[0], ub[0]") == cycles("vadds.f32 ub[0], ub[0], 1.0")
