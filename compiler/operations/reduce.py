"""Reductions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from compiler.ir.build import const
from compiler.ir.nodes import Const, Op
from compiler.operations.record import operation
from isa_spec.dtypes import DType
from isa_spec.footprint import Use

if TYPE_CHECKING:
    from compiler.interpreter.core import CoreState


def identity_of(how: str, dtype: DType) -> Const:
    """The result of reducing nothing."""
    low, high = (float("-inf"), float("inf")) if dtype.is_float else dtype.int_range
    return const({"add": 0, "max": low, "min": high}[how], dtype)


def _result_use(op: Op, name: str) -> Use | None:
    return Use.WRITE if name == "dst" and not op.flag("accumulate") else None


@operation("reduce", src=Use.READ, dst=Use.UPDATE, narrow_use=_result_use)
def REDUCE(core: CoreState, op: Op) -> None:
    """Reduce `src` along its axis number `axis` by `how`: "add", "max" or "min", in any order.

    The results are the first elements of `dst`, flat, and the rest of `dst` is undefined. Both have one
    type, and are in UB or, outside a launch, in GM.

    accumulate: combine the results with what `dst` held.
    roomy: the axis is not empty, and UB has room for the scratch of the quickest route. It changes no value.
    interleaved: other work will fill its waits, so its route may have more levels. It changes only the order.
    """
    dtype = op["dst"].buffer.dtype
    least, greatest = (-np.inf, np.inf) if dtype.is_float else dtype.int_range
    combine: np.ufunc
    combine, identity = {"add": (np.add, 0), "max": (np.maximum, least), "min": (np.minimum, greatest)}[op["how"]]
    exact = np.float64 if dtype.is_float else dtype.numpy
    values = core.read(op["src"]).astype(exact)
    results = np.ravel(combine.reduce(values, core.scalar(op["axis"]), exact, initial=identity))
    if op.flag("accumulate"):
        results = combine(results, core.read_flat(op["dst"], results.size).astype(exact))
    core.spoil(op["dst"])
    core.write_flat(op["dst"], results)
