"""Whole matrix products that round exactly as a chain of `mmad`s does."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product

import numpy as np

from backend_sim.kernels.code import FLOAT, Code, Value
from backend_sim.kernels.frame import DONE
from backend_sim.kernels.library import compile_function
from backend_sim.kernels.panels import PANEL, PANEL_STEP, multiply_panels
from isa_spec.formula import ceil_div

_DEPTH_BLOCK = 512
_COLUMN_BLOCK = 8
"""A block of right panels, of this many by `_DEPTH_BLOCK`, stays in the host's L2 cache."""
_SLAB = 16
"""Left panels in one native call. Threads share the calls, and Ctrl-C is seen between them."""
_WORTH_THREADS = 1 << 24


def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b` for stacks of float32 matrices whose shapes agree."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    left, right = (np.broadcast_to(each, batch + each.shape[-3:]) for each in (_panels(a.swapaxes(-1, -2)), _panels(b)))
    c = _aligned_zeros((*batch, left.shape[-3] * PANEL, right.shape[-3] * PANEL))
    compiled = _compiled()

    def multiply_slab(index: tuple[int, ...], first: int) -> None:
        rows, columns = left[index][first : first + _SLAB], right[index]
        addresses = (each.ctypes.data for each in (c[index][first * PANEL :], rows, columns))
        compiled((ctypes.c_int64 * 6)(*addresses, len(rows), len(columns), k))

    slabs = list(product(np.ndindex(batch), range(0, left.shape[-3], _SLAB)))
    if len(slabs) > 1 and m * n * k >= _WORTH_THREADS:
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(multiply_slab, *zip(*slabs, strict=True)))
    else:
        for slab in slabs:
            multiply_slab(*slab)
    return np.ascontiguousarray(c[..., :m, :n])


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Float32 zeros that start on a cache line."""
    size = 4 * int(np.prod(shape))
    raw = np.zeros(size + PANEL_STEP, np.uint8)
    start = -raw.ctypes.data % PANEL_STEP
    return raw[start : start + size].view(np.float32).reshape(shape)


def _panels(matrices: np.ndarray) -> np.ndarray:
    """(..., k, n) as (..., panels, k, 16), padded with zeros."""
    *batch, k, n = matrices.shape
    whole, rest = divmod(n, PANEL)
    panels = _aligned_zeros((*batch, ceil_div(n, PANEL), k, PANEL))
    panels[..., :whole, :, :] = matrices[..., : n - rest].reshape(*batch, k, whole, PANEL).swapaxes(-2, -3)
    if rest:
        panels[..., whole, :, :rest] = matrices[..., n - rest :]
    return panels


@cache
def _compiled() -> Callable[[object], int]:
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(compile_function("ordered_matmul", _write))


def _write(code: Code) -> None:
    c, left, right, row_panels, column_panels, k = map(code.argument, range(6))
    pitch = column_panels * PANEL_STEP
    with (
        code.loop(k, step=_DEPTH_BLOCK) as done,
        code.loop(column_panels, step=_COLUMN_BLOCK) as first_column,
        code.loop(row_panels) as row,
        code.loop((first_column + _COLUMN_BLOCK).minimum(column_panels), start=first_column) as column,
    ):

        def address(line: Value) -> Value:
            return c + (row * PANEL + line) * pitch + column * PANEL_STEP

        multiply_panels(
            code,
            left + (row * k + done) * PANEL_STEP,
            right + (column * k + done) * PANEL_STEP,
            (k - done).minimum(_DEPTH_BLOCK),
            PANEL,
            start=lambda line: code.load(address(line), FLOAT, PANEL),
            finish=lambda line, sums: code.store(address(line), sums),
        )
    code.leave(DONE)
