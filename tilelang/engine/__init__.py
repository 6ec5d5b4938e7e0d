"""Drives the compiler: `settings` checks what was asked for, and `driver` turns it into a listing."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilelang.language import PrimFunc
    from tilelang.runtime.kernel import JITKernel


def lower(
    func_or_mod: "PrimFunc",
    target: str = "auto",
    target_host: Any = None,
    platform: str = "auto",
    runtime_only: bool = False,
    enable_host_codegen: bool = False,
    enable_device_compile: bool = False,
    **settings: Any,
) -> "JITKernel":
    """Compile without running. The result has `kernel_source` and `params`.

    A listing is the whole program, so the three switches about host and device code change nothing.
    """
    from tilelang.runtime.jit import compile  # the runtime builds on this package

    return compile(func_or_mod, target=target, target_host=target_host, platform=platform, **settings)
