"""The instruction set: one record per instruction, in a module per unit."""

from isa_spec.instructions import cube, dma, scalar, sync, vector, vector_cross_lane
from isa_spec.record import OPCODES

__all__ = ["OPCODES", "cube", "dma", "scalar", "sync", "vector", "vector_cross_lane"]
