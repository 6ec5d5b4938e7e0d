"""What is right here but wrong on a card is a warning at its line, and only when the kernel meets it."""

import linecache
import warnings

import numpy as np
import pytest

import tilelang.language as T
from tests.compiler.kernels import AUTO_SYNC, AUTOMATIC, build, product, random, whole_numbers

F16, F32 = "float16", "float32"


def run(func, *inputs, configs=AUTO_SYNC, **options):
    """The result, and the source line and message of each portability finding."""
    kernel = build(func, pass_configs=configs, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = kernel(*inputs)
    found = [(finding.locations[0], finding.message) for finding in kernel.findings if finding.kind == "portability"]
    return result, [f"{linecache.getline(at.file, at.line).strip()}: {message}" for at, message in found]


@pytest.mark.parametrize(
    ("a", "b", "warns"), [(7, 4, False), (-8, 4, False), (-7, -4, False), (-7, 4, True), (7, -4, True)]
)
def test_floor_division_of_a_negative_value(a, b, warns):
    @T.prim_func
    def main(X: T.Tensor(2, "int32"), Q: T.Tensor(1, "int32")):
        with T.Kernel(1, is_npu=True) as (_, _), T.Scope("C"):
            Q[0] = X[0] // X[1]

    result, found = run(main, np.array([a, b], np.int32))
    assert result[0] == a // b
    assert found == ["Q[0] = X[0] // X[1]: a card rounds this // or % of a negative value towards zero"] * warns


@pytest.mark.parametrize(("index", "warns"), [(2, False), (3, True)])
def test_an_index_past_an_axis_that_a_card_does_not_clamp(index, warns):
    @T.prim_func
    def main(X: T.Tensor((3, 2, 8), F32), at: T.int32, Y: T.Tensor(8, F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            row = T.alloc_ub(8, F32)
            T.copy(X[at, 1, :], row)
            T.copy(row, Y)

    x = random((3, 2, 8), F32)
    result, found = run(main, x, index)
    np.testing.assert_array_equal(result, np.zeros(8) if warns else x[index, 1])
    assert len(found) == warns and all("goes past the end of X" in text for text in found)


@pytest.mark.parametrize(
    ("rows", "expected"), [(32, []), (20, ["keeps stale data"]), (16, ["keeps stale data", "moves all of it"])]
)
def test_a_short_or_empty_load_into_a_later_slot(rows, expected):
    @T.prim_func
    def main(A: T.Tensor((rows, 16), F16), C: T.Tensor((16, 16), F32)):
        with T.Kernel(1, is_npu=True) as (_, _):
            a, c = T.alloc_L1((2, 16, 16), F16), T.alloc_L0C((16, 16), F32)
            for k in range(2):
                T.copy(A[k * 16, 0], a[k, :, :])
                T.gemm_v0(a[k, :, :], a[k, :, :], c, transpose_A=True, init=k == 0)
            T.copy(c, C)

    a = whole_numbers((rows, 16), F16)
    result, found = run(main, a)
    np.testing.assert_array_equal(result, product(a.T, a))
    assert len(found) == len(expected) and all(part in text for part, text in zip(expected, found, strict=True))


@pytest.mark.parametrize(("count", "message"), [(8, None), (11, "drops the end"), (24576, "can use only 196,352")])
def test_a_copy_within_ub(count, message):
    @T.prim_func
    def main(X: T.Tensor(count, F32), Y: T.Tensor(count, F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            x, y = T.alloc_ub(count, F32), T.alloc_ub(count, F32)
            T.copy(X, x)
            T.copy(x, y)
            T.copy(y, Y)

    x = random(count, F32)
    result, found = run(main, x)
    np.testing.assert_array_equal(result, x)
    assert [message in text for text in found] == ([True] if message else [])


def test_what_cv_combine_loses():
    @T.prim_func
    def main(Y: T.Tensor(8, F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            y, total = T.alloc_ub(8, F32), T.alloc_var("int32", init=1)
            T.set_flag("mte3", "v", 0)
            for i in range(4):
                total += i
            T.tile.fill(y, total)
            T.wait_flag("mte3", "v", 0)
            T.copy(y, Y)

    result, found = run(main, configs=AUTOMATIC)
    np.testing.assert_array_equal(result, np.full(8, 7))
    assert sorted(text.split(":")[0] for text in found) == ['T.set_flag("mte3", "v", 0)', "total += i"]


@pytest.mark.parametrize(("slots", "warns"), [(1, True), (3, False)])
def test_a_hand_off_with_nothing_coming_back(slots, warns):
    @T.prim_func
    def main(A: T.Tensor((3, 16, 16), F16), workspace: T.Tensor((slots, 16, 16), F32), C: T.Tensor((3, 16, 16), F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a, c, u = T.alloc_L1((16, 16), F16), T.alloc_L0C((16, 16), F32), T.alloc_ub((16, 16), F32)
            for i in range(3):
                T.copy(A[i, :, :], a)
                T.gemm_v0(a, a, c, init=True)
                T.copy(c, workspace[i % slots, :, :])
                T.copy(workspace[i % slots, :, :], u)
                T.copy(u, C[i, :, :])

    a = whole_numbers((3, 16, 16), F16)
    result, found = run(main, a, configs=AUTOMATIC, workspace_idx=1)
    np.testing.assert_array_equal(result, product(a, a))
    assert len(found) == warns and all("yet to read" in text for text in found)
