"""What the page's scripts are given."""

from __future__ import annotations

import base64
import difflib
import linecache
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from backend_sim.detail.accounts import CAUSE_NAMES
from backend_sim.detail.events import NONE
from backend_sim.timing.chip import PIPES_PER_CORE
from backend_sim.timing.ticks import TICKS_PER_CYCLE
from compiler.ir.text import format_kernel
from compiler.ir.traverse import buffers_in
from isa_spec.footprint import Use
from isa_spec.listing import Function, Label
from isa_spec.machine import Memory, Pipe
from isa_spec.printer import format_instruction
from tilelang.reports.detail import Detail
from tilelang.reports.hotspots import site_costs
from tilelang.reports.timeline import MOST_SLICES, Timeline

if TYPE_CHECKING:
    from tilelang.runtime.profile import Profile

_CONTEXT_LINES = 6


def page_data(profile: Profile, most_slices: int | None) -> dict[str, Any]:
    detail, platform = profile.detail, profile.platform
    return {
        "report": profile.to_dict(),
        "headline": profile.headline(),
        "bandwidths": {"HBM": platform.hbm_bandwidth, "L2": platform.value("gm.l2_bandwidth") * 1e9},
        "capacities": {memory: size for memory, size in platform.capacity.items() if memory is not Memory.GM},
        "timeline": _timeline(detail, Timeline(detail, with_flags=False, most=most_slices or MOST_SLICES)),
        "sites": list(_sites(detail)),
        "functions": [_function(detail, function) for function in detail.subject.kernel.listing.functions],
        "gm_scratch": _gm_scratch(detail),
        "sources": _sources(detail),
        "stages": list(_stages(detail)),
    }


def _packed(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(values.astype("<u4").tobytes(), 3)).decode()


def _timeline(detail: Detail, timeline: Timeline) -> dict[str, Any]:
    """Columns of 32-bit words. Starts and blocks are differences from the slice before, which compress well."""
    events, pipes = detail.events, list(Pipe)
    unit = max(TICKS_PER_CYCLE // 4, (events.total >> 31) + 1)
    start, end = timeline.start // unit, timeline.end // unit
    tracks, counts = np.unique(timeline.track, return_counts=True)
    names = {core.number: core.name for core in detail.accounts.cores}
    setter = events.setter[timeline.row]
    return {
        "description": timeline.description,
        "unit_us": events.us(unit),
        "total": events.total // unit + 1,
        "kinds": [*CAUSE_NAMES, "work", "scalar"],
        "tracks": [
            {"core": names[track // PIPES_PER_CORE], "pipe": pipes[track % PIPES_PER_CORE], "count": count}
            for track, count in zip(tracks.tolist(), counts.tolist(), strict=True)
        ],
        "columns": {
            "start": _packed(np.diff(start, prepend=0)),
            "length": _packed(end - start),
            "kind": _packed(timeline.what),
            "site": _packed(events.site[timeline.row]),
            "block": _packed(np.diff(events.block[timeline.row], prepend=0)),
            "setter": _packed(np.where(setter == NONE, len(events.sites), events.site[setter])),
            "critical": _packed(detail.path.work[timeline.row] > 0),
        },
    }


def _sites(detail: Detail) -> Iterator[dict[str, Any]]:
    for site, cost in zip(detail.events.sites, site_costs(detail), strict=True):
        on_chip = [(region.name, use) for region, use in site.uses if region.memory is not Memory.GM]
        yield cost | {
            "text": format_instruction(site.instruction),
            "function": site.function.name,
            "file": site.location and site.location.file,
            "line": site.location and site.location.line,
            "reads": [name for name, use in on_chip if Use.READ in use],
            "writes": [name for name, use in on_chip if Use.WRITE in use],
        }


def _function(detail: Detail, function: Function) -> dict[str, Any]:
    """A line of its body is the number of a site, or else text."""
    source, numbers = detail.subject.kernel.source, (s.number for s in detail.events.sites if s.function is function)
    written = {buffer.name for buffer in buffers_in(source.kernel)} if source else None
    buffers = [
        {name: getattr(buffer, name) for name in ("name", "memory", "address", "size")}
        | {"type": f"{buffer.dtype}{list(buffer.shape)}", "scratch": written is not None and buffer.name not in written}
        for buffer in function.buffers
    ]
    body = [
        f"{line.name}:" if isinstance(line, Label) else next(numbers, f"    {format_instruction(line)}")
        for line in function.body
    ]
    return {"name": function.name, "kind": function.kind, "buffers": buffers, "body": body}


def _gm_scratch(detail: Detail) -> dict[str, int]:
    kernel = detail.subject.kernel
    return {param.name: detail.timing.placement[param.name][1] for param in kernel.listing.params[len(kernel.params) :]}


def _sources(detail: Detail) -> list[dict[str, Any]]:
    """Of each file, the lines around those that have instructions."""
    wanted: dict[str, set[int]] = defaultdict(set)
    for site in detail.events.sites:
        if site.location:
            line = site.location.line
            wanted[site.location.file].update(range(max(line - _CONTEXT_LINES, 1), line + _CONTEXT_LINES + 1))
    return [
        {
            "file": file,
            "lines": [
                (number, text.rstrip()) for number in sorted(numbers) if (text := linecache.getline(file, number))
            ],
        }
        for file, numbers in wanted.items()
    ]


def _stages(detail: Detail) -> Iterator[dict[str, Any]]:
    """Each stage as a diff with full context: a line starts with `+`, `-` or a space."""
    source, before = detail.subject.kernel.source, None
    for name, kernel in source.stages().items() if source else ():
        lines = [
            " @".join(part.rstrip() for part in line.rsplit(" @", 1)) for line in format_kernel(kernel).splitlines()
        ]
        diff = (
            list(difflib.unified_diff(before, lines, n=len(before) + len(lines), lineterm=""))[3:] if before else None
        )
        yield {"name": name, "lines": [f" {line}" for line in lines] if diff is None else diff}
        before = lines
