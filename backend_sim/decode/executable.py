"""A whole listing, decoded for one way of running it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath

from backend_sim.checks.register_calls import RegisterCall
from backend_sim.decode.program import Program, Recipe, decode
from backend_sim.decode.sites import Numbering, Region, Site
from backend_sim.decode.slicing import ControlSlice
from backend_sim.decode.tagging import watched_syncs
from backend_sim.simt.decode import decode as decode_threads
from backend_sim.trace import Probe
from isa_spec.listing import Location


@dataclass(frozen=True)
class Mode:
    """The options that change the micro-ops."""

    native: bool
    values: bool
    timing: bool
    """With neither values nor timing, only control flow runs."""
    checks: bool = False
    trap_nan: bool = False
    breakpoints: tuple[int | Location, ...] = ()


class Executable:
    def __init__(self, numbering: Numbering, mode: Mode, probe: Probe | None) -> None:
        self.numbering, self.mode = numbering, mode
        bodies = numbering.bodies
        self.watched = [site for body in bodies.values() for site in watched_syncs(body)] if mode.checks else []
        self.register_calls = {
            site: call for site in numbering.sites if mode.checks and (call := RegisterCall.of(site))
        }
        control = None if mode.values else ControlSlice(numbering, jumps_only=not mode.timing)
        self.needed = None if control is None else frozenset(control.sites)
        """The sites that an estimate runs."""
        self.needed_tensors: frozenset[Region] = frozenset(control.tensors if control else ())
        self.touches_memory = control is None or control.writes
        recipe = Recipe(
            probe=probe,
            checks=mode.checks,
            trap_nan=mode.trap_nan,
            watches={site: number for number, site in enumerate(self.watched, 1)},
            register_calls=self.register_calls,
            breaks=set(_breaks(numbering, mode.breakpoints)) if mode.breakpoints else None,
            needed=self.needed,
            skims=not mode.values and not mode.timing,
        )
        self.thread_slices = control.threads if control else {}
        self.routines = {
            site: decode_threads(site.threads, numbering.platform, self.thread_slices.get(site), recipe.skims)
            for site in numbering.sites
            if site.threads
        }
        self.programs: Mapping[str, Program] = {name: decode(body, recipe) for name, body in bodies.items()}


def _breaks(numbering: Numbering, breakpoints: tuple[int | Location, ...]) -> Iterator[Site]:
    """A run of instructions from one line stops at its first."""
    for breakpoint in breakpoints:
        matching = {site.number for site in numbering.sites if comes_from(site, breakpoint)}
        if not matching:
            where = breakpoint if isinstance(breakpoint, Location) else f"line {breakpoint}"
            lines = sorted({site.location.line for site in numbering.sites if site.location})
            raise ValueError(f"no instruction comes from {where}; these lines have some: {', '.join(map(str, lines))}")
        sites = (numbering.sites[number] for number in matching)
        yield from (site for site in sites if site.index == 0 or site.number - 1 not in matching)


def comes_from(site: Site, breakpoint: int | Location) -> bool:
    if isinstance(breakpoint, int):
        return site.location is not None and site.location.line == breakpoint
    tail = PurePath(breakpoint.file).parts
    places = (place for place in (site.location, site.instruction.origin) if place and place.line == breakpoint.line)
    return any(PurePath(place.file).parts[-len(tail) :] == tail for place in places)
