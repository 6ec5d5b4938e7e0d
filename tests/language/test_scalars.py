"""Scalar operators and functions, on values that are read from memory."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilelang.language as T


@pytest.fixture
def computed(run):
    """Each function's value on each pair of elements, as a dict of arrays."""

    def computed(functions, x, y, dtype):
        @T.macro
        def store(Out, row, i, value):
            Out[row, i] = value

        @T.prim_func
        def main(
            X: T.Tensor(x.shape, x.dtype), Y: T.Tensor(y.shape, y.dtype), Out: T.Tensor((len(functions), len(x)), dtype)
        ):
            with T.Kernel(1, is_npu=True) as (cid, vid):
                for i in range(len(x)):
                    a, b = X[i], Y[i]
                    [store(Out, row, i, function(a, b)) for row, function in enumerate(functions.values())]

        return dict(zip(functions, run(main, x, y), strict=True))

    return computed


def same(function):
    return function, function


INTEGER = {
    "arithmetic": same(lambda a, b: -a * 3 + (2 - b) + abs(a) + a**2),
    "floor division": same(lambda a, b: a // b),
    "floor modulus": same(lambda a, b: a % b),
    "by constants": same(lambda a, b: a // 4 * 100 + a % 4 + 50 // b),
    "bits": same(lambda a, b: (a & b) + (a | 9) * 7 + (a ^ b) * 3 + ~a + (a << 3) + (a >> 1)),
    "comparisons": same(
        lambda a, b: (a < b) + (a <= 7) * 2 + (a > b) * 4 + (0 >= a) * 8 + (a == 7) * 16 + (a != b) * 32
    ),
    "floordiv": (T.floordiv, lambda a, b: a // b),
    "floormod": (T.floormod, lambda a, b: a % b),
    "truncdiv": (T.truncdiv, lambda a, b: int(a / b)),
    "truncmod": (T.truncmod, lambda a, b: int(math.fmod(a, b))),
    "ceildiv": (lambda a, b: T.ceildiv(a, 4), lambda a, b: math.ceil(a / 4)),
    "min": (T.min, min),
    "max": (T.max, max),
    "clamp": (lambda a, b: T.clamp(a, -3, 5), lambda a, b: min(max(a, -3), 5)),
    "abs": (lambda a, b: T.abs(a), lambda a, b: abs(a)),
    "shifts": (lambda a, b: T.shift_left(a, 2) + T.shift_right(b, 1), lambda a, b: a * 4 + b // 2),
    "popcount": (lambda a, b: T.popcount(a), lambda a, b: (a % 2**32).bit_count()),
    "logic": (lambda a, b: T.Or(T.And(a > 0, b > 0), T.Not(a)), lambda a, b: (a > 0 and b > 0) or not a),
    "Select": (lambda a, b: T.Select(a > b, a, 1), lambda a, b: a if a > b else 1),
    "narrowing": (lambda a, b: T.int8(a * 40), lambda a, b: (a * 40 + 128) % 256 - 128),
    "wrapping": (lambda a, b: a * 2**30 >> 30, lambda a, b: (a + 2) % 4 - 2),
    "widening": (lambda a, b: T.int64(a) * 2**30 >> 30, lambda a, b: a),
    "a literal that does not fit": (lambda a, b: T.int8(a) < 200, lambda a, b: 1),
    "truncation": (lambda a, b: T.cast(a * 0.75, "int32"), lambda a, b: int(a * 0.75)),
    "Cast": (lambda a, b: T.Cast("uint8", a), lambda a, b: a % 256),
    "limits": (lambda a, b: T.min_value("int16") + T.max_value("uint8").astype("int32"), lambda a, b: 255 - 32768),
}


def test_integer_operations_mean_what_they_do_in_python(computed):
    x, y = np.int32([-7, 7, 0, 9, -8, 7]), np.int32([4, -4, 3, 2, -3, 7])
    results = computed({name: pair[0] for name, pair in INTEGER.items()}, x, y, "int32")
    for name, (_, reference) in INTEGER.items():
        assert_array_equal(results[name], list(map(reference, x.tolist(), y.tolist())), name)


UNARY = ["exp", "exp2", "log", "log2", "log1p", "sqrt", "sin", "cos", "tanh", "floor", "ceil", "round", "trunc"]
FLOAT = {
    **{name: (lambda a, b, f=name: getattr(T, f)(a), lambda a, b, f=name: getattr(np, f)(a)) for name in UNARY},
    "arithmetic": same(lambda a, b: (a - b) / (a + 1) * -b + 1 / a + a**0.5 + 2**b),
    "floor division": same(lambda a, b: a // b + a % b),
    "rsqrt": (lambda a, b: T.rsqrt(a), lambda a, b: a**-0.5),
    "sigmoid": (lambda a, b: T.sigmoid(b), lambda a, b: 1 / (1 + np.exp(-b))),
    "erf": (lambda a, b: T.erf(b), lambda a, b: list(map(math.erf, b))),
    "pow": (T.pow, np.power),
    "infinity": (lambda a, b: T.max(-T.infinity("float32"), b), lambda a, b: b),
    "isinf": (lambda a, b: T.isinf(1 / (a - 2.5)), lambda a, b: a == 2.5),
    "isnan": (lambda a, b: T.isnan(T.sqrt(b)), lambda a, b: b < 0),
    "float16 rounds each step": (lambda a, b: T.float16(a) + 2048 - 2048, lambda a, b: np.float16(a) + 2048 - 2048),
    "mixed floats widen": (lambda a, b: T.float16(2048) + a, lambda a, b: 2048 + a),
    "reinterpret": (lambda a, b: T.reinterpret("float32", T.reinterpret("int32", b) & 0x7FFFFFFF), lambda a, b: abs(b)),
    "limits": (lambda a, b: T.min_value("float16"), lambda a, b: -65504),
}


def test_float_operations_match_numpy(computed):
    x, y = np.float32([0.5, 2.5, 3.25, 1.5]), np.float32([-1.25, 2, 0.75, -3])
    results = computed({name: pair[0] for name, pair in FLOAT.items()}, x, y, "float32")
    for name, (_, reference) in FLOAT.items():
        assert_allclose(results[name], reference(x, y), rtol=1e-5, err_msg=name)


def test_python_builtins_take_run_time_values(run):
    @T.prim_func
    def main(n: T.int32, x: T.float32, Out: T.Tensor((5,))):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            three = 3
            Out[0], Out[1], Out[2] = min(n, 9, 4), max(n, x), float(n) / 2
            Out[3], Out[4] = int(x), three.astype("float32") / n

    assert_array_equal(run(main, 6, -2.75), [4, 6, 3, -2, 0.5])


@pytest.mark.parametrize(
    ("dtype", "given", "held"),
    [
        (T.bfloat16, 263, 264),
        (T.e4m3_float8, 19, 20),
        (T.e5m2_float8, 19, 20),
        (T.int4, 9, -7),
        (T.uint16, -1, 2**16 - 1),
        (T.uint64, -1, 2**64 - 1),
    ],
)
def test_a_typed_constant_is_rounded_or_wrapped(dtype, given, held):
    assert (dtype(given).dtype, dtype(given).value) == (dtype, held)


def test_sizes_worked_out_on_the_host_are_ints_with_a_value():
    tiles = T.ceildiv(100, 32)
    assert [tiles, T.min(tiles, 3), T.max(tiles, 3)] == [4, 3, 4]
    assert [tiles.value, (tiles * 2).value, T.min(tiles, 3).value] == [4, 8, 3]
    assert np.zeros(tiles).shape == (4,)


def test_symbols_serve_as_keys():
    n = T.symbolic("n")
    assert {(n, 1): "found"}[T.symbolic("n"), 1] == "found"
    assert n != T.symbolic("m") and n != 1 and n != "n"
