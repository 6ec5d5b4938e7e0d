"""Thread regions, the numbers of threads and blocks, and what belongs to one thread."""

from collections.abc import Iterator, Sequence
from typing import Any

from compiler.errors import CompileError
from compiler.ir.nodes import Call, Unplaced
from isa_spec.dtypes import DType
from isa_spec.simt import WARP
from tilelang.language.allocation import allocate
from tilelang.language.builder import Dialect, Nest, current, require_launch
from tilelang.language.constructs import Frame, Loop
from tilelang.language.errors import one_of
from tilelang.language.scalars import Scalar, StaticInt, convert, static_int
from tilelang.language.tensors import Tensor
from tilelang.language.threads.scope import ThreadScope, scope_for, threads_for

_AXES = ("x", "y", "z")


def SimtVF(threads: Any = 128, latency: Any = 0, *, launch_bounds: Any = None) -> Frame:
    """Run the body on that many threads of one vector core, under mainline TileLang's rules.

    To the rest of the core it is one piece of work on pipe V. `latency` has no effect.
    """
    require_launch("T.SimtVF")
    builder, scope = current(), ThreadScope.of(threads, launch_bounds)
    if static_int(latency, "latency") < 0:
        raise CompileError("latency must not be negative")
    if Nest.THREADS in builder.nesting or Nest.PARALLEL in builder.nesting:
        raise CompileError("T.SimtVF cannot be inside another, or inside a T.Parallel")
    scope.cause, scope.cause_loc = "SimtVF", builder.loc

    def steps(names: Sequence[str]) -> Iterator[None]:
        outer = builder.threads, builder.dialect
        builder.threads, builder.dialect = scope, Dialect.MAINLINE
        with builder.block(Nest.THREADS) as body:
            yield None
        builder.threads, builder.dialect = outer
        builder.emit(scope.region(tuple(body)))

    return Frame(steps)


def launch_bounds(threads: Any) -> None:
    """Compile for at most this many threads in a block, which sets how many registers each has."""
    scope_for("launch_bounds").bound(threads)


def alloc_local(shape: Any, dtype: Any, scope: str = "local") -> Tensor:
    """An array of each thread's own: in registers if its indices are known when it is compiled, else on the stack."""
    threads_for("alloc_local")
    return allocate(shape, dtype, Unplaced.LOCAL)


def _axis(dim: Any) -> int:
    if not 0 <= (axis := static_int(dim, "dim")) < len(_AXES):
        raise CompileError(f"dim must be 0, 1 or 2, not {axis}")
    return axis


def get_thread_binding(dim: int = 0) -> Scalar:
    """This thread's x, y or z."""
    return Scalar(threads_for("get_thread_binding").axis(_axis(dim)))


def get_thread_bindings() -> list[Scalar]:
    scope = threads_for("get_thread_bindings")
    return [Scalar(scope.axis(axis)) for axis in range(len(_AXES))]


def get_thread_extent(dim: int = 0) -> StaticInt:
    return StaticInt(scope_for("get_thread_extent").shape[_axis(dim)])


def get_thread_extents() -> list[StaticInt]:
    return list(map(StaticInt, scope_for("get_thread_extents").shape))


def thread_binding(start: Any, stop: Any = None, thread: str = "threadIdx.x", *, annotations: Any = None) -> Loop:
    """A loop of which each thread does one trip. It must have as many as there are threads on its axis."""
    axis = _AXES.index(one_of(thread, [f"threadIdx.{name}" for name in _AXES], "thread")[-1])
    scope, (start, stop) = threads_for("thread_binding"), (0, start) if stop is None else (start, stop)
    if (trips := static_int(stop - start, "a thread loop's extent")) != scope.shape[axis]:
        raise CompileError(f"this loop has {trips} trips, and {thread} has {scope.shape[axis]} threads")
    return Loop(lambda names: (start + Scalar(scope.axis(axis)) for _ in range(1)))


def _grid(name: str) -> list[tuple[Any, Any]]:
    require_launch(f"T.{name}")
    return [*current().grid, (Scalar(convert(0, DType.I32)), 1), (Scalar(convert(0, DType.I32)), 1)][: len(_AXES)]


def get_block_binding(dim: int = 0) -> Any:
    return _grid("get_block_binding")[_axis(dim)][0]


def get_block_bindings() -> list[Any]:
    return [index for index, _ in _grid("get_block_bindings")]


def get_block_extent(dim: int = 0) -> Any:
    return _grid("get_block_extent")[_axis(dim)][1]


def get_block_extents() -> list[Any]:
    return [extent for _, extent in _grid("get_block_extents")]


def _warp_size(warp_size: Any) -> Any:
    return WARP if warp_size is None else warp_size


def get_lane_idx(warp_size: Any = None) -> Scalar:
    return Scalar(threads_for("get_lane_idx").variables[0]) % _warp_size(warp_size)


def get_warp_idx(warp_size: Any = None) -> Scalar:
    return Scalar(threads_for("get_warp_idx").variables[0]) // _warp_size(warp_size)


def umulhi(a: Any, b: Any) -> Scalar:
    """The high 32 bits of the product of two uint32s."""
    threads_for("umulhi")
    return Scalar(Call("mulhi", (convert(a, DType.U32), convert(b, DType.U32)), DType.U32))
