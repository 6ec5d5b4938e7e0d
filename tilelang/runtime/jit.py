"""The three ways to a kernel: `jit` a factory, `compile` a prim_func, or `load` a listing."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from types import MethodType
from typing import Any, overload

from isa_spec.assembler import parse_listing
from isa_spec.platform import Platform, load_platform
from isa_spec.verify import verify_listing
from tilelang import supervisor
from tilelang.engine.driver import Source
from tilelang.engine.settings import Indices, PlatformName, Request, Settings, checks_named
from tilelang.errors import ArgumentError
from tilelang.language import PrimFunc
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.memo import call_key
from tilelang.runtime.recipe import Recipe
from tilelang.tuning import winners


def compile(
    func: PrimFunc | None = None,
    out_idx: Indices = None,
    workspace_idx: Indices = None,
    execution_backend: str = "cython",
    target: str = "auto",
    target_host: Any = None,
    platform: PlatformName = "auto",
    verbose: bool = False,
    pass_configs: Mapping[Any, Any] | None = None,
    *,
    opt_level: int | None = None,
    checks: str | None = None,
    disable_passes: str | Iterable[str] = (),
    debug_root_path: str | os.PathLike[str] | None = None,
    choices: Mapping[str, Any] | None = None,
) -> JITKernel:
    """Compile a prim_func. docs/python.md describes every keyword.

    `out_idx` and `workspace_idx` index the parameters that each call allocates; the first kind is returned.
    `platform`, `opt_level` and `checks` default to $TL_PLATFORM, $TL_OPT_LEVEL and $TL_CHECKS, then A3, 1 and "warn".
    """
    request = Request(**{name: value for name, value in locals().items() if name != "func"})
    return _build(func, request, request.resolve())


def _build(func: object, request: Request, settings: Settings) -> JITKernel:
    if isinstance(func, PrimFunc) and func.target != "auto" and request.target in ("auto", None):
        settings = replace(request, target=func.target).resolve()
    source = Source.of(func, settings)
    if not settings.options.choices and (tuned := winners.recall(source.identity)):
        source = replace(source, options=replace(source.options, choices=tuple(sorted(tuned.items()))))
    if supervisor.current.defers_compiling:
        return JITKernel(None, settings.options.platform, settings.checks, source)
    kernel = JITKernel(source.listing(), settings.options.platform, settings.checks, source)
    if request.verbose:
        print(f"tilelang: compiled {kernel.signature} for {kernel.platform.name}", file=sys.stderr)
    if request.debug_root_path is not None:
        folder = Path(request.debug_root_path, kernel.name)
        source.dump_ir(folder)
        (folder / f"{kernel.name}.aic").write_text(kernel.kernel_source, encoding="utf-8")
    supervisor.current.compiled(kernel)
    return kernel


class JitFunction:
    """A factory under `tilelang.jit`. Equal arguments and settings give the same kernel."""

    def __init__(self, factory: Callable[..., Any], request: Request) -> None:
        functools.update_wrapper(self, factory)
        self.factory, self.__jit_impl__ = factory, request
        self.signature = inspect.signature(factory)
        self._kernels: dict[Hashable, JITKernel] = {}

    def __reduce__(self) -> str:
        return self.factory.__qualname__  # pickled by name as a function is, for worker processes

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., JITKernel]:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **keywords: Any) -> JITKernel:
        settings = self.__jit_impl__.resolve()
        key = call_key(self.signature, args, keywords, settings)
        if key in self._kernels:
            return self._kernels[key]
        kernel = _build(self.factory(*args, **keywords), self.__jit_impl__, settings)
        kernel.recipe = Recipe.of(self.factory, args, keywords, settings)
        # Two threads may both get here. They keep the first one's kernel, and no lock can outlive a fork.
        return kernel if key is None else self._kernels.setdefault(key, kernel)


@overload
def jit(func: None = None, **settings: Any) -> Callable[[Callable[..., Any]], JitFunction]: ...
@overload
def jit(func: Callable[..., Any], **settings: Any) -> JitFunction: ...
def jit(func: Any = None, **settings: Any) -> Any:
    """Decorate a function that returns a prim_func, so that it returns the compiled kernel instead.

    The keywords are those of `tilelang.compile`. Directly above `T.prim_func`, it compiles at once.
    """
    request = Request.from_keywords(settings)

    def decorate(factory: Any) -> JitFunction | JITKernel:
        if isinstance(factory, PrimFunc):
            return _build(factory, request, request.resolve())
        if not callable(factory):
            raise ArgumentError(f"tilelang.jit takes its settings by keyword, as in out_idx={factory!r}")
        return JitFunction(factory, request)

    return decorate if func is None else decorate(func)


def load(path: str | os.PathLike[str], *, platform: PlatformName | None = None, checks: str | None = None) -> JITKernel:
    """The kernel in a `.aic` listing, on the platform that the listing names unless `platform` gives another."""
    listing = parse_listing(Path(path).read_bytes(), os.fspath(path))
    imposed = supervisor.current.settings
    chosen = imposed.get("platform", platform)
    chip = load_platform(chosen) if chosen else _platform_of(listing.platform, Path(path).parent)
    verify_listing(listing, chip)
    kernel = JITKernel(listing, chip, checks_named(imposed.get("checks", checks)))
    supervisor.current.compiled(kernel)
    return kernel


def _platform_of(name: str, folder: Path) -> Platform:
    beside_listing = folder / name
    return load_platform(beside_listing if name.lower().endswith(".toml") and beside_listing.is_file() else name)
