"""`tilelang.bound`: the least time of a kernel's source, without compiling or timing it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from compiler.ir.nodes import Buffer, Var
from isa_spec.errors import unknown
from tilelang.engine.driver import Source
from tilelang.engine.settings import PlatformName, Request
from tilelang.errors import ArgumentError
from tilelang.language import PrimFunc
from tilelang.runtime.kernel import JITKernel

if TYPE_CHECKING:
    from compiler.bound import Bound


def bound(func: PrimFunc | JITKernel, /, platform: PlatformName = "auto", **sizes: Any) -> Bound:
    """The least time that a prim_func or a kernel could take with a cold L2. Its `us` is `Profile.bound_us`.

    `sizes` binds symbolic dimensions and integer scalars, and may give tensors that control flow or addresses read.
    """
    from compiler.bound import bound_of

    settings = Request(platform=platform).resolve()
    source = func.source if isinstance(func, JITKernel) else Source.of(func, settings)
    if source is None:
        raise ArgumentError("a bound comes from the source, and a kernel that was loaded from a listing has none")
    chip = source.options.platform if platform == "auto" else settings.options.platform
    names = {each.name: each for each in (*source.kernel.symbols, *source.kernel.params)}
    for name in sizes.keys() - names.keys():
        raise ArgumentError(unknown("argument or size", name, names))
    if missing := [name for name, each in names.items() if _is_size(each) and name not in sizes]:
        raise ArgumentError(f"the bound needs a value for {', '.join(missing)}, as in {missing[0]}=128")
    tensors = {name: np.asarray(value) for name, value in sizes.items() if isinstance(names[name], Buffer)}
    return bound_of(source.kernel, chip, {name: sizes[name] for name in sizes.keys() - tensors.keys()}, tensors)


def _is_size(param: Buffer | Var) -> bool:
    return isinstance(param, Var) and param.dtype.is_int
