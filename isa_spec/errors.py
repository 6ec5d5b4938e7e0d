"""How a faulty listing is reported."""

import difflib
from collections.abc import Iterable
from os.path import commonprefix

from isa_spec.listing import Location


class ListingError(ValueError):
    """A listing is malformed, or asks for what its platform lacks. `file` and `line` say where, if that is known."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message, location)
        self.message = message
        self.location = location
        self.file = location.file if location else None
        self.line = location.line if location else None

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" if self.location else self.message


def excerpt(text: str, most: int = 60) -> str:
    """`text` quoted for a message, and cut short if it is long."""
    return repr(text if len(text) <= most else text[:most] + "...")


def unknown(what: str, word: str, choices: Iterable[str]) -> str:
    """The message for a `word` that is none of `choices`: it offers the nearest, or all if they are few."""
    by_case = {choice.lower(): choice for choice in choices}
    message = f"unknown {what} {excerpt(word)}"
    typed = word[:200].lower()

    def likeness(choice: str) -> tuple[float, int]:
        return difflib.SequenceMatcher(a=choice, b=typed).ratio(), len(commonprefix([choice, typed]))

    if close := difflib.get_close_matches(typed, by_case):
        return f"{message}; did you mean {by_case[max(close, key=likeness)]!r}?"
    return f"{message}; expected one of {', '.join(by_case.values())}" if 0 < len(by_case) <= 16 else message
