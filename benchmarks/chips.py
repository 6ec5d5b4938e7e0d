"""Compile and time the shape suite for several platforms, and print one Markdown table."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.shapes.suite import FAMILIES, SHAPES, Shape
from isa_spec.platform import PlatformError, load_platform
from tilelang import CompileError

EXAMPLES = ("910B1", *map(str, sorted((Path(__file__).parents[1] / "samples" / "chips").glob("*.toml"))))


def duration_us(shape: Shape, platform: str, check: bool) -> float | None:
    """None if the chip cannot hold the kernel."""
    try:
        if check:
            shape.small().check(platform)
        return shape.estimate(platform).duration_us
    except CompileError as error:
        print(f"{shape} on {platform}: {error}", file=sys.stderr)
        return None


def relative_times(rows: Sequence[Sequence[float | None]]) -> list[float]:
    """Each column over the first, in geometric mean over the rows that every column has."""
    whole = [[time for time in row if time is not None] for row in rows if None not in row]
    return [geometric_mean(column) for column in zip(*([time / row[0] for time in row] for row in whole), strict=True)]


def _print_row(*cells: str) -> None:
    print(f"| {cells[0]:<44} | {' | '.join(f'{cell:>10}' for cell in cells[1:])} |", flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chips", description=__doc__)
    parser.add_argument("platforms", nargs="*", default=EXAMPLES, help="names or files; by default, samples/chips")
    parser.add_argument("--family", action="append", choices=FAMILIES, help="only this family; may be repeated")
    parser.add_argument("--match", action="append", metavar="TEXT", help="only shapes with this text; may be repeated")
    parser.add_argument("--no-check", action="store_true", help="skip the values")
    parser.add_argument("--json", action="store_true", help="print JSON instead")
    options = parser.parse_args(arguments)
    shapes = [each for each in SHAPES if each.family in (options.family or FAMILIES)]
    shapes = [each for each in shapes if any(text in str(each) for text in options.match or [""])]
    if not shapes:
        parser.error("no shape matches")
    try:
        names = [load_platform(platform).name for platform in options.platforms]
    except PlatformError as error:
        parser.error(str(error))

    show = (lambda *cells: None) if options.json else _print_row
    show("Time, us", *names)
    show("---", *["---:"] * len(names))
    rows = {}
    for shape in shapes:
        row = rows[str(shape)] = [duration_us(shape, platform, not options.no_check) for platform in options.platforms]
        show(str(shape), *("refused" if time is None else f"{time:,.1f}" for time in row))
    relative = relative_times(list(rows.values()))
    if relative:
        show(f"Over {names[0]}, in geometric mean", *(f"{ratio:.2f}" for ratio in relative))
    if options.json:
        print(json.dumps({"platforms": names, "duration_us": rows, "relative": relative}, indent=2))


if __name__ == "__main__":
    main()
