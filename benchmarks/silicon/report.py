"""Predicted against measured, as Markdown tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from benchmarks.silicon.runs import DURATION, LOOP, Comparison, Run

LADDERS = ("add_ladder", "matmul_ladder", "simt_")
"""How the names begin of the groups in which each run is a change to the run before."""
LEAST_STEP = 0.1


def _table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


def _name(run: Run) -> tuple[str, str, str]:
    return run.chip, run.group, run.variant


def figures(comparisons: Sequence[Comparison]) -> str:
    rows = [
        (*_name(each.run), each.metric, f"{each.predicted_us:,.2f}", f"{each.measured_us:,.2f}", f"{each.error:+.1%}")
        for each in comparisons
    ]
    return _table(("Chip", "Group", "Run", "Figure", "Predicted, us", "Measured, us", "Error"), rows)


def _errors(comparisons: Sequence[Comparison]) -> tuple[object, ...]:
    if not comparisons:
        return "", "", ""
    errors = [each.error for each in comparisons]
    return len(errors), f"{fmean(map(abs, errors)):.1%}", f"{max(errors, key=abs):+.0%}"


def summary(comparisons: Sequence[Comparison]) -> str:
    """The mean absolute error and the worst, by chip and group."""
    chips: dict[str, dict[str, list[Comparison]]] = defaultdict(lambda: defaultdict(list))
    for each in comparisons:
        chips[each.run.chip][each.run.group].append(each)
    rows = []
    for chip, groups in sorted(chips.items()):
        everything = {"**all**": [each for group in groups.values() for each in group]} if len(groups) > 1 else {}
        for name, group in (groups | everything).items():
            durations = [each for each in group if each.metric == DURATION]
            parts = [each for each in group if each.metric != DURATION]
            rows.append((chip, name, *_errors(durations), *_errors(parts)))
    return _table(("Chip", "Group", "Durations", "Mean", "Worst", "Pipe and loop times", "Mean", "Worst"), rows)


def ladder_steps(comparisons: Sequence[Comparison]) -> Iterator[tuple[Run, float, float]]:
    """Each run whose duration on silicon is far from that of the rung before, with both changes: predicted first."""
    rungs = [each for each in comparisons if each.run.group.startswith(LADDERS) and each.metric in (DURATION, LOOP)]
    for before, after in pairwise(rungs):
        measured = after.measured_us / before.measured_us - 1
        if _name(before.run)[:2] == _name(after.run)[:2] and abs(measured) > LEAST_STEP:
            yield after.run, after.predicted_us / before.predicted_us - 1, measured


def ladders(comparisons: Sequence[Comparison]) -> str:
    rows = [
        (*_name(run), f"{predicted:+.0%}", f"{measured:+.0%}", "yes" if predicted * measured > 0 else "NO")
        for run, predicted, measured in ladder_steps(comparisons)
    ]
    return _table(("Chip", "Ladder", "Step to", "Predicted", "Measured", "Same way"), rows)


def left_out(runs: Sequence[Run]) -> str:
    rows = [(*_name(run), run.not_rebuilt) for run in runs if not run.kernel]
    return _table(("Chip", "Group", "Run", "Not rebuilt because"), rows) if rows else "Every run is rebuilt."
