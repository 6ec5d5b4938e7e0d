"""A 64 x 64 accumulator has 16 fractals. A multiply with k = 64 spends 4 cycles on each, and the write-out 16."""

import pytest

from backend_sim import KernelFault

FIXPIPE = "cost.l0c_to_gm = { rate = '64 B/cycle', overhead = 0, latency = 100, request = 1 }"
MULTIPLY = "mmad.f16 l0c[0], l0a[0], l0b[0], m=64, n=64, k={}, init=1, unit_flag={}"
WRITE = "fixpipe.f32.f32 Z[0], l0c[0], m=64, n=64, src_stride=64, dst_pitch=64, unit_flag={}"
FIRST_FRACTAL_DONE = 8 + 4 + 52


def cycles(timed, *lines):
    return timed(cube=" | ".join(lines), changes=FIXPIPE).cycles


def test_the_write_out_starts_with_the_first_fractal(timed):
    assert cycles(timed, MULTIPLY.format(64, 3), WRITE.format(3)) == FIRST_FRACTAL_DONE + 256 + 100


def test_the_write_out_cannot_overtake_a_slow_multiply(timed):
    assert cycles(timed, MULTIPLY.format(512, 3), WRITE.format(3)) == 8 + 512 + 52 + 16 + 100


def test_the_next_multiply_starts_with_the_first_fractal_that_is_free(timed):
    lines = MULTIPLY.format(64, 3), WRITE.format(3), MULTIPLY.format(512, 2)
    assert cycles(timed, *lines) == FIRST_FRACTAL_DONE + 16 + 512 + 52


def test_mode_2_leaves_the_bits_as_they_are(timed):
    lines = MULTIPLY.format(64, 3), WRITE.format(2), WRITE.format(2)
    assert cycles(timed, *lines) == FIRST_FRACTAL_DONE + 2 * 256 + 100
    with pytest.raises(KernelFault, match="M is held by mmad"):
        cycles(timed, *lines, MULTIPLY.format(64, 2))
