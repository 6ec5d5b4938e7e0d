"""Counters of threads, and advice on what holds them up."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from backend_sim.simt.counters import ThreadCounters
from compiler.ir.nodes import Threads
from compiler.ir.traverse import rewrite
from isa_spec.listing import Instruction, Label, Location
from isa_spec.simt import LINE, WARP, register_budget
from tilelang.reports import words

if TYPE_CHECKING:
    from tilelang.reports.advice.case import Advice, Case
    from tilelang.runtime.profile import Profile

_PER_LINE = ("simt.load_line", "simt.store_line", "simt.wide_line", "simt.fill_line", "gm.l2_bandwidth")
_PER_STEP = ("simt.access", "simt.*_latency", "gm.hbm_latency", "cost.simt_alu.latency")
_ATOMICS = ("simt.atomic_*", "simt.reduction_*")
_POOR_SHARE = 0.6
_NO_REUSE = 0.05


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def counters(profile: Profile) -> dict[str, float] | None:
    """Those that are not 0."""
    threads = profile.timing.threads
    if threads is None:
        return None
    total = threads.total
    figures = {
        "registers": max(each.registers for each in threads.functions),
        "stack_bytes": max(each.stack_bytes for each in threads.functions),
        "warp_instructions": total("instructions"),
        "active_lanes": _ratio(total("active_lanes"), total("instructions")),
        "gm_requests": total("gm_requests"),
        "lines_per_request": _ratio(total("gm_lines"), total("gm_requests")),
        "bytes_per_line": _ratio(total("gm_bytes"), total("gm_lines")),
        "cache_hit_rate": _ratio(total("cache_hits"), total("cached_lines")),
        **{name: total(name) for name in ("bank_conflicts", "gm_atomics", "ub_atomics", "atomic_conflicts")},
        **{name: total(name) for name in ("stack_lines", "divisions")},
        **{name: total(name) for name in ("load_wait_cycles", "atomic_wait_cycles", "barrier_wait_cycles")},
        "launch_share": min(_ratio(threads.launch_cycles, threads.cycles), 1),
    }
    return {name: value for name, value in figures.items() if value or name == "stack_bytes"}


def lines(profile: Profile) -> list[dict[str, Any]]:
    """Each source line's counters. The lines on which warps wait longest come first."""
    threads = profile.timing.threads
    entries = [
        words.place(location)
        | {**counts, "wait_cycles": sum(counts.get(f"{each}_wait_cycles", 0) for each in ("load", "atomic", "barrier"))}
        for location, counts in (threads.lines.items() if threads else ())
    ]
    return sorted(entries, key=lambda entry: (-entry["wait_cycles"], -entry.get("instructions", 0)))


def advice(case: Case) -> Iterator[Advice]:
    if (threads := case.profile.timing.threads) is not None:
        for rule in (_scattered, _narrow, _divergent, _banks, _atomics, _divisions, _spills, _blocks, _cache_hints):
            yield from rule(case, threads)


def _worst(
    threads: ThreadCounters, loss: Callable[[Mapping[str, float]], float]
) -> tuple[Location | None, Mapping[str, float]]:
    return max(threads.lines.items(), key=lambda item: loss(item[1]), default=(None, {}))


def _factors(keys: tuple[str, ...], factor: float) -> dict[str, float]:
    return {key: 1 / factor if key.endswith("bandwidth") else factor for key in keys}


def _scaled(case: Case, keys: tuple[str, ...], factor: float) -> float:
    return case.replayed(scale=_factors(keys, factor))


def _scattered(case: Case, threads: ThreadCounters) -> Iterator[Advice]:
    def needed(counts: Mapping[str, float]) -> float:
        return max(counts.get("gm_bytes", 0) / LINE, counts.get("gm_requests", 0))

    share = _ratio(sum(map(needed, threads.lines.values())), threads.total("gm_lines"))
    if 0 < share < _POOR_SHARE:
        place, counts = _worst(threads, lambda each: each.get("gm_lines", 0) - needed(each))
        problem = (
            f"A warp's access at {words.lines(place)} touches {counts['gm_lines'] / counts['gm_requests']:.1f} lines"
        )
        change = "Give neighbouring threads neighbouring elements, or reorder them through shared memory"
        unused = max(_ratio(case.profile.timing.hbm_bytes, threads.total("gm_bytes")), 1)
        after = case.replayed(scale=_factors(_PER_LINE, share) | {"gm.hbm_bandwidth": unused})
        yield case.predicted("uncoalesced", problem, change, place, after)


def _narrow(case: Case, threads: ThreadCounters) -> Iterator[Advice]:
    lanes = _ratio(threads.total("active_lanes"), threads.total("instructions"))
    width = _ratio(threads.total("gm_bytes"), threads.total("gm_requests") * lanes)
    if 0 < width * WARP < _POOR_SHARE * LINE:
        place, _ = _worst(threads, lambda each: each.get("gm_requests", 0))
        problem = (
            f"Threads move {width:.1f} bytes at a time at {words.lines(place)}, so a warp fills only part of a line"
        )
        change = "Take 4 or 8 aligned bytes at once, with T.vectorized"
        yield case.predicted(
            "narrow-access", problem, change, place, _scaled(case, _PER_STEP + _PER_LINE, width * WARP / LINE)
        )


def _divergent(case: Case, threads: ThreadCounters) -> Iterator[Advice]:
    share = _ratio(threads.total("active_lanes"), WARP * threads.total("instructions"))
    if 0 < share < _POOR_SHARE:
        place, _ = _worst(threads, lambda each: WARP * each.get("instructions", 0) - each.get("active_lanes", 0))
        problem = f"Only {share:.0%} of a warp's lanes are active on average, and most are lost at {words.lines(place)}"
        change = "Give the lanes of a warp equal work, such as one row between them"
        yield case.predicted("divergence", problem, change, place, _scaled(case, _PER_STEP, share))


def _banks(case: Case, threads: ThreadCounters) -> Iterator[Advice]:
    if threads.total("bank_conflicts"):
        place, counts = _worst(threads, lambda each: each.get("bank_conflicts", 0))
        problem = f"Lanes queue {counts['bank_conflicts']:,.0f} times for banks of UB at {words.lines(place)}"
        change = "Pad the rows of the shared tile by 8 bytes"
        yield case.predicted("thread-bank-conflict", problem, change, place, _scaled(case, ("simt.ub_word",), 0))


def _atomics(case: Case, threads: ThreadCounters) -> Iterator[Advice]:
    if threads.total("gm_atomics"):
        place, counts = _worst(threads, lambda each: each.get("atomic_wait_cycles", 0))
        wait = _ratio(counts.get("atomic_wait_cycles", 0), counts.get("gm_atomics", 0))
        problem = f"Atomics on GM at {words.lines(place)} queue for {wait:,.0f} cycles each"
        change = "Combine in a warp or in shared memory first, and leave the old value unused if you can"
        yield case.predicted("atomic-contention", problem, change, place, _scaled(case, _ATOMICS, 1 / WARP))
    if threads.total("ub_atomics") and threads.total("atomic_conflicts") > WARP / 4 * threads.total("ub_atomics"):
        place, _ = _worst(threads, lambda each: each.get("atomic_conflicts", 0) * bool(each.get("ub_atomics")))
        problem = f"The lanes of a warp update the same words of UB at {words.lines(place)}"
        change = "Reduce within the warp, and let one lane update"
        yield case.predicted("atomic-contention", problem, change, place, _scaled(case, ("simt.ub_atomic*",), 1 / WARP))


def _divisions(case: Case, threads: ThreadCounters) -> Iterator[Advice]:
    if divisions := threads.total("divisions"):
        others = threads.total("instructions") / case.platform.rate("simt_alu")
        share = others / (others + divisions / case.platform.rate("simt_divide"))
        place, _ = _worst(threads, lambda each: each.get("divisions", 0))
        problem = f"Threads divide by a run-time value at {words.lines(place)}"
        change = "Make the divisor a constant, or multiply by its reciprocal with T.umulhi"
        yield case.predicted("slow-division", problem, change, place, _scaled(case, ("cost.simt_alu.latency",), share))


def _spills(case: Case, threads: ThreadCounters) -> Iterator[Advice]:
    if not threads.total("stack_lines"):
        return
    place, _ = _worst(threads, lambda each: each.get("stack_lines", 0))
    worst = max(threads.functions, key=lambda each: each.stack_bytes)
    problem = f"Each thread keeps {worst.stack_bytes} bytes on its stack, beside {worst.register_budget} registers"
    if case.source and register_budget(worst.threads) > worst.register_budget:
        tight = rewrite(case.source.kernel, lambda node: replace(node, bounds=0) if isinstance(node, Threads) else node)
        yield case.tried("spill", problem, f"Set launch_bounds to {worst.threads}", place, case.with_ir(tight))
        return
    share = threads.total("gm_lines") / (threads.total("gm_lines") + threads.total("stack_lines"))
    change = "Use fewer threads in a block, keep fewer values, or index local arrays with constants"
    yield case.predicted(
        "spill", problem, change, place, _scaled(case, ("simt.access", "simt.cache_latency", *_PER_LINE), share)
    )


def _blocks(case: Case, threads: ThreadCounters) -> Iterator[Advice]:
    cores = case.platform.vector_cores
    for launch in case.launches:
        blocks, place = launch.timing.blocks, threads.functions[0].location
        if blocks <= cores // 2 and threads.calls == sum(each.blocks for each in case.profile.timing.launches):
            waits = threads.launch_cycles / threads.cycles + (threads.total("gm_atomics") > 0)
            saved = launch.span_us * max(1 - waits, 0) * (1 - blocks / cores)
            problem = f"Threads run on {blocks} of the {cores} vector cores"
            yield case.predicted(
                "idle-cores", problem, f"Divide the work among {cores} blocks", place, case.duration_us - saved
            )
    if threads.calls > 2 * cores * len(threads.functions):
        share = threads.launch_cycles / threads.cycles
        problem = f"Starting {threads.calls:,.0f} blocks of threads takes {share:.0%} of their time"
        change = f"Launch {cores} blocks, and loop over the rest of the work in each"
        keys = "simt.dispatch", "simt.turnaround", "simt.warp_launch"
        yield case.predicted(
            "many-blocks", problem, change, threads.functions[0].location, _scaled(case, keys, cores / threads.calls)
        )


def _cache_hints(case: Case, threads: ThreadCounters) -> Iterator[Advice]:
    looked = {place: counts for place, counts in threads.lines.items() if counts.get("cached_lines")}
    streams = {
        place for place, counts in looked.items() if counts.get("cache_hits", 0) < _NO_REUSE * counts["cached_lines"]
    }
    if not streams or streams == set(looked):
        return

    def hinted(line: Instruction | Label) -> Instruction | Label:
        if isinstance(line, Instruction) and (
            line.form[:1] == ("wt",) or (line.form[:1] == ("ca",) and line.location in streams)
        ):
            return replace(line, form=("cg", *line.form[1:]))
        return line

    functions = tuple(replace(each, body=tuple(map(hinted, each.body))) for each in case.listing.functions)
    place = max(streams, key=lambda each: looked[each]["cached_lines"])
    problem = f"Data that is read once at {words.lines(place)} pushes what is reused out of the data cache"
    after = case.with_listing(replace(case.listing, functions=functions))
    yield case.tried("cache-hint", problem, "Load it with T.ldcg, and store results with T.stcg", place, after)
