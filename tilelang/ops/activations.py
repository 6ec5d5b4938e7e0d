"""Activation functions, as expressions of one float32 element in a `T.Parallel`."""

import math
from collections.abc import Callable
from typing import Any

import tilelang.language as T


def relu(x: Any) -> Any:
    return T.max(x, 0)


def sigmoid(x: Any) -> Any:
    return T.sigmoid(x)


def silu(x: Any) -> Any:
    return x / (1 + T.exp(-x))


def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + T.erf(x * math.sqrt(0.5)))


def gelu_tanh(x: Any) -> Any:
    """The tanh approximation, through (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u))."""
    slope = -2 * math.sqrt(2 / math.pi)
    return x / (1 + T.exp(x * (x * x * (0.044715 * slope) + slope)))


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": relu,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "silu": silu,
    "sigmoid": sigmoid,
    "tanh": T.tanh,
}
