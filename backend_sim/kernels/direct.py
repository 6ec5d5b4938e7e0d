"""Kernels of the 950's paths between the cores of a block."""

from backend_sim.kernels.code import Value
from backend_sim.kernels.elements import decode, encode, load_bits
from backend_sim.kernels.frame import Frame, kernel
from backend_sim.kernels.transfers import copy_runs
from isa_spec.formula import Number
from isa_spec.instructions.direct import dual_share
from isa_spec.machine import FRACTAL_ROWS

kernel("copy_ub_l1")(copy_runs)


def _write_rows(
    frame: Frame, operand: str, start: Value, columns: Number, skipped: Number = 0, step: int = FRACTAL_ROWS
) -> None:
    """Fill a footprint in UB from the L0C matrix at `start`, less its first `skipped` columns."""
    code, o = frame.code, frame.o
    ((rows, pitch),), ((_, column_stride),) = frame.strided(operand).loops, frame.strided("src").loops
    with code.loop(rows) as row:
        dst, src = frame.address(operand) + row * pitch, start + row * (FRACTAL_ROWS * o.dtype.size)

        def write(column: Value, lanes: int) -> None:
            at = column + skipped
            address = src + at // FRACTAL_ROWS * column_stride + at % FRACTAL_ROWS * o.dtype.size
            values = decode(load_bits(code, address, o.dtype, lanes), o.dtype)
            code.store(dst + column * o.to.size, encode(o.relu.choose(values.maximum(0), values), o.to))

        code.in_chunks(columns, step, write)


@kernel("fixpipe_ub")
def fixpipe_ub(frame: Frame) -> None:
    _write_rows(frame, "dst", frame.address("src"), frame.o.n)


@kernel("fixpipe_dual")
def fixpipe_dual(frame: Frame) -> None:
    (rows, columns), start = dual_share(frame.o), frame.address("src")
    _write_rows(frame, "v0", start, columns)
    if frame.o.axis == "rows":
        _write_rows(frame, "v1", start + rows * (FRACTAL_ROWS * frame.o.dtype.size), columns)
        return
    with frame.code.when((columns % FRACTAL_ROWS).eq(0)):
        _write_rows(frame, "v1", start, columns, columns)
    with frame.code.when((columns % FRACTAL_ROWS).ne(0)):  # a vector would straddle two fractals
        _write_rows(frame, "v1", start, columns, columns, step=1)
