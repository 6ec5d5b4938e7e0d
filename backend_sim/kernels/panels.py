"""The micro-kernel of every matrix product.

A panel holds 16 rows of the left matrix, or 16 columns of the right, as float32: for each k in turn, 16 values.
Each result has one accumulator that takes its products in order of k, so the host's vector width changes nothing.
Products of 16-bit and narrower inputs are exact; those of float32 are fused with the addition where the host can.
"""

from collections.abc import Callable

from backend_sim.kernels.code import FLOAT, Code, Value, Variable
from backend_sim.native import host_features

PANEL = 16
PANEL_STEP = 4 * PANEL
"""Bytes for one value of k."""


def _rows_in_registers() -> int:
    """Rows of 16 accumulators: they fill half of the vector registers, with AVX-512, AVX2 and NEON alike."""
    return PANEL if "avx512f" in host_features() else 4


def multiply_panels(
    code: Code,
    left: Value,
    right: Value,
    depth: Value,
    rows: Value | int,
    start: Callable[[Value], Value],
    finish: Callable[[Value, Value], None],
) -> None:
    """For at least the first `rows` rows, add `depth` products to `start(row)`, and call `finish(row, sums)`."""
    height = _rows_in_registers()
    with code.loop(rows, step=height) as top:
        sums = [Variable(start(top + row)) for row in range(height)]
        with code.loop(depth * PANEL_STEP, step=PANEL_STEP) as offset:
            columns, factors = code.load(right + offset, FLOAT, PANEL), left + 4 * top + offset
            for row, total in enumerate(sums):
                total.set(columns.intrinsic("fmuladd", code.load(factors + 4 * row, FLOAT), total.get()))
        for row, total in enumerate(sums):
            finish(top + row, total.get())
