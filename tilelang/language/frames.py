"""`with` blocks: launches, core scopes and the spelled-out `if`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from compiler.errors import CompileError
from compiler.ir import build, nodes
from compiler.ir.nodes import Block, Launch, Stmt, node
from compiler.ir.traverse import is_pure, statements
from isa_spec.machine import Core
from tilelang.language.builder import Dialect, Nest, current, dialect
from tilelang.language.constructs import Frame, name_at, one_or_all
from tilelang.language.errors import one_of
from tilelang.language.guards import guard_everywhere, guard_innermost_loops
from tilelang.language.loops import unravel, without_threads
from tilelang.language.scalars import Scalar, describe, size, truth
from tilelang.language.threads.scope import ThreadScope

_CORES = {"C": Core.CUBE, "V": Core.VECTOR}


def Kernel(
    *blocks: Any,
    threads: Any = None,
    is_cpu: bool = False,
    prelude: str | None = None,
    is_npu: bool = False,
    pipeline: bool = False,
    launch_bounds: Any = None,
    dynamic_shared_bytes: Any = 0,
) -> Frame:
    """A grid of blocks. With `is_npu` it yields `(cid, vid)`, or `cid` alone if `threads` is given.

    Without `is_npu` it is mainline TileLang's, and yields one index for each of up to three extents. If its
    body is thread-level code, it is compiled for `launch_bounds` threads, and `dynamic_shared_bytes` more of UB
    are kept from the data cache.
    """
    if is_cpu:
        raise CompileError("is_cpu kernels are not supported")
    if is_npu and len(blocks) != 1:
        raise CompileError(f"an is_npu kernel takes exactly one grid extent, not {len(blocks)}")
    if not 1 <= len(blocks) <= 3:
        raise CompileError(f"T.Kernel takes one to three grid extents, not {len(blocks)}")
    for extent in (size(extent, "a grid extent") for extent in blocks):
        if not is_pure(extent) or (build.constant(extent) or 0) < 0:
            raise CompileError("a grid extent must not be negative, and may use only sizes and scalar parameters")
    if not is_npu:
        return _mainline_kernel(blocks, ThreadScope.of(threads, launch_bounds, dynamic_shared_bytes))
    if launch_bounds is not None or dynamic_shared_bytes:
        raise CompileError("launch_bounds and dynamic_shared_bytes are for threads, and an is_npu kernel has none")
    return _ascend_kernel(blocks[0], _vector_threads(threads))


def _vector_threads(threads: Any) -> int | None:
    count = threads[0] if isinstance(threads, list | tuple) and len(threads) == 1 else threads
    if threads is not None and (not isinstance(count, int) or count not in (1, 2)):
        raise CompileError(f"threads must be 1 or 2 in an is_npu kernel, not {describe(threads)}")
    return count


@contextmanager
def _launch_body(inside: Dialect) -> Iterator[list[Stmt]]:
    builder = current()
    if builder.nesting != [Nest.FUNCTION]:
        raise CompileError("T.Kernel cannot be inside another T.Kernel, a loop or a run-time branch")
    builder.dialect = inside
    with builder.block(Nest.LAUNCH) as body:
        yield body
    builder.dialect = Dialect.WHOLE_TENSOR


def _ascend_kernel(blocks: Any, threads: int | None) -> Frame:
    def steps(names: Sequence[str]) -> Iterator[Any]:
        if threads and len(names) > 1:
            raise CompileError("with threads, T.Kernel yields cid alone")
        builder = current()
        cid, vid = builder.variable(name_at(names, 0, "cid")), builder.variable(name_at(names, 1, "vid"))
        builder.grid = [(Scalar(cid), blocks)]
        with _launch_body(Dialect.ASCEND) as body:
            yield Scalar(cid) if threads else (Scalar(cid), Scalar(vid))
        launch = Launch(cid, vid, size(blocks, "a grid extent"), guard_innermost_loops(body))
        builder.emit(replace(launch, vector_cores=threads or 2, whole_tiles=threads == 2))

    return Frame(steps)


def _mainline_kernel(blocks: Sequence[Any], threads: ThreadScope) -> Frame:
    def steps(names: Sequence[str]) -> Iterator[Any]:
        if len(names) > len(blocks):
            raise CompileError(
                f"this T.Kernel yields one index for each grid extent, so {len(blocks)} and not {len(names)}",
                hint="for (cid, vid), pass is_npu=True",
            )
        builder = current()
        block = builder.variable(name_at(names, 0, "block") if len(blocks) == 1 else "block")
        indices = unravel(Scalar(block), blocks[::-1])[::-1]
        builder.threads, builder.grid = threads, list(zip(indices, blocks, strict=True))
        with _launch_body(Dialect.MAINLINE) as written:
            yield one_or_all(indices)
        builder.threads = None
        body = (threads.region(tuple(written)),) if threads.cause else without_threads(written)
        total = size(math.prod(blocks), "a grid extent")
        launch = Launch(block, builder.variable("vid"), total, guard_everywhere(body), mainline=True, whole_tiles=True)
        builder.emit(replace(launch, auto_sync=True, combine=True, cross_sync=True, reuse_memory=True))

    return Frame(steps)


def Scope(name: str) -> Frame:
    """Statements for the cube core ("C") or for the vector cores ("V")."""
    core = _CORES[one_of(name, _CORES, "a scope's name")]
    if dialect() is not Dialect.ASCEND:
        raise CompileError("T.Scope can be used only inside T.Kernel(..., is_npu=True)")

    def steps(names: Sequence[str]) -> Iterator[None]:
        with current().block(Nest.SCOPE) as body:
            yield None
        for inner in statements(body):
            if isinstance(inner, nodes.Scope) and inner.core is not core:
                raise CompileError(f"no core runs a {inner.core} scope inside a {core} scope", inner.loc)
        current().emit(nodes.Scope(core, tuple(body)))

    return Frame(steps)


@node
class _Arm(Stmt):
    """A `T.Then` or `T.Else` that its `T.If` has yet to take."""

    when: bool
    body: Block


def If(condition: Any) -> Frame:
    """A branch, which holds `T.Then()` and optionally `T.Else()`."""
    test = truth(condition)

    def steps(names: Sequence[str]) -> Iterator[None]:
        with current().block(Nest.ARMS) as arms:
            yield None
        match arms:
            case [_Arm(when=True, body=then)]:
                current().emit(nodes.If(test, then))
            case [_Arm(when=True, body=then), _Arm(when=False, body=orelse)]:
                current().emit(nodes.If(test, then, orelse))
            case _:
                raise CompileError("T.If must hold one T.Then, then at most one T.Else, and nothing more")

    return Frame(steps)


def _arm(when: bool) -> Frame:
    def steps(names: Sequence[str]) -> Iterator[None]:
        if current().nesting[-1] is not Nest.ARMS:
            raise CompileError(f"T.{'Then' if when else 'Else'} must be directly inside T.If")
        with current().block(Nest.BRANCH) as body:
            yield None
        current().emit(_Arm(when, tuple(body)))

    return Frame(steps)


def Then() -> Frame:
    """What a `T.If` does when its condition holds."""
    return _arm(True)


def Else() -> Frame:
    """What a `T.If` does otherwise."""
    return _arm(False)
