"""Set the vector mask wherever the next instruction needs another than the core holds.

A loop that begins and ends under the same mask has it set once, outside.
"""

from dataclasses import replace

from compiler.analysis.ranges import map_streams
from compiler.ir.build import expr, instr
from compiler.ir.nodes import Block, For, If, Instr, Kernel, Mask, Stmt, While
from compiler.ir.traverse import assigned_in, is_pure, statements, uses
from compiler.options import Context
from isa_spec.machine import MASK_BITS


def run(kernel: Kernel, context: Context) -> Kernel:
    return map_streams(kernel, lambda launch, scope, ranges: _set_masks(scope.body, Mask(expr(MASK_BITS)))[0])


def _setter(mask: Mask, stmt: Stmt) -> Instr:
    if mask.counter:
        return instr("set_mask_count", count=mask.lanes, loc=stmt.loc)
    return instr("set_mask", lanes=mask.lanes, loc=stmt.loc)


def _touches_mask(stmt: Instr) -> bool:
    return stmt.mask is not None or stmt.opcode.mnemonic.startswith("set_mask")


def _set_masks(block: Block, held: Mask | None) -> tuple[Block, Mask | None]:
    """The block with its masks set, and the mask that is held after it; None is unknown."""
    result: list[Stmt] = []
    for stmt in block:
        users = [inner for inner in statements((stmt,)) if isinstance(inner, Instr) and _touches_mask(inner)]
        if isinstance(stmt, Instr) and users:
            if stmt.mask and stmt.mask != held:
                result.append(_setter(stmt.mask, stmt))
            held, stmt = stmt.mask if stmt.mask and is_pure(stmt.mask) else None, replace(stmt, mask=None)
        elif isinstance(stmt, If) and users:
            (then, after_then), (orelse, after_else) = _set_masks(stmt.then, held), _set_masks(stmt.orelse, held)
            held, stmt = after_then if after_then == after_else else None, replace(stmt, then=then, orelse=orelse)
        elif isinstance(stmt, For | While) and users:
            first = users[0].mask
            steady = first and is_pure(first) and not uses(first, assigned_in((stmt,)))
            body, last = _set_masks(stmt.body, first if steady else None)
            if first and steady and last == first:
                result += [_setter(first, users[0])] if held != first else []
                held = first
            else:
                body, held = _set_masks(stmt.body, None)[0] if steady else body, None
            stmt = replace(stmt, body=body)
        result.append(stmt)
    return tuple(result), held
