"""What a convolution takes in from its neighbours: first constants, and then the work of its epilogue."""

from dataclasses import replace

import numpy as np

from isa_spec.instructions.img2col import MOST_PADDING
from tilelang.graph.nodes import Graph, Kind, Node


def _absorbing(conv: Node, other: Node) -> Node:
    return replace(conv, ops=conv.ops + other.ops)


def _convolution_under(graph: Graph, old: Node, new: Node) -> tuple[Node, list[Node]] | None:
    """A convolution that only this element-wise node reads, and the node's other inputs."""
    for position in reversed(range(len(new.inputs) if new.kind is Kind.MAP else 0)):
        conv, others = new.inputs[position], [*new.inputs[:position], *new.inputs[position + 1 :]]
        is_free = conv.kind is Kind.CONV and not conv["relu"] and graph.has_one_use(old.inputs[position])
        if is_free and conv.shape == new.shape and (position == 0 or new["what"] != "sub"):
            return conv, others
    return None


def fold_into_convolutions(graph: Graph) -> Graph:
    """Zero padding before one, and a factor or an offset for each channel after it, which is what BatchNorm is."""

    def rule(old: Node, new: Node) -> Node:
        if new.kind is Kind.CONV:
            return _with_padding_inside(new)
        found = _convolution_under(graph, old, new)
        if not found or new["what"] not in ("add", "sub", "mul") or not found[1][0].is_constant:
            return new
        conv, (operand,) = found
        if any(extent > 1 for axis, extent in enumerate((1, 1, 1, 1, *operand.shape)[-4:]) if axis != 1):
            return new
        values = np.broadcast_to(operand["value"].reshape(-1), conv.shape[1]).astype(np.float32)
        bias = np.zeros_like(values) if conv["bias"] is None else conv["bias"]
        if new["what"] == "mul":
            return _absorbing(conv.having(weight=conv["weight"] * values[:, None, None, None], bias=bias * values), new)
        return _absorbing(conv.having(bias=new["function"](bias, values)), new)

    return graph.rewritten(rule)


def _with_padding_inside(conv: Node) -> Node:
    pad = conv.inputs[0]
    if pad.kind is not Kind.ASSEMBLE or pad["fill"] != 0 or pad.shape[:2] != pad.inputs[0].shape[:2]:
        return conv
    axes = zip(conv["window"]["padding"], pad["origins"][0][2:], pad.inputs[0].shape[2:], pad.shape[2:], strict=True)
    padding = tuple((first + start, last + total - start - size) for (first, last), start, size, total in axes)
    if np.max(padding) > MOST_PADDING:
        return conv
    return _absorbing(replace(conv.having(window=conv["window"] | {"padding": padding}), inputs=pad.inputs), pad)


def fuse_epilogues(graph: Graph) -> Graph:
    """A residual add and a ReLU, which the cube core does on the way out."""

    def rule(old: Node, new: Node) -> Node:
        if not (found := _convolution_under(graph, old, new)):
            return new
        conv, others = found
        if new["what"] == "relu":
            return _absorbing(conv.having(relu=True), new)
        # The cube core adds by a multiply, which would spread a mask's infinities to other channels.
        if (
            new["what"] == "add"
            and len(conv.inputs) == 1
            and others[0].shape == conv.shape
            and not others[0].is_constant
        ):
            return _absorbing(replace(conv, inputs=(*conv.inputs, *others)), new)
        return new

    return graph.rewritten(rule)
