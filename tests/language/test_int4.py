"""Conversions of int4 elements, two to a byte with the low nibble first."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilelang.language as T
from compiler.errors import CompileError


def packed(values):
    nibbles = values.astype(np.int8).view(np.uint8) & 15
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4


def nibbles(shape):
    return np.random.default_rng(4).integers(-8, 8, shape)


@pytest.mark.parametrize(("count", "dtype"), [(256, "float16"), (77, "float16"), (20000, "float32"), (64, "int8")])
def test_unpacking_through_reinterpretcast(in_ub, count, dtype):
    values = nibbles(count + count % 2)

    def dequantise(dst, src):
        quantised = T.alloc_ub(values.size, "int4")
        T.reinterpretcast(quantised, src, "int4b_t")
        return T.tile.cast(dst, quantised, "CAST_NONE", count)

    got = in_ub(dequantise, np.full(count + 5, 99, dtype), packed(values))
    assert_array_equal(got, [*values[:count], *[99] * 5])


def test_unpacking_columns_that_are_not_aligned(on_tiles):
    values = nibbles((3, 64))
    got = on_tiles(
        lambda d, s: T.copy(T.view(s, (3, 64), "int4")[:, 6:22], d), np.zeros((3, 16), "float16"), packed(values)
    )
    assert_array_equal(got, values[:, 6:22])


@pytest.mark.parametrize(
    ("mode", "rounded", "dtype"),
    [("CAST_RINT", np.rint, "float16"), ("CAST_FLOOR", np.floor, "float16"), ("CAST_CEIL", np.ceil, "float32")],
)
def test_packing_rounds_once_and_saturates(in_ub, random, mode, rounded, dtype):
    values = (random(200) * 6).astype(dtype)
    values[:4] = 2.5, -3.5, 1.00001, np.inf
    got = in_ub(lambda d, s: T.tile.cast(T.view(d, 256, "int4"), s, mode, 200), np.ones(128, np.uint8), values)
    assert_array_equal(got, [*packed(rounded(values).clip(-8, 7)), *[1] * 28])


@pytest.mark.parametrize("run", ["compiled"], indirect=True)
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda q, s: T.tile.add(q, q, q), "only be copied, filled and converted"),
        (lambda q, s: T.tile.cast(q, s, "CAST_RINT", 7), "whole bytes"),
        (lambda q, s: T.tile.cast(s, q[1:9], "CAST_NONE", 8), "start on a whole byte"),
    ],
)
def test_refusals(on_tiles, call, message):
    with pytest.raises(CompileError, match=message):
        on_tiles(lambda d, s: call(T.view(d, 64, "int4"), s), np.ones(32, np.uint8), np.ones(64, np.float16))
