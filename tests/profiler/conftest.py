from pathlib import Path

import pytest

import tilelang

ROUND_NUMBERS = Path(__file__).parents[1] / "timing" / "round_numbers.toml"


@pytest.fixture
def listing_profile(tmp_path):
    """The profile of one block on the chip with round numbers. Instructions are separated by `|`."""

    def profile(vector=None, cube=None, blocks=1):
        bodies = {core: body for core, body in (("cube", cube), ("vector", vector)) if body is not None}
        cores = [f"{core}={core}_code" for core in bodies] + ["vector_cores=1"] * (vector is not None)
        lines = [".aic 1", ".kernel k", ".platform A2", ".tensor X input u8[65536]", ".tensor Z input u8[65536]"]
        lines.append(f".launch blocks={blocks}, {', '.join(cores)}")
        for core, body in bodies.items():
            lines += [f".func {core}_code {core}", *body.split("|")]
        (tmp_path / "k.aic").write_text("\n".join(lines))
        return tilelang.load(tmp_path / "k.aic", platform=ROUND_NUMBERS).estimate()

    return profile
