"""Hold an `is_npu` kernel, still as it was written, to what TileLang-Ascend does with it on a card.

It refuses what that compiler refuses, and watches each `//` and `%` that may round differently there:

    q = a // b   ->   require.portability a % b == 0 or a and b agree in sign; q = a // b

Other passes note their own differences, where they can see them.
"""

from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.ranges import after, inside, kernel_ranges
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges, any_of, bounds
from compiler.ir.build import ZERO, call, instr
from compiler.ir.fold import fold
from compiler.ir.nodes import Block, Call, Kernel, Launch, Node, Parallel, Stmt
from compiler.ir.traverse import blocks_of, children, is_lanewise, operands_of, statements, with_blocks
from compiler.options import Context
from isa_spec.dtypes import DType

_TRUNCATES = "a card rounds this // or % of a negative value towards zero"


def run(kernel: Kernel, context: Context) -> Kernel:
    if not context.runs_on_a_card:
        return kernel
    loops = [stmt for stmt in statements(kernel.body) if isinstance(stmt, Parallel)]
    for loop in (loop for loop in loops if len(loop.vars) > 2):
        message = f"T.Parallel takes one or two axes in an is_npu kernel, not {len(loop.vars)}"
        raise CompileError(message, loop.loc, "put the outer axes in T.serial loops")
    watched = (_watch(stmt, kernel_ranges(kernel)) if isinstance(stmt, Launch) else stmt for stmt in kernel.body)
    return replace(kernel, body=tuple(watched))


def _watch(outer: Stmt, ranges: Ranges) -> Stmt:
    if isinstance(outer, Parallel):  # one more statement would keep it from becoming vector work
        return outer
    return with_blocks(
        outer, (tuple(_watch_block(body, inside(outer, ranges, n))) for n, body in enumerate(blocks_of(outer)))
    )


def _watch_block(block: Block, ranges: Ranges) -> Iterator[Stmt]:
    for stmt in block:
        for division in dict.fromkeys(found for operand in operands_of(stmt) for found in _divisions(operand)):
            if any(bounds(fold(operand, ranges), ranges)[0] < 0 for operand in division.args):
                exact = call("eq", call("truncmod", *division.args, dtype=DType.I64), ZERO)
                alike = call("ge", call("xor", *division.args, dtype=DType.I64), ZERO)
                yield instr("require.portability", any_of((exact, alike)), _TRUNCATES, loc=stmt.loc)
        yield _watch(stmt, ranges)
        ranges = after(stmt, ranges)


def _divisions(value: Node) -> Iterator[Call]:
    """The integer floor divisions that are sure to be evaluated."""
    lazy = isinstance(value, Call) and value.function == "select"
    for child in children(value)[: 1 if lazy else None]:
        yield from _divisions(child)
    if isinstance(value, Call) and value.function in ("floordiv", "floormod") and not is_lanewise(value):
        if value.dtype.is_int:
            yield value
