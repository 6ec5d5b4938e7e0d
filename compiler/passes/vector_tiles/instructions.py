"""A flow whose steps are single vector instructions, so that each can have a whole tile and work in place."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from compiler.ir.nodes import Call, Expr, Var, node
from compiler.ir.traverse import map_children, substitute, uses
from compiler.lowering.recipes import NotVector, legalise
from compiler.lowering.strip import lane_nodes
from compiler.passes.vector_tiles.flow import Flow, Step
from compiler.passes.vector_tiles.space import Reduced
from isa_spec.dtypes import DType
from isa_spec.machine import Arch


@node
class _Lanes(Expr):
    """Stands for a value that differs from lane to lane."""

    value: Expr
    dtype: DType


def as_lanes(value: Expr, operands: Collection[Var], axes: Collection[Var]) -> Expr:
    """An expression as the lowerings would see it in a `Map`."""
    if value in operands:
        return _Lanes(value, value.type)
    if uses(value, axes) and not uses(value, operands) and value.type.is_int:
        return _Lanes(value, DType.I32 if value.type is DType.I64 else value.type)
    return map_children(value, lambda child: as_lanes(child, operands, axes))


def as_instructions(flow: Flow, arch: Arch | None) -> Flow:
    """With no `arch`, calls stay whole."""
    result = Flow(flow.extents, flow.reduced, flow.names)
    renamed: dict[Var, Expr] = {}
    for var, step in flow.steps.items():
        value = substitute(step.value, renamed)
        if arch and (legal := _legal(value, result, arch)):
            value = _in_steps(legal, result, step, var.name)
        if isinstance(value, Var):
            renamed[var] = result.spread(value, step.axes, step.loc)
        else:
            renamed[var] = result.step(value, step.loc, var.name, step.axes)
    result.results = [substitute(store, renamed) for store in flow.results]
    return _without_bits(result)


def _in_steps(legal: Expr, flow: Flow, origin: Step, name: str) -> Expr:
    """The last call of an expression, with steps for all the others."""
    made: dict[Expr, Expr] = {}
    for item in lane_nodes(legal):
        value = item.value if isinstance(item, _Lanes) else map_children(item, lambda arg: made.get(arg, arg))
        made[item] = value if isinstance(item, _Lanes) or item is legal else flow.step(value, origin.loc, name)
    return made.get(legal, legal)


def _legal(value: Expr, flow: Flow, arch: Arch) -> Expr | None:
    if not isinstance(value, Call) or uses(value, flow.extents) or not flow.operands(value):
        return None
    try:
        legal = legalise(as_lanes(value, flow.operands(value), ()), arch)
    except NotVector:
        return None
    return legal if all(item.type.size < 8 for item in lane_nodes(legal)) else None


def _without_bits(flow: Flow) -> Flow:
    """What cannot usefully be a tile goes into its readers: bits, a change of type alone, and 64-bit arithmetic."""
    readers = Counter(operand for step in flow.steps.values() for operand in flow.operands(step.value))
    whole = {store.value for store in flow.results}
    whole |= {step.value.value for step in flow.steps.values() if isinstance(step.value, Reduced)}
    inlined: dict[Var, Expr] = {}
    steps: dict[Var, Step] = {}
    for var, step in flow.steps.items():
        value = substitute(step.value, inlined)
        if isinstance(value, Call) and var not in whole:
            if (
                var.dtype is DType.BOOL
                or value.function == "reinterpret"
                or (var.dtype.size == 8 and readers[var] == 1)
            ):
                inlined[var] = value
                continue
        steps[var] = replace(step, value=value)
    flow.steps = steps
    return flow
