"""mmad and ordered_matmul add in float32, in order of k."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from backend_sim.kernels import ordered_matmul, panels
from backend_sim.kernels.frame import KERNELS, Frame
from backend_sim.kernels.library import compile_function
from isa_spec.dtypes import DType
from isa_spec.instructions import OPCODES
from isa_spec.machine import Arch

MMAD = OPCODES["mmad"]


def halves(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float16)


def in_order(a, b):
    """Exact for 16-bit inputs, whose products need no rounding."""
    a, b = a.astype(np.float32), b.astype(np.float32)
    total = np.zeros(np.matmul(a, b).shape, np.float32)
    for k in range(a.shape[-1]):
        total += a[..., :, k, None] * b[..., None, k, :]
    return total


def as_zn(matrix):
    """Padded with ones, which a product must ignore."""
    c0 = 32 // matrix.itemsize
    rows, columns = matrix.shape
    padded = np.ones((rows + -rows % 16, columns + -columns % c0), matrix.dtype)
    padded[:rows, :columns] = matrix
    return np.ascontiguousarray(padded.reshape(len(padded), -1, c0).swapaxes(0, 1)).view(np.uint8).ravel()


@pytest.fixture
def mmad_chain(execution):
    def multiply(a, b, dtype, k_step, address=None):
        (m, k), n = a.shape, b.shape[1]
        c = np.full((-(-n // 16), m + -m % 16, 16), 7, np.float32 if dtype.is_float else np.int32)
        for first in range(0, k, k_step):
            left, right = a[:, first : first + k_step], b[first : first + k_step]
            run = execution(MMAD, (dtype,), Arch.A5, {"m": m, "n": n, "k": len(right), "init": int(first == 0)})
            assert run.run_native({"c": c, "a": as_zn(left), "b": as_zn(right.T)}, address)
        return c.swapaxes(0, 1).reshape(c.shape[1], -1)[:m, :n]

    return multiply


@pytest.mark.parametrize("k_step", [200, 64, 7])
def test_mmad_adds_in_order_however_k_is_split(mmad_chain, k_step):
    a, b = halves(0, 37, 200), halves(1, 200, 45)
    assert np.array_equal(mmad_chain(a, b, DType.F16, k_step), in_order(a, b))


@pytest.mark.parametrize("rows", [4, 16])
def test_the_register_tile_of_every_host_gives_the_same_bits(mmad_chain, monkeypatch, rows):
    monkeypatch.setattr(panels, "_rows_in_registers", lambda: rows)
    emit = KERNELS["mmad"].emit
    address = compile_function(f"mmad_by_{rows}", lambda code: Frame(code, MMAD, (DType.F16,), Arch.A5).write(emit))
    a, b = halves(2, 27, 50), halves(3, 50, 19)
    assert np.array_equal(mmad_chain(a, b, DType.F16, 32, address), in_order(a, b))


@pytest.mark.parametrize("dtype", [DType.E4M3, DType.E5M2, DType.F16, DType.BF16])
def test_mmad_reads_special_and_subnormal_inputs(mmad_chain, dtype):
    top_bytes = np.arange(256, dtype=dtype.raw.numpy) << dtype.bits - 8
    a = np.concatenate([top_bytes, top_bytes | 0x80, top_bytes | 1]).view(dtype.numpy)[:, None]
    product = mmad_chain(a, np.ones((1, 1), dtype.numpy), dtype, 1)
    assert np.array_equal(product, a.astype(np.float32), equal_nan=True)


def test_int8_sums_stay_exact_beyond_what_a_float32_holds(mmad_chain):
    rng = np.random.default_rng(4)
    a, b = rng.integers(-128, -120, (16, 4095), np.int8), rng.integers(-128, -120, (4095, 16), np.int8)
    assert np.array_equal(mmad_chain(a, b, DType.I8, 4095), a.astype(np.int64) @ b.astype(np.int64))


def test_threads_may_share_a_kernel(mmad_chain):
    pairs = [(halves(seed, 128, 128), halves(seed + 100, 128, 128)) for seed in range(16)]
    with ThreadPoolExecutor(4) as threads:
        products = list(threads.map(lambda pair: mmad_chain(*pair, DType.F16, 128), pairs))
    assert all(np.array_equal(product, in_order(*pair)) for product, pair in zip(products, pairs, strict=True))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 1), (1, 1)),
        ((17, 33), (33, 5)),
        ((270, 530), (530, 150)),
        ((3, 1, 20, 9), (2, 9, 18)),
        ((4, 0), (0, 3)),
        ((0, 4), (4, 3)),
        ((0, 2, 4), (4, 3)),
    ],
)
def test_ordered_matmul_adds_in_order(left, right):
    a, b = halves(5, *left).astype(np.float32), halves(6, *right).astype(np.float32)
    assert np.array_equal(ordered_matmul(a, b), in_order(a, b))


def test_ordered_matmul_takes_views_and_vectors():
    a, v = halves(7, 40, 30).astype(np.float32), halves(8, 40).astype(np.float32)
    assert np.array_equal(ordered_matmul(a.T[::2], a[::-1]), in_order(a.T[::2], a[::-1]))
    assert np.array_equal(ordered_matmul(v, a), in_order(v[None], a)[0])
    assert np.array_equal(ordered_matmul(a.T, v), in_order(a.T, v[:, None])[:, 0])
    assert ordered_matmul(v, v).shape == ()


def test_ordered_matmul_is_numpy_when_native_code_is_off(monkeypatch):
    monkeypatch.setenv("TL_NATIVE", "0")
    a = halves(9, 64, 64).astype(np.float32)
    assert np.array_equal(ordered_matmul(a, a), a @ a)


def test_ordered_matmul_refuses_other_types_and_shapes():
    a = np.ones((2, 3), np.float32)
    with pytest.raises(TypeError, match="float64"):
        ordered_matmul(a, a.T.astype(np.float64))
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(2, 3\)"):
        ordered_matmul(a, a)
