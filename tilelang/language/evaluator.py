"""Reading the statements of a prim_func or a macro into the kernel that is being built."""

import ast
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.nodes import Assign, If, Store, While
from compiler.ir.traverse import is_pure
from isa_spec.listing import Location
from tilelang.language import loops
from tilelang.language.bindings import freeze
from tilelang.language.builder import Instruction, Nest, current, no_effect, portability
from tilelang.language.constructs import Construct, Frame, Loop
from tilelang.language.errors import CompileAssertionError, CompileNameError, CompileTypeError
from tilelang.language.expressions import evaluate, names_in
from tilelang.language.scalars import ScalarType, Variable, convert, describe, is_run_time, truth
from tilelang.language.source import Source
from tilelang.language.tensors import Element, is_region

_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.MatMult: operator.matmul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_KEYWORDS = {ast.FunctionDef: "def", ast.ClassDef: "class", ast.Delete: "del", ast.ImportFrom: "import"}


def _target_names(target: ast.expr | None) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [item.id if isinstance(item, ast.Name) else "_" for item in target.elts]
    return [target.id] if isinstance(target, ast.Name) else []


class Evaluator:
    """One reading of one function's body."""

    def __init__(self, source: Source, arguments: Mapping[str, Any], free_names: Mapping[str, Any]) -> None:
        self.source = source
        self.builder = current()
        self.scope: ChainMap[str, Any] = ChainMap(dict(arguments), free_names)  # type: ignore[arg-type]
        self.ended: set[str] = set()
        """Names that were bound in blocks that are over."""
        self.lost: dict[str, Location] = {}
        """Names that an inner block assigned to and never read, and where."""

    def run(self) -> None:
        body = self.source.tree.body
        match body[-1]:
            case ast.Return(value=None | ast.Constant(value=None)):
                body = body[:-1]
        caller = self.builder.scope, self.builder.targets
        self.builder.scope, self.builder.targets = self.scope, []
        self._block(body)
        self.builder.scope, self.builder.targets = caller

    def _value(self, node: ast.expr) -> Any:
        for name in sorted(self.lost.keys() & names_in(node)) if self.lost else ():
            self._warn_of_loss(name, self.lost.pop(name))
        try:
            return evaluate(node, self.scope)
        except CompileNameError as error:
            if error.name in self.ended:
                error.hint = f"{error.name} was bound inside a block, and lasts only to the end of it"
            raise

    @contextmanager
    def _inner_scope(self) -> Iterator[None]:
        self.scope.maps.insert(0, {})
        yield
        self.ended.update(self.scope.maps.pop(0))

    def _block(self, body: Sequence[ast.stmt]) -> None:
        with self._inner_scope():
            for position, node in enumerate(body, 1):
                with self.builder.at(self.source.location(node)):
                    self._statement(node)
                    if isinstance(node, ast.Assign | ast.AugAssign):
                        self._note_lost_bindings(node, body[position:])

    def _note_lost_bindings(self, node: ast.Assign | ast.AugAssign, rest: Sequence[ast.stmt]) -> None:
        """One that hides an outer binding, and that the rest of its block ignores, was meant to change that one."""
        own, *outer, _ = self.scope.maps
        for name in _target_names(node.target if isinstance(node, ast.AugAssign) else node.targets[0]):
            hides = name != "_" and name in own and any(name in names for names in outer)
            if hides and not any(name in names_in(stmt) for stmt in rest):
                if isinstance(node, ast.AugAssign) or name in names_in(node.value):
                    self._warn_of_loss(name, self.builder.loc)
                else:
                    self.lost[name] = self.builder.loc

    def _warn_of_loss(self, name: str, loc: Location) -> None:
        problem = f"this value of {name} lasts only to the end of its block, and nothing reads it there"
        no_effect(f"{problem}; to change the outer {name}, use `a if c else b`, a reduction or T.alloc_var", loc)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self._issue(self._value(value))
            case ast.Assign(targets, value):
                self._assign(targets, self._value_for(targets[0], value))
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                dtype, result = self._value(annotation), self._value_for(target, value)
                converts = isinstance(dtype, ScalarType) and getattr(result, "dtype", None) != dtype
                self._assign([target], dtype(result) if converts else result)
            case ast.AugAssign(ast.Subscript() as target, op, value):
                element = self._element(target)  # once, since its indices may hold an atomic
                self._store(element, _OPERATORS[type(op)](element, self._value(value)))
            case ast.AugAssign(target, op, value):
                self._assign([target], _OPERATORS[type(op)](self._read(target), self._value(value)))
            case ast.If():
                self._if(node)
            case ast.For(orelse=[_, *_]) | ast.While(orelse=[_, *_]):
                raise CompileError("a loop cannot have an else block in a kernel")
            case ast.For():
                self._for(node)
            case ast.While():
                self._while(node)
            case ast.With():
                self._with(node)
            case ast.Break() | ast.Continue():
                self.builder.emit(loops.leave(whole_loop=isinstance(node, ast.Break)))
                portability("TileLang-Ascend has no break or continue")
            case ast.Assert():
                self._assert(node)
            case ast.Pass():
                pass
            case ast.AnnAssign():
                raise CompileError("a name needs a value", hint="for a mutable scalar, use T.alloc_var")
            case _:
                keyword = _KEYWORDS.get(type(node), type(node).__name__.lower())
                raise CompileError(f"{keyword} is not supported in a kernel")

    def _issue(self, value: Any) -> None:
        if isinstance(value, Instruction):
            self.builder.issue(value)
        elif isinstance(value, tuple | list):
            for item in value:
                self._issue(item)
        elif isinstance(value, Construct):
            raise CompileError(f"this is {value} with no body")
        elif callable(value):
            raise CompileError("this function is named, but not called")

    def _value_for(self, target: ast.expr, node: ast.expr) -> Any:
        if isinstance(target, ast.Tuple) and isinstance(node, ast.Tuple) and len(target.elts) == len(node.elts):
            if not any(isinstance(item, ast.Starred) for item in node.elts):
                return tuple(map(self._value_for, target.elts, node.elts))
        self.builder.targets = _target_names(target)
        value = self._value(node)
        self.builder.targets = []
        return value

    def _read(self, target: ast.expr) -> Any:
        if isinstance(target, ast.Name):
            return self._value(ast.copy_location(ast.Name(target.id, ast.Load()), target))
        return self._element(target)

    def _element(self, target: ast.expr) -> Element:
        owner = self._value(target.value) if isinstance(target, ast.Subscript) else None
        if not isinstance(target, ast.Subscript) or not is_region(owner):
            raise CompileError("a kernel can assign only to names and to the elements of buffers")
        element = self._value(ast.copy_location(ast.Subscript(target.value, target.slice, ast.Load()), target))
        if not isinstance(element, Element):
            raise CompileError("a slice cannot be assigned to", hint="use T.copy, T.tile.fill or T.Parallel")
        return element

    def _assign(self, targets: Sequence[ast.expr], value: Any) -> None:
        if len(targets) > 1 or isinstance(targets[0], ast.Tuple | ast.List):
            value = freeze(value, next(iter(_target_names(targets[0])), "value"))  # before any of it is overwritten
        for target in targets:
            self._distribute(target, value, self._assign_one)

    def _assign_one(self, target: ast.expr, value: Any) -> None:
        if not isinstance(target, ast.Name):
            self._store(self._element(target), value)
        elif isinstance(value, Variable) and not value.is_named:
            value.is_named = True
            self._bind(target, value)
        elif isinstance(variable := self.scope.get(target.id), Variable):
            self.builder.emit(Assign(variable.expr, convert(value, variable.expr.dtype)))
        else:
            self._bind(target, freeze(value, target.id))

    def _store(self, element: Element, value: Any) -> None:
        buffer = element.tensor.buffer
        self.builder.emit(Store(buffer, element.origin, convert(value, buffer.dtype)))

    def _bind(self, target: ast.expr, value: Any) -> None:
        if not isinstance(target, ast.Name):
            raise CompileError("only names can be bound here")
        self.scope[target.id] = value
        self.lost.pop(target.id, None)

    def _distribute(self, target: ast.expr, value: Any, assign: Callable[[ast.expr, Any], None]) -> None:
        """Give each part of a target its part of `value`."""
        if not isinstance(target, ast.Tuple | ast.List):
            return assign(target, value)
        items = list(value) if hasattr(value, "__iter__") else [value]
        if len(items) != len(target.elts):
            raise CompileError(f"there are {len(target.elts)} names here, for {len(items)} value(s)")
        for part, item in zip(target.elts, items, strict=True):
            self._distribute(part, item, assign)

    def _if(self, node: ast.If) -> None:
        condition = self._value(node.test)
        if is_region(condition):
            raise CompileTypeError(f"a condition must be a scalar, not {condition}")
        if not is_run_time(condition):
            return self._block(node.body if condition else node.orelse)
        with self.builder.block(Nest.BRANCH) as then:
            self._block(node.body)
        with self.builder.block(Nest.BRANCH) as orelse:
            self._block(node.orelse)
        self.builder.emit(If(truth(condition), tuple(then), tuple(orelse)))

    def _for(self, node: ast.For) -> None:
        loop = self._value(node.iter)
        if isinstance(loop, range):
            loop = loops.python_range(loop.start, loop.stop, loop.step)
        if not isinstance(loop, Loop):
            raise CompileTypeError(
                f"a kernel cannot loop over {describe(loop)}", hint="use range, T.serial, T.Parallel or T.Pipelined"
            )
        with self._inner_scope(), loop.open(_target_names(node.target)) as value:
            self._distribute(node.target, value, self._bind)
            self._block(node.body)

    def _while(self, node: ast.While) -> None:
        condition = truth(self._value(node.test))
        if condition != build.FALSE:
            with self.builder.block(Nest.LOOP) as body:
                self._block(node.body)
            if is_pure(condition) and not loops.can_break(body):
                raise CompileError(
                    "nothing can change this loop's condition",
                    hint="assignment makes a new binding; for a counter, use T.alloc_var",
                )
            self.builder.emit(While(condition, tuple(body)))

    def _with(self, node: ast.With) -> None:
        with self._inner_scope(), ExitStack() as frames:
            for item in node.items:
                frame = self._value(item.context_expr)
                if not isinstance(frame, Frame):
                    raise CompileTypeError(f"with takes T.Kernel, T.Scope or T.If here, not {describe(frame)}")
                value = frames.enter_context(frame.open(_target_names(item.optional_vars)))
                if item.optional_vars:
                    self._distribute(item.optional_vars, value, self._bind)
            self._block(node.body)

    def _assert(self, node: ast.Assert) -> None:
        condition = self._value(node.test)
        if is_run_time(condition):
            raise CompileError("assert on a run-time value is not supported")
        if not condition:
            raise CompileAssertionError(str(self._value(node.msg)) if node.msg else "this assertion fails")
