"""Matrix products."""

from typing import Any

from compiler.ir.nodes import Op
from compiler.operations.record import operation
from isa_spec.footprint import Use


def _accumulator_use(op: Op, name: str) -> Use | None:
    return Use.WRITE if name == "c" and op.flag("init") else None


@operation("gemm", a=Use.READ, b=Use.READ, c=Use.UPDATE, narrow_use=_accumulator_use)
def GEMM(core: Any, op: Op) -> None:
    """`c = op(a) @ op(b)` if the bool expression `init` holds, else `c +=`. The last two axes are the matrix.

    In a launch, a and b are in L1 and c is in L0C; M and N come from c, and K from a. Outside one, all are
    in GM and leading axes are a batch, which b may lack.

    transpose_a, transpose_b: that operand is stored the other way round.
    fenced: it waits for earlier MTE2 and FIX work, and later such work waits for it.
    """


@operation("mma", a=Use.READ, b=Use.READ, c=Use.UPDATE, narrow_use=_accumulator_use)
def MMA(core: Any, op: Op) -> None:
    """L0A (M, K) times L0B (K, N) into L0C (M, N), with `init` as for `gemm`."""
