"""GM accesses that one vector core would make in order, and two may not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from compiler.ir.arithmetic import Linear, factor_of
from compiler.ir.nodes import Buffer, Var
from compiler.ir.traverse import assigned_in, is_pure, uses
from compiler.passes.split_rows.plan import Work
from compiler.passes.split_rows.touches import Stripe, Touch, stripe_of
from isa_spec.machine import Memory


@dataclass(frozen=True)
class Conflict:
    """`writer` may write, on one core, an element that `other` touches on the other core."""

    writer: Work
    other: Work
    can_be_ordered: bool
    """It is settled if the cores meet before and after `writer`."""


def conflicts_in(work: Iterable[Work], core: Var) -> Iterator[Conflict]:
    by_tensor: dict[Buffer, list[tuple[Work, Touch]]] = defaultdict(list)
    for each in work:
        for touch in each.touches:
            if touch.buffer.memory is Memory.GM:
                by_tensor[touch.buffer.storage].append((each, touch))
    for accesses in by_tensor.values():
        for writer, written in accesses:
            for other, touch in accesses if written.writes else ():
                happens_once = writer is other and not writer.repeats and (writer.share or touch.writes)
                if not happens_once and not _is_harmless(writer, written, other, touch, core):
                    within_itself = writer is other and not writer.share
                    yield Conflict(writer, other, not (within_itself or written.by_element or touch.by_element))


def _is_harmless(writer: Work, written: Touch, other: Work, touch: Touch, core: Var) -> bool:
    on_first_core = not writer.share and not other.share and (touch.writes or other.on_first_core)
    if on_first_core or (written.atomic and touch.atomic):
        return True
    if written.buffer != touch.buffer:
        return False
    varying = writer.varying | other.varying
    if any(_are_apart(written, touch, axis, varying | {core}) for axis in range(len(touch.view.origin))):
        return True
    if not writer.share or not other.share:
        return False
    first, second = (stripe_of(t, core, assigned_in([w.stmt])) for w, t in ((writer, written), (other, touch)))
    return first is not None and second is not None and _have_one_owner(first, second, varying)


def _are_apart(a: Touch, b: Touch, axis: int, varying: frozenset[Var]) -> bool:
    (a_start, a_length), (b_start, b_length) = a.span(axis, varying), b.span(axis, varying)
    gap = b_start - a_start
    return not gap.terms and not -b_length < gap.offset < a_length


def _have_one_owner(a: Stripe, b: Stripe, varying: frozenset[Var]) -> bool:
    """Whether both stripes give each element to the same core, whichever iterations they are taken from."""
    moving = [
        Linear({term: n for term, n in stripe.start.terms.items() if uses(term, varying) or not is_pure(term)})
        for stripe in (a, b)
    ]
    shifts = (*moving, (a.start - moving[0]) - (b.start - moving[1]))
    in_step = all(factor_of(shift.to_expr()) % (2 * a.half) == 0 for shift in shifts)
    return in_step and (a.axis, a.half) == (b.axis, b.half)
