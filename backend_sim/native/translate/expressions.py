"""Expressions: names, constants, calls, and the operators that branch."""

import ast
import builtins
import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from backend_sim.native.arrays import address_of
from backend_sim.native.records import is_record
from backend_sim.native.signatures import signature_of, source_function
from backend_sim.native.translate.builder import SPAN, Module, Table, Value, llvm_type, outcome_type, type_name
from backend_sim.native.translate.places import Place, Places

NOT_CONSTANT = object()


@dataclass(frozen=True)
class Local:
    kind: Any
    slot: str
    bound_flag: str


class Expressions(Places):
    def __init__(self, module: Module, function: Any, symbol_of: Callable[[Any], str]) -> None:
        self.signature = signature_of(function)
        super().__init__(module, function.__code__.co_filename, self.signature.result)
        self.function = function
        self.symbol_of = symbol_of
        self.locals: dict[str, Local] = {}
        self.surely_bound: set[str] = set()

    def constant(self, node: ast.expr) -> Any:
        """The Python object that `node` always stands for, or NOT_CONSTANT."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name not in self.function.__code__.co_varnames + self.function.__code__.co_cellvars:
                for namespace in (self.function.__globals__, vars(builtins)):
                    if name in namespace:
                        return namespace[name]
                raise self.error(f"name {name!r} is not defined")
            case ast.Attribute(owner_node, name) if (owner := self.constant(owner_node)) is not NOT_CONSTANT:
                found = (
                    name in vars(owner) if inspect.ismodule(owner) else inspect.isclass(owner) and hasattr(owner, name)
                )
                if not found:
                    raise self.error(f"{ast.unparse(node)} is not a member of a module or a class")
                return getattr(owner, name)
            case ast.UnaryOp(_, operand) if isinstance(self.constant(operand), int | float):
                return self._fold(node)
            case ast.BinOp(left, _, right) if all(isinstance(self.constant(n), int | float) for n in (left, right)):
                return self._fold(node)
        return NOT_CONSTANT

    def expression(self, node: ast.expr) -> Value:
        outer_line, self.line = self.line, node.lineno
        value = self._lower(node)
        self.line = outer_line
        return value

    def condition(self, node: ast.expr) -> Value:
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node.op, (self.condition(n) for n in node.values), len(node.values))
        return self.truth(self.expression(node))

    def place(self, node: ast.expr) -> Place:
        match node:
            case ast.Attribute(record, name):
                return self.field(self.expression(record), name)
            case ast.Subscript(array, index):
                return self.element(self.expression(array), self.expression(index))
        raise self.unsupported(node)

    def unsupported(self, node: ast.AST) -> Exception:
        return self.error(f"native code does not support `{ast.unparse(node).splitlines()[0]}`")

    def _fold(self, node: ast.expr) -> object:
        try:
            return eval(compile(ast.Expression(node), self.file, "eval"), self.function.__globals__)
        except (ArithmeticError, TypeError, ValueError) as error:
            raise self.error(str(error)) from None

    def _lower(self, node: ast.expr) -> Value:
        if (constant := self.constant(node)) is not NOT_CONSTANT:
            return self._table(constant) if isinstance(constant, tuple) else self.number(constant)
        match node:
            case ast.Name(name):
                return self._read_local(name)
            case ast.Attribute() | ast.Subscript():
                return self.read(self.place(node))
            case ast.Tuple(items):
                return self.pack([self.expression(item) for item in items])
            case ast.UnaryOp(ast.Not(), operand):
                return self.value(bool, f"xor {self.condition(operand).typed}, true")
            case ast.UnaryOp(operator, operand):
                return self.unary(type(operator), self.expression(operand))
            case ast.BinOp(left, operator, right):
                return self.binary(type(operator), self.expression(left), self.expression(right))
            case ast.BoolOp(operator, operands):
                return self._short_circuit(operator, map(self.expression, operands), len(operands))
            case ast.Compare(left, [ast.In() | ast.NotIn() as operator], [choices]):
                found = self._contains(self.expression(left), choices)
                return found if isinstance(operator, ast.In) else self.value(bool, f"xor {found.typed}, true")
            case ast.Compare():
                return self._short_circuit(ast.And(), self._comparisons(node), len(node.ops))
            case ast.IfExp():
                return self._conditional(node)
            case ast.Call():
                return self._call(node)
        raise self.unsupported(node)

    def _read_local(self, name: str) -> Value:
        if name not in self.locals:
            raise self.error(f"{name!r} is read above its first assignment")
        local = self.locals[name]
        if name not in self.surely_bound:
            bound = self.compute(f"load i1, ptr {local.bound_flag}")
            self.require(bound, UnboundLocalError, f"{name!r} has no value yet")
        return self.value(local.kind, f"load {llvm_type(local.kind)}, ptr {local.slot}")

    def _table(self, constants: tuple[Any, ...]) -> Value:
        kind = self.common_kind(bool, *(self.number(constant).kind for constant in constants))
        items = ", ".join(self.number(kind(constant)).typed for constant in constants)
        data = self.module.constant(f"[{len(constants)} x {llvm_type(kind)}] [{items}]")
        return self.value(Table(kind), f"insertvalue {SPAN} {{ptr null, i64 {len(constants)}}}, ptr {data}, 0")

    def _contains(self, value: Value, choices: ast.expr) -> Value:
        if isinstance(choices, ast.Tuple):
            candidates = [self.expression(choice) for choice in choices.elts]
        elif isinstance(constants := self.constant(choices), tuple):
            candidates = [self.number(constant) for constant in constants]
        else:
            raise self.error("`in` needs a tuple, written out or global")
        matches = [self.compare(ast.Eq, value, candidate) for candidate in candidates]
        return functools.reduce(functools.partial(self.binary, ast.BitOr), matches, self.number(False))

    def _comparisons(self, node: ast.Compare) -> Iterable[Value]:
        left = self.expression(node.left)
        for operator, operand in zip(node.ops, node.comparators, strict=True):
            right = self.expression(operand)
            yield self.compare(type(operator), left, right)
            left = right

    def _short_circuit(self, operator: ast.boolop, lazy_operands: Iterable[Value], count: int) -> Value:
        """Each operand is lowered as it is drawn, into the block that runs only if it is needed."""
        arms = []
        for position, operand in enumerate(lazy_operands, 1):
            if position == count:
                arms.append((self.block, operand))
                break
            decided, undecided = self.new_block(), self.new_block()
            targets = (decided, undecided) if isinstance(operator, ast.Or) else (undecided, decided)
            self.branch(self.truth(operand).text, *targets)
            arms.append((decided, operand))
            self.block = undecided
        return self.merge(arms) if count > 1 else arms[0][1]

    def _conditional(self, node: ast.IfExp) -> Value:
        blocks, arms = (self.new_block(), self.new_block()), []
        self.branch(self.condition(node.test).text, *blocks)
        for block, arm in zip(blocks, (node.body, node.orelse), strict=True):
            self.block = block
            value = self.expression(arm)
            arms.append((self.block, value))
        return self.merge(arms)

    def _call(self, node: ast.Call) -> Value:
        callee, arguments = source_function(self.constant(node.func)), []
        if callee is NOT_CONSTANT and isinstance(node.func, ast.Attribute):
            receiver = self.expression(node.func.value)
            callee = source_function(vars(receiver.kind).get(node.func.attr)) if is_record(receiver.kind) else None
            if not inspect.isfunction(callee):
                raise self.error(f"{type_name(receiver.kind)} has no plain method {node.func.attr!r}")
            arguments.append(receiver)
        if any(keyword.arg is None for keyword in node.keywords):
            raise self.unsupported(node)
        arguments += [self.expression(argument) for argument in node.args]
        keywords = {str(keyword.arg): self.expression(keyword.value) for keyword in node.keywords}
        if inspect.isfunction(callee) and callee is not address_of:
            return self._call_function(callee, arguments, keywords)
        if not keywords and len(arguments) > 1 and callee in (min, max):
            return self.extreme(ast.Lt if callee is min else ast.Gt, arguments)
        lowerings: list[tuple[object, Callable[[Value], Value]]] = [
            (abs, self.absolute),
            (address_of, self.address),
            (bool, self.truth),
            (float, lambda value: self.widen(value, float)),
            (int, self.truncate),
            (len, self.length),
        ]
        for builtin, lower in lowerings:
            if callee is builtin and len(arguments) == 1 and not keywords:
                return lower(arguments[0])
        raise self.unsupported(node)

    def _call_function(self, callee: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        signature = signature_of(callee)
        try:
            bound = inspect.signature(callee).bind(*arguments, **keywords)
        except TypeError as error:
            raise self.error(f"{callee.__name__}: {error}") from None
        bound.apply_defaults()
        passed = ", ".join(
            self.widen(value if isinstance(value, Value) else self.number(value), signature.parameters[name]).typed
            for name, value in bound.arguments.items()
        )
        returned = outcome_type(signature.result)
        outcome = self.compute(f"call {returned} {self.symbol_of(callee)}({passed})")
        if not hasattr(callee, "llvm_body"):
            fault = self.compute(f"extractvalue {returned} {outcome}, 0")
            self.leave_unless(self.compute(f"icmp eq ptr {fault}, null"), fault)
        return self.value(signature.result, f"extractvalue {returned} {outcome}, 1")
