"""The contents of `torch.npu`, of `torch_npu` and of its submodules."""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import torch

from tilelang.npu import attention, operators, runtime

OPERATORS: dict[str, Callable[..., Any]] = {
    name: operator
    for source in (operators, attention)
    for name, operator in vars(source).items()
    if name.startswith("npu_")
}

_SUBMODULES = ("npu", "contrib", "profiler", "testing", "utils")
_HINTS = {
    "torch_npu.profiler": "profile a script's kernels with `tilelang exec --profile DIR SCRIPT.py`",
}


def device_module() -> ModuleType:
    module = ModuleType("torch.npu", runtime.__doc__)
    vars(module).update({name: getattr(runtime, name) for name in runtime.__all__})
    _explain_missing_names(module)
    return module


def fill(module: ModuleType) -> None:
    """Give a module of the `torch_npu` package its contents, as it is imported."""
    _explain_missing_names(module)
    if module.__name__ == "torch_npu.npu":
        sys.modules[module.__name__] = torch.npu
    elif module.__name__ == "torch_npu.contrib.transfer_to_npu":
        raise ImportError('tilelang\'s stand-in for torch_npu does not redirect CUDA calls; name the device "npu"')
    elif module.__name__ == "torch_npu":
        vars(module).update(OPERATORS, __version__=torch.__version__.partition("+")[0])
        for name in _SUBMODULES:
            importlib.import_module(f"torch_npu.{name}")


def _explain_missing_names(module: ModuleType) -> None:
    def missing(name: str) -> NoReturn:
        known = ", ".join(sorted(key for key in vars(module) if not key.startswith("_")))
        hint = _HINTS.get(module.__name__, f"it has {known or 'nothing in that module'}")
        raise AttributeError(f"{module.__name__}.{name} is not part of tilelang's stand-in for torch_npu; {hint}")

    vars(module)["__getattr__"] = missing
