"""`T.prim_func` and `T.macro`: from a Python function to a kernel in the IR."""

import ast
import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from typing import Any

from compiler.errors import CompileError
from compiler.ir.nodes import Assign, Block, Buffer, Kernel, Launch, Store, Var
from compiler.ir.traverse import buffers_in, find, leaves, operands_of, statements, substitute, update_buffers
from isa_spec.dtypes import DType
from isa_spec.machine import Memory
from tilelang.language.bindings import happened
from tilelang.language.builder import Builder, Nest, current, no_effect
from tilelang.language.errors import CompileTypeError
from tilelang.language.evaluator import Evaluator
from tilelang.language.expressions import evaluate
from tilelang.language.scalars import Scalar, ScalarType, as_dtype, describe
from tilelang.language.source import Source, read_source
from tilelang.language.tensors import StridedTensorType, Tensor, TensorType, as_shape, as_strides

_DROPPED = "a call made here has no effect: a plain Python function must return its instruction, or be a T.macro"


@dataclass(frozen=True, repr=False)
class PrimFunc:
    """A kernel that has been read, and is ready for `tilelang.compile`."""

    kernel: Kernel
    target: str = "auto"
    """The default for the `target` of `tilelang.compile`."""

    @property
    def name(self) -> str:
        return self.kernel.name

    def script(self) -> str:
        """The kernel's IR as text."""
        from compiler.ir.text import format_kernel  # its parser is slow to import

        return format_kernel(self.kernel)

    def __str__(self) -> str:
        return self.script()

    def __repr__(self) -> str:
        return f"<prim_func {self.name}>"


def prim_func(func: Callable[..., Any] | None = None, private: bool = False, check_well_formed: bool = True) -> Any:
    """Read the decorated function's source as a kernel. Python never runs its body."""
    if func is None:
        return prim_func
    try:
        source = read_source(func)
        builder = Builder(source.location(source.tree))
        with builder.active(), builder.at(builder.loc):
            return PrimFunc(_read_kernel(source, builder), builder.target)
    except CompileError as error:
        raise error.with_traceback(None) from error.__cause__  # the evaluator's frames would bury the message


def _read_kernel(source: Source, builder: Builder) -> Kernel:
    declared = _parameters(source, builder)
    params = [param for param in declared.values() if param is not None]
    for param in params:
        builder.names.fresh(param.name)
    tensors = (param for param in params if isinstance(param, Buffer))
    in_shapes = find((size for tensor in tensors for size in (*tensor.shape, *(tensor.strides or ()))), Var)
    symbols = {symbol: builder.variable(symbol.name, symbol.dtype) for symbol in in_shapes if symbol not in params}
    builder.variables.update(symbols, (param for param in params if isinstance(param, Var)))

    arguments = {param.name: Tensor(param) if isinstance(param, Buffer) else Scalar(param) for param in params}
    with builder.block(Nest.FUNCTION) as body:
        Evaluator(source, dict.fromkeys(declared) | arguments, source.free_names).run()
    _check_outside_launches(tuple(body))
    _check_symbols(tuple(body), builder.variables)

    for loc in builder.unused.values():
        no_effect(_DROPPED, loc)
    kernel = Kernel(
        source.function.__name__,
        tuple(params),
        tuple(symbols),
        tuple(body),
        check_shapes=all(stmt.mainline or stmt.library for stmt in body if isinstance(stmt, Launch)),
        notices=tuple(dict.fromkeys(builder.notices)),
        loc=builder.loc,
    )
    renamed = {symbol: new for symbol, new in symbols.items() if new != symbol}  # a parameter has the name
    return update_buffers(substitute(kernel, renamed), partial(_completed, renamed, builder.addresses))


def _completed(renamed: Mapping[Var, Var], addresses: Mapping[str, int], buffer: Buffer) -> Buffer:
    address = None if buffer.alias_of else addresses.get(buffer.name)
    shape, strides = substitute(buffer.shape, renamed), buffer.strides and substitute(buffer.strides, renamed)
    return replace(buffer, shape=shape, strides=strides, address=address, pinned=address is not None)


def _parameters(source: Source, builder: Builder) -> dict[str, Buffer | Var | None]:
    """Each parameter by name. One that is annotated None is left out of the kernel."""
    signature = source.tree.args
    if signature.vararg or signature.kwarg or signature.kwonlyargs:
        raise CompileError("a prim_func takes only plain positional parameters")
    params: dict[str, Buffer | Var | None] = {}
    for argument in (*signature.posonlyargs, *signature.args):
        with builder.at(source.location(argument)):
            scalars = {param.name: Scalar(param) for param in params.values() if isinstance(param, Var)}
            annotation = _annotation(source, argument, scalars)
            params[argument.arg] = None if annotation is None else _parameter(argument.arg, annotation)
    return params


def _annotation(source: Source, argument: ast.arg, scalars: dict[str, Scalar]) -> Any:
    if argument.annotation is None:
        raise CompileTypeError(f"{argument.arg} needs an annotation, such as T.Tensor(shape, dtype) or T.int32")
    annotation = source.function.__annotations__[argument.arg]
    if type(annotation) is str:  # postponed by `from __future__ import annotations`
        return evaluate(argument.annotation, ChainMap(source.free_names, scalars))  # type: ignore[arg-type]
    return annotation


def _parameter(name: str, annotation: Any) -> Buffer | Var:
    if isinstance(annotation, TensorType | StridedTensorType):
        dtype, shape = as_dtype(annotation.dtype), as_shape(annotation.shape)
        strides = as_strides(annotation.strides, shape, dtype) if isinstance(annotation, StridedTensorType) else None
        return Buffer(name, dtype, shape, Memory.GM, strides=strides, handoff="workspace" in name, loc=current().loc)
    if isinstance(annotation, ScalarType) or annotation in (int, float, bool):
        return Var(name, as_dtype(annotation))
    raise CompileTypeError(f"{name} must be a T.Tensor(shape, dtype) or a scalar type, not {describe(annotation)}")


def _check_outside_launches(body: Block) -> None:
    outside = [stmt for stmt in body if not isinstance(stmt, Launch)]
    for stmt in outside:
        if isinstance(stmt, Assign | Store) and len(outside) < len(body):
            raise CompileError("elements can be read and written only inside T.Kernel", stmt.loc)
    for stmt in statements(outside):
        for buffer in buffers_in(operands_of(stmt)):
            if buffer.memory is not Memory.GM:
                raise CompileError(
                    f"{buffer.name} is on chip, so it can be used only inside T.Kernel",
                    stmt.loc,
                    hint="whole-tensor statements take their intermediates from T.alloc_global",
                )


def _check_symbols(body: Block, known: set[Var]) -> None:
    for stmt in statements(body):
        operands = operands_of(stmt)
        operands += [extent for buffer in buffers_in(operands) for extent in buffer.shape]
        for leaf in (leaf for operand in operands for leaf in leaves(operand)):
            if isinstance(leaf, Var) and leaf not in known:
                raise CompileError(f"{leaf.name} is in no parameter's shape, so nothing gives it a value", stmt.loc)


class Macro:
    """A function whose body is read again, as a kernel's is, at each call."""

    def __init__(self, function: Callable[..., Any], hygienic: bool) -> None:
        self._source, self._hygienic = read_source(function), hygienic
        update_wrapper(self, function)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def __call__(self, *args: Any, **keywords: Any) -> None:
        builder, function = current(), self._source.function
        try:
            arguments = inspect.signature(function).bind(*args, **keywords)
        except TypeError as error:
            raise CompileTypeError(f"{function.__name__}: {error}") from None
        arguments.apply_defaults()
        call_site = builder.loc
        try:
            free_names = self._source.free_names if self._hygienic else builder.scope
            values = {name: happened(value, name) for name, value in arguments.arguments.items()}
            Evaluator(self._source, values, free_names).run()
        except CompileError as error:
            error.hint = error.hint or f"{function.__name__} was called at {call_site}"
            raise


def macro(func: Callable[..., Any] | None = None, *, hygienic: bool = True) -> Any:
    """Inline the decorated function at each call. Unless it is hygienic, its free names are those of the call."""
    return partial(Macro, hygienic=hygienic) if func is None else Macro(func, hygienic)


def symbolic(name: str, dtype: Any = "int32") -> Scalar:
    """A dimension that takes its value from the tensors of each call. It is 64 bits wide on the device."""
    if not isinstance(name, str) or not as_dtype(dtype).is_int:
        raise CompileTypeError("T.symbolic takes a name and an integer dtype")
    return Scalar(Var(name, DType.I64))


class dyn:
    """`T.dyn["n"]` is `T.symbolic("n")`."""

    def __class_getitem__(cls, key: str | tuple[str, Any]) -> Scalar:
        return symbolic(*key) if isinstance(key, tuple) else symbolic(key)


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Accept a function's attributes. None of them has any effect."""
    if not isinstance(attrs, Mapping):
        raise CompileTypeError(f"T.func_attr takes a dict, not {describe(attrs)}")
