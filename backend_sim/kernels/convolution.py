"""Kernels of the img2col load, and of the fixpipes that scale or write zN."""

from backend_sim.kernels.code import FLOAT, INT32, Value, Variable, integer
from backend_sim.kernels.elements import convert, decode, encode, load_bits
from backend_sim.kernels.frame import Frame, kernel
from backend_sim.kernels.mmad import multiply
from backend_sim.kernels.transfers import copy_runs
from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div
from isa_spec.instructions.fixpipe import ROUTES, SCALE_BITS, Route
from isa_spec.machine import ACCUMULATOR_ROW, BLOCK, FRACTAL, FRACTAL_ROWS, Arch, Memory
from isa_spec.numerics import Rounding, wrap
from isa_spec.record import Operands

kernel("copy_gm_l1")(copy_runs)


def _divide(a: Value, b: Value) -> tuple[Value, Value]:
    quotient = Value(a.code, a.code.builder.udiv(a.ir, b.ir))
    return quotient, a - quotient * b


@kernel("img2col")
def img2col(frame: Frame) -> None:
    code, o = frame.code, frame.o
    reach = (o.filter_w - 1) * o.dilation_w + 1
    out_width = _divide((o.width + o.pad_left + o.pad_right - reach).maximum(0), o.stride_w)[0] + 1
    filler = code.local(BLOCK)
    code.store(filler, o.pad_bits.to(integer(o.dtype.bits)).splat(BLOCK // o.dtype.size))
    fractal_rows, start = ceil_div(o.m, FRACTAL_ROWS), _divide(o.m_start, out_width)
    row, column = map(Variable, start)
    with code.loop(o.k_blocks) as k:
        plane, tap = _divide(o.k_start + k, o.filter_h * o.filter_w)
        i, j = _divide(tap, o.filter_w)
        row.set(start[0])
        column.set(start[1])
        with code.loop(fractal_rows * FRACTAL_ROWS) as m:
            y = row.get() * o.stride_h - o.pad_top + i * o.dilation_h
            x = column.get() * o.stride_w - o.pad_left + j * o.dilation_w
            inside = (y >= 0) & (y < o.height) & (x >= 0) & (x < o.width) & (plane < o.planes) & (m < o.m)
            pixel = frame.address("src") + (plane * o.col_stride + y * o.width + x) * BLOCK
            band = m // FRACTAL_ROWS
            fractal = band * o.k_blocks + k if o.arch is Arch.A2 else k * fractal_rows + band
            target = frame.address("dst") + fractal * FRACTAL + m % FRACTAL_ROWS * BLOCK
            code.copy(target, inside.choose(pixel, filler), BLOCK)
            ends_row = (column.get() + 1).eq(out_width)
            row.set(ends_row.choose(row.get() + 1, row.get()))
            column.set(ends_row.choose(0, column.get() + 1))


@kernel("mmad_bias")
def mmad_bias(frame: Frame) -> None:
    code, o = frame.code, frame.o
    column_stride = ceil_div(o.m, FRACTAL_ROWS) * FRACTAL_ROWS * ACCUMULATOR_ROW

    def start() -> None:
        with code.when(o.init.ne(0)), code.loop(ceil_div(o.n, FRACTAL_ROWS)) as column, code.loop(o.m) as row:
            size = (o.n - column * FRACTAL_ROWS).minimum(FRACTAL_ROWS) * 4
            target = frame.address("c") + column * column_stride + row * ACCUMULATOR_ROW
            code.copy(target, frame.address("bias") + column * ACCUMULATOR_ROW, size)

    frame.o = Operands(**{**vars(o), "init": code.constant(0)})
    multiply(frame, start)


def _fixpipe(frame: Frame, route: Route) -> None:
    code, o = frame.code, frame.o
    if route.memory is Memory.GM:
        frame.decline_if(o.atomic.ne(0))
    ((_, step),), ((_, column_stride),) = frame.strided("dst").loops, frame.strided("src").loops
    c0 = BLOCK // o.to.size
    with code.loop(o.m) as row:

        def write(column: Value, lanes: int) -> None:
            source = column // FRACTAL_ROWS * column_stride + row * ACCUMULATOR_ROW + column % FRACTAL_ROWS * 4
            values = decode(load_bits(code, frame.address("src") + source, o.dtype, lanes), o.dtype)
            if route.is_scaled:
                bits = code.load(frame.address("scales") + column * 4, INT32, lanes) & wrap(SCALE_BITS, DType.I32)
                values = values.to(FLOAT) * bits.view(FLOAT)
            values = o.relu.choose(values.maximum(0), values)
            if o.to is DType.I8:
                values = convert(values, DType.F32, o.to, Rounding.RINT)
            place = column // c0 * step + row * BLOCK if route.is_zn else row * step + column // c0 * BLOCK
            code.store(frame.address("dst") + place + column % c0 * o.to.size, encode(values, o.to))

        code.in_chunks(route.columns(o), min(c0, FRACTAL_ROWS), write)


for _mnemonic, _route in ROUTES.items():
    kernel(_mnemonic)(lambda frame, route=_route: _fixpipe(frame, route))  # type: ignore[misc]
