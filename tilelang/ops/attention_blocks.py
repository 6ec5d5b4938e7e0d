"""The sizes of attention's steps that fit a chip, and a rough model that ranks them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from isa_spec.formula import ceil_div
from isa_spec.machine import FRACTAL_ROWS, Arch, Memory
from isa_spec.platform import Platform
from tilelang.ops.attention_tasks import Attention

_BAND = 128
_CYCLES_PER_STEP = 300
_OUT_STRIP_ELEMENTS = 2048
_UB_SCRATCH = 12 * 1024  # for the rows' statistics and the compiler's temporaries


@dataclass(frozen=True)
class Blocks:
    """A step is `block_M` queries by `block_N` keys. One that UB cannot hold is streamed through workspaces."""

    block_M: int
    block_N: int
    chunk: int
    """The keys that the cube core takes at a time."""
    strip: int
    """The rows of scores that a vector core takes at a time."""
    out_strip: int
    """The same for rows of results."""
    l0_half: int | None = None
    """Half the bytes of L0A and L0B, if that holds a whole operand of either product."""
    splits: int = 1
    """The cores that share the keys of one block of queries, when such blocks are few."""

    @property
    def streamed(self) -> bool:
        return self.chunk < self.block_N

    @property
    def stages(self) -> int:
        """A short step is over before its weights have been to the cube core and back, so three must be in flight."""
        return 3 if self.l0_half else 2

    @property
    def band(self) -> int:
        """Rows of scores that the cube core stores while it multiplies the next."""
        return math.gcd(self.block_M, _BAND) if self.block_M > _BAND else self.block_M


def fitting(p: Attention, chip: Platform, rows: int, keys: int) -> Iterator[Blocks]:
    """The ways to run a step of this size: copied whole if that fits, else streamed, else none."""
    width, half, room = p.width, rows // 2, chip.capacity
    ub = room[Memory.UB] - _UB_SCRATCH - half * width * 4

    def fits_cube(chunk: int) -> bool:
        in_l1 = 2 * (rows * width + 4 * chunk * width + 2 * rows * chunk)
        return in_l1 < room[Memory.L1] and 4 * max(rows * width, min(rows, _BAND) * chunk) <= room[Memory.L0C]

    versions = 1 if chip.arch is Arch.A2 else 2  # a direct copy has no workspace to wait in
    if rows <= _BAND and fits_cube(keys) and half * (keys + width) * (4 * versions + 2) <= ub:
        l0_half = min(room[Memory.L0A], room[Memory.L0B], room[Memory.L0C] // 2) // 2
        largest = 2 * max(rows * width, rows * keys, keys * width)
        whole = Blocks(rows, keys, keys, half, half // 2, l0_half if largest <= l0_half else None)
        most = min(chip.cube_cores // (p.matrices * ceil_div(p.rows, rows)), ceil_div(p.seq_kv, keys))
        yield from (replace(whole, splits=splits) for splits in range(1, max(most, 1) + 1))
        return
    chunk, out_strip = math.gcd(keys // 2, 128), math.gcd(half, max(_OUT_STRIP_ELEMENTS // width // 8 * 8, 8))
    strips = [n for n in range(8, half + 1, 8) if half % n == 0 and n * keys * 12 + out_strip * width * 10 <= ub]
    if strips and chunk >= FRACTAL_ROWS and fits_cube(chunk):
        yield Blocks(rows, keys, chunk, strips[-1], out_strip)


def cycles(p: Attention, chip: Platform, blocks: Blocks) -> float:
    """Good enough to choose by; `kernel.estimate()` gives the time."""
    rows, keys, width = blocks.block_M, blocks.block_N, p.width
    tasks = p.matrices * ceil_div(p.rows, rows) * blocks.splits
    cores = min(tasks, chip.cube_cores)
    steps: float = ceil_div(p.seq_kv, keys * blocks.splits)
    if p.causal and tasks > cores:  # the mean, with half a step wasted at the diagonal
        steps = min(max(p.seq_kv - p.seq_q / 2, p.seq_kv / 2) / keys + 0.5, steps)
    through_gm = blocks.streamed or chip.arch is Arch.A2
    score_bytes = p.score_dtype.size if blocks.streamed else 4
    loaded = 4 * keys * width
    traffic = loaded + (rows * ((4 + 2 * score_bytes) * keys + 8 * width) if through_gm else 0)
    cold = 1 / (ceil_div(p.rows, rows) * p.heads // (p.kv_heads * p.fold))  # the share of K and V that misses L2
    per_core = 1e3 / chip.clock_mhz / cores
    vector = rows * (10 * keys + 7 * width) / 128 + 400 * (rows // 2 // blocks.strip) + 200
    if chip.arch is not Arch.A2:  # its chains stay in registers
        vector = rows * (6 * keys + 3 * width) / 128 + 200
    step = max(
        keys * width * max(rows, 64) / 2048 + (0 if blocks.l0_half else 800),  # the products take turns in L0
        vector,
        traffic / min(chip.value("gm.l2_bandwidth") * per_core, 150),
        loaded * cold / (chip.value("gm.hbm_bandwidth") * per_core),
        loaded * (cold / chip.value("cost.gm_to_l1.miss_rate") + (1 - cold) / chip.rate("gm_to_l1")) + 300,
        1500 if through_gm else 600,
    )
    merge = 2500 + 300 * blocks.splits if blocks.splits > 1 else 0
    launch = cores * chip.value("launch.per_core") * chip.clock_mhz
    return (ceil_div(tasks, cores) * max(steps, 1) + 1) * (step + _CYCLES_PER_STEP) + merge + launch
