"""The type in which the chip holds each tensor of a model."""

import numpy as np

from isa_spec.dtypes import DType
from tilelang.graph.nodes import Graph, Kind, ModelError, Node
from tilelang.graph.translate.call import is_float, is_integer

_READ_NARROW = (Kind.MATMUL, Kind.CONV, Kind.POOL, Kind.LAYOUT, Kind.FOLD, Kind.GATHER)
_WIDENING = ("square", "pow", "exp", "cast", "place")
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


def constant_type(node: Node, reader: Node, narrow: DType) -> DType:
    if is_integer(node.dtype):
        return DType.I32
    return (
        DType.F32
        if reader.kind not in _READ_NARROW and (node.size <= _SMALL or not _fits(node["value"], narrow))
        else narrow
    )


def storage_types(graph: Graph, narrow: DType) -> dict[Node, DType]:
    """For each node with memory of its own. Integers are int32, and a bool is a float.

    Floats are `narrow`, but for sums, powers, masks with huge values, and all that follows from those until the cube
    core, pooling or a gather reads it. They could overflow, so they are float32.
    """
    read_narrow = {source.root for node in graph.order if node.kind in _READ_NARROW for source in node.inputs}
    types: dict[Node, DType] = {}
    for node in (node for node in graph.order if node.kind not in (Kind.VIEW, Kind.CONSTANT)):
        is_wide = node.kind in (Kind.REDUCE, Kind.CUMSUM) or node.attributes.get("what") in _WIDENING
        is_wide |= abs(node.attributes.get("fill") or 0) > float(np.finfo(np.float16).max)
        for source in (source for source in node.inputs if is_float(source.dtype) and node.kind not in _READ_NARROW):
            is_wide |= not _fits(source["value"], narrow) if source.is_constant else types[source.root] is DType.F32
        types[node] = (
            DType.I32 if is_integer(node.dtype) else DType.F32 if is_wide and node not in read_narrow else narrow
        )
    return types
