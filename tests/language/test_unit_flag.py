"""The unit flag, from `T.mma` and `T.copy` to values, findings and time."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.language.conftest import AUTOMATIC

F16, F32 = "float16", "float32"
TILES, STEPS, DEPTH = 3, 2, 32


def last_step(step):
    return T.if_then_else(step == STEPS - 1, 3, 2)


def products(mma_mode=last_step, copy_mode=3, rows=64, copied=None, cols=64):
    """Operands are loaded once, so that nothing but the unit flag orders the multiplies and the copies."""

    @T.prim_func
    def main(
        A: T.Tensor((TILES * STEPS, rows, DEPTH), F16),
        B: T.Tensor((DEPTH, cols), F16),
        C: T.Tensor((TILES, copied or rows, cols), F32),
    ):
        with T.Kernel(1, is_npu=True) as (_, _), T.Scope("C"):
            a_l1, a = T.alloc_L1(A.shape, F16), T.alloc_L0A(A.shape, F16)
            b_l1, b = T.alloc_L1(B.shape, F16), T.alloc_L0B(B.shape, F16)
            c = T.alloc_L0C((rows, cols), F32)
            T.copy(B, b_l1)
            for i in T.serial(TILES * STEPS):
                T.copy(A[i, :, :], a_l1[i, :, :])
            T.barrier_all()
            T.copy(b_l1, b)
            for i in T.serial(TILES * STEPS):
                T.copy(a_l1[i, :, :], a[i, :, :])
            T.barrier_all()
            for tile in T.serial(TILES):
                for step in T.serial(STEPS):
                    T.mma(a[tile * STEPS + step, :, :], b, c, init=step == 0, unit_flag=mma_mode(step))
                T.copy(c[: copied or rows, :], C[tile, :, :], unit_flag=copy_mode)

    return main


def operands(rows=64, cols=64):
    generator = np.random.default_rng(3)
    a, b = (generator.integers(-4, 5, shape).astype(F16) for shape in ((TILES * STEPS, rows, DEPTH), (DEPTH, cols)))
    return a, b, (a.astype(F32) @ b.astype(F32)).reshape(TILES, STEPS, rows, cols).sum(1)


def build(func, automatic=False):
    return tilelang.compile(func, out_idx=[-1], pass_configs=AUTOMATIC if automatic else None, checks="error")


@pytest.mark.parametrize("automatic", [False, True])
@pytest.mark.parametrize("rows", [64, 20])
def test_it_orders_multiplies_and_copies(run, rows, automatic):
    a, b, expected = operands(rows)
    np.testing.assert_array_equal(run(products(rows=rows), a, b, automatic=automatic), expected)


def test_automatic_sync_leaves_it_the_work_and_the_write_out_overlaps():
    a, b, expected = operands(128, 256)
    plain = build(products(lambda step: 0, 0, rows=128, cols=256), automatic=True)
    flagged = build(products(rows=128, cols=256), automatic=True)
    np.testing.assert_array_equal(flagged(a, b), expected)
    assert not [finding for finding in flagged.findings if finding.kind != "surplus-sync"]
    for flag in ("set_flag.m.fix", "set_flag.fix.m"):
        assert flag in plain.get_kernel_source() and flag not in flagged.get_kernel_source()
    assert flagged.estimate().duration_us == flagged.profile(a, b).duration_us < plain.estimate().duration_us


def test_automatic_sync_orders_a_multiply_that_may_not_use_it():
    a, b, expected = operands()
    kernel = build(products(lambda step: step * 3), automatic=True)
    np.testing.assert_array_equal(kernel(a, b), expected)
    assert "set_flag.fix.m" in kernel.get_kernel_source()


def test_an_edge_tile_is_sliced_to_what_the_copy_covers(run):
    @T.prim_func
    def main(A: T.Tensor((72, 32), F16), B: T.Tensor((32, 32), F16), C: T.Tensor((72, 32), F32)):
        with T.Kernel(2, is_npu=True) as (block, _):
            a_l1, a = T.alloc_L1((64, 32), F16), T.alloc_L0A((64, 32), F16)
            b_l1, b = T.alloc_L1(B.shape, F16), T.alloc_L0B(B.shape, F16)
            c = T.alloc_L0C((64, 32), F32)
            [T.copy(A[block * 64, 0], a_l1), T.copy(a_l1, a), T.copy(B, b_l1), T.copy(b_l1, b)]
            T.mma(a, b, c[: T.min(72 - block * 64, 64), :], init=True, unit_flag=3)
            T.copy(c, C[block * 64, 0], unit_flag=3)

    a = np.random.default_rng(5).integers(-4, 5, (72, 32)).astype(F16)
    np.testing.assert_array_equal(run(main, a, a[:32].copy()), a.astype(F32) @ a[:32].astype(F32))


def test_only_the_last_band_of_a_split_multiply_sets_the_bits(run):
    @T.prim_func
    def main(A: T.Tensor((32, 64), F16), B: T.Tensor((64, 64), F16), C: T.Tensor((32, 32), F32)):
        with T.Kernel(1, is_npu=True) as (_, _):
            a_l1, a = T.alloc_L1(A.shape, F16), T.alloc_L0A(A.shape, F16)
            b_l1, b = T.alloc_L1(B.shape, F16), T.alloc_L0B(B.shape, F16)
            c = T.alloc_L0C((32, 32), F32)
            [T.copy(A, a_l1), T.copy(a_l1, a), T.copy(B, b_l1), T.copy(b_l1, b)]
            for step in T.serial(STEPS):
                T.mma(a, b[:, :32], c, init=True, unit_flag=last_step(step))  # half of b is not packed
            T.copy(c, C, unit_flag=3)

    b = np.random.default_rng(5).integers(-4, 5, (64, 64)).astype(F16)
    np.testing.assert_array_equal(run(main, b[:32].copy(), b), b[:32].astype(F32) @ b[:, :32].astype(F32))


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        pytest.param({"mma_mode": lambda step: 0}, "deadlock", "nothing will set", id="only the copy"),
        pytest.param({"copy_mode": 0}, "deadlock", "nothing will clear", id="only the multiply"),
        pytest.param({"mma_mode": lambda step: 2}, "deadlock", "nothing will set", id="never set"),
        pytest.param({"copy_mode": 2}, "deadlock", "nothing will clear", id="never cleared"),
        pytest.param({"copied": 32}, "deadlock", "the same region", id="a smaller copy"),
        pytest.param({"mma_mode": lambda step: 3 - step}, "race", "against program order", id="set too early"),
        pytest.param({"mma_mode": lambda step: step * 3}, "race", "only one of them", id="not on the first step"),
        pytest.param({"mma_mode": lambda step: step + 1}, "field-limit", "reserved", id="mode 1"),
    ],
)
def test_a_wrong_use_is_reported(mistake, kind, words):
    with pytest.raises(tilelang.KernelFault) as raised:
        build(products(**mistake))(*operands()[:2])
    assert [each for each in raised.value.findings if each.kind == kind and words in each.message]


def test_what_it_cannot_mean_is_refused(in_kernel, refused):
    def from_ub(G):
        return T.copy(T.alloc_ub((64, 64), F32), G, unit_flag=3)  # here

    def mode_1(G):
        return T.copy(T.alloc_L0C((64, 64), F32), G, unit_flag=1)  # here

    @T.prim_func
    def by_rows(C: T.Tensor((2, 16), F32)):
        with T.Kernel(1, is_npu=True) as (_, _):
            T.copy(T.alloc_L0C((2, 16, 16), F32)[:, 0, :], C, unit_flag=3)  # here

    with refused("from L0C to GM"):
        in_kernel(from_ub)
    with refused("0, 2 or 3"):
        in_kernel(mode_1)
    with refused("one matrix"):
        build(by_rows, automatic=True)
