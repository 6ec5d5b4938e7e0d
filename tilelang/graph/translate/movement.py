"""Operators that only select, repeat or rearrange elements."""

import itertools
import math
from typing import Any

import numpy as np

import tilelang.language as T
from tilelang.graph.nodes import Kind, Node, constant, viewed
from tilelang.graph.translate.call import TRANSLATIONS, Call, Unsupported, translates

TRANSLATIONS["Identity"] = lambda call: call.x
TRANSLATIONS["Size"] = lambda call: constant(np.int64(call.x.size))
TRANSLATIONS["Shape"] = lambda call: constant(np.array(call.x.shape[call.get("start", 0) : call.get("end")], np.int64))
TRANSLATIONS["Expand"] = lambda call: call.expanded(call.x, tuple(call.value(1).tolist()))
TRANSLATIONS["Transpose"] = lambda call: call.transposed(call.x, call.get("perm") or range(len(call.x.shape))[::-1])


@translates("Dropout")
def _dropout(call: Call) -> Node:
    if call.setting("training_mode", 2):
        raise Unsupported("it is in training mode")
    return call.x


@translates("Reshape")
def _reshape(call: Call) -> Node:
    x, asked = call.x, enumerate(call.value(1).tolist())
    shape = [x.shape[axis] if extent == 0 and not call.get("allowzero") else extent for axis, extent in asked]
    if shape.count(-1) == 1:
        shape[shape.index(-1)] = x.size // -math.prod(shape)
    return viewed(x, shape)


@translates("Flatten")
def _flatten(call: Call) -> Node:
    axis = call.get("axis", 1)
    return viewed(call.x, (math.prod(call.x.shape[:axis]), math.prod(call.x.shape[axis:])))


@translates("Squeeze")
def _squeeze(call: Call) -> Node:
    shape, axes = call.x.shape, [call.axis(axis) for axis in call.setting("axes", 1, ())]
    return viewed(call.x, [n for axis, n in enumerate(shape) if (axis not in axes if axes else n != 1)])


@translates("Unsqueeze")
def _unsqueeze(call: Call) -> Node:
    shape, axes = list(call.x.shape), np.ravel(call.setting("axes", 1)).tolist()
    for axis in sorted(call.axis(axis, len(call.x.shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return viewed(call.x, shape)


@translates("Slice")
def _slice(call: Call) -> Node:
    starts, ends = call.setting("starts", 1), call.setting("ends", 2)
    axes, steps = call.setting("axes", 3, range(len(starts))), call.setting("steps", 4, [1] * len(starts))
    cuts = {call.axis(axis): cut for axis, *cut in zip(axes, starts, ends, steps, strict=True)}
    shape = call.x.shape  # going backwards from before the start takes the first element, where Python takes none
    return call.sliced(
        call.x, {axis: range(shape[axis])[max(a, -shape[axis]) : b : step] for axis, (a, b, step) in cuts.items()}
    )


@translates("Split")
def _split(call: Call) -> list[Node]:
    axis, count = call.axis(call.get("axis", 0)), len(call.proto.output)
    extent = call.x.shape[axis]
    each = -(-extent // count)
    edges = [0, *itertools.accumulate(call.setting("split", 1) or [each] * (count - 1) + [extent - each * (count - 1)])]
    if edges[-1] != extent or edges != sorted(edges):
        raise ValueError(f"its parts do not add up to {extent}")
    return [call.sliced(call.x, {axis: range(*pair)}) for pair in itertools.pairwise(edges)]


@translates("Concat")
def _concat(call: Call) -> Node:
    parts = [each for each in call.given if each.size]
    axis, shape = call.axis(call["axis"], len(parts[0].shape)), parts[0].shape
    if any((*each.shape[:axis], shape[axis], *each.shape[axis + 1 :]) != shape for each in parts):
        raise ValueError(f"its inputs differ on another axis than {axis}")
    *starts, total = 0, *itertools.accumulate(each.shape[axis] for each in parts)
    origins = tuple(tuple(start * (other == axis) for other in range(len(shape))) for start in starts)
    joined = call.node(Kind.ASSEMBLE, parts, (*shape[:axis], total, *shape[axis + 1 :]), origins=origins, fill=None)
    return joined if len(parts) > 1 else parts[0]


def _gathered(call: Call, x: Node, axis: int, indices: Node) -> Node:
    outer, rows, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shape = (*outer, *indices.shape, *inner)
    if indices.is_constant and indices.size:
        places = indices["value"].reshape(-1).astype(np.int64)
        if places.min() < -rows or places.max() >= rows:
            raise ValueError(f"an index lies outside the {rows} rows")
        run = range(places[0] % rows, places[0] % rows + len(places))
        if np.array_equal(places % rows, run):
            return viewed(call.sliced(x, {axis: run}), shape)
    table = viewed(x, (math.prod(outer), rows, math.prod(inner)))
    flat = viewed(indices, [indices.size])
    return viewed(call.node(Kind.GATHER, [table, flat], (table.shape[0], flat.size, table.shape[2])), shape)


def picked(call: Call, x: Node, axis: int, places: np.ndarray) -> Node:
    """The elements at these places on one axis."""
    step = int(places[-1] - places[0]) // max(len(places) - 1, 1) or 1
    if np.array_equal(places, run := range(int(places[0]), int(places[0]) + step * len(places), step)):
        return call.sliced(x, {axis: run})
    if 0 < axis == len(x.shape) - 1:  # a gather moves each row by itself, and here a row would be one element
        order = [*range(axis - 1), axis, axis - 1]
        return call.transposed(picked(call, call.transposed(x, order), axis - 1, places), order)
    return _gathered(call, x, axis, constant(places, call.name))


TRANSLATIONS["Gather"] = lambda call: _gathered(call, call.x, call.axis(call.get("axis", 0)), call.input(1))


@translates("GatherElements")
def _gather_elements(call: Call) -> Node:
    x, indices, axis = call.x, call.input(1), call.axis(call.get("axis", 0))
    rows, step = x.shape[axis], math.prod(x.shape[axis + 1 :])
    corners = np.ravel_multi_index([each * (n != axis) for n, each in enumerate(np.indices(indices.shape))], x.shape)

    def place(index: Any, corner: Any) -> Any:
        """An index outside its axis must stay outside the flat tensor."""
        inside = corner + T.if_then_else(index < 0, index + rows, index) * step
        return T.if_then_else(T.And(index >= -rows, index < rows), inside, x.size)

    if indices.is_constant:
        places = constant(np.arange(rows)[indices["value"]] * step + corners)
    else:
        places = call.map("index", place, indices, corners)
    return _gathered(call, viewed(x, [x.size]), 0, places)


@translates("GatherND")
def _gather_nd(call: Call) -> Node:
    """Its indices are constants, so it is tried on the elements' own numbers."""
    (places,) = call.evaluate(np.arange(call.x.size).reshape(call.x.shape))
    return _gathered(call, viewed(call.x, [call.x.size]), 0, constant(places, call.name))


@translates("Pad")
def _pad(call: Call) -> Node:
    x, mode, amounts = call.x, call.get("mode", "constant"), call.setting("pads", 1)
    before, after = [0] * len(x.shape), [0] * len(x.shape)
    axes = call.setting("axes", 3, range(len(x.shape)))
    for axis, first, last in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        before[call.axis(axis)], after[call.axis(axis)] = first, last
    if mode == "constant":
        return call.padded(x, before, after, np.ravel(call.setting("value", 2, 0)).item())
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        kept = np.arange(max(-first, 0), x.shape[axis] - max(-last, 0))
        x = picked(call, x, axis, np.pad(kept, (max(first, 0), max(last, 0)), mode))
    return x


def repeated(call: Call, x: Node, times: list[int], each_element: bool) -> Node:
    """On each axis, either every element or the whole axis comes so many times."""
    pairs = [((n, 1), (n, k)) if each_element else ((1, n), (k, n)) for n, k in zip(x.shape, times, strict=True)]
    before, after = (tuple(itertools.chain(*side)) for side in zip(*pairs, strict=True))
    return viewed(call.expanded(viewed(x, before), after), [n * k for n, k in zip(x.shape, times, strict=True)])


TRANSLATIONS["Tile"] = lambda call: repeated(call, call.x, call.value(1).tolist(), False)


@translates("DepthToSpace", "SpaceToDepth")
def _shuffle_pixels(call: Call) -> Node:
    (n, c, h, w), side = call.x.shape, call["blocksize"]
    by_channel = call.get("mode") == "CRD"
    if call.op == "SpaceToDepth":
        parts = viewed(call.x, (n, c, h // side, side, w // side, side))
        turned = call.transposed(parts, (0, 1, 3, 5, 2, 4) if by_channel else (0, 3, 5, 1, 2, 4))
        return viewed(turned, (n, c * side**2, h // side, w // side))
    c //= side**2
    parts = viewed(call.x, (n, c, side, side, h, w) if by_channel else (n, side, side, c, h, w))
    return viewed(
        call.transposed(parts, (0, 1, 4, 2, 5, 3) if by_channel else (0, 3, 4, 1, 5, 2)), (n, c, h * side, w * side)
    )
