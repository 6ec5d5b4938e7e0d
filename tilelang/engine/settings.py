"""What a compilation is asked for: as the caller wrote it, and once checked and completed from the environment."""

import difflib
import operator
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import Any, TypeAlias

from compiler.options import Options
from isa_spec.errors import unknown
from isa_spec.platform import load_platform
from tilelang import supervisor
from tilelang.errors import ArgumentError
from tilelang.transform import PassConfigKey
from tilelang.utils.target import determine_platform

Indices: TypeAlias = int | Sequence[int] | None
PlatformName: TypeAlias = str | os.PathLike[str]

_TARGETS = ("auto", "ascendc", "pto", "ascend")
_BACKENDS = ("auto", "cython", "ctypes", "dlpack")
_OPT_LEVELS = ("0", "1", "2")
_LAUNCH_FIELDS = {
    PassConfigKey.TL_ASCEND_AUTO_SYNC: "auto_sync",
    PassConfigKey.TL_ASCEND_AUTO_CV_COMBINE: "combine",
    PassConfigKey.TL_ASCEND_AUTO_CV_SYNC: "cross_sync",
    PassConfigKey.TL_ASCEND_MEMORY_PLANNING: "reuse_memory",
}


class Checks(StrEnum):
    """What becomes of hazards. A fatal fault raises under all three."""

    OFF = "off"
    WARN = "warn"
    ERROR = "error"


@dataclass(frozen=True)
class Settings:
    options: Options
    checks: Checks
    out_idx: tuple[int, ...]
    workspace_idx: tuple[int, ...]
    automated: frozenset[str]
    """The fields of an IR `Launch` that `pass_configs` turns on."""


@dataclass(frozen=True)
class Request:
    """The keywords of `tilelang.jit` and `tilelang.compile`, as they were given."""

    out_idx: Indices = None
    workspace_idx: Indices = None
    execution_backend: str = "cython"
    target: str = "auto"
    target_host: Any = None
    platform: PlatformName = "auto"
    verbose: bool = False
    pass_configs: Mapping[Any, Any] | None = None
    opt_level: int | None = None
    checks: str | None = None
    disable_passes: str | Iterable[str] = ()
    debug_root_path: str | os.PathLike[str] | None = None
    choices: Mapping[str, Any] | None = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Request":
        known = [entry.name for entry in fields(cls)]
        for name in keywords.keys() - known:
            raise ArgumentError(unknown("keyword", name, known))
        return cls(**keywords)

    def resolve(self) -> Settings:
        """Check every keyword. A supervisor's settings come first, and the environment fills what is left open."""
        asked = replace(self, **supervisor.current.settings) if supervisor.current.settings else self
        target = _choice("target", asked.target or "auto", _TARGETS)
        _choice("execution_backend", asked.execution_backend or "auto", _BACKENDS)
        options = Options(
            platform=load_platform(determine_platform(asked.platform, target)),
            opt_level=int(_choice_or_default("opt_level", asked.opt_level, _OPT_LEVELS, "1")),
            disabled=_pass_names(self.disable_passes) | _pass_names(asked.disable_passes),
            choices=_fixed_choices(asked.choices or {}),
        )
        return Settings(
            options,
            checks_named(asked.checks),
            _indices("out_idx", asked.out_idx),
            _indices("workspace_idx", asked.workspace_idx),
            _automated(asked.pass_configs or {}),
        )


def checks_named(name: str | None) -> Checks:
    return Checks(_choice_or_default("checks", name, tuple(Checks), Checks.WARN))


def _choice(what: str, value: object, choices: Sequence[str]) -> str:
    word = str(value).strip().lower()
    if word not in choices:
        raise ArgumentError(f"{what} is {value!r}; it must be one of {', '.join(choices)}")
    return word


def _choice_or_default(keyword: str, value: object, choices: Sequence[str], default: str) -> str:
    if value is not None:
        return _choice(keyword, value, choices)
    variable = f"TL_{keyword.upper()}"
    return _choice(variable, os.environ.get(variable) or default, choices)


def _pass_names(names: str | Iterable[str] | None) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names or ())


def _fixed_choices(choices: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    if not isinstance(choices, Mapping):
        raise ArgumentError(f"choices must be a dict of topics and candidates, not {type(choices).__name__}")
    return tuple(sorted((str(topic), str(candidate)) for topic, candidate in choices.items()))


def _indices(keyword: str, given: Any) -> tuple[int, ...]:
    try:
        return () if given is None else tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        raise ArgumentError(f"{keyword} is {given!r}; it must be None, an int or a list of ints") from None


def _automated(pass_configs: Mapping[Any, Any]) -> frozenset[str]:
    if not isinstance(pass_configs, Mapping):
        raise ArgumentError(f"pass_configs must be a dict, not {type(pass_configs).__name__}")
    for key in pass_configs.keys() - set(PassConfigKey):
        # A misspelt switch would quietly leave a kernel unsynchronised; a key of another release is harmless.
        misspelt = difflib.get_close_matches(str(key).lower(), _LAUNCH_FIELDS, cutoff=0.85)
        if misspelt or not str(key).startswith(("tl.", "tir.")):
            raise ArgumentError(unknown("pass_configs key", str(key), map(str, PassConfigKey)))
        warnings.warn(f"pass_configs key {key!r} is unknown, and changes nothing", stacklevel=2)
    return frozenset(name for key, name in _LAUNCH_FIELDS.items() if pass_configs.get(key))
