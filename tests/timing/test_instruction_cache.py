"""The test chip's cache has four lines of 1 KB: 256 scalar instructions each, or 32 of work."""

import pytest

SLOW = "instruction_cache.latency = 100"
ONE_LINE = "vdup.f32 ub[0], 0.0, repeat=0 | " * 32


def stalls(timed, code, changes=SLOW, **launch):
    return (timed(code, changes=changes, **launch).cycles - timed(code, **launch).cycles) / 100


def loop(lines, times):
    return f"top: {ONE_LINE * lines} add r0, r0, 1 | branch.lt r0, {times}, top"


def test_each_line_after_the_first_is_fetched_once_if_a_loop_fits(timed):
    assert stalls(timed, loop(0, 5)) == 0
    assert stalls(timed, loop(3, 5)) == 3


def test_a_loop_that_overflows_the_cache_misses_every_time(timed):
    assert stalls(timed, loop(6, 5)) == 6 * 5  # the first line is there, and the branch lies in a seventh


def test_scalar_code_is_fetched_only_if_it_runs(timed):
    filler = "mov r1, 0 | " * 800
    assert stalls(timed, f"{filler} mov r1, 1") == 3
    assert stalls(timed, f"jump end | {filler} end: mov r1, 1") == 1


def test_code_stays_for_later_blocks_but_not_for_later_launches(timed):
    assert stalls(timed, loop(2, 1), blocks=16) == 2
    assert stalls(timed, loop(2, 1), launches=3) == 6


def test_cores_that_fetch_one_line_take_turns(timed):
    assert stalls(timed, loop(1, 1), f"{SLOW}\ngm.same_address = 10", blocks=8) == pytest.approx(1.7)
