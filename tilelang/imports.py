"""What `import tilelang` checks and arranges in Python's import system."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_SIBLINGS = ("compiler", "backend_sim", "isa_spec")


def refuse_shadowed_packages() -> None:
    """Raise ImportError if a user's module has taken the name of one of this project's packages."""
    home = os.path.dirname(os.path.dirname(__file__))
    for name in _SIBLINGS:
        ours, found = os.path.join(home, name, "__init__.py"), _origin(name)
        if found is not None and os.path.exists(ours) and os.path.realpath(found) != os.path.realpath(ours):
            raise ImportError(f"{found} hides the package {name!r}, which is part of tilelang. Rename it or move it.")


def _origin(name: str) -> str | None:
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else importlib.util.find_spec(name)
    if spec is None:
        return None
    return spec.origin or next(iter(spec.submodule_search_locations or ()), None)


class _TvmAlias:
    """Serves `tvm` and its submodules from `tilelang.tvm`, as the very same module objects."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "tvm" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        importlib.import_module("tilelang.tvm")
        for name, loaded in list(sys.modules.items()):
            if name == "tilelang.tvm" or name.startswith("tilelang.tvm."):
                sys.modules[name.removeprefix("tilelang.")] = loaded


def provide_tvm() -> None:
    """Make `import tvm` work. The alias is asked last, so a real TVM takes precedence."""
    if not any(isinstance(finder, _TvmAlias) for finder in sys.meta_path):
        sys.meta_path.append(_TvmAlias())
