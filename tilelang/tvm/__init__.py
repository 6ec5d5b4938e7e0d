"""The few names of TVM that scripts written for TileLang-Ascend use. Nothing here is built on TVM."""

from compiler.errors import CompileError as TVMError
from tilelang.tvm import tir

__all__ = ["TVMError", "tir"]
