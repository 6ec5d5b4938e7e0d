"""Removing assignments that nothing reads, and the control flow that then holds nothing."""

from collections.abc import Callable

from compiler.ir.nodes import Assign, Block, Buffer, Node, Stmt
from compiler.ir.traverse import blocks_of, leaves, map_blocks, operands_of


def prune(block: Block, keep: Callable[[Stmt], bool] = lambda stmt: False) -> Block:
    """`block` without dead statements. Those for which `keep` holds stay, whatever they contain."""
    needed: set[Node] = set()

    def sweep(body: Block) -> Block:
        kept = []
        for stmt in reversed(body):
            stmt = map_blocks(stmt, sweep)
            inner = blocks_of(stmt)
            if stmt.var in needed if isinstance(stmt, Assign) else not inner or any(inner) or keep(stmt):
                read = [stmt.value] if isinstance(stmt, Assign) else operands_of(stmt)
                for leaf in frozenset().union(*map(leaves, read)):
                    needed.add(leaf.storage.slot or leaf if isinstance(leaf, Buffer) else leaf)
                kept.append(stmt)
        return tuple(reversed(kept))

    while True:  # a mutable variable may be read above the assignment that feeds it
        before = len(needed)
        result = sweep(block)
        if not any(getattr(leaf, "mutable", False) for leaf in needed) or len(needed) == before:
            return result
