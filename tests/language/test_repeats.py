"""Operations with explicit repeats and strides, against plain loops over blocks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilelang
import tilelang.language as T

REDUCERS = {"sum": np.sum, "max": np.max, "min": np.min}


def blocks(array):
    return array.reshape(-1, 32 // array.itemsize)


def lanes(array, repeat, blk, rep, mask):
    return blocks(array)[repeat * rep + np.arange(8) * blk].reshape(-1)[:mask]


def integral(random, size, dtype):
    """Values whose sums are exact in any order."""
    return np.round(random(size) * 4).astype(dtype)


@pytest.mark.parametrize(("repeats", "blk", "rep", "dtype"), [(1, 1, 8, "uint16"), (3, 2, 17, "float32")])
def test_gatherb(in_ub, random, repeats, blk, rep, dtype):
    table, before = random(512, dtype), random(repeats * rep * 16, dtype)
    at = np.random.default_rng(1).integers(0, len(blocks(table)), (repeats, 8)).astype(np.uint32)
    got = in_ub(lambda *tiles: T.tile.gatherb(*tiles, repeats, blk, rep), before, table, at * 32)
    for r, b in np.ndindex(repeats, 8):
        blocks(before)[r * rep + b * blk] = blocks(table)[at[r, b]]
    assert_array_equal(got, before)


@pytest.mark.parametrize(
    ("brcb", "repeats", "blk", "rep", "dtype"),
    [
        (T.tile.brcb, 2, 1, 8, "float32"),
        (T.tile.brcb, 300, 1, 8, "float16"),
        (T.tile.brcb_experiment, 2, 2, 1, "int32"),
    ],
)
def test_brcb(in_ub, random, brcb, repeats, blk, rep, dtype):
    values, before = random(repeats * 8, dtype), random((repeats * 8, 32 // np.dtype(dtype).itemsize), dtype)
    got = in_ub(lambda dst, src: brcb(dst, src, repeats, blk, rep), before, values)
    for r, b in np.ndindex(repeats, 8):
        before[r * rep + b * blk] = values[8 * r + b]
    assert_array_equal(got, before)


def test_repeats_that_pass_the_end_leave_the_named_elements_right(on_tiles, random):
    values = random(12)
    got = on_tiles(lambda dst, src: T.tile.brcb(dst, src, 100, 1, 8), np.zeros((12, 8), np.float32), values)
    assert_array_equal(got, np.tile(values[:, None], 8))


@pytest.mark.parametrize(
    ("how", "repeats", "mask", "step", "blk", "rep", "dtype"),
    [("sum", 2, 128, 1, 1, 8, "float16"), ("max", 3, 20, 2, 2, 1, "float32"), ("min", 260, 64, 1, 1, 8, "float32")],
)
def test_block_reduce(in_ub, random, how, repeats, mask, step, blk, rep, dtype):
    values, expected = integral(random, repeats * 128 + 128, dtype), np.ones(repeats * step * 8, dtype)
    reduce, width = getattr(T.tile, f"block_reduce_{how}"), 32 // values.itemsize
    got = in_ub(lambda dst, src: reduce(dst, src, repeats, mask, step, blk, rep), expected, values)
    for r, b in np.ndindex(repeats, -(-mask // width)):
        expected[8 * r * step + b] = REDUCERS[how](lanes(values, r, blk, rep, mask)[b * width :][:width])
    assert_array_equal(got, expected)


@pytest.mark.parametrize(("mask", "step", "rep", "dtype"), [(64, 1, 4, "float16"), (37, 3, 8, "float32")])
def test_wholereducesum(in_ub, random, mask, step, rep, dtype):
    values, expected = integral(random, 512, dtype), np.ones(16, dtype)
    got = in_ub(lambda dst, src: T.tile.wholereducesum(dst, src, mask, 5, step, 1, rep), expected, values)
    expected[: 5 * step : step] = [lanes(values, r, 1, rep, mask).sum() for r in range(5)]
    assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("how", "order", "dtype"),
    [
        ("max", "VALUE_INDEX", "float16"),
        ("min", "INDEX_VALUE", "float32"),
        ("min", "ONLY_VALUE", "float16"),
        ("max", "ONLY_INDEX", "float32"),
    ],
)
def test_wholereduce_finds_the_first_extreme(in_ub, random, how, order, dtype):
    values, reduce = integral(random, 512, dtype) + np.dtype(dtype).type(20), getattr(T.tile, f"wholereduce{how}")
    got = in_ub(lambda d, s: reduce(d, s, 50, 4, 2, 1, 8, f"ORDER_{order}"), np.zeros(16, dtype), values)
    raw, rows = f"u{values.itemsize}", values.reshape(-1, 256 // values.itemsize)[:4, :50]
    parts = {"VALUE": REDUCERS[how](rows, 1).view(raw), "INDEX": getattr(rows, f"arg{how}")(1)}
    results = np.stack([parts[part] for part in order.split("_") if part in parts], axis=1)
    assert_array_equal(got.view(raw)[: 2 * results.size].reshape(4, -1), np.hstack([results, 0 * results]))


def test_a_slice_is_where_the_strides_start(on_tiles, random):
    values, at = random((4, 128)), np.full(8, 1, np.int32)

    def right_halves(dst, src, at):
        return T.tile.wholereducemax(dst[at[0], 3:7], src[:, 64:], 64, 4, 1, 1, 16, "ORDER_ONLY_VALUE")

    expected = np.zeros((2, 8), np.float32)
    got = on_tiles(right_halves, expected, values, at)
    expected[1, 3:7] = values[:, 64:].max(1)
    assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("call", "sums"),
    [
        (lambda d, s: T.tile.reduce_sum_experiment(d, s, 700), lambda x: [x[:700].sum()]),
        (
            lambda d, s: T.tile.reduce_sum_mask_experiment(d, s, 30, 5, 4),
            lambda x: [sum(lanes(x, r, 1, 4, 30).sum() for r in range(5))],
        ),
        (lambda d, s: T.tile.sum_experiment(d, s, [5, 160, 150]), lambda x: x.reshape(5, 160)[:, :150].sum(1)),
    ],
    ids=["count", "mask", "rows"],
)
def test_sums(on_tiles, random, call, sums, dtype):
    values = integral(random, 800, dtype)
    expected = sums(values)
    assert_array_equal(on_tiles(call, np.ones(8, dtype), values), [*expected, *[1] * (8 - len(expected))])


@pytest.mark.parametrize(("bits", "dtype"), [(0x8000000000000105, "float32"), (0xF0F0, "int16")])
def test_fill_experiment(in_ub, random, bits, dtype):
    before = random(512, dtype)
    got = in_ub(lambda x: [T.tile.fill_experiment(x, 7, [bits, 0], 2, 2, 16), T.tile.add(x, x, x)], before)
    width = 32 // before.itemsize
    for r, lane in np.ndindex(2, 64):
        if bits >> lane & 1:
            blocks(before)[16 * r + lane // width * 2, lane % width] = 7
    assert_array_equal(got, 2 * before)


@pytest.mark.parametrize(("counted", "count", "dtype"), [(False, 64, "float32"), (True, 150, "float16")])
def test_gathermask_experiment(in_ub, random, counted, count, dtype):
    values, bits = random((2, 256), dtype), np.random.default_rng(2).integers(0, 1 << 32, (2, 8), np.uint32)
    parameters = [1, 2, 8 * values.itemsize, 1]
    got = in_ub(
        lambda *x: T.tile.gathermask_experiment(*x, counted, count, parameters, 0), np.ones(256, dtype), values, bits
    )
    kept = values[:, :count][np.unpackbits(bits.view(np.uint8), axis=1, bitorder="little")[:, :count] == 1]
    assert_array_equal(got, np.append(kept, np.ones(256 - kept.size)))


def test_gathermask_experiment_with_a_built_in_pattern(on_tiles, random):
    values = random(128)
    got = on_tiles(lambda d, s: T.tile.gathermask_experiment(d, s, 2, False, 0, [1, 2, 8, 0], 0), random(64), values)
    assert_array_equal(got, values[1::2])


@pytest.mark.parametrize(("per_block", "mask", "blk"), [(False, 128, 1), (True, 100, 2)])
def test_bilinear_interpolation(in_ub, random, per_block, mask, blk):
    table, weights, expected = random(512, "float16"), random(48, "float16"), np.ones(512, np.float16)
    at = np.random.default_rng(3).integers(0, 32, (2, 3, 8)).astype(np.uint32)
    arguments = mask, 3, per_block, blk, 256, 2
    got = in_ub(lambda *tiles: T.tile.bilinear_interpolation(*tiles, *arguments), expected, table, at * 32, weights)
    for v, lane in np.ndindex(2, mask):
        b, within = divmod(lane, 16)
        factors = weights.reshape(2, 3, 8)[v, :, b] if per_block else weights[3 * v : 3 * v + 3]
        expected[256 * v + 16 * b * blk + within] = blocks(table)[at[v, :, b], within].astype(float) @ factors
    assert_allclose(got, expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("operation", "kinds"),
    [
        (lambda y, x: T.tile.transpose(y, x), set()),
        (lambda y, x: T.tile.gather_mask(y, x, "P1010"), set()),
        (lambda y, x: T.tile.block_reduce_sum(y, x, 4, 64, 1, 1, 8), set()),
        (lambda y, x: T.tile.wholereducemax(y, x, 20, 8, 1, 1, 3), set()),
        (lambda y, x: T.tile.wholereducemax(y, x, 32, 8, 1, 1, 4), {"uninitialised"}),
        (lambda y, x: T.tile.block_reduce_sum(y, x, 9, 8, 1, 1, 4), {"portability"}),
    ],
)
@pytest.mark.filterwarnings("ignore::tilelang.KernelWarning")
def test_an_undefined_tail_is_harmless_until_it_is_mixed_with_data(operation, kinds):
    @T.prim_func
    def main(X: T.Tensor((3, 16)), Y: T.Tensor((16, 16))):
        with T.Kernel(1, threads=1, is_npu=True):
            x, y = T.alloc_ub((16, 16), "float32"), T.alloc_ub((16, 16), "float32")
            T.copy(X, x[:3, :])
            operation(y, x)
            T.copy(y, Y)

    kernel = tilelang.compile(main, out_idx=[1], pass_configs={"tl.ascend_auto_sync": True}, checks="warn")
    kernel(np.ones((3, 16), np.float32))
    assert {finding.kind for finding in kernel.findings} - {"undefined-padding"} == kinds


def test_a_strided_result_must_start_on_a_block(refused):
    @T.prim_func
    def main(X: T.Tensor(8)):
        with T.Kernel(1, threads=1, is_npu=True):
            x, y = T.alloc_ub(8, "float32"), T.alloc_ub(80, "float32")
            T.tile.brcb(y[3:67], x, 1, 1, 8)  # here

    with refused("must start on a 32-byte block"):
        tilelang.compile(main)


def test_cleaning_the_cache_shows_an_element_store_to_a_copy():
    def kernel(cleans):
        @T.prim_func
        def main(A: T.Tensor(8, "int32"), B: T.Tensor(8, "int32")):
            with T.Kernel(1, threads=1, is_npu=True), T.Scope("V"):
                tile = T.alloc_ub(8, "int32")
                A[3] = 5
                if cleans:
                    T.tile.datacachecleanandinvalid_experiment(A, "SINGLE_CACHE_LINE", "CACHELINE_OUT")
                T.barrier_all()
                T.copy(A, tile)
                T.barrier_all()
                T.copy(tile, B)

        return tilelang.compile(main, out_idx=[1], checks="error")

    assert kernel(True)(np.zeros(8, np.int32)).tolist() == [0, 0, 0, 5, 0, 0, 0, 0]
    with pytest.raises(tilelang.KernelFault, match="stale-cache"):
        kernel(False)(np.zeros(8, np.int32))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ub: T.tile.brcb(ub(64), ub(8), 1, 0, 8), "dst_blk_stride must be from 1"),
        (lambda ub: T.tile.brcb(ub(64), ub(8), -1, 1, 8), "must not be negative"),
        (lambda ub: T.tile.block_reduce_sum(ub(8, "int32"), ub(64, "int32"), 1, 64, 1, 1, 8), "float16 or float32"),
        (lambda ub: T.tile.wholereducemax(ub(8), ub(64), 64, 1, 1, 1, 8, "VALUE"), "ReduceOrder must be one of"),
        (lambda ub: T.tile.sum_experiment(ub(8), ub(64), [1, 64]), r"\[rows, pitch, n\]"),
        (lambda ub: T.tile.fill_experiment(ub(64), 0, 255, 1, 1, 8), "mask must be a list"),
    ],
)
def test_refusals(in_kernel, refused, call, message):
    with refused(message):
        in_kernel(lambda G: call(lambda size, dtype="float32": T.alloc_ub(size, dtype)))
