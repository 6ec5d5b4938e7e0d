"""`T.copy(..., l2=)` reaches every transfer that the copy becomes, and changes no value."""

import re

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.language.conftest import AUTOMATIC

F16, F32 = "float16", "float32"


def transfers(func):
    """Each kind of GM transfer in the listing, and whether it bypasses L2."""
    listing = tilelang.compile(func, pass_configs=AUTOMATIC).get_kernel_source()
    lines = re.finditer(r"(copy_gm_ub|copy_ub_gm|nd2nz|fixpipe)\..*", listing)
    return {(line[1], "l2_bypass" in line[0]) for line in lines}


@pytest.mark.parametrize("columns", [64, 5])
@pytest.mark.parametrize(("load", "store"), [("bypass", "normal"), ("normal", "bypass")])
def test_vector_copies(run, random, columns, load, store):
    @T.prim_func
    def main(A: T.Tensor((8, 64), F32), C: T.Tensor((8, columns), F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a = T.alloc_ub((8, columns), F32)
            T.copy(A[0, 0], a, l2=load)
            T.copy(a, C, l2=store)

    a = random((8, 64))
    np.testing.assert_array_equal(run(main, a), a[:, :columns])
    assert transfers(main) == {("copy_gm_ub", load == "bypass"), ("copy_ub_gm", store == "bypass")}


def test_cube_copies(run, random):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "int8"), C: T.Tensor((32, 32), "int32")):
        with T.Kernel(1, is_npu=True) as (_, _):
            a, c = T.alloc_L1((32, 32), "int8"), T.alloc_L0C((32, 32), "int32")
            T.copy(A, a, l2="bypass")
            T.gemm_v0(a, a, c, init=True)
            T.copy(c, C, l2="bypass")

    a = random((32, 32), "int8")
    np.testing.assert_array_equal(run(main, a), a.astype(np.int32) @ a.astype(np.int32))
    assert transfers(main) == {("nd2nz", True), ("fixpipe", True)}


@pytest.mark.parametrize("staged", [True, False])
def test_mainline_copies_that_convert(random, staged):
    @T.prim_func
    def main(A: T.Tensor((64, 64), F16), C: T.Tensor((64, 64), F32)):
        with T.Kernel(1, threads=128) as _:
            if staged:
                a = T.alloc_shared((64, 64), F32)
                T.copy(A, a, l2="bypass")
                T.copy(a, C, l2="bypass")
            else:
                T.copy(A, C, l2="bypass")

    a = random((64, 64), F16)
    np.testing.assert_array_equal(tilelang.compile(main, out_idx=[-1])(a), a)
    assert transfers(main) == {("copy_gm_ub", True), ("copy_ub_gm", True)}


def test_a_hint_that_cannot_apply_is_refused(in_kernel, refused):
    def on_chip(G):
        return T.copy(T.alloc_ub(8, F32), T.alloc_ub(8, F32), l2="bypass")  # here

    def unknown(G):
        return T.copy(G, T.alloc_ub((64, 64), F32), l2="persistent")  # here

    with refused("to or from GM"):
        in_kernel(on_chip)
    with refused("persistent"):
        in_kernel(unknown)
    with refused("needs a T.Kernel"):

        @T.prim_func
        def main(A: T.Tensor(64, F32), C: T.Tensor(64, F32)):
            T.copy(A, C, l2="bypass")  # here
