"""The comparison with measurements: its arithmetic, and the command."""

from xml.etree import ElementTree

import pytest

from benchmarks.silicon import report
from benchmarks.silicon.__main__ import main
from benchmarks.silicon.refit import STARTS, with_entry
from benchmarks.silicon.runs import Comparison, Run, published_runs
from isa_spec.platform import load_platform
from isa_spec.platform_file import PlatformFile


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
    main(["--group", "mmad_chain", "--plot", str(tmp_path / "plot.svg")])
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()]
    errors = [float(row[-1].rstrip("%")) for row in rows if "cube.m" in row]
    assert len(errors) == 4 and max(map(abs, errors)) < 2
    marks = ElementTree.parse(tmp_path / "plot.svg").findall("{*}circle")
    assert len(marks) == 4 + 3  # the figures, and the legend


def test_a_refit_changes_the_key_of_the_right_table():
    text = "[a]\nrate = 1\n\n[b]\nmiss_rate = 2\nrate = 3\n"
    assert with_entry(text, "b.rate", "4") == text.replace("3", "4")
    with pytest.raises(ValueError, match="no line for a.miss_rate"):
        with_entry(text, "a.miss_rate", "4")


@pytest.mark.parametrize("chip", STARTS)
def test_no_fit_starts_from_the_result_of_an_earlier_one(chip):
    fitted = {name for name, constant in load_platform(chip).constants.items() if constant.basis == "fitted"}
    fitted = {name for name in fitted if "simt" not in name}  # those are fitted to the thread kernels alone
    assert fitted and fitted <= set(PlatformFile(STARTS[chip]).entries)
