"""The boxes that a statement reads and writes, and how they depend on which vector core runs it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from compiler.analysis.ranges import after, inside
from compiler.ir.arithmetic import Linear, Ranges, bounds, linear
from compiler.ir.build import ONE, whole
from compiler.ir.nodes import Address, Block, Buffer, Lanes, Load, Map, Op, Parallel, Stmt, Store, Var, View
from compiler.ir.traverse import blocks_of, buffers_in, is_pure, operands_of, uses, walk
from isa_spec.footprint import Use
from isa_spec.machine import Memory


@dataclass(frozen=True)
class Touch:
    view: View
    writes: bool
    ranges: Ranges
    atomic: bool = False
    by_element: bool = False
    """The scalar unit does it, through a cache that no other core sees."""
    lanes: tuple[Var, ...] = ()
    """The variables of the `Parallel` loops around it."""

    @property
    def buffer(self) -> Buffer:
        return self.view.buffer

    def span(self, axis: int, varying: Collection[Var]) -> tuple[Linear, int]:
        """Where it starts on an axis and how far it may reach, over all values of some variables and of memory."""
        form = linear(self.view.origin[axis])
        moving = Linear({term: n for term, n in form.terms.items() if uses(term, varying) or not is_pure(term)})
        low, high = bounds(moving.to_expr(), self.ranges)
        return form - moving + Linear({}, low), high - low + bounds(self.view.extents[axis], self.ranges)[1]


def own_touches(stmt: Stmt, ranges: Ranges, lanes: tuple[Var, ...] = ()) -> Iterator[Touch]:
    """Those of a statement itself, leaving out the statements nested in it."""
    for item in (stmt, *walk(operand for operand in operands_of(stmt) if buffers_in(operand))):
        match item:
            case Load() | Store():
                rank = len(item.buffer.shape)
                box = (
                    View(item.buffer, item.indices, (ONE,) * rank) if len(item.indices) == rank else whole(item.buffer)
                )
                yield Touch(box, isinstance(item, Store), ranges, by_element=not lanes, lanes=lanes)
            case Lanes():
                yield Touch(item.view, False, ranges)
            case Map():
                yield Touch(item.dst, True, ranges)
            case Address():
                yield Touch(whole(item.buffer), True, ranges)
            case Op():
                for view, use in item.operation.uses(item):
                    yield Touch(view, Use.WRITE in use, ranges, atomic=Use.WRITE in use and "atomic" in item.args)


def touches(block: Block, ranges: Ranges, lanes: tuple[Var, ...] = ()) -> Iterator[Touch]:
    for stmt in block:
        yield from own_touches(stmt, ranges, lanes)
        for branch, body in enumerate(blocks_of(stmt)):
            inner_lanes = lanes + stmt.vars if isinstance(stmt, Parallel) else lanes
            yield from touches(body, inside(stmt, ranges, branch), inner_lanes)
        ranges = after(stmt, ranges)


def only_writes_outside_ub(touched: Iterable[Touch]) -> bool:
    """Undivided work of this kind is left to core 0. Any other runs on both, to keep their whole buffers alike."""
    written = {touch.buffer.memory for touch in touched if touch.writes}
    return bool(written) and Memory.UB not in written


@dataclass(frozen=True)
class Stripe:
    """Along `axis`, core v stays within the `half` places from `start + v * half`."""

    axis: int
    start: Linear
    half: int


def stripe_of(touch: Touch, core: Var, varying: Collection[Var]) -> Stripe | None:
    """How a touch is shared between the cores, while the variables in `varying` take all their values."""
    for axis in range(len(touch.view.origin)):
        start, length = touch.span(axis, varying)
        half = start.terms.get(core, 0)
        start -= Linear({core: half})
        if 0 < half and length <= half and not any(uses(term, [core]) for term in start.terms):
            return Stripe(axis, start, half)
    return None
