"""A CSV file as spreadsheets save it: any separator, a title above the header, numbers in either notation."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilelang.errors import ArgumentError

_SEPARATORS = ",;\t|"
_BLANKS = ("", "n/a", "na", "nan", "null", "none", "-", "\N{EN DASH}", "\N{EM DASH}", "#n/a")
_OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True)
class Row:
    place: str
    """The file and line, for messages."""
    cells: Sequence[str]
    """One for each column. One that says only that it has no value is empty."""


@dataclass(frozen=True)
class Sheet:
    header: Row
    rows: Sequence[Row]
    separator: str


def read_sheet(path: Path, is_header: Callable[[Sequence[str]], bool]) -> Sheet | None:
    """The rows below the first that `is_header` accepts. None if it accepts none."""
    text = _text_of(path)
    for separator in _SEPARATORS:
        rows = _rows(path, text, separator)
        try:
            header = next((row for row in rows if is_header(row.cells)), None)
        except ArgumentError:
            continue
        if header is not None:
            return Sheet(
                header, [_aligned(row, header, separator) for row in rows if not is_header(row.cells)], separator
            )
    return None


def _text_of(path: Path) -> str:
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ArgumentError(f"{path} is a workbook or an archive; save the sheet as CSV")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\x1a", "").replace("\N{ZERO WIDTH NO-BREAK SPACE}", "")


def _rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            cleaned = ["" if cell.strip().lower() in _BLANKS else cell.strip() for cell in cells]
            if any(cleaned) and not cleaned[0].startswith("#"):
                yield Row(f"{path}:{line}", cleaned)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ArgumentError(f"{path}:{line}: not a row of CSV: {error}") from None


def _aligned(row: Row, header: Row, separator: str) -> Row:
    width = max(number for number, name in enumerate(header.cells, 1) if name)
    if any(row.cells[len(header.cells) :]) or (separator == "," and any(row.cells[width:])):
        raise ArgumentError(
            f"{row.place}: the row has more cells than the header; put quotes around a cell that contains {separator!r}"
        )
    return Row(row.place, [*row.cells, *[""] * len(header.cells)][: len(header.cells)])


def _bare(text: str) -> str:
    """Without the spaces and apostrophes that group digits."""
    return re.sub(r"(?<=\d)[ '\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))", "", unicodedata.normalize("NFKC", text))


def _read(text: str, mark: str) -> float | None:
    group, point = re.escape(_OTHER_MARK[mark]), re.escape(mark)
    whole = rf"[1-9]\d{{0,2}}(?:{group}\d{{2}})*(?:{group}\d{{3}})+|\d*"
    bare = _bare(text).lstrip("'")
    if not re.fullmatch(rf"[-+]?(?={point}?\d)(?:{whole})(?:{point}\d*)?(?:[eE][-+]?\d+)?", bare):
        return None
    return float(bare.replace(_OTHER_MARK[mark], "").replace(mark, "."))


class Numbers:
    """Reads the numbers of one file, whose decimal mark is given or shown by the numbers themselves."""

    def __init__(self, texts: Sequence[str], separator: str, mark: str | None) -> None:
        readings = [{each for each in _OTHER_MARK if _read(text, each) is not None} for text in texts]
        shown = {next(iter(marks)) for marks in readings if len(marks) == 1}
        usual = ["."] if separator == "," and not any("," in text for text in texts) else _OTHER_MARK
        self._marks = [mark] if mark else sorted(shown or usual)

    def plain(self, text: str) -> str:
        """A number as Python would write it. Other text stays as it is."""
        values = {value for mark in self._marks if (value := _read(text, mark)) is not None}
        if len(values) != 1 or text.isdigit():
            return text
        (value,) = values
        return str(int(value) if value.is_integer() else value)

    def read(self, text: str, place: str) -> float:
        values = {value for mark in self._marks if (value := _read(text, mark)) is not None}
        if not values:
            raise ArgumentError(f"{place}: {text!r} is not a number")
        if len(values) > 1:
            low, high = sorted(values)
            raise ArgumentError(f"{place}: {text} could be {low:g} or {high:g}; give --decimal . or --decimal ,")
        return values.pop()
