"""Checks what a caller chooses about a run, before the simulator sees it."""

from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral
from typing import Any

from backend_sim import RunOptions
from isa_spec.errors import unknown
from isa_spec.listing import Location
from tilelang.errors import ArgumentError

_CHOOSABLE = tuple(option.name for option in fields(RunOptions) if option.name not in ("checks", "timing"))


def checked_run_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` as fields of `RunOptions`."""
    for name in options.keys() - _CHOOSABLE:
        raise ArgumentError(unknown("option", name, _CHOOSABLE))
    checked = dict(options)
    if options.get("schedule") is not None:
        checked["schedule"] = _integer("the schedule", options["schedule"], least=0)
    if "instruction_budget" in options:
        checked["instruction_budget"] = _integer("the instruction budget", options["instruction_budget"], least=1)
    if "breakpoints" in options:
        lines = options["breakpoints"]
        checked["breakpoints"] = tuple(map(_breakpoint, lines if isinstance(lines, list | tuple | set) else [lines]))
    return checked


def _integer(what: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) < 1 << 63:
        raise ArgumentError(f"{what} must be an integer from {least} to 2**63 - 1, not {value!r}")
    return int(value)


def _breakpoint(place: object) -> int | Location:
    if isinstance(place, Location):
        return place
    file, _, line = str(place).rpartition(":")
    if not (line.isascii() and line.isdigit()):
        raise ArgumentError(f"a breakpoint is LINE or FILE:LINE, not {place!r}")
    return Location(file, int(line)) if file else int(line)
