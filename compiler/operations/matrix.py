"""Matrix products."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from compiler.ir.nodes import Op, View
from compiler.operations.record import operation
from isa_spec.footprint import Use

if TYPE_CHECKING:
    from compiler.interpreter.core import CoreState

SELF_ORDERING_FRACTALS = 10
"""Multiplies into a smaller accumulator need a barrier between them."""


def _accumulator_use(op: Op, name: str) -> Use | None:
    return Use.WRITE if name == "c" and op.flag("init") else None


@operation("gemm", a=Use.READ, b=Use.READ, c=Use.UPDATE, narrow_use=_accumulator_use)
def GEMM(core: CoreState, op: Op) -> None:
    """`c = op(a) @ op(b)` if the bool expression `init` holds, else `c +=`. The last two axes are the matrix.

    In a launch, a and b are in L1 and c is in L0C; M and N come from c, and K from a. Outside one, all are
    in GM and leading axes are a batch, which b may lack.

    transpose_a, transpose_b: that operand is stored the other way round.
    fenced: it waits for earlier MTE2 and FIX work, and later such work waits for it.
    """
    _multiply(core, op)


@operation("mma", a=Use.READ, b=Use.READ, bias=Use.READ, c=Use.UPDATE, narrow_use=_accumulator_use)
def MMA(core: CoreState, op: Op) -> None:
    """L0A (M, K) times L0B (K, N) into L0C (M, N), with `init` as for `gemm`.

    bias: a row of BT, which `init` puts in every row of c in place of zeros.
    packed: each view lies at the start of its buffer as if that had just its extents, which may be run-time values.
        The copies that fill and empty those views must say so too. It changes no value.
    unit_flag: the mode of the mmad's unit flag, an integer expression. It only orders.
    """
    _multiply(core, op)


def _multiply(core: CoreState, op: Op) -> None:
    c = core.box(op["c"])
    m, n = (1, *c.extents)[-2:]
    k = (1, *core.box(op["a"]).extents)[-2 if op.flag("transpose_a") else -1]
    a = _matrices(core, op["a"], m, k, op.flag("transpose_a"))
    b = _matrices(core, op["b"], k, n, op.flag("transpose_b"))
    total = (a @ b).reshape(c.extents)
    if not ("init" in op.args and core.scalar(op["init"])):
        total += core.read(c).astype(np.float64)
    elif "bias" in op.args:
        total += core.read_flat(op["bias"], n)
    core.write(c, total.astype(np.float32 if c.buffer.dtype.is_float else np.int64))


def _matrices(core: CoreState, view: View, rows: int, cols: int, transposed: bool) -> np.ndarray:
    """An operand in float64, which holds every sum of products of 8-bit integers exactly."""
    box, stored = core.box(view), (cols, rows) if transposed else (rows, cols)
    batch = [extent for extent in box.extents[:-2] if extent != 1]
    values = core.read(replace(box, extents=(*box.extents[:-2], *stored)[-len(box.extents) :]))
    matrices = values.astype(np.float64).reshape(*batch, *stored)
    return matrices.swapaxes(-1, -2) if transposed else matrices
