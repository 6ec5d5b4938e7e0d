"""The options that several commands share."""

import ast
import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from typing import Annotated, Any

import typer

from isa_spec.errors import unknown
from tilelang.engine.settings import Checks
from tilelang.errors import ArgumentError
from tilelang.runtime.options import checked_run_options

_COMPILING, _RUNNING, _DEBUGGING = "Compiling", "Running", "Debugging"


class L2(StrEnum):
    COLD = "cold"
    WARM = "warm"


def _option(*names: str, panel: str, help: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel=panel, help=help, show_default=False, **details)


Kernel = Annotated[
    str,
    typer.Argument(
        metavar="KERNEL",
        help="FILE.py, FILE.py:NAME, MODULE:NAME or FILE.aic. NAME is needed if the file has several kernels.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Defines = Annotated[
    list[str] | None,
    typer.Option("-D", "--define", metavar="NAME=VALUE", help="Set a factory argument, symbolic size or scalar."),
]
Platform = Annotated[
    str | None,
    _option("--platform", panel=_COMPILING, metavar="NAME", help="One of `tilelang platforms`, or a TOML file."),
]
OptLevel = Annotated[
    int | None,
    _option(
        "-O",
        "--opt-level",
        panel=_COMPILING,
        metavar="0|1|2",
        help="0: the plainest lowering. 1 (default): keep the author's choices. 2: overrule them.",
    ),
]
DisablePasses = Annotated[
    list[str] | None, _option("--disable-pass", panel=_COMPILING, metavar="NAME", help="One of `tilelang passes`.")
]
CheckLevel = Annotated[
    Checks | None,
    _option("--checks", panel=_RUNNING, case_sensitive=False, help="Whether a hazard, such as a race, is a failure."),
]
Inputs = Annotated[
    list[str] | None,
    _option(
        "-i",
        "--input",
        panel=_RUNNING,
        metavar="NAME=FILE",
        help="Read an input from .npy, .npz, .safetensors or .bin. Without NAME=, read all that an archive holds.",
    ),
]
Outputs = Annotated[
    list[str] | None,
    _option("-o", "--output", panel=_RUNNING, metavar="NAME=FILE", help="Write a tensor, if the run succeeds."),
]
Seed = Annotated[
    int, _option("--seed", panel=_RUNNING, min=0, metavar="N", help="Seeds the inputs that are not given.")
]
L2State = Annotated[
    L2, _option("--l2", panel=_RUNNING, case_sensitive=False, help="Whether L2 starts cold (default) or warm.")
]
Schedule = Annotated[
    int | None,
    _option("--schedule", panel=_DEBUGGING, metavar="SEED", help="Run another legal interleaving."),
]
Breaks = Annotated[
    list[str] | None,
    _option("--break", panel=_DEBUGGING, metavar="LINE", help="Open the debugger before LINE, or FILE:LINE."),
]
TrapNan = Annotated[bool, _option("--trap-nan", panel=_DEBUGGING, help="Stop at the line that makes the first NaN.")]
Budget = Annotated[
    int | None,
    _option(
        "--instruction-budget",
        panel=_DEBUGGING,
        metavar="N",
        help="The instructions that one core may run for one block before it counts as hung.",
    ),
]


@dataclass(frozen=True)
class Arguments:
    """What a call is given, and where its results go."""

    define: Defines = None
    inputs: Inputs = None
    outputs: Outputs = None
    seed: Seed = 0

    @property
    def files(self) -> list[str]:
        return files_in([*(self.inputs or ()), *(self.outputs or ())])


@dataclass(frozen=True)
class Compiling:
    platform: Platform = None
    opt_level: OptLevel = None
    disable_pass: DisablePasses = None

    def settings(self, checks: Checks | None) -> dict[str, Any]:
        """The keywords of `tilelang.compile` that the command line sets."""
        passes = [_disablable(name.strip()) for names in self.disable_pass or () for name in names.split(",")] or None
        chosen = {"platform": self.platform, "opt_level": self.opt_level, "disable_passes": passes, "checks": checks}
        return {keyword: value for keyword, value in chosen.items() if value is not None}

    def flags(self) -> list[tuple[str, Any]]:
        passes = (("--disable-pass", name) for name in self.disable_pass or ())
        return [("--platform", self.platform), ("-O", self.opt_level), *passes]


@dataclass(frozen=True)
class Running:
    l2: L2State = L2.COLD
    schedule: Schedule = None
    trap_nan: TrapNan = False
    budget: Budget = None

    def options(self, breaks: list[str] | None = None) -> dict[str, Any]:
        """The fields of `RunOptions` that the command line sets."""
        chosen = {"warm_l2": self.l2 is L2.WARM, "schedule": self.schedule, "trap_nan": self.trap_nan}
        budget = {} if self.budget is None else {"instruction_budget": self.budget}
        return checked_run_options({**chosen, "breakpoints": breaks or (), **budget})

    def flags(self) -> list[tuple[str, Any]]:
        l2 = None if self.l2 is L2.COLD else self.l2
        budget = "--instruction-budget", self.budget
        return [("--l2", l2), ("--schedule", self.schedule), ("--trap-nan", self.trap_nan or None), budget]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take a dataclass above as one parameter. Typer sees that one's fields in its place."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}

    @functools.wraps(command)
    def with_groups(**given: Any) -> None:
        made = {name: group(*(given.pop(each.name) for each in fields(group))) for name, group in groups.items()}
        command(**given, **made)

    spread = [
        part.replace(kind=part.KEYWORD_ONLY)
        for name, each in own.items()
        for part in (inspect.signature(groups[name]).parameters.values() if name in groups else [each])
    ]
    with_groups.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    with_groups.__annotations__ = {each.name: each.annotation for each in spread}
    return with_groups


def _disablable(name: str) -> str:
    """The compiler would refuse a wrong name too, but as the kernel's fault and not the call's."""
    from compiler.pipeline import PIPELINE  # slow to import

    choices = [step.name for step in PIPELINE if step.when_disabled is not None]
    if name not in choices:
        known = any(step.name == name for step in PIPELINE)
        raise ArgumentError(f"the pass {name} cannot be disabled" if known else unknown("pass", name, choices))
    return name


def files_in(specs: Iterable[str] | None) -> list[str]:
    """Those that -i and -o name."""
    return [spec.split("=", 1)[-1] for spec in specs or ()]


def pairs(option: str, texts: Iterable[str] | None, form: str) -> dict[str, str]:
    """The values of a repeated `NAME=...` option, by name."""
    values: dict[str, str] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise ArgumentError(f"{option} takes {form}, not {text!r}")
        if name in values:
            raise ArgumentError(f"{option} gives {name} twice")
        values[name] = value
    return values


def definitions(texts: Iterable[str] | None) -> dict[str, Any]:
    """The values of -D: Python literals, or else plain words such as `float16`."""
    return {name: literal(text) for name, text in pairs("-D", texts, "NAME=VALUE").items()}


def literal(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for read in (ast.literal_eval, int, float):
        try:
            return read(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text
