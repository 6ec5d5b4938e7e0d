"""The calls that name a device: factories, moves, and questions about where a tensor is.

Each handler takes the torch function that was called, then its arguments. It runs with the mode switched off.
"""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.utils._device import _device_constructors

from tilelang.npu.residence import inherit, mark, on_device

Function = Callable[..., Any]

DEVICE = torch.device("npu", 0)


class _ThreadDefaults(threading.local):
    creates_on_device = False


defaults = _ThreadDefaults()


def names_device(device: Any) -> bool:
    """Whether a device argument means the NPU. A bare index does, as on a machine with a card."""
    if isinstance(device, int):
        index: int | None = device
    else:
        parsed = torch.device(device) if isinstance(device, str) else device
        if getattr(parsed, "type", None) != "npu":
            return False
        index = parsed.index
    if index:
        raise RuntimeError(f"there is no device npu:{index}: tilelang simulates one NPU, npu:0")
    return True


def create(func: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that makes a tensor on the device that its `device` keyword names."""
    kwargs.pop("pin_memory", None)
    if not names_device(kwargs["device"]):
        return func(*args, **kwargs)
    result = func(*args, **kwargs | {"device": "cpu"})
    return mark(result) if isinstance(result, Tensor) else result


def _factory(func: Function, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("device") is not None:
        return create(func, *args, **kwargs)
    if defaults.creates_on_device:
        return create(func, *args, **kwargs | {"device": DEVICE})
    kwargs.pop("pin_memory", None)
    result = func(*args, **kwargs)
    if args and isinstance(args[0], Tensor):
        inherit(result, args, kwargs)
    return result


def _as_tensor(func: Function, /, *args: Any, **kwargs: Any) -> Tensor:
    """`as_tensor` and `asarray` share their argument's memory, except between devices."""
    source = args[0] if args else kwargs.get("data", kwargs.get("obj"))
    device = kwargs.get("device")
    if device is None:
        to_device = defaults.creates_on_device or on_device(source)
    elif to_device := names_device(device):
        kwargs["device"] = "cpu"
    result = func(*args, **kwargs)
    if to_device != on_device(source):
        result = result.clone()
    return mark(result) if to_device else result


def _to(func: Function, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    starts_with_target = args and not isinstance(args[0], torch.dtype | type)
    target = args[0] if starts_with_target else kwargs.get("device", kwargs.get("tensor"))
    was_on_device = on_device(tensor)
    if target is None:
        to_device = was_on_device
    elif isinstance(target, Tensor):
        to_device = on_device(target)
    elif to_device := names_device(target):
        if "device" in kwargs:
            kwargs["device"] = "cpu"
        else:
            args = ("cpu", *args[1:])
    result = func(tensor, *args, **kwargs)
    if result is tensor and to_device != was_on_device:
        result = tensor.clone(memory_format=kwargs.get("memory_format", torch.preserve_format))
    return mark(result) if to_device else result


def _cpu(func: Function, tensor: Tensor, /, **kwargs: Any) -> Tensor:
    return _to(Tensor.to, tensor, "cpu", **kwargs) if on_device(tensor) else func(tensor, **kwargs)


def _type_as(func: Function, tensor: Tensor, /, other: Tensor) -> Tensor:
    return _to(Tensor.to, tensor, other)


def _pin_memory(func: Function, tensor: Tensor, /, device: Any = None) -> Tensor:
    return tensor.clone()


def _parse_to(func: Function, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """How `Module.to` reads its arguments."""
    if args and on_device(args[0]):
        args = (DEVICE, args[0].dtype, *args[1:])
    return func(*args, **kwargs)


def _unchanged(func: Function, /, *args: Any, **kwargs: Any) -> Any:
    return func(*args, **kwargs)


def _answer_on_device(answer: object) -> Function:
    def handler(func: Function, tensor: Tensor, /) -> Any:
        return answer if on_device(tensor) and not _torch_is_asking() else func(tensor)

    return handler


def _torch_is_asking() -> bool:
    """Optimisers, `torch.save` and the like pick a backend by a tensor's device, so they must hear the truth."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_name == "__torch_function__":
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "torch"


HANDLERS: dict[Function, Function] = {
    **dict.fromkeys(_device_constructors(), _factory),
    torch.as_tensor: _as_tensor,
    torch.asarray: _as_tensor,
    torch.device: _unchanged,
    torch._C._nn._parse_to: _parse_to,
    Tensor.to: _to,
    Tensor.cpu: _cpu,
    Tensor.type_as: _type_as,
    Tensor.pin_memory: _pin_memory,
    Tensor.device.__get__: _answer_on_device(DEVICE),
    Tensor.is_cpu.__get__: _answer_on_device(False),
    Tensor.get_device: _answer_on_device(DEVICE.index),
}
