"""The kernel of each layer: an operator from the library, or whole-tensor statements for the compiler to tile."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import tilelang.language as T
from compiler.ir import build
from compiler.ir.nodes import Buffer, Kernel
from isa_spec.dtypes import DType
from isa_spec.listing import Listing, Location
from isa_spec.machine import Memory
from isa_spec.platform import Platform
from tilelang import ops
from tilelang.graph import statements
from tilelang.graph.layers import Layer
from tilelang.graph.nodes import Kind, Node
from tilelang.graph.precision import constant_type, held_as
from tilelang.graph.stems import fold_image
from tilelang.graph.translate.call import is_integer
from tilelang.language.builder import Builder, Nest
from tilelang.language.tensors import Tensor
from tilelang.ops.factory import Target
from tilelang.ops.layouts import NC1HWC0
from tilelang.ops.relayout import block_image, unblock_image
from tilelang.runtime.signature import Binding


@dataclass(frozen=True)
class Compiled:
    layer: Layer
    listing: Listing
    arguments: Mapping[str, Node | np.ndarray]
    """By parameter: a node with memory of its own, or a constant as the chip holds it. The rest are scratch."""


def compile_layer(layer: Layer, types: Mapping[Node, DType], narrow: DType, target: Target) -> Compiled:
    if layer.kind in (Kind.CONV, Kind.POOL):
        return _operator(layer, narrow, target)
    arguments: dict[str, Node | np.ndarray] = {}
    params = {}
    for prefix, nodes in (("in", layer.inputs), ("out", layer.outputs)):
        for number, node in enumerate(nodes):  # the same names in every layer, so that equal ones compile once
            name, reader = f"{prefix}{number}", next((each for each in layer.nodes if node in each.inputs), node)
            dtype = constant_type(node, reader, types, narrow) if node.is_constant else types[node.root]
            arguments[name] = held_as(node["value"], dtype, node.name) if node.is_constant else node.root
            params[node] = Buffer(name, dtype, tuple(map(build.expr, node.shape or (1,))), Memory.GM)
    func = _function(list(params.values()), partial(_write_layer, layer, params, target.chip))
    return Compiled(layer, target.compile(str(layer.kind), func, "out0").listing, arguments)


def _operator(layer: Layer, narrow: DType, target: Target) -> Compiled:
    (node,) = layer.nodes
    x, *residual = node.inputs
    sizes = x.shape[0], node["channels"], *x.shape[2:4]
    keywords = {**node["window"], "dtype": narrow.long_name, "layout": NC1HWC0, **target.settings}
    arguments: dict[str, Node | np.ndarray] = {"y": node}
    for name, source in zip(("x", "residual"), node.inputs, strict=False):
        arguments[name] = held_as(source["value"], narrow, source.name) if source.is_constant else source.root
    if node.kind is Kind.POOL:
        kernel = (ops.avg_pool2d if node["average"] else ops.max_pool2d)(*sizes, **keywords)
    else:
        weight = held_as(node["weight"], narrow, f"the weights of {node.name}")
        arguments["weight"] = ops.pack_weights(weight, node["window"]["groups"])
        if node["bias"] is not None:
            arguments["bias"], keywords["bias_dtype"] = np.ascontiguousarray(node["bias"], np.float32), "float32"
        epilogue = {"bias": node["bias"] is not None, "relu": node["relu"], "residual": bool(residual)}
        kernel = ops.conv2d(*sizes, len(weight), packed_weights=True, **epilogue, **keywords)
    return Compiled(layer, kernel.listing, arguments | kernel.signature.bind({}, Binding()).memories)


def _function(params: Sequence[Buffer], write: Callable[[], None]) -> T.PrimFunc:
    """A prim_func with any number of parameters, whose body is what `write` emits by calling macros."""
    builder = Builder(Location(__file__, _function.__code__.co_firstlineno))
    for param in params:
        builder.names.fresh(param.name)
    with builder.active(), builder.block(Nest.FUNCTION) as body:
        write()
    return T.PrimFunc(Kernel("layer", tuple(params), (), tuple(body), loc=builder.loc))


def _write_layer(layer: Layer, params: Mapping[Node, Buffer], chip: Platform) -> None:
    tensors = {node: Tensor(buffer) for node, buffer in params.items()}
    for node in layer.nodes:
        if node not in tensors:
            tensors[node] = T.alloc_global(node.shape or (1,), "int32" if is_integer(node.dtype) else "float32")
        sources = [
            each.number if node.kind is Kind.MAP and each.number is not None else tensors[each] for each in node.inputs
        ]
        _write_node(node, sources, tensors[node], chip)


def _element(source: Any, index: Sequence[Any]) -> Any:
    """Broadcast, and in the type that arithmetic is done in."""
    if not isinstance(source, Tensor):
        return source if type(source) is int else float(source)
    places = zip(source.shape, index[len(index) - len(source.shape) :], strict=True)
    value = source[[0 if extent == 1 else place for extent, place in places]]
    return T.float32(value) if source.buffer.dtype.is_float else value


def _write_node(node: Node, sources: list[Any], out: Tensor, chip: Platform) -> None:
    x = sources[0]
    match node.kind:
        case Kind.MAP:
            statements.each(out, lambda index: node["function"](*(_element(source, index) for source in sources)))
        case Kind.REDUCE:
            first, stop = node["axes"].start, node["axes"].stop
            if stop - first > 1:
                shape = node.inputs[0].shape
                x, out = (
                    T.view(t, (*shape[:first], n, *shape[stop:]))
                    for t, n in ((x, math.prod(shape[first:stop])), (out, 1))
                )
            statements.reduce(node["how"], x, out, first)
        case Kind.MATMUL:
            statements.multiply(x, sources[1], out, node["transpose_a"], node["transpose_b"])
        case Kind.TRANSPOSE:
            statements.each(out, lambda index: x[[index[axis] for axis in np.argsort(node["order"]).tolist()]])
        case Kind.SLICE:
            cuts = list(zip(node["starts"], node["steps"], strict=True))
            statements.each(
                out, lambda index: x[[start + i * step for i, (start, step) in zip(index, cuts, strict=True)]]
            )
        case Kind.ASSEMBLE:
            if node["fill"] is not None:
                statements.each(out, lambda index: node["fill"])
            for source, origin in zip(sources, node["origins"], strict=True):
                statements.place(source, out, origin)
        case Kind.GATHER:
            statements.gather(chip, x, sources[1], out)
        case Kind.CUMSUM:
            statements.running_sum(x, out)
        case Kind.FOLD:
            fold_image(chip, x, sources[1], out)
        case Kind.LAYOUT:
            (block_image if len(node.shape) == 5 else unblock_image)(chip, x, out)
