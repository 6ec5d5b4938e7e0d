"""A model's first convolution usually has a stride and three channels, so it would multiply mostly padding.

The pixels of each stride become channels instead, as the image is put into NC1HWC0, and the filters follow:
7x7 at stride 2 on 3 channels is 4x4 at stride 1 on 12.
"""

from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np

import tilelang.language as T
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import BLOCK, Memory
from isa_spec.platform import Platform
from tilelang.graph.nodes import Graph, Kind, Node, constant
from tilelang.ops.relayout import unravel

_UB_PER_ELEMENT = 40  # an offset, two versions of two tiles, and the compiler's scratch
_ROWS_PER_CORE = 4  # below this, starting one more core costs more than it saves


def fold_stems(graph: Graph, chip: Platform, c0: int) -> Graph:
    def rule(old: Node, new: Node) -> Node:
        if new.kind is not Kind.CONV or new.inputs[0].shape[1] >= c0 or new.inputs[0].is_constant:
            return new
        is_first = not any(
            node.kind in (Kind.CONV, Kind.POOL) for node in (old.inputs[0], *nx.ancestors(graph.dag, old.inputs[0]))
        )
        return _folded(new, chip.capacity[Memory.UB] // _UB_PER_ELEMENT, c0) if is_first else new

    return graph.rewritten(rule)


def _folded(conv: Node, most_elements: int, c0: int) -> Node:
    image, window, weight = conv.inputs[0], conv["window"], conv["weight"]
    (batch, channels, height, width), (down, across) = image.shape, window["stride"]
    if window["groups"] > 1 or window["dilation"] != (1, 1) or height % down or width % across:
        return conv
    zeros, padding = [(0, 0), (0, 0)], []
    axes = zip(image.shape[2:], conv.shape[2:], weight.shape[2:], window["stride"], window["padding"], strict=True)
    for size, outputs, length, stride, (before, _) in axes:
        lead = -before % stride  # taps of zero, so that the window starts on a whole stride
        zeros.append((lead, -(lead + length) % stride))
        first = (before + lead) // stride
        padding.append((first, outputs - 1 + ceil_div(lead + length, stride) - first - size // stride))
    padded, depth = np.pad(weight, zeros), channels * down * across
    taps, planes = (padded.shape[2] // down, padded.shape[3] // across), ceil_div(depth, c0)
    columns = min(most_elements // (planes * c0), width // across)
    if np.min(padding) < 0 or 2 * planes * taps[0] * taps[1] > weight[0, 0].size or not columns:
        return conv
    offsets = constant(_offsets(planes, columns, c0, across, channels * down), conv.name)
    shape = batch, depth, height // down, width // across
    folded = Node(Kind.FOLD, (image, offsets), shape, image.dtype, image.name, ("ToNC1HWC0",))
    weight = padded.reshape(-1, channels, taps[0], down, taps[1], across).transpose(0, 1, 3, 5, 2, 4)
    window = window | {"kernel_size": taps, "stride": (1, 1), "padding": tuple(padding)}
    return replace(
        conv.having(weight=weight.reshape(-1, depth, *taps), window=window), inputs=(folded, *conv.inputs[1:])
    )


def _offsets(planes: int, columns: int, c0: int, across: int, rows: int) -> np.ndarray:
    """Of each element of a tile of results: its byte in the rows that were loaded, after which come zeros."""
    plane, column, lane = np.indices((planes, columns, c0))
    row, step = np.divmod(plane * c0 + lane, across)
    return ((np.minimum(row, rows) * round_up(columns * across, c0) + column * across + step) * (BLOCK // c0)).astype(
        np.int32
    )


@T.macro
def fold_image(chip: Platform, image: Any, offsets: Any, out: Any) -> None:
    batch, _, height, width, _ = T.meta_var(out.shape)
    channels, down, across = T.meta_var((image.shape[1], image.shape[2] // height, image.shape[3] // width))
    planes, columns, c0 = T.meta_var(offsets.shape)
    counts = T.meta_var((batch, height, ceil_div(width, columns)))
    tasks = T.meta_var(batch * height * counts[2])
    blocks = T.meta_var(min(ceil_div(tasks, _ROWS_PER_CORE), chip.vector_cores))
    flat_offsets = T.view(offsets, (planes, columns * c0))
    flat_out = T.view(out, (batch, planes, height, width * c0))
    with T.Kernel(blocks, is_npu=True, threads=1) as core, T.Scope("V"):
        places = T.alloc_ub(flat_offsets.shape, "int32")
        rows = T.alloc_ub((channels + 1, down, round_up(columns * across, c0)), image.dtype)
        tile = T.alloc_ub(flat_offsets.shape, image.dtype)
        T.copy(flat_offsets, places)
        for step in T.Pipelined(T.ceildiv(tasks - core, blocks), num_stages=2):
            n, row, part = unravel(step * blocks + core, counts)
            T.copy(image[n, 0, row * down, part * columns * across], rows)  # the channel too many loads as zeros
            T.tile.gather(tile, rows, places, 0)
            T.copy(tile, flat_out[n, :, row, part * columns * c0 : (part + 1) * columns * c0])
