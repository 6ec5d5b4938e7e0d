"""Made-up arguments for a whole call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilelang import npu
from tilelang.runtime import limits, tensors, views
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.signature import Binding
from tilelang.utils.tensor import TensorSupplyType, supply


def completed(
    kernel: JITKernel, given: Mapping[str, Any], kind: TensorSupplyType = TensorSupplyType.Normal, seed: int = 0
) -> dict[str, Any]:
    """`given`, and an array for each input tensor that it lacks. It must fix every size and scalar."""
    signature = kernel.signature
    sizes = signature.bind(given, Binding()).scalars
    needed = {
        name: signature.bytes_of(tensor, sizes) for name, tensor in signature.tensors.items() if name not in given
    }
    limits.require_room_on_chip(needed, kernel.platform)
    limits.require_room_on_host(needed)
    lacking = (tensor for name, tensor in signature.inputs.items() if name not in given)
    runs = {each: supply(each.name, each.dtype, signature.shape_of(each, sizes), kind, seed) for each in lacking}
    return {**given, **{tensor.name: views.seen(tensor, run, sizes) for tensor, run in runs.items()}}


def positional(kernel: JITKernel, arguments: Mapping[str, Any], as_torch: bool) -> list[Any]:
    """Copies of NumPy `arguments` in the order of a call, if asked as torch tensors on the device."""

    def copy_of(name: str) -> Any:
        if name not in kernel.signature.inputs:
            return arguments[name]
        array = views.copy_of(np.asarray(arguments[name]))
        return npu.adopt(tensors.to_torch(array, kernel.signature.inputs[name].dtype), ()) if as_torch else array

    return [copy_of(name) for name in kernel.signature.arguments]
