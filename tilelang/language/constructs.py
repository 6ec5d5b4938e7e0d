"""The values that may follow `for ... in` and `with`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from tilelang.language.errors import CompileTypeError


class Construct:
    """Opens a block. `steps(names)` yields what the target is bound to, then emits the finished statement.

    `names` are those of the target, for the variables that the construct makes.
    """

    def __init__(self, steps: Callable[[Sequence[str]], Iterator[Any]]) -> None:
        self.open = contextmanager(steps)


class Loop(Construct):
    def __repr__(self) -> str:
        return "a loop"

    def __iter__(self) -> NoReturn:
        raise CompileTypeError("Python cannot run a kernel's loop", hint="make the function that holds it a T.macro")


class Frame(Construct):
    def __repr__(self) -> str:
        return "a with block"

    def __enter__(self) -> NoReturn:
        raise CompileTypeError("Python cannot open a kernel's block", hint="put it in a T.prim_func or a T.macro")

    def __exit__(self, *exception: object) -> None:
        """Python looks this up before it calls `__enter__`."""


def name_at(names: Sequence[str], position: int, default: str) -> str:
    """The name that the target gives its value number `position`, if it gives one."""
    return names[position] if position < len(names) and names[position] != "_" else default


def one_or_all(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)
