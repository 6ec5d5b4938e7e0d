"""The full bits of L0C, in listings."""

import numpy as np
import pytest

from isa_spec.errors import ListingError
from tests.sim.conftest import Kernel

TENSORS = ".tensor X input f16[512]\n.tensor Y output f32[1024]"
LOADS = """
    nd2nz.f16 staged, X, rows=32, cols=16, src_pitch=16, col_stride=32
    barrier.all
    load2d left, staged, fractals=2
    load2d right, staged, fractals=2
    barrier.all
"""
MULTIPLY = "mmad.f16 total, left, right, m=32, n=32, k=16, init=1, unit_flag={} # multiply"


def write(mode, column=0, columns=32):
    place = f"Y[{column * 4}], total[{column * 128}]"
    return f"fixpipe.f32.f32 {place}, m=32, n={columns}, src_stride=32, dst_pitch=32, unit_flag={mode} # write"


def cube(*lines, **launch):
    return Kernel(cube="\n".join((LOADS, *lines)), tensors=TENSORS, **launch)


@pytest.mark.parametrize("schedule", [None, *range(8)])
def test_two_write_outs_may_share_one_multiply(schedule):
    x = np.arange(512, dtype=np.float16) % 7
    kernel = cube(MULTIPLY.format(3), write(3, 0, 16), write(3, 16, 16)).run(X=x, schedule=schedule)
    rows = x.reshape(32, 16).astype(np.float32)
    np.testing.assert_array_equal(kernel["Y"].reshape(32, 32), rows @ rows.T)
    assert kernel.hazards == []


def test_the_interpreted_engine_agrees(monkeypatch):
    lines = MULTIPLY.format(3), write(3)
    native = cube(*lines).run()
    monkeypatch.setenv("TL_NATIVE", "0")
    interpreted = cube(*lines).run()
    assert (interpreted.kinds, interpreted.result.timing.cycles) == (native.kinds, native.result.timing.cycles)


def test_bits_left_set_are_a_hazard():
    assert cube(MULTIPLY.format(3), write(2)).run().hazards == [("left-set", "multiply")]
    assert cube(MULTIPLY.format(3), write(3, 0, 16), write(2, 16, 16)).run().hazards == [("left-set", "multiply")]


def test_one_side_alone_orders_nothing():
    assert cube(MULTIPLY.format(2), write(0)).run().hazards == [("race", "multiply", "write")]


def test_it_orders_nothing_but_l0c():
    reload = "nd2nz.f16 staged, Y, rows=16, cols=16, src_pitch=16, col_stride=16 # reload"
    kernel = cube(MULTIPLY.format(3), write(3), "barrier.m", MULTIPLY.format(2), "sync.m.mte2", reload)
    assert kernel.run().hazards == [("race", "reload", "write")]


def test_mode_1_is_refused():
    with pytest.raises(ListingError, match="1 is reserved"):
        cube(MULTIPLY.format(1))
