"""The instruction set: one record per instruction, in a module per unit."""

from isa_spec.instructions import (
    cube,
    direct,
    dma,
    fixpipe,
    img2col,
    printing,
    scalar,
    simt,
    simt_arithmetic,
    sync,
    tables,
    vector,
    vector_cross_lane,
    vector_int4,
    vector_partial_reduce,
    vector_rearrange,
    vector_sort,
)
from isa_spec.record import OPCODES

__all__ = [
    "OPCODES",
    "cube",
    "direct",
    "dma",
    "fixpipe",
    "img2col",
    "printing",
    "scalar",
    "simt",
    "simt_arithmetic",
    "sync",
    "tables",
    "vector",
    "vector_cross_lane",
    "vector_int4",
    "vector_partial_reduce",
    "vector_rearrange",
    "vector_sort",
]
