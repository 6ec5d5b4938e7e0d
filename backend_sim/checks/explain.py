"""Puts what the checks found into words."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from backend_sim.checks.accesses import SEVERAL_BLOCKS, Mark
from backend_sim.checks.clocks import AGENTS_PER_CORE
from backend_sim.checks.layout import Tracker, origin_of, region_tagged
from backend_sim.checks.reports import Problem, Report
from backend_sim.checks.shadow import MIXED
from backend_sim.checks.surplus import DOUBTFUL, USEFUL
from backend_sim.decode.executable import Executable
from backend_sim.decode.sites import Region, Site
from backend_sim.engine.codes import Role as Roles
from backend_sim.findings import Finding, FindingKind, Severity
from backend_sim.grid import Grid, HostCore
from isa_spec.formula import ceil_div
from isa_spec.listing import Location, Role
from isa_spec.machine import BLOCK, CROSS_COUNTER_MAX, Pipe, has_flag
from isa_spec.undefined import HARMFUL


class _Party(NamedTuple):
    """One of the two accesses in a report."""

    site: Site
    core: HostCore
    block: int
    role: int

    def does(self) -> str:
        verb = (
            "atomically updates" if self.role & Roles.ANY_ATOMIC else "writes" if self.role & Roles.WRITES else "reads"
        )
        return f"{self.site} (pipe {self.site.pipe.name}) {verb}"

    def where(self) -> str:
        return "another block" if self.block == SEVERAL_BLOCKS else self.core.describe(self.block)


def launch_findings(tracker: Tracker, grid: Grid) -> Iterator[Finding]:
    """One finding for each problem and set of lines."""
    pool, seen = tracker.state.reports, set()
    for start in range(1, pool.used, Report.SIZE):
        entry = pool.words[start : start + Report.SIZE].tolist()
        problem, site = entry[Report.PROBLEM], grid.sites[entry[Report.SITE]]
        if problem >= Problem.DOUBLE_SET:
            key: object = (problem, site.location or site, site.instruction.form)
            finding = _flag_finding(problem, site, grid.sites[entry[Report.OTHER_SITE]], entry[Report.START])
        else:
            lines = frozenset(each.location or each for each in (site, grid.sites[entry[Report.OTHER_SITE]]))
            key, finding = (problem, lines, entry[Report.REGION]), _conflict_finding(grid, entry)
        if key not in seen:
            seen.add(key)
            yield finding


def _conflict_finding(grid: Grid, entry: list[int]) -> Finding:
    def party(site: int, agent: int, block: int, role: int) -> _Party:
        return _Party(grid.sites[entry[site]], grid.cores[entry[agent] // AGENTS_PER_CORE], entry[block], entry[role])

    later = party(Report.SITE, Report.AGENT, Report.BLOCK, Report.ROLE)
    earlier = party(Report.OTHER_SITE, Report.OTHER_AGENT, Report.OTHER_BLOCK, Report.OTHER_ROLE)
    region = grid.executable.numbering.regions[entry[Report.REGION]]
    what = f"bytes {max(entry[Report.START], 0)} to {entry[Report.STOP] - 1} of {region.name}"
    theirs = "them"
    if region.name not in (each.name for each in earlier.site.regions.values()):
        aliases = (each.name for each in earlier.site.regions.values() if each.memory is region.memory)
        theirs = f"them, through {' or '.join(dict.fromkeys(aliases))}"
    same_core = earlier.where() == later.where()
    if same_core:
        clash = f"on {later.where()}, {later.does()} {what}, and {earlier.does()} {theirs}"
    else:
        clash = f"on {later.where()}, {later.does()} {what}, and on {earlier.where()}, {earlier.does()} {theirs}"
    kind = FindingKind.STALE_CACHE
    match entry[Report.PROBLEM]:
        case Problem.RACE:
            kind, message = FindingKind.RACE, f"{clash}. Nothing orders the two: {_mend(earlier, later, same_core)}"
        case Problem.UNFLUSHED_STORE:
            message = f"{clash}. The scalar store may still be in its core's data cache: flush the cache after it"
        case Problem.STALE_LINE:
            message = f"{clash}. The scalar unit cached that line before the write: flush its cache before the load"
        case _:
            message = (
                f"{later.site} on {later.where()} and {earlier.site} on {earlier.where()} both store to the cache "
                f"line that holds {what}, so either can undo the other. Give each core whole lines, or copy from UB"
            )
    return Finding.of(kind, message, later.site.location, earlier.site.location)


def _mend(earlier: _Party, later: _Party, same_core: bool) -> str:
    source, destination = earlier.site.pipe, later.site.pipe
    if earlier.block != later.block:
        return "blocks run in no fixed order, so give each its own bytes or update them atomically"
    if not same_core:
        pipe = Pipe.MTE3 if source is Pipe.S else source
        return f'put set_cross_flag("{pipe}", id) after the one and wait_cross_flag(id) before the other'
    if source is destination:
        return f'put pipe_barrier("{source}") between them'
    if earlier.role & later.role & Mark.UNIT_FLAG:
        return "the unit flag runs them against program order, so give mode 3 only to the last of each side"
    if (earlier.role | later.role) & Mark.UNIT_FLAG and {source, destination} == {Pipe.M, Pipe.FIX}:
        return "only one of them uses the unit flag, and both must"
    if not has_flag(later.core.kind, source, destination):
        return "put barrier_all() between them"
    pair = f'("{source}", "{destination}", id)'
    return f"put set_flag{pair} after {earlier.site.location} and wait_flag{pair} before {later.site.location}"


def _flag_finding(problem: int, site: Site, other: Site, flag_id: int) -> Finding:
    if problem == Problem.RUNS_AHEAD:
        message = (
            f"nothing keeps this core within {CROSS_COUNTER_MAX} signals of cross-core flag {flag_id}, which is all "
            "that its counter holds. Make it wait for a flag in the other direction"
        )
        return Finding(
            FindingKind.FLAG_OVERFLOW.value, Severity.HAZARD.value, message, tuple(filter(None, [site.location]))
        )
    if problem == Problem.LEFT_FULL:
        message = (
            f"{site.name} leaves unit flags set when the core ends, which would hang the next multiply that uses them. "
            "Copy all that it covers out of L0C with unit_flag=3"
        )
        return Finding(FindingKind.LEFT_SET.value, Severity.HAZARD.value, message, tuple(filter(None, [site.location])))
    source, destination = site.instruction.form
    flag = f"flag {flag_id} from {source.name} to {destination.name}"
    if problem == Problem.FLAG_LEFT_SET:
        message = f"{flag} is still set when the core ends, and the next kernel would find it so. Wait for it"
        return Finding.of(FindingKind.LEFT_SET, message, site.location)
    if problem == Problem.UNPROVED_SET:
        message = f"{flag} is set again, and nothing puts that after the wait that consumes the last set"
    else:
        since = "" if other is site else f" since {other.location}"
        message = f"{flag} is set again with no wait{since}. A flag is one bit, so one of the two sets is lost"
    return Finding.of(FindingKind.DOUBLE_SET, message, site.location, other.location)


def atomic_left_on(grid: Grid) -> Iterator[Finding]:
    bodies = dict.fromkeys(core.program.body for core in grid.cores if core.state.leaves_atomic_on)
    for body in bodies:
        locations = [site.location for site in body.sites if site.enables_atomics]
        message = "the atomic mode is still on when the core ends, and would change the next kernel's stores"
        yield Finding.of(FindingKind.LEFT_SET, message, *locations)


def surplus_syncs(tracker: Tracker, executable: Executable) -> Iterator[Finding]:
    """A line is surplus if it ran and none of its barriers and waits ordered anything."""
    lines: dict[Location | None, dict[int, Site]] = defaultdict(dict)
    for site, verdict in zip(executable.watched, tracker.state.verdicts[1:], strict=True):
        lines[site.location][verdict] = site
    for location, verdicts in lines.items():
        if DOUBTFUL in verdicts and USEFUL not in verdicts:
            message = f"{verdicts[DOUBTFUL].name} ordered nothing in this run that was not in order without it"
            yield Finding.of(FindingKind.SURPLUS_SYNC, message, location)


def undefined_results(tracker: Tracker) -> Iterator[Finding]:
    """The undefined bytes that the caller is left with."""
    for name, tensor in tracker.numbering.tensors.items():
        place, size = int(tracker.places[tensor.number]), tracker.arguments.tensors[name].size
        if place < 0 or not size or tracker.numbering.params[name].role is Role.WORKSPACE:
            continue
        if tracker.summary[place // BLOCK : ceil_div(place + size, BLOCK)].any():
            for tag, (count, first) in _undefined_bytes(tracker, place, place + size).items():
                yield _undefined_finding(tracker, tensor, tag, count, first)


def _undefined_bytes(tracker: Tracker, start: int, stop: int) -> dict[int, tuple[int, int]]:
    """For each tag in a tracked range: how many bytes have it, and the first of them."""
    found: dict[int, tuple[int, int]] = {}
    first_block, last_block = start // BLOCK, (stop - 1) // BLOCK
    summary, blocks = tracker.summary[first_block : last_block + 1].copy(), tracker.tags.reshape(-1, BLOCK)
    for edge in (0, len(summary) - 1):  # only some of an edge block's bytes count
        if summary[edge] != MIXED:
            blocks[first_block + edge], summary[edge] = summary[edge], MIXED
    mixed = np.flatnonzero(summary == MIXED) + first_block
    tags = blocks[mixed]
    tags[0, : start % BLOCK], tags[-1, (stop - 1) % BLOCK + 1 :] = 0, 0
    for tag in np.union1d(summary[(summary != 0) & (summary != MIXED)], tags[tags != 0]).tolist():
        whole, parts = summary == tag, tags == tag
        firsts = [(first_block + int(whole.argmax())) * BLOCK] if whole.any() else []
        firsts += [int(mixed[parts.argmax() // BLOCK] * BLOCK + parts.argmax() % BLOCK)] if parts.any() else []
        found[tag] = (int(whole.sum()) * BLOCK + int(parts.sum()), min(firsts))
    return found


def _undefined_finding(tracker: Tracker, tensor: Region, tag: int, count: int, first: int) -> Finding:
    numbering, spoilers = tracker.numbering, tracker.state.spoilers
    param = numbering.params[tensor.name]
    element, shape = (first - int(tracker.places[tensor.number])) // param.dtype.size, tracker.arguments.shape(param)
    index = np.unravel_index(element, shape) if shape and element < np.prod(shape, dtype=float) else (element,)
    what = f"{count:,} bytes of {tensor.name}, the first in {tensor.name}[{', '.join(map(str, index))}],"
    stores = [site for site in numbering.sites if spoilers[2 * site.number] <= first < spoilers[2 * site.number + 1]]
    if not stores:
        writers = [site.location for site in numbering.sites if tensor in site.written]
        return Finding.of(FindingKind.UNINITIALISED, f"{what} are never written", *writers[:1], param.origin)
    origin = region_tagged(numbering, tag)
    source = origin.name if origin else "a buffer"
    if not tag & HARMFUL:
        message = f"{what} are undefined padding of {source}, stored by {stores[0]}"
        return Finding.of(FindingKind.UNDEFINED_PADDING, message, *(site.location for site in stores))
    hint = (
        ". An output starts undefined: clear it before an atomic update" if tag & ~HARMFUL == origin_of(tensor) else ""
    )
    message = f"{what} are stored by {stores[0]}, and depend on bytes of {source} that were never written{hint}"
    return Finding.of(FindingKind.UNINITIALISED, message, *(site.location for site in stores))
