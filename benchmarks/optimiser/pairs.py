"""Each naive kernel with its twin, at a size that fills a chip or at one that is quick to run."""

from dataclasses import dataclass

import tilelang.language as T
from benchmarks.optimiser import naive
from benchmarks.optimiser.pipelined import stream
from benchmarks.silicon.matmul import matmul
from benchmarks.silicon.vector import gelu_steps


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
    """Each of `cores` blocks of the twin does about `trips` tiles. A product's last parameter is its result."""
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
            return Pair(naive.add_in_a_loop(rows, 1024, 32, 1), stream(rows, 1024, 16, 1, "float16", _add, 2))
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
