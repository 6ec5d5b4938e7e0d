"""`T.printf` and `T.dump_tensor`."""

import re

import numpy as np
import pytest

import tilelang.language as T


def test_printf_formats_as_c_does(run, capsys):
    @T.prim_func
    def main(A: T.Tensor(8, "int32"), F: T.Tensor(8, "float16"), Out: T.Tensor(8)):
        with T.Kernel(1, threads=1, is_npu=True) as cid, T.Scope("V"):
            tile = T.alloc_ub(8, "float16")
            T.copy(F, tile)
            T.printf('%d|%4i|%x|%.2f|%f|%s|100%% "sure"\n', A[0], cid + 7, A[0], tile[1], 2, "5%")

    run(main, np.full(8, -3, np.int32), np.full(8, 1.25, np.float16))
    assert capsys.readouterr().out == '-3|   7|fffffffd|1.25|2.000000|5%|100% "sure"\n'


@pytest.mark.parametrize("automatic", [True, False])
def test_every_core_prints(run, capsys, automatic):
    @T.prim_func
    def main(Out: T.Tensor(8)):
        with T.Kernel(2, is_npu=True) as (cid, vid):
            T.printf("%d.%d\n", cid, vid)

    run(main, automatic=automatic)
    assert sorted(capsys.readouterr().out.split()) == ["0.0", "0.0", "0.1", "1.0", "1.0", "1.1"]


def test_a_buffer_prints_as_its_address(run, capsys):
    @T.prim_func
    def main(Out: T.Tensor(8)):
        with T.Kernel(1, threads=1, is_npu=True):
            tile = T.alloc_ub(64, "float32")
            T.annotate_address({tile: 256})
            T.printf("%p %d\n", tile, tile[8:16])

    run(main)
    assert capsys.readouterr().out == "0x100 288\n"


@pytest.mark.parametrize("automatic", [True, False])
def test_dump_tensor_arranges_by_shape(run, capsys, automatic):
    @T.prim_func
    def main(A: T.Tensor((2, 8), "int32"), Out: T.Tensor(8)):
        with T.Kernel(1, threads=1, is_npu=True), T.Scope("V"):
            tile = T.alloc_ub((2, 8), "int32")
            T.copy(A, tile)
            T.dump_tensor(tile, 111, 5, (2, 3))
            T.dump_tensor(A, 4000000000, 16, (2,))

    run(main, np.arange(16, dtype=np.int32).reshape(2, 8), automatic=automatic)
    assert re.sub("0x[0-9a-f]+", "?", capsys.readouterr().out).splitlines() == [
        "DumpTensor: desc=111, tile, addr=?, dtype=int32, memory=UB",
        "[[0, 1, 2],",
        " [3, 4, -]]",
        "DumpTensor: desc=4000000000, A, addr=?, dtype=int32, memory=GM",
        "[0, 1]",
    ]


def test_dump_tensor_shows_fractals_row_by_row(run, capsys, random):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), Out: T.Tensor((32, 32))):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            a, c = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32")
            T.copy(A, a)
            T.dump_tensor(a, 1, 70)
            T.gemm_v0(a, a, c, init=True)
            T.dump_tensor(c, 2, 1024)
            T.copy(c, Out)

    a = np.round(random((32, 32))).astype(np.float16)
    run(main, a)
    _, operand, _, product = capsys.readouterr().out.splitlines()
    assert [float(text) for text in operand[1:-1].split(",")] == a.reshape(-1)[:70].tolist()
    assert [float(text) for text in product[1:-1].split(",")] == (a @ a).reshape(-1).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda G: T.printf("%d %d", 1), "2 conversions, but 1 values"),
        (lambda G: T.printf("%q", 1), "0 conversions"),
        (lambda G: T.printf("%s", G[0, 0]), "known when the kernel is compiled"),
        (lambda G: T.dump_tensor(G, -1, 4), "uint32"),
        (lambda G: T.dump_tensor(G, 1 << 32, 4), "uint32"),
    ],
)
def test_refusals(in_kernel, refused, call, message):
    with refused(message):
        in_kernel(call)
