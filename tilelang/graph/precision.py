"""The type in which the chip holds each tensor of a model, and where a quicker rounding will do."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from isa_spec.dtypes import DType
from tilelang.graph.nodes import Graph, Kind, ModelError, Node, constant
from tilelang.graph.translate.call import is_float, is_integer

_READ_NARROW = (Kind.MATMUL, Kind.CONV, Kind.POOL, Kind.LAYOUT, Kind.FOLD)
_WIDENING = ("square", "pow", "exp", "cast", "place")
_STEPS = ("floor", "ceil", "round", "sign", "trunc", "compare", "place")
"""In these the last bit of an input can change the result by a whole step."""
_SMALL = 1 << 14
"""A constant of so few elements costs little in float32."""


def _fits(values: np.ndarray, dtype: DType) -> bool:
    with np.errstate(over="ignore"):
        return bool((np.isfinite(values.astype(dtype.numpy)) == np.isfinite(values.astype(np.float64))).all())


def held_as(values: np.ndarray, dtype: DType, name: str) -> np.ndarray:
    """A host array in the chip's type. One that the type cannot hold is refused, and never clipped."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.array(values, dtype.numpy, order="C")
    if dtype.is_int and not np.array_equal(result, values):
        raise ModelError(f"{name} has values beyond the 32 bits in which the chip holds integers")
    if dtype.is_float and not np.isfinite(result).all() and not _fits(values, dtype):
        raise ModelError(f"{name} has values too large for {dtype.long_name}; run the model in float32")
    return result


def _before_steps(graph: Graph) -> set[Node]:
    """The floats that reach one of `_STEPS`, with nothing between that reads them narrow."""
    found: set[Node] = set()
    for node in reversed(graph.order):
        if node.attributes.get("what") in _STEPS or (node in found and node.kind not in _READ_NARROW):
            found.update(source for source in node.inputs if is_float(source.dtype))
    return found


def multiply_by_reciprocals(graph: Graph) -> Graph:
    """In place of dividing by constants, but not before a step: 41 * (1 / 41) is below 1."""
    exact = _before_steps(graph)

    def rule(old: Node, new: Node) -> Node:
        if (
            new.attributes.get("what") != "div"
            or old in exact
            or is_integer(new.dtype)
            or not new.inputs[1].is_constant
        ):
            return new
        dividend, divisor = new.inputs
        with np.errstate(all="ignore"):
            inverse = constant(1 / divisor["value"].astype(np.float32), divisor.name)
        if not np.isfinite(inverse["value"]).all():
            return new
        return replace(new.having(what="mul", function=lambda a, b: a * b), inputs=(dividend, inverse))

    return graph.rewritten(rule)


def constant_type(node: Node, reader: Node, types: Mapping[Node, DType], narrow: DType) -> DType:
    if is_integer(node.dtype):
        return DType.I32
    if reader.kind is Kind.GATHER:
        return types[reader]
    is_wide = reader.kind not in _READ_NARROW and (node.size <= _SMALL or not _fits(node["value"], narrow))
    return DType.F32 if is_wide else narrow


def storage_types(graph: Graph, narrow: DType) -> dict[Node, DType]:
    """For each node with memory of its own. Integers are int32, and a bool is a float.

    Floats are `narrow`, but for sums, powers and masks with huge values, which could overflow, and for what leads to
    a step. Those are float32, and so is all that follows from them until the cube core or pooling reads it.
    """
    read_narrow: set[Node] = set()
    for node in reversed(graph.order):  # a gather only moves elements, so its table has the type of its result
        if node.kind in _READ_NARROW or (node.kind is Kind.GATHER and node in read_narrow):
            read_narrow.update(source.root for source in node.inputs)
    exact, types = _before_steps(graph), dict[Node, DType]()
    for node in (node for node in graph.order if node.kind not in (Kind.VIEW, Kind.CONSTANT)):
        is_wide = node in exact or node.kind in (Kind.REDUCE, Kind.CUMSUM) or node.attributes.get("what") in _WIDENING
        is_wide |= abs(node.attributes.get("fill") or 0) > float(np.finfo(np.float16).max)
        for source in (source for source in node.inputs if is_float(source.dtype)):
            is_wide |= not _fits(source["value"], narrow) if source.is_constant else types[source.root] is DType.F32
        if is_integer(node.dtype):
            types[node] = DType.I32
        elif node.kind is Kind.GATHER and not node.inputs[0].is_constant:
            types[node] = types[node.inputs[0].root]
        else:
            types[node] = DType.F32 if is_wide and node not in read_narrow and node.kind not in _READ_NARROW else narrow
    return types
