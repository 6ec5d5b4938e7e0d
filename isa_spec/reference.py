"""The instruction reference, rendered from the records. `python -m isa_spec.reference` rewrites docs/isa.md."""

import inspect
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from isa_spec.errors import unknown
from isa_spec.instructions import OPCODES
from isa_spec.machine import Arch, Pipe
from isa_spec.operand_syntax import usage
from isa_spec.record import Form, Kind, Opcode, Operand

PAGE = Path(__file__).parent.parent / "docs" / "isa.md"
_WIDTH = 118
_KIND_NAMES = {
    Kind.RESULT: "register, written",
    Kind.INT: "integer",
    Kind.FLOAT: "float",
    Kind.VALUE: "number of the instruction's type",
    Kind.LABEL: "label",
    Kind.VECTOR: "vector register",
    Kind.MASK: "mask register",
    Kind.TEXT: "text",
}
_INTRODUCTION = """\
# Instruction set

<!-- Generated from the records in isa_spec/instructions by `python -m isa_spec.reference`. Do not edit. -->

[listing.md](listing.md) gives the syntax, and `tilelang isa MNEMONIC` prints one entry of this page. Capitals in a
synopsis are suffixes, and `{a,b}` in a form stands for either. `a2` is the core of the A2 and A3, and `a5` that of
the 950. An operand written `name=` with a default may be left out. The cost is a key of the platform file.
"""


@dataclass(frozen=True)
class Entry:
    """What the reference says about one instruction."""

    mnemonic: str
    synopsis: str
    summary: str
    description: str
    pipe: str
    cores: tuple[str, ...]
    cost: str
    forms: dict[str, tuple[str, ...]]
    """By architecture, leaving out those that lack the instruction."""
    operands: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def entries() -> list[Entry]:
    """Every instruction, grouped by pipe."""
    return sorted(map(_entry, OPCODES.values()), key=lambda entry: _section_order(entry.pipe))


def entry_for(mnemonic: str) -> Entry:
    """The entry of `vadd`, `VADD` or `vadd.f16`. An unknown mnemonic is a `ValueError`."""
    stem = mnemonic.lower().partition(".")[0]
    if stem not in OPCODES:
        raise ValueError(unknown("instruction", stem, OPCODES))
    return _entry(OPCODES[stem])


def overview_text() -> str:
    """One line for each instruction."""
    width = max(map(len, OPCODES))
    lines = (f"{entry.mnemonic:{width}}  {entry.pipe:4}  {entry.summary}" for entry in entries())
    return "\n".join(lines)


def entry_text(mnemonic: str) -> str:
    """All about one instruction, for a terminal."""
    entry = entry_for(mnemonic)
    facts = _facts(entry) | entry.operands
    width = max(map(len, facts)) + 2
    rows = (
        textwrap.fill(text, _WIDTH, initial_indent=f"  {name:{width}}", subsequent_indent=" " * (width + 2))
        for name, text in facts.items()
    )
    return "\n".join((entry.synopsis, "", entry.description, "", *rows))


def markdown() -> str:
    """The text of docs/isa.md."""
    parts = [_INTRODUCTION]
    for pipe, section in groupby(entries(), key=lambda entry: entry.pipe):
        members = list(section)
        parts.append("## Any pipe, named by a suffix\n" if pipe == "any" else f"## Pipe {pipe}\n")
        parts.append(textwrap.fill(" ".join(f"[{e.mnemonic}](#{e.mnemonic})" for e in members), _WIDTH) + "\n")
        parts += map(_markdown_entry, members)
    return "\n".join(parts)


def _markdown_entry(entry: Entry) -> str:
    description = entry.description.replace("*", r"\*")
    facts = "".join(f"- {name}: {text}\n" for name, text in _facts(entry, code="`").items())
    operands = "".join(f"- `{name}`: {text}\n" for name, text in entry.operands.items())
    return f"### {entry.mnemonic}\n\n`{entry.synopsis}`\n\n{description}\n\n{facts}{operands}"


def _facts(entry: Entry, code: str = "") -> dict[str, str]:
    facts = {"Runs on": f"{' and '.join(entry.cores)} cores, pipe {entry.pipe}, at cost {code}{entry.cost}{code}"}
    for forms, same in groupby(entry.forms, key=entry.forms.__getitem__):
        archs = list(same)
        if forms != (entry.mnemonic,) or len(archs) < len(Arch):
            facts[f"Forms on {', '.join(archs)}"] = " ".join(f"{code}{form}{code}" for form in forms)
    return facts


def _section_order(pipe: str) -> int:
    return [*(each.name for each in Pipe), "any"].index(pipe)


def _entry(opcode: Opcode) -> Entry:
    description = inspect.cleandoc(opcode.doc)
    return Entry(
        mnemonic=opcode.mnemonic,
        synopsis=usage(opcode),
        summary=" ".join(description.split("\n\n")[0].split()).split(". ")[0].removesuffix("."),
        description=description,
        pipe=opcode.pipe.name if isinstance(opcode.pipe, Pipe) else "any",
        cores=tuple(core.value for core in opcode.cores),
        cost=opcode.cost.key,
        forms={arch.value: _abbreviate(opcode.mnemonic, forms) for arch, forms in opcode.forms.items() if forms},
        operands=dict(_operands(opcode)),
    )


def _abbreviate(mnemonic: str, forms: Iterable[Form]) -> tuple[str, ...]:
    """Merge forms that differ in one suffix, from the last suffix to the first."""
    patterns = [(mnemonic, *map(str, form)) for form in forms]
    for position in range(len(patterns[0]) - 1, 0, -1):
        choices: dict[tuple[str, ...], list[str]] = {}
        for pattern in patterns:
            choices.setdefault(pattern[:position] + pattern[position + 1 :], []).append(pattern[position])
        patterns = [
            (*rest[:position], words[0] if len(words) == 1 else f"{{{','.join(words)}}}", *rest[position:])
            for rest, words in choices.items()
        ]
    return tuple(".".join(pattern) for pattern in patterns)


def _operands(opcode: Opcode) -> Iterator[tuple[str, str]]:
    """Those that are described alike share a row."""
    names: dict[str, list[str]] = {}
    for operand in opcode.operands:
        names.setdefault(_describe(operand), []).append(operand.name + "=" * operand.named)
    return ((", ".join(alike), description) for description, alike in names.items())


def _describe(operand: Operand) -> str:
    if operand.kind is Kind.ADDRESS:
        place = f"address in {' or '.join(memory.name for memory in operand.memories)}"
        unit = "the element" if operand.alignment is None else f"{operand.alignment} bytes"
        return place if operand.alignment == 1 else f"{place}, aligned to {unit}"
    values = f"{operand.limits[0]} to {operand.limits[1]}" if operand.limits else _KIND_NAMES[operand.kind]
    values += "".join(f" but not {value}" for value in operand.reserved)
    if operand.kind is Kind.MASK and operand.named:
        return f"{values}, optional"
    return values if operand.default is None else f"{values}, default {operand.default}"


if __name__ == "__main__":
    PAGE.write_text(markdown(), encoding="utf-8")
