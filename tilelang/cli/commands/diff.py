"""`tilelang diff`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from tilelang.cli import options
from tilelang.cli.reporting import Status, reporting
from tilelang.errors import ArgumentError


def diff(
    before: Annotated[Path, typer.Argument(metavar="A.json", show_default=False, help="The earlier profile.")],
    after: Annotated[Path, typer.Argument(metavar="B.json", show_default=False, help="The later one.")],
    threshold: Annotated[
        str | None,
        typer.Option("--threshold", metavar="PERCENT", help="Exit with status 1 if B is slower by more than this."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Show two profiles side by side: durations, traffic, pipes, the critical path and the lines that changed most."""
    from tilelang.reports.comparison import Comparison
    from tilelang.reports.stored import read_profile

    with reporting(json) as report:
        percent = None if threshold is None else _percent(threshold)
        comparison = Comparison(read_profile(before), read_profile(after))
        regressed = percent is not None and comparison.is_slower_by(percent / 100)
        lines = [comparison.render((before.name, after.name) if before.name != after.name else ("A", "B"))]
        if percent is not None:
            verdict = (
                "regression: {} is over {:g}% slower than {}" if regressed else "{} is at most {:g}% slower than {}"
            )
            lines += ["", verdict.format(after, percent, before)]
        data = comparison.to_dict() | {"threshold_percent": percent, "regression": regressed}
        report.finish("\n".join(lines), data, Status.KERNEL if regressed else Status.FINE)


def _percent(text: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise ArgumentError(f"--threshold takes a percentage of 0 or more, such as 5 or 2.5%, not {text!r}")
    return percent
