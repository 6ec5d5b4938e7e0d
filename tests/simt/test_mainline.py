"""Programs in the styles that mainline TileLang's users write, where threads and tile statements mix."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from compiler.ir.text import format_kernel, parse_kernel
from isa_spec.assembler import format_listing, parse_listing


def gemv(N, K):
    @T.prim_func
    def main(A: T.Tensor((K,), "float16"), B: T.Tensor((N, K), "float16"), C: T.Tensor((N,), "float16")):
        with T.Kernel(T.ceildiv(N, 4), threads=(4, 16)) as bn:
            tn, tk = T.get_thread_binding(0), T.get_thread_binding(1)
            a, b = T.alloc_local((8,), "float16"), T.alloc_local((8,), "float16")
            total, shared = T.alloc_local((1,), "float32"), T.alloc_shared((4,), "float32")
            if tk == 0:
                shared[tn] = 0
            T.clear(total)
            for bk in T.serial(T.ceildiv(K, 128)):
                for k in T.vectorized(8):
                    a[k] = A[bk * 128 + tk * 8 + k]
                    b[k] = B[bn * 4 + tn, bk * 128 + tk * 8 + k]
                for k in T.serial(8):
                    total[0] += a[k].astype("float32") * b[k].astype("float32")
            T.atomic_add(shared[tn], total[0])
            C[bn * 4 + tn] = shared[tn]

    return main


@pytest.mark.parametrize(
    ("K", "size", "load"), [(256, 256, "u64"), (202, 202, "u32"), (201, 201, "f16"), (None, 203, "u64")]
)
def test_split_k_gemv_needs_no_barrier_and_no_guard_of_its_own(build, rng, K, size, load):
    a, b = rng.integers(-4, 5, size).astype(np.float16), rng.integers(-4, 5, (10, size)).astype(np.float16)
    kernel = build(gemv(10, K or T.symbolic("K")))
    np.testing.assert_array_equal(kernel(a, b), b.astype(np.float32) @ a)
    assert f"tld.ca.{load}" in kernel.get_kernel_source() and "_stack" not in kernel.get_kernel_source()


def test_the_ir_and_the_listing_survive_printing_and_the_listing_runs_alone(build, rng, tmp_path):
    kernel = build(gemv(8, 128))
    for stage in kernel.source.stages().values():
        assert parse_kernel(format_kernel(stage)) == stage
    assert format_listing(parse_listing(kernel.get_kernel_source())) == kernel.get_kernel_source()
    (tmp_path / "gemv.aic").write_text(kernel.get_kernel_source())
    a, b = np.ones(128, np.float16), rng.integers(0, 3, (8, 128)).astype(np.float16)
    np.testing.assert_array_equal(tilelang.load(tmp_path / "gemv.aic")(a, b), b.sum(1))


def test_copies_fills_reductions_and_parallel_loops_among_threads(build, rng):
    @T.prim_func
    def main(X: T.Tensor((13, 70), "float16"), Y: T.Tensor((13, 70), "float32")):
        with T.Kernel(2, threads=64) as bx:
            tile, x = T.alloc_shared((8, 80), "float16"), T.alloc_fragment((8, 80), "float32")
            peak, total, down = (T.alloc_fragment((n,), "float32") for n in (8, 8, 80))
            T.copy(X[bx * 8, 0], tile)
            T.copy(tile, x)
            T.reduce_max(x, peak, dim=1)
            T.reduce_absmax(x, down, dim=0)
            for i, j in T.Parallel(8, 80):
                x[i, j] = T.if_then_else(j < 70, T.exp(x[i, j] - peak[i]), 0)
            T.fill(total, 1)
            T.reduce_sum(x, total, dim=1, clear=False)
            for j in T.serial(T.get_thread_binding(), 80, 64):
                for i in T.serial(8):
                    x[i, j] = x[i, j] / total[i] + down[j]
            T.cumsum(x, dim=1)
            T.copy(x, Y[bx * 8, 0])

    x = rng.random((13, 70)).astype(np.float16)
    exps = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    down = np.repeat([x[:8].max(0), x[8:].max(0)], [8, 5], 0)
    np.testing.assert_allclose(build(main)(x), np.cumsum(exps / (exps.sum(1, keepdims=True) + 1) + down, 1), rtol=1e-5)


@pytest.mark.parametrize("carries", [False, True])
def test_threads_dequantise_the_operand_of_a_product(build, rng, carries):
    @T.prim_func
    def main(A: T.Tensor((32, 64), "float16"), B: T.Tensor((32, 32), "uint8"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, 2, threads=64) as (_, by):
            a, b = T.alloc_shared((16, 32), "float16"), T.alloc_shared((32, 32), "float16")
            packed, c = T.alloc_shared((32, 16), "uint8"), T.alloc_fragment((16, 32), "float32")
            own, wide = T.alloc_local((4,), "uint8"), T.alloc_local((8,), "float16")
            tx = T.get_thread_binding()
            T.clear(c)
            if carries:
                T.clear(own)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[by * 16, k * 32], a)
                T.copy(B[0, k * 16], packed)
                if carries:  # a value from the trip before, which keeps the product among the threads
                    b[tx // 2, tx % 2] = own[0]
                for i in T.serial(2):
                    index = (i * 64 + tx) * 4
                    for v in T.vectorized(4):
                        own[v] = packed[(index + v) // 16, (index + v) % 16]
                    for v in T.serial(8):
                        wide[v] = own[v // 2] >> v % 2 * 4 & 15
                    for v in T.vectorized(8):
                        b[(index * 2 + v) // 32, (index * 2 + v) % 32] = wide[v]
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[by * 16, 0])

    a, b = rng.integers(-3, 4, (32, 64)).astype(np.float16), rng.integers(0, 256, (32, 32), np.uint8)
    kernel, unpacked = build(main), np.stack([b & 15, b >> 4], -1).reshape(32, 64)
    np.testing.assert_array_equal(kernel(a, b), a.astype(np.float32) @ unpacked.T)
    assert ("mmad" in kernel.get_kernel_source()) != carries


def test_a_barrier_is_added_under_a_tail_guard(build):
    @T.prim_func
    def main(Y: T.Tensor((40,), "int32")):
        with T.Kernel(1, threads=64):
            tx, slots = T.get_thread_binding(), T.alloc_shared((64,), "int32")
            if tx < 40:
                mine = Y.shape[0] - 1 - tx
                slots[tx] = tx
                Y[tx] = slots[mine]

    np.testing.assert_array_equal(build(main)(), np.arange(39, -1, -1))
    with pytest.raises(tilelang.KernelFault, match="race"):
        build(main, disable_passes=["thread-sync"])()


def test_a_tree_in_shared_memory_and_in_its_last_warp(build, rng):
    @T.prim_func
    def main(X: T.Tensor((256,), "int64"), Y: T.Tensor((1,), "int64")):
        with T.Kernel(1, threads=256):
            tx, tile = T.get_thread_binding(), T.alloc_shared((256,), "int64")
            tile[tx] = X[tx]
            for step in T.serial(2):
                if tx < 128 >> step:
                    tile[tx] += tile[tx + (128 >> step)]
            if tx < 32:
                for step in T.serial(6):
                    if tx < 32 >> step:
                        tile[tx] += tile[tx + (32 >> step)]
            Y[0] = tile[0]

    x = rng.integers(-(2**50), 2**50, 256)
    assert build(main)(x)[0] == x.sum()


def test_indices_in_three_dimensions(build):
    @T.prim_func
    def main(Y: T.Tensor((2, 3, 2, 3, 4, 5, 3), "int32")):
        with T.Kernel(2, 3, 2, threads=(5, 4, 3)) as (bx, by, bz):
            x, y, z = T.get_thread_bindings()
            Y[bz, by, bx, z, y, x, 0] = T.get_warp_idx() * 32 + T.get_lane_idx()
            Y[bz, by, bx, z, y, x, 1] = T.get_block_binding(1) + 10 * T.get_block_binding(2)
            Y[bz, by, bx, z, y, x, 2] = T.get_block_extent(1) * T.get_thread_extent(0)

    y = build(main)()
    assert (y[..., 0] == np.arange(60).reshape(3, 4, 5)).all() and (y[..., 2] == 15).all()
    np.testing.assert_array_equal(y[:, :, 1, 2, 3, 4, 1], [[0, 1, 2], [10, 11, 12]])


def test_a_parallel_loop_is_shared_by_the_threads_that_reach_it(build):
    @T.prim_func
    def main(Y: T.Tensor((2, 100), "int32")):
        with T.Kernel(1, threads=96):
            if T.get_thread_binding() < 32:
                for i in T.Parallel(100):
                    Y[0, i] = i
            else:
                for i in T.Parallel(100):
                    Y[1, i] = T.get_thread_binding()

    np.testing.assert_array_equal(build(main)(), [np.arange(100), 32 + np.arange(100) % 64])


def test_a_fragment_of_one_scalar_is_updated_once(build):
    @T.prim_func
    def main(X: T.Tensor((5,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            each, whole = T.alloc_fragment((1,), "int32"), T.alloc_fragment((2,), "int32")
            T.clear(each)
            T.copy(X[0:2], whole)
            for i in T.serial(5):
                each[0] += X[i] * T.get_thread_binding()
                whole[1] += X[i]
            Y[T.get_thread_binding()] = each[0] + whole[1]

    np.testing.assert_array_equal(build(main)(np.arange(5, dtype=np.int32)), 10 * np.arange(64) + 11)


def test_scattered_atomics_make_a_parallel_loop_thread_level(build, rng):
    @T.prim_func
    def main(X: T.Tensor((300,), "int32"), Counts: T.Tensor((7,), "int32")):
        with T.Kernel(3) as bx:
            for i in T.Parallel(100):
                T.atomic_add(Counts[X[bx * 100 + i]], 1)

    x, counts = rng.integers(-1, 9, 300, np.int32), np.zeros(7, np.int32)
    build(main, out_idx=[])(x, counts)
    np.testing.assert_array_equal(counts, np.bincount(x + 1)[1:8])
    with pytest.raises(tilelang.CompileError, match="T.atomic_add is thread-level code, and 910B1"):
        build(main, platform="A2")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "e4m3_float8", "int8", "bool"])
def test_narrow_types_in_memory(build, dtype):
    @T.prim_func
    def main(X: T.Tensor((32,), "float32"), Y: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            tx, tile, own = T.get_thread_binding(), T.alloc_shared((32,), dtype), T.alloc_local((2,), dtype)
            own[tx % 2] = X[tx]
            tile[tx] = own[tx % 2]
            Y[tx] = tile[31 - tx]

    x = np.linspace(-20, 11, 32, dtype=np.float32) * 1.3
    stored = x.astype(T.scalars.as_dtype(dtype).numpy)
    np.testing.assert_array_equal(build(main)(x), stored[::-1].astype(np.float32))


def test_library_functions_and_printing(build, capsys):
    @T.prim_func
    def main(X: T.Tensor((32,), "float32"), Y: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            x = X[T.get_thread_binding()]
            Y[T.get_thread_binding()] = T.sin(x) + T.tanh(x) * T.rsqrt(x) + T.sigmoid(x) + T.pow(x, x) + T.log(x)
            if T.get_thread_binding() >= 30:
                T.printf("thread %d has %.1f\n", T.get_thread_binding(), x)

    x = np.linspace(0.1, 3.2, 32, dtype=np.float32)
    expected = np.sin(x) + np.tanh(x) / np.sqrt(x) + 1 / (1 + np.exp(-x)) + x**x + np.log(x)
    np.testing.assert_allclose(build(main)(x), expected, rtol=1e-5, atol=1e-6)
    assert capsys.readouterr().out == "thread 30 has 3.1\nthread 31 has 3.2\n"


@pytest.mark.parametrize("divisor", [3, 7, 641, 2**31 - 1])
def test_division_by_a_constant_divides_nothing(build, rng, divisor):
    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Y: T.Tensor((4, 64), "int64")):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            Y[0, tx], Y[1, tx] = X[tx] // divisor, X[tx] % divisor
            Y[2, tx], Y[3, tx] = T.uint32(X[tx]) // divisor, T.truncmod(X[tx], divisor)

    edges = [-(2**31), 2**31 - 1, 0, -1, divisor, -divisor, divisor - 1, 2**31 - 2**31 % divisor - 1]
    x, kernel = np.array([*edges, *rng.integers(-(2**31), 2**31, 56)]), build(main)
    np.testing.assert_array_equal(
        kernel(x.astype(np.int32)), [x // divisor, x % divisor, x % 2**32 // divisor, np.fmod(x, divisor)]
    )
    assert "tdiv" not in kernel.get_kernel_source() and "trem" not in kernel.get_kernel_source()
