"""From a prim_func and its settings to a listing, by way of the cache."""

import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from backend_sim import KernelFault, Simulator
from compiler.errors import CompileError
from compiler.ir.nodes import Buffer, Kernel
from compiler.ir.traverse import map_launches
from compiler.options import Options
from isa_spec.listing import Listing, Role, Scalar
from tilelang import cache
from tilelang.engine.settings import Settings
from tilelang.errors import ArgumentError
from tilelang.language import PrimFunc
from tilelang.log import logger

if TYPE_CHECKING:
    from compiler.search import Lowering


@dataclass(frozen=True)
class Source:
    """All that a listing is compiled from."""

    prim_func: PrimFunc
    kernel: Kernel
    """The function's IR, with the parameters' roles and the `pass_configs` switches written into it."""
    options: Options

    @classmethod
    def of(cls, func: object, settings: Settings) -> "Source":
        if not isinstance(func, PrimFunc):
            raise ArgumentError(f"expected a function decorated with T.prim_func, not {_describe(func)}")
        kernel = replace(_with_switches(func.kernel, settings.automated), roles=_roles(func.kernel, settings))
        return cls(func, kernel, settings.options)

    def listing(self) -> Listing:
        return cache.fetch(self.kernel, self.options, self.compile)

    def compile(self, observer: Callable[[str, Kernel], None] | None = None) -> Listing:
        """Run the pipeline, whatever the cache holds."""
        return self.lower(observer).listing

    def lower(self, observer: Callable[[str, Kernel], None] | None = None) -> "Lowering":
        """The same, with the IR after each pass and the passes' decisions."""
        from compiler.pipeline import lower_kernel  # slow to import, and a cached kernel never needs it

        start = time.perf_counter()
        lowering = lower_kernel(self.kernel, self.options, observer, self._duration_us)
        listing = lowering.listing
        logger.info("compiled %s for %s in %.2f s", listing.name, listing.platform, time.perf_counter() - start)
        return lowering

    def _duration_us(self, listing: Listing) -> float | None:
        if listing.symbols or any(isinstance(param, Scalar) for param in listing.params):
            return None
        try:
            timing = Simulator(listing, self.options.platform).estimate({}).timing
        except (KernelFault, ValueError):  # it faults, or needs a tensor's values: a call will say so
            return None
        return timing.duration_us if timing else None

    def stages(self) -> dict[str, Kernel]:
        """The IR as the front end left it and after each pass, under names such as `03-fuse`."""
        stages: dict[str, Kernel] = {}
        self.compile(lambda name, kernel: stages.update({f"{len(stages):02}-{name}": kernel}))
        return stages

    def dump_ir(self, folder: Path) -> None:
        from compiler.dump import ir_text

        write_stages(folder, {f"{name}.ir": ir_text(kernel) for name, kernel in self.stages().items()})


def write_stages(folder: Path, texts: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def _describe(value: object) -> str:
    if value is None:
        return "None; does the factory end with `return main`?"
    return f"the plain function {value.__name__}" if inspect.isfunction(value) else f"a {type(value).__name__}"


def _with_switches(kernel: Kernel, automated: frozenset[str]) -> Kernel:
    switches: dict[str, Any] = dict.fromkeys(automated, True)
    return map_launches(kernel, lambda launch: launch if launch.mainline else replace(launch, **switches))


def _roles(kernel: Kernel, settings: Settings) -> tuple[tuple[str, Role], ...]:
    roles: dict[str, Role] = {}
    for keyword, role in (("out_idx", Role.OUTPUT), ("workspace_idx", Role.WORKSPACE)):
        for index in getattr(settings, keyword):
            if not -len(kernel.params) <= index < len(kernel.params):
                names = ", ".join(param.name for param in kernel.params)
                problem = f"{keyword} {index} is out of range: {kernel.name} has {len(kernel.params)} parameters"
                raise CompileError(f"{problem} ({names})", kernel.loc)
            param = kernel.params[index]
            if not isinstance(param, Buffer):
                raise CompileError(f"{keyword} {index} is the scalar {param.name}; it must be a tensor", kernel.loc)
            if role is Role.OUTPUT and param.name in roles:
                raise CompileError(f"out_idx names {param.name} twice", kernel.loc)
            roles.setdefault(param.name, role)
    return tuple(roles.items())
