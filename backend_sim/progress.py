"""How far a long run has got, for whoever cares to listen."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def tell(activity: str, done: int = 0, blocks: int = 0) -> None:
    """`blocks` is 0 if the activity is not counted in blocks."""
    if listener := _listener.get():
        listener(activity, done, blocks)


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
