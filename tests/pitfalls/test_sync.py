"""Missing sync, surplus sync and hangs."""

import re

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.pitfalls.support import distinct, line_of, lines_of, of_kind
from tests.programs.styles import AUTO_SYNC, messages, run_clean, run_quietly


@pytest.mark.parametrize(("n", "dtype"), [(128, "float32"), (1000, "float16")])
def test_ordering_holds_whether_or_not_a_branch_is_taken(n, dtype):
    @T.prim_func
    def main(taken: T.int32, Q: T.Tensor((n,), dtype), other: T.Tensor((n,), dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            p, q, r = T.alloc_ub((n,), dtype), T.alloc_ub((n,), dtype), T.alloc_ub((n,), dtype)
            T.tile.fill(p, 3)
            if taken != 0:
                T.tile.fill(r, 1)
                T.tile.add(r, r, r)
                T.copy(r, other)
            T.tile.mul(q, p, p)
            T.copy(q, Q)

    kernel = tilelang.compile(main, out_idx=1, pass_configs=AUTO_SYNC)
    for taken in (0, 1):
        other = np.zeros(n, dtype)
        np.testing.assert_array_equal(run_clean(kernel, taken, other), 9)
        np.testing.assert_array_equal(other, 2 * taken)


def three_trips(n, dtype, return_flags, event=0):
    @T.prim_func
    def main(A: T.Tensor((3, 2, n), dtype), B: T.Tensor((3, 2, n), dtype)):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, b = T.alloc_ub((n,), dtype), T.alloc_ub((n,), dtype)
            for trip in T.serial(3):
                T.copy(A[trip, vid, :], a)
                T.set_flag("mte2", "v", event)
                T.wait_flag("mte2", "v", event)
                T.tile.add(b, a, 1)
                T.set_flag("v", "mte3", event)
                T.wait_flag("v", "mte3", event)
                T.copy(b, B[trip, vid, :])
                if return_flags:
                    T.set_flag("v", "mte2", event)
                    T.wait_flag("v", "mte2", event)
                    T.set_flag("mte3", "v", event)
                    T.wait_flag("mte3", "v", event)

    return tilelang.compile(main, out_idx=1)


@pytest.mark.parametrize(("n", "dtype"), [(128, "float32"), (37, "int16")])
def test_forward_flags_alone_leave_two_races(n, dtype):
    kernel, a = three_trips(n, dtype, return_flags=False), distinct((3, 2, n), dtype)
    np.testing.assert_array_equal(run_quietly(kernel, a), a + 1)
    load, add, store = (line_of(three_trips, text) for text in ("T.copy(A", "T.tile.add", "T.copy(b"))
    races = [lines_of(race) for race in of_kind(kernel.findings, "race")]
    assert {load, add} in races and {add, store} in races


@pytest.mark.parametrize("event", [0, 7, 8, 13])
def test_return_flags_mend_them_with_any_event_id(event):
    kernel, a = three_trips(128, "float32", return_flags=True, event=event), distinct((3, 2, 128), "float32")
    np.testing.assert_array_equal(run_clean(kernel, a), a + 1)
    assert bool(messages(kernel, "warning")) == (event > 7)


@pytest.mark.parametrize(("rows", "first_id"), [(12, 0), (100, 3)])
def test_more_events_may_be_pending_than_the_chip_has(rows, first_id):
    @T.prim_func
    def main(A: T.Tensor((2, rows, 64), "float32"), B: T.Tensor((2, rows, 64), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            tile = T.alloc_ub((rows, 64), "float32")
            for row in T.serial(rows):
                T.copy(A[vid, row, :], tile[row, :])
                T.set_flag("mte2", "mte3", first_id + row)
            for row in T.serial(rows):
                T.wait_flag("mte2", "mte3", first_id + row)
                T.copy(tile[row, :], B[vid, row, :])

    a = distinct((2, rows, 64), "float32")
    np.testing.assert_array_equal(run_clean(tilelang.compile(main, out_idx=1), a), a)


@pytest.mark.parametrize("base", [0, 7, 10])
def test_an_event_id_may_come_from_a_variable(base):
    @T.prim_func
    def main(A: T.Tensor((2, 5, 64), "float32"), B: T.Tensor((2, 5, 64), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            slots, slot = T.alloc_ub((2, 64), "float32"), T.alloc_var("int32")
            T.set_flag("mte3", "mte2", base)
            T.set_flag("mte3", "mte2", base + 1)
            for row in T.serial(5):
                T.wait_flag("mte3", "mte2", base + slot)
                T.copy(A[vid, row, :], slots[slot, :])
                T.set_flag("mte2", "mte3", base + slot)
                T.wait_flag("mte2", "mte3", base + slot)
                T.copy(slots[slot, :], B[vid, row, :])
                T.set_flag("mte3", "mte2", base + slot)
                slot = 1 - slot

    a = distinct((2, 5, 64), "float32")
    np.testing.assert_array_equal(run_clean(tilelang.compile(main, out_idx=1), a), a)


@pytest.mark.parametrize(("n", "dtype", "keys"), [(128, "int32", AUTO_SYNC), (50, "float16", {})])
def test_scalar_writes_are_ordered_once_before_their_copy(n, dtype, keys):
    @T.prim_func
    def main(B: T.Tensor((n,), dtype)):
        with T.Kernel(1, is_npu=True) as (_, _vid):
            b = T.alloc_ub((n,), dtype)
            for i in T.serial(n):
                b[i] = 3 * i
            T.copy(b, B)

    kernel = tilelang.compile(main, out_idx=0, pass_configs=keys)
    np.testing.assert_array_equal(run_clean(kernel), 3 * np.arange(n))
    listing = kernel.get_kernel_source()
    assert re.findall(r"(?:set_flag|wait_flag|barrier)\S*", listing) == ["set_flag.s.mte3", "wait_flag.s.mte3"]
    assert listing.index("set_flag") > listing.rindex("branch")


def ring(shape, dtype, returns, rounds=8):
    """The cube core fills two slots in turn. The vector cores send `returns` signals that a slot is free."""
    m, n = shape
    READY, FREE = 3, 5

    @T.prim_func
    def main(
        A: T.Tensor((rounds, m, 16), "float16"),
        B: T.Tensor((16, n), "float16"),
        C: T.Tensor((rounds, m, n), dtype),
        slots: T.Tensor((2, m, n), dtype),
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, b, c = T.alloc_L1((m, 16), "float16"), T.alloc_L1((16, n), "float16"), T.alloc_L0C(shape, "float32")
            half = T.alloc_ub((m // 2, n), dtype)
            with T.Scope("C"):
                T.copy(B, b)
                for r in T.serial(rounds):
                    T.copy(A[r, :, :], a)
                    T.gemm_v0(a, b, c, init=True)
                    if returns and r >= 2:
                        T.wait_cross_flag(FREE)
                    T.copy(c, slots[r % 2, :, :])
                    T.set_cross_flag("FIX", READY)
            with T.Scope("V"):
                for r in T.serial(rounds):
                    T.wait_cross_flag(READY)
                    T.copy(slots[r % 2, vid * m // 2, 0], half)
                    if r < returns:
                        T.set_cross_flag("MTE2", FREE)
                    T.barrier_all()
                    T.copy(half, C[r, vid * m // 2, 0])
                    T.barrier_all()

    operands = distinct((rounds, m, 16), "float16") // 8, distinct((16, n), "float16") // 8
    return tilelang.compile(main, out_idx=2, workspace_idx=3), operands


SLOTS = [((16, 16), "float32"), ((64, 48), "float16")]


@pytest.mark.parametrize(("shape", "dtype"), SLOTS)
def test_a_producer_that_never_waits_races_for_the_slot(shape, dtype):
    kernel, operands = ring(shape, dtype, returns=0)
    run_quietly(kernel, *operands)
    races = [lines_of(race) for race in of_kind(kernel.findings, "race")]
    assert {line_of(ring, "T.copy(c, slots"), line_of(ring, "T.copy(slots")} in races


@pytest.mark.parametrize(("shape", "dtype"), SLOTS)
def test_return_signals_make_the_slots_safe(shape, dtype):
    kernel, (a, b) = ring(shape, dtype, returns=6)
    np.testing.assert_array_equal(run_clean(kernel, a, b), a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize(("shape", "dtype"), SLOTS)
def test_one_signal_too_few_names_the_core_flag_and_line(shape, dtype):
    kernel, operands = ring(shape, dtype, returns=5)
    with pytest.raises(tilelang.KernelFault) as fault:
        kernel(*operands)
    (deadlock,) = of_kind(fault.value.findings, "deadlock")
    assert line_of(ring, "T.wait_cross_flag(FREE)") in lines_of(deadlock)
    assert re.search(r"cube core[^\n]*\b5\b", deadlock.message)
