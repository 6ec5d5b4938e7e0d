"""How a convolution is cut into tiles, and what stays in L1 meanwhile. A rough model of time ranks the ways."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div, round_up
from isa_spec.instructions.img2col import LONGEST_SIDE
from isa_spec.machine import BLOCK, FRACTAL, FRACTAL_ROWS, Memory
from isa_spec.platform import Platform
from tilelang.ops.layouts import Filters
from tilelang.ops.windows import Slide

WEIGHT, INPUT, OUTPUT, ROW = DATAFLOWS = ("weight", "input", "output", "row")
_PIXELS = (16, 32, 64, 96, 128, 192, 256, 384, 512)
_WIDEST = 256
_CHUNK_BYTES = 48 << 10  # of one step's loads: long enough for full bandwidth, short enough to overlap with work
_STEP_ISSUE, _TILE_ISSUE, _LATENCY, _BARRIER = 80, 250, 600, 60  # rough cycles, used only to rank plans


@dataclass(frozen=True)
class Convolution:
    batch: int
    down: Slide
    across: Slide
    filters: Filters
    dtype: DType
    out_dtype: DType
    """As it leaves L0C."""
    adds_residual: bool = False

    def simplified(self) -> "Convolution":
        """A plain 1x1 convolution may take its pixels in any grouping, and a strided one need not load every row."""
        down, across = self.down, self.across
        if (down, across) == (Slide(down.size), Slide(across.size)):
            return replace(self, down=Slide(1), across=Slide(down.size * across.size))
        if down == Slide(down.size, stride=down.stride) and down.size % down.stride == 0:
            return replace(self, down=Slide(down.outputs))
        return self


@dataclass(frozen=True)
class Plan:
    """A tile is `block_h` by `block_w` output pixels by `block_n` channels; a patch is the input that it reads."""

    conv: Convolution
    dataflow: str
    block_h: int
    block_w: int
    block_n: int
    cores: int
    band: int = 1
    """The tiles, one below another, whose patch is loaded as one."""
    planes: int = 1
    """The blocks of input channels in one load of whatever does not stay."""
    depth: int = 1
    """The blocks of K in one multiply."""
    stages: int = 2
    """The versions of its operands in L0."""

    @property
    def keeps_weights(self) -> bool:
        return self.dataflow in (WEIGHT, ROW)

    @property
    def keeps_input(self) -> bool:
        return self.dataflow in (INPUT, ROW)

    @property
    def block_m(self) -> int:
        return round_up(self.block_h * self.block_w, FRACTAL_ROWS)

    @property
    def patch_grid(self) -> tuple[int, int]:
        return ceil_div(self.conv.down.outputs, self.block_h * self.band), ceil_div(
            self.conv.across.outputs, self.block_w
        )

    @cached_property
    def patches(self) -> int:
        return self.conv.batch * self.patch_grid[0] * self.patch_grid[1]

    @cached_property
    def patch_shape(self) -> tuple[int, int]:
        down, across = self.conv.down, self.conv.across
        width = across.size if self.patch_grid[1] == 1 else min(across.span(self.block_w), across.size)
        return min(down.span(self.block_h * self.band), down.size), width

    @property
    def column_tiles(self) -> int:
        return self.conv.filters.columns // self.block_n

    @property
    def moving(self) -> int:
        """How many there are of what passes by the stationary operand."""
        return self.column_tiles if self.dataflow == INPUT else self.patches

    @property
    def staying(self) -> int:
        return self.conv.filters.bundles * self.column_tiles * self.patches // self.moving

    @cached_property
    def run(self) -> int:
        """How many of them one task takes."""
        return 1 if self.dataflow == OUTPUT else ceil_div(self.moving, max(self.cores // self.staying, 1))

    @property
    def tasks(self) -> int:
        return self.staying * ceil_div(self.moving, self.run)

    @property
    def blocks(self) -> int:
        return ceil_div(self.tasks, ceil_div(self.tasks, self.cores))

    @property
    def plane_bytes(self) -> tuple[int, int]:
        """Of a patch and of a tile's weights, for one block of input channels."""
        pixels = round_up(self.patch_shape[0] * self.patch_shape[1], FRACTAL_ROWS)
        return pixels * BLOCK, self.conv.filters.taps * self.block_n * BLOCK


def divisors(number: int) -> list[int]:
    return [each for each in range(number, 0, -1) if number % each == 0]


def _fitted(plan: Plan, chip: Platform) -> Plan | None:
    """With the deepest loads and multiplies that leave room for two versions of all that moves."""
    conv, capacity, m, n = plan.conv, chip.capacity, plan.block_m, plan.block_n
    if m * n * 4 > capacity[Memory.L0C] or n * 4 > min(capacity[Memory.BT], capacity[Memory.FP]):
        return None
    if max(*plan.patch_shape, plan.band * m) > LONGEST_SIDE:
        return None
    extra = conv.adds_residual * 2  # blocks of depth that its own multiplies take
    l0_depth = min(capacity[Memory.L0A] // m, capacity[Memory.L0B] // n) // BLOCK - extra
    tables = 2 * n * 4 * FRACTAL_ROWS + extra * n * (m * conv.dtype.size + BLOCK)
    kept = list(zip(plan.plane_bytes, (plan.keeps_input, plan.keeps_weights), strict=True))
    staying, moving = (sum(size for size, stays in kept if stays == wanted) for wanted in (True, False))
    room = capacity[Memory.L1] - FRACTAL - tables - staying * conv.filters.planes
    room -= (plan.dataflow == ROW) * plan.plane_bytes[0] * conv.filters.planes
    if l0_depth < 2 or room < 2 * moving:
        return None
    most = max(min(room // 2, _CHUNK_BYTES), moving)
    planes = next(each for each in divisors(conv.filters.planes) if each * moving <= most)
    depths = divisors(planes * conv.filters.taps)
    steps = ((next(d for d in depths if d * stages <= l0_depth), stages) for stages in (2, 3) if stages <= l0_depth)
    ways = (replace(plan, planes=planes, depth=depth, stages=stages) for depth, stages in steps)
    return min(ways, key=lambda way: _cycles_per_block(way, chip))


def _cycles_per_block(plan: Plan, chip: Platform) -> float:
    """For one block of a tile's K. A version of the operands is held from its load to the end of its multiply."""
    m, n, stride = plan.block_m // FRACTAL_ROWS, plan.block_n // FRACTAL_ROWS, plan.conv.across.stride
    gather = min((stride if stride in (1, 2, 4, 8) else 8) + (plan.block_h > 1) * FRACTAL_ROWS / plan.block_w, 8)
    load = plan.depth * FRACTAL * (m * gather / chip.rate("l1_to_l0") + n / chip.rate("l1_to_l0", None, Memory.L0B)) + 8
    multiply = plan.depth * m * n / chip.rate("mmad", plan.conv.dtype) + (_BARRIER if m * n < 10 else 8)
    latency = (
        chip.value("cost.l1_to_l0.latency") + chip.value("cost.mmad.latency") + 2 * chip.value("core.flag_latency")
    )
    return max(multiply, load, _STEP_ISSUE, (load + multiply + latency) / plan.stages) / plan.depth


def cycles(plan: Plan, chip: Platform) -> float:
    conv, f, m, n = plan.conv, plan.conv.filters, plan.block_m // FRACTAL_ROWS, plan.block_n // FRACTAL_ROWS
    work = f.planes * f.taps * _cycles_per_block(plan, chip) + _TILE_ISSUE
    work += conv.adds_residual * n * max(m * n, _STEP_ISSUE)
    written = plan.block_m * plan.block_n * conv.out_dtype.size
    store = written / chip.rate("l0c_to_gm", conv.out_dtype) + _TILE_ISSUE
    tile = max(work, store) if 2 * plan.block_m * plan.block_n * 4 <= chip.capacity[Memory.L0C] else work + store

    rounds, (patch, weights) = ceil_div(plan.tasks, plan.blocks), (size * f.planes for size in plan.plane_bytes)
    tiles = rounds * plan.run * plan.band
    loaded = rounds * (
        patch * (1 if plan.dataflow == INPUT else plan.run) + weights * (1 if plan.keeps_weights else plan.run)
    )
    loaded += conv.adds_residual * tiles * written
    distinct = f.bundles * (
        f.planes * conv.batch * conv.down.size * conv.across.size * BLOCK + weights * plan.column_tiles
    )
    missed = min(distinct / (loaded * plan.blocks), 1) if chip.l2_bytes else 1
    from_hbm = min(chip.value("cost.gm_to_l1.miss_rate"), chip.hbm_bandwidth / (chip.clock_mhz * 1e6) / plan.blocks)
    per_byte = missed / from_hbm + (1 - missed) / chip.rate("gm_to_l1")
    share = plan.planes / f.planes
    first = patch * (1 if plan.keeps_input else share) + weights * (1 if plan.keeps_weights else share)
    busy = sorted((tiles * tile, (loaded - first) * per_byte + work * share))
    launch = chip.value("launch.per_core") * chip.clock_mhz * plan.blocks
    crowding = loaded * plan.blocks * chip.clock_mhz / (chip.value("gm.l2_bandwidth") * 1e3)
    return launch + _LATENCY + first * per_byte + busy[1] + (busy[0] + crowding) / 5 + store


def _pixel_tiles(conv: Convolution, block_h: int | None, block_w: int | None) -> Iterator[tuple[int, int]]:
    """Whole rows, or part of one."""
    height, width = conv.down.outputs, conv.across.outputs
    for pixels in _PIXELS:
        columns = min(
            block_w
            or (width if (block_h or 1) > 1 else round_up(ceil_div(width, ceil_div(width, pixels)), FRACTAL_ROWS)),
            width,
        )
        rows = max(pixels // width, 1) if columns == width else 1
        yield (min(block_h, height) if block_h else ceil_div(height, ceil_div(height, rows))), columns


def plans(
    conv: Convolution,
    chip: Platform,
    dataflow: str | None = None,
    block_h: int | None = None,
    block_w: int | None = None,
    block_n: int | None = None,
) -> list[Plan]:
    """Those that fit and have what is given, the most promising first."""
    f = conv.filters
    widths = [block_n] if block_n else [n * f.unit for n in divisors(f.columns // f.unit) if n * f.unit <= _WIDEST]
    tiles = dict.fromkeys(_pixel_tiles(conv, block_h, block_w))
    crews = {ceil_div(chip.cube_cores * thirds, 3) for thirds in (1, 2, 3)}
    found = []
    for flow, (rows, columns), n in itertools.product([dataflow] if dataflow else DATAFLOWS, tiles, widths):
        stack = ceil_div(conv.down.outputs, rows) if flow == ROW and columns == conv.across.outputs else 1
        for band in sorted({ceil_div(stack, ceil_div(stack, most)) for most in (2, 4, 8)}):
            if plan := _fitted(Plan(conv, flow, rows, columns, n, chip.cube_cores, band), chip):
                found += [replace(plan, cores=cores) for cores in sorted(crews)]
    return sorted(found, key=lambda plan: cycles(plan, chip))
