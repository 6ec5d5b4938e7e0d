"""Operations that choose and reorder elements, bit for bit. Source and destination have types of one size."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from compiler.ir.arithmetic import product
from compiler.ir.nodes import Op
from compiler.operations.record import operation
from isa_spec.footprint import Use
from isa_spec.instructions.vector_rearrange import PATTERNS, TRANSPOSE_SIDE

if TYPE_CHECKING:
    from compiler.interpreter.core import CoreState


def _counted_use(op: Op, name: str) -> Use | None:
    return Use.WRITE if name == "dst" and op["count"] == product(op["dst"].extents) else None


@operation("gather", src=Use.READ, offsets=Use.READ, dst=Use.UPDATE, narrow_use=_counted_use)
def GATHER(core: CoreState, op: Op) -> None:
    """For k below `count`, `dst[k]` is the element at byte `base + offsets[k] * scale` of `src`, seen flat.

    `scale` is 1 or the size of an element. What lies outside `src` is undefined.
    """
    dtype = op["dst"].buffer.dtype
    table = core.read_flat(op["src"]).view(dtype.raw.numpy)
    offsets = core.read_flat(op["offsets"], core.scalar(op["count"])).view(np.uint32).astype(np.int64)
    places = (core.scalar(op["base"]) + offsets * core.scalar(op["scale"])) // dtype.size
    values = np.append(table, ~table.dtype.type(0))[np.minimum(places, table.size)]
    core.write_flat(op["dst"], values.view(dtype.numpy))


@operation("pick", src=Use.READ, dst=Use.UPDATE, narrow_use=_counted_use)
def PICK(core: CoreState, op: Op) -> None:
    """Pack the first `count` elements of flat `src` that `pattern`, one of `vpick`'s, keeps."""
    first, step = PATTERNS[op["pattern"]]
    kept = core.read_flat(op["src"])[first::step][: core.scalar(op["count"])]
    core.write_flat(op["dst"], kept.copy().view(op["dst"].buffer.dtype.numpy))


@operation("transpose", src=Use.READ, dst=Use.WRITE)
def TRANSPOSE(core: CoreState, op: Op) -> None:
    """`dst[j, i] = src[i, j]` on the last two axes. Earlier extents are 1."""
    values = core.read(op["src"])
    core.write(op["dst"], values.reshape(values.shape[-2:]).T)


@operation("deal", src=Use.READ, dst=Use.WRITE)
def DEAL(core: CoreState, op: Op) -> None:
    """Transpose flat `src`, as rows of `width`, with those rows in the order that the vector unit finds quickest.

    Of 16 * n rows, row `n * lane + k` becomes column `16 * k + lane`. `n * width` elements are at least 16 and
    fill whole blocks, and both sides are aligned runs. `undo` asks for the inverse.
    """
    width = core.scalar(op["width"])
    shape = (width, -1, TRANSPOSE_SIDE) if op.flag("undo") else (TRANSPOSE_SIDE, -1, width)
    core.write_flat(op["dst"], core.read_flat(op["src"]).reshape(shape).transpose().copy())
