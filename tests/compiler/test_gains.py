"""Each optimising pass pays, and changes no value: a kernel with it against the same kernel without."""

import numpy as np
import pytest

import tilelang.language as T
from compiler.pipeline import PIPELINE
from tests.compiler.kernels import AUTO_SYNC, build, dense, mnemonics, random, sample, scale_and_shift, whole_numbers


def with_and_without(name, make, *inputs):
    """Both profiles, once the two results are known to have the same bits."""
    kernels = make({}), make({"disable_passes": [name]})
    np.testing.assert_array_equal(*(kernel(*inputs) for kernel in kernels))
    return [kernel.profile(*inputs).summary() for kernel in kernels]


def dense_layer(m=512, n=512, k=512):
    inputs = whole_numbers((m, k), "float16"), whole_numbers((k, n), "float16", 1), whole_numbers(n, "float32", 2)
    return (lambda options: build(dense(m, n, k, "float16"), **options)), *inputs


def broadcasts(m, n, **fixed):
    inputs = random((m, n), "float32"), random(m, "float32", 1), random(n, "float32", 2)
    return (lambda options: build(scale_and_shift(m, n, "float32"), **fixed, **options)), *inputs


def test_fuse_keeps_an_elementwise_intermediate_out_of_gm():
    x = random((512, 512), "float16")
    fused, apart = with_and_without("fuse", lambda options: sample("silu", options, M=512, N=512), x)
    assert fused["gm_bytes"] == 2 * x.nbytes  # X in, Y out
    assert apart["gm_bytes"] == 5 * x.nbytes  # and the denominator out and in, and X again
    assert fused["duration_us"] < 0.7 * apart["duration_us"]


def test_fuse_runs_an_epilogue_beside_its_gemm():
    fused, apart = with_and_without("fuse", *dense_layer(1024, 1024, 256))
    assert (len(fused["launch_durations_us"]), len(apart["launch_durations_us"])) == (1, 2)
    assert fused["duration_us"] < 0.9 * apart["duration_us"]


@pytest.mark.parametrize("kernel", [dense_layer(), broadcasts(500, 704)], ids=["gemm", "elementwise"])
def test_tile_spreads_large_tiles_over_the_cores(kernel):
    tiled, plain = with_and_without("tile", *kernel)
    assert tiled["duration_us"] < 0.15 * plain["duration_us"]
    assert tiled["instructions"] < plain["instructions"]


def test_layout_pads_narrow_rows_so_that_none_is_staged():
    padded, dense_rows = with_and_without("layout", *broadcasts(2000, 33))
    assert padded["duration_us"] < 0.75 * dense_rows["duration_us"]
    assert padded["instructions"] < 0.3 * dense_rows["instructions"]


def test_layout_reorders_a_whole_tile_into_l0a_at_once():
    whole, by_rows = with_and_without("layout", *dense_layer(1024, 1024, 512))
    assert whole["instructions"] < 0.9 * by_rows["instructions"]


@pytest.mark.parametrize(
    "kernel",
    [dense_layer(512, 512, 2048), *(broadcasts(*s, choices={"vector_cores": 4}) for s in [(512, 2048), (501, 1999)])],
    ids=["gemm", "elementwise", "ragged"],
)
def test_double_buffer_overlaps_the_loops_that_the_compiler_makes(kernel):
    overlapped, serial = with_and_without("double-buffer", *kernel)
    assert overlapped["gm_bytes"] == pytest.approx(serial["gm_bytes"], rel=0.02)
    assert overlapped["duration_us"] < 0.9 * serial["duration_us"]


def test_double_buffer_overlaps_a_pipelined_loop():
    a, b = whole_numbers((256, 2048), "float16"), whole_numbers((2048, 256), "float16", 1)
    overlapped, serial = with_and_without(
        "double-buffer", lambda options: sample("matmul", options, M=256, N=256, K=2048), a, b
    )
    assert overlapped["duration_us"] < 0.75 * serial["duration_us"]


def test_double_buffer_overlaps_cube_and_vector_stages():
    q, k, v = random((3, 1, 1, 512, 128), "float16")
    overlapped, serial = with_and_without(
        "double-buffer", lambda options: sample("flash_attention", options, heads=1, seq=512), q, k, v
    )
    assert overlapped["duration_us"] < 0.75 * serial["duration_us"]


def test_sync_uses_flags_where_draining_every_pipe_would_serialise():
    make, *inputs = dense_layer(1024, 768, 1024)
    flags, barriers = with_and_without("sync", make, *inputs)
    assert "barrier.all" not in mnemonics(make({}))
    assert flags["duration_us"] < 0.8 * barriers["duration_us"]


def test_schedule_issues_a_load_before_unrelated_work():
    @T.prim_func
    def main(A: T.Tensor((2, 8192), "float32"), C: T.Tensor((8192,), "float32")):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a, b = T.alloc_ub(8192, "float32"), T.alloc_ub(8192, "float32")
            T.copy(A[0, :], a)
            for _ in range(60):  # more than the vector queue holds
                T.tile.mul(a[:64], a[:64], -1)
            T.copy(A[1, :], b)
            T.tile.add(a, a, b)
            T.copy(a, C)

    def loads_first(options):
        names = mnemonics(build(main, pass_configs=AUTO_SYNC, **options))
        return names[: names.index("vmuls.f32")].count("copy_gm_ub.f32")

    assert [loads_first({"opt_level": level}) for level in (1, 2)] == [1, 2]
    with_and_without(
        "schedule", lambda o: build(main, pass_configs=AUTO_SYNC, opt_level=2, **o), random((2, 8192), "float32")
    )


@pytest.mark.parametrize("name", [step.name for step in PIPELINE if step.when_disabled])
def test_every_pass_that_can_be_disabled_leaves_a_ragged_layer_right(name):
    with_and_without(name, *dense_layer(70, 45, 100))
