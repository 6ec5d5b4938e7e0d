"""Put the operands of products in L1.

A buffer that is only loaded from GM, a matrix at a time, lives there. Any other lives in UB, and has a twin in L1
that is brought up to date before a product needs it, outside every loop that does not change it.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from compiler.ir.build import ZERO, Names, const, whole
from compiler.ir.nodes import Block, Buffer, If, Op, Stmt, Unplaced
from compiler.ir.traverse import blocks_of, buffers_in, statements, substitute, with_blocks
from compiler.operations.copy import COPY
from compiler.operations.matrix import GEMM
from compiler.operations.record import with_arguments
from compiler.passes.mainline.tiles import is_op, moved_to, new_tile, own_uses, writes
from isa_spec.machine import Memory


def place_operands(body: Block, vector_tensors: Collection[Buffer], names: Names) -> Block:
    """The cube core is not to touch `vector_tensors`."""
    products = [stmt for stmt in statements(body) if is_op(stmt, GEMM)]
    for buffer in dict.fromkeys(op[name].buffer for op in products for name in "ab"):
        if not isinstance(buffer.memory, Unplaced):
            continue
        aliased = any(other != buffer and other.storage == buffer.storage for other in buffers_in(body))
        if not aliased and all(_suits_l1(stmt, buffer, vector_tensors) for stmt in statements(body)):
            body = substitute(body, {buffer: replace(buffer, memory=Memory.L1)})
        else:
            twin = new_tile(names, f"{buffer.name}_l1", buffer.dtype, buffer.dims, Memory.L1, buffer.loc)
            body = _Mirror(buffer, twin).block(body, fresh=False)
    return body


def _suits_l1(stmt: Stmt, buffer: Buffer, vector_tensors: Collection[Buffer]) -> bool:
    uses = len(own_uses(stmt, buffer))
    if is_op(stmt, GEMM):
        return uses == len(_operands_in(stmt, buffer))
    if not uses or not is_op(stmt, COPY):
        return not uses
    src, dst = stmt["src"], stmt["dst"]
    from_gm = src.buffer.memory is Memory.GM and src.buffer.storage not in vector_tensors
    whole_matrix = dst.origin[-2:] == (ZERO, ZERO) and dst.extents[-2:] == buffer.shape[-2:]  # or it zeroes the rest
    plain = src.buffer.dtype is buffer.dtype and stmt.args.get("pad") == const(0, buffer.dtype)
    return uses == 1 and from_gm and whole_matrix and plain


def _operands_in(product: Op, buffer: Buffer) -> list[str]:
    return [name for name in "ab" if product[name].buffer == buffer]


@dataclass(frozen=True)
class _Mirror:
    buffer: Buffer
    twin: Buffer

    def block(self, block: Block, fresh: bool) -> Block:
        """`fresh` says that the twin holds what the buffer does when the block starts."""
        result: list[Stmt] = []
        for stmt in block:
            changes = writes(stmt, self.buffer)
            readers = [s for s in statements([stmt]) if is_op(s, GEMM) and _operands_in(s, self.buffer)]
            if readers and not fresh and not (changes and blocks_of(stmt)):
                result.append(COPY(src=whole(self.buffer), dst=whole(self.twin), in_order=True, loc=readers[0].loc))
                fresh = True
            if is_op(stmt, GEMM):
                operands = {name: moved_to(self.twin, stmt[name]) for name in _operands_in(stmt, self.buffer)}
                stmt = with_arguments(stmt, **operands)
            elif readers:
                at_start = fresh and (isinstance(stmt, If) or not changes)
                stmt = with_blocks(stmt, (self.block(body, at_start) for body in blocks_of(stmt)))
            result.append(stmt)
            fresh = fresh and not changes
        return tuple(result)
