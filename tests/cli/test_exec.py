"""`tilelang exec`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilelang as package

SCRIPT = """
import sys
import numpy as np
from scale import scale

if __name__ == "__main__":
    kernel = scale(100)
    np.save("y.npy", kernel(kernel(np.arange(100, dtype=np.float32))))
    print("arguments", sys.argv[1:])
"""


def test_a_script_runs_as_main_with_its_own_arguments(tilelang):
    Path("script.py").write_text(SCRIPT)
    outcome = tilelang("exec script.py --json -o 3")
    assert outcome.out == "arguments ['--json', '-o', '3']\n"
    assert "2 launches" in outcome.err and "0 findings" in outcome.err
    np.testing.assert_array_equal(np.load("y.npy"), 9 * np.arange(100))


def test_profiles_ir_and_launches_are_taken_out(tilelang):
    Path("script.py").write_text(SCRIPT)
    summary = tilelang("exec --json --platform A5 --profile p --dump-ir ir --capture c script.py").json
    profile = json.loads(Path("p/001-main.json").read_text())
    assert (profile["platform"], profile["duration_us"]) == ("950PR", summary["launches"][1]["duration_us"])
    assert Path("ir/000-main/00-frontend.ir").is_file()
    again = tilelang("run c/001-main.aic -i c/001-main.npz -o Y=again.npy --json").json
    assert again["duration_us"] == profile["duration_us"]
    np.testing.assert_array_equal(np.load("again.npy"), np.load("y.npy"))


def test_findings_are_summed_up_and_checks_overrule_the_script(tilelang):
    Path("script.py").write_text(Path("faulty.py").read_text() + "import numpy\nracy()(numpy.ones(64, 'f4'))")
    with pytest.warns(package.KernelWarning):
        assert "race" in tilelang("exec script.py").err
    error = tilelang("exec --checks error script.py", status=1).err
    assert "called from" in error and "Traceback" not in error


@pytest.mark.parametrize(
    "source, status, message",
    [("raise SystemExit(7)", 7, "0 launches"), ("exit('why')", 1, "why"), ("assert 1 == 2", 1, "AssertionError")],
)
def test_the_scripts_own_ending_is_kept(tilelang, source, status, message):
    Path("script.py").write_text(source)
    error = tilelang("exec script.py", status).err
    assert message in error and "runpy" not in error


def test_torch_npu_and_tvm_can_be_imported_first(tmp_path):
    pytest.importorskip("torch")
    script = tmp_path / "script.py"
    script.write_text("import torch_npu, tvm, torch\nprint(tvm.TVMError.__name__, torch.ones(2).npu().sum().item())")
    environment = os.environ | {"PYTHONPATH": str(Path(package.__file__).parent.parent)}
    printed = subprocess.check_output([sys.executable, "-m", "tilelang", "exec", script], text=True, env=environment)
    assert printed == "CompileError 2.0\n"
