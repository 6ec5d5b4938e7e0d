"""Text to statements. `operands.py` builds what they hold."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree
from lark.exceptions import UnexpectedCharacters, UnexpectedInput, UnexpectedToken
from lark.indenter import DedentError, Indenter

from compiler.errors import CompileError
from compiler.ir.build import ZERO
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Const,
    Exit,
    For,
    Fused,
    If,
    Instr,
    Kernel,
    Launch,
    Map,
    Mask,
    Op,
    Parallel,
    Rotate,
    Scope,
    Stmt,
    Store,
    Threads,
    Unplaced,
    Var,
    While,
)
from compiler.ir.text.operands import Operands, Unreadable, choose, items, read_name, read_string
from compiler.operations import OPERATIONS
from isa_spec.dtypes import DType
from isa_spec.errors import ListingError, excerpt
from isa_spec.instructions import simd
from isa_spec.listing import Location, Notice, Role
from isa_spec.machine import Core, Memory
from isa_spec.operand_syntax import read_mnemonic
from isa_spec.record import Kind
from isa_spec.simd.calls import record_from_text


class _Indenter(Indenter):
    NL_type, INDENT_type, DEDENT_type, tab_len = "_NEWLINE", "_INDENT", "_DEDENT", 4
    OPEN_PAREN_types: list[str] = []
    CLOSE_PAREN_types: list[str] = []

    def handle_NL(self, token: Token) -> Iterator[Token]:
        try:
            yield from super().handle_NL(token)
        except DedentError:
            raise Unreadable("this line's indentation matches no enclosing block", token.end_line) from None


@cache
def _grammar() -> Lark:
    text = Path(__file__).with_name("ir.lark").read_text()
    return Lark(text, parser="lalr", postlex=_Indenter(), propagate_positions=True)


def parse(text: str | bytes, file: str) -> Kernel:
    try:
        return _Reader().kernel(_grammar().parse(_decoded(text)))
    except Unreadable as error:
        raise CompileError(error.message, Location(file, error.line or 1)) from None
    except UnexpectedInput as error:
        raise CompileError(f"unexpected {_describe(error)}", Location(file, max(error.line or 1, 1))) from None


def _decoded(text: str | bytes) -> str:
    if isinstance(text, bytes):
        try:
            text = text.decode()
        except UnicodeDecodeError as error:
            raise Unreadable("this is not UTF-8 text", error.object.count(b"\n", 0, error.start) + 1) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n") + "\n"


def _describe(error: UnexpectedInput) -> str:
    if isinstance(error, UnexpectedCharacters):
        return excerpt(error.char)
    unseen = {"_NEWLINE": "end of line", "_INDENT": "indentation", "_DEDENT": "end of block", "$END": "end of text"}
    if isinstance(error, UnexpectedToken):
        return unseen.get(error.token.type) or excerpt(error.token)
    return unseen["$END"]


@contextmanager
def _at(tree: Tree[Token]) -> Iterator[None]:
    """Locate at a statement any error that nothing within it has claimed."""
    try:
        yield
    except Unreadable as error:
        raise Unreadable(error.message, error.line or tree.meta.line) from None
    except ListingError as error:
        raise Unreadable(error.message, tree.meta.line) from None
    except RecursionError:
        raise Unreadable("this is nested too deeply", tree.meta.line) from None


class _Reader:
    """Has a method for each of the grammar's statements, which takes the rule's children."""

    def __init__(self) -> None:
        self._operands = Operands()
        self._sources: dict[str, str] = {}
        self._notices: list[Notice] = []

    def kernel(self, root: Tree[Token]) -> Kernel:
        *sources, tree = items(root)
        for source in sources:
            with _at(source):
                file, alias = source.children
                self._sources[alias or ""] = read_string(file)
        name, symbols, params, roles, options, suite = tree.children
        with _at(tree):
            self._declare_all([line for line in suite.children[1:] if line.data == "declaration"])
            body = self._block(suite, declarations=True)
            return Kernel(
                read_name(name),
                tuple(map(self._operands.named, items(params))),
                tuple(map(self._operands.variable, items(symbols))),
                body,
                tuple((read_name(tensor), choose(Role, role)) for tensor, role in map(items, items(roles))),
                notices=tuple(self._notices),
                loc=self._location(suite.children[0]),
                **self._operands.options(Kernel, options),
            )

    def _location(self, where: Token | None) -> Location | None:
        if where is None:
            return None
        alias, _, line = where[1:].rpartition(":")
        if alias not in self._sources:
            raise Unreadable(f"no `source` line names the file of {excerpt(where)}")
        return Location(self._sources[alias], int(line))

    def _declare_all(self, declarations: list[Tree[Token]]) -> None:
        for tree in sorted(declarations, key=lambda tree: tree.children[2] is not None):  # shapes use variables
            with _at(tree):
                self._declare(*tree.children)

    def _declare(self, names: Any, first: Any, second: Any, shape: Any, options: Any, where: Any) -> None:
        operands = self._operands
        for name in map(read_name, items(names)):
            if second is None:
                operands.declare(Var(name, **{"dtype": choose(DType, first), **operands.options(Var, options)}))
                continue
            memory = Unplaced(first) if first in list(Unplaced) else choose(Memory, first)
            fields = operands.options(Buffer, options)
            operands.declare(
                Buffer(name, choose(DType, second), operands.exprs(shape), memory, loc=self._location(where), **fields)
            )

    def _block(self, suite: Tree[Token] | None, declarations: bool = False) -> Block:
        block = []
        for line in items(suite)[1:]:
            with _at(line):
                if line.data != "declaration":
                    block.append(self._statement(line))
                elif not declarations:
                    raise Unreadable("names are declared in the kernel's own block")
        return tuple(stmt for stmt in block if stmt)

    def _statement(self, line: Any) -> Stmt | None:
        if line.data == "simple":
            rule, where = line.children
        else:
            suite = next(child for child in line.children if isinstance(child, Tree) and child.data == "suite")
            rule, where = line, suite.children[0]
        build: Callable[..., Stmt | None] = getattr(self, f"_{rule.data}")
        return build(self._location(where), *rule.children)

    def _loop(self, loc: Location | None, names: Any, kind: Token, limits: Any, options: Any, suite: Any) -> Stmt:
        variables, bounds = tuple(map(self._operands.variable, items(names))), self._operands.exprs(limits)
        if kind == "parallel":
            return Parallel(variables, bounds, self._block(suite), loc=loc, **self._operands.options(Parallel, options))
        if kind == "threads":
            return Threads(variables, bounds, self._block(suite), loc=loc, **self._operands.options(Threads, options))
        if kind != "range" or len(variables) > 1 or len(bounds) > 2:
            raise Unreadable("a loop is `for i in range(start, stop)` or `for i, j in parallel(m, n)`")
        start, stop = (ZERO, *bounds)[-2:]
        return For(variables[0], start, stop, self._block(suite), loc=loc, **self._operands.options(For, options))

    def _while_loop(self, loc: Location | None, condition: Any, suite: Any) -> Stmt:
        return While(self._operands.expr(condition), self._block(suite), loc=loc)

    def _branch(self, loc: Location | None, condition: Any, then: Any, orelse: Any) -> Stmt:
        return If(self._operands.expr(condition), self._block(then), self._block(orelse), loc=loc)

    def _scope(self, loc: Location | None, core: Token, options: Any, suite: Any) -> Stmt:
        return Scope(choose(Core, core), self._block(suite), loc=loc, **self._operands.options(Scope, options))

    def _fused(self, loc: Location | None, suite: Any) -> Stmt:
        return Fused(self._block(suite), loc=loc)

    def _launch(self, loc: Location | None, block: Token, sub: Token, blocks: Any, options: Any, suite: Any) -> Stmt:
        operands = self._operands
        grid = operands.variable(block), operands.variable(sub), operands.expr(blocks)
        return Launch(*grid, self._block(suite), loc=loc, **operands.options(Launch, options))

    def _assign(self, loc: Location | None, name: Token, value: Any) -> Stmt:
        return Assign(self._operands.variable(name), self._operands.expr(value), loc=loc)

    def _store(self, loc: Location | None, name: Token, indices: Any, value: Any) -> Stmt:
        operands = self._operands
        return Store(operands.buffer(name), operands.exprs(indices), operands.expr(value), loc=loc)

    def _map(self, loc: Location | None, dst: Any, value: Any, options: Any) -> Stmt:
        operands = self._operands
        return Map(operands.view(dst), operands.expr(value), loc=loc, **operands.options(Map, options))

    def _operation(self, loc: Location | None, name: Token, arguments: Any) -> Stmt:
        if name not in OPERATIONS:
            raise Unreadable(f"there is no operation {excerpt(name)}")
        written = [items(argument) for argument in items(arguments)]
        if any(key is None for key, _ in written):
            raise Unreadable("an operation's arguments are written `name=value`")
        return Op(OPERATIONS[name], tuple((str(key), self._operands.argument(arg)) for key, arg in written), loc=loc)

    def _instruction(self, loc: Location | None, name: Token, arguments: Any, mode: Token | None, lanes: Any) -> Stmt:
        opcode, form = read_mnemonic(str(name))
        if opcode is simd.CALL and items(arguments):
            opcode = record_from_text(str(self._operands.argument(items(items(arguments)[0])[1])))
        positions = (operand.name for operand in opcode.operands if not operand.named)
        given = {key or next(positions, None): value for key, value in map(items, items(arguments))}
        if len(given) < len(items(arguments)) or not set(given) <= {operand.name for operand in opcode.operands}:
            raise Unreadable(f"the operands of {opcode} are {', '.join(each.name for each in opcode.operands)}")
        values: list[Any] = []
        for operand in opcode.operands:
            if operand.name in given:
                read = self._operands.address if operand.kind is Kind.ADDRESS else self._operands.argument
                values.append(read(given[operand.name]))
            elif operand.default is not None:
                values.append(Const(operand.default))
            else:
                raise Unreadable(f"{opcode} needs {operand.name}")
        if mode not in (None, "mask", "counter"):
            raise Unreadable("`with` takes `mask(lanes)` or `counter(lanes)`")
        mask = Mask(self._operands.expr(lanes), mode == "counter") if mode else None
        return Instr(opcode, form, tuple(values), mask, loc=loc)

    def _rotate(self, loc: Location | None, slot: Token, options: Any) -> Stmt:
        match [items(option) for option in items(options)]:
            case [["versions", versions]]:
                return Rotate(self._operands.variable(slot), self._operands.integer(versions), loc=loc)
        raise Unreadable("write `rotate slot, versions=N`")

    def _leave(self, loc: Location | None) -> Stmt:
        return Exit(True, loc=loc)

    def _next_trip(self, loc: Location | None) -> Stmt:
        return Exit(False, loc=loc)

    def _nothing(self, loc: Location | None) -> None:
        return None

    def _notice(self, loc: Location | None, kind: Token, message: Token) -> None:
        self._notices.append(Notice(read_string(kind), read_string(message), loc))
