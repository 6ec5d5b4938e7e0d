"""`import tilelang.ascend.language as T`."""

import numpy as np
import pytest

import tilelang
import tilelang.ascend.language as T
import tilelang.language

RNG = np.random.default_rng(0)


def test_it_has_every_name_of_the_plain_language():
    assert all(hasattr(T, name) for name in (*tilelang.language.__all__, *T.__all__))
    with pytest.raises(AttributeError, match="dual_copy"):
        _ = T.dual_cpy


def scaled_add(n, versions=None, of_b=None):
    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32"), C: T.Tensor((n,), "float32")):
        with T.Kernel(2) as bx:
            a, b, c = (T.alloc_shared((2048,), "float32") for _ in "abc")
            if versions:
                T.annotate_buffer_versions({a: versions, b: of_b or versions, c: versions})
            for step in T.serial(T.ceildiv(n, 4096)):
                start = (step * 2 + bx) * 2048
                T.copy(A[start : start + 2048], a)
                T.copy(B[start : start + 2048], b)
                T.ascend_set_flag("MTE2_V", 0)
                T.ascend_wait_flag("MTE2_V", 0)
                with T.SimdVF():
                    for i in T.Parallel(2048):
                        c[i] = a[i] * 2 + b[i]
                T.copy(c, C[start : start + 2048])

    return main


def test_a_buffer_that_is_given_one_version_keeps_it_in_a_pipelined_loop():
    kernel = tilelang.compile(scaled_add(30_000, 2, of_b=1), [-1], platform="A5", checks="error")
    sizes = [buffer.size for function in kernel.listing.functions for buffer in function.buffers]
    assert sorted(sizes) == [8192, 2 * 8192, 2 * 8192]
    a = np.arange(30_000, dtype=np.float32)
    np.testing.assert_array_equal(kernel(a, a), 3 * a)


def test_a_vector_kernel_runs_on_the_950_by_default(monkeypatch):
    monkeypatch.delenv("TL_PLATFORM", raising=False)
    a, b = RNG.standard_normal((2, 30_001)).astype(np.float32)
    serial = tilelang.compile(scaled_add(a.size), [-1], checks="error")
    versioned = tilelang.compile(scaled_add(a.size, 2), [-1], target="ascend", checks="error")
    for kernel in (serial, versioned):
        np.testing.assert_array_equal(kernel(a, b), a * 2 + b)
        assert kernel.platform.name == "950PR"
    assert versioned.estimate().duration_us < serial.estimate().duration_us
    with pytest.raises(ValueError, match="shape"):
        serial(a[:100], b)


def relu_of_product(m, n, k, mixed):
    @T.macro
    def multiply(A, B, bx, total):
        a, b = T.alloc_l1((64, 32), "float16"), T.alloc_l1((n, 32), "float16")
        for step in T.Pipelined(k // 32, num_stages=2):
            T.copy(A[bx * 64, step * 32], a)
            T.copy(B[0, step * 32], b)
            T.gemm(a, b, total, transpose_B=True, clear_accum=step == 0)

    @T.prim_func
    def with_sid(A: T.Tensor((m, k), "float16"), B: T.Tensor((n, k), "float16"), C: T.Tensor((m, n), "float32")):
        with T.MixedKernel(T.ceildiv(m, 64)) as (bx, sid):
            total, half = T.alloc_l0c((64, n), "float32"), T.alloc_shared((32, n), "float32")
            multiply(A, B, bx, total)
            T.dual_copy(total, half)
            for i, j in T.Parallel(32, n):
                half[i, j] = T.max(half[i, j], 0)
            T.copy(half, C[bx * 64 + sid * 32, 0])

    @T.prim_func
    def by_columns(A: T.Tensor((m, k), "float16"), B: T.Tensor((n, k), "float16"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(T.ceildiv(m, 64)) as bx:
            total, half = T.alloc_l0c((64, n), "float32"), T.alloc_shared((64, n // 2), "float32")
            multiply(A, B, bx, total)
            T.dual_copy(total, half, enable_relu=True)
            T.dual_copy(half, C[bx * 64 : (bx + 1) * 64, :])

    return with_sid if mixed else by_columns


@pytest.mark.parametrize(("mixed", "platform"), [(True, "A5"), (False, "A5"), (True, "A2")])
def test_dual_copy_gives_each_vector_core_its_half(mixed, platform):
    a, b = (RNG.integers(-3, 4, (rows, 96)).astype(np.float16) for rows in (100, 64))
    kernel = tilelang.compile(relu_of_product(100, 64, 96, mixed), [-1], platform=platform, checks="error")
    np.testing.assert_array_equal(kernel(a, b), np.maximum(a.astype(np.float32) @ b.T, 0))
    assert ("fixpipe_dual" in kernel.get_kernel_source()) == (platform == "A5") and not kernel.findings


def test_gemm_takes_operands_in_l0_and_copies_keep_program_order():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor((2, 32, 32), "float32")):
        with T.Kernel(1):
            staged, tile = T.alloc_l1((32, 32), "float16"), T.alloc_shared((32, 32), "float32")
            a, b = T.alloc_l0a((32, 32), "float16"), T.alloc_l0b((32, 32), "float16")
            total = T.alloc_l0c((32, 32), "float32")
            T.copy(A, staged)
            T.copy(staged, a)
            T.copy(staged, b)
            T.gemm(a, b, total, clear_accum=True)
            T.copy(total, C[0, :, :])
            T.copy(total, tile)
            T.fill(tile, 7)
            T.copy(tile, C[1, :, :])

    a = RNG.integers(-3, 4, (32, 32)).astype(np.float16)
    c = tilelang.compile(main, [-1], platform="A5", checks="error")(a)
    np.testing.assert_array_equal(c, [a.astype(np.float32) @ a, np.full((32, 32), 7)])


def test_mistakes_are_refused():
    def read(body, **keywords):
        @T.prim_func
        def main(C: T.Tensor((64, 64), "float32")):
            with T.Kernel(1, **keywords):
                body(C)

    with pytest.raises(tilelang.CompileError, match="no threads"):
        read(lambda c: None, threads=128)
    with pytest.raises(tilelang.CompileError, match="not half the rows"):
        read(lambda c: T.dual_copy(T.alloc_shared((20, 64), "float32"), c))
    with pytest.raises(tilelang.CompileError, match="an event"):
        read(lambda c: T.ascend_set_flag("MTE2V", 0))
    with pytest.raises(tilelang.CompileError, match="must be on chip"):
        read(lambda c: T.annotate_buffer_versions({c: 2}))
    with pytest.raises(tilelang.CompileError, match="only for a copy from L0C"):
        read(lambda c: T.copy(T.alloc_shared((64, 64), "float32"), c, enable_relu=True))
    with pytest.raises(tilelang.CompileError, match="no product uses"):
        read(lambda c: T.copy(T.alloc_fragment((64, 64), "float32"), c, enable_relu=True))
