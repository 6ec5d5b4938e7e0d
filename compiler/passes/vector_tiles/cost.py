"""The memory and the time of one launch, roughly. It ranks plans; the simulator times the one that is kept."""

import math
from dataclasses import dataclass, replace
from functools import cache

from compiler.lowering.costs import VectorCosts
from compiler.passes.vector_tiles.slots import Assigned, Depths, Slot
from compiler.passes.vector_tiles.tiles import Tile, Value
from compiler.passes.vector_tiles.transfers import Fetch, FetchEnds, Traffic, Transfer
from compiler.passes.vector_tiles.work import Work
from isa_spec.machine import REPEAT
from isa_spec.platform import VECTOR_CORES_PER_CUBE

_BANK_ROOM = 2 * REPEAT  # that placement may leave before a large buffer
_SYNC_CYCLES = 60  # of flags and loop control in each trip
_EXPOSED, _CLOCKED_CYCLES = 0.8, 4
_SETTLING_STEPS = 4


@dataclass(frozen=True)
class Grid:
    tasks: int
    cores: int
    pieces: int
    """That each task takes in each pass; 0 if a task is one tile."""

    @property
    def rounds(self) -> int:
        return math.ceil(self.tasks / self.cores)

    @property
    def trips(self) -> int:
        """Of a stage that repeats."""
        return self.pieces or self.rounds


class Room:
    """The UB that launches take. Many plans share a tile, so it remembers what each operation needs for one."""

    def __init__(self, costs: VectorCosts) -> None:
        self._scratch = cache(lambda work, tile: work.scratch(tile, costs))
        self._bytes = cache(Tile.bytes)

    def launch(self, kept: list[Value], stages: list[Assigned], tile: Tile, depths: Depths | None) -> int:
        def room(value: Value, versions: int = 1) -> int:
            size = self._bytes(tile, value) * versions
            return size + _BANK_ROOM * (size > 4 * _BANK_ROOM)

        def own(stage: Assigned) -> int:
            slots = sum(room(s.value, s.copies(depths if stage.repeats else None)) for s in stage.distinct)
            strands = max(depths.strands, 1) if depths and stage.repeats else 1
            return slots + strands * max((self._scratch(work, tile) for work in stage.works), default=0)

        return sum(map(room, kept)) + max(map(own, stages), default=0)


class Clock:
    def __init__(self, costs: VectorCosts, read_bytes: int, written_bytes: int) -> None:
        """The sizes are those of the tensors that the work reads and writes."""
        self.costs, self.platform = costs, costs.platform
        l2_bytes = self.platform.l2_bytes
        self.overflow = max(1 - l2_bytes / max(read_bytes + written_bytes, 1), 0)
        """The share of it all that L2 loses, if it is to keep what is read."""
        self.spilled = max(1 - l2_bytes / max(written_bytes, 1), 0)
        value = self.platform.value
        self._hbm_bytes = read_bytes + written_bytes * self.spilled * value("gm.write_back_cost")
        self.hbm_rate = self.platform.hbm_bandwidth / (self.platform.clock_mhz * 1e6)
        self.hit_latency, self.store_latency = costs.latency("gm_to_ub"), costs.latency("ub_to_gm")
        self.idle_delay, self.busy_delay = value("gm.hbm_latency"), value("gm.hbm_loaded_delay")
        self._cycles: dict[tuple[Work, Tile, bool], float] = {}
        self._covered = replace(costs, exposed=0)
        self._traffic: dict[tuple[Work, Tile], Traffic] = {}

    def launch(self, stages: list[Assigned], tile: Tile, grid: Grid, depths: Depths | None, first: bool) -> float:
        """In cycles. What a pass reads misses L2, unless an earlier pass or launch has left it there."""
        total, first = 0.0, first or self.overflow > 0
        for stage in stages:
            cycles = self._stage(stage, tile, grid, depths, first or not stage.repeats)
            total += cycles * (grid.rounds if grid.pieces else 1)
            held = sum(self._move(load, tile).bytes for load in stage.loads if _is_own(load)) * grid.pieces * grid.cores
            first &= not (stage.repeats and 0 < held <= self.platform.l2_bytes / 2)
        return total + self._start(grid.cores)

    def floor(self, cores: int) -> float:
        """What HBM alone needs."""
        return self._start(cores) + self._hbm_bytes / self.hbm_rate

    def _start(self, cores: int) -> float:
        value, blocks = self.platform.value, math.ceil(cores / VECTOR_CORES_PER_CUBE)
        return (value("launch.start") + value("launch.per_core") * blocks) * self.platform.clock_mhz

    def vector(self, stages: list[Assigned], tile: Tile, grid: Grid) -> float:
        each_tile = sum(self._work(work, tile) for stage in stages if stage.repeats for work in stage.works)
        return each_tile * grid.rounds * max(grid.pieces, 1)

    def _stage(self, stage: Assigned, tile: Tile, grid: Grid, depths: Depths | None, misses: bool) -> float:
        work = [self._work(each, tile) for each in (*stage.works, *stage.loads, *stage.stores)]
        strands = depths.strands if depths and stage.repeats else 0
        vector = self._interleaved(stage, tile, strands) if strands else sum(work) + _SYNC_CYCLES
        loads = [(self._move(each, tile), misses and _is_own(each)) for each in stage.loads]
        stores = [self._move(each, tile) for each in stage.stores]
        loading, storing = sum(traffic.cycles for traffic, _ in loads), sum(traffic.cycles for traffic in stores)
        slowing = sum(max(traffic.missing - traffic.cycles, 0) for traffic, missed in loads if missed)
        reading = sum(traffic.bytes for traffic, missed in loads if missed) * grid.cores / self.hbm_rate
        useful = sum(min(t.bytes, tile.bytes(each.result)) for t, each in zip(stores, stage.stores, strict=True))
        evicts = grid.pieces or any(_fills_l2(load, tile) for load in stage.loads)
        write_cost = (self.overflow if evicts else self.spilled) * self.platform.value("gm.write_back_cost")
        writing = (sum(traffic.bytes for traffic in stores) - useful * (1 - write_cost)) * grid.cores / self.hbm_rate
        departure = (storing + self.store_latency) * bool(stores)

        def arrival(load: float) -> tuple[float, float]:
            """How long a tile's loads hold the port, and when they are in, with HBM busy for this share of the time."""
            delay = self.idle_delay + self.busy_delay * load**2
            port = loading + slowing * delay / max(self.idle_delay + self.busy_delay, 1)
            return port, (port + self.hit_latency + delay * misses) * bool(loads)

        def turnaround(slot: Slot, arrived: float) -> float:
            """The least period that a buffer allows. Among strands, a tile's work is spread over the whole trip."""
            moving = arrived * slot.loaded + departure * slot.stored
            busy = sum(work[slot.first or 0 : slot.last + 1])
            if strands < 2:
                return (moving + busy) / slot.versions(depths)
            return moving / strands / max(slot.versions(depths) - busy / max(sum(work), 1), 0.01)

        def period(load: float) -> float:
            port, arrived = arrival(load)
            if depths and depths.exchange:
                return max(vector, port, storing, self._round_trip(sum(work), load) / depths.exchange)
            turnarounds = (turnaround(slot, arrived) for slot in stage.distinct if slot.loaded or slot.stored)
            return max(vector, port, storing, *turnarounds)

        first = arrival(min(reading / max(arrival(0)[1], 1), 1))
        once = first[1] + max(reading - first[0], 0) + sum(work) + departure
        if stage.repeats and depths and depths.exchange:
            once += max(stage.leads.values()) * self._round_trip(sum(work), 0)
        if not stage.repeats or grid.trips <= 1:
            return once
        load = 1.0
        for _ in range(_SETTLING_STEPS):
            load = (load + min((reading + writing) / period(load), 1)) / 2
        hbm = (reading + writing) * max(grid.trips * grid.tasks / (grid.cores * grid.rounds) - 1, 0)
        return once + ((period(load) * (grid.trips - 1)) ** 8 + hbm**8) ** (1 / 8)  # close limits hinder each other

    def _interleaved(self, stage: Assigned, tile: Tile, strands: int) -> float:
        """For each tile. The first strand starts alone and the last ends alone, so some latency always shows."""
        works = (*stage.works, *stage.loads, *stage.stores)
        busy = sum(self._work(each, tile, covered=True) for each in works)
        latency = sum(self._work(each, tile) for each in works) - busy
        exposed = latency * _EXPOSED / (strands + max(stage.leads.values())) ** 2
        return busy + exposed + len(works) * _CLOCKED_CYCLES

    def _round_trip(self, work: float, load: float) -> float:
        """From one exchange of a team to the next. The slowest core has waited longer for HBM than the others."""
        barrier = self.platform.value("core.cross_latency") + self.busy_delay * load**2 / 2
        return self.hit_latency + work * 0.75 + self.store_latency + barrier

    def _work(self, work: Work, tile: Tile, covered: bool = False) -> float:
        if (work, tile, covered) not in self._cycles:
            self._cycles[work, tile, covered] = work.cycles(tile, self._covered if covered else self.costs)
        return self._cycles[work, tile, covered]

    def _move(self, work: Work, tile: Tile) -> Traffic:
        if not isinstance(work, Transfer):
            return Traffic(tile.parts * self.platform.value("cost.gm_to_ub.request"), 0, 0)
        if (work, tile) not in self._traffic:
            self._traffic[work, tile] = work.traffic(tile, self.platform)
        return self._traffic[work, tile]


def _is_own(work: Work) -> bool:
    """Whether no other tile loads the same elements."""
    return isinstance(work, Transfer) and work.nest is not None and work.axes >= work.nest.flow.extents.keys()


def _fills_l2(work: Work, tile: Tile) -> bool:
    return isinstance(work, Fetch) and not isinstance(work, FetchEnds) and _is_own(work) and not work.bypasses_l2(tile)
