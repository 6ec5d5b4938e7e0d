"""Atomics, locks, barriers and the other ways in which threads meet."""

import numpy as np
import pytest

import tilelang.language as T

UPDATES = {
    "add": lambda old, value: old + value,
    "sub": lambda old, value: old - value,
    "max": max,
    "min": min,
    "exch": lambda old, value: value,
    "and": lambda old, value: old & value,
    "or": lambda old, value: old | value,
    "xor": lambda old, value: old ^ value,
    "inc": lambda old, value: 0 if old >= value else old + 1,
    "dec": lambda old, value: value if old == 0 or old > value else old - 1,
}
CASES = [(how, "uint32") for how in UPDATES] + [
    ("min", "int64"),
    ("add", "float16"),
    ("max", "float32"),
    ("min", "int32"),
]


@pytest.mark.parametrize(("how", "dtype"), CASES)
def test_an_atomic_gives_each_lane_the_value_before_it(build, rng, how, dtype):
    @T.prim_func
    def main(X: T.Tensor((32,), dtype), Cells: T.Tensor((3,), dtype), Old: T.Tensor((32,), dtype)):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            Old[tx] = getattr(T, f"atomic_{how}")(Cells[tx % 3], X[tx], return_prev=True)

    x, cells = rng.integers(0 if dtype == "uint32" else -9, 9, 32).astype(dtype), np.array([5, 0, 200], dtype)
    wanted, olds = cells.copy(), []
    with np.errstate(over="ignore"):
        for lane, value in enumerate(x):
            olds.append(wanted[lane % 3])
            wanted[lane % 3] = UPDATES[how](wanted[lane % 3], value)
    np.testing.assert_array_equal(build(main)(x, cells), olds)
    np.testing.assert_array_equal(cells, wanted)


def test_an_atomic_happens_once_and_only_where_it_is_reached(build):
    @T.macro
    def use_twice(Counts, old):
        T.atomic_max(Counts[7], old)
        T.atomic_max(Counts[7], old)

    @T.prim_func
    def main(Counts: T.Tensor((8,), "int32"), Slots: T.Tensor((65,), "uint32")):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            unused = T.atomic_add(Counts[0], 1, return_prev=True)  # noqa: F841
            chosen = T.if_then_else(tx < 5, T.atomic_add(Counts[1], 1, return_prev=True), 0)  # noqa: F841
            if 0 <= T.atomic_add(Counts[2], 1, return_prev=True) < 10:
                T.atomic_addx2(Counts[4], 3)
            T.atomic_cas(Counts[3], tx, tx + 1)
            use_twice(Counts, T.atomic_add(Counts[6], 1, return_prev=True))
            Slots[T.atomic_inc(Slots[64], 999) % 64] += 1
            T.sync_threads()
            if T.atomic_inc(Slots[64], 999) >= 0:  # which always holds
                pass

    counts, kernel = np.zeros(8, np.int32), build(main, out_idx=[])
    kernel(counts, slots := np.zeros(65, np.uint32))
    assert counts.tolist() == [64, 5, 64, 64, 30, 30, 64, 63] and (slots[:64].sum(), slots[64]) == (64, 128)
    assert "tred.add.i32 Counts, 1" in kernel.get_kernel_source()


@pytest.mark.parametrize("schedule", [None, 1, 2])
@pytest.mark.parametrize("blocks", [3, 66])
def test_every_thread_gets_a_lock_that_is_released_within_its_loop(build, blocks, schedule):
    @T.prim_func
    def main(Lock: T.Tensor((1,), "int32"), Total: T.Tensor((1,), "int32")):
        with T.Kernel(blocks, threads=64):
            waits = T.alloc_var("bool", T.get_thread_binding() % (2 if blocks == 3 else 64) == 0)
            while waits:
                if T.atomic_cas(Lock[0], 0, 1, "acquire") == 0:
                    Total[0] += 1
                    T.atomic_store(Lock[0], 0, "release")
                    waits = False

    total = np.zeros(1, np.int32)
    build(main, out_idx=[]).with_options(schedule=schedule)(np.zeros(1, np.int32), total)
    assert total[0] == (96 if blocks == 3 else 66)


def test_earlier_warps_and_blocks_can_wait_for_later_ones(build):
    @T.prim_func
    def main(Turn: T.Tensor((1,), "int32"), Y: T.Tensor((9,), "int32")):
        with T.Kernel(4, threads=64) as bx:
            place = 7 - bx * 2 - T.get_warp_idx()
            if T.get_lane_idx() == 0:
                while T.atomic_load(Turn[0]) != place:
                    T.nanosleep(600)
                if place == 0:
                    Y[0] = 1
                Y[place + 1] = 2 * Y[place]
                T.atomic_add(Turn[0], 1, "release")

    np.testing.assert_array_equal(build(main)(np.zeros(1, np.int32)), 2 ** np.arange(9))


def test_a_barrier_for_the_grid(build):
    @T.prim_func
    def main(Work: T.Tensor((5, 64), "int32"), Y: T.Tensor((5, 64), "int32")):
        with T.Kernel(5, threads=64) as bx:
            tx, value = T.get_thread_binding(), T.alloc_var("int32", bx)
            for _ in T.serial(2):
                Work[bx, tx] = value
                T.sync_grid()
                value = Work[(bx + 1) % 5, 63 - tx]
                T.sync_grid()
            Y[bx, tx] = value

    assert (build(main)(np.zeros((5, 64), np.int32)).T == [2, 3, 4, 0, 1]).all()


def test_votes_partial_warps_and_named_barriers(build):
    @T.prim_func
    def main(Y: T.Tensor((6, 80), "int64")):
        with T.Kernel(1, threads=80):
            tx, slots = T.get_thread_binding(), T.alloc_shared((64,), "int32")
            Y[0, tx] = T.any_sync(tx == 40) + 2 * T.all_sync(tx > 10) + 4 * T.all_sync(tx > 10, mask=0xFFFF0000)
            Y[1, tx] = T.syncthreads_and(tx < 80) + 2 * T.syncthreads_or(tx > 80) + 4 * T.syncthreads_count(tx % 2)
            Y[2, tx] = T.warp_reduce_bitor(tx)
            Y[3, tx] = T.activemask() if tx % 2 == 0 else 0
            Y[4, tx] = T.warp_reduce_sum(T.float32(tx))
            if tx < 64:
                slots[tx] = tx
                T.sync_threads(1, 64)
                Y[5, tx] = slots[63 - tx]
            else:
                Y[5, tx] = -1

    y = build(main)()[:, [0, 32, 64]].tolist()
    assert y == [[4, 7, 6], [161] * 3, [31, 63, 79], [0x55555555] * 2 + [0x5555], [496, 1520, 1144], [63, 31, -1]]
