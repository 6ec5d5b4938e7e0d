"""Estimate the published kernels, and print the cost model's error against their measurements."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import track

from benchmarks.silicon import report
from benchmarks.silicon.plot import correlation_svg
from benchmarks.silicon.runs import compare_all, published_runs


def main(arguments: Sequence[str] | None = None) -> None:
    runs = published_runs()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.silicon", description=__doc__)
    groups = sorted({run.group for run in runs if run.kernel})
    parser.add_argument("--group", action="append", choices=groups, help="only this group; may be repeated")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="write the correlation plot")
    options = parser.parse_args(arguments)
    if options.plot and not options.plot.parent.is_dir():
        parser.error(f"there is no folder {options.plot.parent}")

    runs = [run for run in runs if not options.group or run.group in options.group]
    rebuilt = track([run for run in runs if run.kernel], "Estimating", console=Console(stderr=True), transient=True)
    comparisons = compare_all(rebuilt)
    tables = report.figures(comparisons), report.left_out(runs), report.ladders(comparisons)
    print(*tables, report.summary(comparisons), sep="\n\n")
    if options.plot:
        options.plot.write_text(correlation_svg(comparisons), encoding="utf-8")


if __name__ == "__main__":
    main()
