"""The copies of the cube core: GM to L1, L1 to L0, and L0C to GM."""

from collections.abc import Iterator

from compiler.ir.arithmetic import any_of, ceil_div, product
from compiler.ir.build import FALSE, ONE, TRUE, ZERO, constant, expr, swapped_if
from compiler.ir.nodes import Address, Expr, If, Layout, Op, View
from compiler.lowering.builder import Builder
from compiler.lowering.fractals import block_elements, corner, fractal_address, matrix_extents, with_corner
from compiler.lowering.transfer import Matrix, Transfer, stepped
from isa_spec.machine import BLOCK, FRACTAL, FRACTAL_ROWS, Memory

_ND2NZ_ROWS, _FIXPIPE_ROWS, _FIXPIPE_COLS, _LOAD_FRACTALS = 16384, 8192, 4080, 255
ND2NZ_PITCH = 65535
"""Rows that lie more elements apart need an instruction each."""


def _row_runs(b: Builder, transfer: Transfer, most_rows: int, most_pitch: int) -> Iterator[tuple[Matrix, Expr]]:
    """Runs of rows that one descriptor can hold. Where it cannot hold the pitch, each row is its own."""
    tile = transfer.tile
    for axis in transfer.axes:
        if (
            constant(axis.extent) is not None
            and b.greatest(axis.extent * axis.tile_step) > tile.buffer.dims[axis.tile_axis]
        ):
            raise b.error(f"the GM region is larger than {tile.buffer.name}, whose shape is {tile.buffer.dims}")
    if not transfer.gm.buffer.temporary:
        empty = any_of(b.compare("eq", axis.extent, 0) for axis in transfer.axes[-2:])
        b.differs_on_a_card(
            empty, tile.buffer, f"this tile lies outside {transfer.gm.buffer.name}, but a card moves all of it"
        )
    for matrix in transfer.matrices():
        rows = matrix.rows
        adjacent = rows.tile_axis == len(tile.origin) - 2 and rows.tile_step == 1
        fits = b.compare("le", rows.gm_stride, most_pitch) if adjacent else FALSE
        for condition, step in ((fits, most_rows), (b.compare("eq", fits, 0), 1)):
            if condition != FALSE:
                with b.when(condition):
                    for row, height in b.chunks(rows.extent, step):
                        yield stepped(matrix, rows, row), height


def load_l1(b: Builder, op: Op) -> None:
    tile: View = op["dst"]
    buffer = tile.buffer
    if buffer.dtype.bits < 8:
        raise b.error("int4 cannot be loaded into L1", "convert it to float16 in UB first")
    transfer = Transfer(b, op["src"], tile)
    short = _is_short(b, transfer) if "pad" in op.args else FALSE
    if short in (TRUE, FALSE):
        return _load_rows(b, op, transfer, short == TRUE)
    branches = []
    for zeroes in (True, False):  # apart, so that a full load does not wait at the barriers that a short one needs
        with b.nested(b.ranges) as body:
            _load_rows(b, op, transfer, zeroes)
        branches.append(tuple(body))
    b.emit(If(short, *branches))


def _load_rows(b: Builder, op: Op, transfer: Transfer, zeroes: bool) -> None:
    buffer = transfer.tile.buffer
    if zeroes:
        _zero(b, transfer.tile)
    for matrix, height in _row_runs(b, transfer, _ND2NZ_ROWS, ND2NZ_PITCH):
        for col, cols in b.chunks(matrix.cols, ND2NZ_PITCH // BLOCK * BLOCK):
            dst = fractal_address(b, buffer, with_corner(matrix.origin, 0, col))
            pitch = ZERO if height == ONE else matrix.rows.gm_stride
            src = transfer.gm_address(matrix.gm_offset + col)
            b.instr(
                f"nd2nz.{buffer.dtype}",
                dst,
                src,
                rows=height,
                cols=cols,
                src_pitch=pitch,
                col_stride=buffer.matrix[0],
                l2_bypass=int(op.flag("l2_bypass")),
            )


def _padded_extents(tile: View) -> tuple[Expr, ...]:
    """So that a ragged K adds nothing to a product: the whole tile from its origin, elsewhere just the view."""
    whole = corner(tile.origin) == (ZERO, ZERO)
    return tuple(map(expr, (1, *tile.buffer.dims)[-2:])) if whole else matrix_extents(tile)


def _is_short(b: Builder, transfer: Transfer) -> Expr:
    tile = transfer.tile
    short = b.compare("lt", transfer.moved, product([*tile.extents[:-2], *_padded_extents(tile)]))
    if short != FALSE and any(start != ZERO for start in tile.origin):
        ragged, name = b.compare("lt", transfer.moved, product(tile.extents)), tile.buffer.name
        b.differs_on_a_card(ragged, tile.buffer, f"a card keeps stale data in the rest of this slice of {name}")
    return short


def _zero(b: Builder, tile: View) -> None:
    buffer, (rows, cols) = tile.buffer, _padded_extents(tile)
    b.instr("barrier.mte2")
    for slot in b.loops(tile.extents[:-2]):
        origin = (*(start + index for start, index in zip(tile.origin, slot, strict=False)), *corner(tile.origin))
        for col, bursts in b.chunks(ceil_div(cols, block_elements(buffer)), 4095):
            dst = fractal_address(b, buffer, with_corner(origin, 0, col * block_elements(buffer)))
            height = b.maximum(rows, 0)
            b.instr("clear_l1", dst, bursts=bursts, blocks=height, dst_gap=buffer.matrix[0] - height)
    b.instr("barrier.mte2")


def store_l0c(b: Builder, op: Op) -> None:
    buffer, to = op["src"].buffer, op["dst"].buffer.dtype
    transfer = Transfer(b, op["dst"], op["src"])
    row_steps = [(axis.tile_axis, axis.tile_step) for axis in transfer.axes[:-1]]
    if "unit_flag" in op.args and row_steps not in ([], [(len(buffer.shape) - 2, 1)]):
        raise b.error(f"a copy with the unit flag must move one matrix of {buffer.name} to one matrix in GM")
    rows = op.args.get("packed_rows", matrix_extents(op["src"])[0])
    stride = ceil_div(rows, FRACTAL_ROWS) * FRACTAL_ROWS if op.flag("packed") else expr(buffer.matrix[0])
    for matrix, height in _row_runs(b, transfer, _FIXPIPE_ROWS, 1 << 62):
        for col, cols in b.chunks(matrix.cols, _FIXPIPE_COLS):
            b.instr(
                f"fixpipe.{buffer.dtype}.{to}",
                transfer.gm_address(matrix.gm_offset + col),
                fractal_address(b, buffer, with_corner(matrix.origin, 0, col)),
                m=height,
                n=cols,
                src_stride=stride,
                dst_pitch=matrix.rows.gm_stride,
                relu=int(op.flag("relu")),
                unit_flag=op.args.get("unit_flag", ZERO),
                l2_bypass=int(op.flag("l2_bypass")),
            )


def load_l0(b: Builder, op: Op) -> None:
    """Both L0 buffers hold fractals of 16 values of x (m or n) by a block of k; only their order differs."""
    src, dst = op["src"], op["dst"]
    if any(extent != ONE for extent in dst.extents[:-2]):
        raise b.error(f"a copy into {dst.buffer.name} fills one matrix; index its leading axes")
    into_b = dst.buffer.memory is Memory.L0B
    x, k = swapped_if(into_b, *(matrix_extents(dst) if op.flag("packed") else _within_source(b, op)))
    c0 = block_elements(dst.buffer)
    x_count, k_count = ceil_div(x, FRACTAL_ROWS), ceil_div(k, c0)
    stored_x, stored_k = swapped_if(into_b, *dst.buffer.matrix)
    stored = (x_count, k_count) if op.flag("packed") else (expr(stored_x // FRACTAL_ROWS), expr(stored_k // c0))
    steps = (stored[1], ONE) if dst.buffer.layout is Layout.ZZ else (ONE, stored[0])
    load = _FractalLoad(b, fractal_address(b, dst.buffer, dst.origin, True), fractal_address(b, src.buffer, src.origin))
    column = src.buffer.matrix[0] // FRACTAL_ROWS
    if op.flag("transpose") != into_b:
        load.transposed(x, k, column, *steps)
    elif op.flag("whole_tile") and k_count == steps[0]:
        b.instr(
            "load3d", load.dst, load.src, fractal_rows=x_count, fractal_cols=k_count, col_stride=src.buffer.matrix[0]
        )
    else:
        load.grid("load2d", (x_count, 1, steps[0]), (k_count, column, steps[1]))


def _within_source(b: Builder, op: Op) -> tuple[Expr, Expr]:
    """An L0 tile may be larger than its source. What lies beyond that is undefined, so it need not move."""
    src, transposed = op["src"], op.flag("transpose")
    wanted = swapped_if(transposed, *matrix_extents(op["dst"]))
    rows, cols = (
        extent if constant(start) is None else b.minimum(extent, b.maximum(size - start, 1))
        for extent, start, size in zip(wanted, corner(src.origin), src.buffer.matrix, strict=True)
    )
    return swapped_if(transposed, rows, cols)


Run = tuple[Expr, int, Expr]
"""A count, and the steps in fractals through the source and the destination."""


class _FractalLoad:
    def __init__(self, b: Builder, dst: Address, src: Address) -> None:
        self.b, self.dst, self.src = b, dst, src

    def grid(self, name: str, one: Run, other: Run, src: Expr = ZERO, dst: Expr = ZERO, **fields: Expr | int) -> None:
        """One instruction for each step along the shorter run, or a single one if the runs continue each other."""
        b = self.b
        for inner, outer in ((one, other), (other, one)):
            count = constant(inner[0])
            if count and outer[1:] == (count * inner[1], inner[2] * count):
                one, other = (inner[0] * outer[0], *inner[1:]), (ONE, 1, ONE)
                break
        outer, inner = sorted((one, other), key=lambda run: b.greatest(run[0]))
        for line in self._lines(outer[0]):
            for start, length in b.chunks(inner[0], _LOAD_FRACTALS):
                addresses = (
                    Address(base.buffer, base.offset + (first + line * outer[side] + start * inner[side]) * FRACTAL)
                    for base, first, side in ((self.dst, dst, 2), (self.src, src, 1))
                )
                if name == "load2d":
                    b.instr(name, *addresses, fractals=length, src_stride=inner[1], dst_gap=inner[2] - 1)
                else:
                    b.instr(name, *addresses, squares=length, src_stride=inner[1], dst_stride=inner[2], **fields)

    def _lines(self, count: Expr) -> Iterator[Expr]:
        if constant(count) is None:
            with self.b.loop(count, "line") as line:
                yield line
        else:
            yield from (line for line, _ in self.b.chunks(count, 1, unroll=8))

    def transposed(self, x: Expr, k: Expr, column: int, x_step: Expr, k_step: Expr) -> None:
        """From a source stored (k, x), by squares. An 8- or 32-bit square is two fractals on each side."""
        dtype = self.src.buffer.dtype
        name = f"load2d_transpose.{dtype.raw}"
        if dtype.size == 2:
            return self.grid(name, (ceil_div(x, 16), column, x_step), (ceil_div(k, 16), 1, k_step))
        pairs: dict[str, Expr | int]
        if dtype.size == 1:  # the source's pair runs along k, and the destination's along x
            half, x_steps, k_steps, pairs = 16, (column, 2 * x_step), (2, k_step), {"src_pair": 1, "dst_pair": x_step}
        else:
            half, x_steps, k_steps, pairs = (
                8,
                (2 * column, x_step),
                (1, 2 * k_step),
                {"src_pair": column, "dst_pair": k_step},
            )
        for x_first, x_squares, x_parts in _squares(ceil_div(x, half)):
            for k_first, k_squares, k_parts in _squares(ceil_div(k, half)):
                parts = (k_parts, x_parts) if dtype.size == 1 else (x_parts, k_parts)
                src, dst = (x_first * x_steps[side] + k_first * k_steps[side] for side in (0, 1))
                fields = {**pairs, "src_parts": parts[0], "dst_parts": parts[1]}
                self.grid(name, (x_squares, *x_steps), (k_squares, *k_steps), src, dst, **fields)


def _squares(halves: Expr) -> list[tuple[Expr, Expr, int]]:
    """The whole squares along an axis, then the half one: the first, how many, and their fractals."""
    return [run for run in ((ZERO, halves // 2, 2), (halves // 2, halves % 2, 1)) if run[1] != ZERO]
