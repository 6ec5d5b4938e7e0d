"""The rules that the IR keeps between passes.

What a statement must satisfy by itself is remembered for each node, so a run costs little more than a visit to
each statement, and the checking of those that the last pass made.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache

from compiler.errors import InternalError
from compiler.ir.build import const
from compiler.ir.functions import CONVERSIONS, FUNCTIONS, PREDICATES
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
    Stmt,
    Store,
    Threads,
    Var,
    View,
    While,
)
from compiler.ir.text import format_node
from compiler.ir.thread_functions import THREAD_FUNCTIONS
from compiler.ir.traverse import blocks_of, children, leaves, operands_of
from isa_spec.dtypes import DType
from isa_spec.instructions.scalar import LIBRARY
from isa_spec.machine import Core, Memory
from isa_spec.record import Effect, Kind
from isa_spec.spelling import kind_in

_FLOATS_ONLY = frozenset({*LIBRARY, "div", "sqrt", "rsqrt", "reciprocal", "sigmoid"})
_INTEGERS_ONLY = frozenset({"and", "or", "xor", "not", "shl", "shr", "popcount"})
_REMEMBERED = 1 << 14


class _Broken(Exception):
    """A rule is broken. The statement that was being checked is attached on the way out."""

    where: Stmt | None = None


def verify(kernel: Kernel, blame: str) -> None:
    """Raise `InternalError`, naming the step `blame`, if the kernel breaks a rule."""
    try:
        _check_names(kernel)
        _check_signature(kernel)
        arguments = {name for name in (*kernel.params, *kernel.symbols) if isinstance(name, Var)}
        _Scoping().block(kernel.body, arguments, _Place())
    except _Broken as broken:
        lines = [f"the IR is malformed after {blame}: {broken}"]
        if broken.where:
            lines.append(f"    {format_node(broken.where)}" + (f"  @{broken.where.loc}" if broken.where.loc else ""))
        raise InternalError("\n".join(lines)) from None


def _require(holds: object, problem: str, *nodes: Node) -> None:
    if not holds:
        raise _Broken(problem.format(*map(format_node, nodes)))


# Names


def _check_names(kernel: Kernel) -> None:
    definitions: dict[str, Var | Buffer] = {}
    pending = [leaf for leaf in leaves(kernel) if isinstance(leaf, Var | Buffer)]
    while pending:
        named = pending.pop()
        first = definitions.setdefault(named.name, named)
        if first != named:
            differing = [name for name in first.field_names if getattr(first, name) != getattr(named, name, None)]
            raise _Broken(f"{named.name} has two definitions, which differ in {', '.join(differing)}")
        if isinstance(named, Buffer):
            pending += _check_buffer(named)


@lru_cache(maxsize=_REMEMBERED)
def _check_buffer(buffer: Buffer) -> tuple[Var | Buffer, ...]:
    """Returns the names that the buffer's declaration uses."""
    _check_integers(buffer.shape, "an extent")
    constant = all(isinstance(extent, Const) for extent in buffer.shape)
    _require(constant or buffer.memory is Memory.GM, "{} is on chip, and its shape is not constant", buffer)
    _require(buffer.versions >= 1, "{} has no versions", buffer)
    if buffer.pitch is not None and constant and buffer.shape:
        _require(buffer.pitch >= buffer.dims[-1], "the rows of {} overlap", buffer)
    _require(buffer.address is not None or not buffer.pinned, "{} is pinned, and has no address", buffer)
    if buffer.strides is not None:
        _check_integers(buffer.strides, "a stride")
        fits = buffer.memory is Memory.GM and len(buffer.strides) == len(buffer.shape)
        _require(fits, "{} must be in GM, and have a stride for each axis or none", buffer)
    sizes = _variables_in((*buffer.shape, *(buffer.strides or ())))
    return (*sizes, *(named for named in (buffer.alias_of, buffer.slot) if named))


def _variables_in(nodes: Iterable[Node]) -> frozenset[Var]:
    return frozenset(leaf for node in nodes for leaf in leaves(node) if isinstance(leaf, Var))


def _check_signature(kernel: Kernel) -> None:
    arguments = (*kernel.params, *kernel.symbols)
    _require(len(set(arguments)) == len(arguments), "a parameter or symbol is listed twice")
    tensors = {param.name: param for param in kernel.params if isinstance(param, Buffer)}
    for tensor in tensors.values():
        _require(tensor.memory is Memory.GM, "the parameter {} is not in GM", tensor)
        _require(_variables_in(tensor.shape) <= set(arguments), "the shape of {} is not known at launch", tensor)
    for name, role in kernel.roles:
        if name not in tensors:
            raise _Broken(f"the {role} {name} is not a tensor parameter")


# Operands


def _check_integers(values: Iterable[Expr], what: str) -> None:
    for value in values:
        _require(isinstance(value, Expr) and not value.type.is_float, f"{what} must be an integer, not {{}}", value)


def _check_constant(number: Const) -> None:
    exact = type(number.value) in (int, float) and const(number.value, number.dtype) == number
    if not exact:
        raise _Broken(f"{number.value!r} is not a value of type {number.dtype}")


def _check_call(call: Call) -> None:
    function, dtype = call.function, call.dtype
    _require(function in FUNCTIONS, "{} calls an unknown function", call)
    _require(len(call.args) == FUNCTIONS[function].arity, "{} has the wrong number of arguments", call)
    types = [arg.type for arg in call.args]
    if function == "reinterpret":
        _require(not types[0].is_float or types[0].size == dtype.size, "{} changes the number of bits", call)
    if function in ("cast", "reinterpret", "lane", *CONVERSIONS, *THREAD_FUNCTIONS):
        return
    if function == "select":
        _require(not types.pop(0).is_float, "the condition of {} is a float", call)
    if function in PREDICATES:
        _require(dtype is DType.BOOL, "{} must be a bool", call)
        dtype = types[0]
    _require(all(_holds(dtype, kind) for kind in types), "the arguments of {} do not have its type", call)
    _require(function not in (_INTEGERS_ONLY if dtype.is_float else _FLOATS_ONLY), f"{{}} cannot take {dtype}", call)


def _holds(wanted: DType, given: DType) -> bool:
    """Integer scalars are plain values, which serve at any width."""
    return wanted is given or not (wanted.is_float or given.is_float)


def _check_element(buffer: Buffer, indices: tuple[Expr, ...]) -> None:
    _require(len(indices) in (1, len(buffer.shape)), f"{{}} does not take {len(indices)} indices", buffer)
    _check_integers(indices, "an index")


@lru_cache(maxsize=_REMEMBERED)
def _check_operand(node: Node) -> bool:
    """Returns whether the operand differs from lane to lane."""
    varies = any([_check_operand(child) for child in children(node)])  # noqa: C419 (every child is to be checked)
    match node:
        case Const():
            _check_constant(node)
        case Call():
            _check_call(node)
            return varies or node.function == "lane"
        case Load():
            _check_element(node.buffer, node.indices)
        case View():
            rank = len(node.buffer.shape)
            _require(len(node.origin) == len(node.extents) == rank, f"a view of {{}} needs {rank} axes", node.buffer)
            _check_integers((*node.origin, *node.extents), "a bound of a view")
            _require(not varies, "the bounds of {} differ from lane to lane", node)
        case Lanes():
            return True
        case Address():
            _check_integers([node.offset], "an offset")
        case Mask():
            _check_integers([node.lanes], "a mask")
    return varies


# Single statements


def _check_stored(value: Expr, dtype: DType) -> None:
    _require(_holds(dtype, value.type), f"{{}} is {value.type}, and is stored as {dtype}", value)


def _check_operation(op: Op) -> None:
    _require(len(op.args) == len(op.arguments), "an argument is given twice")
    for name, argument in op.arguments:
        if name in op.operation.views:
            _require(isinstance(argument, View), f"{name} must be a view")
        else:
            _require(isinstance(argument, Expr | str), f"{name} must be a scalar or a string")


def _check_instruction(stmt: Instr) -> None:
    opcode = stmt.opcode
    _require(opcode.effect not in (Effect.COMPUTE, Effect.JUMP), "registers and jumps belong to emission")
    _require(any(stmt.form in forms for forms in opcode.forms.values()), "no chip has this form")
    _require(len(stmt.operands) == len(opcode.operands), f"{opcode} has {len(opcode.operands)} operands")
    for operand, given in zip(opcode.operands, stmt.operands, strict=True):
        kind = kind_in(operand, opcode, stmt.form)
        if kind is Kind.ADDRESS:
            fits = isinstance(given, Address) and given.buffer.memory in operand.memories
            _require(fits, f"{operand.name} must be an address in {' or '.join(operand.memories)}")
        elif kind is Kind.TEXT:
            _require(isinstance(given, str), f"{operand.name} must be text")
        else:
            fits = kind in (Kind.INT, Kind.FLOAT) and isinstance(given, Expr)
            _require(fits and given.type.is_float == (kind is Kind.FLOAT), f"{operand.name} must be {kind.name}")  # type: ignore[union-attr]


@lru_cache(maxsize=_REMEMBERED)
def _check_statement(stmt: Stmt) -> frozenset[Var]:
    """What holds of a statement wherever it stands. Returns the immutable variables that it reads."""
    operands = operands_of(stmt)
    for operand in operands:
        varies = _check_operand(operand)
        _require(not varies or (isinstance(stmt, Map) and operand is stmt.value), "{} has lanes outside a map", operand)
    match stmt:
        case Instr():
            _check_instruction(stmt)
        case Op():
            _check_operation(stmt)
        case Assign():
            _check_stored(stmt.value, stmt.var.dtype)
            operands = [stmt.value]
        case Store():
            _check_element(stmt.buffer, stmt.indices)
            _check_stored(stmt.value, stmt.buffer.dtype)
        case Map():
            _check_stored(stmt.value, DType.BOOL if stmt.packed else stmt.dst.buffer.dtype)
            _check_integers([] if stmt.count is None else [stmt.count], "a count")
            _require(stmt.count is not None or not stmt.packed, "a packed map needs a count")
        case Rotate():
            _require(stmt.versions >= 1, "there are no versions to rotate through")
            operands = []
        case For():
            _check_integers((stmt.var, stmt.start, stmt.stop), "a loop's variable or limit")
            operands = [stmt.start, stmt.stop]
        case Parallel():
            _require(len(stmt.vars) == len(stmt.extents), "each variable needs one extent")
            _check_integers((*stmt.vars, *stmt.extents), "a loop's variable or limit")
            operands = list(stmt.extents)
        case Threads():
            _require(len(stmt.vars) == 4 and len(stmt.extents) == 3, "threads have four variables and three extents")
            operands = []
        case If() | While():
            _check_integers([stmt.condition], "a condition")
        case Launch():
            _check_integers((stmt.block, stmt.sub_block, stmt.blocks), "a grid's size or index")
            operands = [stmt.blocks]
    return frozenset(var for var in _variables_in(operands) if not var.mutable)


# Scopes


@dataclass(frozen=True)
class _Place:
    cores: tuple[Core, ...] = tuple(Core)
    in_launch: bool = False
    in_loop: bool = False


@dataclass
class _Scoping:
    assigned: set[tuple[Core, Var]] = field(default_factory=set)
    """The bindings that each stream has made so far, in scope or not."""

    def block(self, block: Block, outer: set[Var], place: _Place) -> None:
        visible = set(outer)
        for stmt in block:
            try:
                self._statement(stmt, visible, place)
            except _Broken as broken:
                broken.where = broken.where or stmt
                raise

    def _statement(self, stmt: Stmt, visible: set[Var], place: _Place) -> None:
        if unbound := _check_statement(stmt) - visible:
            raise _Broken(f"{min(var.name for var in unbound)} is not bound here")
        match stmt:
            case Instr():
                _require(not set(stmt.opcode.cores).isdisjoint(place.cores), "this core has no such instruction")
            case Assign() if not stmt.var.mutable:
                bindings = {(core, stmt.var) for core in place.cores}
                _require(stmt.var not in visible and self.assigned.isdisjoint(bindings), "{} is bound twice", stmt.var)
                self.assigned |= bindings
                visible.add(stmt.var)
            case Exit():
                _require(place.in_loop, "there is no loop to leave")
            case For():
                self.block(stmt.body, _entering(visible, stmt.var), replace(place, in_loop=True))
            case Parallel() | Threads():
                self.block(stmt.body, _entering(visible, *stmt.vars), replace(place, in_loop=False))
            case While():
                self.block(stmt.body, visible, replace(place, in_loop=True))
            case If():
                other_side = _Scoping(set(self.assigned))
                self.block(stmt.then, visible, place)
                other_side.block(stmt.orelse, visible, place)
                self.assigned |= other_side.assigned
            case Scope():
                _require(place.in_launch, "a scope stands outside any launch")
                self.block(stmt.body, visible, replace(place, cores=(stmt.core,)))
            case Launch():
                _require(not place.in_launch, "launches do not nest")
                _Scoping().block(stmt.body, _entering(visible, stmt.block, stmt.sub_block), _Place(in_launch=True))
            case _:
                for inner in blocks_of(stmt):
                    self.block(inner, visible, place)


def _entering(visible: set[Var], *indices: Var) -> set[Var]:
    inside = set(visible)
    for index in indices:
        _require(not index.mutable and index not in inside, "the index {} is mutable, or is already bound", index)
        inside.add(index)
    return inside
