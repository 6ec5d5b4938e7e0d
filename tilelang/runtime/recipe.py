"""The call of a factory that made a kernel, kept so that the profiler can try other arguments."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilelang.engine.driver import Source
from tilelang.engine.settings import Settings
from tilelang.runtime.tensors import is_torch


@dataclass(frozen=True)
class Recipe:
    factory: Callable[..., Any]
    args: Sequence[Any]
    keywords: Mapping[str, Any]
    settings: Settings

    @classmethod
    def of(
        cls, factory: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any], settings: Settings
    ) -> "Recipe | None":
        """None if that would keep a tensor alive."""
        holds_tensor = any(is_torch(each) or getattr(each, "ndim", 0) for each in (*args, *keywords.values()))
        return None if holds_tensor else cls(factory, args, keywords, settings)

    @property
    def integers(self) -> dict[str, int]:
        """The arguments that are positive integers, defaults included."""
        return {name: value for name, value in self._bound().arguments.items() if type(value) is int and value > 0}

    def source_with(self, changes: Mapping[str, int]) -> Source:
        bound = self._bound()
        bound.arguments.update(changes)
        return Source.of(self.factory(*bound.args, **bound.kwargs), self.settings)

    def _bound(self) -> inspect.BoundArguments:
        bound = inspect.signature(self.factory).bind(*self.args, **self.keywords)
        bound.apply_defaults()
        return bound
