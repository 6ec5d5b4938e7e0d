"""Loops. All of them become unit-step `For`s, except a `T.Parallel` of element assignments."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.arithmetic import ceil_div
from compiler.ir.nodes import Assign, Block, Exit, Expr, For, If, Stmt, Store, Threads, Var, While
from compiler.ir.nodes import Parallel as ParallelLoop
from compiler.ir.traverse import blocks_of, is_pure, map_blocks, statements, uses
from isa_spec.simt import WIDEST_ACCESS
from tilelang.language import functions
from tilelang.language.builder import Dialect, Instruction, Nest, current, dialect, portability
from tilelang.language.constructs import Loop, name_at, one_or_all
from tilelang.language.element_atomics import gather_adds
from tilelang.language.errors import CompileTypeError
from tilelang.language.scalars import Scalar, index, is_run_time, static_int, truth

_ASCEND_PARALLEL_AXES = 2


def _fixed(value: Any, name: str) -> Any:
    """`value` as it is now, whatever the loop's body goes on to store."""
    return Scalar(current().snapshot(name, value.expr)) if is_run_time(value) and not is_pure(value.expr) else value


def _counted(start: Any, stop: Any, step: Any = None, stages: int = 0, **hints: Any) -> Loop:
    if stop is None:
        start, stop = 0, start
    first, last = index(start, "a loop's start"), index(stop, "a loop's end")
    stride = build.ONE if step is None else index(step, "a loop's step")
    if stride == build.ZERO:
        raise CompileError("a loop's step must not be 0")

    def unit_steps(names: Sequence[str]) -> Iterator[Scalar]:
        builder = current()
        var = builder.variable(name_at(names, 0, "i"))
        with builder.block(Nest.LOOP) as body:
            yield Scalar(var)
        builder.emit(For(var, first, last, tuple(body), stages, **(hints if builder.threads else {})))

    def long_steps(names: Sequence[str]) -> Iterator[Scalar]:
        portability("TileLang-Ascend has no step in loops")
        origin, distance = _fixed(start, "start"), _fixed(step, "step")
        first, stride = index(origin), index(distance)
        forwards = (build.constant(stride) or 0) > 0
        trips = ceil_div(last - first, stride) if forwards else 0 - (first - last) // stride
        with _counted(0, Scalar(trips), stages=stages, **hints).open(names) as trip:
            yield origin + trip * distance

    return Loop(unit_steps if stride == build.ONE else long_steps)


def python_range(start: Any, stop: Any = None, step: Any = None, /) -> Loop:
    return _counted(start, stop, step)


def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> Loop:
    """A run-time loop over `range(start, stop, step)`."""
    return _counted(start, stop, step)


def unroll(
    start: Any, stop: Any = None, step: Any = None, *, explicit: bool = False, unroll_factor: int | None = None
) -> Loop:
    """A loop with the values of `T.serial`. Threads run it unrolled."""
    return _counted(start, stop, step, unrolled=True)


def vectorized(start: Any, stop: Any = None, *, align: int = WIDEST_ACCESS) -> Loop:
    """A loop with the values of `T.serial`. A thread joins its neighbouring accesses, up to `align` or 8 bytes."""
    if (width := static_int(align, "align")) < 1 or width & width - 1:
        raise CompileError(f"align must be a power of two, not {width}")
    return _counted(start, stop, vector_bytes=min(width, WIDEST_ACCESS))


def Pipelined(
    start: Any,
    stop: Any = None,
    num_stages: int = 0,
    order: Any = None,
    stage: Any = None,
    sync: Any = None,
    group: Any = None,
    cross_interval: int = 1,
) -> Loop:
    """A loop with the values of `T.serial`, of which up to `num_stages` iterations may be in flight."""
    stages = static_int(num_stages, "num_stages")
    if stages < 0 or static_int(cross_interval, "cross_interval") < 1:
        raise CompileError("num_stages must be at least 0, and cross_interval at least 1")
    return _counted(start, stop, stages=stages)


def _axes(names: Sequence[str], extents: Sequence[Any]) -> dict[Var, Expr]:
    if not extents:
        raise CompileTypeError("a loop needs at least one extent")
    return {
        current().variable(name_at(names, axis, "i")): index(extent, "a loop's extent")
        for axis, extent in enumerate(extents)
    }


def nested_loops(axes: dict[Var, Expr], body: Block) -> Stmt:
    return build.nest([*axes.items()], body, current().loc)[0]


def grid(*extents: Any) -> Loop:
    """Nested serial loops, the last innermost."""

    def steps(names: Sequence[str]) -> Iterator[Any]:
        axes = _axes(names, [_fixed(extent, "extent") for extent in extents])
        with current().block(Nest.LOOP if len(axes) == 1 else Nest.LOOP_NEST) as body:
            yield one_or_all([Scalar(var) for var in axes])
        current().emit(nested_loops(axes, tuple(body)))

    return Loop(steps)


def Parallel(*extents: Any, coalesced_width: int | None = None) -> Loop:
    """Nested loops whose iterations are independent. Element assignments in them become vector work."""

    def steps(names: Sequence[str]) -> Iterator[Any]:
        axes = _axes(names, [_fixed(extent, "extent") for extent in extents])
        with current().block(Nest.PARALLEL) as body:
            yield one_or_all([Scalar(var) for var in axes])
        inside, after = gather_adds(axes, body)
        current().emit(_parallel(axes, inside), *after)

    return Loop(steps)


def _parallel(axes: dict[Var, Expr], body: Block) -> Stmt:
    match body:
        case [ParallelLoop() as inner] if not any(uses(extent, axes) for extent in inner.extents):
            if dialect() is not Dialect.ASCEND or len(axes) + len(inner.vars) <= _ASCEND_PARALLEL_AXES:
                return _parallel(axes | dict(zip(inner.vars, inner.extents, strict=True)), inner.body)
    if dialect() is Dialect.WHOLE_TENSOR or current().threads or all(map(_is_element_wise, statements(body))):
        return ParallelLoop(tuple(axes), tuple(axes.values()), body)
    return nested_loops(axes, body)


def without_threads(block: Iterable[Stmt]) -> Block:
    """The body of a kernel that turned out to need no threads, where a `Parallel` holds only element assignments."""

    def plain(stmt: Stmt) -> Stmt:
        stmt = stmt if isinstance(stmt, Threads) else map_blocks(stmt, without_threads)
        if isinstance(stmt, ParallelLoop) and not all(map(_is_element_wise, statements(stmt.body))):
            return build.nest([*zip(stmt.vars, stmt.extents, strict=True)], stmt.body, stmt.loc)[0]
        return replace(stmt, unrolled=False, vector_bytes=0) if isinstance(stmt, For) else stmt

    return tuple(map(plain, block))


def _is_element_wise(stmt: Stmt) -> bool:
    return isinstance(stmt, Store | If) or (isinstance(stmt, Assign) and not stmt.var.mutable)


def unravel(position: Any, extents: Sequence[Any]) -> list[Any]:
    """The indices of element number `position` of a row-major box that holds it."""
    indices = []
    for extent in reversed(extents[1:]):
        indices.append(position % extent)
        position = position // extent
    return [position, *reversed(indices)] if extents else []


def Persistent(domain: Sequence[Any], wave_size: Any, index: Any, group_size: Any = 8) -> Loop:
    """Visit tiles `index`, `index + wave_size` and so on of `domain`, in bands `group_size` wide on its last axis."""
    if not isinstance(domain, Sequence) or not domain:
        raise CompileTypeError("the domain of T.Persistent must be a list of extents")

    def steps(names: Sequence[str]) -> Iterator[Any]:
        *leading, columns = (_fixed(extent, "extent") for extent in domain)
        stride, first = _fixed(wave_size, "wave_size"), _fixed(index, "index")
        rows, band = math.prod(leading), functions.min(_fixed(group_size, "group_size"), columns)
        ragged = is_run_time(columns % band) or bool(columns % band)
        if ragged and not is_run_time(columns % band):
            portability(f"on a card T.Persistent misses tiles, since {band} does not divide {columns}")
        with serial(functions.ceildiv(rows * columns, stride)).open(["wave"]) as wave:
            task = wave * stride + first
            left = task // (band * rows) * band
            width = functions.min(band, columns - left) if ragged else band
            within = task % (band * rows)
            with current().block(Nest.BRANCH) as body:
                yield one_or_all([*unravel(within // width, leading), left + within % width])
            current().emit(If(truth(task < rows * columns), tuple(body)))

    return Loop(steps)


def leave(whole_loop: bool) -> Exit:
    """The statement for `break`, or for `continue`."""
    word = "break" if whole_loop else "continue"
    loops = [nest for nest in current().nesting if nest in (Nest.LOOP, Nest.LOOP_NEST, Nest.PARALLEL, Nest.THREADS)]
    if not loops or loops[-1] is Nest.THREADS:
        raise CompileError(f"{word} is outside any loop")
    if loops[-1] is Nest.PARALLEL:
        raise CompileError(f"{word} is not supported in T.Parallel", hint="use an if, or T.serial")
    if loops[-1] is Nest.LOOP_NEST and whole_loop:
        raise CompileError("break is not supported in a T.grid of several axes", hint="nest T.serial loops")
    return Exit(whole_loop)


def loop_break() -> Instruction:
    """Leave the innermost loop."""
    return Instruction(leave(whole_loop=True))


def can_break(body: Iterable[Stmt]) -> bool:
    """Whether a loop's body has a `break` of its own."""
    return any(
        stmt.leaves_loop if isinstance(stmt, Exit) else any(map(can_break, blocks_of(stmt)))
        for stmt in body
        if not isinstance(stmt, For | While)
    )
