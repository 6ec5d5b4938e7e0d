"""Each sample checks its own values. Here its change must also pay, for the reason that it gives."""

from importlib import import_module

import pytest

from tilelang.reports.simt import counters


@pytest.mark.parametrize(
    ("name", "sizes", "falls"),
    [
        ("aligned_types", {"N": 1 << 13}, "gm_requests"),
        ("atomic_add_perf", {"blocks": 1}, "atomic_wait_cycles"),
        ("cache_hint", {"N": 1 << 15}, "load_wait_cycles"),
        ("deterministic_sum", {"N": 1 << 16}, "gm_atomics"),
        ("embedding_gather", {"tokens": 1 << 13}, "load_wait_cycles"),
        ("fast_division", {"N": 1 << 14}, "divisions"),
        ("grid_dim_config", {"N": 1 << 18}, None),
        ("histogram", {"N": 1 << 17}, "gm_atomics"),
        ("matrix_transpose_practice", {"N": 256}, "lines_per_request"),
        ("max_thread_config", {"N": 1 << 15}, "stack_bytes"),
        ("one_hot", {"N": 1 << 12}, "lines_per_request"),
        ("scatter", {"N": 1 << 15}, "lines_per_request"),
        ("short_vector_add", {"N": 1 << 18}, "gm_requests"),
        ("warp_divergence", {"rows": 2048}, "lines_per_request"),
        ("locked_queue", {"writers": 16}, "gm_atomics"),
    ],
)
def test_the_last_version_is_faster_than_the_first(name, sizes, falls):
    before, *_, after = import_module(f"samples.simt.{name}").main(**sizes).values()
    assert after.duration_us < before.duration_us
    if falls:
        assert counters(after).get(falls, 0) < counters(before)[falls]


def test_the_micro_benchmarks_rank_the_memories(capsys):
    spreads = [each.duration_us for each in import_module("samples.simt.micro_benchmarks").main().values()]
    assert spreads[0] > 2 * spreads[-1]
    cache, l2, hbm = (int(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-3:])
    assert 2 * cache < l2 < hbm
