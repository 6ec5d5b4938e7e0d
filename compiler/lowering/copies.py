"""`copy`, by its path."""

from compiler.ir.arithmetic import product
from compiler.ir.build import ONE, call, view
from compiler.ir.nodes import Expr, Lanes, Map, Op, View
from compiler.lowering.builder import Builder, lowers
from compiler.lowering.cube_copies import load_l0, load_l1, store_l0c
from compiler.lowering.direct_copies import send_l0c, send_ub
from compiler.lowering.operand import is_contiguous
from compiler.lowering.ub_copies import load_ub, store_ub
from compiler.operations.copy import COPY
from isa_spec.instructions.dma import ATOMIC_DTYPES
from isa_spec.machine import BLOCK, Memory


def _within_ub(b: Builder, op: Op) -> None:
    """Contiguous views copy the destination's count, flat; others go row by row."""
    src, dst = op["src"], op["dst"]
    count = None
    if is_contiguous(src) and is_contiguous(dst):
        count = b.minimum(product(dst.extents), product(src.extents))
    elif product(src.extents) != product(dst.extents):
        src, dst = _common_box(b, src, dst), _common_box(b, dst, src)
    value: Expr = Lanes(src)
    if src.buffer.dtype is not dst.buffer.dtype:
        value = call("convert_rint", value, dtype=dst.buffer.dtype)
    elif count is not None:
        partial = b.compare("ne", count * dst.buffer.dtype.bits % (BLOCK * 8), 0)
        b.differs_on_a_card(partial, dst.buffer, f"a card drops the end of this copy, which is under {BLOCK} bytes")
    b.emit(Map(dst, value, count))


def _common_box(b: Builder, own: View, other: View) -> View:
    """`own`, with its rows and columns cut to those of `other`."""
    theirs = [*(extent for extent in other.extents[:-1] if extent != ONE), other.extents[-1]]
    extents = list(own.extents)
    for axis in reversed(range(len(extents))):
        if extents[axis] != ONE or axis == len(extents) - 1:
            extents[axis] = b.minimum(extents[axis], theirs.pop() if theirs else 1)
    return view(own.buffer, own.origin, extents)


_BY_PATH = {
    (Memory.GM, Memory.UB): load_ub,
    (Memory.UB, Memory.GM): store_ub,
    (Memory.UB, Memory.UB): _within_ub,
    (Memory.GM, Memory.L1): load_l1,
    (Memory.L1, Memory.L0A): load_l0,
    (Memory.L1, Memory.L0B): load_l0,
    (Memory.L0C, Memory.GM): store_l0c,
    (Memory.L0C, Memory.UB): send_l0c,
    (Memory.UB, Memory.L1): send_ub,
}


@lowers(COPY)
def lower_copy(b: Builder, op: Op) -> None:
    src, dst = op["src"].buffer, op["dst"].buffer
    atomic = op.args.get("atomic")
    if atomic:
        if dst.dtype not in ATOMIC_DTYPES:
            known = ", ".join(dtype.long_name for dtype in ATOMIC_DTYPES)
            raise b.error(f"the chip has no atomic {atomic} for {dst.dtype.long_name}", f"it has one for {known}")
        b.instr(f"set_atomic.{atomic}")
    _BY_PATH[src.memory, dst.memory](b, op)
    if atomic:
        b.instr("set_atomic.off")
