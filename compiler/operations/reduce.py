"""Reductions."""

from typing import Any

from compiler.ir.nodes import Op
from compiler.operations.record import operation
from isa_spec.footprint import Use


def _result_use(op: Op, name: str) -> Use | None:
    return Use.WRITE if name == "dst" and not op.flag("accumulate") else None


@operation("reduce", src=Use.READ, dst=Use.UPDATE, narrow_use=_result_use)
def REDUCE(core: Any, op: Op) -> None:
    """Reduce `src` along its axis number `axis` by `how`: "add", "max" or "min", in any order.

    The results are the first elements of `dst`, flat, and the rest of `dst` is undefined. Both have one
    type, and are in UB or, outside a launch, in GM.

    accumulate: combine the results with what `dst` held.
    """
