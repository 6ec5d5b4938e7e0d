"""A listing as text."""

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from isa_spec.listing import (
    FORMAT_VERSION,
    Address,
    Buffer,
    Extent,
    Function,
    Instruction,
    Label,
    Launch,
    Listing,
    Location,
    Named,
    Register,
    Size,
    Tensor,
    Value,
)
from isa_spec.numerics import to_float32
from isa_spec.record import Kind
from isa_spec.spelling import kind_in, quote, spell_mnemonic, spell_name

_ANNOTATION_COLUMN = 88
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "//": 2, "%": 2}


def format_listing(listing: Listing) -> str:
    """The text that `parse_listing` reads back as an equal listing."""
    sources = _Sources()
    notices = [
        sources.annotate(f".notice {_word(notice.kind)} {quote(notice.message)}", notice.location)
        for notice in listing.notices
    ]
    sections = [
        list(_signature(listing)),
        [_launch(launch) for launch in listing.launches],
        notices,
        *(list(_function(function, sources)) for function in listing.functions),
    ]
    sections[0] += sources.directives()
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def format_instruction(instruction: Instruction) -> str:
    """One instruction, without its annotation. Named operands at their default are left out."""
    opcode, form = instruction.opcode, instruction.form
    positional, named = [], []
    for operand, value in zip(opcode.operands, instruction.operands, strict=True):
        if not operand.named:
            positional.append(format_value(value, kind_in(operand, opcode, form)))
        elif value != operand.default or str(value) == "-0.0":
            named.append(f"{operand.name}={format_value(value, kind_in(operand, opcode, form))}")
    return f"{spell_mnemonic(opcode, form)} {', '.join(positional + named)}".rstrip()


def format_value(value: Value, kind: Kind = Kind.INT) -> str:
    match value:
        case Register(index):
            return f"r{index}"
        case Named() | Label():
            return spell_name(value.name)
        case Address(base, None, offset):
            return spell_name(base) + (f"[{offset}]" if offset else "")
        case Address(base, Register(index), offset):
            return f"{spell_name(base)}[r{index}{f'{offset:+}' if offset else ''}]"
        case str():
            return quote(value)
        case int() | float() if kind is Kind.FLOAT:
            return _float(to_float32(value))
    return str(value)


def format_extent(extent: Extent, binds: int = 0) -> str:
    """`extent`, in parentheses if its operator is weaker than `binds`."""
    if not isinstance(extent, Size):
        return spell_name(extent) if isinstance(extent, str) else str(extent)
    if extent.op not in _PRECEDENCE:
        return f"{extent.op}({format_extent(extent.left)}, {format_extent(extent.right)})"
    own = _PRECEDENCE[extent.op]
    text = f"{format_extent(extent.left, own)} {extent.op} {format_extent(extent.right, own + 1)}"
    return f"({text})" if own < binds else text


def _float(value: float) -> str:
    shortest = float(np.format_float_scientific(np.float32(value)))
    # The parser rounds to float64 first, which can tip a decimal that lies next to a tie.
    return repr(shortest if math.isnan(value) or to_float32(shortest) == value else value)


def _word(text: str) -> str:
    return text if re.fullmatch(r"[\w.-]+", text) else quote(text)


def _typed(dtype: str, shape: Iterable[Extent]) -> str:
    return f"{dtype}[{', '.join(map(format_extent, shape))}]"


class _Sources:
    """The short names by which annotations refer to source files."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}

    def annotate(self, text: str, location: Location | None) -> str:
        if location is None:
            return text
        if location.file not in self._aliases:
            alias = re.sub(r"[^\w.-]", "", re.split(r"[/\\]", location.file)[-1]) or "source"
            while alias in self._aliases.values():
                alias = f"{len(self._aliases)}-{alias}"
            self._aliases[location.file] = alias
        return f"{text:{_ANNOTATION_COLUMN - 2}}  @{self._aliases[location.file]}:{location.line}"

    def directives(self) -> list[str]:
        return [f".source {alias} {quote(file)}" for file, alias in self._aliases.items() if alias != file]


def _signature(listing: Listing) -> Iterator[str]:
    yield f".aic {FORMAT_VERSION}"
    yield f".kernel {spell_name(listing.name)}"
    yield f".platform {_word(listing.platform)}"
    if listing.symbols:
        yield f".symbol {', '.join(map(spell_name, listing.symbols))}"
    for param in listing.params:
        if isinstance(param, Tensor):
            view = f" {_typed('view ', param.view_shape)} {_typed('strides ', param.view_strides)}" * bool(
                param.view_shape
            )
            yield f".tensor {spell_name(param.name)} {param.role} {_typed(param.dtype, param.shape)}{view}"
        else:
            yield f".scalar {spell_name(param.name)} {param.dtype}"
    if listing.returns:
        yield f".returns {', '.join(map(spell_name, listing.returns))}"
    if not listing.check_shapes:
        yield ".loose_shapes"


def _launch(launch: Launch) -> str:
    settings = [f"blocks={format_extent(launch.blocks)}"]
    if launch.cube is not None:
        settings.append(f"cube={spell_name(launch.cube)}")
    if launch.vector is not None:
        settings.append(f"vector={spell_name(launch.vector)}")
    if launch.vector_cores != Launch.vector_cores:
        settings.append(f"vector_cores={launch.vector_cores}")
    return f".launch {', '.join(settings)}"


def _buffer(buffer: Buffer) -> str:
    place = f"{buffer.memory} {buffer.address:#x} {buffer.size}"
    layout = "" if buffer.layout == Buffer.layout else f" {buffer.layout}"
    return f".buffer {spell_name(buffer.name)} {place} {_typed(buffer.dtype, buffer.shape)}{layout}"


def _function(function: Function, sources: _Sources) -> Iterator[str]:
    yield f".func {spell_name(function.name)} {function.kind}"
    yield from map(_buffer, function.buffers)
    for line in function.body:
        if isinstance(line, Label):
            yield f"{spell_name(line.name)}:"
        else:
            annotation = None if line.location is line.origin else line.location
            yield sources.annotate(f"    {format_instruction(line)}", annotation)
