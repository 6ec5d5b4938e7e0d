"""Gathers, picks and transposes, against NumPy's indexing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilelang.language as T

PATTERNS = {"P0101": (0, 2), "P1010": (1, 2), "P0001": (0, 4), "P0010": (1, 4), "P0100": (2, 4), "P1000": (3, 4)}


def indices(count, below):
    return np.random.default_rng(count).integers(0, below, count).astype(np.uint32)


@pytest.mark.parametrize(("count", "dtype"), [(128, "float16"), (37, "int32"), (17000, "int16"), (40, "int8")])
def test_gather(in_ub, random, count, dtype):
    table, at = random((6, 50), dtype), indices(count, 290)
    size = table.itemsize
    got = in_ub(lambda *tiles: T.tile.gather(*tiles, 10 * size), np.ones(count + 3, dtype), table, at * size)
    assert_array_equal(got, [*table.reshape(-1)[10 + at], 1, 1, 1])


def test_gather_between_slices_with_gaps(on_tiles, random):
    before, table, at = random((4, 16)), random((4, 24)), indices(21, 40)
    got = on_tiles(lambda d, s, o: T.tile.gather(d[:, 3:8], s[:, 1:11], o[1:], 0), before, table, at * 4)
    before[:, 3:8] = table[:, 1:11].reshape(-1)[at[1:]].reshape(4, 5)
    assert_array_equal(got, before)


def test_gather_in_place(on_tiles, random):
    values, backwards = random(512), np.arange(511, -1, -1, dtype=np.int32) * 4
    assert_array_equal(on_tiles(lambda x, o: T.tile.gather(x, x, o, 0), values, backwards), values[::-1])


@pytest.mark.parametrize(
    ("pattern", "size", "dtype"),
    [
        *((pattern, 131, "float32") for pattern in PATTERNS),
        ("P1010", 40000, "float16"),
        ("P1111", 64, "uint16"),
        ("P0010", 64, "int8"),
    ],
)
def test_gather_mask_by_pattern(on_tiles, random, pattern, size, dtype):
    values, (first, step) = random(size, dtype), PATTERNS.get(pattern, (0, 1))
    got = on_tiles(lambda dst, src: T.tile.gather_mask(dst, src, pattern), np.ones(size, dtype), values)
    kept = values[first::step]
    assert_array_equal(got, np.append(kept, np.ones(size - kept.size)))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_gather_mask_by_indices_leaves_them_unchanged(in_ub, random, dtype):
    values, at = random(200, dtype), indices(24, 200)
    got = in_ub(lambda *tiles: [T.tile.gather_mask(*tiles), T.tile.gather_mask(*tiles)], np.ones(24, dtype), values, at)
    assert_array_equal(got, values[at])


def test_undefined_elements_that_a_pattern_drops_are_harmless(on_tiles, random):
    def ranked_indices(dst, src):
        pairs = T.alloc_ub(128, "float32")
        return [T.tile.topk(pairs, src, 8, 40), T.tile.gather_mask(dst, pairs, "P1010")]

    values = random(64)
    assert_array_equal(on_tiles(ranked_indices, np.zeros(8, np.float32), values), np.argsort(-values[:40])[:8])


@pytest.mark.parametrize(
    ("rows", "cols", "dtype"),
    [(16, 16, "float16"), (32, 80, "int32"), (40, 24, "float32"), (7, 33, "int16"), (1, 9, "float32"), (8, 6, "int8")],
)
def test_transpose(in_ub, random, rows, cols, dtype):
    values = random((rows, cols), dtype)
    assert_array_equal(in_ub(T.tile.transpose, np.zeros((cols, rows), dtype), values), values.T)


def test_transpose_in_place(on_tiles, random):
    values = random((2, 48, 48), "float16")
    got = on_tiles(lambda x: T.tile.transpose(x[1, :, :], x[1, :, :]), values)
    assert_array_equal(got, [values[0], values[1].T])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ub: T.tile.gather(ub(8), ub(8), ub(8), 0), "src_offset must be uint32"),
        (lambda ub: T.tile.gather(ub(8), ub(8), ub(8, "uint32"), 2), "multiple of 4"),
        (lambda ub: T.tile.gather_mask(ub(8), ub(8), "P0110"), "src1Pattern must be one of"),
        (lambda ub: T.tile.gather_mask(ub(8), ub(8, "float16"), "P0101"), "one dtype"),
        (lambda ub: T.tile.transpose(ub((16, 32)), ub((16, 32))), r"dst must be \(32, 16\)"),
        (lambda ub: T.tile.transpose(ub(16), ub(16)), "must be a matrix"),
    ],
)
def test_refusals(in_kernel, refused, call, message):
    with refused(message):
        in_kernel(lambda G: call(lambda shape, dtype="float32": T.alloc_ub(shape, dtype)))
