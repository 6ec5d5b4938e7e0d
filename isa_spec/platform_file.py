"""Reads one platform file, and checks its constants. `docs/platforms.md` describes the format."""

import bisect
import codecs
import difflib
import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from isa_spec.platform_keys import BOOLEAN, KB, Key

FORMAT_VERSION = 1
_HEADER = ("format", "name", "description", "extends", "arch")
_FIELDS = ("value", "unit", "basis", "note")
_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0, "1": 1, "0": 0}
_LARGEST_FILE = 256 * KB
_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([A-Za-z].*)?")


class PlatformError(ValueError):
    """A platform that is unknown, or whose file is at fault."""


class Basis(StrEnum):
    """How far a constant can be trusted."""

    DOCUMENTED = "documented"
    DERIVED = "derived"
    FITTED = "fitted"
    ESTIMATED = "estimated"


@dataclass(frozen=True)
class Constant:
    value: float
    unit: str
    basis: Basis
    note: str = ""


class PlatformFile:
    """A file's header and entries, by lower-case dotted key. What it extends is the caller's concern."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = _read_text(path)
        try:
            self._flat = _flatten(tomllib.loads(self._text))
        except (ValueError, RecursionError) as error:
            found = re.search(r"at line (\d+)", str(error))
            line = found[1] if found else self._text.rstrip().count("\n") + 1
            raise PlatformError(f"{path}:{line}: not valid TOML: {error}") from None
        self.entries: dict[str, Any] = {}
        for spelling, entry in self._flat.items():
            if (name := ".".join(spelling).lower()) in self.entries:
                raise self.error(name, f"{name} is set twice")
            self.entries[name] = entry
        self._header = {name: self.entries.pop(name) for name in _HEADER if name in self.entries}
        self._check_format()

    def _check_format(self) -> None:
        version = self._header.get("format")
        if version is None:
            raise self.error("format", f"a platform file starts with `format = {FORMAT_VERSION}`")
        if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
            raise self.error("format", f"format is {version!r}, but this release reads format {FORMAT_VERSION}")

    def text(self, name: str) -> str | None:
        """A field of the header; None if it is absent or empty."""
        value = self._header.get(name)
        if value is not None and not isinstance(value, str):
            raise self.error(name, f"{name} must be text in quotes")
        return (value or "").strip() or None

    def error(self, name: str, message: str) -> PlatformError:
        return PlatformError(f"{self.path}:{self._line_of(name)}: {message}")

    def constants(self, keys: Mapping[str, Key]) -> dict[str, Constant]:
        constants = {}
        for name, entry in self.entries.items():
            if name not in keys:
                raise self.error(name, f"unknown key {name}{suggestion(name, [*keys, *_HEADER])}")
            try:
                constants[name] = _constant(entry, keys[name])
            except PlatformError as error:
                raise self.error(name, f"{name} {error}") from None
        return constants

    def _line_of(self, name: str) -> int:
        """tomllib keeps no positions, so find the shortest run of whole lines that sets the key."""
        spellings = [spelling for spelling in self._flat if ".".join(spelling).lower() == name]
        if not spellings:
            return 1
        lines = self._text.split("\n")

        def is_set_by(count: int) -> bool:
            for end in range(count, len(lines)):
                try:
                    return spellings[-1] in _flatten(tomllib.loads("\n".join(lines[:end])))
                except tomllib.TOMLDecodeError:
                    continue  # the cut fell inside a value of several lines
            return True

        return bisect.bisect_left(range(len(lines)), True, key=is_set_by)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name, or about a key in the wrong table."""
    names = list(known)
    moved = [other for other in names if other.rpartition(".")[2] == name.rpartition(".")[2]]
    close = moved if len(moved) == 1 else difflib.get_close_matches(name, names, n=1)
    return f"; did you mean {close[0]}?" if close else ""


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise PlatformError(f"{path}: cannot read the platform file: {error.strerror}") from None
    if len(data) > _LARGEST_FILE:
        raise PlatformError(f"{path}:1: too large for a platform file (over {_LARGEST_FILE // KB} KB)")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PlatformError(f"{path}:{line}: not text in UTF-8; save the file with that encoding") from None
    return re.sub("\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")


def _flatten(table: Mapping[str, Any], prefix: tuple[str, ...] = ()) -> dict[tuple[str, ...], Any]:
    flat: dict[tuple[str, ...], Any] = {}
    for name, entry in table.items():
        if isinstance(entry, dict) and not any(part.lower() in _FIELDS for part in entry):
            flat |= _flatten(entry, (*prefix, name))
        else:
            flat[*prefix, name] = entry
    return flat


def _constant(entry: Any, key: Key) -> Constant:
    """An entry is a number, text such as "64 KB", or a table of `_FIELDS`."""
    fields = {name.lower(): item for name, item in entry.items()} if isinstance(entry, dict) else {"value": entry}
    if isinstance(entry, dict) and len(fields) < len(entry):
        raise PlatformError("has a field twice")
    for name, item in fields.items():
        if name not in _FIELDS:
            raise PlatformError(f"has the unknown field {name}; the fields are {', '.join(_FIELDS)}")
        if name != "value" and not isinstance(item, str):
            raise PlatformError(f"needs text in quotes for its {name}")
    if "value" not in fields:
        raise PlatformError("has no value")
    number, unit = fields["value"], fields.get("unit")
    if key is BOOLEAN:
        if str(number).strip().lower() not in _TRUTHS:
            raise PlatformError(f"must be true or false, not {number!r}")
        number = _TRUTHS[str(number).strip().lower()]
    if isinstance(number, str) and unit is None and (quantity := _QUANTITY.fullmatch(number)):
        number, unit = float(quantity[1]), quantity[2]
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise PlatformError(f"must be a number of {key.unit}, not {number!r}")
    if not abs(number) < 1e30:
        raise PlatformError(f"must be from {key.least:.15g} to {key.most:.15g} {key.unit}")
    basis = fields.get("basis", Basis.ESTIMATED).strip().lower()
    if basis not in list(Basis):
        raise PlatformError(f"has the basis {basis!r}; it must be one of {', '.join(Basis)}")
    return Constant(_possible(_converted(number, unit, key), key), key.unit, Basis(basis), fields.get("note", ""))


def _converted(number: float, unit: str | None, key: Key) -> float:
    units = [key.unit, *key.scales, *([key.reciprocal] if key.reciprocal else [])]
    if unit is None:
        if len(units) > 1 and number != 0:
            raise PlatformError(f'needs a unit, as in "{number:.15g} {units[1]}"; it takes {", ".join(units)}')
        return number
    for known in units:
        if _plain(known) == _plain(unit):
            if known == key.reciprocal:
                return 1 / number if number else math.inf
            return number * key.scales.get(known, 1)
    raise PlatformError(f"has the unit {unit!r}; it takes {', '.join(units)}")


def _plain(unit: str) -> list[str]:
    """A unit without its letter case, spaces and plurals."""
    return [re.sub(r"(?<=\w{3})s$", "", word.strip()) for word in unit.lower().split("/")]


def _possible(value: float, key: Key) -> float:
    shown = f"{value:.15g}"
    if not key.least <= value <= key.most:
        raise PlatformError(f"must be from {key.least:.15g} to {key.most:.15g} {key.unit}, not {shown}")
    if key.multiple_of is None:
        return float(value)
    if value % key.multiple_of:
        whole = "a whole number of" if key.multiple_of == 1 else f"a multiple of {key.multiple_of}"
        raise PlatformError(f"must be {whole} {key.unit}, not {shown}")
    if key.power_of_two and int(value).bit_count() != 1:
        raise PlatformError(f"must be a power of two, not {shown}")
    return int(value)
