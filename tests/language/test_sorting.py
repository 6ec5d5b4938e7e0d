"""Sorting, merging and top-k, against NumPy's stable sort."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilelang.language as T


def ranking(values):
    return np.argsort(-values.astype(np.float64), kind="stable", axis=-1)


def pairs_of(values, count):
    best = ranking(values)[:count]
    return np.stack([values[best], best.astype(values.dtype)], axis=1).reshape(-1)


def with_ties(random, size, dtype="float32"):
    values = np.round(random(size) * 100).astype(dtype)
    values[::17] = -np.inf
    return values


@pytest.mark.parametrize(
    ("size", "count", "k", "dtype"),
    [(32, 32, 4, "float32"), (160, 131, 10, "float16"), (1024, 1000, 200, "float32"), (30016, 30001, 70, "float32")],
)
def test_topk(in_ub, random, size, count, k, dtype):
    values = with_ties(random, size, dtype)
    got = in_ub(lambda dst, src: T.tile.topk(dst, src, k, count), np.zeros(2 * k, dtype), values)
    assert_array_equal(got, pairs_of(values[:count], k))


def test_topk_of_many_in_a_nearly_full_memory(on_tiles, random):
    values = with_ties(random, 26000)
    got = on_tiles(lambda dst, src: T.tile.topk(dst, src, 4200, 26000), np.zeros(8400, np.float32), values)
    assert_array_equal(got, pairs_of(values, 4200))


@pytest.mark.parametrize(("size", "count"), [(256, 77), (256, 3), (6144, 4500), (6144, 5)])
def test_topk_of_a_run_time_count(on_tiles, random, size, count):
    values, counts = random(size), np.full(8, count, np.int32)
    got = on_tiles(lambda dst, src, n: T.tile.topk(dst, src, 8, n[0]), np.zeros(16, np.float32), values, counts)
    assert_array_equal(got, pairs_of(np.append(values[:count], np.full(8, -np.inf, np.float32)), 8))


@pytest.mark.parametrize(("count", "dtype"), [(20, "float32"), (131, "float16"), (672, "float32"), (9000, "float32")])
def test_sort(in_ub, random, count, dtype):
    room = -(-count // 32) * 32
    values = with_ties(random, room, dtype)
    got = in_ub(lambda dst, src: T.tile.sort(dst, src, count), np.zeros(2 * room, dtype), values)
    assert_array_equal(got[: 2 * count], pairs_of(values[:count], count))
    assert (got[2 * count :: 2] == -np.inf).all()


def test_nan_sorts_first_and_the_zeros_tie(on_tiles):
    values = np.array([0.0, 1, np.nan, -0.0, np.inf, 0.0, -np.nan, -1], np.float32)
    got = on_tiles(lambda dst, src: T.tile.topk(dst, src, 8, 8), np.zeros(16, np.float32), values)
    assert got[1::2].tolist() == [2, 6, 4, 1, 0, 3, 5, 7]


@pytest.mark.parametrize(("runs", "dtype"), [(1, "float32"), (5, "float16"), (260, "float32")])
def test_sort32(in_ub, random, runs, dtype):
    values, tags = with_ties(random, (runs, 32), dtype), np.arange(runs * 32, dtype=np.uint32).reshape(-1, 32) * 77777
    got = in_ub(T.tile.sort32, np.ones(runs * 256 // values.itemsize, dtype), values, tags)
    words, order = got.view(np.uint32).reshape(runs, 32, 2), ranking(values)
    assert_array_equal(words[..., 0], np.take_along_axis(values, order, 1).view(f"u{values.itemsize}"))
    assert_array_equal(words[..., 1], np.take_along_axis(tags, order, 1))


@pytest.mark.parametrize("lengths", [(32, 32), (5, 64, 1), (40, 8, 16, 100), (5000, 300, 4200)], ids=str)
def test_merge_sort(in_ub, random, lengths):
    lists = [np.stack([-np.sort(-with_ties(random, n)), random(n)], axis=1) for n in lengths]
    lists[0][0, 1] = np.uint32(0xFFC00123).view(np.float32)
    joined = np.concatenate(lists)
    got = in_ub(T.tile.merge_sort, np.zeros_like(joined), *lists)
    assert_array_equal(got.view(np.uint32), joined[ranking(joined[:, 0])].view(np.uint32))


def test_a_sort_keeps_the_pairs_that_fit(on_tiles, random):
    values = random(64)
    got = on_tiles(lambda dst, src: T.tile.sort(dst, src, 64), np.zeros(20, np.float32), values)
    assert_array_equal(got, pairs_of(values, 10))


def test_a_merge_of_run_time_lengths(on_tiles, random):
    a, b = (np.stack([-np.sort(random(50)), random(50)], axis=1) for _ in range(2))
    lengths, before = np.array([13, 41] * 4, np.int32), np.ones((60, 2), np.float32)
    got = on_tiles(lambda d, a, b, n: T.tile.merge_sort(d, a[: n[0], :], b[: n[1], :]), before, a, b, lengths)
    joined = np.concatenate([a[:13], b[:41]])
    assert_array_equal(got, [*joined[ranking(joined[:, 0])], *before[54:]])


def test_a_merge_onto_its_own_source_keeps_what_fits(on_tiles, random):
    a, b = (np.stack([-np.sort(random(12)), random(12)], axis=1) for _ in range(2))
    joined = np.concatenate([a, b[1:]])
    got = on_tiles(lambda a, b: T.tile.merge_sort(a, a, b[1:, :]), a, b)
    assert_array_equal(got, joined[ranking(joined[:, 0])[:12]])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_init_sort_buf(in_ub, dtype):
    before = np.arange(100, dtype=np.uint32)
    got = in_ub(lambda buffer: T.tile.init_sort_buf(buffer, 70, 0), before.view(dtype))
    assert got.view(np.uint32).tolist() == [0xFF800000, 0xFFFFFFFF] * 35 + list(range(70, 100))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ub: T.tile.topk(ub(8), ub(64), 0, 64), "K must be at least 1"),
        (lambda ub: T.tile.sort(ub(1), ub(64), 64), "room for a pair"),
        (lambda ub: T.tile.sort(ub(64, "int32"), ub(32, "int32"), 32), "src must be float16 or float32"),
        (lambda ub: T.tile.sort32(ub(96), ub(48), ub(48, "uint32")), "runs of 32"),
        (lambda ub: T.tile.sort32(ub(32), ub(32), ub(32, "uint32")), "8 bytes of dst"),
        (lambda ub: T.tile.merge_sort(ub(32), ub(15), ub(16)), "is odd"),
    ],
)
def test_refusals(in_kernel, refused, call, message):
    with refused(message):
        in_kernel(lambda G: call(lambda size, dtype="float32": T.alloc_ub(size, dtype)))
