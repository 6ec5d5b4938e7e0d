"""Statements and control flow. Code after a jump goes into a block that nothing reaches."""

import ast
from collections.abc import Callable
from typing import Any

from backend_sim.native.translate.builder import Module, Value, type_name
from backend_sim.native.translate.expressions import Expressions, Local
from backend_sim.native.translate.operators import ZERO

_NONE = Value(None, "zeroinitializer")
_ONE = Value(int, "1")


class Statements(Expressions):
    def __init__(self, module: Module, function: Any, symbol_of: Callable[[Any], str]) -> None:
        super().__init__(module, function, symbol_of)
        self.loops: list[tuple[str, str]] = []  # where `continue` and `break` go

    def lower_function(self, definition: ast.FunctionDef) -> list[str]:
        """The function's blocks. Its parameters are `%p0`, `%p1`..."""
        for position, (name, kind) in enumerate(self.signature.parameters.items()):
            self._assign_local(name, Value(kind, f"%p{position}"))
        for statement in definition.body:
            self._statement(statement)
        if self.result is None:
            self.return_value(_NONE)
        else:
            self.line = definition.lineno
            self.fault(TypeError, f"{definition.name} ended without returning a value")
        return self.body()

    def _statement(self, node: ast.stmt) -> None:
        self.line = node.lineno
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(expression):
                self.expression(expression)
            case ast.Assign(targets, expression):
                value = self.expression(expression)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target, annotation, ast.expr() as expression):
                value = self.expression(expression)
                declared = {"int": int, "float": float, "bool": bool}.get(ast.unparse(annotation), value.kind)
                self._assign(target, self.widen(value, declared))
            case ast.AugAssign(ast.Name(name) as target, operator, operand):
                self._assign_local(name, self.binary(type(operator), self.expression(target), self.expression(operand)))
            case ast.AugAssign(target, operator, operand):
                place = self.place(target)
                self.write(place, self.binary(type(operator), self.read(place), self.expression(operand)))
            case ast.If():
                self._if(node)
            case ast.While(orelse=[]):
                self._while(node)
            case ast.For(orelse=[]):
                self._for(node)
            case ast.While() | ast.For():
                raise self.error("native code does not support `else` on a loop")
            case ast.Match():
                self._match(node)
            case ast.Assert(test, message):
                text = self._message(message) if message else f"assert {ast.unparse(test)}"
                self.require(self.condition(test).text, AssertionError, text)
            case ast.Break() | ast.Continue() | ast.Return() | ast.Raise():
                self._leave(node)
                self.block = self.new_block()
            case _:
                raise self.unsupported(node)

    def _suite(self, block: str, statements: list[ast.stmt], then: str) -> None:
        """Statements that may not run, so that what they bind is not surely bound afterwards."""
        self.block = block
        bound_before = set(self.surely_bound)
        for statement in statements:
            self._statement(statement)
        self.surely_bound = bound_before
        self.jump(then)

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self._assign_local(target.id, value)
        elif isinstance(target, ast.Tuple):
            if not isinstance(value.kind, tuple) or len(value.kind) != len(target.elts):
                raise self.error(f"cannot unpack {type_name(value.kind)} into {len(target.elts)} targets")
            for part, item in zip(target.elts, self.unpack(value), strict=True):
                self._assign(part, item)
        else:
            self.write(self.place(target), value)

    def _assign_local(self, name: str, value: Value) -> None:
        if name not in self.locals:
            self.locals[name] = Local(value.kind, self.stack_slot(value.kind), self.stack_slot(bool))
        local = self.locals[name]
        if self.common_kind(local.kind, value.kind) != local.kind:
            raise self.error(
                f"{name!r} was first assigned {type_name(local.kind)}, so it cannot hold {type_name(value.kind)}"
            )
        self.emit(f"store {self.widen(value, local.kind).typed}, ptr {local.slot}")
        if name not in self.surely_bound:
            self.emit(f"store i1 true, ptr {local.bound_flag}")
            self.surely_bound.add(name)

    def _leave(self, node: ast.stmt) -> None:
        match node:
            case ast.Continue():
                self.jump(self.loops[-1][0])
            case ast.Break():
                self.jump(self.loops[-1][1])
            case ast.Return(None | ast.Constant(None)):
                self.return_value(self.widen(_NONE, self.result))
            case ast.Return(ast.expr() as expression):
                self.return_value(self.widen(self.expression(expression), self.result))
            case ast.Raise(ast.Call(exception, [message], []), None):
                self.fault(self._exception(exception), self._message(message))
            case ast.Raise(ast.Name() as exception, None):
                self.fault(self._exception(exception), "raised")
            case _:
                raise self.unsupported(node)

    def _exception(self, node: ast.expr) -> type[Exception]:
        exception = self.constant(node)
        if isinstance(exception, type) and issubclass(exception, Exception):
            if exception.__module__ == "builtins":
                return exception
        raise self.error("native code can raise only built-in exceptions")

    def _message(self, node: ast.expr) -> str:
        if not isinstance(message := self.constant(node), str):
            raise self.error("the message must be a constant string")
        return message

    def _if(self, node: ast.If) -> None:
        taken, otherwise, after = self.new_block(), self.new_block(), self.new_block()
        self.branch(self.condition(node.test).text, taken, otherwise)
        self._suite(taken, node.body, after)
        self._suite(otherwise, node.orelse, after)
        self.block = after

    def _while(self, node: ast.While) -> None:
        test, body, after = self.new_block(), self.new_block(), self.new_block()
        self.jump(test)
        self.block = test
        self.branch(self.condition(node.test).text, body, after)
        self._loop_body(body, node.body, test, after)

    def _loop_body(self, block: str, statements: list[ast.stmt], again: str, after: str) -> None:
        self.loops.append((again, after))
        self._suite(block, statements, again)
        self.loops.pop()
        self.block = after

    def _for(self, node: ast.For) -> None:
        if isinstance(node.iter, ast.Call) and self.constant(node.iter.func) is range:
            array, (start, stop, step) = None, self._range(node.iter)
        else:
            array = self.expression(node.iter)
            start, stop, step = ZERO, self.length(array), _ONE
        counter = self.stack_slot(int)
        self.emit(f"store {start.typed}, ptr {counter}")
        test, body, after = self.new_block(), self.new_block(), self.new_block()
        self.jump(test)

        self.block = test
        index = self.value(int, f"load i64, ptr {counter}")
        rising = self.compare(ast.Gt, step, ZERO)
        inside = self.select(rising, self.compare(ast.Lt, index, stop), self.compare(ast.Gt, index, stop))
        self.branch(inside.text, body, after)

        self.block = body
        if step.text in ("1", "-1"):
            following = self.value(int, f"add nsw {index.typed}, {step.text}")
        else:  # a longer step could wrap round past `stop`
            following = self.value(int, f"call i64 @llvm.sadd.sat.i64({index.typed}, {step.typed})")
        self.emit(f"store {following.typed}, ptr {counter}")
        bound_before = set(self.surely_bound)
        self._assign(node.target, index if array is None else self.read(self.element(array, index)))
        self._loop_body(self.block, node.body, test, after)
        self.surely_bound = bound_before

    def _range(self, call: ast.Call) -> list[Value]:
        if call.keywords or not 1 <= len(call.args) <= 3:
            raise self.error("range takes one to three positional arguments")
        bounds = [self.widen(self.expression(argument), int) for argument in call.args]
        if len(bounds) < 3:
            return [ZERO, *bounds, _ONE][-3:]
        self.require(self.truth(bounds[2]).text, ValueError, "the step of a range must not be zero")
        return bounds

    def _match(self, node: ast.Match) -> None:
        subject = self.widen(self.expression(node.subject), int)
        head, after = self.block, self.new_block()
        default = after
        targets: dict[str, str] = {}
        for case in node.cases:
            self.line = case.pattern.lineno
            if case.guard:
                raise self.error("native code does not support a guard on a case")
            block = self.new_block()
            if isinstance(case.pattern, ast.MatchAs) and case.pattern.name is None:
                default = block
            else:
                for label in self._labels(case.pattern):
                    targets.setdefault(label, block)
            self._suite(block, case.body, after)
        self.block = head
        cases = " ".join(f"i64 {label}, label %{block}" for label, block in targets.items())
        self.emit(f"switch {subject.typed}, label %{default} [{cases}]")
        self.block = after

    def _labels(self, pattern: ast.pattern) -> list[str]:
        if isinstance(pattern, ast.MatchOr):
            return [label for choice in pattern.patterns for label in self._labels(choice)]
        if isinstance(pattern, ast.MatchValue) and isinstance(label := self.constant(pattern.value), int):
            return [self.number(int(label)).text]
        raise self.error("a case must be int constants (`3`, `Op.ADD`, `module.NAME`) or `_`")
