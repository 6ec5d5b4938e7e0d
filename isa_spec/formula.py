"""Integer arithmetic that works on plain numbers and on symbols alike.

Footprints, limits and costs are written as ordinary expressions over an instruction's operands. Given
ints they compute; given a tool's own symbolic values they describe, so native code and Python read the
same formula. A formula may use `+ - * // % & | << >>`, the comparisons `< <= > >=` (which give 0 or 1)
and the functions here. It may branch in Python only on suffixes and on the architecture.
"""

from typing import Any, TypeAlias

Number: TypeAlias = Any
"""An int, or a symbol with the operators above and the methods `minimum`, `maximum` and `choose`."""


def minimum(a: Number, b: Number) -> Number:
    if not isinstance(a, int):
        return a.minimum(b)
    return min(a, b) if isinstance(b, int) else b.minimum(a)


def maximum(a: Number, b: Number) -> Number:
    if not isinstance(a, int):
        return a.maximum(b)
    return max(a, b) if isinstance(b, int) else b.maximum(a)


def choose(condition: Number, if_true: Number, if_false: Number) -> Number:
    if isinstance(condition, int):
        return if_true if condition else if_false
    return condition.choose(if_true, if_false)


def ceil_div(a: Number, b: Number) -> Number:
    return (a + (b - 1)) // b


def round_up(a: Number, multiple: int) -> Number:
    return ceil_div(a, multiple) * multiple
