"""Operators that sum along axes: products, reductions, softmax and the norms."""

import math
from collections.abc import Sequence

import numpy as np

import tilelang.language as T
from tilelang.graph.nodes import Kind, Node, constant, viewed
from tilelang.graph.translate.call import TRANSLATIONS, Call, Unsupported, is_float, translates

TRANSLATIONS["MatMul"] = lambda call: call.matmul(call.x, call.input(1))


@translates("Gemm")
def _gemm(call: Call) -> Node:
    a, b = (
        call.transposed(call.input(n), (1, 0) if call.get(f"trans{side}") else (0, 1)) for n, side in enumerate("AB")
    )
    result, alpha, beta, c = call.matmul(a, b), call.get("alpha", 1.0), call.get("beta", 1.0), call.optional(2)
    result = result if alpha == 1 else call.mul(result, alpha)
    if c is None or beta == 0:
        return result
    return call.add(result, c) if beta == 1 else call.map("axpy", lambda y, c: y + c * beta, result, c)


def _mean(call: Call, x: Node, axes: Sequence[int]) -> Node:
    if not is_float(x.dtype):
        raise Unsupported("it averages integers")
    total = call.reduce("sum", x, axes)
    return total if total is x else call.div(total, x.size / total.size)


def _reduced(call: Call, how: str, x: Node, axes: Sequence[int]) -> Node:
    if how == "Mean":
        return _mean(call, x, axes)
    if how in ("Sum", "Max", "Min"):
        return call.reduce(how.lower(), x, axes)
    total = call.reduce("sum", call.map("abs", T.abs, x) if how == "L1" else call.mul(x, x), axes)
    return call.map("sqrt", T.sqrt, total) if how == "L2" else total


def _without(call: Call, x: Node, axes: Sequence[int]) -> Node:
    return x if call.get("keepdims", 1) else viewed(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


@translates(*(f"Reduce{how}" for how in ("Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare")))
def _reduce(call: Call) -> Node:
    axes = [call.axis(axis) for axis in call.setting("axes", 1, ())]
    axes = axes or ([] if call.get("noop_with_empty_axes") else list(range(len(call.x.shape))))
    return _without(call, _reduced(call, call.op.removeprefix("Reduce"), call.x, axes), axes)


@translates("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(call: Call) -> Node:
    return _reduced(call, "Max" if "Max" in call.op else "Mean", call.x, range(2, len(call.x.shape)))


@translates("ArgMax", "ArgMin")
def _position(call: Call) -> Node:
    x, axis, takes_last = call.x, call.axis(call.get("axis", 0)), call.get("select_last_index", 0)
    best = call.reduce(call.op[3:].lower(), x, [axis])
    places = np.arange(x.shape[axis], dtype=np.float32).reshape(-1, *[1] * (len(x.shape) - axis - 1))
    elsewhere = T.float32(0 if takes_last else x.shape[axis] - 1)
    found = call.map(
        "place",
        lambda x, best, i: T.if_then_else(x == best, T.float32(i), elsewhere),
        x,
        best,
        places,
        dtype=np.float32,
    )
    chosen = call.reduce("max" if takes_last else "min", found, [axis])
    return _without(call, call.map("trunc", T.int32, chosen, dtype=np.int64), [axis])


@translates("CumSum")
def _running_sum(call: Call) -> Node:
    if call.get("exclusive") or call.get("reverse"):
        raise Unsupported("it is exclusive or reversed")
    x, axis = call.x, call.axis(call.value(1).item())
    lines = viewed(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))
    return viewed(call.node(Kind.CUMSUM, [lines], lines.shape), x.shape)


@translates("Softmax", "LogSoftmax")
def _softmax(call: Call) -> Node:
    x, axis = call.x, call.axis(call.get("axis", -1 if call.opset >= 13 else 1))
    axes = [axis] if call.opset >= 13 else range(axis, len(x.shape))
    shifted = call.sub(x, call.reduce("max", x, axes))
    powers = call.map("exp", T.exp, shifted)
    total = call.reduce("sum", powers, axes)
    if call.op == "Softmax":
        return call.div(powers, total)
    return call.sub(shifted, call.map("log", T.log, total))


def _normalised(call: Call, x: Node, axes: Sequence[int], centres: bool = True) -> Node:
    epsilon = call.get("epsilon", 1e-5)
    x = call.sub(x, _mean(call, x, axes)) if centres else x
    return call.mul(x, call.map("rsqrt", lambda v: 1 / T.sqrt(v + epsilon), _mean(call, call.mul(x, x), axes)))


@translates("LayerNormalization", "RMSNormalization")
def _layer_norm(call: Call) -> Node:
    axes = range(call.axis(call.get("axis", -1)), len(call.x.shape))
    scaled = call.mul(_normalised(call, call.x, axes, call.op == "LayerNormalization"), call.input(1))
    return scaled if call.optional(2) is None else call.add(scaled, call.input(2))


def _by_channel(call: Call, values: Node) -> Node:
    return viewed(values, (call.x.shape[1], *[1] * (len(call.x.shape) - 2)))


@translates("InstanceNormalization", "GroupNormalization")
def _group_norm(call: Call) -> Node:
    x, groups = call.x, call.get("num_groups", call.x.shape[1])
    normal = _normalised(call, viewed(x, (x.shape[0], groups, x.size // x.shape[0] // groups)), [2])
    if call.input(1).size == groups:
        return viewed(
            call.add(call.mul(normal, viewed(call.input(1), (groups, 1))), viewed(call.input(2), (groups, 1))), x.shape
        )
    return call.add(
        call.mul(viewed(normal, x.shape), _by_channel(call, call.input(1))), _by_channel(call, call.input(2))
    )


@translates("BatchNormalization")
def _batch_norm(call: Call) -> Node:
    if call.get("training_mode"):
        raise Unsupported("it is in training mode")
    gamma, beta, mean, variance = (call.value(position).astype(np.float64) for position in range(1, 5))
    gain = gamma / np.sqrt(variance + call.get("epsilon", 1e-5))
    factor, offset = (_by_channel(call, constant(each, call.name)) for each in (gain, beta - mean * gain))
    return call.add(call.mul(call.x, factor), offset)


@translates("LpNormalization")
def _unit_length(call: Call) -> Node:
    length = _reduced(call, f"L{call.get('p', 2)}", call.x, [call.axis(call.get("axis", -1))])
    return call.map("scale", lambda x, length: x / T.max(length, 1e-30), call.x, length)


@translates("LRN")
def _local_response(call: Call) -> Node:
    x, size, rest = call.x, call["size"], [0] * (len(call.x.shape) - 2)
    squares = call.padded(call.mul(x, x), [0, (size - 1) // 2, *rest], [0, size // 2, *rest])
    total = call.sliced(squares, {1: range(x.shape[1])})
    for first in range(1, size):
        total = call.add(total, call.sliced(squares, {1: range(first, first + x.shape[1])}))
    bias, alpha, beta = call.get("bias", 1.0), call.get("alpha", 1e-4) / size, call.get("beta", 0.75)
    return call.map("lrn", lambda x, total: x * T.exp(T.log(total * alpha + bias) * -beta), x, total)
