"""The built-in chips keep to the rates that the vendor documents, and to fixed costs derived from its measurements."""

import pytest

from isa_spec.platform import load_platform

MMAD = "mmad.{} l0c[0], l0a[0], l0b[0], m=128, n=128, k={}, init=1"
UB = "ub[0x10100], ub[0], repeat={}"
ALL_IN_L2 = {"warm": True, "tensors": dict.fromkeys("XYZ", (0, 1 << 20))}


def cycles(timed, chip, core, code, **options):
    """Without the launch."""
    return timed(platform=chip, **{core: code}, **options).cycles - timed(platform=chip, **{core: ""}).cycles


@pytest.mark.parametrize(
    ("chip", "core", "code", "amount", "expected"),
    [
        *((chip, "cube", MMAD.format("f16", "{}"), 64, 64 * 64 / 16) for chip in ("A2", "A5")),
        *((chip, "cube", MMAD.format("i8", "{}"), 64, 64 * 64 / 32) for chip in ("A2", "A5")),
        ("A2", "cube", MMAD.format("f32", "{}"), 32, 64 * 32 / 4),
        ("A5", "cube", MMAD.format("f32", "{}"), 32, 64 * 32),
        ("A5", "cube", MMAD.format("e4m3", "{}"), 64, 64 * 64 / 32),
        ("A2", "cube", "load2d l0a[0], l1[0], fractals={}", 32, 32 * 512 / 256),
        ("A2", "cube", "load2d l0b[0], l1[0], fractals={}", 32, 32 * 512 / 128),
        ("A5", "cube", "load2d l0b[0], l1[0], fractals={}", 32, 32 * 512 / 256),
        ("A5", "cube", "load2d_transpose.u16 l0b[0], l1[0], squares={}", 32, 32 * 512 / 256),
        ("A5", "cube", "load2d_transpose.u8 l0b[0], l1[0], squares={}", 16, 16 * 1024 / 128),
        ("A2", "vector", f"vabs.f16 {UB}", 100, 100),
        ("A2", "vector", f"vexp.f16 {UB}", 100, 400),
        ("A2", "vector", f"vexp.f32 {UB}", 100, 200),
        ("A2", "vector", f"vrsqrt.f32 {UB}", 100, 100),
        ("A2", "vector", f"vcadd.f32 {UB}", 100, 700),
        ("A5", "vector", f"vexp.f16 {UB}", 100, 800),
        ("A5", "vector", f"vexp.f32 {UB}", 100, 400),
        ("A2", "vector", "copy_gm_ub.f16 ub[0], X[0], bytes={}", 65536, 65536 / 110),
        ("A2", "vector", "copy_ub_gm.f16 Z[0], ub[0], bytes={}", 65536, 65536 / 64),
        ("A5", "vector", "copy_ub_gm.f16 Z[0], ub[0], bytes={}", 65536, 65536 / 128),
    ],
)
def test_twice_the_work_adds_what_the_documented_rate_says(timed, chip, core, code, amount, expected):
    once, twice = (timed(platform=chip, **{core: code.format(amount * n)}, **ALL_IN_L2).cycles for n in (1, 2))
    assert twice - once == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    ("chip", "core", "code", "expected"),
    [
        ("A2", "cube", MMAD.format("f16", 64), 62 + 256),
        ("A5", "cube", MMAD.format("f16", 64), 92 + 256),
        ("A2", "vector", "copy_gm_ub.f16 ub[0], X[0], bytes=8192 | copy_gm_ub.f16 ub[8192], Y[0], bytes=8192", 700),
        ("A5", "vector", "copy_gm_ub.f16 ub[0], X[0], bytes=8192 | copy_gm_ub.f16 ub[8192], Y[0], bytes=8192", 780),
        ("A2", "vector", "copy_ub_gm.f16 Z[0], ub[0], bytes=8192", 295),
    ],
)
def test_one_core_alone(timed, chip, core, code, expected):
    assert cycles(timed, chip, core, code) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("chip", "one_core", "all_cores"), [("A2", (0.5, 0.55), (3, 10)), ("A5", (0.8, 0.9), (0.8, 1))]
)
def test_an_empty_launch(timed, chip, one_core, all_cores):
    for blocks, (least, most) in ((1, one_core), (load_platform(chip).cube_cores, all_cores)):
        assert least <= timed(platform=chip, cube="", blocks=blocks).duration_us <= most


@pytest.mark.parametrize(("chip", "least", "most"), [("A2", 200, 1000), ("A5", 50, 300)])
def test_a_signal_from_the_cube_core_to_a_vector_core(timed, chip, least, most):
    timing = timed("wait_cross 0", platform=chip, cube="set_cross.fix 0")
    assert least <= timing.cycles - timed(platform=chip, cube="").cycles <= most
