"""Issue the loads of an inner loop some iterations early, running on into the next trip of the loop around it.

    for tile in range(n):                   load(0, 0)
        for k in range(m) load_lead=1:  ->  for tile in range(n):
            load(tile, k); work(tile, k)        for k in range(m):
        finish(tile)                                load(whichever is next); work(tile, k)
                                                finish(tile)

A pipe's queue holds only a few multiplies, so without this a load is issued too late to hide a miss, however many
versions its tile has. The loads walk the nest with variables of their own. Each pipe still gets its instructions in
the same order, so the flags that were planned for the nest as written move with them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from compiler.analysis.access import is_discard, is_requirement, pipe_of
from compiler.analysis.dependence import drains_all_pipes
from compiler.ir.arithmetic import compare
from compiler.ir.build import ZERO, Names, expr
from compiler.ir.nodes import Assign, Block, For, If, Instr, Rotate, Stmt, Var
from compiler.ir.traverse import assigned_in, blocks_of, buffers_in, is_pure, statements, substitute, uses
from isa_spec.machine import Pipe
from isa_spec.record import Effect


def with_loads_ahead(outer: For, position: int, lead: int, names: Names) -> Block | None:
    """`outer.body[position]` is the inner loop, which counts from 0 to at least 1. None if the loads cannot move."""
    inner = outer.body[position]
    assert isinstance(inner, For)
    before, after = outer.body[:position], outer.body[position + 1 :]
    simple = [stmt for stmt in statements(outer.body) if not blocks_of(stmt)]
    if any(drains_all_pipes(stmt) or _holds_issue(stmt) for stmt in simple) or not is_pure(outer.stop):
        return None
    if any(_pipe(stmt) is Pipe.MTE2 for stmt in statements(after)):
        return None
    if any(_is_loading(stmt) and not all(map(_can_move, statements((stmt,)))) for stmt in (*before, *inner.body)):
        return None
    parts = [tuple(stmt for stmt in part if _is_loading(stmt) or _is_scalar(stmt)) for part in (before, inner.body)]
    parts.append(tuple(filter(_is_scalar, after)))
    work = [tuple(stmt for stmt in part if not _is_loading(stmt)) for part in (before, inner.body)]
    of_work = assigned_in(stmt for stmt in (*work[0], *work[1], *after) if not _is_scalar(stmt))
    if any(uses(stmt, of_work) for part in parts for stmt in part):
        return None
    walker = _Walker(outer, inner, parts, names)
    first = For(Var(names.fresh("lead")), ZERO, expr(lead), (walker.step(),), loc=inner.loc)
    inner = replace(inner, body=(walker.step(), *work[1]))
    return *walker.start(), first, replace(outer, body=(*work[0], inner, *after))


class _Walker:
    """The loads' own place in a nest: a copy of each variable that lasts from one iteration to the next."""

    def __init__(self, outer: For, inner: For, parts: Sequence[Block], names: Names) -> None:
        self.outer, self.inner, self.parts, self.names = outer, inner, parts, names
        every = [stmt for part in parts for stmt in statements(part)]
        self.slots = {stmt.slot for stmt in every if isinstance(stmt, Rotate)}
        bound = {stmt.var for stmt in parts[0] if isinstance(stmt, Assign)}
        self.carried = sorted((var for var in assigned_in(every) if var.mutable), key=lambda var: var.name)
        lasting = sorted({outer.var, inner.var, *bound, *self.carried}, key=lambda var: var.name)
        self.own = {var: Var(names.fresh(f"{var.name}_ahead"), var.dtype, mutable=True) for var in lasting}

    def start(self) -> Iterator[Stmt]:
        firsts = {**{var: var for var in self.carried}, self.outer.var: self.outer.start, self.inner.var: ZERO}
        return (Assign(self.own[var], value, loc=self.inner.loc) for var, value in firsts.items())

    def step(self) -> Stmt:
        """One iteration's loads, if any are left. A tile is tied to its slot's variable, so that one is borrowed."""
        loc, trip, index = self.inner.loc, self.own[self.outer.var], self.own[self.inner.var]
        local = sorted(assigned_in(stmt for part in self.parts for stmt in part) - self.own.keys(), key=str)
        renamed = {var: replace(var, name=self.names.fresh(var.name)) for var in local}
        renamed |= {var: own for var, own in self.own.items() if var not in self.slots}
        before, body, after = (substitute(part, renamed) for part in self.parts)
        saved = {slot: Var(self.names.fresh(f"{slot.name}_now")) for slot in self.carried if slot in self.slots}
        next_trip = (*after, Assign(index, ZERO, loc=loc), Assign(trip, trip + 1, loc=loc))
        steps = (
            *(Assign(copy, slot, loc=loc) for slot, copy in saved.items()),
            *(Assign(slot, self.own[slot], loc=loc) for slot in saved),
            If(compare("eq", index, 0), before, loc=loc),
            *body,
            Assign(index, index + 1, loc=loc),
            If(compare("ge", index, substitute(self.inner.stop, renamed)), next_trip, loc=loc),
            *(Assign(self.own[slot], slot, loc=loc) for slot in saved),
            *(Assign(slot, copy, loc=loc) for slot, copy in saved.items()),
        )
        return If(compare("lt", trip, self.outer.stop), steps, loc=loc)


def _pipe(stmt: Stmt) -> Pipe | None:
    """The pipe in whose queue an instruction goes."""
    return pipe_of(stmt) if isinstance(stmt, Instr) else None


def _meets_another_core(stmt: Stmt) -> bool:
    """A wait that holds back what follows, or a signal that follows no work: the cube core does not use MTE3."""
    steps = (Effect.WAIT_CROSS, Pipe.S), (Effect.SET_CROSS, Pipe.MTE3)
    return isinstance(stmt, Instr) and (stmt.opcode.effect, pipe_of(stmt)) in steps


def _holds_issue(stmt: Stmt) -> bool:
    return isinstance(stmt, Instr) and stmt.opcode.effect is Effect.WAIT_FLAG and pipe_of(stmt) is Pipe.S


def _is_loading(stmt: Stmt) -> bool:
    return any(_pipe(each) is Pipe.MTE2 or _meets_another_core(each) for each in statements((stmt,)))


def _is_scalar(stmt: Stmt) -> bool:
    only_binds = all(blocks_of(each) or isinstance(each, Assign | Rotate) for each in statements((stmt,)))
    return only_binds and not buffers_in(stmt)


def _can_move(stmt: Stmt) -> bool:
    return bool(blocks_of(stmt)) or _is_loading(stmt) or _is_scalar(stmt) or is_discard(stmt) or is_requirement(stmt)
