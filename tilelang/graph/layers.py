"""Divides a graph into layers, each of which becomes one kernel."""

from dataclasses import dataclass, field

import networkx as nx

from tilelang.graph.nodes import Graph, Kind, Node

_NO_WORK = (Kind.INPUT, Kind.CONSTANT, Kind.VIEW)
_VECTOR = (Kind.MAP, Kind.REDUCE)
_MOST_NODES = 24
_MOST_OPERANDS = 8  # each takes a tile of UB


@dataclass(eq=False)
class Layer:
    nodes: list[Node]
    outputs: list[Node] = field(default_factory=list)
    """Those of its nodes that are read elsewhere. The others need never reach GM."""

    @property
    def kind(self) -> Kind:
        return self.nodes[0].kind

    @property
    def name(self) -> str:
        return self.nodes[0].name

    @property
    def ops(self) -> list[str]:
        return list(dict.fromkeys(op for node in self.nodes for op in node.ops))

    @property
    def inputs(self) -> list[Node]:
        """The tensors that it reads. A constant of one value is written into element-wise code."""
        sources = (
            each for node in self.nodes for each in node.inputs if node.kind is not Kind.MAP or each.number is None
        )
        return [source for source in dict.fromkeys(sources) if source not in self.nodes]

    def can_take(self, node: Node) -> bool:
        """Element-wise work and sums join one another, and a product takes element-wise work on its result."""
        if len(self.nodes) >= _MOST_NODES or len(self.inputs) >= _MOST_OPERANDS:
            return False
        if self.kind is Kind.MATMUL:
            return node.kind is Kind.MAP and node.shape == self.nodes[0].shape
        return self.kind in _VECTOR and node.kind in _VECTOR


def divide_into_layers(graph: Graph, fuses: bool) -> list[Layer]:
    """In an order in which they can run."""
    dag: nx.DiGraph = nx.DiGraph()
    homes: dict[Node, Layer] = {}
    for node in (node for node in graph.order if node.kind not in _NO_WORK):
        needed = list(dict.fromkeys(homes[source.root] for source in node.inputs if source.root in homes))
        through_views = [homes.get(source.root) for source in node.inputs if source.kind is Kind.VIEW]
        willing = [layer for layer in needed if fuses and layer not in through_views and layer.can_take(node)]
        # Joining a layer that another of its sources waits for would make a cycle.
        able = [
            layer
            for layer in willing
            if not any(other is not layer and nx.has_path(dag, layer, other) for other in needed)
        ]
        home = homes[node] = max(able, key=lambda layer: layer.nodes[0].size, default=None) or Layer([])
        home.nodes.append(node)
        dag.add_node(home)
        dag.add_edges_from((other, home) for other in needed if other is not home)
    results = set(graph.outputs.values())
    for node, home in homes.items():
        if node in results or any(homes.get(reader) is not home for reader in graph.dag.successors(node)):
            home.outputs.append(node)
    places = {layer: place for place, layer in enumerate(dag)}
    return list(nx.lexicographical_topological_sort(dag, places.__getitem__))
