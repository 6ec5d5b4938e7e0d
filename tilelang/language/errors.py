"""The front end's errors. They are raised without a line, and take that of the statement being read."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from compiler.errors import CompileError
from isa_spec.listing import Location


class CompileTypeError(CompileError, TypeError):
    """An argument of the wrong kind."""


class CompileAssertionError(CompileError, AssertionError):
    """Operands that do not agree, or a failed `assert`."""


class CompileAttributeError(CompileError, AttributeError):
    """A name that the language, or this dialect of it, lacks."""


class CompileNameError(CompileError, NameError):
    """A name that is not bound."""


class CompileIndexError(CompileError, IndexError):
    """A subscript that does not suit what it indexes."""


_COUNTERPARTS: dict[type[Exception], type[CompileError]] = {
    TypeError: CompileTypeError,
    AssertionError: CompileAssertionError,
    AttributeError: CompileAttributeError,
    NameError: CompileNameError,
    IndexError: CompileIndexError,
    ValueError: CompileError,
}


@contextmanager
def located(location: Location) -> Iterator[None]:
    """Turn whatever goes wrong into a `CompileError` at `location`, unless it has a line already."""
    try:
        yield
    except CompileError as error:
        if error.location is None:
            error.location = location
            error.args = error.message, location, error.hint
        raise
    except Exception as error:
        for python_type, counterpart in _COUNTERPARTS.items():
            if isinstance(error, python_type) and str(error):
                raise counterpart(str(error), location) from error
        kind = _COUNTERPARTS.get(type(error), CompileError)
        raise kind(f"{type(error).__name__}: {error}".removesuffix(": "), location) from error


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    by_lower_case = {candidate.lower(): candidate for candidate in known if not candidate.startswith("__")}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"did you mean {by_lower_case[close[0]]}?" if close else None


def one_of(value: Any, choices: Iterable[str], what: str) -> str:
    """`value`, which must be among `choices`."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise CompileError(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
