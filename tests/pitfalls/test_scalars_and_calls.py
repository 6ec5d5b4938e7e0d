"""Scalar code means what it does in Python, and a kernel's identity and arguments are more than its text."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.pitfalls.support import distinct, line_of, lines_of, of_kind
from tests.programs.styles import AUTO_SYNC, run_clean, run_quietly


@pytest.mark.parametrize("dtype", ["int32", "int64", "int16"])
@pytest.mark.parametrize("loop", [T.serial, T.Parallel])
def test_division_floors(dtype, loop):
    @T.prim_func
    def main(A: T.Tensor((2, 16), dtype), B: T.Tensor((4, 16), dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            a, b = T.alloc_ub((2, 16), dtype), T.alloc_ub((4, 16), dtype)
            T.copy(A, a)
            for i in loop(16):
                b[0, i] = a[0, i] // a[1, i]
                b[1, i] = a[0, i] % a[1, i]
                b[2, i] = a[0, i] // 4
                b[3, i] = a[0, i] % -4
            T.copy(b, B)

    a = np.tile(np.array([[-7, 7, -8, 7], [4, -4, 4, 4]], dtype), 4)
    b = run_clean(tilelang.compile(main, out_idx=1, pass_configs=AUTO_SYNC), a)
    np.testing.assert_array_equal(b, np.tile([[-2, -2, -2, 1], [1, -1, 0, 3], [-2, 1, -2, 1], [-3, -1, 0, -1]], 4))


@pytest.mark.parametrize(("dtype", "in_gm"), [("float32", False), ("float32", True), ("int16", False)])
def test_a_name_keeps_the_value_that_it_was_bound_to(dtype, in_gm):
    @T.prim_func
    def main(A: T.Tensor((2,), dtype)):
        with T.Kernel(1, threads=1, is_npu=True) as _, T.Scope("V"):
            cells = A if in_gm else T.alloc_ub((2,), dtype)
            if not in_gm:
                T.copy(A, cells)
            before = cells[0]
            cells[0] = before * 2
            cells[1] = before + 1
            if not in_gm:
                T.copy(cells, A)

    a = np.array([5, 0], dtype)
    run_clean(tilelang.compile(main, pass_configs=AUTO_SYNC), a)
    assert a.tolist() == [10, 6]


def shifted(n, dtype, loop, form):
    @T.prim_func
    def main(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            x, y = T.alloc_ub((n,), dtype), T.alloc_ub((n,), dtype)
            T.copy(X, x)
            for i in loop(n):
                if form == "expression":
                    y[i] = T.if_then_else(i >= 3, x[i - 3], 0)
                elif form == "unguarded":
                    y[i] = x[i - 3] + 0
                elif i >= 3:
                    y[i] = x[i - 3]
                else:
                    y[i] = 0
            T.copy(y, Y)

    return tilelang.compile(main, out_idx=1, pass_configs=AUTO_SYNC)


@pytest.mark.parametrize("form", ["expression", "statement"])
@pytest.mark.parametrize(("n", "dtype", "loop"), [(32, "float32", T.serial), (45, "float16", T.Parallel)])
def test_a_guard_keeps_its_access_from_happening(n, dtype, loop, form):
    kernel, x = shifted(n, dtype, loop, form), distinct(n, dtype)
    np.testing.assert_array_equal(kernel(x), [0, 0, 0, *x[:-3]])
    assert not kernel.findings


@pytest.mark.parametrize(("n", "dtype", "loop"), [(32, "float32", T.serial), (45, "float16", T.Parallel)])
def test_a_negative_index_is_out_of_bounds_and_never_wraps(n, dtype, loop):
    with pytest.raises(tilelang.KernelFault) as fault:
        shifted(n, dtype, loop, "unguarded")(distinct(n, dtype))
    (finding,) = of_kind(fault.value.findings, "out-of-bounds")
    assert line_of(shifted, "x[i - 3] + 0") in lines_of(finding)
    assert "-3" in finding.message


def doubling(dtype, keys):
    n = T.symbolic("n")

    @T.prim_func
    def main(doubled: T.Tensor((n,), dtype), source: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, 128), is_npu=True) as (cid, vid):
            tile = T.alloc_ub((64,), dtype)
            T.copy(source[cid * 128 + vid * 64], tile)
            T.tile.add(tile, tile, tile)
            T.copy(tile, doubled[cid * 128 + vid * 64])

    return tilelang.compile(main, out_idx=0, pass_configs=keys)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_an_output_before_its_input_takes_each_calls_length(dtype):
    kernel = doubling(dtype, AUTO_SYNC)
    for n in (96, 200):
        a = distinct(n, dtype)
        np.testing.assert_array_equal(run_clean(kernel, a), 2 * a, strict=True)


@pytest.mark.parametrize("shape", [(1, 96), (8, 12)])
def test_another_rank_is_a_note_in_the_ascend_dialect_and_an_error_elsewhere(shape):
    @T.prim_func
    def ascend(source: T.Tensor((96,), "float32"), B: T.Tensor((96,), "float32")):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            tile = T.alloc_ub((96,), "float32")
            T.copy(source, tile)
            T.copy(tile, B)

    @T.prim_func
    def whole_tensors(source: T.Tensor((96,), "float32"), B: T.Tensor((96,), "float32")):
        T.copy(source, B)

    a, kernel = distinct(shape, "float32"), tilelang.compile(ascend, out_idx=1, pass_configs=AUTO_SYNC)
    np.testing.assert_array_equal(run_clean(kernel, a), a.ravel())
    (note,) = of_kind(kernel.findings, "shape")
    with pytest.raises(ValueError) as error:
        tilelang.compile(whole_tensors, out_idx=1)(a)
    for message in (note.message, str(error.value)):
        assert all(part in message for part in ("source", str(shape), "(96,)"))


def test_pass_configs_are_part_of_a_kernels_identity():
    a, ordered, unordered = distinct(256, "float32"), doubling("float32", AUTO_SYNC), doubling("float32", {})
    assert ordered.get_kernel_source() != unordered.get_kernel_source()
    run_clean(ordered, a)
    run_quietly(unordered, a)
    assert of_kind(unordered.findings, "race")


def test_each_size_gets_a_search_and_a_kernel_of_its_own(tmp_path):
    @tilelang.autotune(configs=[{"block": 64}, {"block": 128}], warmup=1, rep=1)
    @tilelang.jit(out_idx=-1)
    def matmul(size, block):
        (tmp_path / f"{size}-{block}").touch()  # trials run in other processes
        shape, tiles = (size, size), size // block

        @T.prim_func
        def main(A: T.Tensor(shape, "float16"), B: T.Tensor(shape, "float16"), C: T.Tensor(shape, "float32")):
            with T.Kernel(tiles * tiles, is_npu=True) as (cid, _):
                a, b = T.alloc_L1((block, size), "float16"), T.alloc_L1((size, block), "float16")
                c = T.alloc_L0C((block, block), "float32")
                T.copy(A[cid // tiles * block, 0], a)
                T.copy(B[0, cid % tiles * block], b)
                T.gemm_v0(a, b, c, init=True)
                T.copy(c, C[cid // tiles * block, cid % tiles * block])

        return main

    for size in (128, 256):
        a, b = distinct((size, size), "float16"), distinct((size, size), "float16", seed=1)
        np.testing.assert_array_equal(run_clean(matmul(size), a, b), a.astype(np.float64) @ b.astype(np.float64))
    assert {tried.name for tried in tmp_path.iterdir()} == {"128-64", "128-128", "256-64", "256-128"}
