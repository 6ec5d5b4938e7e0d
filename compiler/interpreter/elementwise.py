"""Maps, element stores, and `Parallel` loops whose iterations can all be run at once."""

import math
from collections.abc import Sequence

import numpy as np

from compiler.interpreter.core import CoreState
from compiler.interpreter.errors import InterpreterError
from compiler.interpreter.memory import may_overlap
from compiler.interpreter.values import Evaluator
from compiler.ir.build import const, view, whole
from compiler.ir.nodes import Assign, Block, Expr, If, Load, Map, Op, Parallel, Store, Var
from compiler.ir.traverse import find, statements, substitute
from compiler.operations.copy import COPY
from isa_spec.machine import Memory


def run_map(core: CoreState, stmt: Map) -> None:
    dst = core.box(stmt.dst)
    count = dst.size if stmt.count is None else core.scalar(stmt.count)
    if count <= 0:
        return
    if count > dst.size and not stmt.packed:
        raise InterpreterError(f"a map writes {count} elements of a view that has {dst.size}")
    values = np.broadcast_to(Evaluator(core, np.ones(count, bool), dst).evaluate(stmt.value), count)
    if stmt.packed:
        bits = np.packbits(values != 0, bitorder="little")
        core.raw(dst, len(bits))[:] = bits
    else:
        core.write_flat(dst, values)


def run_in_lanes(lanes: Evaluator, body: Block) -> None:
    """Run bindings, stores and branches, one statement at a time for all the lanes."""
    for stmt in body:
        match stmt:
            case Assign():
                lanes.core.variables[stmt.var] = lanes.evaluate(stmt.value).astype(stmt.var.dtype.numpy)
            case Store():
                indices = lanes.indices(stmt.indices)
                reaching = lanes.reaching(stmt.buffer, indices)
                lanes.core.store_where(stmt.buffer, indices, lanes.evaluate(stmt.value), reaching)
            case If():
                condition = lanes.evaluate(stmt.condition) != 0
                run_in_lanes(lanes.where(condition), stmt.then)
                run_in_lanes(lanes.where(~condition), stmt.orelse)


def run_all_at_once(core: CoreState, loop: Parallel, extents: Sequence[int]) -> bool:
    """Run each iteration in a lane of its own, unless one might see another's work. Returns whether it did."""
    for var, steps in zip(loop.vars, np.indices(extents), strict=True):
        core.variables[var] = steps.reshape(-1).astype(var.dtype.numpy)
    lanes = Evaluator(core, np.ones(math.prod(extents), bool))
    if not _are_independent(lanes, loop.body):
        return False
    run_in_lanes(lanes, loop.body)
    return True


def _are_independent(lanes: Evaluator, body: Block) -> bool:
    """Whether each buffer that is stored to is touched at one place in each lane, and no two lanes share it."""
    bindings: dict[Var, Expr] = {}
    for stmt in statements(body):
        if isinstance(stmt, Assign) and not stmt.var.mutable and stmt.var not in bindings:
            bindings[stmt.var] = substitute(stmt.value, bindings)
        elif not isinstance(stmt, Store | If):
            return False
    stores = find(body, Store)
    accesses: list[Store | Load] = [*stores, *find(body, Load)]
    for store in stores:
        place = substitute(store.indices, bindings)
        if find(place, Load):
            return False
        for other in accesses:
            same = other.buffer == store.buffer and substitute(other.indices, bindings) == place
            if not same and may_overlap(other.buffer, store.buffer):
                return False
        indices = lanes.indices(place)
        offsets = lanes.core.offsets(store.buffer, indices)
        reached = np.broadcast_to(offsets, lanes.active.shape)[lanes.reaching(store.buffer, indices)]
        if not (np.diff(np.sort(reached)) > 0).all():
            return False
    return True


def as_tile_load(core: CoreState, loop: Parallel) -> Op | None:
    """A loop that assigns GM elements to L1 is a copy of the whole tile from its first source, whatever its extents."""
    match loop.body:
        case [Store(buffer=tile, value=Load(buffer=tensor, indices=indices))] if core.memory_of(tile) is Memory.L1:
            origin = substitute(indices, {var: const(0, var.dtype) for var in loop.vars})
            extents = (*[1] * len(origin), *tile.dims)[-len(origin) :]
            return COPY(src=view(tensor, origin, extents), dst=whole(tile), pad=const(0, tile.dtype), loc=loop.loc)
    return None
