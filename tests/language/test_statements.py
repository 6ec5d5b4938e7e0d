"""Bindings, control flow, macros and element accesses."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilelang.language as T
from compiler.ir.traverse import walk


def ints(*values):
    return np.array(values, np.int32)


def test_a_binding_keeps_the_value_that_it_loaded(run):
    @T.prim_func
    def main(A: T.Tensor((4,)), Out: T.Tensor((8,))):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            cell = T.alloc_ub(8, "float32")
            T.copy(A[0:4], cell)
            before = cell[0]
            cell[0] = before * 2
            cell[1] = before + 1
            cell[2], cell[3] = cell[3], cell[2]
            cell[4] += 3
            cell[4] *= 5
            cell[4] /= 2
            T.copy(cell, Out)

    assert_array_equal(run(main, np.float32([5, 0, 1, 2])), [10, 6, 2, 1, 7.5, 0, 0, 0])


def test_assignment_shadows_and_alloc_var_mutates(run):
    @T.prim_func
    def main(Out: T.Tensor((8,), "int32")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            c = 10
            total = T.alloc_var("int32", 10)
            start = total
            for i in range(4):
                c += i
                total += i
                Out[i] = c
            if True:
                c = 99
            copy = T.alloc_var("int32", init=total)
            seen = T.alloc_var("bool", "local.var")
            if total > 15:
                seen = True
            total = 0
            Out[4], Out[5], Out[6], Out[7] = c, copy, start, seen

    assert_array_equal(run(main), [10, 11, 12, 13, 10, 16, 10, 1])


def test_a_named_slice_keeps_its_origin(run):
    @T.prim_func
    def main(A: T.Tensor((4, 8)), Out: T.Tensor((8,))):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            tile = T.alloc_ub(8, "float32")
            row = T.alloc_var("int32", init=1)
            source = A[row, :]
            row += 1
            T.copy(source, tile)
            T.copy(tile, Out)

    a = np.arange(32, dtype=np.float32).reshape(4, 8)
    assert_array_equal(run(main, a), a[1])


def test_meta_var_loads_where_it_is_used(run):
    @T.prim_func
    def main(Out: T.Tensor((2,), "int32")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            first = T.meta_var(Out[0])
            Out[0] = 7
            Out[1] = first

    assert_array_equal(run(main), [7, 7])


def test_a_compile_time_branch_never_reads_its_other_side(run):
    mode = None

    @T.prim_func
    def main(Out: T.Tensor((2,), "int32")):
        """A docstring does nothing."""
        T.func_attr({"enable_auto_sync": True})
        with T.Kernel(1, is_npu=True) as (cid, vid):
            if mode is not None:
                missing()  # noqa: F821
            elif mode in (None, "x") and not mode:
                Out[0] = 1 if mode is None else missing  # noqa: F821
            Out[1] = mode and missing or 2  # noqa: F821

    assert_array_equal(run(main), [1, 2])


def test_run_time_branches(run):
    @T.prim_func
    def main(A: T.Tensor((6,), "int32"), Out: T.Tensor((3, 6), "int32")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            for i in T.Serial(6):
                x = A[i]
                if 0 < x <= 2:
                    Out[0, i] = 1
                elif not x or x in (7, 9):
                    Out[0, i] = 2
                else:
                    Out[0, i] = 3 if x > 0 and True else 4
                with T.If(x > 2):
                    with T.Then():
                        Out[1, i] = 5
                    with T.Else():
                        Out[1, i] = x or 6
                with T.If(x < 0), T.Then():
                    Out[2, i] = 7

    expected = [[1, 2, 2, 3, 4, 1], [1, 6, 5, 5, -4, 2], [0, 0, 0, 0, 7, 0]]
    assert_array_equal(run(main, ints(1, 0, 9, 3, -4, 2)), expected)


@pytest.mark.parametrize("bounds", [(0, 9, 1), (2, 11, 3), (10, -1, -4), (5, 5, 2), (7, 2, 1), (2, 7, -1)])
def test_loops_have_the_values_of_range(run, bounds):
    @T.prim_func
    def main(Bounds: T.Tensor((3,), "int32"), Out: T.Tensor((3, 12), "int32")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            position = T.alloc_var("int32")
            for i in range(*bounds):
                position += 1
                Out[0, i] = position
            position = 0
            for i in T.serial(Bounds[0], Bounds[1], Bounds[2]):
                position += 1
                Out[1, i] = position
            position = 0
            for i in T.unroll(*bounds):
                position += 1
                Out[2, i] = position

    expected = np.zeros(12, np.int32)
    expected[list(range(*bounds))] = np.arange(len(range(*bounds))) + 1
    assert_array_equal(run(main, ints(*bounds)), [expected] * 3)


def test_while_break_continue_and_grid(run):
    @T.prim_func
    def main(Start: T.Tensor((1,), "int32"), Out: T.Tensor((3,), "int32"), Grid: T.Tensor((2, 3), "int32")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            n = T.alloc_var("int32", Start[0])
            while n != 1:
                n = n // 2 if n % 2 == 0 else 3 * n + 1
                Out[0] += 1
            for i in range(100):
                if i % 2 == 0:
                    continue
                if i > 7:
                    break
                Out[1] += i
            while True:
                Out[2] += 1
                if Out[2] == 3:
                    T.loop_break()
            for i, j in T.grid(2, 3):
                n += 1
                Grid[i, j] = n

    counts, grid = run(main, ints(6))
    assert_array_equal(counts, [8, 1 + 3 + 5 + 7, 3])
    assert_array_equal(grid, [[2, 3, 4], [5, 6, 7]])


@pytest.mark.parametrize(
    ("domain", "cores", "group"), [((3, 8), 5, 4), ((3, 5), 4, 2), ((2, 2, 3), 20, 8), ((7,), 2, 3)]
)
def test_persistent_visits_each_tile_once_in_bands(run, domain, cores, group):
    @T.prim_func
    def main(Task: T.Tensor(domain, "int32"), Visits: T.Tensor(domain, "int32")):
        with T.Kernel(1, is_npu=True):
            for core in range(cores):
                task = T.alloc_var("int32", core)
                for tile in T.Persistent(domain, cores, core, group):
                    Task[tile] = task
                    Visits[tile] += 1
                    task += cores

    in_order = sorted(itertools.product(*map(range, domain)), key=lambda tile: (tile[-1] // group, tile))
    tasks, visits = run(main)
    assert [tasks[tile] for tile in in_order] == list(range(len(in_order)))
    assert (visits == 1).all()


@pytest.mark.parametrize(
    ("direction", "expected"), [(0, [0, 2, 1, 3, 5, 4, 0, 2]), (1, [0, 1, 2, 3, 4, 5, 0, 1])], ids=["rows", "columns"]
)
def test_swizzle_snakes_through_bands(run, direction, expected):
    @T.prim_func
    def main(Out: T.Tensor((8,), "int32")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            for task in range(8):
                Out[task] = T.use_swizzle(task, 48, 64, 16, 16, 32, off=2, dir=direction)

    assert_array_equal(run(main), expected)


def test_an_innermost_loop_guards_gm(run):
    @T.prim_func
    def main(A: T.Tensor((3,)), Short: T.Tensor((5,)), Out: T.Tensor((2, 8))):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            tile = T.alloc_ub((2, 8), "float32")
            for i in range(8):
                Short[i] = 1
                tile[0, i] = A[i] + 10
                tile[1, i] = T.if_then_else(i >= 5, A[i - 5], -1)
            T.copy(tile, Out)

    storage = np.zeros(8, np.float32)
    out = run(main, np.float32([1, 2, 3]), storage[:5])
    assert_array_equal(storage, [1, 1, 1, 1, 1, 0, 0, 0])
    assert_array_equal(out, [[11, 12, 13, 0, 0, 0, 0, 0], [-1, -1, -1, -1, -1, 1, 2, 3]])


def test_and_does_not_load_what_its_left_side_rules_out(run):
    @T.prim_func
    def main(A: T.Tensor((2,), "int32"), far: T.int32, Out: T.Tensor((2,), "int32")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            Out[0] = far < 2 and A[far] > 0
            Out[1] = far >= 2 or A[far] > 0

    assert_array_equal(run(main, ints(1, 1), 1 << 20), [0, 1])


SHIFT = 100


@T.macro
def add_shift(tile: T.SharedBuffer([8], "float32"), times=1):
    amount = SHIFT * times
    T.tile.add(tile, tile, amount)


@T.macro(hygienic=False)
def add_callers_shift(tile: T.FragmentBuffer):
    T.tile.add(tile, tile, SHIFT)


@T.macro()
def add_twice(tile, counter):
    add_shift(tile, times=2)
    counter += 1


def test_macros_and_plain_functions(run):
    def new_tile():
        return T.alloc_ub((2, 8), "float32")

    def move(source, target):
        return T.copy(source, target)

    @T.prim_func
    def main(A: T.Tensor((2, 8)), Out: T.Tensor((2, 8))):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            tile, amount, SHIFT = new_tile(), 0.5, 7  # noqa: F841
            calls = T.alloc_var("int32")
            move(A, tile)
            add_twice(tile[0, :], calls)
            add_callers_shift(tile[1, :])
            getattr(T.tile, "ADD".lower())(*[tile] * 2, amount + calls)
            move(tile, Out)

    a = np.arange(16, dtype=np.float32).reshape(2, 8)
    assert_array_equal(run(main, a), a + [[201.5], [8.5]])


def test_a_long_chain_of_bindings_stays_small(run):
    @T.macro
    def scramble(Out, x, rounds):
        if rounds == 0:
            Out[0] = x
        else:
            x = (x ^ (x >> 7)) * 1103515245 + 12345
            scramble(Out, x, rounds - 1)

    @T.prim_func
    def main(seed: T.int32, Out: T.Tensor((1,), "int32")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            scramble(Out, seed, 30)

    expected = ints(5)
    for _ in range(30):
        expected = (expected ^ (expected >> 7)) * 1103515245 + 12345
    assert sum(1 for _ in walk(main.kernel)) < 2000
    assert_array_equal(run(main, 5), expected)
