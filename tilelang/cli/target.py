"""From the KERNEL argument and its -D values to a compiled kernel."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from compiler.errors import CompileError
from isa_spec.errors import unknown
from isa_spec.listing import Location
from tilelang import supervisor
from tilelang.autotuner import TunedFunction
from tilelang.cli import loading
from tilelang.cli.reporting import frame_to_blame
from tilelang.engine.settings import Request
from tilelang.errors import ArgumentError
from tilelang.language import PrimFunc
from tilelang.runtime.jit import JitFunction, compile, load
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.recipe import Recipe

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class Target:
    """A kernel as a factory. A listing, a prim_func or a kernel already compiled is one that takes no arguments."""

    name: str
    factory: Callable[..., Any]

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return {name: each for name, each in inspect.signature(self.factory).parameters.items() if each.kind in _NAMED}

    def build(self, defines: Mapping[str, Any]) -> tuple[JITKernel, dict[str, Any]]:
        """The kernel, and those of `defines` that are its symbolic sizes and scalars."""
        kernel = self._compile({name: value for name, value in defines.items() if name in self.parameters})
        sizes = [*kernel.listing.symbols, *kernel.signature.scalars]
        for name in defines:
            if name not in sizes and name not in self.parameters:
                what = "factory argument, size or scalar"
                raise ArgumentError(f"-D: {unknown(what, name, [*self.parameters, *sizes])}")
        return kernel, {name: value for name, value in defines.items() if name in sizes}

    def _compile(self, arguments: dict[str, Any]) -> JITKernel:
        required = [name for name, each in self.parameters.items() if each.default is each.empty]
        if (missing := [name for name in required if name not in arguments]) and not self.is_tuned:
            raise ArgumentError(f"{self.name} needs {' '.join(f'-D {name}=...' for name in missing)}")
        try:
            with redirect_stdout(sys.stderr):
                made = self.factory(**arguments)
        except AssertionError as error:  # how factories refuse their arguments
            if frame := frame_to_blame(error):
                message = f"{self.name} refuses its arguments{f': {error}' if str(error) else ''}"
                raise CompileError(message, Location(frame.filename, frame.lineno or 0)) from error
            raise
        if not isinstance(made, JITKernel | PrimFunc):
            raise ArgumentError(f"{self.name} returns {type(made).__name__}, not a kernel or a prim_func")
        if isinstance(made, JITKernel):
            return made
        kernel = compile(made)
        kernel.recipe = Recipe.of(self.factory, (), arguments, Request().resolve())
        return kernel

    @property
    def is_tuned(self) -> bool:
        return isinstance(self.factory, TunedFunction)


def find_target(spec: str) -> Target:
    place, name = loading.split_spec(spec)
    if place.lower().endswith(".aic"):
        return _listing_target(place, name)
    module = loading.load_module(place)
    kernels = _kernels_in(module)
    if name is None:
        if len(kernels) != 1:
            choices = f"several kernels; name one, as in {' or '.join(f'{place}:{each}' for each in kernels)}"
            raise ArgumentError(f"{place} has {choices if kernels else 'no kernel: no tilelang.jit or T.prim_func'}")
        name = kernels[0]
    found = loading.member(module, name, "kernel", kernels)
    if isinstance(found, JITKernel | PrimFunc):
        return Target(name, lambda: found)
    if not callable(found):
        raise ArgumentError(f"{place}: {name} is {type(found).__name__}, not a kernel or a function that makes one")
    return Target(name, found)


def _listing_target(path: str, name: str | None) -> Target:
    if supervisor.current.settings.keys() & {"opt_level", "disable_passes"}:
        raise ArgumentError(f"{path} is compiled already, so -O and --disable-pass cannot apply to it")
    kernel = load(path)
    if name not in (None, kernel.name):
        raise ArgumentError(f"{path} holds the kernel {kernel.name}, not {name}")
    return Target(kernel.name, lambda: kernel)


def _kernels_in(module: ModuleType) -> list[str]:
    """The names of the file's own kernels. A factory is preferred to what was made with it."""
    members = vars(module).items()
    decorated = [(name, value) for name, value in members if isinstance(value, JitFunction | TunedFunction)]
    functions = loading.own_functions(module).items()
    tiers = (
        [name for name, value in decorated if value.__module__ == module.__name__],
        [name for name, value in members if isinstance(value, JITKernel)],
        [name for name, value in members if isinstance(value, PrimFunc)],
        [name for name, value in functions if "prim_func" in value.__code__.co_names],
        [name for name, _ in decorated],
    )
    return next(filter(None, tiers), [])
