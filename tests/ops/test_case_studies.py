"""The case studies, at small sizes. Each checks its own values."""

import runpy

import pytest

from tests.compiler.kernels import SAMPLES


@pytest.mark.parametrize(
    ("name", "sizes"), [("quant_matmul", (64, 64, 64)), ("stream_k", (64, 128, 1024)), ("flash_attention", (1, 64, 32))]
)
def test_a_study_prints_each_step_and_its_gain(name, sizes, capsys):
    module = runpy.run_path(str(SAMPLES / "case_studies" / f"{name}.py"))
    module["study"](*sizes)
    printed = capsys.readouterr().out
    assert all(change in printed for change, _ in module["STEPS"])
    assert "serial: " in printed and "a gain of " in printed
