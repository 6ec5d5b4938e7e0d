"""From a prim_func and its settings to a listing, by way of the cache."""

import inspect
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from backend_sim import KernelFault, Simulator
from compiler.errors import CompileError
from compiler.ir.nodes import Block, Buffer, Kernel, Launch, Op, Parallel, Store
from compiler.ir.text import format_kernel
from compiler.ir.traverse import buffers_in, map_launches, statements, update_buffers
from compiler.options import Change, Options
from isa_spec.listing import Listing, Role, Scalar
from tilelang import cache
from tilelang.engine.settings import Settings
from tilelang.errors import ArgumentError
from tilelang.language import PrimFunc
from tilelang.log import logger

if TYPE_CHECKING:
    from compiler.search import Lowering, Timed

_BYTES_PER_INSTRUCTION = 1024
"""Timing this much GM traffic costs the host about as much as timing an instruction."""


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

    def identity(self) -> tuple[object, ...]:
        """Equal in any process for sources that compile alike."""
        return format_kernel(self.kernel), self.options.identity()

    def listing(self) -> Listing:
        return cache.fetch(self.kernel, self.options, self.compile)

    def compile(self, observer: Callable[[str, Kernel], None] | None = None) -> Listing:
        """Run the pipeline, whatever the cache holds."""
        return self.lower(observer).listing

    def lower(self, observer: Callable[[str, Kernel], None] | None = None) -> "Lowering":
        """The same, with the IR after each pass and the passes' decisions."""
        from compiler.pipeline import lower_kernel  # slow to import, and a cached kernel never needs it

        start = time.perf_counter()
        lowering = lower_kernel(self.kernel, self.options, observer, self.timed)
        listing = lowering.listing
        logger.info("compiled %s for %s in %.2f s", listing.name, listing.platform, time.perf_counter() - start)
        return lowering

    def timed(self, listing: Listing) -> "Timed | None":
        from compiler.search import Timed

        scalars = [param for param in listing.params if isinstance(param, Scalar)]
        if listing.symbols or not all(scalar.dtype.is_float for scalar in scalars):
            return None
        try:
            values = dict.fromkeys((scalar.name for scalar in scalars), 1.0)  # scales, which take no time
            timing = Simulator(listing, self.options.platform).estimate(values).timing
        except (KernelFault, ValueError):  # it faults, or needs a tensor's values: a call will say so
            return None
        if timing is None:
            return None
        moved = timing.gm_read_bytes + timing.gm_written_bytes
        return Timed(timing.duration_us, timing.instructions + moved // _BYTES_PER_INSTRUCTION)

    def changes(self) -> list[Change]:
        """What level 2 could change in this kernel. `with_change` makes one of them alone."""
        from compiler.pipeline import lower_kernel

        questions = lower_kernel(self.kernel, replace(self.options, opt_level=2, only=None)).questions
        return list(dict.fromkeys(question.change for question in questions if question.change))

    def with_change(self, change: Change) -> "Source":
        """The kernel with that change and those that it needs, whether or not it is faster so."""
        return replace(self, options=replace(self.options, opt_level=2, only=frozenset((change.topic, *change.needs))))

    def for_memories(self, memories: Mapping[str, np.ndarray]) -> "Source":
        """What to run on these arguments: this source, unless level 2 or fusion takes overlapping ones to be apart.

        A tensor that is passed twice becomes one in the IR. With any other overlap the author's order stands.
        """
        fuses = _may_fuse(self.kernel.body)
        if self.options.opt_level < 2 and not fuses:
            return self
        used = {buffer.storage.name: buffer.storage for buffer in buffers_in(self.kernel.body)}
        pairs = combinations((used[name] for name in memories if name in used), 2)
        overlapping = [(a, b) for a, b in pairs if np.may_share_memory(memories[a.name], memories[b.name])]
        if not overlapping:
            return self
        from compiler.analysis.access import gm_accesses

        written = {access.buffer for access in gm_accesses(self.kernel.body) if access.writes}
        if not any(written.intersection(pair) for pair in overlapping):
            return self
        same: dict[Buffer, Buffer] = {}
        for a, b in overlapping:
            places = [(memories[each.name].ctypes.data, memories[each.name].nbytes) for each in (a, b)]
            if places[0] != places[1] or replace(b, name=a.name, loc=a.loc) != a:
                unfused = self.options.disabled | {"fuse"} if fuses else self.options.disabled
                level = min(self.options.opt_level, 1)
                return replace(self, options=replace(self.options, opt_level=level, disabled=unfused, choices=()))
            same.setdefault(b, same.get(a, a))
        body = update_buffers(self.kernel.body, lambda buffer: same.get(buffer, buffer))
        return replace(self, kernel=replace(self.kernel, body=body), options=replace(self.options, choices=()))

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


def _may_fuse(body: Block) -> bool:
    """Whether there are whole-tensor statements, other than one that makes a single result."""
    if all(isinstance(stmt, Launch) for stmt in body):
        return False
    first, *others = body
    stores = sum(isinstance(stmt, Store) for stmt in statements((first,)))
    return bool(others) or not (isinstance(first, Op) or (isinstance(first, Parallel) and stores == 1))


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
