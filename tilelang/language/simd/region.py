"""`T.SimdVF`: a region of register code."""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from compiler.errors import CompileError
from compiler.operations.registers import SIMD_REGION
from tilelang.language.builder import Nest, current, require_launch
from tilelang.language.constructs import Frame
from tilelang.language.scalars import static_int

_IS_OPEN = ContextVar("in_simd_region", default=False)


def SimdVF(latency: Any = 0) -> Frame:
    """Run the body as register code, on the 950. It holds `T.Parallel` loops, tile statements or `T.simd` operations.

    To the rest of the core it is work on pipe V. `latency` has no effect.
    """
    require_launch("T.SimdVF")
    builder = current()
    if static_int(latency, "latency") < 0:
        raise CompileError("latency must not be negative")
    if _IS_OPEN.get() or not {Nest.FUNCTION, Nest.LAUNCH, Nest.SCOPE, *_CONTROL}.issuperset(builder.nesting):
        raise CompileError("T.SimdVF cannot be inside another, a T.SimtVF or a T.Parallel")

    def steps(names: Sequence[str]) -> Iterator[None]:
        outer, token = set(builder.variables), _IS_OPEN.set(True)
        try:
            with builder.block(Nest.SCOPE) as body:
                yield None
        finally:
            _IS_OPEN.reset(token)
        from compiler.registers.written import with_calls  # slow to import, and most kernels never need it

        builder.emit(SIMD_REGION(opens=True), *with_calls(tuple(body), outer, builder.variable), SIMD_REGION())

    return Frame(steps)


_CONTROL = (Nest.BRANCH, Nest.ARMS, Nest.LOOP, Nest.LOOP_NEST)


def require_region(name: str) -> None:
    if not _IS_OPEN.get() or Nest.PARALLEL in current().nesting:
        raise CompileError(f"T.simd.{name} can be used only inside T.SimdVF, and outside T.Parallel")
