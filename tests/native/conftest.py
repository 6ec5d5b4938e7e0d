import importlib.util
import itertools
import sys
import textwrap

import pytest

PRELUDE = "from backend_sim.native import *; from backend_sim.native.intrinsics import *\n"
_numbers = itertools.count()


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "native"


@pytest.fixture(params=["0", "1"], ids=["interpreted", "compiled"])
def either_mode(request, monkeypatch):
    monkeypatch.setenv("TL_NATIVE", request.param)


@pytest.fixture
def module_from(tmp_path, monkeypatch):
    """Imports source text from a file of its own, in which it starts at line 2."""

    def load(source, name=None):
        name = name or f"generated_{next(_numbers)}"
        path = tmp_path / f"{name}.py"
        path.write_text(PRELUDE + textwrap.dedent(source).lstrip("\n"))
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        exec(compile(path.read_text(), path, "exec"), vars(module))
        return module

    return load
