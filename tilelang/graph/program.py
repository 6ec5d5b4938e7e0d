"""A model compiled for one set of input shapes: the graph's passes in their order, and the listing that results."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler.errors import CompileError
from isa_spec.dtypes import DType
from isa_spec.listing import Role, Tensor
from isa_spec.machine import BLOCK
from tilelang.engine.settings import Request
from tilelang.errors import ArgumentError, KernelWarning
from tilelang.graph.folding import fold_into_convolutions, fuse_epilogues
from tilelang.graph.kernels import Compiled, compile_layer
from tilelang.graph.layers import Layer, divide_into_layers
from tilelang.graph.layout import choose_layouts
from tilelang.graph.linking import Linked, link
from tilelang.graph.nodes import Graph, Kind, ModelError, Node, copied
from tilelang.graph.precision import held_as, multiply_by_reciprocals, storage_types
from tilelang.graph.stems import fold_stems
from tilelang.ops.factory import Target
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.signature import Binding


@dataclass(frozen=True)
class Program:
    graph: Graph
    """After folding, fusion and the choice of layouts."""
    layers: tuple[Compiled, ...]
    linked: Linked
    kernel: JITKernel
    """The whole model, as one listing."""
    interface: Mapping[Node, Tensor]
    dtype: DType

    def prepare(self, inputs: Mapping[str, np.ndarray]) -> Binding:
        fed = ((node, tensor) for node, tensor in self.interface.items() if node.kind is Kind.INPUT)
        held = {tensor.name: held_as(inputs[node.name], tensor.dtype, node.name) for node, tensor in fed}
        return self.kernel.prepare((), {**held, **self.linked.constants})[0]

    def results(self, binding: Binding, dtypes: Mapping[str, np.dtype]) -> dict[str, np.ndarray]:
        """The outputs of a run, in the model's own dtypes."""
        results = {}
        for name, node in self.graph.outputs.items():
            held = binding.memories[self.interface[node.root].name]
            if self.dtype is DType.F16 and not np.isfinite(held).all():
                message = f"{name} is not finite everywhere; if float16 overflowed, run the model in float32"
                warnings.warn(message, KernelWarning, stacklevel=3)
            results[name] = held.reshape(node.shape).astype(dtypes[name])
        return results


def _with_outputs_of_their_own(graph: Graph) -> Graph:
    given = (Kind.INPUT, Kind.CONSTANT)
    return Graph(
        {name: copied(node, name) if node.root.kind in given else node for name, node in graph.outputs.items()}
    )


def _compile_all(layers: list[Layer], types: Mapping[Node, DType], dtype: DType, target: Target) -> list[Compiled]:
    compiled, problems = [], []
    for layer in layers:
        try:
            compiled.append(compile_layer(layer, types, dtype, target))
        except ModelError:
            raise
        except (CompileError, ArgumentError) as error:
            problems.append(f"  {layer.name} ({', '.join(layer.ops)}): {getattr(error, 'message', error)}")
    if problems:
        raise ModelError(
            "\n".join([f"these nodes cannot be compiled for {target.chip.name}, so nothing was run:", *problems])
        )
    return compiled


def compile_graph(
    name: str, graph: Graph, dtype: DType, keywords: Mapping[str, Any], run_options: Mapping[str, Any]
) -> Program:
    settings = Request.from_keywords(keywords).resolve()
    options = settings.options
    fuses, spreads = (options.opt_level > 0 and each not in options.disabled for each in ("fuse", "layout"))
    graph = fold_into_convolutions(multiply_by_reciprocals(graph))
    graph = fold_stems(graph, options.platform, BLOCK // dtype.size) if spreads else graph
    graph = fuse_epilogues(graph) if fuses else graph
    graph = _with_outputs_of_their_own(choose_layouts(graph, BLOCK // dtype.size, spreads))
    types = storage_types(graph, dtype)
    layers = _compile_all(divide_into_layers(graph, fuses), types, dtype, Target(options.platform, keywords))
    inputs = [node for node in graph.order if node.kind is Kind.INPUT]
    outputs = dict.fromkeys(node.root for node in graph.outputs.values())
    interface = {
        node: Tensor(f"{role}{number}", role, types[node], node.shape)
        for role, nodes in ((Role.INPUT, inputs), (Role.OUTPUT, outputs))
        for number, node in enumerate(nodes)
    }
    linked = link(name, layers, interface)
    kernel = JITKernel(linked.listing, options.platform, settings.checks).with_options(**run_options)
    return Program(graph, tuple(layers), linked, kernel, interface, dtype)
