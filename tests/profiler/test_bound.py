"""The bound, against counts worked by hand."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from isa_spec.platform import load_platform
from samples import add, dense_relu, flash_attention, mainline_flash_attention, mainline_matmul, matmul, silu, softmax
from tilelang.runtime.bound import bound

CYCLES_PER_US = 1850
HBM_BYTES_PER_US = load_platform("A2").hbm_bandwidth / 1e6


def on_a2(func, **sizes):
    return bound(func, platform="A2", **sizes)


@pytest.mark.parametrize("sample", [matmul.matmul, mainline_matmul.matmul, dense_relu.dense_relu])
@pytest.mark.parametrize("shape", [(4096, 4096, 4096), (1000, 777, 300)])
def test_every_form_of_a_matmul_has_its_multiplies_and_no_padding(sample, shape):
    m, n, k = shape
    found = on_a2(sample.factory(*shape))
    assert found.cube_operations == 2 * m * n * k
    assert found.cube_us == pytest.approx(m * n * k / (24 * 4096 * CYCLES_PER_US))
    assert found.input_bytes == 2 * k * (m + n) + (4 * n if sample is dense_relu.dense_relu else 0)
    assert found.output_bytes == 2 * m * n


def test_output_counts_only_beyond_l2():
    small, large = (on_a2(add.add.factory(rows, 1024)) for rows in (1024, 1 << 18))
    assert small.us == pytest.approx(4 * 2**20 / HBM_BYTES_PER_US)
    assert large.us == pytest.approx((3 * 512 - 192) * 2**20 / HBM_BYTES_PER_US)
    assert large.limit == "memory"


def test_vector_work_is_priced_by_function():
    found = on_a2(silu.silu.factory(1 << 14, 1 << 14))
    assert found.vector_us == pytest.approx(2**28 / 128 * (4 + 4) / (48 * CYCLES_PER_US))  # exp and div


def test_causal_attention_counts_the_blocks_that_it_visits():
    found = on_a2(mainline_flash_attention.flash_attention.factory(heads=2, seq=512))
    assert found.cube_operations == 2 * (1 + 2 + 3 + 4) * 2 * 2 * 128**3
    assert (found.input_bytes, found.output_bytes) == (3 * 2 * 512 * 128 * 2, 2 * 512 * 128 * 2)


def test_workspaces_are_no_inputs():
    found = on_a2(flash_attention.flash_attention.factory(heads=1, seq=256))
    assert found.input_bytes == 3 * 256 * 128 * 2
    assert found.cube_operations == 4 * 256 * 256 * 128


def test_only_what_is_read_and_used_counts():
    N = T.symbolic("N")

    @T.prim_func
    def main(A: T.Tensor((N, 64), "float32"), B: T.Tensor((N, 64), "float32"), C: T.Tensor((N, 16), "float32")):
        unused = T.alloc_global((N, 64), "float32")
        for i, j in T.Parallel(N, 64):
            unused[i, j] = T.exp(B[i, j])
        for i, j in T.Parallel(N, 16):
            C[i, j] = A[i, 2 * j] + A[i, 2 * j + 1] + C[i, j]

    found = on_a2(main, N=1 << 26)
    assert (found.input_bytes, found.vector_operations) == (2**26 * (32 + 16) * 4, 2**26 * 16 * 2)
    with pytest.raises(tilelang.ArgumentError, match="needs a value for N"):
        bound(main)


def test_trip_counts_that_are_data_count_only_if_given():
    @T.prim_func
    def main(lengths: T.Tensor((4,), "int32"), A: T.Tensor((4, 50, 64), "float32"), B: T.Tensor((4, 64), "float32")):
        with T.Kernel(4, threads=1, is_npu=True) as cid:
            a = T.alloc_ub((64,), "float32")
            for row in T.serial(lengths[cid]):
                T.copy(A[cid, row, :], a)
            T.copy(a, B[cid, :])

    assert on_a2(main).input_bytes == 0
    assert on_a2(main, lengths=np.array([1, 0, 50, 9], np.int32)).input_bytes == 60 * 256


def test_counters_that_a_loop_carries_are_followed():
    @T.prim_func
    def main(A: T.Tensor((4, 100, 64), "float32"), B: T.Tensor((4, 64), "float32")):
        with T.Kernel(4, threads=1, is_npu=True) as cid:
            a = T.alloc_ub((64,), "float32")
            trips, row = T.alloc_var("int32", 0), T.alloc_var("int32", 0)
            for turn in T.serial(cid + 1):
                trips += 2 * turn + 1
            for step in T.serial(trips):  # 1, 4, 9 and 16
                T.copy(A[cid, row, :], a)
                T.tile.exp(a, a)
                if step % 2 == 1:
                    row += 3
            T.copy(a, B[cid, :])

    found = on_a2(main)
    assert (found.input_bytes, found.vector_operations) == ((1 + 2 + 5 + 8) * 256, 30 * 64)


def test_two_values_that_are_not_known_do_not_count_as_equal():
    @T.prim_func
    def main(A: T.Tensor((2, 64), "int32"), B: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=1, is_npu=True):
            a = T.alloc_ub((64,), "int32")
            T.copy(A[0, :], a)
            first = a[0]
            T.copy(A[1, :], a)
            if a[0] == first:
                T.copy(a, B)

    assert on_a2(main).output_bytes == 0


@pytest.mark.parametrize("sample", [add.add, matmul.matmul, softmax.softmax, silu.silu])
def test_no_duration_is_below_it(sample):
    kernel = sample(1 << 14, 1024)
    profile = kernel.estimate()
    assert profile.duration_us / 4 < profile.bound_us <= profile.duration_us
    assert profile.bound_us == bound(kernel).us


def test_one_array_given_twice_is_read_once():
    a = np.ones((1024, 1024), np.float16)
    assert add.add().profile(a, a).bound_us == add.add().profile(a, a.copy()).bound_us / 2


def test_a_listing_has_no_bound(tmp_path):
    (tmp_path / "k.aic").write_text(add.add().get_kernel_source())
    assert tilelang.load(tmp_path / "k.aic").estimate().bound_us is None
