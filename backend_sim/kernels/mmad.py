"""The kernel of `mmad`: unpack the fractals into panels, and multiply those into L0C."""

from collections.abc import Callable

from backend_sim.kernels.code import FLOAT, INT32, Value
from backend_sim.kernels.elements import decode, load_bits, split, transpose
from backend_sim.kernels.frame import Frame, kernel
from backend_sim.kernels.panels import PANEL, PANEL_STEP, multiply_panels
from backend_sim.kernels.transfers import load_fractal
from isa_spec.formula import ceil_div
from isa_spec.instructions.cube import accumulator_of
from isa_spec.machine import BLOCK, FRACTAL, Arch

_EXACT_DEPTH = 1024
"""A float32 holds the sum of this many int8 products exactly."""
_ROW_BYTES = 4 * PANEL


@kernel("mmad")
def mmad(frame: Frame) -> None:
    multiply(frame)


def multiply(frame: Frame, start: Callable[[], None] = lambda: None) -> None:
    """`start` may write to c, once the kernel can no longer decline."""
    code, o = frame.code, frame.o
    c0 = BLOCK // o.dtype.size
    row_panels, column_panels, fractals = ceil_div(o.m, PANEL), ceil_div(o.n, PANEL), ceil_div(o.k, c0)
    panel_bytes = fractals * c0 * PANEL_STEP
    right = frame.scratch((1 + row_panels) * panel_bytes)
    left = right + panel_bytes
    start()

    lone_row = code.local(FRACTAL)
    code.clear(lone_row, FRACTAL)
    with code.loop(row_panels) as row, code.loop(fractals) as deep:
        with code.when(o.m.eq(1)):
            code.copy(lone_row, frame.address("a") + deep * BLOCK, BLOCK)
        index = row * fractals + deep if o.arch is Arch.A2 else deep * row_panels + row
        fractal = o.m.eq(1).choose(lone_row, frame.address("a") + index * FRACTAL)
        _unpack(frame, left + row * panel_bytes + deep * c0 * PANEL_STEP, fractal)

    with code.loop(column_panels) as column:
        with code.loop(fractals) as deep:
            fractal = frame.address("b") + (deep * column_panels + column) * FRACTAL
            _unpack(frame, right + deep * c0 * PANEL_STEP, fractal)
        with code.loop(row_panels) as row:
            tile = frame.address("c") + (column * row_panels + row) * PANEL * _ROW_BYTES
            rows, columns = (o.m - row * PANEL).minimum(PANEL), o.n - column * PANEL
            _accumulate(frame, tile, left + row * panel_bytes, right, rows, columns)


def _unpack(frame: Frame, panel: Value, fractal: Value) -> None:
    turned = transpose(load_fractal(frame.code, fractal, frame.o.dtype), PANEL)
    for k, bits in enumerate(step for vector in turned for step in split(vector, PANEL)):
        frame.code.store(panel + k * PANEL_STEP, decode(bits, frame.o.dtype).to(FLOAT))


def _accumulate(frame: Frame, tile: Value, left: Value, right: Value, rows: Value, columns: Value) -> None:
    """Add the product of two panels to the leading `rows` and `columns` of one L0C fractal."""
    code, o = frame.code, frame.o
    accumulator = accumulator_of(o.dtype)
    wanted = code.constant(range(PANEL), INT32) < columns.to(INT32)

    def old(row: Value) -> Value:
        return decode(load_bits(code, tile + row * _ROW_BYTES, accumulator, PANEL), accumulator)

    def store(row: Value, sums: Value) -> None:
        with code.when(row < rows, likely=True):
            code.store(tile + row * _ROW_BYTES, wanted.choose(sums, old(row)))

    with code.when(o.init.ne(0)), code.loop(rows) as row:
        code.store(tile + row * _ROW_BYTES, wanted.choose(0, old(row)))
    if accumulator.is_float:
        multiply_panels(code, left, right, o.k, rows, old, store)
        return
    zeros = code.constant(0, FLOAT).splat(PANEL)
    with code.loop(o.k, step=_EXACT_DEPTH) as done:
        multiply_panels(
            code,
            left + done * PANEL_STEP,
            right + done * PANEL_STEP,
            (o.k - done).minimum(_EXACT_DEPTH),
            rows,
            start=lambda row: zeros,
            finish=lambda row, sums: store(row, old(row) + sums.to(INT32)),
        )
