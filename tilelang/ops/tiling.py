"""How a matrix product is cut into tiles and shared among cores, and a rough model that ranks the ways."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from statistics import fmean

from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import BLOCK, FRACTAL_ROWS, Memory
from isa_spec.platform import Platform
from tilelang.errors import ArgumentError

DATA_PARALLEL, SPLIT_K, STREAM_K = SCHEDULES = ("data-parallel", "split-k", "stream-k")
_SIDES = (16, 32, 48, 64, 96, 128, 160, 192, 256, 384, 512)
_REQUEST = 512  # bytes of a row that GM serves at once
_L1_RESERVED = 256  # by TileLang-Ascend
_ACCUMULATOR = 4
_CYCLES_PER_BLOCK = 100


@dataclass(frozen=True)
class Product:
    """`batch` products of (M, K) by (K, N)."""

    M: int
    N: int
    K: int
    dtype: DType
    out_dtype: DType
    transpose_A: bool = False
    transpose_B: bool = False
    batch: int = 1

    @property
    def k_unit(self) -> int:
        """The least depth that L1 and L0 can slice, whichever way an operand is stored."""
        return max(FRACTAL_ROWS, BLOCK // self.dtype.size)


@dataclass(frozen=True)
class Tiling:
    """Tiles of `block_M` by `block_N`, whose operands reach L1 `block_K` deep and L0 `step_K` deep."""

    product: Product
    block_M: int
    block_N: int
    block_K: int
    step_K: int
    schedule: str
    splits: int
    chip: Platform

    @property
    def down(self) -> int:
        return ceil_div(self.product.M, self.block_M)

    @property
    def across(self) -> int:
        return ceil_div(self.product.N, self.block_N)

    @property
    def tiles(self) -> int:
        return self.product.batch * self.down * self.across

    @property
    def k_blocks(self) -> int:
        return ceil_div(self.product.K, self.block_K)

    @property
    def shared_tiles(self) -> int:
        """The last tiles, which several cores multiply in pieces along K."""
        return {DATA_PARALLEL: 0, SPLIT_K: self.tiles, STREAM_K: self.tiles % self.chip.cube_cores}[self.schedule]

    @property
    def whole_tiles(self) -> int:
        return self.tiles - self.shared_tiles

    @property
    def pieces(self) -> int:
        """Even runs of the shared tiles' K blocks. One is never longer than a tile, so it meets two at most."""
        wanted = self.shared_tiles * self.splits if self.schedule == SPLIT_K else self.chip.cube_cores
        return min(wanted, self.shared_tiles * self.k_blocks)

    @property
    def cores(self) -> int:
        return min(max(self.whole_tiles, self.pieces), self.chip.cube_cores)

    @property
    def stores_whole_fractals(self) -> bool:
        """Whether the result's edges cut no fractal off a tile, as the unit flag needs."""
        edges = ((self.product.M, self.block_M), (self.product.N, self.block_N))
        return all(ceil_div(size, FRACTAL_ROWS) % ceil_div(block, FRACTAL_ROWS) == 0 for size, block in edges)

    def cycles(self) -> float:
        """Good enough to shortlist tilings; `kernel.estimate()` gives the time."""
        p, chip, size = self.product, self.chip, self.product.dtype.size
        rows, cols, depth = round_up(self.block_M, FRACTAL_ROWS), self.block_N, self.block_K
        per_cycle = 1e3 / chip.clock_mhz
        steps = depth / self.step_K
        multiply = rows * cols * depth * size / (FRACTAL_ROWS**2 * BLOCK) / chip.rate("mmad", p.dtype) + 8 * steps
        to_l0b = chip.rate("l1_to_l0" if p.transpose_B else "l1_to_l0_transpose", p.dtype, Memory.L0B)
        stage = depth * size * (rows / chip.rate("l1_to_l0") + cols / to_l0b) + 60 * steps
        loaded = (self.block_M + cols) * depth * size
        a = (depth, self.block_M, p.M) if p.transpose_A else (self.block_M, depth, p.K)
        b = (cols, depth, p.K) if p.transpose_B else (depth, cols, p.N)
        requests = sum(count * _requests(chip, run * size, pitch * size) for count, run, pitch in (a, b))
        # The share of the loads that are the first to touch their data.
        cold = (self.block_M / self.across + cols / self.down) / (self.block_M + cols)

        def mix(hit: float, miss: float) -> float:
            return hit + cold * (miss - hit)

        latency = chip.value("cost.gm_to_l1.latency") + chip.value("gm.hbm_latency")
        load = max(
            loaded * mix(1 / chip.rate("gm_to_l1"), 1 / chip.value("cost.gm_to_l1.miss_rate")),
            requests * mix(chip.value("cost.gm_to_l1.request"), chip.value("cost.gm_to_l1.miss_request")),
            loaded * self.cores / (chip.value("gm.l2_bandwidth") * per_cycle),
            loaded * cold * self.cores / (chip.value("gm.hbm_bandwidth") * per_cycle),
        )
        work = max(multiply, stage)
        in_turn = (work + load + latency) / 2  # two buffers hide only so much
        block = max(work + load / 10, load + work / 10, in_turn) + _CYCLES_PER_BLOCK
        store = rows * cols * p.out_dtype.size / chip.rate("l0c_to_gm")
        rounds = ceil_div(self.whole_tiles, self.cores)
        exposed = store / 4 if self.stores_whole_fractals else store
        total = rounds * (self.k_blocks * block + exposed) + load + latency + store / 2
        if self.pieces:
            length, tile = ceil_div(self.shared_tiles * self.k_blocks, self.pieces), rows * cols * _ACCUMULATOR
            total += ceil_div(self.pieces, self.cores) * (length * block + tile / chip.rate("l0c_to_gm")) + latency
            if not rounds:  # nothing hides the reduction
                total += 4 * chip.value("core.cross_latency") + 2 * latency + tile * self.pieces / self.cores / 100
        return total + self.cores * chip.value("launch.per_core") * chip.clock_mhz


@cache
def _requests(chip: Platform, run: int, pitch: int) -> float:
    """GM's charge for one row of a tile, in plain requests. Tiles start at multiples of `run` in rows of `pitch`."""
    sector, request, narrow = (int(chip.value(f"gm.{key}")) for key in ("sector", "request", "misaligned_request"))
    if run >= pitch and pitch % BLOCK == 0:  # rows that abut are one burst
        return pitch / request
    run, dearer = min(run, pitch), 1 + chip.value("gm.misaligned_cost") / chip.value("cost.gm_to_l1.request")
    starts = range(0, request, math.gcd(run, pitch, request))
    return fmean(
        ceil_div(start % narrow + run, narrow) * dearer if start % sector else ceil_div(start + run, request)
        for start in starts
    )


def tilings(
    p: Product,
    chip: Platform,
    schedule: str,
    block_M: int | None = None,
    block_N: int | None = None,
    block_K: int | None = None,
    splits: int | None = None,
) -> list[Tiling]:
    """Those that fit the chip and keep what is given, the most promising first."""
    heights = [min(block_M, p.M)] if block_M else _sides(p.M, FRACTAL_ROWS, p.M)
    widest = round_up(p.N, p.k_unit)
    widths = [min(block_N, widest)] if block_N else _sides(p.N, p.k_unit, widest)
    found = [
        Tiling(p, rows, cols, depth, step, schedule, count, chip)
        for rows, cols in product(heights, widths)
        if round_up(rows, FRACTAL_ROWS) * cols * _ACCUMULATOR <= chip.capacity[Memory.L0C]
        for depth, step in _depths(p, chip, rows, cols, block_K)
        for count in ([splits or 1] if splits or schedule != SPLIT_K else _splits(p, chip, rows, cols))
    ]
    if not found:
        asked = {"block_M": block_M, "block_N": block_N, "block_K": block_K}
        given = ", ".join(f"{name}={size}" for name, size in asked.items() if size) or "any size"
        room = ", ".join(f"{m.upper()} {chip.capacity[m] // 1024} KB" for m in (Memory.L1, Memory.L0A, Memory.L0C))
        raise ArgumentError(f"tiles of {given} do not fit {chip.name} ({room}), with two of each operand in flight")
    return sorted(found, key=Tiling.cycles)


def _sides(size: int, unit: int, most: int) -> list[int]:
    """Round sides, and the least that cut `size` into as many tiles."""
    round_sides = [side for side in _SIDES if side % unit == 0]
    even = [round_up(ceil_div(size, ceil_div(size, side)), unit) for side in round_sides]
    return sorted({min(side, most) for side in (*round_sides, *even)}, reverse=True)


def _depths(p: Product, chip: Platform, rows: int, cols: int, block_K: int | None) -> Iterator[tuple[int, int]]:
    size, unit = p.dtype.size, p.k_unit
    rows, whole = round_up(rows, unit), round_up(p.K, unit)
    in_l0 = min(chip.capacity[Memory.L0A] // rows, chip.capacity[Memory.L0B] // cols) // (2 * size)
    in_l1 = (chip.capacity[Memory.L1] - _L1_RESERVED) // (2 * (rows + cols) * size)
    depths = [block_K] if block_K else [int(_REQUEST * factor) // size for factor in (1, 2, 0.75, 0.5, 0.25)]
    for depth in dict.fromkeys(min(depth, whole) for depth in depths):
        steps = [step for step in range(unit, min(in_l0, depth) + 1, unit) if depth % step == 0]
        if steps and depth <= in_l1:
            yield depth, steps[-1]


def _splits(p: Product, chip: Platform, rows: int, cols: int) -> list[int]:
    """Counts that fill one round of the cores, or a few rounds evenly."""
    tiles = p.batch * ceil_div(p.M, rows) * ceil_div(p.N, cols)
    return sorted({max(math.floor(rounds * chip.cube_cores / tiles), 2) for rounds in (1, 2, 3)})
