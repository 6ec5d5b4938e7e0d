"""A kernel that the chip cannot run is refused briefly, with the cause and the line."""

import pytest

import tilelang
import tilelang.language as T
from tests.compiler.kernels import build

F16, F32 = "float16", "float32"


def refusal(func, **options):
    with pytest.raises(tilelang.CompileError) as caught:
        build(func, None, **options)
    assert caught.value.location.file == __file__
    return str(caught.value)


def three_tiles(at_once):
    @T.prim_func
    def main(A: T.Tensor((128, 160), F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            first = T.alloc_ub((128, 160), F32)
            second, third = T.alloc_ub((128, 160), F32), T.alloc_ub((128, 160), F32)
            T.copy(A, first)
            T.tile.exp(second, first)
            T.tile.add(third, second, first if at_once else second)
            T.copy(third, A)

    return main


def test_buffers_that_do_not_fit_are_listed():
    message = refusal(three_tiles(True), pass_configs={"tl.ascend_memory_planning": True})
    assert "245,760 bytes of UB are needed at once, but A3 has 196,608" in message
    assert all(f"{name}: float32[128, 160], 81,920 bytes" in message for name in ("first", "second", "third"))
    assert build(three_tiles(True), None, platform="A5")


def test_the_hint_names_memory_planning_where_it_would_do():
    assert "TL_ASCEND_MEMORY_PLANNING" in refusal(three_tiles(False))
    assert build(three_tiles(False), None, pass_configs={"tl.ascend_memory_planning": True})


@pytest.mark.parametrize(
    ("source", "dtype", "memory", "expected"),
    [
        ("gm", F32, "ub", r"this path does not convert dtypes"),
        ("gm", F16, "L0A", r"the chip has no such path"),
        ("l0c", "int8", "ub", r"cannot convert c \(float32 in L0C\) to tile \(int8 in UB\)"),
    ],
)
def test_a_copy_that_the_chip_cannot_make(source, dtype, memory, expected):
    @T.prim_func
    def main(A: T.Tensor((16, 32), F16)):
        with T.Kernel(1, is_npu=True) as (_, _):
            c, tile = T.alloc_L0C((16, 32), F32), getattr(T, f"alloc_{memory}")((16, 32), dtype)
            T.copy(A if source == "gm" else c, tile)

    with pytest.raises(tilelang.CompileError, match=rf"(?s){expected}.*T\.copy\(A if"):
        build(main, None)


def test_a_dtype_that_this_chip_cannot_multiply():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "e4m3_float8"), C: T.Tensor((32, 32), F32)):
        T.gemm(A, A, C, clear_accum=True)

    assert "A3 cannot multiply A (e4m3_float8" in refusal(main)
    assert build(main, platform="A5")


def test_a_slice_that_splits_a_fractal():
    @T.prim_func
    def main(A: T.Tensor((16, 16), F16)):
        with T.Kernel(1, is_npu=True) as (_, _):
            a = T.alloc_L1((16, 64), F16)
            T.copy(A, a[:, 8:24])

    assert "must start at a multiple of 16" in refusal(main)


def test_cube_work_cannot_depend_on_a_value_in_ub():
    @T.prim_func
    def main(A: T.Tensor((64, 16), F16), Rows: T.Tensor(8, "int32")):
        with T.Kernel(1, is_npu=True) as (_, _):
            a, rows = T.alloc_L1((16, 16), F16), T.alloc_ub(8, "int32")
            T.copy(Rows, rows)
            start = rows[0]
            T.copy(A[start, 0], a)

    message = refusal(main)
    assert "depends on a value in UB" in message and "T.copy(A[start, 0], a)" in message


@pytest.mark.parametrize(("name", "expected"), [("fusion", "no pass named 'fusion'"), ("select", "cannot be disabled")])
def test_a_pass_that_cannot_be_disabled(name, expected):
    with pytest.raises(ValueError, match=expected):
        build(three_tiles(False), None, disable_passes=[name])
