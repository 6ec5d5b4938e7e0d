"""Copies between GM and UB. UB rows that do not lie on whole blocks go through aligned scratch."""

import math
from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.regions import element_offset, share_bytes
from compiler.ir.arithmetic import ceil_div, divides, product
from compiler.ir.build import FALSE, ONE, TRUE, ZERO, call, constant, expr, view
from compiler.ir.nodes import Address, Buffer, Expr, Lanes, Map, Op, View
from compiler.ir.traverse import buffers_in
from compiler.lowering.builder import Builder
from compiler.lowering.lanes import compute
from compiler.lowering.operand import Operand, dense, is_contiguous, static_strides
from compiler.lowering.transfer import Matrix, Transfer
from compiler.operations.record import with_arguments
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.machine import BLOCK

_MOST_BURSTS = 4095
_MOST_GAP = (1 << 32) - 1


def load_ub(b: Builder, op: Op) -> None:
    gm, tile, pad = op["src"], op["dst"], op.args.get("pad")
    transfer = Transfer(b, gm, tile)
    if _needs_packing(transfer):
        return _through_packed(b, op, "dst")
    short = b.compare("lt", transfer.moved, product(tile.extents)) if pad is not None else FALSE
    if short != FALSE:
        assert pad is not None
        with b.when(short), b.alone(always=short != TRUE):  # so that full tiles need no flag from V
            b.emit(Map(tile, pad))
    for matrix in transfer.matrices():
        rows = _Rows(b, transfer, matrix, op.flag("l2_bypass"))
        if op.flag("whole_blocks"):
            rows.load_within_blocks()
        else:
            rows.load(pad if short != FALSE else None)


def store_ub(b: Builder, op: Op) -> None:
    transfer = Transfer(b, op["dst"], op["src"])
    if _needs_packing(transfer):
        return _through_packed(b, op, "src")
    for matrix in transfer.matrices():
        _Rows(b, transfer, matrix, op.flag("l2_bypass")).store()


def _needs_packing(transfer: Transfer) -> bool:
    """Whether the GM box runs on past the end of an axis of a tile whose elements are not consecutive."""
    tile = transfer.tile
    long_axes = sum(extent != ONE for extent in tile.extents[:-1]) + 1
    if is_contiguous(tile) or len(transfer.axes) >= long_axes:
        return False
    first = transfer.axes[0]
    return transfer.b.greatest(first.extent) > transfer.b.greatest(tile.extents[first.tile_axis])


def _through_packed(b: Builder, op: Op, side: str) -> None:
    tile: View = op[side]
    shape = [min(b.greatest(extent), size) for extent, size in zip(tile.extents, tile.buffer.dims, strict=True)]
    packed = view(b.temporary(tile.buffer.dtype, *shape, name="packed"), [0] * len(shape), shape)
    with b.alone():
        if side == "src":
            b.emit(Map(replace(packed, extents=tile.extents), Lanes(tile)))
            store_ub(b, with_arguments(op, src=packed))
        else:
            load_ub(b, with_arguments(op, dst=packed))
            b.emit(Map(tile, Lanes(replace(packed, extents=tile.extents))))


def _is_end_shared(b: Builder, tile: Buffer) -> bool:
    """Whether an alias or a pinned buffer holds the bytes that follow a tile's last element."""

    def end(buffer: Buffer) -> int:
        return (buffer.storage.address or 0) + buffer.dtype.bytes_for(math.prod(buffer.dims))

    return any(share_bytes(other, tile) and end(other) > end(tile) for other in (tile.storage, *buffers_in(b.launch)))


class _Rows:
    """One matrix of a transfer, as bursts."""

    def __init__(self, b: Builder, transfer: Transfer, matrix: Matrix, l2_bypass: bool) -> None:
        self.b, self.transfer, self.matrix, self.l2_bypass = b, transfer, matrix, l2_bypass
        buffer, rows = transfer.tile.buffer, matrix.rows
        self.dtype = buffer.dtype
        pitch = static_strides(buffer)[rows.tile_axis] * rows.tile_step
        self.rows, self.cols, self.gm_pitch = rows.extent, matrix.cols, rows.gm_stride
        self.tile = Operand(buffer, element_offset(buffer, matrix.origin), (pitch, 1))
        if self.cols == self.gm_pitch == expr(pitch):  # rows that touch on both sides are one burst
            self.rows, self.cols = ONE, self.rows * pitch
        if self.dtype is DType.I4:
            b.require(
                b.compare("eq", self.cols % 2 + matrix.gm_offset % 2 + self.gm_pitch % 2, 0), "misaligned", _HALF_BYTE
            )
            self.tile = self.tile.retyped(DType.U8, b.context.names.fresh("bytes"))

    def _bytes(self, elements: Expr) -> Expr:
        return elements * self.dtype.bits // 8

    def _is_aligned(self) -> bool:
        return self.tile.is_aligned and (self.rows == ONE or self.tile.strides[0] * self.tile.dtype.size % BLOCK == 0)

    def _filler_is_harmless(self, padding: bool) -> bool:
        """A load writes on to the end of each row's last block."""
        view = self.transfer.tile
        ends = [
            start + extent == size
            for start, extent, size in zip(view.origin, view.extents, view.buffer.shape, strict=True)
        ]
        one_run = self.rows == ONE and len(self.transfer.axes) <= 2 and is_contiguous(view)
        run = product(view.extents) if one_run else view.extents[-1]
        unseen = (
            all(ends) and not _is_end_shared(self.b, view.buffer) if one_run else bool(view.buffer.pitch) and ends[-1]
        )
        if divides(BLOCK, self._bytes(self.cols)) or view.buffer.temporary and view.buffer.pitch:
            return True
        return (padding or self.cols == run or view.buffer.temporary) and (unseen or divides(BLOCK, self._bytes(run)))

    def load(self, pad: Expr | None) -> None:
        b = self.b
        if self._is_aligned() and self._filler_is_harmless(pad is not None):
            return self._bursts(True, self.tile, self.matrix.gm_offset, self.rows, self.cols, pad)
        # With a run-time length, only a last tile is likely to end within a block.
        whole_blocks = b.compare("eq", self._bytes(self.cols) % BLOCK, 0) if self._is_aligned() else FALSE
        if whole_blocks != FALSE:
            with b.when(whole_blocks):
                self._bursts(True, self.tile, self.matrix.gm_offset, self.rows, self.cols)
        with b.when(call("not", whole_blocks)), b.alone(always=whole_blocks != FALSE):
            for gm_offset, piece, scratch, rows, cols in self._pieces():
                self._bursts(True, scratch, gm_offset, rows, cols)
                compute(b, [rows, self._bytes(cols) // piece.dtype.size], piece, scratch)

    def load_within_blocks(self) -> None:
        """Rows that start alike, at any element of UB: a left pad takes each there from its block's start."""
        start, length = self.tile.address, self._bytes(self.cols)
        gaps = {
            "src_gap": self._bytes(self.gm_pitch) - length,
            "dst_gap": self.tile.strides[0] * self.dtype.size // BLOCK - ceil_div(start.offset % BLOCK + length, BLOCK),
        }
        self.b.instr(
            f"copy_gm_ub.{self.dtype}",
            Address(start.buffer, start.offset - start.offset % BLOCK),
            self.transfer.gm_address(self.matrix.gm_offset),
            bursts=self.rows,
            bytes=length,
            left_pad=start.offset % BLOCK,
            **({} if self.rows == ONE else gaps),
            l2_bypass=expr(int(self.l2_bypass)),
        )

    def store(self) -> None:
        b = self.b
        if self._is_aligned():
            return self._bursts(False, self.tile, self.matrix.gm_offset, self.rows, self.cols)
        with b.alone():
            for gm_offset, piece, scratch, rows, cols in self._pieces():
                compute(b, [rows, self._bytes(cols) // piece.dtype.size], scratch, piece)
                self._bursts(False, scratch, gm_offset, rows, cols)

    def _pieces(self) -> Iterator[tuple[Expr, Operand, Operand, Expr, Expr]]:
        b, per_element = self.b, self.tile.dtype.bits // self.dtype.bits
        most_cols = min(
            round_up(b.greatest(self.cols), BLOCK * 8 // self.dtype.bits), b.scratch_bytes * 8 // self.dtype.bits
        )
        most_rows = b.scratch_bytes * 8 // (max(most_cols, 1) * self.dtype.bits)
        for row, rows in b.chunks(self.rows, most_rows):
            for col, cols in b.chunks(self.cols, most_cols):
                scratch = b.temporary(self.tile.dtype, b.greatest(rows), most_cols // per_element, name="staged")
                gm_offset = self.matrix.gm_offset + row * self.gm_pitch + col
                yield gm_offset, self.tile.moved(row, col // per_element), dense(scratch), rows, cols

    def _bursts(
        self, load: bool, tile: Operand, gm_offset: Expr, rows: Expr, cols: Expr, pad: Expr | None = None
    ) -> None:
        b, length = self.b, self._bytes(cols)
        far = constant(self.gm_pitch) is not None and b.greatest(self._bytes(self.gm_pitch)) > _MOST_GAP
        for row, bursts in b.chunks(rows, 1 if far else _MOST_BURSTS):
            gm: Address = self.transfer.gm_address(gm_offset + row * self.gm_pitch)
            fields = {"bursts": bursts, "bytes": length, "l2_bypass": expr(int(self.l2_bypass))}
            if b.greatest(bursts) > 1:
                gm_gap = self._bytes(self.gm_pitch) - length
                ub_gap = tile.strides[0] * tile.dtype.size // BLOCK - ceil_div(length, BLOCK)
                fields |= {"src_gap": gm_gap, "dst_gap": ub_gap} if load else {"src_gap": ub_gap, "dst_gap": gm_gap}
                b.require(
                    b.compare("ge", ub_gap, 0),
                    "out_of_bounds",
                    f"the GM rows are longer than those of {self.transfer.tile.buffer.name}",
                )
            if pad is not None and not divides(BLOCK, length):
                bits = call("reinterpret", pad, dtype=self.dtype.raw) if self.dtype.is_float else pad
                fields |= {"right_pad": (ZERO - length) % BLOCK, "pad_bits": bits}
            if load:
                b.instr(f"copy_gm_ub.{tile.dtype}", tile.moved(row).address, gm, **fields)
            else:
                b.instr(f"copy_ub_gm.{tile.dtype}", gm, tile.moved(row).address, **fields)


_HALF_BYTE = "a copy of int4 elements must start and end on whole bytes"
