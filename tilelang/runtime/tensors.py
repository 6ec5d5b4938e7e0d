"""NumPy arrays and torch tensors as the simulator's memory, without copying. Nothing here imports torch."""

import math
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from isa_spec.dtypes import DType
from tilelang.errors import ArgumentError

_TORCH_NAMES = {DType.E4M3: "float8_e4m3fn", DType.E5M2: "float8_e5m2"}
_PACKED = (np.dtype(np.int8), np.dtype(np.uint8))


def torch_in_use() -> Any:
    """The torch module if the program has imported it, else None."""
    return sys.modules.get("torch")


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def bypassing_torch_hooks() -> AbstractContextManager[Any]:
    """Keeps our own use of torch from the device stand-in, which would slow it and record it in graphs."""
    torch = sys.modules.get("torch")
    return nullcontext() if torch is None else torch._C.DisableTorchFunction()


def storage_dtype(dtype: DType) -> DType:
    """The type of a host tensor's elements. int4 is packed along the last axis, two to a byte, low half first."""
    return DType.I8 if dtype is DType.I4 else dtype


def storage_shape(dtype: DType, shape: tuple[int, ...]) -> tuple[int, ...]:
    if dtype is not DType.I4 or not shape:
        return shape
    return (*shape[:-1], shape[-1] // 2) if shape[-1] % 2 == 0 else (dtype.bytes_for(math.prod(shape)),)


def logical_shape(dtype: DType, shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:-1], shape[-1] * 2) if dtype is DType.I4 and shape else shape


@cache
def torch_dtype(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], _TORCH_NAMES.get(dtype, storage_dtype(dtype).long_name))


def as_memory(name: str, dtype: DType, value: object) -> np.ndarray:
    """The argument for the tensor parameter `name`, checked, as an array over the same bytes."""
    if isinstance(value, np.ndarray):
        return _numpy_memory(name, dtype, value)
    if is_torch(value):
        return _torch_memory(name, dtype, value)
    raise ArgumentError(f"{name} must be a NumPy array or a torch tensor, not {type(value).__name__}")


def _numpy_memory(name: str, dtype: DType, array: np.ndarray) -> np.ndarray:
    if dtype is DType.I4:
        if array.dtype not in _PACKED:
            raise ArgumentError(f"{name} is int4, so give int8 or uint8 with two elements a byte, not {array.dtype}")
    elif array.dtype != dtype.numpy:
        if array.dtype.newbyteorder() == dtype.numpy:
            raise ArgumentError(f"{name} is not in this machine's byte order; give {name}.astype('{dtype.numpy}')")
        raise ArgumentError(f"{name} must have dtype {dtype.long_name}, but has {array.dtype}")
    if not array.flags.c_contiguous:
        raise ArgumentError(f"{name} is not contiguous; give np.ascontiguousarray({name})")
    return np.asarray(array)


def _torch_memory(name: str, dtype: DType, tensor: Any) -> np.ndarray:
    torch = sys.modules["torch"]
    if tensor.dtype is not torch_dtype(dtype) and not (dtype is DType.I4 and tensor.dtype is torch.uint8):
        raise ArgumentError(f"{name} must have dtype {dtype.long_name}, but has {tensor.dtype}")
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        raise ArgumentError(f"{name} must be a dense tensor in host memory, not {tensor.layout} on {tensor.device}")
    if not tensor.is_contiguous() or tensor.is_neg():
        raise ArgumentError(f"{name} is not contiguous; give {name}.contiguous()")
    return _exported(tensor, dtype, tuple(tensor.shape))


class _Export:
    """Lends a tensor's bytes to NumPy. `Tensor.numpy` knows no bfloat16, and forbids resizing for good."""

    def __init__(self, tensor: Any, shape: tuple[int, ...], item_bytes: int) -> None:
        self.tensor = tensor
        self.__array_interface__ = {"data": (tensor.data_ptr(), False), "shape": shape, "typestr": f"|V{item_bytes}"}


def _exported(tensor: Any, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    element = storage_dtype(dtype).numpy
    if 0 in shape:
        return np.zeros(shape, element)
    return np.asarray(_Export(tensor, shape, element.itemsize)).view(element)


def rest_of_storage(tensor: Any, dtype: DType, most: int) -> np.ndarray:
    """Up to `most` elements of a torch tensor's storage from its first, which a device would let a kernel reach."""
    available = tensor.untyped_storage().nbytes() // tensor.element_size() - tensor.storage_offset()
    return _exported(tensor, dtype, (min(available, most) if tensor.numel() else 0,))


def zeros(dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    return np.zeros(storage_shape(dtype, shape), storage_dtype(dtype).numpy)


def torch_zeros(dtype: DType, shape: tuple[int, ...]) -> tuple[Any, np.ndarray]:
    """A new tensor, and an array over its bytes."""
    shape = storage_shape(dtype, shape)
    tensor = sys.modules["torch"].empty(shape, dtype=torch_dtype(dtype), device="cpu")
    memory = _exported(tensor, dtype, shape)
    clear(memory)
    return tensor, memory


def clear(memory: np.ndarray) -> None:
    memory.reshape(-1).view(np.uint8).fill(0)


def to_torch(array: np.ndarray, dtype: DType) -> Any:
    """A torch tensor over the bytes of `array`."""
    with bypassing_torch_hooks():
        raw = array.view(f"i{array.itemsize}")
        return sys.modules["torch"].from_numpy(raw).view(torch_dtype(dtype))


def to_numpy(value: Any) -> np.ndarray:
    """Any array-like value, such as a reference's result, as an array. Floats that NumPy lacks become float32."""
    if not is_torch(value):
        return np.asarray(value)
    value = value.detach().cpu()
    try:
        return np.asarray(value.numpy())
    except TypeError:
        return np.asarray(value.float().numpy())


def format_shape(shape: Sequence[object]) -> str:
    return f"({', '.join(map(str, shape))}{',' if len(shape) == 1 else ''})"
