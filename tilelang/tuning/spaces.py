"""The configurations to search: those that are asked for, or else those that a kernel brings."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from isa_spec.errors import unknown
from tilelang import supervisor
from tilelang.errors import ArgumentError
from tilelang.language import PrimFunc
from tilelang.runtime.jit import compile
from tilelang.runtime.kernel import JITKernel
from tilelang.supervisor import Supervisor, supervised_by
from tilelang.tuning.outcomes import Config

Space: TypeAlias = Mapping[str, Iterable[Any]] | Sequence[Config]
"""Each name's values, of which every combination counts, or a list of configurations."""
LARGEST_SPACE = 4096
_LARGEST_OWN_SPACE = 96


def listed(space: Space) -> list[Config]:
    if isinstance(space, Mapping):
        single = str | bytes
        axes = [
            list(each) if isinstance(each, Iterable) and not isinstance(each, single) else [each]
            for each in space.values()
        ]
        _require_size(math.prod(map(len, axes)))
        space = [dict(zip(space, values, strict=True)) for values in itertools.product(*axes)]
    configs = list(space) if isinstance(space, Iterable) else []
    if not configs or not all(isinstance(config, Mapping) for config in configs):
        raise ArgumentError(f"configs must be a list of dicts, and not an empty one; it is {space!r}")
    _require_size(len(configs))
    return configs


def _within_limit(choices: dict[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """Candidates come likeliest first, so the longest lists lose their ends."""
    while math.prod(map(len, choices.values())) > _LARGEST_OWN_SPACE:
        longest = max(choices, key=lambda topic: len(choices[topic]))
        choices[longest] = choices[longest][:-1]
    return choices


def _require_size(count: int) -> None:
    if count > LARGEST_SPACE:
        raise ArgumentError(f"the space has {count:,} configurations; the limit is {LARGEST_SPACE:,}")


def without(given: Iterable[str], configs: Iterable[Config]) -> list[Config]:
    """What is left to choose once the caller has given some arguments."""
    rests = ({name: value for name, value in config.items() if name not in given} for config in configs)
    return list({repr(sorted(rest.items())): rest for rest in rests}.values())


@dataclass(frozen=True)
class Tunable:
    """A factory with some of its arguments. A name that it does not take is one of the compiler's own choices."""

    factory: Callable[..., Any]
    arguments: Config
    settings: Config
    """Keywords of `tilelang.compile`, imposed on it."""

    @property
    def name(self) -> str:
        return getattr(self.factory, "__name__", "kernel")

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.factory).parameters.items()
        return {name: each for name, each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}

    @property
    def sizes(self) -> Config:
        """The arguments that are the kernel's and not the factory's."""
        return {name: value for name, value in self.arguments.items() if name not in self.parameters}

    def lacks(self, config: Config) -> list[str]:
        given = {**self.arguments, **config}
        return [name for name, each in self.parameters.items() if each.default is each.empty and name not in given]

    def supervisor(self, config: Config) -> Supervisor:
        choices = {name: str(value) for name, value in config.items() if name not in self.parameters}
        current = supervisor.current
        settings = {**current.settings, **self.settings, **({"choices": choices} if choices else {})}
        return replace(current.quiet(), settings=settings)

    def build(self, config: Config) -> JITKernel:
        own = {name: value for name, value in {**self.arguments, **config}.items() if name in self.parameters}
        with supervised_by(self.supervisor(config)):
            made = self.factory(**own)
            if not isinstance(made, JITKernel | PrimFunc):
                raise ArgumentError(f"{self.name} returns {type(made).__name__}, not a kernel or a prim_func")
            return made if isinstance(made, JITKernel) else compile(made)

    def configs(self, space: Space | None) -> list[Config]:
        configs = self._own_space() if space is None else listed(space)
        if space is not None and (fixed := self.arguments.keys() & {name for config in configs for name in config}):
            raise ArgumentError(f"{min(fixed)} is both given a value and in the space")
        if missing := [name for config in configs for name in self.lacks(config)]:
            raise ArgumentError(f"{self.name} needs a value for {', '.join(dict.fromkeys(missing))}")
        if space is not None and (others := {name for config in configs for name in config} - self.parameters.keys()):
            known = [*self.parameters, *self._compilers_space(configs[0])]
            for name in others.difference(known):
                raise ArgumentError(unknown("parameter", name, known))
        return without(self.arguments, configs)

    def _own_space(self) -> list[Config]:
        if brought := getattr(self.factory, "space", None):
            platform = self.supervisor({}).settings.get("platform")
            own = {name: value for name, value in self.arguments.items() if name in self.parameters}
            return listed(brought(**own, **({"platform": platform} if platform else {})))
        if missing := self.lacks({}):
            raise ArgumentError(f"{self.name} needs a value for {', '.join(missing)}")
        if choices := self._compilers_space({}):
            return listed(_within_limit(choices))
        example = next(reversed(self.parameters), "NAME")
        raise ArgumentError(f"{self.name} brings no space of its own; give one, as in --space {example}=64,128")

    def _compilers_space(self, config: Config) -> dict[str, Sequence[str]]:
        source = self.build({name: value for name, value in config.items() if name in self.parameters}).source
        if source is None:
            raise ArgumentError("a listing has nothing left to tune")
        return {each.topic: each.candidates for each in source.lower().questions if len(each.candidates) > 1}
