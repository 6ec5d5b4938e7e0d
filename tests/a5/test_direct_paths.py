"""The 950's copies and signals between the cores of a block."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from backend_sim import KernelFault, RunOptions, Simulator
from isa_spec.assembler import parse_listing
from isa_spec.errors import ListingError
from isa_spec.platform import load_platform
from tests.compiler.kernels import whole_numbers
from tests.optimiser.products import layer

AUTOMATIC = {
    "tl.ascend_auto_sync": True,
    "tl.ascend_auto_cv_combine": True,
    "tl.ascend_auto_cross_core_sync": True,
}
A, B = np.random.default_rng(0).integers(-3, 4, (2, 32, 32)).astype(np.float16)
PRODUCT = A.astype(np.float32) @ B.T


def listing(cube, vector, platform="A5", vector_cores=2):
    """The cube core starts with `A @ B.T` in `total`, and each vector core ends by storing `tile` in its row of Y."""
    text = f"""
        .aic 1
        .kernel k
        .platform {platform}
        .tensor A input f16[32, 32]
        .tensor B input f16[32, 32]
        .tensor Y input f32[2, 512]
        .launch blocks=1, cube=c, vector=v, vector_cores={vector_cores}
        .func c cube
        .buffer tile ub 256 2048 f32[512]
            nd2nz.f16 l1, A, rows=32, cols=32, src_pitch=32, col_stride=32
            nd2nz.f16 l1[2048], B, rows=32, cols=32, src_pitch=32, col_stride=32
            barrier.all
            load2d l0a, l1, fractals=4
            load2d l0b, l1[2048], fractals=4
            barrier.all
            mmad.f16 l0c, l0a, l0b, m=32, n=32, k=32, init=1
            barrier.all
            {cube}
        .func v vector
        .buffer tile ub 256 2048 f32[512]
            {vector}
            mul r0, sub_block, 2048
            copy_ub_gm.f32 Y[r0], tile, bytes=2048
    """
    return Simulator(parse_listing(text), load_platform(platform))


def run(simulator, **options):
    y = np.zeros((2, 512), np.float32)
    return y, simulator.run({"A": A, "B": B, "Y": y}, {}, RunOptions(**options))


ROWS = "fixpipe_dual.f32.f32.rows tile, tile, l0c, m=32, n=32, src_stride=32, dst_pitch=32"
COLS = "fixpipe_dual.f32.f32.cols tile, tile, l0c, m=32, n=32, src_stride=32, dst_pitch=16"
CROSSED = """
    fixpipe_ub.f32.f32.v1 tile, l0c, m=16, n=32, src_stride=32, dst_pitch=32
    fixpipe_ub.f32.f32.v0 tile, l0c[1024], m=16, n=32, src_stride=32, dst_pitch=32
"""


@pytest.mark.parametrize("native", "01")
@pytest.mark.parametrize(
    ("copy", "halves"),
    [(ROWS, np.vsplit(PRODUCT, 2)), (COLS, np.hsplit(PRODUCT, 2)), (CROSSED, np.vsplit(PRODUCT, 2)[::-1])],
    ids=["rows", "cols", "one by one"],
)
def test_each_vector_core_gets_its_part(monkeypatch, native, copy, halves):
    monkeypatch.setenv("TL_NATIVE", native)
    y, result = run(listing(f"{copy}\nset_cross.fix 0", "wait_cross_on.mte3 0"))
    np.testing.assert_array_equal(y, np.reshape(halves, (2, -1)))
    assert not [finding for finding in result.findings if finding.severity != "note"]


@pytest.mark.parametrize(
    ("signal", "wait"),
    [("set_cross.fix 0", "wait_cross_on.v 0"), ("set_cross.m 0", "wait_cross 0")],
    ids=["another pipe waits", "another pipe signals"],
)
def test_a_signal_orders_only_the_pipes_that_it_names(signal, wait):
    _, result = run(listing(f"{ROWS}\n{signal}", wait))
    assert any(finding.kind == "race" and "fixpipe_dual" in finding.message for finding in result.findings)


def test_mode_4_signals_one_core_on_counters_of_its_own():
    y, result = run(listing(f"{ROWS}\nset_intra.fix 3\nset_intra.fix 19", "wait_intra.mte3 3"), schedule=1)
    np.testing.assert_array_equal(y.reshape(32, 32), PRODUCT)
    assert "race" not in [finding.kind for finding in result.findings]
    with pytest.raises(KernelFault, match="vector core 1 of block 0 waits"):
        run(listing(f"{ROWS}\nset_intra.fix 3", "wait_intra.mte3 3"))
    with pytest.raises(KernelFault, match="waits"):
        run(listing(f"{ROWS}\nset_cross.fix 3", "wait_intra.mte3 3"))
    run(listing(f"wait_intra.fix 21\n{ROWS}", "branch.eq sub_block, 0, on\nset_intra.v 5\non:"))


def test_a_wait_on_one_pipe_lets_the_others_work():
    def cycles(wait):
        busy = "\n".join(["vdup.f32 ub[4096], 1.0, repeat=200"] * 4)
        return run(listing(f"{ROWS}\nset_cross.fix 0", f"{wait} 0\n{busy}"))[1].timing.cycles

    assert cycles("wait_cross_on.mte3") + 300 < cycles("wait_cross")


def test_the_halved_form_takes_half_the_time():
    def fixpipe_cycles(copy):
        timing = run(listing(f"{copy}\nset_cross.fix 0", "wait_cross 0"))[1].timing
        return timing.pipes["cube.fix"] * timing.cycles

    overhead = load_platform("A5").value("cost.l0c_to_ub.overhead")
    assert fixpipe_cycles(CROSSED) - fixpipe_cycles(ROWS) == pytest.approx(2048 / 128 + overhead, abs=1.5)


def test_what_a_chip_or_launch_lacks_is_refused():
    with pytest.raises(ListingError, match="a cube core does not have"):
        listing(ROWS, "", platform="A2")
    with pytest.raises(ListingError, match="a vector core that this launch does not have"):
        listing(ROWS, "", vector_cores=1)


def chain(steps=3, stages=2, reads_later=False):
    """`Y = relu(X @ W) @ W` for each step. With `reads_later`, the last result also replaces the first."""

    @T.prim_func
    def main(
        X: T.Tensor((steps, 32, 32), "float16"),
        W: T.Tensor((32, 32), "float16"),
        Y: T.Tensor((steps, 32, 32), "float32"),
    ):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            x, w, p = T.alloc_L1((32, 32), "float16"), T.alloc_L1((32, 32), "float16"), T.alloc_L1((32, 32), "float16")
            first, second = T.alloc_L0C((32, 32), "float32"), T.alloc_L0C((32, 32), "float32")
            s, y = T.alloc_ub((16, 32), "float16"), T.alloc_ub((16, 32), "float32")
            T.copy(W, w)
            for step in T.Pipelined(steps, num_stages=stages):
                T.copy(X[step, :, :], x)
                T.gemm_v0(x, w, first, init=True)
                T.copy(first[vid * 16, 0], s)
                T.tile.relu(s, s)
                T.copy(s, p[vid * 16, 0])
                T.gemm_v0(p, w, second, init=True)
                T.copy(second[vid * 16, 0], y)
                T.copy(y, Y[step, vid * 16, 0])
            if reads_later:
                T.copy(y, Y[0, vid * 16, 0])

    return main


@pytest.mark.parametrize("platform", ["A2", "A5"])
@pytest.mark.parametrize(("stages", "reads_later"), [(0, False), (2, False), (3, True)])
def test_one_source_serves_both_chips(platform, stages, reads_later):
    x = np.random.default_rng(1).integers(-2, 3, (5, 32, 32)).astype(np.float16)
    kernel = tilelang.compile(
        chain(5, stages, reads_later), out_idx=[-1], platform=platform, pass_configs=AUTOMATIC, checks="error"
    )
    expected = np.maximum(x.astype(np.float32) @ B, 0) @ B
    expected[0] = expected[-1 if reads_later else 0]
    np.testing.assert_array_equal(kernel(x, B), expected)
    least = x.nbytes + B.nbytes + expected.nbytes + reads_later * expected[0].nbytes
    assert (kernel.estimate().to_dict()["gm_bytes"] == least) == (platform == "A5")


@pytest.mark.parametrize("platform", ["A2", "A5"])
def test_a_write_that_the_arrival_undoes_is_warned_of(platform):
    @T.prim_func
    def main(X: T.Tensor((32, 32), "float16"), W: T.Tensor((32, 32), "float16"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            x, w = T.alloc_L1((32, 32), "float16"), T.alloc_L1((32, 32), "float16")
            total, y = T.alloc_L0C((32, 32), "float32"), T.alloc_ub((16, 32), "float32")
            T.copy(X, x)
            T.copy(W, w)
            T.gemm_v0(x, w, total, transpose_B=True, init=True)
            T.copy(total[vid * 16, 0], y)
            T.tile.fill(y, 0)
            T.copy(y, Y[vid * 16, 0])

    kernel = tilelang.compile(main, out_idx=[-1], platform=platform, pass_configs=AUTOMATIC)
    with pytest.warns(tilelang.KernelWarning, match="this write is lost"):
        np.testing.assert_array_equal(kernel(A, B), PRODUCT)


def test_an_estimate_follows_control_flow_through_a_direct_copy():
    @T.prim_func
    def main(X: T.Tensor((32, 32), "float16"), W: T.Tensor((32, 32), "float16"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            x, w = T.alloc_L1((32, 32), "float16"), T.alloc_L1((32, 32), "float16")
            total, y = T.alloc_L0C((32, 32), "float32"), T.alloc_ub((16, 32), "float32")
            T.copy(X, x)
            T.copy(W, w)
            T.gemm_v0(x, w, total, transpose_B=True, init=True)
            T.copy(total[vid * 16, 0], y)
            for _ in T.serial(T.int32(T.abs(y[0, 0]))):
                T.copy(y, Y[vid * 16, 0])

    kernel = tilelang.compile(main, out_idx=[-1], platform="A5", pass_configs=AUTOMATIC)
    stored = int(np.abs(PRODUCT[::16, 0]).sum()) * 2048
    assert kernel.estimate(X=A, W=B).to_dict()["gm_bytes"] == A.nbytes + B.nbytes + stored


def signalling(mode):
    @T.prim_func
    def main(X: T.Tensor((32, 32), "float16"), W: T.Tensor((32, 32), "float16"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            x, w = T.alloc_L1((32, 32), "float16"), T.alloc_L1((32, 32), "float16")
            total, y = T.alloc_L0C((32, 32), "float32"), T.alloc_ub((16, 32), "float32")
            with T.Scope("C"):
                T.copy(X, x)
                T.copy(W, w)
                T.gemm_v0(x, w, total, transpose_B=True, init=True)
                T.copy(total, Y)
                T.set_cross_flag("FIX", 1, mode)
                if mode == 4:
                    T.set_cross_flag("FIX", 17, mode)
            with T.Scope("V"):
                T.wait_cross_flag(1, "MTE2")
                T.copy(Y[vid * 16, 0], y)
                T.barrier_all()
                T.tile.abs(y, y)
                T.barrier_all()
                T.copy(y, Y[vid * 16, 0])

    return main


@pytest.mark.parametrize(
    ("platform", "mode", "wait"),
    [("A2", 2, "wait_cross 1"), ("A5", 2, "wait_cross_on.mte2"), ("A5", 4, "wait_intra.mte2")],
)
def test_an_author_may_name_the_pipe_and_mode_4(platform, mode, wait):
    kernel = tilelang.compile(signalling(mode), out_idx=[-1], platform=platform, checks="error")
    np.testing.assert_array_equal(kernel(A, B), np.abs(PRODUCT))
    assert wait in kernel.get_kernel_source()


@pytest.mark.parametrize(("m", "n"), [(64, 64), (41, 70)])
def test_a_whole_tensor_epilogue_takes_its_products_straight_from_l0c(m, n):
    function = layer((), True, m, n, 32, "float16", "float32", False, False, "residual")
    kernel = tilelang.compile(function, platform="A5", checks="error")
    a, b = whole_numbers((m, 32), "float16"), whole_numbers((32, n), "float16", 1)
    bias, c = whole_numbers(n, "float32", 2), whole_numbers((m, n), "float32", 3)
    expected = a.astype(np.float32) @ b.astype(np.float32) + bias + c
    kernel(a, b, bias, c)
    np.testing.assert_array_equal(c, expected)
    assert "fixpipe_dual" in kernel.get_kernel_source() and "fixpipe." not in kernel.get_kernel_source()


def test_a2_refuses_mode_4():
    with pytest.raises(tilelang.CompileError, match="no cross-core flags of mode 4"):
        tilelang.compile(signalling(4), out_idx=[-1], platform="A2")


def test_a_stop_offers_only_the_buffers_of_its_own_core():
    offered = {}

    def look(stop):
        offered[stop.core] = [name for name in stop.names if stop.read(name).size]

    run(listing("mov r0, 1 @k.py:999", "mov r0, 1 @k.py:999"), breakpoints=(999,), on_break=look)
    assert "tile" in offered["vector"] and "tile" not in offered["cube"]
