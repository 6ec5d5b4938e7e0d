"""Importing the package, and living with threads, forks, faults, Ctrl-C and notebooks."""

import copy
import linecache
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilelang
from tests.host.kernels import AUTO_SYNC, add, compiled_add, listing

ROOT = Path(tilelang.__file__).parent.parent
ONES = np.ones((8, 64), np.float32)


def python(tmp_path, program):
    script = tmp_path / "script.py"
    script.write_text(textwrap.dedent(program))
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment, timeout=120)


def test_imports_are_lazy_and_a_cached_kernel_needs_no_compiler(tmp_path):
    compiled_add()
    program = """
        import sys
        import tilelang
        heavy = {"torch", "networkx", "lark", "llvmlite", "ml_dtypes", "typer"}
        print(sorted(heavy & sys.modules.keys()))
        from tests.host.kernels import compiled_add
        compiled_add()
        print(sorted(heavy & sys.modules.keys()))
        import tvm.tir
        print(tvm is tilelang.tvm, tvm.tir is tilelang.tvm.tir)
    """
    result = python(tmp_path, program)
    assert result.stdout.splitlines() == ["[]", "[]", "True True"], result.stderr


def test_every_public_name_resolves():
    for name in [*tilelang.__all__, "cache", "math", "language", "engine", "transform", "tvm", "carver"]:
        assert getattr(tilelang, name) is not None
    assert not hasattr(tilelang, "no_such_name")


def test_a_real_tvm_takes_precedence(tmp_path):
    (tmp_path / "tvm.py").write_text("real = True")
    assert python(tmp_path, "import tilelang, tvm; print(tvm.real)").stdout == "True\n"


def test_a_users_own_compiler_py_is_named(tmp_path):
    (tmp_path / "compiler.py").write_text("print('it ran')")
    result = python(tmp_path, "import tilelang")
    assert f"{tmp_path / 'compiler.py'} hides the package 'compiler'" in result.stderr and not result.stdout


def test_threads_share_a_factory_and_its_kernel():
    factory = tilelang.jit(out_idx=-1, pass_configs=AUTO_SYNC, checks="error")(add)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: (factory(6), factory(6)(n * ONES[:6], ONES[:6])), range(16)))
    assert len({id(kernel) for kernel, _ in results}) == 1
    assert [np.unique(output).tolist() for _, output in results] == [[n + 1] for n in range(16)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_old_kernels_and_compiles_new_ones(tmp_path):
    program = """
        import os
        import numpy as np
        from tests.host.kernels import compiled_add
        kernel, ones = compiled_add(2048), np.ones((2048, 64), np.float32)
        kernel(ones, ones)
        if os.fork() == 0:
            print(kernel(ones, ones).sum(), compiled_add(3)(ones[:3], ones[:3]).sum(), flush=True)
            os._exit(0)
        os.wait()
    """
    result = python(tmp_path, program)
    assert result.stdout.split() == [str(2.0 * 2048 * 64), str(2.0 * 3 * 64)], result.stderr


def test_worker_processes_share_one_cache_folder(tmp_path):
    program = """
        import multiprocessing, os
        import numpy as np
        import tilelang
        from tests.host.kernels import AUTO_SYNC, add

        @tilelang.jit(out_idx=-1, pass_configs=AUTO_SYNC)
        def factory(rows):
            return add(rows)

        def total(factory):
            tilelang.set_cache_dir(os.path.dirname(__file__))
            ones = np.ones((5, 64), np.float32)
            return float(factory(5)(ones, ones).sum())

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(2) as pool:
                print(pool.map(total, [factory] * 2))
    """
    result = python(tmp_path, program)
    assert result.stdout == "[640.0, 640.0]\n", result.stderr
    assert len(list((tmp_path / "kernels").iterdir())) == 1


def test_a_deep_copy_of_a_kernel_runs():
    kernel = compiled_add()
    kernel(ONES, ONES)
    assert (copy.deepcopy(kernel)(ONES, ONES) == 2).all()


def countdown(tmp_path):
    """Counts from n to 0, which from below takes for ever, and then stores 7."""
    body = "add r0, n, 0\nagain:\nadd r0, r0, -1\nbranch.ne r0, 0, again\nst.i32 Y, 7"
    return listing(tmp_path, ".scalar n i32\n.tensor Y output i32[1]\n.returns Y", body)


def test_a_kernel_works_after_it_ran_out_of_its_budget(tmp_path):
    kernel = countdown(tmp_path).with_options(instruction_budget=1000)
    with pytest.raises(tilelang.KernelFault, match="deadlock"):
        kernel(-1)
    assert kernel(5)[0] == 7 and kernel.findings == []


def test_a_kernel_works_after_ctrl_c(tmp_path, ctrl_c_after):
    kernel = countdown(tmp_path).with_options(instruction_budget=1 << 40)
    kernel(1)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c_after(0.2)
        kernel(-1)
    assert kernel(5)[0] == 7


@pytest.mark.parametrize(
    "options", [{"schedule": -1}, {"instruction_budget": 0}, {"breakpoints": "top"}, {"shedule": 1}]
)
def test_wrong_run_options_are_refused(tmp_path, options):
    with pytest.raises(tilelang.ArgumentError):
        countdown(tmp_path).with_options(**options)


def test_a_notebook_cell_can_be_edited_and_run_again(monkeypatch):
    cell = Path(add.__code__.co_filename).read_text()
    for text, expected in [(cell, 5), (cell.replace("T.tile.add", "T.tile.mul"), 6)]:
        monkeypatch.setitem(linecache.cache, "<cell-1>", (len(text), None, text.splitlines(True), "<cell-1>"))
        namespace = {"__name__": "__main__"}
        exec(compile(text, "<cell-1>", "exec"), namespace)
        assert (namespace["compiled_add"]()(2 * ONES, 3 * ONES) == expected).all()


def test_a_recorded_graph_launches_only_when_it_is_replayed():
    torch = pytest.importorskip("torch")
    kernel, x = compiled_add(), torch.ones(8, 64).npu()
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        y = kernel(x, x)
    assert not y.any()
    for value in (2.0, 5.0):
        x.fill_(value)
        graph.replay()
        assert (y == 2 * value).all()
    assert y.npu() is y
