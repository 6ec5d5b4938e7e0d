"""A batch of products that share B is one product, if the matrices of A and of the result lie one below another."""

from dataclasses import replace

from compiler.ir.arithmetic import product
from compiler.ir.build import ONE, whole
from compiler.ir.nodes import Buffer, Load, Node, Op, Parallel, Store
from compiler.ir.traverse import rewrite, uses
from compiler.operations.record import with_arguments
from compiler.passes.fuse import identity_indices
from compiler.passes.tile.grid import Tiler


def stacked(gemm: Op, after: Parallel | None, tiler: Tiler) -> tuple[Op, Parallel | None]:
    """The gemm and the loop over its result with the batch as part of M, or else as they were."""
    a, b, c = (gemm[name] for name in "abc")
    lead, rows = c.extents[:-1], product(c.extents[:-1])
    shared = product(b.extents[:-2]) == ONE and product(c.extents[:-2]) != ONE
    if not shared or gemm.flag("transpose_a") or a != whole(a.buffer) or c != whole(c.buffer):
        return gemm, after
    aliases: dict[Buffer, Buffer] = {}

    def tall(tensor: Buffer) -> Buffer:
        if tensor not in aliases:
            name = tiler.context.names.fresh(f"{tensor.name}_rows")
            aliases[tensor] = replace(tensor, name=name, shape=(rows, tensor.shape[-1]), alias_of=tensor.storage)
        return aliases[tensor]

    loop = after
    if after:
        row, own = tiler.var("i"), identity_indices(after)[:-1]

        def in_rows(item: Node) -> Node:
            if isinstance(item, Load | Store) and item.indices[:-1] == own and item.buffer.shape[:-1] == lead:
                return replace(item, buffer=tall(item.buffer), indices=(row, item.indices[-1]))
            return item

        loop = Parallel((row, after.vars[-1]), (rows, after.extents[-1]), rewrite(after.body, in_rows), loc=after.loc)
        if any(uses(stmt, after.vars[:-1]) for stmt in loop.body):
            return gemm, after
    tiler.context.explain("tile", f"the batch shares {b.buffer.name}, so it is multiplied as one tall matrix", gemm.loc)
    return with_arguments(gemm, a=whole(tall(a.buffer)), c=whole(tall(c.buffer))), loop
