"""The two axes that a flow's tiles span, and how each tensor lies along them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from compiler.analysis.regions import strides_of
from compiler.ir.arithmetic import linear
from compiler.ir.build import ONE, ZERO, constant
from compiler.ir.nodes import Buffer, Call, Expr, Load, Store, Var
from compiler.ir.traverse import find, leaves, uses
from compiler.passes.vector_tiles.flow import Flow
from compiler.passes.vector_tiles.space import Irregular, Reduced
from isa_spec.dtypes import DType
from isa_spec.machine import BLOCK

_FEW = 16
_WIDEST_DEALT = 160


@dataclass(frozen=True)
class Access:
    """The element of `buffer` at `offset`, plus each axis times its stride."""

    buffer: Buffer
    offset: Expr
    strides: dict[Var, Expr]
    """Without the axes that it does not vary along, and those that `offset` uses in some other way."""
    is_boxed: bool
    """No two axes share one of its indices."""

    def stride(self, axis: Var) -> Expr:
        return self.strides.get(axis, ZERO)


@dataclass(frozen=True)
class Nest:
    flow: Flow
    extents: dict[Var, Expr]
    """Outermost first. Axes that every tensor holds contiguously are merged into the innermost of them."""
    row: Var
    col: Var
    inputs: dict[Var, Access]
    outputs: dict[Store, Access]
    may_weave: bool = False
    is_dealt: bool = False
    """The tensors' short rows are the tile's columns, so that lanes run across rows, in the order that `DEAL` gives."""

    @property
    def along(self) -> Var | None:
        """The axis that is reduced: the row or the column."""
        return self.flow.reduced

    @cached_property
    def weaves(self) -> list[list[Store]]:
        """Groups of results that interleave to fill whole rows, such as `Y[i, 2 * j]` and `Y[i, 2 * j + 1]`."""
        groups: list[list[Store]] = []
        for first in self.outputs.values():
            step = constant(first.stride(self.col)) or 0
            if step > 1 and step * first.buffer.dtype.size < BLOCK and first.buffer.dtype.size in (2, 4):
                wanted = [replace(first, offset=first.offset + lane) for lane in range(step)]
                group = [store for access in wanted for store, own in self.outputs.items() if own == access]
                groups += [group] * (len(group) == step and not any(s in each for each in groups for s in group))
        return groups if self.may_weave and not self.is_dealt else []

    @cached_property
    def foldable(self) -> set[Var]:
        """Float32 terms that only a reduction along the rows reads, of whole tiles that other work needs too."""
        flow, everywhere = self.flow, frozenset(self.flow.extents)
        readers = Counter(var for step in flow.steps.values() for var in flow.operands(step.value))
        readers.update(store.value for store in flow.results if isinstance(store.value, Var))

        def is_spare(var: Var) -> bool:
            value = flow.steps[var].value
            if readers[var] > 1 or var.dtype is not DType.F32 or not isinstance(value, Call) or uses(value, everywhere):
                return False
            operands = flow.operands(value)
            is_plain = not any(isinstance(arg, Call) for arg in value.args) and bool(operands)
            return is_plain and all(flow.steps[each].axes == everywhere and readers[each] > 1 for each in operands)

        terms = (step.value.value for step in flow.steps.values() if isinstance(step.value, Reduced))
        return {var for var in terms if isinstance(var, Var) and is_spare(var)} if self.along == self.col else set()

    def is_turned(self, access: Access) -> bool:
        """Whether it is contiguous down the tile's columns, and not along its rows."""
        return not self.is_dealt and access.stride(self.row) == ONE and access.stride(self.col) not in (ZERO, ONE)


def nests_of(flow: Flow) -> list[Nest]:
    """A nest for each axis that could be the tile's rows. If there is none, it raises `Irregular`."""
    inputs = {var: _access(step.value, flow) for var, step in flow.steps.items() if isinstance(step.value, Load)}
    outputs = {result: _access(result, flow) for result in flow.results}
    accesses = [*outputs.values(), *inputs.values()]
    extents = _merged(flow, _in_memory_order(flow, accesses), accesses)
    *outer, col = extents
    unit = Var(flow.names.fresh("row"))
    rows = [flow.reduced] if flow.reduced and flow.reduced != col else [*reversed(outer), unit]
    nests = []
    for row in rows:
        order = [*(axis for axis in outer if axis != row), row, col]
        nests.append(Nest(flow, {axis: extents.get(axis, ONE) for axis in order}, row, col, inputs, outputs))
    refusals = [next(_refusals(nest), None) for nest in nests]
    if None not in refusals:
        raise Irregular(refusals[0])
    fitting = [nest for nest, refusal in zip(nests, refusals, strict=True) if refusal is None]
    return [nest for nest in fitting if nest.row != unit or all(map(_moves_crumbs, fitting[:-1]))]


def dealt(nest: Nest) -> Nest | None:
    """The same work with lanes across its rows, if those are short, lie end to end, and are treated one by one."""
    flow, width = nest.flow, nest.extents[nest.col]
    accesses = [*nest.inputs.values(), *nest.outputs.values()]
    strides = {(access.stride(nest.row), access.stride(nest.col)) for access in accesses}
    if not 1 < (constant(width) or 0) <= _WIDEST_DEALT or nest.extents[nest.row] == ONE or nest.along == nest.row:
        return None
    if not strides <= {(width, ONE), (ONE, ZERO), (ZERO, ONE), (ZERO, ZERO)}:
        return None
    computed = [step.value for step in flow.steps.values() if not isinstance(step.value, Load)]
    is_plain = all(var.dtype.size in (2, 4) for var in flow.steps) and not any(
        uses(value, flow.extents) or sum(each.dtype is DType.BOOL for each in find(value, Call)) > 1
        for value in computed
    )
    if not is_plain or not any(nest.row in step.axes and nest.col not in step.axes for step in flow.steps.values()):
        return None
    *outer, row, col = nest.extents
    extents = {axis: nest.extents[axis] for axis in (*outer, col, row)}
    return replace(nest, extents=extents, row=col, col=row, is_dealt=True)


def _moves_crumbs(nest: Nest) -> bool:
    """Whether some tensor would come in bursts of a few elements, so that tiles of one row may be better."""
    is_short = (constant(nest.extents[nest.row]) or _FEW) < _FEW
    return is_short and any(map(nest.is_turned, nest.inputs.values()))


def _access(element: Load | Store, flow: Flow) -> Access:
    offset: Expr = ZERO
    strides: dict[Var, Expr] = {}
    for index, stride in zip(element.indices, strides_of(element.buffer), strict=True):
        terms = linear(index).terms
        for axis in (axis for axis in flow.extents if axis in terms):
            strides[axis] = strides.get(axis, ZERO) + stride * terms[axis]
            index -= axis * terms[axis]
        offset += index * stride
    for axis in (axis for axis in list(strides) if uses(offset, [axis])):
        offset += axis * strides.pop(axis)
    apart = all(len(leaves(index).intersection(flow.extents)) < 2 for index in element.indices)
    return Access(element.buffer, offset, strides, apart)


def _in_memory_order(flow: Flow, accesses: list[Access]) -> list[Var]:
    """The axes as the first tensor that has them all holds them."""
    model = next((access for access in accesses if len(access.strides) == len(flow.extents)), None)
    if model is None:
        return list(flow.extents)

    def distance(axis: Var) -> tuple[int, int]:
        stride = model.strides[axis]
        known = constant(stride)
        return (len(leaves(stride)), max(map(abs, linear(stride).terms.values()))) if known is None else (0, abs(known))

    return sorted(flow.extents, key=distance, reverse=True)


def _merged(flow: Flow, order: list[Var], accesses: list[Access]) -> dict[Var, Expr]:
    computed = (step.value for step in flow.steps.values() if not isinstance(step.value, Load))
    fixed = {flow.reduced}.union(*map(leaves, computed), *(leaves(access.offset) for access in accesses))
    extents: dict[Var, Expr] = {}
    inner = None
    for axis in reversed(order):
        joins = inner is not None and not {axis, inner} & fixed
        if inner and joins and all(access.stride(axis) == access.stride(inner) * extents[inner] for access in accesses):
            extents[inner] *= flow.extents[axis]
        else:
            inner, extents[axis] = axis, flow.extents[axis]
    return dict(reversed(extents.items()))


def _refusals(nest: Nest) -> Iterator[str]:
    """Why DMA could not move some tensor's tiles."""
    for access in (*nest.outputs.values(), *nest.inputs.values()):
        name, down, across = access.buffer.name, access.stride(nest.row), access.stride(nest.col)
        if uses(access.offset, (nest.row, nest.col)):
            yield f"{name} is not read at even steps"
        if any(n < 0 for stride in (down, across) for n in (linear(stride).offset, *linear(stride).terms.values())):
            yield f"{name} is read backwards"
        if ZERO not in (down, across) and not access.is_boxed and _rows_overlap(nest, access):
            yield f"the rows of {name} overlap"


def _rows_overlap(nest: Nest, access: Access) -> bool:
    outer, inner = (nest.col, nest.row) if nest.is_turned(access) else (nest.row, nest.col)
    step, length = access.stride(inner), nest.extents[inner]
    slack = access.stride(outer) - step * (length - 1) - 1
    return step == ONE and (constant(slack) is None or (constant(slack) or 0) < 0)
