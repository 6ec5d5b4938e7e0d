"""`mma`. An mmad takes packed fractals, so a slice that is not packed is multiplied band by band."""

from compiler.ir.arithmetic import all_of
from compiler.ir.build import FALSE, ONE, ZERO, call, constant
from compiler.ir.nodes import Expr, Layout, Op
from compiler.lowering.builder import Builder, lowers
from compiler.lowering.convolution import address_of
from compiler.lowering.fractals import block_elements, corner, fractal_address, matrix_extents, with_corner
from compiler.operations.matrix import MMA
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.machine import FRACTAL_ROWS
from isa_spec.unit_flag import WAIT

_LONGEST = 4064  # whole fractals, within the 4095 of a field


@lowers(MMA)
def lower_mma(b: Builder, op: Op) -> None:
    left, right, result, bias = op["a"], op["b"], op["c"], op.args.get("bias")
    (m, n), k, c0 = matrix_extents(result), matrix_extents(left)[1], block_elements(left.buffer)

    def packed(extent: Expr, step: int, stored: int, unit: int) -> bool:
        known = constant(extent)
        return op.flag("packed") or (known is not None and known <= step and round_up(known, unit) == stored)

    mode = op.args.get("unit_flag", ZERO)
    waiting = b.minimum(mode, WAIT)  # only the last band of k may flip the bits
    by_rows = left.buffer.layout is Layout.ZZ
    m_step = _LONGEST if not by_rows or packed(k, _LONGEST, left.buffer.matrix[1], c0) else FRACTAL_ROWS
    n_step = _LONGEST if packed(m, m_step, result.buffer.matrix[0], FRACTAL_ROWS) else FRACTAL_ROWS
    deep = packed(n, n_step, right.buffer.matrix[1], FRACTAL_ROWS)
    k_step = _LONGEST if deep and (by_rows or packed(m, m_step, left.buffer.matrix[0], FRACTAL_ROWS)) else c0
    if by_rows and b.greatest(k) > k_step:  # bands of k would unpack A, and then bands of m unpack C
        m_step = n_step = FRACTAL_ROWS
    for row, rows in b.chunks(m, m_step):
        if rows == ONE or constant(rows) is None:  # one row would select the matrix-vector mode
            last = corner(result.origin)[0] + m == (ONE, *result.buffer.shape)[-2]
            message = f"a multiply into {result.buffer.name} needs two rows or more, unless they are its last"
            if not last and not op.flag("packed"):
                b.require(b.compare("ne", rows, 1), "out_of_bounds", message)
            rows = b.minimum(rows * 2, b.maximum(rows, 2))
        for col, cols in b.chunks(n, n_step):
            for depth, length in b.chunks(k, k_step):
                is_last = b.compare("ge", depth + length, k)
                b.instr(
                    f"{'mmad_bias' if bias else 'mmad'}.{left.buffer.dtype}",
                    fractal_address(b, result.buffer, with_corner(result.origin, row, col), True),
                    fractal_address(b, left.buffer, with_corner(left.origin, row, depth), True),
                    fractal_address(b, right.buffer, with_corner(right.origin, depth, col), True),
                    *([address_of(bias, col)] if bias else []),
                    m=rows,
                    n=cols,
                    k=length,
                    init=all_of([op.args.get("init", FALSE), b.compare("eq", depth, 0)]),
                    unit_flag=mode if waiting == mode else call("select", is_last, mode, waiting, dtype=DType.I64),
                )
