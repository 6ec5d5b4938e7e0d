"""A compiled kernel as one file of plain TileLang-Ascend, checked by compiling and running that file here."""

import itertools
import linecache
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from backend_sim import KernelFault
from compiler.portable.lowering import lower_portably, without_each_hint
from compiler.portable.omissions import unsayable
from compiler.portable.program import Program
from isa_spec.listing import Listing
from isa_spec.platform import Platform, load_platform
from tilelang import clock, supervisor
from tilelang.engine.card_check import Trial, trial_of
from tilelang.engine.settings import Checks
from tilelang.errors import ArgumentError
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.signature import Binding

_HEAD = """\
import tilelang
import tilelang.language as T

{platform}PASS_CONFIGS = {{
    tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: False,
    tilelang.PassConfigKey.TL_ASCEND_MEMORY_PLANNING: False,
    tilelang.PassConfigKey.TL_ASCEND_AUTO_CV_COMBINE: False,
    tilelang.PassConfigKey.TL_ASCEND_AUTO_CV_SYNC: False,
}}


"""
_UPSTREAM_PLATFORMS = ("A2", "A3", "A5")
_REST = "other forms that the language lacks"
_files = itertools.count()


@dataclass(frozen=True, repr=False)
class Emitted:
    """Its `str` is the file's text."""

    source: str
    name: str
    """Of the file's function that takes no arguments and returns the kernel."""
    platform: str
    duration_us: float | None
    """The simulated time of the file's kernel. None if that depends on sizes that were not given."""
    original_us: float | None
    omitted: Mapping[str, float | None]
    """Each choice that had to go, with the microseconds that its loss alone costs."""
    checked: str
    """How the file's values were compared with the kernel's, or why they were not."""

    def __str__(self) -> str:
        return self.source

    def __repr__(self) -> str:
        return f"<Emitted {self.name} for {self.platform}>"

    def report(self) -> str:
        if self.duration_us is None or self.original_us is None:
            lines = [f"{self.name} is not timed, since that takes its sizes and scalars."]
        else:
            written, original = (
                f"{self.duration_us:,.2f} us as TileLang-Ascend",
                f"{self.original_us:,.2f} us as it was",
            )
            lines = [f"On a simulated {self.platform}, {self.name} takes {written}, and {original}."]
        lines += (
            f"Without {what}{'' if cost is None else f': {cost:+,.2f} us'}." for what, cost in self.omitted.items()
        )
        return "\n".join([*lines, self.checked, "Nothing here has been run on a card."])

    def to_dict(self) -> dict[str, Any]:
        omitted = [{"choice": what, "cost_us": cost} for what, cost in self.omitted.items()]
        fields = {name: value for name, value in vars(self).items() if name != "name"}
        return {"kernel": self.name, **fields, "omitted": omitted}


def emit_tilelang(kernel: JITKernel, name: str | None = None, /, **sizes: Any) -> Emitted:
    """`kernel` as a Python file that uses only what TileLang-Ascend has, with every address and flag written out.

    `sizes` gives the symbolic sizes, scalars and inputs at which it is timed and checked. `name` is that of
    the file's function.
    """
    if not isinstance(kernel, JITKernel) or kernel.source is None:
        raise ArgumentError("only a kernel compiled from Python can be written as TileLang-Ascend; a listing cannot")
    source, platform = kernel.source, kernel.platform
    kernel.signature.bind_sizes(sizes, Binding())
    name = name or (kernel.name if kernel.name != "main" else "kernel")
    with supervisor.supervised_by(supervisor.Supervisor({"platform": platform.source, "opt_level": 1})), clock.paused():
        program, listing = lower_portably(source.kernel, source.options, name, _Reader(platform), source.timed)
        written = JITKernel(listing, platform, Checks.WARN)
        trial = trial_of(kernel, written, program, sizes)
        original, duration = (_duration_us(each, kernel, program, trial, sizes) for each in (kernel.listing, listing))
        without = without_each_hint(source.kernel, source.options, source.lower())
        times = {hint: _duration_us(each, kernel, program, trial, sizes) for hint, each in without}
    omitted = {hint: None if time is None or original is None else time - original for hint, time in times.items()}
    if original is not None and duration is not None:
        rest = duration - original - sum(cost or 0 for cost in omitted.values())
        omitted |= {_REST: rest} if rest > original / 100 else {}
    emitted = Emitted("", program.name, platform.name, duration, original, omitted, trial.verdict)
    made_for = f"{program.name}, written as TileLang-Ascend for the {platform.cube_cores} AI Cores of {platform.name}."
    heading = "\n".join(textwrap.fill(line, 116) for line in [made_for, "", *emitted.report().splitlines()])
    heading = heading.replace("\\", "/").replace('"', "'")
    return replace(emitted, source=f'"""{heading}\n"""\n\n{_module(program, platform)}\n\n{trial.main}')


def _module(program: Program, platform: Platform) -> str:
    named = next((name for name in _UPSTREAM_PLATFORMS if load_platform(name).source == platform.source), None)
    line = (
        f'PLATFORM = "{named}"\n' if named else f'PLATFORM = "auto"  # the simulator needs --platform {platform.name}\n'
    )
    return _HEAD.format(platform=line) + program.text


@dataclass(frozen=True)
class _Reader:
    platform: Platform

    def __call__(self, program: Program) -> Listing:
        text, file, namespace = _module(program, self.platform), f"<emitted {next(_files)}>", dict[str, Any]()
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        exec(compile(text, file, "exec"), namespace)
        with supervisor.supervised_by(replace(supervisor.current.quiet(), defers_compiling=True)):
            source = namespace[program.name]().source
        listing = replace(source, options=replace(source.options, platform=self.platform)).compile()
        for notice in listing.notices:
            raise unsayable(f"this kernel, where {notice.message},", notice.location)
        return listing


def _duration_us(
    listing: Listing, kernel: JITKernel, program: Program, trial: Trial, sizes: Mapping[str, Any]
) -> float | None:
    timed = JITKernel(listing, kernel.platform, Checks.OFF)
    known = {*timed.signature.arguments, *listing.symbols}
    given = {**sizes, **trial.arguments}
    renamed = {program.parameters.get(name, name): value for name, value in given.items()}
    try:
        return timed.estimate(**{name: value for name, value in (renamed | given).items() if name in known}).duration_us
    except (KernelFault, ValueError):
        return None
