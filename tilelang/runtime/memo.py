"""When two calls of a factory count as the same."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from tilelang import supervisor
from tilelang.runtime.tensors import is_torch


def call_key(
    signature: inspect.Signature, args: Sequence[Any], keywords: Mapping[str, Any], settings: Hashable
) -> Hashable | None:
    """A key that equal calls share, however they spell their arguments; None if one of those can change."""
    try:
        bound = signature.bind_partial(*args, **keywords)
        bound.apply_defaults()
        key = (_frozen(bound.arguments), settings, _frozen(dict(supervisor.current.run_options)))
        hash(key)
    except TypeError:
        return None
    return key


def _frozen(value: Any) -> tuple[Any, Any]:
    if isinstance(value, dict):
        return dict, tuple((_frozen(name), _frozen(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return type(value), tuple(map(_frozen, value))
    if is_torch(value):
        raise TypeError("a tensor hashes by identity, though its contents change")
    # 1, 1.0 and True are equal, as are 0.0 and -0.0, yet each makes another kernel.
    return type(value), value.hex() if isinstance(value, float) else value
