"""A model as a graph of a few kinds of node. Each node is one tensor, and the work that makes it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np

from tilelang.errors import ArgumentError

Shape = tuple[int, ...]


class ModelError(ArgumentError):
    """A model that is malformed, or that needs something unsupported."""


class Kind(StrEnum):
    """The comment on each gives its attributes."""

    INPUT = "input"
    CONSTANT = "constant"
    """value"""
    VIEW = "view"
    """Its input's elements under another shape. It takes no work."""
    MAP = "map"
    """function, of one element of each input, which broadcast; and what, the name of that function."""
    REDUCE = "reduce"
    """how, which is sum, max or min; and axes, a range of them that become 1."""
    MATMUL = "matmul"
    """transpose_a, transpose_b. The second input has the first one's batch, or none."""
    TRANSPOSE = "transpose"
    """order"""
    SLICE = "slice"
    """starts, steps"""
    ASSEMBLE = "assemble"
    """origins, one for each input; and fill, the value elsewhere, or None if they cover it."""
    GATHER = "gather"
    """Rows of (outer, rows, inner), by a flat tensor of indices."""
    CUMSUM = "cumsum"
    """Along the middle axis of three."""
    CONV = "conv"
    """weight, bias, relu, and window, the keywords of the operator. A second input is a residual."""
    POOL = "pool"
    """average, and window, the keywords of the operator."""
    FOLD = "fold"
    """From NCHW to NC1HWC0, with the pixels of each stride made channels. Its second input says which goes where."""
    LAYOUT = "layout"
    """Between NCHW and NC1HWC0, whichever way its rank shows."""


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    kind: Kind
    inputs: tuple[Node, ...]
    shape: Shape
    dtype: np.dtype
    """As the model declares it. The chip may hold it in another."""
    name: str
    """Of the model's node or tensor that it comes from."""
    ops: tuple[str, ...] = ()
    """The model's operators that it stands for."""
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name} {list(self.shape)}>"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.kind is Kind.CONSTANT

    @property
    def root(self) -> Node:
        """The node whose memory it is."""
        return self.inputs[0].root if self.kind is Kind.VIEW else self

    @cached_property
    def number(self) -> Any:
        """The value of a constant whose elements are all equal, and else None."""
        flat = self["value"].reshape(-1) if self.is_constant else np.empty(0)
        return flat[0].item() if len(flat) and (len(flat) == 1 or (flat == flat[0]).all()) else None

    def having(self, **attributes: Any) -> Node:
        return replace(self, attributes={**self.attributes, **attributes})


def constant(value: Any, name: str = "constant") -> Node:
    array = np.asarray(value)
    return Node(Kind.CONSTANT, (), array.shape, array.dtype, name, (), {"value": array})


def viewed(node: Node, shape: Any) -> Node:
    shape = tuple(map(int, shape))
    if math.prod(shape) != node.size or min(shape, default=0) < 0:
        raise ValueError(f"a tensor of shape {list(node.shape)} cannot take the shape {list(shape)}")
    if shape == node.shape:
        return node
    if node.is_constant:
        return constant(node["value"].reshape(shape), node.name)
    return node.root if shape == node.root.shape else Node(Kind.VIEW, (node.root,), shape, node.dtype, node.name)


def copied(node: Node, name: str, shape: Shape | None = None) -> Node:
    """In memory of its own, and broadcast to `shape`."""
    attributes = {"function": lambda x: x, "what": "copy"}
    return Node(Kind.MAP, (node,), node.shape if shape is None else shape, node.dtype, name, ("Copy",), attributes)


class Graph:
    """All that the outputs need. `dag` has an edge from each node to those that read it."""

    def __init__(self, outputs: Mapping[str, Node]) -> None:
        self.outputs = dict(outputs)
        self.dag: nx.DiGraph = nx.DiGraph()
        self.order: list[Node] = []
        """Inputs before their readers, and depth first, so that tensors die young."""
        waiting = [(node, False) for node in reversed(self.outputs.values())]
        while waiting:
            node, is_ready = waiting.pop()
            if is_ready:
                self.order.append(node)
                self.dag.add_edges_from((source, node) for source in node.inputs)
            elif node not in self.dag:
                self.dag.add_node(node)
                waiting += [(node, True), *((source, False) for source in reversed(node.inputs))]

    def has_one_use(self, node: Node) -> bool:
        readers = list(self.dag.successors(node))
        return len(readers) == 1 and readers[0].inputs.count(node) == 1 and node not in self.outputs.values()

    def rewritten(self, rule: Callable[[Node, Node], Node]) -> Graph:
        """`rule` gets each node as it was, and with its inputs rewritten, and gives its replacement."""
        new: dict[Node, Node] = {}
        for node in self.order:
            inputs = tuple(new[source] for source in node.inputs)
            new[node] = rule(node, node if inputs == node.inputs else replace(node, inputs=inputs))
        return Graph({name: new[node] for name, node in self.outputs.items()})
