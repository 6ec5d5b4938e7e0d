"""Text to `Listing`. The grammar reads one line at a time, and `_Assembly` gathers the lines."""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import resources
from typing import Any, NamedTuple, TypeVar

from lark import Lark, Token, Transformer, Tree, UnexpectedInput, v_args

from isa_spec.dtypes import DType
from isa_spec.errors import ListingError, excerpt, unknown
from isa_spec.listing import (
    FORMAT_VERSION,
    Buffer,
    Extent,
    Function,
    Instruction,
    Label,
    Launch,
    Listing,
    Location,
    Notice,
    Role,
    Scalar,
    Size,
    Tensor,
)
from isa_spec.machine import Core, Dialect
from isa_spec.operand_syntax import (
    Indexed,
    Keyword,
    Word,
    Written,
    read_instruction,
    read_integer,
    read_mnemonic,
    unquote,
    usage,
)
from isa_spec.spelling import LAYOUTS, ON_CHIP

MAX_LINE_LENGTH = 1 << 16
MAX_EXTENT_DEPTH = 200

DIRECTIVES = {
    ".aic": "VERSION",
    ".kernel": "NAME",
    ".platform": "NAME",
    ".symbol": "NAME, ...",
    ".tensor": "NAME ROLE DTYPE[SIZE, ...] [view [SIZE, ...] strides [SIZE, ...]]",
    ".scalar": "NAME DTYPE",
    ".returns": "NAME, ...",
    ".loose_shapes": "",
    ".source": 'ALIAS "PATH"',
    ".notice": 'KIND "MESSAGE"',
    ".launch": "blocks=SIZE, cube=FUNCTION, vector=FUNCTION, vector_cores=N",
    ".func": "NAME CORE",
    ".buffer": "NAME MEMORY ADDRESS BYTES DTYPE[N, ...] LAYOUT",
}
_BYTE_ORDER_MARKS = {  # UTF-32's begins with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LINE_BREAK = re.compile(r"\r\n?|\n")
_OPENING = re.compile(r"\s*(\.aic|[#;]|$)", re.IGNORECASE)
_Choice = TypeVar("_Choice", bound=str)


def parse(text: str | bytes, filename: str) -> Listing:
    assembly = _Assembly()
    lines = _LINE_BREAK.split(_decode(text, filename).removeprefix("\ufeff"))
    for number, line in enumerate(lines, 1):
        here = Location(filename, number)
        try:
            if not assembly.has_started and not _OPENING.match(line):
                raise ListingError(f"a listing starts with `.aic {FORMAT_VERSION}`, not {excerpt(line.strip())}")
            assembly.add(_parse_line(line), here)
        except ListingError as error:
            raise ListingError(error.message, here) from None
    return assembly.finish(Location(filename, 1))


def parse_instruction(line: str) -> Written | None:
    """A line that holds at most an instruction and a comment, as it is written."""
    label, statement, annotation = _parse_line(line)
    if label is not None or annotation is not None or isinstance(statement, Tree):
        raise ListingError("only an instruction may stand here, with no label, directive or annotation")
    return statement


def _decode(text: str | bytes, filename: str) -> str:
    if isinstance(text, str):
        return text
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if text.startswith(mark)), "utf-8")
    try:
        return text.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(_LINE_BREAK.split(text[: error.start].decode(encoding, "replace")))
        message = f"this is not {encoding.upper()} text (byte {error.start} is {text[error.start]:#04x})"
        raise ListingError(message, Location(filename, line)) from None


class _Line(NamedTuple):
    label: str | None
    statement: Written | Tree[Any] | None
    """A directive is the tree of its rule."""
    annotation: str | None


@v_args(inline=True)
class _Syntax(Transformer[Token, _Line]):
    """Builds each rule's value as the parser reduces it."""

    def line(self, label: Token | None, statement: Written | Tree[Any] | None, annotation: Token | None) -> _Line:
        return _Line(label and unquote(label[:-1].rstrip()), statement, annotation and annotation[1:])

    def instruction(self, mnemonic: Token, *operands: Word | Indexed | Keyword) -> Written:
        return Written(mnemonic.value, operands)

    def keyword(self, name: Token, value: Word | Indexed) -> Keyword:
        return Keyword(name.value, value)

    def value(self, sign: Token | None, text: Token) -> Word:
        return Word(sign.value if sign else "", text.value)

    def address(self, base: str, *terms: Word) -> Indexed:
        return Indexed(base, terms)

    def setting(self, name: Token, value: Extent) -> tuple[str, Extent]:
        return name.value, value

    def shape(self, *extents: Extent) -> tuple[Extent, ...]:
        return extents

    def arithmetic(self, left: Extent, op: str, right: Extent) -> Size:
        size = Size(str(op), left, right)
        if _depth(size) > MAX_EXTENT_DEPTH:
            raise ListingError(f"a size may nest at most {MAX_EXTENT_DEPTH} operations")
        return size

    def extremum(self, function: Token, left: Extent, right: Extent) -> Size:
        return self.arithmetic(left, _one_of("function", function, ("min", "max")), right)

    def integer(self, sign: Token | None, digits: Token) -> int:
        return read_integer(sign or "", digits)

    def name(self, text: Token) -> str:
        return unquote(text.value)

    word = name


def _depth(extent: Extent) -> int:
    return 1 + max(_depth(extent.left), _depth(extent.right)) if isinstance(extent, Size) else 0


@cache
def _line_parser() -> Lark:
    grammar = resources.files("isa_spec").joinpath("listing.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", start="line", transformer=_Syntax())


def _parse_line(line: str) -> _Line:
    if len(line) > MAX_LINE_LENGTH:
        raise ListingError(f"a line may have at most {MAX_LINE_LENGTH} characters")
    directive = re.match(r"\s*(\.\w*)", line)
    if directive and directive[1].lower() not in DIRECTIVES:
        raise ListingError(unknown("directive", directive[1], DIRECTIVES))
    try:
        parsed: Any = _line_parser().parse(line)
    except UnexpectedInput as error:
        at_end = getattr(getattr(error, "token", None), "type", None) == "$END"
        problem = "the line ends too soon" if at_end else f"cannot read {excerpt(line[error.pos_in_stream :].strip())}"
        raise ListingError(problem + _syntax_hint(line)) from None
    return parsed


def _syntax_hint(line: str) -> str:
    first = re.match(r"\s*(?:\w+\s*:)?\s*([\w.]*)", line)
    word = first[1].lower() if first else ""
    if word in DIRECTIVES:
        return f"; write `{f'{word} {DIRECTIVES[word]}'.rstrip()}`"
    return f"; write `{usage(read_mnemonic(word)[0])}`" if word else ""


def _one_of(what: str, word: str, choices: Iterable[_Choice]) -> _Choice:
    by_spelling = {str(choice): choice for choice in choices}
    if word.lower() not in by_spelling:
        raise ListingError(unknown(what, str(word), by_spelling))
    return by_spelling[word.lower()]


@dataclass
class _OpenFunction:
    head: Function
    buffers: list[Buffer] = field(default_factory=list)
    body: list[Instruction | Label] = field(default_factory=list)


class _Assembly:
    """The listing so far. Each directive is handled by the method of its name."""

    def __init__(self) -> None:
        self._start: Location | None = None
        self._here = Location("", 0)
        self._annotated: Location | None = None
        self._header: dict[str, str] = {}
        self._sources: dict[str, str] = {}
        self._params: list[Tensor | Scalar] = []
        self._symbols: list[str] = []
        self._returned: list[str] = []
        self._notices: list[Notice] = []
        self._launches: list[Launch] = []
        self._functions: list[_OpenFunction] = []
        self._declared: set[str] = set()
        self._check_shapes = True

    @property
    def has_started(self) -> bool:
        return self._start is not None

    def add(self, line: _Line, here: Location) -> None:
        label, statement, annotation = line
        self._here, self._annotated = here, self._source_line(annotation) if annotation else None
        if label is not None:
            self._function("a label").body.append(Label(label, origin=here))
        if isinstance(statement, Written):
            parts = read_instruction(statement, self._declared)
            self._function("an instruction").body.append(Instruction(*parts, self._annotated or here, origin=here))
        elif statement is not None:
            getattr(self, f"_{statement.data}")(*statement.children)

    def finish(self, first_line: Location) -> Listing:
        if self._start is None:
            raise ListingError(f"the file is empty; a listing starts with `.aic {FORMAT_VERSION}`", first_line)
        for directive in (".kernel", ".platform"):
            if directive not in self._header:
                raise ListingError(f"the listing has no `{directive} NAME`", self._start)
        return Listing(
            name=self._header[".kernel"],
            platform=self._header[".platform"],
            params=tuple(self._params),
            symbols=tuple(self._symbols),
            returns=tuple(self._returned),
            functions=tuple(replace(f.head, buffers=tuple(f.buffers), body=tuple(f.body)) for f in self._functions),
            launches=tuple(self._launches),
            check_shapes=self._check_shapes,
            notices=tuple(self._notices),
            origin=self._start,
        )

    def _source_line(self, annotation: str) -> Location:
        alias, _, line = annotation.rpartition(":")
        return Location(self._sources.setdefault(alias, alias), int(line))

    def _function(self, needed_by: str) -> _OpenFunction:
        if not self._functions:
            raise ListingError(f"{needed_by} belongs in a function; start one with `.func NAME CORE`")
        return self._functions[-1]

    def _set_once(self, directive: str, value: str) -> None:
        if directive in self._header:
            raise ListingError(f"{directive} is given twice")
        self._header[directive] = value

    def _aic(self, version: int) -> None:
        self._set_once(".aic", str(version))
        if version > FORMAT_VERSION:
            raise ListingError(
                f"this listing has format {version}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade, or compile the kernel again"
            )
        if version < 1:
            raise ListingError(f"there is no listing format {version}")
        self._start = self._here

    def _kernel(self, name: str) -> None:
        self._set_once(".kernel", name)

    def _platform(self, name: str) -> None:
        self._set_once(".platform", name)

    def _symbol(self, *names: str) -> None:
        self._symbols += names
        self._declared.update(names)

    def _tensor(self, name: str, role: str, dtype: str, shape: tuple[Extent, ...], *view: Any) -> None:
        if view[0] and (view[0].lower(), view[2].lower(), len(view[1])) != ("view", "strides", len(view[3])):
            raise ListingError(
                "a tensor's view is written `view [SIZE, ...] strides [SIZE, ...]`, with as many of each"
            )
        kind = _one_of("role", role, Role), _one_of("dtype", dtype, DType)
        self._params.append(Tensor(name, *kind, shape, view[1] or (), view[3] or (), origin=self._here))
        self._declared.add(name)

    def _scalar(self, name: str, dtype: str) -> None:
        self._params.append(Scalar(name, _one_of("dtype", dtype, DType), origin=self._here))
        self._declared.add(name)

    def _returns(self, *names: str) -> None:
        self._returned += names

    def _loose_shapes(self) -> None:
        self._check_shapes = False

    def _source(self, alias: str, path: str) -> None:
        if alias in self._sources:
            raise ListingError(f"the source {excerpt(alias)} is already declared or in use")
        self._sources[alias] = path

    def _notice(self, kind: str, message: str) -> None:
        self._notices.append(Notice(kind, message, self._annotated))

    def _launch(self, *pairs: tuple[str, Extent]) -> None:
        types = {"blocks": (int, str, Size), "cube": (str,), "vector": (str,), "vector_cores": (int,)}
        settings: dict[str, Any] = {_one_of("launch setting", name, types): value for name, value in pairs}
        well_typed = all(isinstance(value, types[name]) for name, value in settings.items())
        if len(settings) < len(pairs) or "blocks" not in settings or not well_typed:
            raise ListingError(f"write `.launch {DIRECTIVES['.launch']}`, each at most once; blocks is required")
        settings = {"cube": None, "vector": None, **settings}
        self._launches.append(Launch(**settings, origin=self._here))

    def _func(self, name: str, core: str) -> None:
        kinds: tuple[Core | Dialect, ...] = (*Core, Dialect.SIMD, Dialect.SIMT)
        kind = _one_of("core", core, kinds)
        owner, dialect = (kind, Dialect.STREAM) if isinstance(kind, Core) else (Core.VECTOR, kind)
        self._functions.append(_OpenFunction(Function(name, owner, (), (), dialect, origin=self._here)))

    def _buffer(
        self, name: str, memory: str, address: int, size: int, dtype: str, shape: tuple[Any, ...], layout: str | None
    ) -> None:
        if not all(isinstance(extent, int) for extent in shape):
            raise ListingError("a buffer's shape is made of plain numbers")
        place = (_one_of("memory", memory, ON_CHIP.values()), address, size)
        contents = (_one_of("dtype", dtype, DType), shape, _one_of("layout", layout or Buffer.layout, LAYOUTS))
        self._function("a buffer").buffers.append(Buffer(name, *place, *contents, origin=self._here))
        self._declared.add(name)
