"""Element-wise operators. Their functions get float32 or int32 elements, and a bool is the float 0 or 1."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx

import tilelang.language as T
from tilelang.graph.nodes import Node, constant
from tilelang.graph.translate.call import TRANSLATIONS, Call, Unsupported, is_float, is_integer, translates
from tilelang.ops import activations


def _flag(condition: Any) -> Any:
    return T.if_then_else(condition, T.float32(1), T.float32(0))


def _softplus(x: Any) -> Any:
    return T.max(x, 0) + T.log1p(T.exp(-T.abs(x)))


def _hard_sigmoid(x: Any, alpha: float = 1 / 6, beta: float = 0.5) -> Any:
    return T.min(T.max(x * alpha + beta, 0), 1)


def _elu(x: Any, alpha: float, gamma: float = 1.0) -> Any:
    return T.if_then_else(x > 0, x, alpha * (T.exp(x) - 1)) * gamma


_UNARY: dict[str, Callable[..., Any]] = {
    "Abs": T.abs,
    "Ceil": T.ceil,
    "Cos": T.cos,
    "Erf": T.erf,
    "Exp": T.exp,
    "Floor": T.floor,
    "HardSwish": lambda x: x * _hard_sigmoid(x),
    "Log": T.log,
    "Mish": lambda x: x * T.tanh(_softplus(x)),
    "Neg": operator.neg,
    "Not": lambda x: 1 - x,
    "Reciprocal": lambda x: 1 / x,
    "Relu": activations.relu,
    "Round": T.round,
    "Sigmoid": T.sigmoid,
    "Sign": lambda x: T.if_then_else(x > 0, 1, T.if_then_else(x < 0, -1, x)),
    "Sin": T.sin,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + T.abs(x)),
    "Sqrt": T.sqrt,
    "Tanh": T.tanh,
}
_WITH_ATTRIBUTES: dict[str, tuple[Callable[..., Any], dict[str, float]]] = {
    "Celu": (lambda x, alpha: _elu(x / alpha, 1.0, alpha), {"alpha": 1.0}),
    "Elu": (_elu, {"alpha": 1.0}),
    "HardSigmoid": (_hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": (lambda x, alpha: T.if_then_else(x < 0, x * alpha, x), {"alpha": 0.01}),
    "Selu": (_elu, {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805}),
    "Swish": (lambda x, alpha: x * T.sigmoid(x * alpha), {"alpha": 1.0}),
}
_FOLDED: dict[str, Callable[[Any, Any], Any]] = {
    "And": operator.mul,
    "Max": T.max,
    "Min": T.min,
    "Or": T.max,
    "PRelu": lambda x, slope: T.if_then_else(x < 0, x * slope, x),
    "Xor": lambda a, b: T.abs(a - b),
}
_COMPARISONS = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}
_POWERS: dict[float, Callable[[Any], Any]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: T.sqrt,
    -0.5: lambda x: 1 / T.sqrt(x),
    -1: lambda x: 1 / x,
}

TRANSLATIONS["Sub"] = lambda call: call.sub(call.x, call.input(1))
TRANSLATIONS["Mul"] = lambda call: call.mul(call.x, call.input(1))


@translates(*_UNARY)
def _unary(call: Call) -> Node:
    return call.map(call.op.lower(), _UNARY[call.op], call.x)


@translates(*_WITH_ATTRIBUTES)
def _with_attributes(call: Call) -> Node:
    function, defaults = _WITH_ATTRIBUTES[call.op]
    return call.map(
        call.op.lower(), partial(function, **{name: call.get(name, x) for name, x in defaults.items()}), call.x
    )


@translates(*_FOLDED)
def _folded(call: Call) -> Node:
    return reduce(lambda a, b: call.map(call.op.lower(), _FOLDED[call.op], a, b), call.given)


@translates(*_COMPARISONS)
def _comparison(call: Call) -> Node:
    test = _COMPARISONS[call.op]
    return call.map("compare", lambda a, b: _flag(test(a, b)), call.x, call.input(1), dtype=bool)


@translates("IsNaN")
def _is_nan(call: Call) -> Node:
    return call.map("compare", lambda x: _flag(T.isnan(x)), call.x, dtype=bool)


@translates("Add", "Sum", "Mean")
def _sum(call: Call) -> Node:
    total = reduce(call.add, call.given)
    return call.div(total, float(len(call.given))) if call.op == "Mean" else total


@translates("Div")
def _divide(call: Call) -> Node:
    divisor = call.input(1)
    return call.map("div", T.truncdiv, call.x, divisor) if is_integer(divisor.dtype) else call.div(call.x, divisor)


@translates("Pow")
def _power(call: Call) -> Node:
    if is_integer(call.x.dtype):
        raise Unsupported("its base is an integer")
    exponent = call.input(1)
    if exponent.number in _POWERS:
        return call.expanded(call.map("pow", _POWERS[exponent.number], call.x), exponent.shape)
    return call.map("pow", lambda a, b: T.pow(T.float32(a), T.float32(b)), call.x, exponent)


@translates("Gelu")
def _gelu(call: Call) -> Node:
    return call.map("gelu", activations.gelu_tanh if call.get("approximate") == "tanh" else activations.gelu, call.x)


def _is_no_limit(limit: Node, side: str) -> bool:
    """Exporters write the end of the type's range for a side that is open."""
    end = np.iinfo(np.int32).max if is_integer(limit.dtype) else math.inf
    return limit.number is not None and (limit.number >= end if side == "max" else limit.number <= -end - 1)


@translates("Clip")
def _clip(call: Call) -> Node:
    x = call.x
    for name, position, function in (("min", 1, T.max), ("max", 2, T.min)):
        limit = call.optional(position) or (None if call.get(name) is None else constant(np.float32(call[name])))
        if limit is not None and not _is_no_limit(limit, name):
            x = call.map("clip", function, x, limit)
    return x


@translates("Where")
def _where(call: Call) -> Node:
    condition, a, b = call.given
    if condition.number is not None:
        return call.expanded(a if condition.number else b, np.broadcast_shapes(condition.shape, a.shape, b.shape))
    kind = T.int32 if is_integer(a.dtype) else T.float32
    return call.map("where", lambda c, a, b: T.if_then_else(c != 0, kind(a), kind(b)), condition, a, b, dtype=a.dtype)


@translates("Cast", "CastLike")
def _cast(call: Call) -> Node:
    """Floats of every width are held alike, and so are integers."""
    x = call.x
    to = call.input(1).dtype if call.op == "CastLike" else np.dtype(onnx.helper.tensor_dtype_to_np_dtype(call["to"]))
    if x.is_constant:
        return constant(x["value"].astype(to), x.name)
    if to.kind in "OSUc" or (is_float(to) and to.itemsize < 2):
        raise Unsupported(f"it converts to {to}")
    if to == x.dtype or (is_float(to) and is_float(x.dtype)) or {to.name, x.dtype.name} == {"int32", "int64"}:
        return x
    if to.kind == "b":
        return call.map("compare", lambda x: _flag(x != 0), x, dtype=to)
    return call.map("trunc", T.int32, x, dtype=to) if is_integer(to) else call.map("cast", T.float32, x, dtype=to)
