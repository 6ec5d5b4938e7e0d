"""Each mistake is reported at the lines marked `here`, and its mended twin is clean."""

import linecache

import numpy as np
import pytest

import tilelang
import tilelang.language as T

Words = T.Tensor((128,), "int32")


def lost_update(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(1, threads=32):
            if broken:
                Y[T.get_thread_binding() // 32] += 1  # here
            else:
                T.atomic_add(Y[0], 1)

    return main


def rival_stores(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(2, threads=32) as bx:
            Y[T.get_thread_binding()] = bx if broken else 7  # here

    return main


def neighbour_in_gm(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            Y[tx] = tx  # here
            if not broken:
                T.sync_threads()
            Y[64 + tx] = Y[63 - tx]  # here

    return main


def flag_without_release(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(2, threads=1) as bx:
            if bx == 1:
                Y[64] = 5  # here
                T.atomic_store(Y[0], 1, "relaxed" if broken else "release")
            else:
                while T.atomic_load(Y[0]) == 0:
                    pass
                Y[96] = Y[64]  # here

    return main


def two_locks(blocks, threads):
    def factory(broken):
        @T.prim_func
        def main(Y: Words):
            with T.Kernel(blocks, threads=threads) as bx:
                own = bx + T.get_warp_idx()
                if T.get_lane_idx() == 0:
                    T.atomic_add(Y[8], 1)  # a counter that all share carries no news to those that do not read it
                    T.nanosleep(10_000 * own)
                    while T.atomic_cas(Y[own if broken else 0], 0, 1, "acquire") != 0:
                        pass
                    Y[64] += 1  # here
                    T.atomic_store(Y[own if broken else 0], 0, "release")

        return main

    return factory


def relayed_flag(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(3, threads=64) as bx:
            tx = T.get_thread_binding()
            if bx == 0:
                Y[32 + tx] = tx + 1  # here
            if tx == 0 and bx == 2:
                T.nanosleep(20_000)
            if tx == 0 and bx > (1 if broken else 0):
                while T.atomic_load(Y[bx - 1]) == 0:
                    pass
            T.sync_threads()
            if tx == 32:
                T.atomic_store(Y[bx], 1)
            if bx == 2 and tx >= 32:
                Y[64 + tx] = Y[32 + tx]  # here

    return main


def outside_a_named_barrier(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(1, threads=96):
            tx, warp = T.get_thread_binding(), T.get_warp_idx()
            if warp == 0:
                Y[tx] = tx + 1  # here
            if warp < 2 and not broken:
                T.sync_threads(1, 64)
            if warp > 0:
                T.sync_threads(2, 64)
                Y[tx] = Y[tx % 32]  # here

    return main


def another_warps_uniform_store(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(2, threads=96):
            if T.get_warp_idx() < (2 if broken else 3):
                Y[0] = 7  # here
            Y[32 + T.get_thread_binding()] = Y[0]  # here

    return main


def regions_on_other_cores(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(2, is_npu=True) as (cid, vid), T.Scope("V"):
            first = (cid * 2 + vid) * 16
            if broken:
                T.sync_all()
            with T.SimtVF(threads=16):
                Y[first + T.get_thread_binding()] = cid + 1  # here
            if not broken:
                T.sync_all()
            with T.SimtVF(threads=16):
                Y[64 + first + T.get_thread_binding()] = Y[48 - first + T.get_thread_binding()]  # here

    return main


def stale_line(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(2, threads=1) as bx:
            if bx == 1:
                Y[64] = 5  # here
                T.atomic_store(Y[0], 1)
            else:
                early = Y[65]
                while T.atomic_load(Y[0], "relaxed" if broken else "acquire") == 0:
                    pass
                Y[96] = Y[64] + early  # here

    return main


def half_a_barrier(last):
    def factory(broken):
        @T.prim_func
        def main(Y: Words):
            with T.Kernel(1, threads=64):
                if T.get_thread_binding() < (last if broken else 64):
                    T.sync_threads()  # here

        return main

    return factory


def two_barriers(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(1, threads=64):
            if T.get_warp_idx() < (1 if broken else 2):
                T.sync_threads()  # here
            else:
                T.sync_threads()  # here

    return main


def lock_within_a_warp(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(2, threads=64):
            if broken or T.get_lane_idx() == 0:
                while T.atomic_cas(Y[0], 0, 1, "acquire") != 0:  # here
                    pass
                Y[64] += 1
                T.atomic_exch(Y[0], 0, "release")

    return main


def flag_never_set(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(3, threads=32) as bx:
            T.atomic_add(Y[0], 1)
            while T.atomic_load(Y[0]) < (97 if broken else 96) + bx * 0:  # here
                pass

    return main


def grid_too_large(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(65 if broken else 64, threads=1):
            T.sync_grid()  # here

    return main


def before_the_start(allocate):
    def factory(broken):
        @T.prim_func
        def main(Y: Words):
            with T.Kernel(1, threads=32):
                tx = T.get_thread_binding()
                x = allocate((32,), "int32")
                T.fill(x, 1)
                Y[tx] = x[tx - 3] if broken or tx >= 3 else 0  # here

        return main

    return factory


def unwritten_slot(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(1, threads=32):  # here
            tx, x = T.get_thread_binding(), T.alloc_shared((33,), "int32")
            x[tx] = tx
            value = x[tx + 1]
            Y[tx] = value + 1 if broken or tx < 31 else 0

    return main


def unset_register(broken):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(1, threads=32):  # here
            tx, x = T.get_thread_binding(), T.alloc_local((1,), "int32")
            if tx < (31 if broken else 32):
                x[0] = 1
            Y[tx] = x[0]

    return main


@pytest.mark.parametrize(
    ("factory", "kind", "words"),
    [
        (lost_update, "race", "thread 0 of block 0 writes element 0 of Y"),
        (rival_stores, "race", "blocks run in any order"),
        (neighbour_in_gm, "race", "T.sync_threads()"),
        (flag_without_release, "race", "release the data"),
        (two_locks(2, 1), "race", "release the data"),
        (two_locks(1, 64), "race", "thread 32 of block 0 reads element 64"),
        (relayed_flag, "race", "of block 2 reads element 64"),
        (outside_a_named_barrier, "race", "element 0 of Y"),
        (another_warps_uniform_store, "race", "thread 64 of block 0 reads element 0"),
        (regions_on_other_cores, "race", "vector core"),
        (stale_line, "stale-cache", "T.ldcg"),
        (half_a_barrier(40), "deadlock", "thread 40 went another way"),
        (half_a_barrier(32), "deadlock", "only 32 of the 64 threads"),
        (two_barriers, "deadlock", "warp 0 waits at"),
        (lock_within_a_warp, "deadlock", "Threads of one warp must not wait for each other"),
        (flag_never_set, "deadlock", "no thread that can run changes what it waits for"),
        (grid_too_large, "deadlock", "only 64 of the 65 blocks"),
        (before_the_start(T.alloc_shared), "out-of-bounds", "reads index -3 of x, which has 32 elements (thread 0"),
        (before_the_start(T.alloc_local), "out-of-bounds", "reads index -3 of a local array"),
        (unwritten_slot, "uninitialised", "4 bytes of Y, the first in Y[31]"),
        (unset_register, "uninitialised", "4 bytes of Y, the first in Y[31]"),
    ],
)
def test_a_mistake_is_found_and_its_twin_is_clean(build, factory, kind, words):
    mended = build(factory(False), out_idx=[])
    mended(np.zeros(128, np.int32))
    assert mended.findings == []
    with pytest.raises(tilelang.KernelFault) as fault:
        build(factory(True), out_idx=[])(np.zeros(128, np.int32))
    finding = fault.value.findings[0]
    assert finding.kind == kind and words in finding.message
    assert finding.locations and all("# here" in linecache.getline(each.file, each.line) for each in finding.locations)


def test_an_endless_loop_runs_out_of_budget(build):
    @T.prim_func
    def main(Y: Words):
        with T.Kernel(1, threads=32):
            count = T.alloc_var("int64", T.get_thread_binding())
            while count >= 0:
                count += 1

    with pytest.raises(tilelang.KernelFault, match="instruction budget of 100,000"):
        build(main).with_options(instruction_budget=100_000)()


def test_a_read_only_array_is_left_alone(build):
    y = np.zeros(128, np.int32)
    y.flags.writeable = False
    with pytest.raises(tilelang.KernelFault, match="read-only"):
        build(rival_stores(False), out_idx=[])(y)
    assert not y.any()
