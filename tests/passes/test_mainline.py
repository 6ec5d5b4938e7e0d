import numpy as np
import pytest

import tilelang
import tilelang.language as T
from compiler.errors import CompileError
from compiler.ir.nodes import For
from compiler.ir.traverse import find
from tests.passes.whole_tiles import Lowered, check, integers

pytestmark = pytest.mark.filterwarnings("error::tilelang.KernelWarning")  # no card runs these, so none is warned of
HALF = "float16"


def paths(lowered, inside_loops=False):
    roots = find(lowered.kernel, For) if inside_loops else [lowered.kernel]
    copies = [op for op in lowered.operations("copy") if any(op in find(root, type(op)) for root in roots)]
    return sorted(f"{op['src'].buffer.memory}>{op['dst'].buffer.memory}" for op in copies)


@pytest.mark.parametrize(
    ("dtype", "accumulator", "out"),
    [(HALF, "float32", HALF), (HALF, HALF, HALF), ("bfloat16", "float32", "float32"), ("int8", "int32", "int32")],
)
def test_the_usual_matmul_stays_on_the_cube_core(dtype, accumulator, out):
    @T.prim_func
    def main(A: T.Tensor((50, 70), dtype), B: T.Tensor((70, 40), dtype), C: T.Tensor((50, 40), out)):
        with T.Kernel(2, 2) as (bx, by):
            a, b = T.alloc_shared((32, 32), dtype), T.alloc_shared((32, 32), dtype)
            c, staged = T.alloc_fragment((32, 32), accumulator), T.alloc_shared((32, 32), out)
            T.clear(c)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[by * 32, k * 32], a)
                T.copy(B[k * 32, bx * 32], b)
                T.gemm(a, b, c)
            T.copy(c, staged)
            T.copy(staged, C[by * 32, bx * 32])

    a, b = integers(50, 70), integers(70, 40)
    lowered = check(main, [a, b], a @ b)
    assert paths(lowered) == ["gm>l1", "gm>l1", "l0c>gm"]
    assert len(lowered.operations("gemm")) == 1


@pytest.mark.parametrize("trips", [0, 1, 3])
@pytest.mark.parametrize("first", [0, 2])
def test_a_loop_of_products_may_not_run_and_may_start_from_a_value_in_ub(trips, first):
    @T.prim_func
    def main(A: T.Tensor((32, 96), HALF), n: T.int32, C: T.Tensor((32, 32))):
        with T.Kernel(1):
            a, c = T.alloc_shared((32, 32), HALF), T.alloc_fragment((32, 32), "float32")
            T.fill(c, first)
            for k in range(n):
                T.copy(A[0, k * 32], a)
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    a = integers(32, 96)
    lowered = check(main, [a, trips], first + a[:, : trips * 32] @ a[:, : trips * 32].T)
    assert paths(lowered, inside_loops=True) == ["gm>l1"]


@pytest.mark.parametrize("mask", [(0, 0, 0), (0, 1, 1)])
def test_products_under_a_run_time_condition(mask):
    @T.prim_func
    def main(A: T.Tensor((32, 96), HALF), Mask: T.Tensor(3, "int32"), C: T.Tensor((32, 32))):
        with T.Kernel(1):
            a, c = T.alloc_shared((32, 32), HALF), T.alloc_fragment((32, 32), "float32")
            T.clear(c)
            for k in range(3):
                if Mask[k] != 0:
                    T.copy(A[0, k * 32], a)
                    T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    a = integers(32, 96)
    assert "l0c>gm" in paths(check(main, [a, np.array(mask)], a * np.repeat(mask, 32) @ a.T))


def test_an_accumulator_that_is_scaled_between_products_and_is_an_operand():
    @T.prim_func
    def main(Q: T.Tensor((32, 16), HALF), K: T.Tensor((96, 16), HALF), Out: T.Tensor((32, 16))):
        with T.Kernel(1):
            q, k = T.alloc_shared((32, 16), HALF), T.alloc_shared((32, 16), HALF)
            s, o = T.alloc_fragment((32, 32), HALF), T.alloc_fragment((32, 16), "float32")
            top = T.alloc_fragment(32, HALF)
            T.copy(Q, q)
            for i, j in T.Parallel(32, 16):
                q[i, j] += 1
            T.clear(o)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(K[step * 32, 0], k)
                for i, j in T.Parallel(32, 32):
                    s[i, j] = T.if_then_else(i >= j, 0, -50)
                T.gemm(q, k, s, transpose_B=True)
                T.reduce_max(s, top, dim=1)
                for i, j in T.Parallel(32, 32):
                    s[i, j] -= top[i]
                for i, j in T.Parallel(32, 16):
                    o[i, j] *= 2
                T.gemm(s, k, o)
            T.copy(o, Out)

    q, k, expected = integers(32, 16), integers(96, 16), 0
    for keys in np.split(k, 3):
        s = (q + 1) @ keys.T - 50 * np.triu(np.ones((32, 32)), 1)
        expected = 2 * expected + (s - s.max(1, keepdims=True)) @ keys
    lowered = check(main, [q, k], expected)
    assert paths(lowered, inside_loops=True) == ["gm>l1", "l0c>ub", "l0c>ub", "ub>l1"]
    assert lowered.shapes("q s o top") == [(16, 16), (16, 32), (16, 16), (16,)]


def test_a_persistent_loop_that_restarts_its_accumulator_and_changes_it_in_place():
    @T.prim_func
    def main(A: T.Tensor((64, 64), HALF), C: T.Tensor((64, 32))):
        with T.Kernel(1):
            a, c = T.alloc_shared((32, 32), HALF), T.alloc_fragment((32, 32), "float32")
            for tile in range(2):
                for k in range(2):
                    T.copy(A[tile * 32, k * 32], a)
                    T.gemm(a, a, c, transpose_B=True, clear_accum=k == 0)
                for i, j in T.Parallel(32, 32):
                    c[i, j] = T.max(c[i, j], 0)
                T.copy(c, C[tile * 32, 0])

    a = integers(64, 64)
    lowered = check(main, [a], np.vstack([np.maximum(rows @ rows.T, 0) for rows in np.split(a, 2)]))
    assert paths(lowered) == ["gm>l1", "l0c>ub", "ub>gm"]


def test_an_operand_that_is_converted_or_loaded_in_parts():
    @T.prim_func
    def main(A: T.Tensor((32, 32)), B: T.Tensor((32, 32), HALF), C: T.Tensor((32, 32), "int16")):
        with T.Kernel(1):
            a, b = T.alloc_shared((32, 32), HALF), T.alloc_shared((32, 32), HALF)
            c = T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.copy(B[:16, :], b[16:, :])
            T.copy(B[16:, :], b[:16, :])
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C)

    a, b = integers(32, 32) / 4, integers(32, 32, most=2)
    check(main, [a, b], np.trunc(a @ np.roll(b, 16, 0)))


@pytest.mark.parametrize("shape", [(5, 7), (70, 300), (2, 9000)])
def test_a_copy_between_tensors_converts_as_c_does(shape):
    @T.prim_func
    def main(A: T.Tensor(shape), B: T.Tensor(shape, "int32")):
        with T.Kernel(1):
            T.copy(A, B)

    a = integers(*shape, most=40) / 4
    check(main, [a], np.trunc(a))


def test_copies_are_clipped_below_as_well_as_above():
    @T.prim_func
    def main(A: T.Tensor((4, 64)), Rows: T.Tensor(2, "int32"), B: T.Tensor((2, 64)), C: T.Tensor((2, 64))):
        with T.Kernel(2) as bx:
            x, row = T.alloc_shared(64, "float32"), T.alloc_shared(64, "float32")
            T.copy(A[1, bx * 8 - 4], x)
            T.copy(x, B[bx, :])
            T.copy(A[Rows[bx], :], row)
            T.copy(row, C[bx, :])

    a = integers(4, 64)
    padded = np.pad(a[1], 4)
    check(main, [a, np.array([-1, 2])], [padded[:64], padded[8:]], [np.zeros(64), a[2]])


def test_program_order_holds_through_gm():
    @T.prim_func
    def main(A: T.Tensor((32, 32), HALF), Scratch: T.Tensor((32, 32), HALF), C: T.Tensor((32, 32))):
        with T.Kernel(1):
            a, b, x = (T.alloc_shared((32, 32), HALF) for _ in "abx")
            c = T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            T.copy(c, Scratch)
            T.copy(Scratch[8, 0], x)
            T.copy(x, Scratch)
            T.copy(Scratch, b)
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C)

    a = integers(32, 32)
    lowered = check(main, [a], a @ np.pad((a @ a)[8:], ((0, 8), (0, 0))))
    assert paths(lowered).count("gm>l1") == 1


def test_matrix_work_cannot_follow_an_element_that_the_kernel_writes():
    @T.prim_func
    def main(A: T.Tensor((32, 32), HALF), Count: T.Tensor(1, "int32"), C: T.Tensor((32, 32))):
        with T.Kernel(1):
            a, c = T.alloc_shared((32, 32), HALF), T.alloc_fragment((32, 32), "float32")
            Count[0] = 2
            T.copy(A, a)
            T.clear(c)
            for _ in range(Count[0]):
                T.gemm(a, a, c)
            T.copy(c, C)

    with pytest.raises(CompileError, match=r"(?s)an element of Count.*in range\(Count\[0\]\)"):
        Lowered(main)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_element_stores_and_reductions_of_three_axes(axis):
    kept = tuple(np.delete((4, 6, 8), axis).tolist())

    @T.prim_func
    def main(A: T.Tensor((4, 6, 8)), B: T.Tensor(kept), First: T.Tensor(1)):
        with T.Kernel(1):
            x, sums = T.alloc_fragment((4, 6, 8), "float32"), T.alloc_fragment(kept, "float32")
            T.copy(A, x)
            x[0, 0, 0] = 100
            T.reduce_sum(x, sums, dim=axis)
            T.copy(sums, B)
            First[0] = sums[0, 0]

    a = integers(4, 6, 8)
    changed = np.where(np.arange(a.size).reshape(a.shape) == 0, 100, a).sum(axis)
    check(main, [a], changed, changed[0, :1])


def test_a_start_that_is_known_only_at_run_time_is_checked_and_loaded_directly():
    @T.prim_func
    def main(A: T.Tensor((96, 32), HALF), first: T.int32, C: T.Tensor((2, 32, 32))):
        with T.Kernel(2) as bx:
            a, b = T.alloc_shared((32, 32), HALF), T.alloc_shared((32, 32), HALF)
            c = T.alloc_fragment((32, 32), "float32")
            T.copy(A[first, 0], a)
            T.clear(c)
            for k in range(bx + 1):
                T.copy(A[(bx - k) * 32, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C[bx, :, :])

    a = integers(96, 32)
    assert paths(check(main, [a, 5], a[5:37] @ np.cumsum(np.split(a, 3), 0)[:2])) == ["gm>l1", "gm>l1", "l0c>gm"]
    with pytest.raises(tilelang.KernelFault, match="starts before its tensor"):
        tilelang.compile(main, out_idx=-1)(np.float16(a), -1)
