"""Chooses NCHW or NC1HWC0 for every image of a graph.

Convolutions and pooling work on NC1HWC0. What follows them stays so for as long as it can: element-wise work, sums over
pixels, and joins, cuts and padding that keep blocks of channels whole. A conversion is made only where that ends.
"""

from dataclasses import replace

import numpy as np

from isa_spec.formula import ceil_div
from tilelang.graph.nodes import Graph, Kind, Node, Shape, constant, viewed
from tilelang.graph.translate.call import is_float

_KEEP_PADDING_FINITE = frozenset(
    "abs add clip copy elu erf gelu hardsigmoid hardswish leakyrelu max min mish mul neg prelu relu selu sigmoid"
    " softplus sub swish tanh".split()
)
"""A convolution multiplies the channels that pad a block by zero, which an infinity would survive as NaN."""


class _Layouts:
    def __init__(self, c0: int, spreads: bool) -> None:
        self.c0, self.spreads = c0, spreads
        self.plain: dict[Node, Node] = {}
        self.blocked: dict[Node, Node] = {}
        self.made_blocked: set[Node] = set()

    def shape(self, plain: Shape) -> Shape:
        batch, channels, height, width = (1, 1, 1, 1, *plain)[-4:]
        return batch, ceil_div(channels, self.c0), height, width, self.c0

    def _converted(self, node: Node, source: Node, shape: Shape) -> Node:
        if source.size == np.prod(shape) and source.shape[2:4] == (1, 1):
            return viewed(source, shape)
        return Node(
            Kind.LAYOUT, (source,), shape, node.dtype, node.name, ("ToNCHW" if len(shape) == 4 else "ToNC1HWC0",)
        )

    def as_plain(self, node: Node) -> Node:
        if node not in self.plain:
            self.plain[node] = self._converted(node, self.blocked[node], node.shape)
        return self.plain[node]

    def as_blocked(self, node: Node) -> Node:
        if node not in self.blocked:
            image, shape = viewed(self.plain[node], (1, 1, 1, 1, *node.shape)[-4:]), self.shape(node.shape)
            if node.is_constant:
                padded = np.pad(image["value"], ((0, 0), (0, -image.shape[1] % self.c0), (0, 0), (0, 0)))
                self.blocked[node] = constant(
                    np.moveaxis(padded.reshape(*shape[:2], self.c0, *shape[2:4]), 2, -1), node.name
                )
            else:
                self.blocked[node] = self._converted(node, image, shape)
        return self.blocked[node]

    def _operand(self, source: Node, node: Node) -> Node:
        """One with a single channel is the same for all of a block."""
        image = (1, 1, 1, 1, *source.shape)[-4:]
        if source.number is not None:
            return constant(np.array(source.number, source.dtype), source.name)
        return viewed(self.as_plain(source), (*image, 1)) if image[1] < node.shape[1] else self.as_blocked(source)

    def _in_blocks(self, node: Node) -> Node | None:
        """The node on NC1HWC0 images, if it can be and that saves a conversion."""
        inputs, c0 = node.inputs, self.c0
        if node.kind in (Kind.CONV, Kind.POOL):
            made = node.having(channels=inputs[0].shape[1])
            return replace(made, inputs=tuple(map(self.as_blocked, inputs)), shape=self.shape(node.shape))
        if node.kind is Kind.FOLD:
            return replace(node, inputs=tuple(map(self.as_plain, inputs)), shape=self.shape(node.shape))
        if len(node.shape) != 4 or not self.spreads or not all(is_float(each.dtype) for each in (node, *inputs)):
            return None
        if not any(
            each in self.made_blocked and (node.kind is not Kind.MAP or each.shape[1] == node.shape[1])
            for each in inputs
        ):
            return None
        whole = all(
            each.shape[1] % c0 == 0 for each in (node, *inputs) if len(each.shape) == 4 and node.kind is not Kind.MAP
        )
        same_channels = all(each.shape[1:2] == node.shape[1:2] for each in inputs)
        made = replace(node, shape=self.shape(node.shape))
        if node.kind is Kind.MAP and (node.shape[1] % c0 == 0 or node["what"] in _KEEP_PADDING_FINITE):
            return replace(made, inputs=tuple(self._operand(each, node) for each in inputs))
        if (
            node.kind is Kind.SLICE
            and (whole or same_channels)
            and node["starts"][1] % c0 == 0
            and node["steps"][1] == 1
        ):
            made = made.having(starts=self._origin(node["starts"]), steps=(*node["steps"], 1))
        elif node.kind is Kind.ASSEMBLE and (whole or same_channels) and all(at[1] % c0 == 0 for at in node["origins"]):
            made = made.having(origins=tuple(map(self._origin, node["origins"])))
        elif node.kind is not Kind.REDUCE or node["axes"].start < 2:
            return None
        return replace(made, inputs=tuple(map(self.as_blocked, inputs)))

    def _origin(self, plain: Shape) -> Shape:
        return plain[0], plain[1] // self.c0, *plain[2:], 0

    def add(self, node: Node) -> None:
        made = self._in_blocks(node)
        if made is None:
            self.plain[node] = replace(node, inputs=tuple(map(self.as_plain, node.inputs))) if node.inputs else node
        elif self.spreads:
            self.blocked[node] = made
            self.made_blocked.add(node)
        else:
            self.plain[node] = self._converted(node, made, node.shape)


def choose_layouts(graph: Graph, c0: int, spreads: bool = True) -> Graph:
    """Unless NC1HWC0 `spreads`, each convolution and pooling converts its own input and output."""
    layouts = _Layouts(c0, spreads)
    for node in graph.order:
        layouts.add(node)
    return Graph({name: layouts.as_plain(node) for name, node in graph.outputs.items()})
