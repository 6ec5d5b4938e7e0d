"""Whole ONNX models on the simulated chip. docs/models.md is the manual.

reading -> importing (translate/) -> folding, stems -> layout -> precision -> layers -> kernels -> linking -> report
"""

from typing import TYPE_CHECKING, Any

from tilelang.graph.nodes import ModelError

if TYPE_CHECKING:
    from tilelang.graph.model import Model
    from tilelang.graph.report import Report

__all__ = ["ModelError", "compile", "run"]


def compile(model: Any, *, dtype: Any = "float16", **settings: Any) -> "Model":
    """A callable model, from the path of an ONNX file or an `onnx.ModelProto`. It takes `tilelang.jit`'s keywords."""
    from tilelang.graph.model import Model  # it needs the onnx extra

    return Model(model, dtype, **settings)


def run(model: Any, inputs: Any, **settings: Any) -> "Report":
    """Compile a model and run it once, on its one input or on a dict of them. The report holds the outputs."""
    return compile(model, **settings).profile(inputs)
