"""A tile-kernel language, compiler and simulator for Ascend AI Cores.

Kernels are written with `tilelang.language`, compiled by `jit` or `compile`, and called like functions.
docs/python.md is the manual. Names are imported on first use, so that `import tilelang` is quick.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from tilelang import imports, npu

if TYPE_CHECKING:
    from backend_sim import Finding as Finding
    from backend_sim import KernelFault as KernelFault
    from compiler.errors import CompileError as CompileError
    from tilelang.autotuner import autotune as autotune
    from tilelang.engine.emission import emit_tilelang as emit_tilelang
    from tilelang.runtime.bound import bound as bound
    from tilelang.runtime.jit import compile as compile
    from tilelang.runtime.jit import jit as jit
    from tilelang.runtime.jit import load as load
    from tilelang.runtime.kernel import JITKernel as JITKernel
    from tilelang.runtime.profile import Profile as Profile
    from tilelang.transform import PassConfigKey as PassConfigKey
    from tilelang.tuning.api import tune as tune

__version__ = "0.1.0"

_EXPORTS = {
    "backend_sim": ("Finding", "KernelFault"),
    "compiler.errors": ("CompileError",),
    "tilelang.autotuner": ("autotune",),
    "tilelang.cache": ("disable_cache", "enable_cache", "get_cache_dir", "is_cache_enabled", "set_cache_dir"),
    "tilelang.engine": ("lower",),
    "tilelang.engine.emission": ("emit_tilelang",),
    "tilelang.errors": ("ArgumentError", "KernelWarning", "TuningError"),
    "tilelang.log": ("set_log_level",),
    "tilelang.math": ("cdiv", "next_power_of_2"),
    "tilelang.profiler": ("Profiler",),
    "tilelang.runtime.bound": ("bound",),
    "tilelang.runtime.jit": ("compile", "jit", "load"),
    "tilelang.runtime.kernel": ("JITKernel",),
    "tilelang.runtime.profile": ("Profile",),
    "tilelang.transform": ("PassConfigKey",),
    "tilelang.tuning.api": ("tune",),
    "tilelang.utils.datatype": ("DataType",),
    "tilelang.utils.tensor": ("TensorSupplyType",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return globals()[name]
    if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


imports.refuse_shadowed_packages()
imports.provide_tvm()
npu.install()
