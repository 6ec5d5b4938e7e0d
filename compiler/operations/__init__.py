"""Tile operations: what each takes, touches and means. `compiler.lowering` turns them into instructions."""

from compiler.operations import (
    convolution,
    copy,
    lifetime,
    matrix,
    printing,
    rearrange,
    reduce,
    registers,
    sorting,
    strided,
    sync,
    threads,
)
from compiler.operations.record import OPERATIONS

__all__ = [
    "OPERATIONS",
    "convolution",
    "copy",
    "lifetime",
    "matrix",
    "printing",
    "rearrange",
    "reduce",
    "registers",
    "sorting",
    "strided",
    "sync",
    "threads",
]
