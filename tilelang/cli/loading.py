"""Finds what KERNEL or --ref names: a Python file or module, and an object in it."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from isa_spec.errors import unknown
from tilelang.errors import ArgumentError


def split_spec(spec: str) -> tuple[str, str | None]:
    """`file.py:name` as its two parts. A colon that belongs to the path stays there."""
    place, _, name = spec.rpartition(":")
    return (place, name) if place and name.isidentifier() and not os.path.isfile(spec) else (spec, None)


def load_module(place: str) -> ModuleType:
    """Run a file, or import a module. A file's `if __name__ == "__main__"` part does not run."""
    is_dotted_name = all(part.isidentifier() for part in place.split("."))
    if os.path.isfile(place) or place.lower().endswith(".py") or not is_dotted_name:
        return _run_file(Path(place))
    _search_first(os.getcwd())
    try:
        with _as_a_library(place):
            return importlib.import_module(place)
    except ModuleNotFoundError as error:
        if f"{place}.".startswith(f"{error.name}."):
            raise ArgumentError(f"there is no file or module {place}") from None
        raise


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise ArgumentError(f"{path} is a folder, not a file" if path.is_dir() else f"there is no file {path}")
    if path.suffix.lower() not in (".py", ""):
        raise ArgumentError(f"{path} is neither a Python file (.py) nor a listing (.aic)")
    name = f"_tilelang_file_{path.stem.replace('.', '_')}"  # its own name might be that of a real module
    loader = _FreshSourceLoader(name, os.path.abspath(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _search_first(str(path.resolve().parent))
    with _as_a_library(str(path)):
        loader.exec_module(module)
    return module


class _FreshSourceLoader(SourceFileLoader):
    """Reads the source each time, as Python does with a script. Cached bytecode could miss a quick edit."""

    def get_code(self, fullname: str) -> Any:
        try:
            return self.source_to_code(self.get_data(self.path), self.path)
        except (SyntaxError, ValueError) as error:
            if getattr(error, "lineno", None):
                raise
            raise ArgumentError(f"{self.path} is not Python source: {error}") from None


def _search_first(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(0, folder)


@contextmanager
def _as_a_library(place: str) -> Iterator[None]:
    """While a file is loaded it sees no arguments, and what it prints stays out of the command's output."""
    arguments, sys.argv = sys.argv, [place]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SystemExit:
        raise ArgumentError(f"{place} exits while it is loaded; run a whole script with `tilelang exec`") from None
    finally:
        sys.argv = arguments


def member(module: ModuleType, name: str, what: str, likely: list[str]) -> Any:
    if not hasattr(module, name):
        raise ArgumentError(f"{module.__file__}: {unknown(what, name, likely)}")
    return getattr(module, name)


def reference_function(spec: str) -> Callable[..., Any]:
    """What --ref names."""
    place, name = split_spec(spec)
    module = load_module(place)
    functions = list(own_functions(module))
    if name is None and len(functions) != 1:
        raise ArgumentError(f"--ref takes FILE.py:FUNCTION; {place} has {', '.join(functions) or 'no function'}")
    function = member(module, name or functions[0], "function", functions)
    if not callable(function):
        raise ArgumentError(f"--ref: {spec} is not a function")
    return function


def own_functions(module: ModuleType) -> dict[str, Any]:
    """The public, plain functions that the module defines itself."""
    return {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and not name.startswith("_")
    }
