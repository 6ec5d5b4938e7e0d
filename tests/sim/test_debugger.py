"""Breakpoints, steps, and reading a buffer by name."""

import numpy as np
import pytest

from isa_spec.listing import Location

BODY = """
    copy_gm_ub.f32 a, X, bytes=256   @dir/k.py:3
    barrier.all                      @dir/k.py:3
    mov r4, 9                        @dir/k.py:4
    vadds.f32 b, a, 0.5, repeat=1    @dir/k.py:4 # add
    barrier.all                      @dir/k.py:5
"""


def test_each_core_stops_once_before_a_line(kernel):
    stops = []

    def look(stop):
        stops.append((stop.block, stop.sub_block, stop.instruction, stop.read("a")[2], np.isnan(stop.read("b")).all()))

    kernel(BODY, blocks=2, vector_cores=2).run(breakpoints=(4,), on_break=look)
    assert stops == [(block, core, "mov r4, 9", 3, True) for block in range(2) for core in range(2)]


@pytest.mark.parametrize(("advance", "lines"), [("step", [3, 3, 4, 4, 5]), ("next_line", [3, 4, 5])])
def test_stepping(kernel, advance, lines):
    stops = []

    def look(stop):
        stops.append((stop.location.line, stop.register(4), stop.read("b")[0]))
        getattr(stop, advance)()

    kernel(BODY).run(breakpoints=(Location("k.py", 3),), on_break=look)
    assert [line for line, *_ in stops] == lines and stops[-1] == (5, 9, 1.5)


def test_a_line_of_the_listing_is_a_breakpoint_too(kernel):
    program, stops = kernel(BODY), []
    program.run(breakpoints=(Location("k.aic", program.line("add")),), on_break=lambda stop: stops.append(str(stop)))
    assert stops == ["dir/k.py:4: vector core 0 of block 0 is about to issue `vadds.f32 b, a, 0.5, repeat=1`"]


def test_fractals_are_read_back_as_rows(kernel):
    cube = """
        nd2nz.f16 staged, A, rows=64, cols=128, src_pitch=128, col_stride=64
        barrier.all
        load3d left, staged, fractal_rows=4, fractal_cols=4, col_stride=64
        load2d right, staged, fractals=16
        barrier.all @k.py:1
    """
    seen = {}
    a = np.random.default_rng(0).random((64, 128)).astype(np.float16)
    program = kernel(cube=cube, tensors=".tensor A input f16[64, 128]")
    program.run(
        A=a, breakpoints=(1,), on_break=lambda stop: seen.update({name: stop.read(name) for name in stop.names})
    )
    for name, expected in {"A": a, "staged": a, "left": a[:, :64], "right": a[:, :64].T}.items():
        np.testing.assert_array_equal(seen[name], expected)


def test_unknown_lines_and_names_are_refused(kernel):
    with pytest.raises(ValueError, match="no instruction comes from line 7; these lines have some: 3, 4, 5"):
        kernel(BODY).run(breakpoints=(7,))
    with pytest.raises(KeyError, match="no buffer or tensor 'd'; it has a, b, c"):
        kernel(BODY).run(breakpoints=(4,), on_break=lambda stop: stop.read("d"))
