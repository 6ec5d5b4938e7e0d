"""Each naive kernel with its twin, at a size that fills a chip or at one that is quick to run."""

from dataclasses import dataclass

import numpy as np

import tilelang
import tilelang.language as T
from benchmarks.optimiser import naive
from benchmarks.optimiser.pipelined import stream
from benchmarks.silicon.matmul import matmul
from benchmarks.silicon.vector import gelu_steps
from compiler.ir.nodes import Buffer


@dataclass(frozen=True)
class Pair:
    naive: T.PrimFunc
    twin: T.PrimFunc


@T.macro
def _add(y, x, second, scratch, slot):
    T.tile.add(y[slot, :, :], x[slot, :, :], second[slot, :, :])


@T.macro
def _gelu(y, x, second, scratch, slot):
    gelu_steps(y[slot, :, :], x[slot, :, :])


@T.macro
def _softmax(y, x, second, scratch, slot):
    naive.softmax_rows(y, x, scratch, slot)


NAMES = (
    "add, on one block",
    "add, on every core",
    "add, with tiles that fill UB",
    "gelu, a tile to a block",
    "softmax, on one block",
    "matmul, a tile to a block",
    "matmul, with tiles that fill L1",
    "matmul, with its own L0 loads",
    "matmul and gelu, taking turns",
    "matmul and gelu, a tile to a block",
)


def pair(name: str, cores: int, trips: int) -> Pair:
    """Each of `cores` blocks of the twin does about `trips` tiles."""
    rows, size = 16 * trips, (128 * cores, 256 * max(trips // 8, 2), 1024)

    def by_hand(gelu: bool = False) -> T.PrimFunc:
        out = "float32" if gelu else "float16"
        return matmul((128, size[1]), (128, 256, 64), (256, 256), unit_flag=True, out=out, gelu=gelu, size=size)

    match NAMES.index(name):
        case 0:
            return Pair(naive.add_in_a_loop(rows, 1024, 8, 1), stream(rows, 1024, 8, 1, "float16", _add, 2))
        case 1:
            rows *= cores
            return Pair(naive.add_in_a_loop(rows, 1024, 8, cores), stream(rows, 1024, 8, cores, "float16", _add, 2))
        case 2:
            rows *= 4
            return Pair(naive.add_in_a_loop(rows, 1008, 32, 1), stream(rows, 1008, 16, 1, "float16", _add, 2))
        case 3:
            rows *= cores
            return Pair(naive.gelu_by_blocks(rows, 1024, 8), stream(rows, 1024, 8, cores, "float32", _gelu))
        case 4:
            return Pair(naive.softmax_in_a_loop(rows, 1024, 8, 1), stream(rows, 1024, 8, 1, "float32", _softmax))
        case 5:
            return Pair(naive.matmul_by_blocks(size, (128, 256, 256)), by_hand())
        case 6:
            return Pair(naive.matmul_by_blocks(size, (128, 256, 512)), by_hand())
        case 7:
            return Pair(naive.matmul_through_l0(size, (128, 256, 256), cores), by_hand())
        case 8:
            return Pair(naive.matmul_gelu(size, (128, 256, 256), cores), by_hand(gelu=True))
    return Pair(naive.matmul_gelu_by_blocks(size, (128, 256, 256)), by_hand(gelu=True))


def _expected(name: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if name.startswith("add"):
        return first + second
    if name.startswith("softmax"):
        return np.exp(first) / np.exp(first).sum(1, keepdims=True)
    x = first @ second.T if name.startswith("matmul") else first
    return x / (1 + np.exp(-1.595769 * (x + 0.044715 * x**3))) if "gelu" in name else x


def check(name: str, platform: str) -> None:
    """Run a pair at a small size with every hazard an error, the naive one at level 2, and compare with NumPy."""
    both = pair(name, cores=2, trips=4)
    for function, opt_level in ((both.naive, 2), (both.twin, 1)):
        rng, params = np.random.default_rng(0), function.kernel.params
        tensors = [(rng.integers(-2, 3, p.dims) / 8).astype(p.dtype.numpy) for p in params if isinstance(p, Buffer)]
        expected = _expected(name, *(each.astype(np.float64) for each in tensors[:2]))
        tilelang.compile(function, platform=platform, opt_level=opt_level, checks="error")(*tensors)
        np.testing.assert_allclose(tensors[-1], expected, rtol=1e-3, atol=1e-6, err_msg=name)
