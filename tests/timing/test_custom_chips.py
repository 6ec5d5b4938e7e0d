"""The test chip has four AI Cores. A core moves 64 B a cycle, and HBM 128."""

import pytest

KB = 1024
COUNTER = "launch.shared_counter = true\nlaunch.claim = 10"
DOMAINS = "gm.domains = 2\ngm.remote_bandwidth = '16 GB/s'\ngm.remote_latency = 30"
SMALL = dict.fromkeys("XYZ", (0, 128 * KB))
FIRST_IS_LONG = "mov r0, 100 | branch.ne block_idx, 0, top | mov r0, 1000 | top: sub r0, r0, 1 | branch.gt r0, 0, top"


def test_a_free_core_claims_the_next_block(timed):
    """The first block takes 3004 cycles, and each of the others 303."""
    assert timed(cube=FIRST_IS_LONG, blocks=16).cycles == 3004 + 3 * 303
    assert timed(cube=FIRST_IS_LONG, blocks=16, changes=COUNTER).cycles == 3004
    assert timed(cube=FIRST_IS_LONG, blocks=1 + 3 * 12, changes=COUNTER).cycles == 12 * 303 + 11 * 10


def test_every_block_is_claimed_once(timed):
    load = "mul r0, block_idx, 32 | add r0, r0, 32 | copy_gm_ub.f16 ub[0], X[0], bytes=r0"
    timing = timed(load, blocks=50, launches=2, changes=COUNTER)
    assert timing.gm_read_bytes == 2 * 32 * sum(range(1, 51))


@pytest.mark.parametrize(
    ("offset", "warm", "cycles"),
    [
        (0, False, 1024 + 150),
        (64 * KB, False, 4096 + 150 + 30),
        (0, True, 1024 + 100),
        (64 * KB, True, 4096 + 100 + 30),
    ],
)
def test_the_other_half_of_a_tensor_comes_over_the_link(timed, offset, warm, cycles):
    load = f"copy_gm_ub.f16 ub[0], X[{offset}], bytes=65536"
    assert timed(load, changes=DOMAINS, tensors=SMALL, warm=warm).cycles == cycles


def test_a_domain_has_its_share_of_hbm(timed):
    """Four vector cores of the first domain read 16 KB each, all from its slice."""
    load = "shl r0, block_idx, 14 | copy_gm_ub.f16 ub[0], X[r0], bytes=16384"
    assert timed(load, blocks=4, tensors=SMALL).cycles == 1 + 512 + 150
    assert timed(load, blocks=4, tensors=SMALL, changes=DOMAINS).cycles == 1 + 1024 + 150
