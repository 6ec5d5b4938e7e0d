"""The IR as text."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from compiler.ir.build import ONE, ZERO, const
from compiler.ir.nodes import (
    Address,
    Assign,
    Block,
    Buffer,
    Call,
    Const,
    Exit,
    Expr,
    For,
    Fused,
    If,
    Instr,
    Kernel,
    Lanes,
    Launch,
    Load,
    Map,
    Mask,
    Node,
    Op,
    Parallel,
    Rotate,
    Scope,
    Spread,
    Stmt,
    Store,
    Threads,
    Var,
    View,
    While,
)
from compiler.ir.text.spelling import (
    ATOM,
    COMPARISON,
    INFIX,
    OPTIONS,
    PREFIX,
    UNARY,
    default_type,
    quote,
    spell_name,
)
from compiler.ir.traverse import blocks_of
from isa_spec.dtypes import DType
from isa_spec.listing import Location
from isa_spec.spelling import spell_mnemonic

Notes: TypeAlias = Callable[[Block], Mapping[int, str]]
"""For a block, a comment for some of its statements, by position."""

_INDENT = "    "
_ANNOTATION_COLUMN = 100
_NAMES_PER_LINE = 8


def format_kernel(kernel: Kernel, notes: Notes | None = None) -> str:
    """The whole kernel. Kernels that differ in anything have different text."""
    return _Printer(notes).kernel(kernel)


def format_node(node: Node) -> str:
    """A node on one line, for a message or a label. A statement that holds others gives only its heading."""
    printer = _Printer()
    if isinstance(node, Kernel):
        return printer.signature(node)
    return printer.heading(node) if isinstance(node, Stmt) else printer.value(node)


class _Printer:
    """Spells nodes, and remembers the names and source files that it meets so as to declare them."""

    def __init__(self, notes: Notes | None = None) -> None:
        self._notes = notes
        self._variables: dict[Var, None] = {}
        self._buffers: dict[Buffer, str] = {}
        self._sources: dict[str, str] = {}

    def kernel(self, kernel: Kernel) -> str:
        heading = self._line(0, f"{self.signature(kernel)}:", kernel.loc)
        body = list(self._block(kernel.body, 1))
        notices = [
            self._line(1, f"notice {quote(notice.kind)} {quote(notice.message)}", notice.location)
            for notice in kernel.notices
        ]
        buffers = [self._line(1, text, buffer.loc) for buffer, text in self._buffers.items()]
        declarations = [*buffers, *self._variable_declarations(), *notices]
        sources = [f"source {quote(file)}{alias and f' as {alias}'}" for file, alias in self._sources.items()]
        return "\n".join([*sources, heading, *declarations, *([""] if declarations else []), *body, ""])

    def signature(self, kernel: Kernel) -> str:
        symbols = f"[{self._values(kernel.symbols)}]" if kernel.symbols else ""
        roles = ", ".join(f"{spell_name(name)}: {role}" for name, role in kernel.roles)
        head = f"kernel {spell_name(kernel.name)}{symbols}({self._values(kernel.params)})"
        return head + (roles and f" -> ({roles})") + self._options(kernel)

    def _variable_declarations(self) -> Iterator[str]:
        groups: dict[str, list[str]] = {}
        for var in self._variables:
            groups.setdefault(f"{var.dtype}{self._options(var, 'dtype')}", []).append(spell_name(var.name))
        for kind, names in groups.items():
            for first in range(0, len(names), _NAMES_PER_LINE):
                yield f"{_INDENT}{', '.join(names[first : first + _NAMES_PER_LINE])}: {kind}"

    def _line(self, depth: int, text: str, loc: Location | None = None, note: str | None = None) -> str:
        margin = [self._source_line(loc)] if loc else []
        if note:
            margin.append(f"# {' '.join(note.split())}")
        text = _INDENT * depth + text
        return "  ".join([text.ljust(_ANNOTATION_COLUMN - 2), *margin]) if margin else text

    def _source_line(self, loc: Location) -> str:
        """`@12` in the first file that is met, and `@helpers:12` in another."""
        if loc.file not in self._sources:
            stem = re.sub(r"[^A-Za-z_]", "", re.split(r"[/\\]", loc.file)[-1].removesuffix(".py")) or "file"
            alias = f"{stem}{len(self._sources)}" if stem in self._sources.values() else stem
            self._sources[loc.file] = alias if self._sources else ""
        alias = self._sources[loc.file]
        return f"@{alias}:{loc.line}" if alias else f"@{loc.line}"

    def _block(self, block: Block, depth: int) -> Iterator[str]:
        if not block:
            yield self._line(depth, "pass")
        notes = self._notes(block) if self._notes and block else {}
        for position, stmt in enumerate(block):
            inner = blocks_of(stmt)
            yield self._line(depth, self.heading(stmt) + (":" if inner else ""), stmt.loc, notes.get(position))
            if inner:
                yield from self._block(inner[0], depth + 1)
            if isinstance(stmt, If) and stmt.orelse:
                yield self._line(depth, "else:")
                yield from self._block(stmt.orelse, depth + 1)

    def heading(self, stmt: Stmt) -> str:
        value, values = self.value, self._values
        match stmt:
            case Instr():
                return self._instruction(stmt)
            case Op():
                return f"{stmt.operation.name}({', '.join(f'{name}={value(arg)}' for name, arg in stmt.arguments)})"
            case Assign():
                return f"{value(stmt.var)} = {value(stmt.value)}"
            case Store():
                return f"{value(stmt.buffer)}[{values(stmt.indices)}] = {value(stmt.value)}"
            case Map():
                return f"map {value(stmt.dst)} = {value(stmt.value)}{self._options(stmt)}"
            case Rotate():
                return f"rotate {value(stmt.slot)}, versions={stmt.versions}"
            case For():
                limits = (stmt.stop,) if stmt.start == ZERO else (stmt.start, stmt.stop)
                return f"for {value(stmt.var)} in range({values(limits)}){self._options(stmt)}"
            case Parallel():
                return f"for {values(stmt.vars)} in parallel({values(stmt.extents)}){self._options(stmt)}"
            case Threads():
                return f"for {values(stmt.vars)} in threads({values(stmt.extents)}){self._options(stmt)}"
            case While():
                return f"while {value(stmt.condition)}"
            case Exit():
                return "break" if stmt.leaves_loop else "continue"
            case If():
                return f"if {value(stmt.condition)}"
            case Scope():
                return f"scope {stmt.core}{self._options(stmt)}"
            case Fused():
                return "fused"
            case Launch():
                indices = values((stmt.block, stmt.sub_block))
                return f"launch {indices} in {value(stmt.blocks)}{self._options(stmt)}"
        raise TypeError(f"{type(stmt).__name__} has no text")

    def _instruction(self, stmt: Instr) -> str:
        positional, named = [], []
        for operand, given in zip(stmt.opcode.operands, stmt.operands, strict=False):
            if not operand.named:
                positional.append(self.value(given))
            elif operand.default is None or given != Const(operand.default):
                named.append(f"{operand.name}={self.value(given)}")
        text = f"{spell_mnemonic(stmt.opcode, stmt.form)} {', '.join(positional + named)}".rstrip()
        return f"{text} with {self.value(stmt.mask)}" if stmt.mask else text

    def _options(self, node: Node, *omitted: str) -> str:
        text = ""
        for name, entry in OPTIONS[type(node)].items():
            given = getattr(node, name)
            if name not in omitted and given != entry.default:
                spelled = self.value(given) if isinstance(given, Node) else str(given)
                spelled = f"[{self._values(given)}]" if isinstance(given, tuple) else spelled
                text += f", {name}" if given is True else f", {name}={spelled}"
        return text

    def _values(self, nodes: Iterable[Any]) -> str:
        return ", ".join(map(self.value, nodes))

    def value(self, node: Any, binds: int = 0) -> str:
        """An operand, in parentheses if its operator is weaker than `binds`."""
        match node:
            case Const():
                return _constant(node)
            case Var():
                self._variables[node] = None
                return spell_name(node.name)
            case Call():
                text, strength = self._call(node)
                return f"({text})" if strength < binds else text
            case Buffer():
                if node not in self._buffers:
                    kind = f"{node.memory} {node.dtype}[{self._values(node.shape)}]{self._options(node)}"
                    self._buffers[node] = f"{spell_name(node.name)}: {kind}"
                return spell_name(node.name)
            case View():
                return self._view(node)
            case Load():
                return f"{self.value(node.buffer)}[{self._values(node.indices)}]"
            case Lanes():
                return (
                    self._view(node.view) if node.spread is Spread.FLAT else f"{node.spread}({self._view(node.view)})"
                )
            case Address():
                return self.value(node.buffer) + ("" if node.offset == ZERO else f"[{self.value(node.offset)}]")
            case Mask():
                return f"{'counter' if node.counter else 'mask'}({self.value(node.lanes)})"
            case str():
                return quote(node)
        return repr(node)  # malformed IR is printed too, when the verifier reports it

    def _call(self, call: Call) -> tuple[str, int]:
        function, args = call.function, call.args
        if call.dtype is not default_type(function, args) or function in ("cast", "reinterpret"):
            return f"{function}.{call.dtype}({self._values(args)})", ATOM
        if function in INFIX and len(args) == 2:
            sign, strength = INFIX[function]
            left = self.value(args[0], strength + (strength == COMPARISON))
            return f"{left} {sign} {self.value(args[1], strength + 1)}", strength
        if function in PREFIX and len(args) == 1 and not isinstance(args[0], Const):
            return PREFIX[function] + self.value(args[0], UNARY), UNARY
        return f"{function}({self._values(args)})", ATOM

    def _view(self, view: View) -> str:
        name = self.value(view.buffer)
        axes = [self._axis(*axis) for axis in zip(view.origin, view.extents, view.buffer.shape, strict=False)]
        if all(axis == ":" for axis in axes):
            return name
        if all(extent == ONE for extent in view.extents) and ":" not in axes:
            axes[-1] += " +: 1"  # it would read as an element
        return f"{name}[{', '.join(axes)}]"

    def _axis(self, origin: Expr, extent: Expr, size: Expr) -> str:
        if origin == ZERO and extent == size:
            return ":"
        if extent == ONE:
            return self.value(origin)
        if origin == ZERO:
            return f":{self.value(extent)}"
        if isinstance(origin, Const) and isinstance(extent, Const) and origin.dtype is extent.dtype is DType.I64:
            return f"{origin.value}:{origin.value + extent.value}"
        return f"{self.value(origin)} +: {self.value(extent)}"


@lru_cache(maxsize=1 << 12)
def _constant(number: Const) -> str:
    if number.dtype is DType.BOOL:
        return str(bool(number.value))
    text = repr(number.value)
    if number.dtype.is_float and np.isfinite(number.value):
        shortened = (float(f"{number.value:.{digits}g}") for digits in range(5, 10))
        text = next((repr(short) for short in shortened if const(short, number.dtype) == number), text)
    return text if number.dtype in (DType.I64, DType.F32) else f"{number.dtype}({text})"
