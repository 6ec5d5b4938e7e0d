"""Which variables follow from some values, through assignments or through the control flow around them."""

from collections.abc import Iterable

from compiler.ir.nodes import Assign, Block, Node, Stmt
from compiler.ir.traverse import assigned_in, operands_of, statements, uses


def reads_any(stmt: Stmt, values: Iterable[Node]) -> bool:
    """Whether a statement's own operands name any of these buffers or variables."""
    return any(uses(operand, values) for operand in ([stmt.value] if isinstance(stmt, Assign) else operands_of(stmt)))


def tainted_by(block: Block, sources: Iterable[Node]) -> set[Node]:
    """The buffers and variables in `sources`, and every variable of the block that depends on them."""
    tainted, before = set(sources), 0
    while len(tainted) > before:
        before = len(tainted)
        tainted |= assigned_in(stmt for stmt in statements(block) if reads_any(stmt, tainted))
    return tainted
