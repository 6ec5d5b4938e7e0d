"""Size arithmetic for the code around a kernel."""

from typing import Any


def cdiv(a: Any, b: Any) -> Any:
    """`a / b` rounded up, on ints or on a kernel's run-time values."""
    return (a + b - 1) // b


def next_power_of_2(x: int) -> int:
    """The least power of two that is at least `x`."""
    return 1 << (int(x) - 1).bit_length() if x > 1 else 1
