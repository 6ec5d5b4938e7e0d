"""Functions that the vector unit builds from polynomials, against float64."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilelang
import tilelang.language as T

SIZE = 8192
SPECIAL = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1], np.float32)
REFERENCES = {name: getattr(np, name) for name in ("sin", "cos", "tanh", "exp2", "log2", "log1p")}
REFERENCES["erf"] = np.vectorize(math.erf)


@tilelang.jit(out_idx=[-1], pass_configs={"tl.ascend_auto_sync": True}, checks="error")
def element_wise(function, dtype="float32"):
    @T.prim_func
    def main(X: T.Tensor(SIZE, dtype), Y: T.Tensor(SIZE, dtype), Out: T.Tensor(SIZE, dtype)):
        with T.Kernel(1, threads=1, is_npu=True):
            x, y = T.alloc_ub(SIZE, dtype), T.alloc_ub(SIZE, dtype)
            T.copy(X, x)
            T.copy(Y, y)
            for i in T.Parallel(SIZE):
                x[i] = function(x[i], y[i]) if callable(function) else getattr(T, function)(x[i])
            T.copy(x, Out)

    return main


def computed(function, x, y=0, dtype="float32"):
    kernel = element_wise(function, dtype)
    assert "fcall" not in kernel.get_kernel_source() and "fpow" not in kernel.get_kernel_source()
    return kernel(*(np.resize(np.asarray(each, dtype), SIZE) for each in (x, y)))[: np.size(x)]


def exactly(reference, *arguments):
    with np.errstate(all="ignore"):
        return reference(*(np.asarray(each, np.float32).astype(np.float64) for each in arguments))


def assert_within(ulps, got, exact):
    with np.errstate(over="ignore"):
        nearest = exact.astype(got.dtype)
    ordinary = np.isfinite(nearest) & (exact != 0)
    assert_array_equal(got[~ordinary], nearest[~ordinary])
    assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))
    assert (abs(got[ordinary] - exact[ordinary]) / np.spacing(abs(nearest[ordinary]))).max(initial=0) <= ulps


def spread(seed, least, greatest):
    """Both signs, with magnitudes spread evenly over their exponents."""
    rng = np.random.default_rng(seed)
    return (2 ** rng.uniform(least, greatest, SIZE) * rng.choice([-1, 1], SIZE)).astype(np.float32)


@pytest.mark.parametrize("name", ["tanh", "erf", "exp2", "log2", "log1p"])
def test_within_three_ulps_everywhere(name):
    for x in (SPECIAL, spread(1, -149, 127.9), spread(2, -6, 7.3), 1 + spread(3, -24, -1), spread(4, -24, -1) - 1):
        assert_within(3, computed(name, x), exactly(REFERENCES[name], x))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine(name):
    for x in (SPECIAL, spread(1, -149, 0), spread(2, -1, 3)):
        assert_within(3, computed(name, x), exactly(REFERENCES[name], x))
    for x in (spread(3, 0, 24), spread(4, 22, 24), np.arange(SIZE) * np.pi / 2):
        assert abs(computed(name, x) - exactly(REFERENCES[name], x)).max() < 2e-7
    assert abs(computed(name, spread(5, 24, 127.9))).max() <= 1
    assert computed("cos", [0]) == 1


def test_powers_of_two_are_exact():
    exponents = np.arange(-149, 128)
    assert_array_equal(computed("exp2", exponents), 2.0**exponents)
    assert_array_equal(computed("log2", 2.0**exponents), exponents)


def test_pow_keeps_its_accuracy_up_to_overflow():
    for x in (abs(spread(1, -149, 127.9)), abs(spread(2, -1, 1)), 1 + spread(3, -23, -2)):
        y = (spread(4, 3, 7.3) / np.log2(x.astype(np.float64))).astype(np.float32)
        assert_within(6, computed(T.pow, x, y), exactly(np.power, x, y))


def test_pow_follows_c_at_the_edges():
    values = [*SPECIAL, 2, -2, 3, -3, 0.5, -0.5, 2.5, -7, 1e-40, 2**24 - 1, -(2**31), 2**31, 3e38, -3e38, -1 - 2**-23]
    x, y = (grid.reshape(-1) for grid in np.meshgrid(values, values))
    assert_within(6, computed(T.pow, x, y), exactly(np.power, x, y))


@pytest.mark.parametrize(
    "power", [lambda f, x: f(x, 3), lambda f, x: f(x, -1.5), lambda f, x: f(10000.0, x)], ids=["3", "-1.5", "base"]
)
def test_pow_with_a_scalar(power):
    x = np.append(SPECIAL, spread(1, -5, 3)[:999])
    assert_within(6, computed(lambda x, y: power(T.pow, x), x), exactly(lambda x: power(np.power, x), x))


def test_pow_needs_little_scratch(on_tiles, random):
    x, y = abs(random(23800)), random(23800)
    assert_within(6, on_tiles(lambda x, y: T.tile.pow(x, x, y), x, y), exactly(np.power, x, y))


def test_float16_is_computed_in_float32():
    x = spread(1, -10, 15).astype(np.float16)
    assert_within(0.51, computed("sin", x, dtype="float16"), exactly(np.sin, x))
