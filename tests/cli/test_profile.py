"""`profile` and its files, `diff`, and the time axis of `exec`."""

import io
import json
import time
from pathlib import Path

import pytest

from backend_sim import progress as simulator_progress
from tilelang.cli import progress


def test_profile_prints_its_report_and_writes_its_files(tilelang):
    text = tilelang("profile scale.py --trace t.json --html p.html --csv s.csv").out
    assert all(title in text for title in ("Advice", "<- binds", "times the minimum", "Critical path", "scale.py:15"))
    assert "calibrated on the 910B1 and 950PR, not on A3" in text
    assert any(event["name"] == "VMULS" for event in json.loads(Path("t.json").read_text())["traceEvents"])
    assert Path("p.html").read_text().startswith("<!doctype html>") and Path("s.csv").read_text().startswith("Op Name,")
    data = tilelang("profile scale.py --json").json
    assert 0 < data["bound_us"] <= data["duration_us"] and data["advice"][0]["kind"] == "launch-bound"
    assert "advice" not in tilelang("run scale.py --json").json
    assert tilelang("profile copy.aic -D n=8 --json").json["bound_us"] is None


@pytest.mark.parametrize("files", ["--html scale.py", "--trace a --csv a", "--csv no/folder.csv", "--html ."])
def test_a_report_overwrites_nothing_that_it_should_not(tilelang, files):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert "cannot write" in tilelang(f"profile scale.py {files}", status=2).err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_diff_shows_what_changed(tilelang):
    for state in ("cold", "warm"):
        Path(f"{state}.json").write_text(tilelang(f"profile scale.py --json --l2 {state}").out)
    assert "T.copy(" in tilelang("diff cold.json warm.json").out
    rows = {(row["group"], row["name"]): row for row in tilelang("diff cold.json warm.json --json").json["rows"]}
    assert rows["pipes", "vector.mte2"]["change"] < -0.3 and rows["figures", "gm_bytes"]["change"] == 0


@pytest.mark.parametrize("after, threshold, status", [(105, "5", 0), (105.1, "5%", 1), (100.1, "0", 1), (50, "0", 0)])
def test_diff_fails_beyond_its_threshold(tilelang, after, threshold, status):
    Path("a.json").write_text('{"format": 1, "duration_us": 100}')
    Path("b.json").write_text(json.dumps({"format": 1, "duration_us": after, "pipes": [], "lines": [3]}), "utf-16")
    assert tilelang(f"diff a.json b.json --threshold {threshold} --json", status).json["regression"] == bool(status)
    assert f"{after / 100 - 1:+.1%}" in tilelang("diff a.json b.json").out


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "not JSON"),
        ("[1]", "is no number"),
        ('{"format": 2, "duration_us": 1}', "reads up to 1"),
        ('{"format": 1, "duration_us": NaN}', "duration_us must be a number"),
        ('{"format": 1}', "duration_us must be a number"),
        ('{"error": "main stopped"}', "a run that failed: main stopped"),
    ],
)
def test_diff_refuses_what_is_no_profile(tilelang, text, message):
    Path("a.json").write_text(text)
    assert message in tilelang("diff a.json a.json", status=2).err
    assert "takes a percentage" in tilelang("diff a.json a.json --threshold nan", status=2).err


def test_exec_puts_launches_on_one_axis(tilelang):
    Path("script.py").write_text("import numpy, scale\nfor _ in range(3): scale.scale()(numpy.ones(256, 'f4'))")
    outcome = tilelang("exec --json --profile p --trace t.json script.py")
    launches = outcome.json["launches"]
    assert [(each["submitted_us"], each["start_us"]) for each in launches] == [(0, 8), (8, 16), (16, 24)]
    assert "host submit" in outcome.err and "002-main" in outcome.err
    slices = [event for event in json.loads(Path("t.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [each["dur"] for each in slices] == pytest.approx([8, launches[0]["duration_us"]] * 3, abs=1e-3)
    assert json.loads(Path("p/002-main.json").read_text())["advice"]
    tilelang("diff p/000-main.json p/002-main.json --threshold 0")


def test_a_long_run_shows_progress_and_a_short_one_none(monkeypatch):
    monkeypatch.setattr("sys.stderr", log := io.StringIO())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 1000)
    with progress.showing_progress():
        simulator_progress.tell("running", 1, 2)
    assert log.getvalue() == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOG_LINES", 0.01)
    with progress.showing_progress():
        simulator_progress.tell("running", 3, 7)
        deadline = time.monotonic() + 60
        while "running, block 3 of 7" not in log.getvalue():
            assert time.monotonic() < deadline
            time.sleep(0.01)
