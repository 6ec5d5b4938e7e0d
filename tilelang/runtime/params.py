"""A kernel's parameters, as programs inspect them."""

from dataclasses import dataclass
from typing import Any

from isa_spec.dtypes import DType
from isa_spec.listing import Scalar, Tensor
from isa_spec.printer import format_extent
from tilelang.runtime import tensors


@dataclass(frozen=True)
class KernelParam:
    name: str
    element: DType
    shape: list[int | str]
    """Empty for a scalar. A dimension that is known only at a call is text, such as `"M"`."""

    @classmethod
    def of(cls, param: Tensor | Scalar) -> "KernelParam":
        shape = param.shape if isinstance(param, Tensor) else ()
        return cls(param.name, param.dtype, [size if isinstance(size, int) else format_extent(size) for size in shape])

    @property
    def dtype(self) -> Any:
        """What to allocate an argument with: a torch dtype if the program has imported torch, else a NumPy one."""
        if tensors.torch_in_use():
            return tensors.torch_dtype(self.element)
        return tensors.storage_dtype(self.element).numpy
