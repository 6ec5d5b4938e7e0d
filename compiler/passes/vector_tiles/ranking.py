"""All the plans of some statements, by the number of cores, and which of them are worth timing."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from compiler.errors import CapacityError
from compiler.options import Context
from compiler.passes.chains import chains_maps
from compiler.passes.variety import varied
from compiler.passes.vector_tiles.flow import Flow
from compiler.passes.vector_tiles.instructions import as_instructions
from compiler.passes.vector_tiles.nest import dealt, nests_of
from compiler.passes.vector_tiles.plan import Plan, Surroundings
from compiler.passes.vector_tiles.planner import Planner
from compiler.passes.vector_tiles.slots import Depths
from isa_spec.listing import Location
from isa_spec.machine import Memory
from isa_spec.platform import VECTOR_CORES_PER_CUBE

_QUICKEST = 8
_WORTH_SAVING = 0.02
_VECTOR_BOUND = 0.55  # of the time
_MEMORY_BOUND = 1.05  # of the time that HBM needs
_ROUGHNESS, _MOST_TIMED, _WORTH_TIMING_US = 1.25, 9, 30


class Shortlist(NamedTuple):
    plans: list[Plan]
    """Real alternatives for a search."""
    timed: int
    """How many of the first the estimates are too rough to rank."""
    rivals: list[Plan]
    """All that fit, from the quickest."""
    floor_us: float


def room_in(context: Context) -> int:
    return context.platform.capacity[Memory.UB] // context.choices.tile_shrink


class Ranking:
    """It depends on no answer, so one serves every attempt of a search."""

    def __init__(self, flow: Flow, around: Surroundings, context: Context, loc: Location | None) -> None:
        self.names, self.context, platform = flow.names, context, context.platform
        nests = nests_of(as_instructions(flow, platform.arch if context.enabled("vectorise") else None))
        if context.enabled("layout") and context.enabled("vectorise") and not context.options.portable:
            nests = [replace(nest, may_weave=True) for nest in nests]
            nests += filter(None, map(dealt, nests[:1]))
        self.shortlist = cache(self._shortlist)
        most = platform.vector_cores if context.enabled("tile") else 1
        for room in (room_in(context), platform.capacity[Memory.UB]):
            self._planners = [Planner(nest, context, around, room) for nest in nests]
            self._on = cache(self._ranked)
            if self._on(most):
                break
        else:
            raise CapacityError("no tile of this work fits in UB", loc, "split it into several loops, and disable fuse")
        counts = [max(platform.vector_cores // share, 1) for share in (1, 2, 3, 6, 12, 24, 1 << 20)]
        self.core_counts = list(dict.fromkeys((self._best_count(most, counts), *counts)))
        """The likeliest first."""

    def _ranked(self, cores: int, clocked: bool = False) -> list[Plan]:
        return _quickest_first(plan for planner in self._planners for plan in planner.ranked(cores, clocked))

    def _best_count(self, best: int, counts: list[int]) -> int:
        """Each core costs time to start."""
        platform = self.context.platform
        start_cycles = platform.value("launch.per_core") * platform.clock_mhz / VECTOR_CORES_PER_CUBE
        for fewer in (count for count in counts if count < best):
            least = self._on(best)[0].cycles
            is_slight = (best - fewer) * start_cycles < _WORTH_SAVING * least
            if is_slight or not self._on(fewer) or self._on(fewer)[0].cycles > least:
                break
            best = fewer
        return best

    def _shortlist(self, cores: int) -> Shortlist:
        context, clock_mhz = self.context, self.context.platform.clock_mhz
        plans = self._on(cores) or self._on(self.core_counts[0])
        first, floor = plans[0], self._planners[0].clock.floor(cores)
        is_long = first.cycles > _WORTH_TIMING_US * clock_mhz and context.enabled("tile")
        is_vector_bound = first.vector_cycles > _VECTOR_BOUND * first.cycles and first.cycles > _MEMORY_BOUND * floor
        if is_long and is_vector_bound and _may_clock(context):
            plans = _quickest_first((*plans, *self._ranked(cores, clocked=True)))
        picked, close = _alternatives(plans)
        return Shortlist(picked, close if is_long else 1, plans, floor / clock_mhz)


def _quickest_first(plans: Iterable[Plan]) -> list[Plan]:
    return sorted(plans, key=lambda plan: (plan.cycles, plan.bytes))


def _may_clock(context: Context) -> bool:
    is_on = all(map(context.enabled, ("schedule", "sync", "double-buffer"))) and context.choices.most_stages > 1
    return is_on and context.platform.has_flags and not (context.options.portable or chains_maps(context))


def _traits(plan: Plan) -> list[tuple[object, float]]:
    rows, depths = plan.form.rows, plan.depths or Depths(1, 1)
    timing = depths.exchange, depths.strands, depths.strands > 1 and depths.loads
    return [
        ((rows, plan.form.passes, plan.nest.row, timing), 0.02),
        ((rows, plan.tile.rows), 0.02),
        ((rows, plan.tile.rows, plan.tile.cols, timing), 0.1),
    ]


def _alternatives(plans: list[Plan]) -> tuple[list[Plan], int]:
    by_name: dict[str, Plan] = {}
    for plan in plans:
        by_name.setdefault(str(plan), plan)
    times = {name: plan.cycles for name, plan in by_name.items() if plan.cycles < _ROUGHNESS * plans[0].cycles}
    close = varied(times, lambda name: _traits(by_name[name]), _MOST_TIMED)
    by_size = {plan.tile.rows * plan.tile.cols: plan for plan in reversed(plans)}
    by_kind = {(p.form.rows, p.form.passes, p.reuse, p.depths): p for p in reversed(plans)}
    quickest = sorted(by_size.values(), key=lambda plan: plan.cycles)[:_QUICKEST]
    others = sorted([*quickest, *by_kind.values()], key=lambda plan: plan.cycles)
    return [by_name[name] for name in dict.fromkeys(map(str, (plans[0], *close, *others)))], max(len(close), 1)
