"""What one task of a plan asks of each pipe, of L2 and of HBM."""

import math
from dataclasses import replace
from typing import NamedTuple

from compiler.lowering.cube_copies import ND2NZ_PITCH
from compiler.operations.matrix import SELF_ORDERING_FRACTALS
from compiler.passes.tile.matmul.plan import (
    L2_SHARE,
    MOST_STAGES,
    Feed,
    Plan,
    goes_straight_to_ub,
    is_made_by_fixpipe,
)
from compiler.passes.tile.matmul.problem import Operand, Problem
from compiler.passes.tile.matmul.transfers import Transfers
from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import BLOCK, FRACTAL_ROWS, REPEAT, Arch, Memory
from isa_spec.platform import VECTOR_CORES_PER_CUBE, Platform

_ISSUES_PER_STEP = 14  # in units of a pipe instruction's issue: two loads, a multiply, four flags and their addresses
_LOADS_PER_STEP = 4
_PACKING_LOAD = 0.7


class Demand(NamedTuple):
    """Cycles of pipes, and bytes. The cycles of misses are what they add when HBM is fully busy."""

    cube_in: float = 0
    cube_misses: float = 0
    vector_in: float = 0
    vector_misses: float = 0
    vector_work: float = 0
    vector_out: float = 0
    fixpipe: float = 0
    l2: float = 0
    hbm: float = 0
    missing: float = 0
    """The sum of the shares of the cube core's loads that miss."""

    def plus(self, other: "Demand", times: float = 1) -> "Demand":
        return Demand(*(mine + theirs * times for mine, theirs in zip(self, other, strict=True)))


class Supply(NamedTuple):
    """How one operand's part of a tile reaches L1."""

    loading: Demand
    """By the cube core, if all of it is in L2."""
    helping: Demand
    """By the vector cores, likewise."""
    missing: Demand
    """What it adds if none is."""
    first_missing: float
    """The share that comes from HBM in the first round."""
    fetched: float
    """Tiles' worth from HBM, for each core in the whole launch."""
    packing: float
    """The cycles of packing all of it."""


class Chip(Transfers):
    """The rates at which a chip does a problem's work."""

    def __init__(self, platform: Platform, problem: Problem) -> None:
        super().__init__(platform)
        self.problem, dtype = problem, problem.dtype
        self.hbm_rate = platform.hbm_bandwidth / (platform.clock_mhz * 1e6)
        self.l2_rate = self.value("gm.l2_bandwidth") * 1e3 / platform.clock_mhz
        if platform.l2_bytes < platform.cube_cores * platform.capacity[Memory.L1]:  # it keeps not even a wave's tiles
            self.l2_rate = min(self.l2_rate, self.hbm_rate)
        self.fractal_cycles = 1 / platform.rate("mmad", dtype)
        self.l0_rates = [platform.rate("l1_to_l0", dtype, memory) for memory in (Memory.L0A, Memory.L0B)]
        self.vector_rate = platform.rate("vector_arithmetic", DType.F32) * REPEAT / DType.F32.size


class Task:
    """The mean task of the busiest core."""

    def __init__(self, chip: Chip, plan: Plan) -> None:
        self.chip, self.plan, self.value = chip, plan, chip.value
        p, cores = chip.problem, chip.platform.cube_cores
        self.down, self.across = ceil_div(p.m, plan.tile_m), ceil_div(p.n, plan.tile_n)
        self.depth = plan.split_k or p.k
        self.splits = ceil_div(p.k, self.depth)
        self.tasks = p.batch * self.down * self.across * self.splits
        self.blocks = cores if Feed.PACK in (plan.feed_a, plan.feed_b) else min(self.tasks, cores)
        self.rounds, self.active = ceil_div(self.tasks, self.blocks), min(self.tasks, self.blocks)
        self.chunks = ceil_div(self.depth, plan.tile_k)
        self.run = {"a": self.across, "b": self.down, None: 1}[plan.resident]
        self.heights = self._sides(plan.tile_m, p.m, self.down, self.run if plan.resident == "a" else 1)
        self.widths = self._sides(plan.tile_n, p.n, self.across, self.run if plan.resident == "b" else 1)
        self.m, self.n = (sum(side * share for side, share in sides) for sides in (self.heights, self.widths))

    def _sides(self, side: int, extent: int, count: int, run: int) -> list[tuple[int, float]]:
        """Each with its share of the tiles. The busiest core gets fewer than its share of those at the edge."""
        edges = max(self.rounds / count - run, 0) / self.rounds if count > 1 else 1
        if self.run == count and run == 1:
            edges = self.rounds // count / self.rounds
        return [each for each in ((side, 1 - edges), (extent - (count - 1) * side, edges)) if each[1]]

    def supply(self, name: str) -> Supply:
        chip, plan, p = self.chip, self.plan, self.chip.problem
        operand: Operand = getattr(p, name)
        extent, mean, uses = (p.m, self.m, self.across) if name == "a" else (p.n, self.n, self.down)
        size, feed, side = p.dtype.size, plan.feed(name), min(plan.side(name), extent)
        k, length = min(plan.tile_k, self.depth), p.k if operand.along_k else extent
        moved, total = mean * self.depth * size, operand.matrices * extent * p.k * size
        loaded = min(plan.sum_n, side) if name == "b" else side
        rows, width = (loaded, k * size) if operand.along_k else (k, loaded * size)
        layout, packing, room = operand.rows, 0.0, max(int(L2_SHARE * chip.platform.l2_bytes), 1)
        helping, missing = Demand(), Demand(hbm=moved)
        if feed is Feed.RELAY:
            whole = relayed_width(plan, p, name)
            row, count = chip.by_vector(operand, whole)[0], moved / whole / VECTOR_CORES_PER_CUBE
            extra, layout = chip.overfetch(layout, whole), chip.in_scratch(whole, size)
            out = chip.of("ub_to_gm", 16, whole, layout, False).hit / 16 * count
            helping = Demand(
                vector_in=row.hit * count, vector_out=out, l2=moved * (1 + extra + self.value("gm.l2_write_cost"))
            )
            missing = Demand(vector_misses=(row.miss - row.hit) * count, hbm=moved * (1 + extra * (total > room)))
        elif feed is Feed.PREFETCH:
            line, row = self.value("gm.line"), chip.of("gm_to_ub", rows, BLOCK, layout, False)
            touches = moved / width * math.ceil(width / line) / VECTOR_CORES_PER_CUBE
            helping = Demand(vector_in=row.hit / rows * touches, l2=VECTOR_CORES_PER_CUBE * touches * chip.sector)
            missing = Demand(
                vector_misses=(row.miss - row.hit) / rows * moved / line / VECTOR_CORES_PER_CUBE, hbm=moved
            )
        elif feed is Feed.PACK:
            reading = chip.by_vector(operand, packed_width(plan, p, name))[0].cycles(_PACKING_LOAD)
            packing = max(
                total / packed_width(plan, p, name) * reading / chip.platform.vector_cores, total / chip.hbm_rate
            )
            layout = replace(chip.aligned(size), pitch=min(layout.pitch + 1, ND2NZ_PITCH))
        cube = chip.of("gm_to_l1", rows, width, layout, width < length * size).times(moved / (rows * width))
        loading = Demand(cube_in=cube.hit, l2=moved * (1 + chip.overfetch(layout, width)))
        if feed in (Feed.DIRECT, Feed.PACK):
            missing = Demand(cube_misses=cube.miss - cube.hit, hbm=moved, missing=1)
        other = (p.m + p.n - extent) * p.k * size
        readings = (
            1 if total / operand.matrices <= room else uses if plan.resident else min(ceil_div(other, room), uses)
        )
        in_l2, readers = feed is Feed.PACK and total <= room, uses * p.batch / operand.matrices
        together = math.sqrt(self.active) if min(self.down, self.across) > 1 else self.active
        if plan.resident:
            together = readers / self.rounds if plan.resident == name else self.active * readers / self.tasks
        first_missing = 0 if in_l2 else 1 / max(min(readers, together), 1)
        return Supply(
            loading, helping, missing, first_missing, total * (readings - in_l2) / self.active / moved, packing
        )

    def steps(self, fixpipe: float) -> tuple[float, float]:
        """The time of the loops that multiply, and that of their loads to L0. `fixpipe` is that of the write-outs."""
        total = loads = 0.0
        for height, share in self.heights:
            for width, weight in self.widths:
                whole, rest = divmod(width, self.plan.sum_n)
                for n, count in ((self.plan.sum_n, whole), (rest, rest > 0)):
                    if count:
                        time, reading = self._steps(height, n, fixpipe * height * n / (self.m * self.n))
                        total, loads = total + time * share * weight * count, loads + reading * share * weight * count
        return total, loads

    def _steps(self, m: int, n: int, fixpipe: float) -> tuple[float, float]:
        chip, plan, value, size = self.chip, self.plan, self.value, self.chip.problem.dtype.size
        m, n, capacity = round_up(m, FRACTAL_ROWS), round_up(n, FRACTAL_ROWS), chip.platform.capacity
        whole, rest = divmod(self.depth, plan.tile_k)
        steps = whole * ceil_div(plan.tile_k, plan.step_k) + ceil_div(rest, plan.step_k)
        depth, fractals = round_up(self.depth * size, BLOCK), m * n / FRACTAL_ROWS**2
        waits = value("cost.mmad.latency") * (fractals < SELF_ORDERING_FRACTALS)
        multiplies = fractals * depth / BLOCK * chip.fractal_cycles + steps * (value("cost.mmad.overhead") + waits)
        loads = depth * (m / chip.l0_rates[0] + n / chip.l0_rates[1]) * (1 + value("l1.read_loss") / 2)
        loading = loads + steps * _LOADS_PER_STEP * value("cost.l1_to_l0.overhead")
        round_trip = value("cost.mmad.latency") + value("cost.l1_to_l0.latency") + 2 * value("core.flag_latency")
        fitting = min(capacity[Memory.L0A] // plan.tile_m, capacity[Memory.L0B] // plan.sum_n) // (plan.step_k * size)
        in_turn = (multiplies + loading + steps * round_trip) / max(min(fitting, MOST_STAGES), 1)
        total = max(multiplies, loading, in_turn, steps * _ISSUES_PER_STEP * value("core.issue"))
        if 2 * plan.tile_m * plan.sum_n * DType.F32.size > capacity[Memory.L0C]:
            total += max(fixpipe + value("cost.mmad.latency") - 2 * multiplies / steps, 0)
        return total, loads

    def storing(self) -> tuple[Demand, float]:
        """What becomes of a tile, and what the last one adds to the launch."""
        chip, plan, value, p = self.chip, self.plan, self.value, self.chip.problem
        result, element, write_cost = p.result, p.result.rows.element, value("gm.l2_write_cost")
        inputs, written = (p.a.matrices * p.m + p.b.matrices * p.n) * p.k * p.dtype.size, p.batch * p.m * p.n * element
        evicted = max(written + inputs - chip.platform.l2_bytes, 0) / (written + inputs) * value("gm.write_back_cost")

        def writing(path: str, rows: float, columns: int) -> tuple[float, Demand]:
            """Some rows of the tile, `columns` at a time. A sector that is written in part is first fetched."""
            width, amount = min(columns, p.n) * element, rows * self.n * element / self.splits
            count, extra = max(round(rows), 1), chip.overfetch(result.rows, width)
            cycles = chip.of(path, count, width, result.rows, columns < p.n).hit * amount / (count * width)
            return cycles, Demand(l2=amount * (1 + extra) * write_cost, hbm=amount * (extra + evicted))

        direct = self.m * (plan.direct_rows / plan.tile_m if plan.through_ub else 1)
        fix, demand = writing("l0c_to_gm", direct, plan.sum_n)
        latency = value("cost.l0c_to_gm.latency")
        if not plan.through_ub:
            return demand._replace(fixpipe=fix), fix * min(plan.sum_n / self.n, 1) + latency
        is_final, rows = is_made_by_fixpipe(plan, p, chip.platform), self.m - direct
        size, other = (element, 0) if is_final else (DType.F32.size, result.other_bytes)
        straight = (
            chip.platform.arch is Arch.A5 and not p.is_portable and goes_straight_to_ub(plan, size, chip.platform)
        )
        halves = (
            min(max(plan.tile_m / VECTOR_CORES_PER_CUBE / rows, 0.5), 1)
            if not (is_final or straight or plan.split_k)
            else 0.5
        )
        elements = rows * self.n
        if straight:
            fix, latency, size = elements * DType.F32.size / 2 / value("cost.l0c_to_ub.rate"), 0, 0
        else:
            width, count = min(plan.sum_n, p.n) * size, max(round(rows), 1)
            handing = chip.of("l0c_to_gm", count, width, chip.in_scratch(plan.tile_n * size, size), bool(plan.strip_n))
            fix += handing.hit * elements * size / (count * width)
        load = halves * elements * (size + other) / value("cost.gm_to_ub.rate")
        store, own = writing("ub_to_gm", rows, plan.sum_n if straight else plan.tile_n)
        work = 0 if is_final else halves * elements * (result.repeats + bool(plan.split_k)) / chip.vector_rate
        demand = demand.plus(own).plus(Demand(fixpipe=fix, l2=elements * (size * (1 + write_cost) + other)))
        meeting = value("core.cross_latency") * (3 if plan.split_k else 1)
        last = fix * min(plan.sum_n / self.n, 1) + latency + meeting
        last += value("cost.gm_to_ub.latency") + value("cost.ub_to_gm.latency")
        if plan.split_k:
            return demand, last + self.rounds * (2 * load + work + store * halves)
        times = load, store * halves, work
        demand = demand.plus(Demand(vector_in=load, vector_work=work, vector_out=store * halves))
        return demand, last + max(times) + (sum(times) - max(times)) / 3


def relayed_width(plan: Plan, problem: Problem, name: str) -> int:
    """The bytes of a row that the vector cores pass on at once."""
    operand: Operand = getattr(problem, name)
    depth = problem.k if plan.resident == name else min(plan.tile_k, problem.k)
    return problem.dtype.size * (
        depth if operand.along_k else min(plan.side(name), problem.m if name == "a" else problem.n)
    )


def packed_width(plan: Plan, problem: Problem, name: str) -> int:
    """Roughly the same, when they pack it: a phase may take only a few tiles of each row."""
    operand: Operand = getattr(problem, name)
    return problem.dtype.size * (
        problem.k if operand.along_k else min(4 * plan.side(name), problem.m if name == "a" else problem.n)
    )
