"""Images into L1 and L0A, the tables, the sparse multiply, and the ways out of L0C that scale or keep fractals."""

from collections.abc import Iterator

import numpy as np

from compiler.analysis.regions import element_offset
from compiler.ir.arithmetic import ceil_div, product
from compiler.ir.build import FALSE, ONE, ZERO, constant
from compiler.ir.nodes import Address, Expr, Op, View
from compiler.lowering.builder import Builder, lowers
from compiler.lowering.fractals import block_elements, fractal_address, matrix_extents, with_corner
from compiler.operations.convolution import FIXPIPE, IMG2COL, LOAD_NZ, LOAD_TABLE, MMA_SPARSE
from isa_spec.instructions import OPCODES
from isa_spec.instructions.fixpipe import MOST_COLUMNS, MOST_ROWS, Route
from isa_spec.instructions.img2col import MOST_BLOCKS, MOST_BURSTS
from isa_spec.machine import BLOCK, Memory

_COLUMN_STEP = MOST_COLUMNS // BLOCK * BLOCK


def address_of(view: View, *moved: Expr) -> Address:
    """In a row-major buffer: a view's first element, or the one that far from it along the last axes."""
    shift = (*(ZERO for _ in view.origin[len(moved) :]), *moved)
    origin = tuple(start + step for start, step in zip(view.origin, shift, strict=True))
    return Address(view.buffer, element_offset(view.buffer, origin) * view.buffer.dtype.size)


def _require_form(b: Builder, mnemonic: str, *form: object, hint: str | None = None) -> str:
    name = ".".join((mnemonic, *map(str, form)))
    if not OPCODES[mnemonic].supports(b.arch, *form):
        raise b.error(f"{b.context.platform.name} has no {name}", hint or f"`tilelang isa {mnemonic}` lists its forms")
    return name


def _require_within(b: Builder, view: View, rows: Expr, columns: Expr) -> None:
    """A tile's rows and columns are not told apart by their addresses, so an overrun could go unnoticed."""
    corner, sizes = (ZERO, *view.origin)[-2:], view.buffer.matrix
    for start, extent, size, what in zip(corner, (rows, columns), sizes, ("rows", "columns"), strict=True):
        b.require(b.compare("le", start + extent, size), "out_of_bounds", f"{view.buffer.name} has too few {what}")


def _clamped(b: Builder, view: View) -> list[Expr]:
    """The extents of a box of GM that lie inside its tensor."""
    for start in view.origin:
        b.require(b.compare("ge", start, 0), "out_of_bounds", f"this slice starts before {view.buffer.name} does")
    axes = zip(view.origin, view.extents, view.buffer.shape, strict=True)
    return [b.maximum(b.minimum(extent, size - start), 0) for start, extent, size in axes]


def _pixel_runs(b: Builder, view: View, height: Expr, width: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
    """The runs of a box's pixels that are contiguous in GM: each one's row in the box and in the matrix, and length."""
    if view.origin[-2] == ZERO and view.extents[-2] == view.buffer.shape[-2]:
        yield ZERO, ZERO, height * width
    else:
        with b.loop(height, "row") as y:
            yield y, y * view.extents[-2], width


@lowers(LOAD_NZ)
def lower_load_nz(b: Builder, op: Op) -> None:
    src, dst = op["src"], op["dst"]
    *outer, planes, height, width, c0 = _clamped(b, src)
    planes = planes * product(outer)
    _require_within(b, dst, height * src.extents[-2], planes * c0)
    plane_blocks, column_blocks = product(src.buffer.shape[-3:-1]), dst.buffer.matrix[0]
    gaps_fit = b.greatest(plane_blocks) <= MOST_BLOCKS and column_blocks <= MOST_BLOCKS
    for y, row, pixels in _pixel_runs(b, src, height, width):
        for plane, bursts in b.chunks(planes, MOST_BURSTS if gaps_fit else 1):
            for first, blocks in b.chunks(pixels, MOST_BLOCKS):
                gaps = {"src_gap": plane_blocks - blocks, "dst_gap": column_blocks - blocks} if gaps_fit else {}
                target = fractal_address(b, dst.buffer, with_corner(dst.origin, row + first, plane * c0))
                source = address_of(src, plane, y, first, ZERO)
                b.instr("copy_gm_l1", target, source, bursts=bursts, blocks=blocks, **gaps)


@lowers(IMG2COL)
def lower_img2col(b: Builder, op: Op) -> None:
    src, dst = op["src"], op["dst"]
    dtype, c0, (m, k) = src.buffer.dtype, block_elements(src.buffer), matrix_extents(dst)
    fields = {name: value for name, value in op.args.items() if name not in ("src", "dst", "pad")}
    _require_within(b, src, fields["height"] * fields["width"], src.extents[-1])
    b.require(b.compare("eq", op["k_start"] % c0, 0), "misaligned", f"the first column must be a multiple of {c0}")
    fields["k_start"] = op["k_start"] // c0
    for operand in OPCODES["img2col"].operands:
        known = constant(fields[operand.name]) if operand.name in fields else None
        if known is not None and operand.limits and not operand.limits[0] <= known <= operand.limits[1]:
            least, most = operand.limits
            raise b.error(f"the img2col load takes a {operand.name} of {least} to {most}, not {known}")
    b.instr(
        f"img2col.{dtype.raw}",
        fractal_address(b, dst.buffer, dst.origin, True),
        fractal_address(b, src.buffer, src.origin),
        planes=ceil_div(src.extents[-1], c0),
        col_stride=src.buffer.matrix[0],
        m=m,
        k_blocks=ceil_div(k, c0),
        pad_bits=int(np.array(op["pad"].value).astype(dtype.numpy).view(dtype.raw.numpy)),
        **fields,
    )


@lowers(LOAD_TABLE)
def lower_load_table(b: Builder, op: Op) -> None:
    src, dst = op["src"], op["dst"]
    rows, columns = matrix_extents(src)
    if dst.buffer.memory is Memory.BT:
        name = _require_form(b, "load_bias", src.buffer.dtype, hint="give the bias as float32")
    else:
        name = _require_form(b, "load_scales" if dst.buffer.memory is Memory.FP else "load_index")
    b.instr(
        name,
        address_of(dst),
        fractal_address(b, src.buffer, src.origin),
        blocks=rows * columns // block_elements(src.buffer),
        src_stride=src.buffer.matrix[0] if rows == ONE else 1,
    )


@lowers(FIXPIPE)
def lower_fixpipe(b: Builder, op: Op) -> None:
    src, dst, scale = op["src"], op["dst"], op.args.get("scale")
    to_l1, c0 = dst.buffer.memory is Memory.L1, BLOCK // dst.buffer.dtype.size
    route = Route(dst.buffer.memory, to_l1 or op.flag("nz"), scale is not None)
    name = _require_form(b, route.mnemonic, src.buffer.dtype, dst.buffer.dtype)
    extents = list(dst.extents) if to_l1 else _clamped(b, dst)
    if op.flag("nz"):
        columns, step = extents[-4] * c0 * product(extents[:-4]), {"dst_stride": product(dst.buffer.shape[-3:-1])}
        runs = _pixel_runs(b, dst, *extents[-3:-1])
    else:
        columns, runs = extents[-1] * product(extents[:-2]), iter([(ZERO, ZERO, extents[-2])])
        step = {"dst_stride": dst.buffer.matrix[0]} if to_l1 else {"dst_pitch": dst.buffer.shape[-1]}
    _require_within(b, src, extents[-3] * dst.extents[-2] if op.flag("nz") else extents[-2], columns)
    if to_l1:
        _require_within(b, dst, *extents[-2:])
    for y, top, length in runs:
        for row, m in b.chunks(length, MOST_ROWS):
            for column, n in b.chunks(columns, _COLUMN_STEP):
                if to_l1:
                    target = fractal_address(b, dst.buffer, with_corner(dst.origin, row, column))
                else:
                    target = address_of(dst, *((column // c0, y, row, ZERO) if op.flag("nz") else (row, column)))
                b.instr(
                    name,
                    target,
                    fractal_address(b, src.buffer, with_corner(src.origin, top + row, column)),
                    *([address_of(scale, column)] if scale else []),
                    m=m,
                    n=n,
                    src_stride=src.buffer.matrix[0],
                    relu=int(op.flag("relu")),
                    **step,
                )


@lowers(MMA_SPARSE)
def lower_mma_sparse(b: Builder, op: Op) -> None:
    m, n = matrix_extents(op["c"])
    b.instr(
        _require_form(b, "mmad_sparse", op["a"].buffer.dtype, hint="only A2 and A3 multiply 2:4 sparse matrices"),
        *(fractal_address(b, op[name].buffer, op[name].origin, True) for name in "cab"),
        address_of(op["index"]),
        m=m,
        n=n,
        k=op["a"].extents[-1],
        init=op.args.get("init", FALSE),
    )
