"""Counters against cases worked by hand, the report, and estimates."""

import numpy as np
import pytest

import tilelang.language as T
from backend_sim import estimate
from benchmarks.silicon import report, simt
from benchmarks.silicon.runs import compare_all, published_runs
from tilelang.reports.simt import counters


def strided(stride, blocks=1, threads=64, shared=False):
    size = blocks * threads

    @T.prim_func
    def main(X: T.Tensor((size * stride,), "int32"), Y: T.Tensor((size,), "int32")):
        with T.Kernel(blocks, threads=threads) as block:
            i = block * threads + T.get_thread_binding()
            if shared:
                tile = T.alloc_shared((size * stride,), "int32")
                T.copy(X, tile)
                Y[i] = tile[i * stride]
            else:
                Y[i] = X[i * stride]

    return main


@pytest.mark.parametrize(("stride", "lines"), [(1, 1), (2, 2), (8, 8), (32, 32), (64, 32)])
def test_a_warp_touches_a_line_for_each_128_bytes(build, stride, lines):
    threads = build(strided(stride)).estimate().timing.threads
    assert threads.total("gm_requests") == 4
    assert threads.total("gm_lines") == 2 * (lines + 1)


@pytest.mark.parametrize(("stride", "conflicts"), [(1, 0), (2, 0), (64, 31), (66, 0)])
def test_lanes_queue_for_a_bank(build, stride, conflicts):
    profile = build(strided(stride, threads=32, shared=True)).estimate()
    assert counters(profile).get("bank_conflicts", 0) == conflicts


def test_the_report_names_the_scattered_line(build):
    profile = build(strided(32, blocks=64, threads=1024)).estimate()
    figures = profile.to_dict()
    (advice,) = (each for each in figures["advice"] if each["kind"] == "uncoalesced")
    assert advice["source"] == figures["thread_lines"][0]["source"] == "Y[i] = X[i * stride]"
    assert "Lines of threads" in str(profile.report())


@pytest.mark.parametrize(
    "function", [simt.copy_records(4, 4, 32 << 20), strided(1, 4096, 1024)], ids=["one long block", "many blocks"]
)
def test_a_sample_of_a_long_launch_scales_up(build, monkeypatch, function):
    whole = build(function).estimate()
    for limit in ("LONGEST_WHOLE", "LARGEST_SAMPLE"):
        monkeypatch.setattr(estimate, limit, 400_000)
    sample = build(function).estimate()
    assert [[each.kind for each in profile.findings] for profile in (whole, sample)] == [[], ["sampled"]]
    assert sample.duration_us == pytest.approx(whole.duration_us, rel=0.03)
    assert counters(sample)["gm_requests"] == pytest.approx(counters(whole)["gm_requests"], rel=0.02)


def test_the_quick_published_groups_stay_near_silicon():
    groups = "simt_empty_launch", "simt_ub_bank", "simt_launch_bounds"
    comparisons = compare_all(run for run in published_runs() if run.group in groups)
    assert np.mean([abs(each.error) for each in comparisons]) < 0.15
    steps = [predicted * measured > 0 for _, predicted, measured in report.ladder_steps(comparisons)]
    assert steps and all(steps)


def test_the_rebuilt_kernels_compute_what_the_published_ones_do(build, rng):
    records = rng.integers(0, 256, (4096, 16), np.uint8)
    np.testing.assert_array_equal(build(simt.copy_records(16, 4, records.size))(records), records)

    x, y = rng.random((2, 4096)).astype(np.float16)
    np.testing.assert_array_equal(build(simt.add_halves(2, 4096))(x, y), x + y)

    angles, table = rng.uniform(0, 50, 2048).astype(np.float32), np.sin(np.arange(8192, dtype="f4") * np.pi / 8192)
    np.testing.assert_allclose(build(simt.table_sine(True, 2048))(angles, table), np.sin(angles), atol=1e-3)

    counts = np.zeros(1, np.int32)
    build(simt.atomic_add(4, 64, space="both"), out_idx=[])(counts, np.zeros(256, np.int32))
    assert counts == 256

    matrix, vector = simt.sparse_product.inputs(True, 256, 64), rng.random(64, np.float32)
    starts, columns = matrix["Starts"], matrix["Columns"]
    values = rng.random(len(columns), np.float32)
    expected = [(values * vector[columns])[start:stop].sum() for start, stop in zip(starts, starts[1:], strict=False)]
    product = build(simt.sparse_product(True, 256, 64))(starts, columns, values, vector)
    np.testing.assert_allclose(product, expected, rtol=1e-5)
