"""Copies between memories."""

from typing import Any

from compiler.ir.nodes import Op
from compiler.operations.record import operation
from isa_spec.footprint import Use
from isa_spec.machine import Memory


def _copy_use(op: Op, name: str) -> Use | None:
    fills_region = op["src"].buffer.memory is not Memory.GM or "pad" in op.args or op["dst"].buffer.temporary
    return Use.WRITE if name == "dst" and fills_region and "atomic" not in op.args else None


@operation("copy", src=Use.READ, dst=Use.UPDATE, narrow_use=_copy_use)
def COPY(core: Any, op: Op) -> None:
    """Copy `src` to `dst`. Where one side is GM its extents, clamped to the declared shape, say how much moves.

    pad: in a load from GM, the value for the rest of the destination view; always 0 for L1, where a short
        copy to a tile's origin first zeroes the whole tile. Without it the rest is undefined.
    relu: from L0C, apply max(x, 0).
    transpose: from L1 to L0, `dst[i, j] = src[j, i]`. The destination's extents give the size on this path.
    atomic: "add", to add into GM.
    whole_tile: from L1 to L0A, use the one instruction that reorders a whole tile. It changes no value.
    """
