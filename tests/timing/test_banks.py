"""The A2 cases are published measurements of a 64-repeat add: 86, 150 and 135 cycles."""

import pytest


def cycles_per_repeat(timed, dst, a, b, fields="", **options):
    return (timed(f"vadd.f32 ub[{dst}], ub[{a}], ub[{b}], repeat=64{fields}", **options).cycles - 20) / 64


@pytest.mark.parametrize(
    ("dst", "a", "b", "expected"),
    [
        pytest.param(0x20000, 0, 0x10100, 1, id="no conflict"),
        pytest.param(0x10000, 0, 0x4000, 2, id="sources in one bank"),
        pytest.param(0x14100, 0, 0x10000, 2, id="sources in one group"),
        pytest.param(0x4000, 0, 0x10100, 1, id="destination in phase with a source"),
        pytest.param(0x4020, 0, 0x10100, 1.75, id="destination one block on"),
        pytest.param(0x10100, 0, 0x10100, 1, id="in place"),
        pytest.param(0x10000, 0, 0, 1, id="one source twice"),
    ],
)
def test_dense_operands(timed, dst, a, b, expected):
    assert cycles_per_repeat(timed, dst, a, b) == expected


def test_a_broadcast_block_clashes_only_when_it_meets_the_other_source(timed):
    assert cycles_per_repeat(timed, 0x10100, 0, 0x10100, ", a_blk=0, a_rep=8") == 1
    assert cycles_per_repeat(timed, 0x10100, 0, 0x10100, ", a_blk=0, a_rep=1") == 1.5


@pytest.mark.parametrize(("stride", "expected"), [(1, 1), (2, 1), (4, 2), (8, 4), (16, 8), (17, 1)])
@pytest.mark.parametrize("operand", ["a", "dst"])
def test_block_strides(timed, operand, stride, expected):
    assert timed(f"vabs.f32 ub[0x10000], ub[0], repeat=10, {operand}_blk={stride}").cycles == 10 * expected + 20


def test_masked_blocks_are_not_accessed(timed):
    assert timed("set_mask lanes=24 | vabs.f32 ub[0x10000], ub[0], repeat=10, a_blk=16").cycles == 1 + 10 * 3 + 20


def test_a_slow_operation_hides_a_conflict(timed):
    assert timed("vdiv.f16 ub[0x10000], ub[0], ub[0x4000], repeat=10").cycles == 10 * 4 + 30


def test_each_execution_is_judged_by_its_own_addresses(timed):
    loop = "top: vadd.f32 ub[0x20000], ub[0], ub[r0 + 0x10000], repeat=64 | add r0, r0, 256 | branch.lt r0, 1024, top"
    assert timed(loop).cycles == 64 * (2 + 1 + 2 + 1) + 20


@pytest.mark.parametrize(("dst", "b"), [(0xA100, 0x5000), (0xA000, 0x5100), (0, 0x5100)])
def test_two_loads_and_a_store_always_clash_on_the_950(timed, dst, b):
    free = "launch.start = 0\ncore.issue = 0\ncost.vector_alu = { overhead = 0, latency = 20 }\n"
    free += "cost.vector_arithmetic = { overhead = 0, latency = 20 }"
    assert cycles_per_repeat(timed, dst, 0, b, platform="950PR", changes=free) == 2
