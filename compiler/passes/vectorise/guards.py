"""In a `Parallel`, as in a copy, what lies outside a tensor reads as 0 and is not written."""

from collections.abc import Collection, Iterator

from compiler.analysis.regions import within_tensor
from compiler.analysis.taint import tainted_by
from compiler.ir.arithmetic import Ranges
from compiler.ir.build import TRUE, call, const
from compiler.ir.nodes import Block, If, Load, Node, Stmt, Store, Var
from compiler.ir.traverse import map_operands, rewrite, rewrite_statements, uses


def guard_elements(body: Block, ranges: Ranges) -> Block:
    """For the scalar unit to run."""

    def guarded_store(stmt: Stmt) -> Iterator[Stmt]:
        condition = within_tensor(stmt, ranges) if isinstance(stmt, Store) else TRUE
        yield stmt if condition == TRUE else If(condition, (stmt,), loc=stmt.loc)

    return rewrite_statements(guard_scalar_loads(body, (), ranges), guarded_store)


def guard_scalar_loads(body: Block, lanes: Collection[Var], ranges: Ranges) -> Block:
    """Those that are the same in every lane. The others become copies."""
    varying = {each for each in tainted_by(body, lanes) if isinstance(each, Var)}

    def guarded(item: Node) -> Node:
        if not isinstance(item, Load) or uses(item, varying):
            return item
        return call("select", within_tensor(item, ranges), item, const(0, item.dtype))

    return rewrite_statements(body, lambda stmt: (map_operands(stmt, lambda operand: rewrite(operand, guarded)),))
