"""A plan's duration in closed form, from the platform's constants. It ranks plans; the simulator times the best few.

Each pipe's work on one tile is summed, and the slowest pipe sets the pace.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from compiler.lowering.cube_copies import ND2NZ_PITCH
from compiler.passes.tile.matmul.plan import LEAST_ROOM_FOR_STRIPS, Feed, Plan
from compiler.passes.tile.matmul.problem import Operand, Problem, Rows
from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import BLOCK, FRACTAL_ROWS, REPEAT, Arch, Memory
from isa_spec.platform import VECTOR_CORES_PER_CUBE, Platform

L2_SHARE = 0.6
"""How much of L2 can be counted on to stay while other data streams through."""
_ISSUES_PER_STEP = 14  # in units of a pipe instruction's issue: two loads, a multiply, four flags and their addresses
_SELF_ORDERING_FRACTALS = 10
_LOADS_PER_STEP = 4
_SAMPLE_ROWS = 64
_PACKING_LOAD = 0.7
_OVERLAP_NORM = 16  # pipes that are nearly as slow as each other hold each other up at times
_EXPOSED_SHARE = 0.35  # of packing in the order of need, what the first tiles wait for


class Transfer(NamedTuple):
    """The cycles of a transfer, if all of it hits in L2 and if none does while HBM is fully busy."""

    hit: float
    miss: float

    def cycles(self, missing: float) -> float:
        return self.hit + (self.miss - self.hit) * missing


class Model:
    def __init__(self, platform: Platform, problem: Problem) -> None:
        self.platform, self.problem = platform, problem
        self.value = cache(platform.value)
        self.transfer = cache(self._transfer)
        self.hbm_rate = platform.hbm_bandwidth / (platform.clock_mhz * 1e6)
        self.l2_rate = self.value("gm.l2_bandwidth") * 1e3 / platform.clock_mhz
        dtype = problem.dtype
        self.fractal_cycles = 1 / platform.rate("mmad", dtype)
        self.l0_rates = [platform.rate("l1_to_l0", dtype, memory) for memory in (Memory.L0A, Memory.L0B)]
        self.vector_rate = platform.rate("vector_arithmetic", DType.F32) * REPEAT / DType.F32.size
        line = int(self.value("gm.request"))
        self.aligned = Rows(2 * line, line, dtype.size)

    def _transfer(self, path: str, rows: int, width: int, layout: Rows, tiled: bool = True) -> Transfer:
        """`rows` bursts of `width` bytes. If `tiled`, such transfers lie side by side along the rows."""
        value, constants = self.value, self.platform.constants
        request, sector, piece = (int(value(f"gm.{key}")) for key in ("request", "sector", "misaligned_request"))
        unit = math.gcd(layout.alignment, width if tiled else 0, request)
        aligned = min(unit / sector, 1)
        requests = 1 + (round_up(width, unit) - unit) / request
        if width == layout.pitch and width % BLOCK == 0:
            aligned, requests = 1, width / request
        pieces = (1 - aligned) * (1 + max(width - unit, 0) / piece)
        one_by_one = path == "gm_to_l1" and layout.pitch > ND2NZ_PITCH * layout.element
        overhead = value(f"cost.{path}.overhead") * (rows if one_by_one else 1)

        def cycles(prefix: str) -> float:
            rate, each = (
                (constants.get(f"cost.{path}.{prefix}{key}") or constants[f"cost.{path}.{key}"]).value
                for key in ("rate", "request")
            )
            asking = (aligned * requests + pieces) * each + pieces * value("gm.misaligned_cost")
            return rows * max(width / rate, asking) + overhead

        return Transfer(cycles(""), cycles("miss_"))

    def overfetch(self, layout: Rows, width: int) -> float:
        """The bytes of sectors that a row touches beyond its own, for each of its own."""
        sector = self.value("gm.sector")
        return 0 if width == layout.pitch else (sector - math.gcd(layout.alignment, width, int(sector))) / width

    def slowdown(self, path: str, layout: Rows, width: int) -> float:
        """How many times longer rows take than they would if they were aligned and close together."""
        own, best = (self.transfer(path, _SAMPLE_ROWS, width, rows, False).hit for rows in (layout, self.aligned))
        return own / best

    def multiplies(self, plan: Plan) -> float:
        """A floor under `cycles`: the work of the busiest matrix unit, and the launch."""
        p = self.problem
        tiles = p.batch * ceil_div(p.m, plan.tile_m) * ceil_div(p.n, plan.tile_n)
        tasks = tiles * ceil_div(p.k, plan.split_k or p.k)
        fractals = p.batch * ceil_div(p.m, FRACTAL_ROWS) * ceil_div(p.n, FRACTAL_ROWS) * p.k * p.dtype.size / BLOCK
        loaded = p.batch * p.k * p.dtype.size * (p.m * ceil_div(p.n, plan.tile_n) * (plan.resident != "a"))
        loaded += p.batch * p.k * p.dtype.size * (p.n * ceil_div(p.m, plan.tile_m) * (plan.resident != "b"))
        work = max(fractals * self.fractal_cycles, loaded / self.value("cost.gm_to_l1.rate"))
        cores = self.platform.cube_cores
        return work / tasks * ceil_div(tasks, cores) + self.launch(min(tasks, cores))

    def hides_misses(self, plan: Plan, band: int) -> bool:
        """Whether the multiplies still set the pace if each wave of tiles, `band` high, gets its operands from HBM."""
        cores, sides = self.platform.cube_cores, plan.tile_m + plan.tile_n
        multiplying = plan.tile_m * plan.tile_n / FRACTAL_ROWS**2 / BLOCK * self.fractal_cycles  # for a byte of K
        fetched = band * plan.tile_m + cores / band * plan.tile_n
        load, missing = fetched / self.hbm_rate / multiplying, fetched / (cores * sides)
        row = self.transfer("gm_to_l1", _SAMPLE_ROWS, self.aligned.alignment, self.aligned)
        loading = sides * row.cycles(missing * self.miss_weight(load)[1]) / (_SAMPLE_ROWS * self.aligned.alignment)
        return load < 0.5 and loading < 0.8 * multiplying

    def launch(self, blocks: int) -> float:
        return (self.value("launch.start") + blocks * self.value("launch.per_core")) * self.platform.clock_mhz

    def cycles(self, plan: Plan) -> float:
        return _Run(self, plan).cycles()

    def miss_weight(self, load: float) -> tuple[float, float]:
        """With HBM busy for this share of the time: a miss's latency, and its cost as a share of the greatest."""
        idle, delay = self.value("gm.hbm_latency"), self.value("gm.hbm_loaded_delay")
        latency = idle + delay * min(load, 1) ** 2
        return latency, latency / (idle + delay) if idle + delay else 1


class _Loads(NamedTuple):
    """One operand's loads for a tile."""

    cube: Transfer
    relay: Transfer
    bytes: float
    through_l2: float
    first_missing: float
    """The share that comes from HBM in the first round."""
    hbm_bytes: float
    """Of the whole launch."""
    packing: float


class _Stores(NamedTuple):
    """What becomes of a tile."""

    fixpipe: float
    vector: float
    drain: float
    """What the last one adds to the launch."""
    through_l2: float
    hbm_bytes: float


class _Run:
    def __init__(self, model: Model, plan: Plan) -> None:
        self.model, self.plan, self.value = model, plan, model.value
        p, cores = model.problem, model.platform.cube_cores
        self.down, self.across = ceil_div(p.m, plan.tile_m), ceil_div(p.n, plan.tile_n)
        self.depth = plan.split_k or p.k
        self.splits = ceil_div(p.k, self.depth)
        self.tasks = p.batch * self.down * self.across * self.splits
        self.blocks = cores if Feed.PACK in (plan.feed_a, plan.feed_b) else min(self.tasks, cores)
        self.rounds, self.active = ceil_div(self.tasks, self.blocks), min(self.tasks, self.blocks)
        self.chunks = ceil_div(self.depth, plan.tile_k)
        self.m = self._busiest_side(plan.tile_m, p.m, self.down, self.across if plan.resident == "a" else 1)
        self.n = self._busiest_side(plan.tile_n, p.n, self.across, self.down if plan.resident == "b" else 1)
        self.a = self._loads("a", p.a, p.m, plan.tile_m, self.m, self.across)
        self.b = self._loads("b", p.b, p.n, plan.tile_n, self.n, self.down)
        self.stores = self._stores()
        self.multiplying, self.l0_loads = self._steps()

    def _busiest_side(self, side: int, extent: int, count: int, run: int) -> int:
        """The mean side of the tiles of a core that gets fewer than its share of those at the edge."""
        edge = extent - (count - 1) * side
        edges = max(self.rounds / count - run, 0) if count > 1 else self.rounds
        return round(side - (side - round_up(edge, FRACTAL_ROWS)) * edges / self.rounds)

    def _loads(self, name: str, operand: Operand, extent: int, side: int, mean: int, uses: int) -> _Loads:
        model, plan, p = self.model, self.plan, self.model.problem
        size, feed, k = p.dtype.size, plan.feed(name), min(plan.tile_k, self.depth)
        side, mean = min(side, extent), min(mean, extent)
        rows, cols, length = (side, k, p.k) if operand.along_k else (k, side, extent)
        scale, total = mean / side * self.depth / k, operand.matrices * extent * p.k * size
        layout, relay, packing = operand.rows, Transfer(0, 0), 0.0
        through_l2 = 1 + model.overfetch(layout, cols * size)
        if feed is Feed.RELAY:
            relay = model.transfer(
                "gm_to_ub", ceil_div(rows, VECTOR_CORES_PER_CUBE), cols * size, layout, cols < length
            )
            layout = Rows(round_up(cols * size, BLOCK), model.aligned.alignment, size)
            through_l2 += 1 + self.value("gm.l2_write_cost")
        elif feed is Feed.PACK:
            reading = model.transfer("gm_to_ub", _SAMPLE_ROWS, length * size, layout, False).cycles(_PACKING_LOAD)
            packing = max(
                total / (length * size) * reading / _SAMPLE_ROWS / model.platform.vector_cores, total / model.hbm_rate
            )
            layout, through_l2 = replace(model.aligned, pitch=min(layout.pitch + 1, ND2NZ_PITCH)), 1
        cube = model.transfer("gm_to_l1", rows, cols * size, layout, cols < length)
        cube = Transfer(cube.hit * scale, (cube.hit if feed is Feed.RELAY else cube.miss) * scale)
        room = max(int(L2_SHARE * model.platform.l2_bytes), 1)
        other = (p.m + p.n - extent) * p.k * size
        readings = (
            1 if total / operand.matrices <= room else uses if plan.resident else min(ceil_div(other, room), uses)
        )
        in_l2 = feed is Feed.PACK and total <= room
        readers = uses * p.batch / operand.matrices
        together = math.sqrt(self.active) if min(self.down, self.across) > 1 else self.active
        if plan.resident:
            together = readers / self.rounds if plan.resident == name else self.active * readers / self.tasks
        first_missing = 0 if in_l2 else 1 / max(min(readers, together), 1)
        moved = mean * self.depth * size
        relay = Transfer(relay.hit * scale, relay.miss * scale)
        return _Loads(cube, relay, moved, moved * through_l2, first_missing, total * (readings - in_l2), packing)

    def _steps(self) -> tuple[float, float]:
        """For one tile: the time of the loop that multiplies, and that of its loads to L0."""
        model, plan, value = self.model, self.plan, self.value
        whole, rest = divmod(self.depth, plan.tile_k)
        steps = whole * ceil_div(plan.tile_k, plan.step_k) + ceil_div(rest, plan.step_k)
        depth = round_up(self.depth * model.problem.dtype.size, BLOCK)
        fractals = self.m * self.n / FRACTAL_ROWS**2
        waits = value("cost.mmad.latency") * (fractals < _SELF_ORDERING_FRACTALS)
        multiplies = fractals * depth / BLOCK * model.fractal_cycles + steps * (value("cost.mmad.overhead") + waits)
        loads = depth * (self.m / model.l0_rates[0] + self.n / model.l0_rates[1]) * (1 + value("l1.read_loss") / 2)
        loading = loads + steps * _LOADS_PER_STEP * value("cost.l1_to_l0.overhead")
        round_trip = value("cost.mmad.latency") + value("cost.l1_to_l0.latency") + 2 * value("core.flag_latency")
        in_turn = (multiplies + loading + steps * round_trip) / 2  # L0 holds two steps
        total = max(multiplies, loading, in_turn, steps * _ISSUES_PER_STEP * value("core.issue"))
        if 2 * plan.tile_m * plan.tile_n * DType.F32.size > model.platform.capacity[Memory.L0C]:
            total += max(self.stores.fixpipe + value("cost.mmad.latency") - 2 * multiplies / steps, 0)
        return total, loads

    def _stores(self) -> _Stores:
        model, plan, value, p = self.model, self.plan, self.value, self.model.problem
        result, columns, m = p.result, min(plan.tile_n, p.n), min(self.m, p.m)
        width, tiled, scale = columns * result.rows.element, self.across > 1, min(self.n, p.n) / columns
        latency, written = value("cost.l0c_to_gm.latency"), p.batch * p.m * p.n * result.rows.element
        overfetch = model.overfetch(result.rows, width)  # a sector that is written in part is first fetched
        inputs = (p.a.matrices * p.m + p.b.matrices * p.n) * p.k * p.dtype.size
        evicted = max(written + inputs - model.platform.l2_bytes, 0) * written / (written + inputs)
        hbm_bytes = written * overfetch + evicted * value("gm.write_back_cost")
        through_l2 = m * width * scale * (1 + overfetch) * value("gm.l2_write_cost")
        if not plan.through_ub:
            fix = model.transfer("l0c_to_gm", m, width, result.rows, tiled).hit * scale
            return _Stores(fix, 0, fix + latency, through_l2, hbm_bytes)
        size = DType.F32.size if plan.split_k else result.handed_over
        fix = model.transfer("l0c_to_gm", m, columns * size, model.aligned, False).hit * scale
        through_l2 += m * columns * scale * (size * (1 + value("gm.l2_write_cost")) + result.other_bytes)
        rows = ceil_div(m, VECTOR_CORES_PER_CUBE) if plan.split_k else min(m, plan.tile_m // VECTOR_CORES_PER_CUBE)
        load = rows * self.n * (size + result.other_bytes) / value("cost.gm_to_ub.rate")
        store = model.transfer("ub_to_gm", rows, width, result.rows, tiled).hit * scale
        work = rows * self.n * (result.repeats + bool(plan.split_k)) / model.vector_rate
        if self._is_handed_over_directly(size):
            fix, latency = m * columns * scale * DType.F32.size / 2 / value("cost.l0c_to_ub.rate"), 0
            load = rows * self.n * result.other_bytes / value("cost.gm_to_ub.rate")
            through_l2 -= m * columns * scale * size * (1 + value("gm.l2_write_cost"))
        meeting = value("core.cross_latency") * (3 if plan.split_k else 1)
        handing = fix + latency + meeting + value("cost.gm_to_ub.latency") + value("cost.ub_to_gm.latency")
        if plan.split_k:
            drain = handing + self.rounds * (load + work) + store / self.splits
            return _Stores(fix, 0, drain, through_l2, hbm_bytes)
        slowest = max(load, store, work)
        return _Stores(fix, slowest, handing + slowest + (load + store + work - slowest) / 3, through_l2, hbm_bytes)

    def _is_handed_over_directly(self, size: int) -> bool:
        """To both vector cores at once, if half a tile leaves them room for their work."""
        model, plan = self.model, self.plan
        share = plan.tile_m * plan.tile_n * size / VECTOR_CORES_PER_CUBE / model.platform.capacity[Memory.UB]
        has_paths = model.platform.arch is Arch.A5 and not model.problem.is_portable
        return has_paths and not plan.split_k and 1 - share >= LEAST_ROOM_FOR_STRIPS

    def _tile(self, loads: Sequence[tuple[_Loads, float]], other_hbm_bytes: float) -> float:
        """The pace of tiles that make these loads, each with the share of it that misses."""
        model, value, stores = self.model, self.value, self.stores
        hbm = (sum(each.bytes * missing for each, missing in loads) + other_hbm_bytes) * self.active / model.hbm_rate
        l2 = (sum(each.through_l2 for each, _ in loads) + stores.through_l2) * self.active / model.l2_rate
        missed = min(sum(missing for _, missing in loads) * math.sqrt(self.active), 1)  # other cores wait for it too
        pace = max(self.multiplying, hbm, l2, sum(each.cube.hit for each, _ in loads))
        for share in (0.5, 1):  # misses cost more as HBM gets busier, and that in turn slows the loads
            latency, weight = model.miss_weight(hbm / pace)
            loading = sum(each.cube.cycles(missing * weight) for each, missing in loads)
            loading += value("l1.read_write_clash") * self.l0_loads * min(loading / pace, 1)
            relaying = sum(each.relay.cycles(missing * weight) for each, missing in loads)
            waiting = self.chunks * (value("cost.gm_to_l1.latency") + latency * missed)
            in_turn = (loading + self.multiplying + waiting) / self.plan.stages
            on_vector = relaying + (stores.drain if relaying and stores.vector else stores.vector)
            pipes = (self.multiplying, loading, in_turn, on_vector, stores.fixpipe, l2, hbm)
            pace += share * (sum(each**_OVERLAP_NORM for each in pipes) ** (1 / _OVERLAP_NORM) - pace)
        return pace

    def cycles(self) -> float:
        plan, value, a, b = self.plan, self.value, self.a, self.b
        stored = self.stores.hbm_bytes / self.tasks
        first = self._tile([(a, a.first_missing), (b, b.first_missing)], stored)
        later = self.rounds - 1
        kept, streamed = (b, a) if plan.resident == "b" else (a, b)
        loading_both: float = later
        if plan.resident:
            run, copies = self.across if plan.resident == "a" else self.down, ceil_div(plan.stages, self.chunks)
            loading_both = min((1 + (ceil_div(later, run) if self.tasks > run else 0)) * copies - 1, later)

        def still_missing(each: _Loads, tiles: float) -> tuple[_Loads, float]:
            return each, min(max(each.hbm_bytes / (self.active * each.bytes) - each.first_missing, 0) / tiles, 1)

        rest = 0.0
        if loading_both:
            rest += loading_both * self._tile(
                [still_missing(kept, loading_both), still_missing(streamed, later)], stored
            )
        if later > loading_both:
            rest += (later - loading_both) * self._tile([still_missing(streamed, later)], stored)
        # One chunk's load or its multiplies, whichever do not set the pace, come on top.
        loading = sum(each.cube.hit + each.relay.hit for each in (a, b))
        fill = value("cost.gm_to_l1.latency") + value("gm.hbm_latency") + min(loading, self.multiplying) / self.chunks
        if a.relay.hit or b.relay.hit:
            fill += (
                value("cost.gm_to_ub.latency")
                + value("cost.ub_to_gm.latency")
                + value("core.cross_latency")
                + loading / self.chunks
            )
        return self.model.launch(self.blocks) + self._packing(first) + fill + first + rest + self.stores.drain

    def _packing(self, tile: float) -> float:
        """How long the cube cores wait for it."""
        packing = self.a.packing + self.b.packing
        if not packing:
            return 0
        paths = ("cost.gm_to_ub.latency", "gm.hbm_latency", "cost.ub_to_gm.latency")
        fixed = sum(map(self.value, paths)) + 3 * self.value("core.cross_latency")
        if self.plan.resident or self.plan.split_k or not self.model.problem.is_static:
            return fixed + packing
        hidden = min(packing * (1 - max(_EXPOSED_SHARE, 1 / math.sqrt(self.rounds))), (self.rounds - 1) * tile)
        return fixed + packing - (min(hidden, 2 * tile) if self.plan.through_ub else hidden)
