import ctypes
import math
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import backend_sim
from backend_sim.native import NativeError, cache, jit, load_library, native_enabled


def answer(key, value, built=None):
    def make_ir():
        if built is not None:
            built.append(key)
        return f"define i64 @answer() {{ ret i64 {value} }}"

    return ctypes.CFUNCTYPE(ctypes.c_int64)(load_library("test", str(key), make_ir, ["answer"])["answer"])()


@pytest.fixture
def forget_loaded():
    retired = []

    def forget():
        retired.append(jit._libraries)
        jit._libraries = {}

    yield forget
    for libraries in retired:
        jit._libraries.update(libraries)


def test_a_cached_library_needs_no_ir(tmp_path, forget_loaded):
    built = []
    assert answer(tmp_path, 41, built) == 41
    forget_loaded()
    assert answer(tmp_path, 41, built) == 41
    assert len(built) == 1
    assert answer(tmp_path / "other", 42, built) == 42


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:32], lambda b: b[:-1], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]]
)
def test_a_damaged_entry_is_rebuilt(tmp_path, cache_folder, forget_loaded, damage):
    built = []
    answer(tmp_path, 7, built)
    (entry,) = cache_folder.iterdir()
    intact = entry.read_bytes()
    entry.write_bytes(damage(intact))
    forget_loaded()
    assert answer(tmp_path, 7, built) == 7
    assert len(built) == 2
    assert entry.read_bytes() == intact


def test_an_unwritable_folder_is_harmless(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("in the way")  # unlike permissions, this stops root too
    monkeypatch.setenv("TL_CACHE_DIR", str(tmp_path / "file"))
    assert answer(tmp_path, 5) == 5


def test_the_environment_picks_folder_and_mode(tmp_path, monkeypatch):
    assert cache.directory() == tmp_path / "cache/native"
    monkeypatch.delenv("TL_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.directory() == tmp_path / "tilelang-aicore/native"
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache.directory() == tmp_path / ".cache/tilelang-aicore/native"
    monkeypatch.setenv("TL_NATIVE", "0")
    assert not native_enabled()
    monkeypatch.delenv("TL_NATIVE")
    assert native_enabled()


def test_runtime_symbols_resolve(tmp_path):
    ir = """
    declare double @llvm.exp.f64(double)
    define double @half_exp(double %x) {
      %e = call double @llvm.exp.f64(double %x)
      %h = fptrunc double %e to half
      %d = fpext half %h to double
      ret double %d
    }"""
    address = load_library("test", str(tmp_path), lambda: ir, ["half_exp"])["half_exp"]
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address)(1.0) == float(np.float16(math.e))


@pytest.mark.parametrize(
    "ir",
    [
        "not IR",
        "define void @other() { ret void }",
        "declare void @no_such_symbol()\ndefine void @f() { call void @no_such_symbol() ret void }",
    ],
)
def test_bad_libraries_raise_and_are_not_cached(tmp_path, cache_folder, ir):
    for _ in range(2):
        with pytest.raises(NativeError):
            load_library("test", str(tmp_path), lambda: ir, ["f"])
    assert not cache_folder.exists()


def test_threads_build_once(tmp_path):
    built = []
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: answer((tmp_path, i % 2), i % 2, built), range(8)))
    assert results == [0, 1] * 4
    assert len(built) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_during_a_build_can_build(tmp_path):
    started = threading.Event()

    def make_ir():
        started.set()
        return "define void @f() { ret void }"

    thread = threading.Thread(target=load_library, args=("test", str(tmp_path), make_ir, ["f"]))
    thread.start()
    started.wait()
    if (child := os.fork()) == 0:
        try:
            os._exit(answer(tmp_path, 9))
        finally:
            os._exit(1)
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9


def test_what_a_process_imports(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "from backend_sim.native import native\n"
        "@native\n"
        "def double(x: int) -> int:\n"
        "    return 2 * x\n"
        "print(double(21), 'llvmlite' in sys.modules, 'backend_sim.native.translate' in sys.modules)\n"
    )

    def run(mode):
        env = {**os.environ, "TL_NATIVE": mode, "PYTHONPATH": str(Path(backend_sim.__file__).parents[1])}
        return subprocess.check_output([sys.executable, script], env=env, text=True).strip()

    assert [run("0"), run("1"), run("1")] == ["42 False False", "42 True True", "42 True False"]


def test_the_key_follows_all_that_the_code_reaches(module_from):
    helper = """
        import enum
        SCALE = {scale}
        TABLE = (0, {table})
        class Op(enum.IntEnum):
            ADD = {member}
        def bias(x: int = {default}) -> int:
            return x + {literal} + TABLE[1]
    """
    user = """
        import helper
        from helper import Op, bias
        @native
        def f() -> int:
            return helper.SCALE + Op.ADD + bias()
    """
    values = dict.fromkeys(["scale", "table", "member", "default", "literal"], 1)
    for changes, name in enumerate(values, 1):
        values[name] = 2
        module_from(helper.format(**values), "helper")
        assert module_from(user, "user").f.compiled() == 5 + changes
    # Constants can change while every file stays the same.
    sys.modules["helper"].SCALE = 12
    assert module_from(user, "user").f.compiled() == 20
    sys.modules["helper"].TABLE = (0, 12)
    assert module_from(user, "user").f.compiled() == 30
