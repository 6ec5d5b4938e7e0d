"""Evaluating expressions over Python values and run-time values.

Python does the work. What it cannot overload (`and`, `or`, `not`, `if` expressions, chained comparisons and a few
builtins) is first rewritten into calls of the hooks below.
"""

import ast
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, TypeVar

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.nodes import Expr
from isa_spec.dtypes import DType
from tilelang.language import functions, loops
from tilelang.language.builder import Nest, current
from tilelang.language.errors import CompileAttributeError, CompileNameError, did_you_mean
from tilelang.language.scalars import Scalar, as_expr, common_type, is_run_time, is_scalar, logical, select, truth

Tree = TypeVar("Tree", bound=ast.AST)
Thunk = Callable[[], Any]

_BUILTINS_AT_RUN_TIME: dict[Callable[..., Any], Callable[..., Any]] = {
    range: loops.python_range,
    min: lambda *values: reduce(functions.min, values),
    max: lambda *values: reduce(functions.max, values),
    int: lambda value: value if value.expr.type.is_int else value.astype("int32"),
    float: lambda value: value.astype("float32"),
    bool: lambda value: Scalar(truth(value)),
}
_BUILTIN_NAMES = frozenset(builtin.__name__ for builtin in _BUILTINS_AT_RUN_TIME)


def _conditionally(operand: Thunk) -> Any:
    """The value of an operand that a run-time condition may pass over."""
    with current().block(Nest.BRANCH) as emitted:
        value = operand()
    if emitted or not is_scalar(value):
        raise CompileError("only scalars can depend on a run-time condition in an expression", hint="use an if block")
    return value


def _boolean(function: str, first: Thunk, *rest: Thunk) -> Any:
    left = first()
    if not rest:
        return left
    if not is_run_time(left):
        return _boolean(function, *rest) if bool(left) == (function == "and") else left
    right = _conditionally(lambda: _boolean(function, *rest))
    if common_type(left, right) is DType.BOOL:
        return Scalar(logical(function, left.expr, truth(right)))
    return select(left, right, left) if function == "and" else select(left, left, right)


def _chain(left: Any, test: Callable[[Any, Any], Any], operand: Thunk, *rest: Any) -> Any:
    """`a < b < c`, in which `b` is evaluated once."""
    right = operand()
    return _boolean("and", lambda: test(left, right), lambda: _chain(right, *rest)) if rest else test(left, right)


def _not(value: Any) -> Any:
    return Scalar(build.call("not", truth(value))) if is_run_time(value) else not value


def _choose(condition: Any, chosen: Thunk, other: Thunk) -> Any:
    if is_run_time(condition):
        return select(condition, _conditionally(chosen), _conditionally(other))
    return chosen() if condition else other()


def _contains(item: Any, container: Any) -> Any:
    if not is_run_time(item):
        return item in container
    found: Expr = build.FALSE
    for candidate in container:
        found = logical("or", found, truth(item == candidate))
    return Scalar(found)


def _call_builtin(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    if any(map(is_run_time, args)):
        function = _BUILTINS_AT_RUN_TIME.get(function, function)
    return function(*args, **keywords)


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, int | float) and not hasattr(owner, name) and hasattr(Scalar, name):
        owner = Scalar(as_expr(owner))  # a name bound to a constant is still a scalar of the language
    try:
        return getattr(owner, name)
    except CompileError:
        raise
    except AttributeError as error:
        raise CompileAttributeError(str(error), hint=did_you_mean(name, dir(owner))) from None


def _refuse(what: str) -> None:
    raise CompileError(f"{what} is not supported in a kernel")


_HOOKS = {
    f"_{hook.__name__}": hook
    for hook in (_boolean, _chain, _not, _choose, _contains, _call_builtin, _attribute, _refuse)
}


def _hook(hook: Callable[..., Any], *args: ast.expr | str) -> ast.Call:
    values = [ast.Constant(arg) if isinstance(arg, str) else arg for arg in args]
    return ast.Call(ast.Name(f"_{hook.__name__}", ast.Load()), values, [])


def _thunk(body: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[]), body)


def _test(op: ast.cmpop) -> ast.Lambda:
    test = _thunk(ast.Compare(ast.Name("a", ast.Load()), [op], [ast.Name("b", ast.Load())]))
    test.args.args = [ast.arg("a"), ast.arg("b")]
    return test


class _InsertHooks(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        return ast.copy_location(self._rewritten(node), node)

    def _rewritten(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.BoolOp(op, values):
                return _hook(_boolean, type(op).__name__.lower(), *map(_thunk, values))
            case ast.UnaryOp(ast.Not(), operand):
                return _hook(_not, operand)
            case ast.IfExp(test, body, orelse):
                return _hook(_choose, test, _thunk(body), _thunk(orelse))
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [right]):
                found = _hook(_contains, left, right)
                return found if isinstance(op, ast.In) else _hook(_not, found)
            case ast.Compare(left, ops, rights) if len(ops) > 1:
                links = (part for op, right in zip(ops, rights, strict=True) for part in (_test(op), _thunk(right)))
                return _hook(_chain, left, *links)
            case ast.Call(ast.Name(name) as function, args, keywords) if name in _BUILTIN_NAMES:
                return ast.Call(_hook(_call_builtin).func, [function, *args], keywords)
            case ast.Attribute(owner, name, ast.Load()):
                return _hook(_attribute, owner, name)
            case ast.NamedExpr():
                return _hook(_refuse, ":=")
            case ast.Yield() | ast.YieldFrom() | ast.Await():
                return _hook(_refuse, "suspending a function")
        return node


def with_hooks(tree: Tree) -> Tree:
    """Rewrite the expressions in a tree, in place, for `evaluate`."""
    return ast.fix_missing_locations(_InsertHooks().visit(tree))  # type: ignore[return-value]


def names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def evaluate(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    """The value of an expression that `with_hooks` has rewritten."""
    namespace = _HOOKS | {name: scope[name] for name in names_in(node) if name in scope}
    try:
        return eval(compile(ast.Expression(node), current().loc.file, "eval"), namespace)
    except NameError as error:
        if isinstance(error, CompileError) or error.name not in names_in(node):
            raise
        unknown = CompileNameError(f"{error.name} is not defined", hint=did_you_mean(error.name, scope))
        unknown.name = error.name
        raise unknown from None
