"""The edges of a `T.SimdVF` region."""

from typing import Any

from compiler.ir.nodes import Op
from compiler.operations.record import operation
from isa_spec.machine import Core


@operation("simd_region", core=Core.VECTOR)
def SIMD_REGION(core: Any, op: Op) -> None:
    """With `opens`, the vector work that follows is to be register code, up to the next one. It changes no value."""
