"""Buffers and calls outside any kernel, on which an operation's argument checks can be tried."""

from types import SimpleNamespace
from typing import Any

from compiler.ir import nodes
from tilelang.language.builder import Instruction as Call
from tilelang.language.builder import Op
from tilelang.language.program import PrimFunc
from tilelang.language.scalars import Scalar as PrimExpr
from tilelang.language.scalars import as_dtype
from tilelang.language.tensors import Tensor as Buffer
from tilelang.language.tensors import as_shape

__all__ = ["Buffer", "Call", "PrimExpr", "PrimFunc", "decl_buffer", "op"]

op = SimpleNamespace(Op=Op)


def decl_buffer(shape: Any, dtype: Any = "float32", name: str = "buffer", scope: str = "") -> Buffer:
    """An on-chip buffer that belongs to no kernel."""
    return Buffer(nodes.Buffer(name, as_dtype(dtype), as_shape(shape), nodes.Unplaced.SHARED))
