"""What the compiler decided, and what it left alone, by source line."""

import linecache
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from compiler.options import Decision


class Explanation:
    """`print` shows it, and iterating gives each `Decision`: its `pass_name`, `message`, `loc` and `taken`."""

    def __init__(self, decisions: Iterable[Decision]) -> None:
        self._decisions = sorted(dict.fromkeys(decisions), key=_place)

    def __iter__(self) -> Iterator[Decision]:
        return iter(self._decisions)

    def __len__(self) -> int:
        return len(self._decisions)

    def __str__(self) -> str:
        lines = []
        for loc, decisions in groupby(self, key=lambda decision: decision.loc):
            lines.append(f"{loc}: {linecache.getline(loc.file, loc.line).strip()}".rstrip() if loc else "the kernel:")
            lines += (f"    {'+' if each.taken else '-'} {each.pass_name}: {each.message}" for each in decisions)
        return "\n".join(lines) or "the compiler had nothing to decide"

    def to_list(self) -> list[dict[str, Any]]:
        return [
            {
                "pass": each.pass_name,
                "message": each.message,
                "taken": each.taken,
                "file": each.loc.file if each.loc else None,
                "line": each.loc.line if each.loc else None,
            }
            for each in self
        ]


def _place(decision: Decision) -> tuple[str, int]:
    return (decision.loc.file, decision.loc.line) if decision.loc else ("", 0)
