"""A plan's duration in closed form, from the platform's constants. It ranks plans; the simulator times the best few.

Each pipe's work on one tile is summed, and the slowest pipe sets the pace.
"""

import math

from compiler.passes.tile.matmul.demands import Chip, Demand, Supply, Task
from compiler.passes.tile.matmul.plan import RESULT_SLOTS, Feed, Plan, first_phase_depth
from compiler.passes.tile.matmul.transfers import SAMPLE_ROWS
from isa_spec.formula import ceil_div
from isa_spec.machine import BLOCK, FRACTAL_ROWS

_OVERLAP_NORM = 16  # pipes that are nearly as slow as each other hold each other up at times
_FIRST_WAVE = 0.3  # at least this share of the operands is read by the first wave of tiles
_HIDDEN = 0.7  # of packing that runs beside the multiplies; for the rest they share L2


class Model(Chip):
    def floor(self, shape: Plan) -> tuple[float, ...]:
        """Each is below the `cycles` of any plan with this tile: the time to multiply, to load, and that of L2."""
        task, p = Task(self, shape), self.problem
        sides = (side / (task.run if name == shape.resident else 1) for name, side in (("a", task.m), ("b", task.n)))
        loaded = sum(sides) * task.depth * p.dtype.size
        l2 = (loaded + task.m * task.n * p.result.rows.element) * task.active / self.l2_rate
        times = task.steps(0)[0], loaded / self.value("cost.gm_to_l1.rate"), l2
        return tuple(task.rounds * time + self.launch(task.active) for time in times)

    def hides_misses(self, plan: Plan, band: int) -> bool:
        """Whether the multiplies still set the pace if each wave of tiles, `band` high, gets its operands from HBM."""
        cores, sides = self.platform.cube_cores, plan.tile_m + plan.tile_n
        multiplying = plan.tile_m * plan.tile_n / FRACTAL_ROWS**2 / BLOCK * self.fractal_cycles  # for a byte of K
        fetched = band * plan.tile_m + cores / band * plan.tile_n
        load, missing = fetched / self.hbm_rate / multiplying, fetched / (cores * sides)
        row = self.of("gm_to_l1", SAMPLE_ROWS, self.request, self.aligned(self.problem.dtype.size))
        loading = sides * row.cycles(missing * self.miss_weight(load)[1]) / (SAMPLE_ROWS * self.request)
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


class _Run(Task):
    def __init__(self, model: Model, plan: Plan) -> None:
        super().__init__(model, plan)
        self.model, self.supplies = model, {name: self.supply(name) for name in "ab"}
        self.stores, self.drain = self.storing()
        self.multiplying, self.l0_loads = self.steps(self.stores.fixpipe)

    def _pace(self, demand: Demand, multiplying: float) -> float:
        model, value, plan = self.model, self.value, self.plan
        hbm, l2 = demand.hbm * self.active / model.hbm_rate, demand.l2 * self.active / model.l2_rate
        missed = min(demand.missing * math.sqrt(self.active), 1)  # other cores wait for it too
        steady = multiplying, demand.vector_work, demand.vector_out, demand.fixpipe, l2, hbm
        pace, norm = max(*steady, demand.cube_in, demand.vector_in), sum(each**_OVERLAP_NORM for each in steady)
        for share in (0.5, 1):  # misses cost more as HBM gets busier, and that in turn slows the loads
            latency, weight = model.miss_weight(hbm / pace)
            loading = demand.cube_in + demand.cube_misses * weight
            loading += value("l1.read_write_clash") * self.l0_loads * min(loading / pace, 1)
            waiting = self.chunks * (value("cost.gm_to_l1.latency") + latency * missed)
            in_turn = (loading + multiplying + waiting) / plan.stages * bool(multiplying)
            pipes = loading, in_turn, demand.vector_in + demand.vector_misses * weight
            pace += share * ((norm + sum(each**_OVERLAP_NORM for each in pipes)) ** (1 / _OVERLAP_NORM) - pace)
        return pace

    def cycles(self) -> float:
        plan, value, later = self.plan, self.value, self.rounds - 1
        kept, streamed = (self.supplies[name] for name in ("ba" if plan.resident == "b" else "ab"))
        loading_both: float = later
        runs = 1 + (
            ceil_div(later, self.run) if self.rounds % self.run or self.tasks % self.active else later // self.run
        )
        if plan.resident:
            loading_both = min((runs if self.tasks > self.run else 1) * plan.copies(self.chunks) - 1, later)

        def fed(supply: Supply, tiles: float = 0) -> Demand:
            """In the first round, or in each of so many later `tiles`."""
            missing = min(max(supply.fetched - supply.first_missing, 0) / tiles, 1) if tiles else supply.first_missing
            return supply.loading.plus(supply.helping).plus(supply.missing, missing)

        always, start = self.stores, 0.0
        if plan.resident and plan.feed(plan.resident) is Feed.RELAY:  # the first at once, and the rest all along
            start = self._pace(kept.helping.plus(kept.missing, kept.first_missing), 0)
            always = always.plus(kept.helping, (runs - 1) / self.rounds)
            always = always.plus(kept.missing, max(kept.fetched - kept.first_missing, 0) / self.rounds)
            kept = kept._replace(helping=Demand(), missing=Demand())
        if plan.strip_n:  # only its first strip is waited for, and the last tile of a run loads the next
            start += self._pace(fed(kept), 0) * plan.strip_n / plan.tile_n
        first = self._pace(always.plus(fed(kept)).plus(fed(streamed)), self.multiplying)
        rest, others = 0.0, always.plus(fed(streamed, later))
        if loading_both:
            rest += loading_both * self._pace(others.plus(fed(kept, loading_both)), self.multiplying)
        if later > loading_both:
            rest += (later - loading_both) * self._pace(others, self.multiplying)
        # One chunk's load or its multiplies, whichever do not set the pace, come on top.
        loading = sum(each.loading.cube_in + each.helping.vector_in for each in (kept, streamed))
        start += value("cost.gm_to_l1.latency") + value("gm.hbm_latency") + min(loading, self.multiplying) / self.chunks
        if Feed.RELAY in (plan.feed_a, plan.feed_b):
            start += sum(map(value, ("cost.gm_to_ub.latency", "cost.ub_to_gm.latency", "core.cross_latency")))
        return self.model.launch(self.blocks) + self._packing(first) + start + first + rest + self.drain

    def _packing(self, tile: float) -> float:
        """How long the cube cores wait for it."""
        plan, packing = self.plan, sum(each.packing for each in self.supplies.values())
        if not packing:
            return 0
        paths = ("cost.gm_to_ub.latency", "gm.hbm_latency", "cost.ub_to_gm.latency")
        fixed = sum(map(self.value, paths)) + 3 * self.value("core.cross_latency")
        p, hidden = self.model.problem, 0.0
        if p.is_static and not plan.split_k and not plan.strip_n:
            first = packing * max(_FIRST_WAVE, 1 / math.sqrt(self.rounds))
            if plan.resident:
                in_step = p.batch == 1 and not self.tasks % (self.run * self.blocks)
                first = packing - in_step * self.supplies["b" if plan.resident == "a" else "a"].packing * (
                    1 - 1 / self.run
                )
            later = min(self.rounds - 1, RESULT_SLOTS) if plan.through_ub else self.rounds - 1
            share = min(first_phase_depth(plan, p.k, p.dtype.size) / p.k, 1)
            hidden = min(packing - first * share, min(first, tile) * (1 - share) + min(packing - first, later * tile))
        return fixed + packing - hidden * _HIDDEN
