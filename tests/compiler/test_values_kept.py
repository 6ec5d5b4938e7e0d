"""A value that was read once stays that value, however the compiler moves the statements that use it."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.compiler.kernels import AUTOMATIC, build, product, whole_numbers

F16, F32, I32 = "float16", "float32", "int32"


@T.macro
def add(a, i, amount):
    a[i] = a[i] + amount


@T.macro
def update(a, form):
    for i in T.Parallel(64):
        if form == "a name, then a macro twice":
            first = a[i]
            add(a, i, first)
            add(a, i, first)
        if form == "a branch around a macro twice":
            if a[i] > 0:
                add(a, i, -2)
                add(a, i, -2)
        if form == "a branch around a loop":
            if a[i] > 0:
                for _ in T.serial(4):
                    add(a, i, -1)


@pytest.mark.parametrize("in_a_tile", [True, False])
@pytest.mark.parametrize(
    "form", ["a name, then a macro twice", "a branch around a macro twice", "a branch around a loop"]
)
def test_a_store_that_repeats_does_not_change_what_was_read_before_it(form, in_a_tile):
    @T.prim_func
    def main(A: T.Tensor((64,), F32)):
        if in_a_tile:
            with T.Kernel(1, threads=128) as _:
                a = T.alloc_shared((64,), F32)
                T.copy(A, a)
                update(a, form)
                T.copy(a, A)
        else:
            update(A, form)

    a = np.arange(64, dtype=F32)
    expected = 3 * a if form.startswith("a name") else np.where(a > 0, a - 4, a)
    build(main, None)(a)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.filterwarnings("ignore:portability")
def test_a_store_of_what_an_earlier_trip_read_from_ub_goes_to_a_vector_core():
    @T.prim_func
    def main(A: T.Tensor((64,), F32), C: T.Tensor((64,), F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a, last = T.alloc_ub(64, F32), T.alloc_var(F32)
            T.copy(A, a)
            for i in range(64):
                C[i] = last
                last = a[i]

    a = np.arange(1, 65, dtype=F32)
    np.testing.assert_array_equal(build(main, pass_configs=AUTOMATIC)(a), a - 1)


def products_of_picked_rows(renewed):
    @T.prim_func
    def main(A: T.Tensor((64, 16), F16), Rows: T.Tensor((8,), I32), C: T.Tensor((16, 16), F32)):
        with T.Kernel(1, threads=128) as _:
            rows, a, c = T.alloc_shared((8,), I32), T.alloc_shared((16, 16), F16), T.alloc_fragment((16, 16), F32)
            row = T.alloc_var(I32)
            T.copy(Rows, rows)
            T.clear(c)
            for i in T.serial(3):
                if renewed:
                    row = i
                T.copy(A[row * 16, 0], a)
                T.gemm(a, a, c)
                row = rows[i]
            T.copy(c, C)

    return build(main)


def test_cube_work_cannot_depend_on_what_an_earlier_trip_read_from_ub():
    with pytest.raises(tilelang.CompileError, match=r"depends on a value in UB.*\n.*A\[row \* 16, 0\]"):
        products_of_picked_rows(renewed=False)
    a = whole_numbers((4, 16, 16), F16)
    result = products_of_picked_rows(renewed=True)(a.reshape(64, 16), np.zeros(8, I32))
    np.testing.assert_array_equal(result, product(a[:3], a[:3]).sum(axis=0))


def test_an_element_that_is_read_outside_any_launch():
    def subtract_first(in_place):
        @T.prim_func
        def main(A: T.Tensor((64,), F32), B: T.Tensor((64,), F32)):
            first, result = A[0], A if in_place else B
            for i in T.Parallel(64):
                result[i] = A[i] - first

        return build(main)

    @T.prim_func
    def twice(A: T.Tensor((64,), F32), B: T.Tensor((64,), F32)):
        for k in T.serial(2):
            element = A[k]
            for i in T.Parallel(64):
                B[i] = B[i] + element
            T.copy(B, A)

    a = np.arange(5, 69, dtype=F32)
    np.testing.assert_array_equal(subtract_first(in_place=False)(a), a - 5)
    with pytest.raises(tilelang.CompileError, match="through a loop that writes the same tensor"):
        subtract_first(in_place=True)
    with pytest.raises(tilelang.CompileError, match=r"from one launch to another\n.*element = A\[k\]"):
        build(twice, None)
