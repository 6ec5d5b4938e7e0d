"""Files as earlier releases wrote them. Add one for each new version, and never change one that is here."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import tilelang
from isa_spec.platform import load_platform
from tilelang.cli import app

HERE = Path(__file__).parent


def command(*words):
    result = CliRunner().invoke(app, [*map(str, words), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize("file", sorted(HERE.glob("listing-*.aic")), ids=lambda file: file.name)
def test_a_listing_runs(file):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 48, 48)).astype(np.float16)
    np.testing.assert_array_equal(
        tilelang.load(file, checks="error")(a, b, np.ones(48, np.float32)), np.maximum(a @ b + 1, 0)
    )


@pytest.mark.parametrize("file", sorted(HERE.glob("platform-*.toml")), ids=lambda file: file.name)
def test_a_platform_file_loads(file):
    chip = load_platform(file)
    assert (chip.cube_cores, chip.clock_mhz) == (8, 1200)


@pytest.mark.parametrize("file", sorted(HERE.glob("profile-*.json")), ids=lambda file: file.name)
def test_a_profile_can_be_compared(file):
    assert str(json.loads(file.read_text())["duration_us"]) in json.dumps(command("diff", file, file))


@pytest.mark.parametrize("file", sorted(HERE.glob("tuning-*.sqlite")), ids=lambda file: file.name)
def test_a_tuning_store_exports_what_it_held(file, tmp_path):
    stored = json.loads(file.with_suffix(".json").read_text())["results"]
    exported = command("tune", "--store", shutil.copy(file, tmp_path))["results"]
    assert stored and [{key: new[key] for key in old} for old, new in zip(stored, exported, strict=True)] == stored
