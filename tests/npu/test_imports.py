"""Setting up, which happens once in a process: each case runs in its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
USE_DEVICE = "print((torch.ones(2, device='npu') + 1).device, torch.npu.is_available())"


def run(script, *search_path, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "TL_TORCH_NPU"}
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env=inherited | environment | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, *search_path)))},
        capture_output=True,
        text=True,
        timeout=120,
    )


def output_of(script, *search_path, **environment):
    done = run(script, *search_path, **environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_tilelang_first_waits_for_torch():
    script = f"""
        import importlib.util, sys, tilelang
        importlib.util.find_spec("torch")
        print("torch" in sys.modules, tilelang.npu.intercept_launch(print), tilelang.npu.adopt(7, []))
        import torch
        {USE_DEVICE}
    """
    assert output_of(script) == ["False", "False", "7", "npu:0", "True"]


def test_older_threads_may_end_as_python_exits():
    script = """
        import threading, torch
        installed = threading.Event()
        def work():
            installed.wait()
            torch.npu.set_device(0)
            devices.append(torch.ones(1, device="npu").device)
            if len(devices) == 40:
                print(*set(devices), flush=True)
            threading.main_thread().join()
        devices = []
        for _ in range(40):
            threading.Thread(target=work).start()
        import tilelang
        tilelang.npu.install()
        installed.set()
    """
    assert set(output_of(script)) == {"npu:0"}


def test_torch_first_and_an_older_thread():
    script = f"""
        from concurrent.futures import ThreadPoolExecutor
        import torch
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()
        with torch.device("meta"):
            import tilelang
        tilelang.npu.install()
        {USE_DEVICE}
        print("set_device(0)" in str(pool.submit(torch.ones, 1, device="npu").exception()))
        pool.submit(torch.npu.set_device, 0).result()
        print(pool.submit(torch.ones, 1, device="npu").result().device)
    """
    assert output_of(script) == ["npu:0", "True", "True", "npu:0"]


@pytest.fixture
def real_torch_npu(tmp_path):
    (tmp_path / "torch_npu.py").write_text("is_real = True")
    return tmp_path


def test_an_installed_torch_npu_wins(real_torch_npu):
    script = "import tilelang, torch_npu; print(tilelang.npu.is_active(), torch_npu.is_real)"
    assert output_of(script, real_torch_npu) == ["False", "True"]


def test_forced_on_with_torch_npu_before_torch(real_torch_npu):
    script = f"""
        import tilelang, torch_npu.npu, torch
        print(hasattr(torch_npu, "is_real"), torch_npu.npu is torch.npu)
        {USE_DEVICE}
    """
    assert output_of(script, real_torch_npu, TL_TORCH_NPU="1") == ["False", "True", "npu:0", "True"]


def test_forced_on_too_late(real_torch_npu):
    assert "already imported" in run("import torch_npu, tilelang", real_torch_npu, TL_TORCH_NPU="1").stderr


def test_forced_off():
    script = """
        import importlib.util, tilelang
        print(tilelang.npu.is_active(), importlib.util.find_spec("torch_npu"))
    """
    assert output_of(script, TL_TORCH_NPU="0") == ["False", "None"]


def test_a_mistyped_setting():
    assert "TL_TORCH_NPU is 'yes'" in run("import tilelang", TL_TORCH_NPU="yes").stderr
