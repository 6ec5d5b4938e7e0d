"""On the test chip a core moves 64 B a cycle, HBM 128 and L2 256. Latency is 100 cycles, and 50 more from HBM."""

import random
from collections import OrderedDict

import pytest

from backend_sim.native import zeros
from backend_sim.timing import l2

KB = 1024
OWN_64_KB = "shl r0, block_idx, 16 | copy_gm_ub.f16 ub[0], X[r0], bytes=65536"


def sweep(instruction, kilobytes, label="top"):
    """The instruction on one 64 KB piece after another, at offset r0."""
    return f"mov r0, 0 | {label}: {instruction} | add r0, r0, 65536 | branch.lt r0, {kilobytes * KB}, {label}"


def read(kilobytes, label="top", tensor="X"):
    return sweep(f"copy_gm_ub.f16 ub[0], {tensor}[r0], bytes=65536", kilobytes, label)


def write(kilobytes):
    return sweep("copy_ub_gm.f16 Z[r0], ub[0], bytes=65536", kilobytes, "store")


def test_one_core_is_bound_by_its_own_port(timed):
    cold, warm = timed(OWN_64_KB), timed(OWN_64_KB, warm=True, tensors=dict.fromkeys("XYZ", (0, 64 * KB)))
    assert (cold.cycles, cold.l2_hit_rate, cold.hbm_bytes) == (1 + 1024 + 150, 0, 64 * KB)
    assert (warm.cycles, warm.l2_hit_rate, warm.hbm_bytes) == (1 + 1024 + 100, 1, 0)


def test_cores_share_hbm(timed):
    assert timed(OWN_64_KB, blocks=2).cycles == pytest.approx(1175, abs=32)
    assert timed(OWN_64_KB, blocks=8).cycles == 1 + 8 * 512 + 150


def test_cores_share_l2(timed):
    small = dict.fromkeys("XYZ", (0, 512 * KB))
    assert timed(OWN_64_KB, blocks=8, warm=True, tensors=small).cycles == 1 + 8 * 256 + 100


def test_only_the_cores_that_are_moving_data_share(timed):
    staggered = f"mul r1, block_idx, 400 | wait: sub r1, r1, 1 | branch.gt r1, 0, wait | {OWN_64_KB}"
    assert timed(staggered, blocks=8).cycles == 1 + 7 * 1200 + 1175


def test_cores_that_read_the_same_data_fetch_it_once(timed):
    timing = timed("copy_gm_ub.f16 ub[0], X[0], bytes=65536", blocks=4)
    assert (timing.gm_bytes, timing.hbm_bytes, timing.l2_hit_rate) == (256 * KB, 64 * KB, 0.75)


def test_a_hit_on_data_still_in_flight_waits_for_it(timed):
    code = "copy_gm_ub.f16 ub[0], X[0], bytes=512 | barrier.all | branch.eq block_idx, 0, end"
    timing = timed(f"{code} | vdup.f32 ub[0], 0.0, repeat=100 | end:", blocks=2)
    assert timing.cycles == 4 + 50 + 100 + 2 + 120


def test_requests_for_one_address_take_turns(timed):
    options = {"blocks": 8, "warm": True, "tensors": dict.fromkeys("XYZ", (0, 64 * KB))}
    load = "mul r0, block_idx, {} | copy_gm_ub.f16 ub[0], X[r0], bytes=512"
    assert timed(load.format(512), changes="gm.same_address = 20", **options).cycles == 1 + 8 * 2 + 100
    assert timed(load.format(0), changes="gm.same_address = 20", **options).cycles == 1 + 7 * 20 + 100


@pytest.mark.parametrize(
    ("offset", "fields", "requests"),
    [
        pytest.param(0, "bursts=8, bytes=512, src_gap=512", 8, id="long bursts"),
        pytest.param(0, "bursts=32, bytes=128, src_gap=896", 32, id="short bursts"),
        pytest.param(0, "bursts=32, bytes=128", 8, id="short bursts that abut"),
        pytest.param(128, "bursts=8, bytes=512, src_gap=512", 16, id="across request boundaries"),
    ],
)
def test_a_transfer_pays_for_each_request(timed, offset, fields, requests):
    timing = timed(f"copy_gm_ub.f16 ub[0], X[{offset}], {fields}")
    assert (timing.cycles, timing.gm_read_bytes) == (8 * requests + 150, 4096)


def test_rereading_hits_only_within_capacity(timed):
    assert timed(f"{read(960)} | {read(960, 'again')}").l2_hit_rate == 0.5
    assert timed(f"{read(1088)} | {read(1088, 'again')}").l2_hit_rate == 0


def test_a_bypassing_read_allocates_nothing_but_hits_what_is_there(timed):
    bypassing = sweep("copy_gm_ub.f16 ub[0], X[r0], bytes=65536, l2_bypass=1", 128, "past")
    assert timed(f"{bypassing} | {read(128)}").hbm_bytes == 256 * KB
    assert timed(f"{read(64)} | {bypassing}").hbm_bytes == 128 * KB


@pytest.mark.parametrize(("bypass", "fetched_again"), [(0, 512 * KB), (1, 0)])
def test_a_bypassing_stream_evicts_nothing(timed, bypass, fetched_again):
    stream = sweep(f"copy_gm_ub.f16 ub[0], Y[r0], bytes=65536, l2_bypass={bypass}", 2048, "stream")
    assert timed(f"{read(512)} | {stream} | {read(512, 'again')}").hbm_bytes == 2560 * KB + fetched_again


def test_a_bypassing_write_goes_at_the_speed_of_hbm(timed):
    store = sweep("copy_ub_gm.f16 Z[r0], ub[0], bytes=65536, l2_bypass=1", 256, "past")
    timing = timed(store, changes="gm.hbm_bandwidth = '32 GB/s'")
    assert (timing.cycles, timing.hbm_bytes) == (1 + 2 * 256 * KB // 32 + 100, 256 * KB)
    assert timed(f"{write(256)} | {store}").hbm_bytes == 0


def test_aliases_share_their_lines(timed):
    code = f"{read(128)} | {read(128, 'again', 'Y')}"
    assert timed(code).l2_hit_rate == 0
    assert timed(code, tensors={"X": (1 << 40, 128 * KB), "Y": ((1 << 40) + 64 * KB, 128 * KB)}).l2_hit_rate == 0.25


def test_a_warm_l2_prefers_inputs_and_keeps_their_ends(timed):
    tensors = {"X": (0, 1280 * KB), "Y": (1 << 30, 0)}
    assert timed("copy_gm_ub.f16 ub[0], X[0x40000], bytes=4096", warm=True, tensors=tensors).l2_hit_rate == 1
    assert timed("copy_gm_ub.f16 ub[0], X[0x3F000], bytes=4096", warm=True, tensors=tensors).l2_hit_rate == 0


def test_output_that_fits_in_l2_costs_no_hbm_time(timed):
    timing = timed(write(1024))
    assert (timing.cycles, timing.hbm_bytes, timing.gm_written_bytes) == (1 + 16 * 1024 + 100, 0, 1024 * KB)


def test_output_beyond_l2_is_written_back(timed):
    timing = timed(write(2048), changes="gm.hbm_bandwidth = '32 GB/s'")
    assert timing.hbm_bytes == 1024 * KB
    assert timing.cycles == 1 + 1024 * KB // 64 + 2 * 1024 * KB // 32 + 100


def test_written_data_is_read_back_from_l2(timed):
    timing = timed(f"{write(128)} | barrier.all | {read(128, tensor='Z')}")
    assert (timing.l2_hit_rate, timing.hbm_bytes) == (1, 0)


def test_partial_and_atomic_writes_need_the_old_contents(timed):
    assert timed("copy_ub_gm.f16 Z[64], ub[0], bytes=1024").hbm_bytes == 2 * 128
    assert timed("set_atomic.add | copy_ub_gm.f16 Z[0], ub[0], bytes=1024").hbm_bytes == 1024


def test_a_chip_without_l2_sends_everything_to_hbm(timed):
    timing = timed(f"{write(64)} | {read(64)} | {read(64, 'again')}", changes="memory.l2 = 0")
    assert (timing.l2_hit_rate, timing.hbm_bytes) == (0, 192 * KB)


def test_traffic_of_many_times_the_capacity(timed):
    assert timed(read(16384), changes="memory.l2 = '64 KB'").cycles == 1 + 16384 * KB // 64 + 150


def test_scalar_loads_stall_once_for_each_line(timed):
    loop = "top: ld.u32 r1, X[r0] | add r0, r0, 4 | branch.lt r0, 128, top"
    timing = timed(loop)
    from_hbm, from_l2 = 1 + 50 + 70, 0.5 + 70  # the second line lies in the sector that the first one fetched
    assert timing.duration_us * 1000 == 32 * 8 + from_hbm + from_l2
    assert timing.gm_read_bytes == 128
    flushed = timed("ld.u32 r1, X[0] | flush_cache | ld.u32 r1, X[0]")
    assert flushed.duration_us * 1000 == 5 + from_hbm + 1 + 5 + from_l2


@pytest.mark.parametrize("seed", range(8))
def test_no_cold_run_beats_the_roofline(timed, seed):
    rng = random.Random(seed)
    blocks, rows, run = rng.randint(1, 20), rng.randint(1, 40), rng.choice([2, 96, 128, 500, 4096])
    pitch = run + rng.choice([0, 32, 1000])
    code = f"""mul r0, block_idx, {rows * pitch}
        copy_gm_ub.f16 ub[0], X[r0], bursts={rows}, bytes={run}, src_gap={pitch - run}
        copy_ub_gm.f16 Z[r0], ub[0], bursts={rows}, bytes={run}, dst_gap={pitch - run}"""
    timing = timed(code, blocks=blocks, changes="memory.l2 = '16 KB'\ngm.hbm_bandwidth = '7 GB/s'")
    size = blocks * rows * run
    assert timing.gm_bytes == 2 * size
    assert timing.cycles >= (size + max(size - 16 * KB, 0)) / 7


@pytest.mark.parametrize("seed", range(4))
def test_generations_agree_with_a_recency_list(seed):
    rng, capacity, steps = random.Random(seed), 300, 3000
    cache, pages = l2.L2(capacity=capacity), OrderedDict()
    cache.empty(40)
    cache.held, cache.dirty = zeros(steps + 2), zeros(steps + 2)
    for _ in range(steps):
        page, sectors = rng.randrange(40), rng.getrandbits(32) & rng.getrandbits(32) | 1
        written = sectors * (rng.random() < 0.3)
        valid, dirty = pages.pop(page, (0, 0))
        pages[page] = (valid | sectors, dirty | written)
        written_back = 0
        while sum(held.bit_count() for held, _ in pages.values()) > capacity:
            written_back += pages.popitem(last=False)[1][1].bit_count()
        assert (l2.use(cache, page, sectors, written), l2.evict(cache)) == (sectors & ~valid, written_back)


def test_misaligned_requests_are_shorter_and_cost_extra_but_miss_no_more_often(timed):
    """Each burst makes five requests, in two ranges of 512 B."""
    load = "copy_gm_ub.f16 ub[0], X[32], bursts=8, bytes=512, src_gap=512"
    assert timed(load, changes="gm.misaligned_cost = 3").cycles == (4 + 3) * 40 + (8 - 4) * 16 + 150


def test_hbm_answers_later_when_it_is_busy(timed):
    """One core keeps HBM half busy, so a quarter of the loaded delay applies. A window itself takes 64 cycles."""
    loaded = "gm.hbm_loaded_delay = 2000"
    assert timed("copy_gm_ub.f16 ub[0], X[0], bytes=4096", changes=loaded).cycles == 64 + 150
    assert timed(read(2048), changes=loaded).cycles - timed(read(2048)).cycles == pytest.approx(500 - 64, abs=20)


FILL_L1 = "nd2nz.f16 l1[0], X[0], rows=64, cols=256, src_pitch=512, col_stride=64"  # 32 KB
ALL_IN_L2 = {"warm": True, "tensors": dict.fromkeys("XYZ", (0, 64 * KB))}


def test_a_port_can_be_slower_for_data_from_hbm(timed):
    assert timed(cube=FILL_L1).cycles == 1024 + 150
    assert timed(cube=FILL_L1, **ALL_IN_L2).cycles == 512 + 100


def test_filling_l1_is_slowed_only_by_reads_at_the_same_time(timed):
    feed = "load2d l0b[0], l1[0x40000], fractals=64"  # 256 cycles
    assert timed(cube=f"{feed} | {FILL_L1}", **ALL_IN_L2).cycles == pytest.approx(612 + 256 / 4, abs=16)
    assert timed(cube=f"{feed} | barrier.all | {FILL_L1}", **ALL_IN_L2).cycles == 256 + 25 + 612


def test_reading_l1_is_slowed_only_while_it_is_filled(timed):
    feed = "load2d l0b[0], l1[0x40000], fractals=64"  # 256 cycles

    def feeding_cycles(code):
        timing = timed(cube=code, changes="l1.read_loss = 0.5", **ALL_IN_L2)
        return timing.pipes["cube.mte1"] * timing.duration_us * 1000

    assert feeding_cycles(f"{FILL_L1} | {feed}") == pytest.approx(256 * 1.5 + 25)
    assert feeding_cycles(f"{FILL_L1} | barrier.all | {feed}") == pytest.approx(256 + 25)


def test_a_miss_costs_a_core_less_while_hbm_is_idle(timed):
    bursts = "copy_gm_ub.f16 ub[0], X[0], bursts=32, bytes=128, src_gap=384"
    chip = "gm.hbm_bandwidth = '4096 GB/s'\ngm.l2_bandwidth = '4096 GB/s'\ngm.hbm_loaded_delay = {}"
    assert timed(bursts, changes=chip.format(0)).cycles == 32 * 8 + 50 + 100
    # An idle miss now takes a quarter as long as a busy one, so a request costs 4 + (8 - 4) / 4.
    assert timed(bursts, changes=chip.format(150)).cycles == 32 * 5 + 50 + 100


def test_a_read_that_misses_brings_its_whole_line_unless_it_bypasses(timed):
    load = "copy_gm_ub.f16 ub[0], X[{}], bursts=8, bytes=128, src_gap=896, l2_bypass={}"
    for bypass, fetched, hit_rate in ((0, 8 * 512, 0.5), (1, 2 * 8 * 128, 0)):
        timing = timed(f"{load.format(256, bypass)} | {load.format(0, bypass)}", changes="gm.line = '512 B'")
        assert (timing.hbm_bytes, timing.l2_hit_rate) == (fetched, hit_rate)


def test_cores_that_go_past_l2_to_one_page_find_hbm_busy(timed):
    load = "mul r0, block_idx, {} | copy_gm_ub.f16 ub[0], X[r0], bursts=32, bytes=128, src_gap=384, l2_bypass=1"
    chip = "gm.hbm_bandwidth = '4096 GB/s'\ngm.l2_bandwidth = '4096 GB/s'\ngm.hbm_loaded_delay = 150"
    assert timed(load.format(65536), blocks=2, changes=chip).cycles == 1 + 32 * 5 + 150
    assert timed(load.format(0), blocks=2, changes=chip).cycles == 1 + 32 * 8 + 150


def test_l2_can_take_writes_more_slowly_than_it_serves_reads(timed):
    store = "shl r0, block_idx, 16 | copy_ub_gm.f16 Z[r0], ub[0], bytes=65536"
    assert timed(store, blocks=8, changes="gm.l2_write_cost = 1.5").cycles == 1 + 8 * 256 * 1.5 + 100


@pytest.mark.parametrize(("bandwidth", "held_up"), [(4, 1024 - 100), (128, 0)])
def test_a_store_waits_behind_a_load_that_hbm_holds_up(timed, bandwidth, held_up):
    """At 4 B a cycle the load takes 1024 cycles, and the store starts after 100."""
    code = f"copy_gm_ub.f16 ub[0], X[0], bytes=4096 | {'mov r0, 0 | ' * 100} copy_ub_gm.f16 Z[0], ub[4096], bytes=4096"
    timing = timed(code, changes=f"gm.hbm_bandwidth = '{bandwidth} GB/s'\ngm.store_stall = 1")
    assert timing.pipes["vector.mte3"] * timing.duration_us * 1000 == pytest.approx(held_up + 64 + 100)
