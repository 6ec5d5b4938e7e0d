"""`T.SimdVF`, and the chains that the compiler keeps in registers by itself."""

import numpy as np
import pytest

import tilelang
import tilelang.ascend.language as T
from compiler.interpreter import interpret
from compiler.ir.text import format_kernel, parse_kernel
from isa_spec.machine import Arch

RNG = np.random.default_rng(0)


def softmax(x):
    weights = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def on_tiles(body, shape, dtype="float32", out=None, **settings):
    """`body(x, y)` is a macro over two tiles."""
    out = out or dtype

    @T.prim_func
    def main(X: T.Tensor(shape, dtype), Y: T.Tensor(shape, out)):
        with T.Kernel(1):
            x, y = T.alloc_shared(shape, dtype), T.alloc_shared(shape, out)
            T.copy(X, x)
            body(x, y)
            T.copy(y, Y)

    return tilelang.compile(main, out_idx=[-1], checks="error", **settings)


def mnemonics(kernel):
    return [
        line.split()[0].split(".")[0] for line in kernel.get_kernel_source().splitlines() if line.startswith("    ")
    ]


@T.macro
def tile_softmax(x, y):
    rows, cols = x.shape
    weights = T.alloc_shared((rows, cols), "float32")
    top, total = T.alloc_shared((rows,), "float32"), T.alloc_shared((rows,), "float32")
    T.copy(x, weights)
    T.reduce_max(weights, top, dim=1)
    for i, j in T.Parallel(rows, cols):
        weights[i, j] = T.exp(weights[i, j] - top[i])
    T.reduce_sum(weights, total, dim=1)
    for i, j in T.Parallel(rows, cols):
        y[i, j] = weights[i, j] / total[i]


@pytest.mark.parametrize("shape", [(32, 128), (5, 33), (3, 200), (2, 1111), (1, 64)], ids=str)
def test_softmax_becomes_one_function(shape):
    x = RNG.standard_normal(shape).astype(np.float16)
    kernel = on_tiles(tile_softmax, shape, "float16", "float32")
    np.testing.assert_allclose(kernel(x), softmax(x), rtol=1e-5)
    used = mnemonics(kernel)
    assert used.count("call_simd") == 1 and "rexpsub" in used and not [name for name in used if name[0] == "v"]


def test_chains_keep_the_bits_and_save_time():
    x = RNG.standard_normal((64, 128)).astype(np.float32)
    chained, plain = (on_tiles(tile_softmax, x.shape, disable_passes=off) for off in ((), ["chains"]))
    np.testing.assert_array_equal(chained(x), plain(x))

    def vector_time(kernel):
        profile = kernel.estimate()
        return profile.pipes["vector.v"] * profile.duration_us

    assert vector_time(chained) < 0.8 * vector_time(plain)


def test_only_what_is_read_later_is_stored():
    @T.macro
    def body(x, y):
        passing, carried = T.alloc_shared((128,), "float32"), T.alloc_shared((128,), "float32")
        T.fill(carried, 1)
        for _ in T.serial(3):
            for i in T.Parallel(128):
                passing[i] = x[i] * carried[i]
            for i in T.Parallel(128):
                carried[i] = passing[i] + 1
            T.copy(passing, y)
            T.barrier_all()

    x = RNG.integers(-5, 5, 128).astype(np.float32)
    kernel = on_tiles(body, x.shape)
    np.testing.assert_array_equal(kernel(x), x * (x * (x + 1) + 1))
    assert ".buffer passing" not in kernel.get_kernel_source()


@pytest.mark.parametrize(("opt_level", "calls"), [(1, 0), (2, 1)])
def test_an_authors_tile_calls_are_chained_at_level_2(opt_level, calls):
    @T.prim_func
    def main(X: T.Tensor((512,), "float32"), Y: T.Tensor((512,), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            x = T.alloc_ub((512,), "float32")
            T.copy(X, x)
            T.tile.mul(x, x, x)
            T.pipe_barrier("v")
            T.tile.add(x, x, 1.0)
            T.tile.sqrt(x, x)
            T.copy(x, Y)

    kernel = tilelang.compile(
        main, [-1], platform="A5", opt_level=opt_level, pass_configs={"tl.ascend_auto_sync": True}
    )
    x = RNG.standard_normal(512).astype(np.float32)
    np.testing.assert_array_equal(kernel(x), np.sqrt(x * x + np.float32(1)))
    assert min(mnemonics(kernel).count("call_simd"), 1) == calls


@T.macro
def running_sums(x, y):
    with T.SimdVF(latency=20):
        T.copy(x[0, :], y[0, :])
        for row in T.serial(x.shape[0] - 1):
            for j in T.Parallel(x.shape[1]):
                y[row + 1, j] = y[row, j] + x[row + 1, j]


@pytest.mark.parametrize("opt_level", [0, 1])
def test_a_region_with_a_serial_loop_is_one_call_with_its_barriers(opt_level):
    x = RNG.standard_normal((9, 104)).astype(np.float32)
    kernel = on_tiles(running_sums, x.shape, opt_level=opt_level)
    np.testing.assert_array_equal(kernel(x), np.cumsum(x, 0))
    assert mnemonics(kernel).count("call_simd") == 1


def test_a2_refuses_a_region_by_name():
    with pytest.raises(tilelang.CompileError, match="T.SimdVF is register code, which 910B1 does not have") as raised:
        on_tiles(running_sums, (9, 104), platform="A2")
    assert raised.value.location.file == __file__


@T.macro
def written_softmax(x, y):
    rows, cols = x.shape
    with T.SimdVF():
        for i in T.serial(rows):
            top, total = T.alloc_var("float32", -T.infinity("float32")), T.alloc_var("float32", 0)
            for j in T.serial(0, cols, 64):
                live = T.simd.mask(cols - j)
                top = T.if_then_else(live, T.max(top, T.simd.load(x[i, j], live)), top)
            peak = T.simd.reduce_max(top)
            for j in T.serial(0, cols, 64):
                live = T.simd.mask(cols - j)
                total += T.if_then_else(live, T.exp(T.simd.load(x[i, j], live) - peak), 0)
            divisor = T.simd.reduce_sum(total)
            for j in T.serial(0, cols, 64):
                live = T.simd.mask(cols - j)
                T.simd.store(y[i, j], T.exp(T.simd.load(x[i, j], live) - peak) / divisor, live)


def test_register_operations_with_tails_and_a_narrower_result():
    x = RNG.standard_normal((6, 176)).astype(np.float32) - 9
    kernel = on_tiles(written_softmax, x.shape, out="float16")
    np.testing.assert_allclose(kernel(x), softmax(x), rtol=1e-3)
    for name, stage in list(kernel.source.stages().items())[::6]:
        assert format_kernel(parse_kernel(format_kernel(stage))) == format_kernel(stage), name
        tensors = {"X": x, "Y": np.zeros(x.shape, np.float16)}
        interpret(stage, tensors, {}, arch=Arch.A5)
        np.testing.assert_array_equal(tensors["Y"], kernel(x), name)


def test_a_register_keeps_its_value_when_its_source_changes():
    @T.macro
    def fibonacci(x, y):
        with T.SimdVF():
            older, newer = T.alloc_var("int32", 0), T.alloc_var("int32", T.simd.load(x[0]))
            for _ in T.serial(10):
                older, newer = newer, older + newer
            T.simd.store(y[0], older + T.simd.gather(x, 63 - T.simd.arange()) * x[1])

    x = RNG.integers(-99, 99, 64).astype(np.int32)
    np.testing.assert_array_equal(on_tiles(fibonacci, x.shape, "int32")(x), 55 * x + x[::-1] * x[1])


@T.macro
def outside_a_region(x, y):
    T.simd.store(y[0], T.simd.load(x[0]))


@T.macro
def widening_a_whole_register(x, y):
    with T.SimdVF():
        T.simd.store(y[0], T.float32(T.simd.load(x[0])) * 2)


@T.macro
def across_a_tile_statement(x, y):
    with T.SimdVF():
        value = T.simd.load(x[0])
        T.fill(y, 0)
        T.simd.store(y[0], value)


@T.macro
def under_a_branch(x, y):
    with T.SimdVF():
        for i in T.serial(2):
            if i > 0:
                T.simd.store(y[0], T.simd.load(x[0]))


@T.macro
def at_a_square(x, y):
    with T.SimdVF():
        for i in T.serial(4):
            T.simd.store(y[0], T.simd.load(x[i * i]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (outside_a_region, "only inside T.SimdVF"),
        (widening_a_whole_register, "joins 64 and 128 lanes"),
        (across_a_tile_statement, "register value does not outlast"),
        (under_a_branch, "only serial loops"),
        (at_a_square, "not a sum of multiples"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_mistakes_are_refused_at_their_line(body, message):
    with pytest.raises(tilelang.CompileError, match=message) as raised:
        on_tiles(body, (256,), "float16")
    assert raised.value.location.file == __file__


def test_tilelang_ascend_gets_plain_vector_work_and_refuses_register_operations():
    @T.macro
    def in_a_region(x, y):
        with T.SimdVF():
            for i in T.Parallel(64):
                y[i] = T.exp(x[i]) + 1

    @T.macro
    def by_hand(x, y):
        with T.SimdVF():
            T.simd.store(y[0], T.simd.load(x[0]))

    assert "T.tile.exp" in tilelang.emit_tilelang(on_tiles(in_a_region, (64,))).source
    with pytest.raises(tilelang.CompileError, match="call_simd cannot be written"):
        tilelang.emit_tilelang(on_tiles(by_hand, (64,)))


@pytest.mark.parametrize("cols", [40, 600])
def test_a_reduction_may_replace_the_column_that_its_own_loop_reads(cols):
    @T.macro
    def one_column(x, y):
        column = T.alloc_shared((5,), "float32")
        T.reduce_max(x, column, dim=1)
        for i, j in T.Parallel(5, cols):
            y[i, j] = T.exp(x[i, j] - column[i])
        T.reduce_sum(y, column, dim=1)
        for i, j in T.Parallel(5, cols):
            y[i, j] = y[i, j] / column[i]

    kernel, x = on_tiles(one_column, (5, cols)), RNG.standard_normal((5, cols), np.float32)
    np.testing.assert_allclose(kernel(x), softmax(x), rtol=1e-5)
    assert mnemonics(kernel).count("rbarrier") == 2
