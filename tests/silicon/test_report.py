"""The comparison with measurements: its arithmetic, and the command."""

from xml.etree import ElementTree

import pytest

from benchmarks.silicon import report
from benchmarks.silicon.__main__ import main
from benchmarks.silicon.runs import Comparison, Run, published_runs


def rung(chip, variant, predicted, measured):
    return Comparison(Run("add_ladder", chip, variant, "add()", "", {"duration": measured}), "duration", predicted)


LADDER = [rung("X", "a", 110, 100), rung("X", "b", 120, 80), rung("X", "c", 60, 75), rung("Y", "a", 10, 10)]


def test_errors_of_opposite_sign_do_not_cancel():
    assert "| X | add_ladder | 3 | 26.7% | +50% |" in report.summary(LADDER)


def test_only_a_large_step_on_one_chip_counts_and_the_wrong_way_shows():
    assert report.ladders(LADDER).splitlines()[2:] == ["| X | add_ladder | b | +9% | -20% | NO |"]


def test_a_run_has_either_figures_or_a_reason():
    for run in published_runs():
        assert bool(run.kernel) == bool(run.measured_us) != bool(run.not_rebuilt), run


def test_ticks_and_cycles_become_microseconds():
    measured = {run.variant: run.measured_us for run in published_runs()}
    assert measured["s1_no_conflict"] == {"loop": pytest.approx(2390 * 0.02)}
    assert measured["n128_unit_flag0"] == {"cube.m": pytest.approx(2172 / 1850)}


def test_the_command_compares_a_group_and_plots_it(tmp_path, capsys):
    main(["--group", "softmax_one_core", "--group", "mmad_chain", "--plot", str(tmp_path / "plot.svg")])
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()]
    errors = [float(row[-1].rstrip("%")) for row in rows if "cube.m" in row]
    assert len(errors) == 4 and max(map(abs, errors)) < 2
    assert ["950PR", "softmax_one_core", "case2_fused", "the language has no register code"] in rows
    marks = ElementTree.parse(tmp_path / "plot.svg").findall("{*}circle")
    assert len(marks) == 5 + 4  # the figures, and the legend
