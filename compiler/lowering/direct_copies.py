"""The 950's copies between the cores of a block: L0C to UB, and UB to L1."""

from compiler.analysis.regions import element_offset
from compiler.ir.build import ZERO
from compiler.ir.nodes import Address, Expr, Op, View
from compiler.lowering.builder import Builder
from compiler.lowering.fractals import fractal_address, matrix_extents, with_corner
from isa_spec.instructions.direct import VECTOR_CORES
from isa_spec.machine import BLOCK

_MOST_ROWS = 4095


def _in_ub(tile: View, rows_down: Expr = ZERO) -> Address:
    buffer = tile.buffer
    return Address(buffer, (element_offset(buffer, tile.origin) + rows_down * buffer.matrix[1]) * buffer.dtype.size)


def send_l0c(b: Builder, op: Op) -> None:
    src, dst, receiver = op["src"], op["dst"], op["receiver"]
    rows, cols = matrix_extents(src)
    name, targets = ("fixpipe_ub", 1) if receiver in VECTOR_CORES else ("fixpipe_dual", 2)
    b.instr(
        f"{name}.{src.buffer.dtype}.{dst.buffer.dtype}.{receiver}",
        *[_in_ub(dst)] * targets,
        fractal_address(b, src.buffer, src.origin),
        m=rows,
        n=cols,
        src_stride=rows if op.flag("packed") else src.buffer.matrix[0],
        dst_pitch=dst.buffer.matrix[1],
        relu=int(op.flag("relu")),
        unit_flag=op.args.get("unit_flag", ZERO),
    )


def send_ub(b: Builder, op: Op) -> None:
    src, dst = op["src"], op["dst"]
    (rows, cols), size = matrix_extents(src), src.buffer.dtype.size
    for row, height in b.chunks(rows, _MOST_ROWS):
        for block, blocks in b.chunks(cols * size // BLOCK, _MOST_ROWS):
            start = _in_ub(src, row)
            b.instr(
                "copy_ub_l1",
                fractal_address(b, dst.buffer, with_corner(dst.origin, row, block * (BLOCK // size))),
                Address(src.buffer, start.offset + block * BLOCK),
                rows=height,
                blocks=blocks,
                src_pitch=src.buffer.matrix[1] * size // BLOCK,
                col_stride=dst.buffer.matrix[0],
            )
