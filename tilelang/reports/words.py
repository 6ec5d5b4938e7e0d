"""Numbers and places as a report spells them."""

import linecache
from collections.abc import Iterable
from typing import Any

from isa_spec.listing import Location


def microseconds(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def size(count: float) -> str:
    for shift, unit in ((30, "GB"), (20, "MB"), (10, "KB")):
        if count >= 1 << shift:
            return f"{count / (1 << shift):,.1f}".removesuffix(".0") + f" {unit}"
    return f"{count:.0f} B"


def listed(words: Iterable[object]) -> str:
    *others, last = dict.fromkeys(map(str, words))
    return f"{', '.join(others)} and {last}" if others else last


def lines(*locations: Location | None) -> str:
    """Such as `line 3`, or `lines 3 and 8`."""
    numbers = sorted({location.line for location in locations if location})
    return f"line{'s' * (len(numbers) > 1)} {listed(numbers)}" if numbers else "an unknown line"


def place(location: Location | None) -> dict[str, Any]:
    """A location as JSON has it."""
    if location is None:
        return {"file": None, "line": None, "source": ""}
    text = linecache.getline(location.file, location.line).strip()
    return {"file": location.file, "line": location.line, "source": text}
