"""The winners that later calls take up: of library operators, and of kernels whose choices are the compiler's."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tilelang import supervisor
from tilelang.errors import ArgumentError
from tilelang.tuning.store import Store, compiler_version, default_path

Identity = Callable[[], Any]
"""What an untuned call is known by. It is worked out only if there is a store."""
_KIND = "winner"


def _key(identity: Identity) -> str:
    return hashlib.sha256(repr((compiler_version(), identity())).encode()).hexdigest()


def recall(identity: Identity) -> dict[str, Any]:
    """The configuration that a search found for this call; nothing if none did."""
    with suppress(ArgumentError, RuntimeError):  # no call needs the store, so none fails for a damaged one
        if supervisor.current.uses_winners and default_path().is_file():
            return (Store(default_path()).get(_key(identity), _KIND) or {}).get("config", {})
    return {}


def remember(store: Store, identity: Identity, config: dict[str, Any], duration_us: float) -> None:
    earlier = store.get(_key(identity), _KIND)
    if earlier is None or duration_us < earlier["duration_us"]:
        store.put(_key(identity), _KIND, {"config": config, "duration_us": duration_us})
