"""`T.reduce_*` in the Ascend dialect, inside kernels and outside."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilelang.language as T
from tilelang.tvm import TVMError, tir

REDUCTIONS = [(T.reduce_sum, np.add), (T.reduce_max, np.maximum), (T.reduce_min, np.minimum)]


@pytest.mark.parametrize(("reduce", "reference"), REDUCTIONS, ids=["sum", "max", "min"])
def test_each_axis_slot_and_option(on_tiles, random, reduce, reference):
    def reductions(out, matrix, slots, row):
        return [
            reduce(matrix, out[0, :8]),
            reduce(matrix, out[1, :], 0),
            reduce(matrix, out[2, :8], 1, False),
            reduce(matrix, out[3, :5], -1, [5, 20]),
            reduce(matrix, out[4, :], dim=-2, real_shape=(3, 0), clear=False),
            reduce(slots[1, :, :], out[5, :], dim=0),
            reduce(row, out[6, :1], dim=0),
        ]

    before, matrix, slots, row = random((7, 24)), random((8, 24)), random((2, 8, 24)), random(200)
    expected = [
        reference.reduce(matrix, 1),
        reference.reduce(matrix, 0),
        reference(before[2, :8], reference.reduce(matrix, 1)),
        reference.reduce(matrix[:5, :20], 1),
        reference(before[4], reference.reduce(matrix[:3], 0)),
        reference.reduce(slots[1], 0),
        reference.reduce(row, keepdims=True),
    ]
    for result, wanted in zip(on_tiles(reductions, before, matrix, slots, row), expected, strict=True):
        assert_allclose(result[: len(wanted)], wanted, atol=1e-5)


def test_float16_sums_down_columns(on_tiles):
    columns = np.tile(np.arange(64, dtype=np.float16), (32, 1))
    result = on_tiles(lambda out, tile: T.reduce_sum(tile, out, dim=0), np.zeros((1, 64), np.float16), columns)
    assert_array_equal(result[0], np.arange(64) * 32)


@pytest.mark.parametrize(
    ("source", "out", "args"),
    [
        ((8,), (1,), (0,)),
        ((4, 8), (4, 1), ()),
        ((4, 8), (1, 8), (-2,)),
        ((4, 8), (8,), (-1, [4, 4], False)),
        ((4, 8), (1, 8), (-1, True, (2, 0))),
    ],
)
def test_outside_a_kernel_a_reduction_is_a_call(source, out, args):
    call = T.reduce_max(tir.decl_buffer(source, "float32"), tir.decl_buffer(out, "float32"), *args)
    assert isinstance(call, tir.Call)
    assert call.op.same_as(tir.op.Op.get("tl.ascend_reduce"))
    assert not call.op.same_as(tir.op.Op.get("tl.ascend_copy"))


@pytest.mark.parametrize(
    ("source", "out", "args", "keywords", "kind", "message"),
    [
        ((4, 8), (4,), (2,), {}, ValueError, "dim must be from -2 to 1"),
        ((8,), (1,), (1,), {}, ValueError, "dim must be from -1 to 0"),
        ((1, 4, 8), (4,), (2,), {}, ValueError, "dim must be from -2 to 1"),
        ((1, 1, 4, 8), (4,), (), {}, ValueError, "a reduction takes"),
        ((4, 8), (8,), (), {}, ValueError, r"gives \(4,\), but the output shape is \(8,\)"),
        ((4, 8), (1, 4), (), {}, ValueError, "output shape"),
        ((4, 8), (4,), (), {"real_shape": [4, 9]}, ValueError, "not within"),
        ((4, 8), (4,), (), {"real_shape": [-1, 8]}, ValueError, "not within"),
        ((4, 8), (4,), (), {"real_shape": [4]}, ValueError, "two entries"),
        ((4, 8), (4,), (-1, True), {"clear": True}, TypeError, "clear is given more than once"),
        ((4, 8), (4,), (-1, [4, 4], [4, 4]), {}, TypeError, "real_shape is given more than once"),
        ((4, 8), (4,), (-1, 1), {}, TypeError, "expected a bool"),
    ],
)
def test_outside_a_kernel_arguments_are_checked(source, out, args, keywords, kind, message):
    with pytest.raises(kind, match=message) as caught:
        T.reduce_sum(tir.decl_buffer(source, "float32"), tir.decl_buffer(out, "float32"), *args, **keywords)
    assert isinstance(caught.value, TVMError)
