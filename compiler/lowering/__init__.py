"""How each operation becomes instructions. Importing a module here registers its lowerings."""

from compiler.lowering import (
    convolution,
    copies,
    maps,
    multiply,
    printing,
    rearrange,
    reductions,
    sorting,
    strided,
    transcendental,
)

__all__ = [
    "convolution",
    "copies",
    "maps",
    "multiply",
    "printing",
    "rearrange",
    "reductions",
    "sorting",
    "strided",
    "transcendental",
]
