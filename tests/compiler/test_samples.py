"""The samples, as scripts and through the command line."""

import json
import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

from compiler.pipeline import PIPELINE
from tests.compiler.kernels import SAMPLES, product, random

EVERY_SAMPLE = sorted(set(SAMPLES.glob("*.py")) - {SAMPLES / "elementwise_ladder.py"})  # test_vector_work.py has that


def python(*args, cwd=None, **environment):
    env = os.environ | {"PYTHONPATH": str(SAMPLES.parent)} | environment
    done = subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, env=env, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("script", EVERY_SAMPLE, ids=lambda path: path.stem)
def test_a_sample_checks_itself_and_takes_the_same_cycles_on_numpy_alone(script):
    reports = [python(script, TL_NATIVE=native, TL_CHECKS="error") for native in "10"]
    assert "matches NumPy" in reports[0] and "cycles" in reports[0]
    assert reports[0] == reports[1]


@pytest.mark.parametrize("platform", ["910B4", "950PR"])
@pytest.mark.parametrize("script", EVERY_SAMPLE, ids=lambda path: path.stem)
def test_a_sample_is_right_on_other_chips(script, platform, monkeypatch, capsys):
    monkeypatch.setenv("TL_PLATFORM", platform)
    monkeypatch.setenv("TL_CHECKS", "error")
    runpy.run_path(str(script), run_name="__main__")
    assert "matches NumPy" in capsys.readouterr().out


def test_the_listing_alone_gives_the_result_and_an_edit_changes_it(tmp_path):
    def tilelang(*args):
        return python("-m", "tilelang", *args, cwd=tmp_path)

    def run(kernel, *args):
        inputs = [f"-i{name}={name}.npy" for name in ("A", "B", "bias")]
        report = json.loads(tilelang("run", kernel, *inputs, "-o", "C=out.npy", "--json", *args))
        return np.load(tmp_path / "out.npy"), report["duration_us"]

    a, b, bias = random((200, 300), "float16"), random((300, 100), "float16", 1), random(100, "float32", 2)
    for name, array in {"A": a, "B": b, "bias": bias}.items():
        np.save(tmp_path / name, array)
    sizes = "-DM=200", "-DN=100", "-DK=300"
    source = shutil.copy(SAMPLES / "dense_relu.py", tmp_path)
    tilelang("compile", source, *sizes, "--dump-ir", "ir", "-o", "k.aic")
    from_source = run(source, *sizes)
    os.remove(source)

    dumps = sorted(path.stem.split("-", 1)[1] for path in (tmp_path / "ir").iterdir())
    assert dumps == sorted(["frontend", *(step.name for step in PIPELINE)])
    from_listing = run("k.aic")
    assert from_listing[0].tobytes() == from_source[0].tobytes() and from_listing[1] == from_source[1]

    listing = tmp_path / "k.aic"
    listing.write_text(listing.read_text().replace("relu=1", "relu=0"))
    np.testing.assert_allclose(run("k.aic")[0], product(a, b) + bias, rtol=1e-3, atol=1e-3)
