"""`tilelang platforms`, `passes` and `isa`: reference pages made from the data that the tools use."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table

from isa_spec import reference
from isa_spec.dtypes import DType
from isa_spec.machine import Memory
from isa_spec.platform import ALIASES, Platform, builtin_platforms, load_platform
from tilelang.cli import options
from tilelang.cli.reporting import reporting
from tilelang.errors import ArgumentError
from tilelang.utils.target import DEFAULT_PLATFORM

_PIPED_WIDTH = 200


def platforms(
    name: Annotated[
        str | None, typer.Argument(help="Show every constant of this platform or TOML file.", show_default=False)
    ] = None,
    json: options.Json = False,
) -> None:
    """List the chips that can be simulated."""
    with reporting(json) as report:
        if name is not None:
            platform = load_platform(name)
            constants = {key: asdict(constant) for key, constant in platform.constants.items()}
            rows = [(key, f"{c.value:.12g} {c.unit}", c.basis, c.note) for key, c in platform.constants.items()]
            table = _table(("constant", "value", "basis", "note"), rows)
            report.finish(
                f"{platform.name}: {platform.description}\n\n{table}", _facts(platform) | {"constants": constants}
            )
        facts = [_facts(load_platform(each)) for each in builtin_platforms()]
        headings = ("platform", "cube+vector", "MHz", "UB KB", "L0C KB", "L2 MB", "HBM GB/s", "fp16 TFLOPS")
        report.finish(_table(headings, map(_platform_row, facts)), {"default": DEFAULT_PLATFORM, "platforms": facts})


def _facts(platform: Platform) -> dict[str, Any]:
    return {
        "name": platform.name,
        "aliases": [alias for alias, name in ALIASES.items() if name == platform.source],
        "description": platform.description,
        "arch": platform.arch,
        "cube_cores": platform.cube_cores,
        "vector_cores": platform.vector_cores,
        "clock_mhz": platform.clock_mhz,
        "memory_bytes": {**platform.capacity, "l2": platform.l2_bytes},
        "hbm_bytes_per_second": platform.hbm_bandwidth,
        "float16_cube_flops": platform.cube_peak(DType.F16),
    }


def _platform_row(facts: dict[str, Any]) -> list[str]:
    remarks = [*facts["aliases"], *(["default"] if facts["name"] == DEFAULT_PLATFORM else [])]
    memory = facts["memory_bytes"]
    return [
        facts["name"] + (f" ({', '.join(remarks)})" if remarks else ""),
        f"{facts['cube_cores']}+{facts['vector_cores']}",
        f"{facts['clock_mhz']:g}",
        *(str(size) for size in (memory[Memory.UB] >> 10, memory[Memory.L0C] >> 10, memory["l2"] >> 20)),
        f"{facts['hbm_bytes_per_second'] / 1e9:.0f}",
        f"{facts['float16_cube_flops'] / 1e12:.0f}",
    ]


def passes(json: options.Json = False) -> None:
    """List the compiler's passes in order, and what --disable-pass does to each."""
    with reporting(json) as report:
        from compiler.pipeline import PIPELINE  # slow to import, and the other commands may not need it

        rows = [(step.name, step.summary, step.when_disabled or "cannot be disabled") for step in PIPELINE]
        data = [{"name": step.name, "summary": step.summary, "when_disabled": step.when_disabled} for step in PIPELINE]
        report.finish(_table(("pass", "what it does", "when disabled"), rows), {"passes": data})


def isa(
    mnemonic: Annotated[str | None, typer.Argument(help="Describe this instruction.", show_default=False)] = None,
    json: options.Json = False,
) -> None:
    """List the instructions that a listing may hold."""
    with reporting(json) as report:
        if mnemonic is None:
            report.finish(reference.overview_text(), {"instructions": [each.to_dict() for each in reference.entries()]})
        try:
            entry = reference.entry_for(mnemonic)
        except ValueError as error:
            raise ArgumentError(str(error)) from None
        report.finish(reference.entry_text(mnemonic), entry.to_dict())


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    table = Table(Column(headings[0], no_wrap=True), *headings[1:], box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
