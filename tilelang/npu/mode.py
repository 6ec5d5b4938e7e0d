"""The torch function mode that every torch call passes through, and its entry into each thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, _pop_mode, _push_mode

from tilelang.npu import exponential, leniency, placement, products
from tilelang.npu.placement import Function
from tilelang.npu.residence import inherit


def _inheriting(compute: Function) -> Function:
    def handler(func: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = compute(func, *args, **kwargs)
        if result is not None:
            inherit(result, args, kwargs)
        return result

    return handler


_COMPUTATIONS = products.HANDLERS | exponential.HANDLERS | leniency.HANDLERS
_HANDLERS = placement.HANDLERS | {func: _inheriting(compute) for func, compute in _COMPUTATIONS.items()}


class DeviceMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Function, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if is_dynamo_compiling():  # `torch.compile` cannot trace the marks, and must still work on host code
            return func(*args, **kwargs or {})
        # Some references make millions of calls, so the common ones return without a further Python call.
        if func in _HANDLERS:
            return _HANDLERS[func](func, *args, **kwargs) if kwargs else _HANDLERS[func](func, *args)
        if kwargs:
            if kwargs.get("device") is not None:
                return placement.create(func, *args, **kwargs)
            result = func(*args, **kwargs)
        else:
            result = func(*args)
            if type(result) is Tensor and args and type(args[0]) is Tensor:
                try:
                    if args[0].untyped_storage().on_npu:
                        result.untyped_storage().on_npu = True
                        return result
                except RuntimeError:  # a tensor without storage
                    pass
                if len(args) == 1:
                    return result
        if isinstance(result, Tensor) or (isinstance(result, tuple | list) and result and type(result[0]) is Tensor):
            inherit(result, args, kwargs)
        return result


_MODE = DeviceMode()


class _LeavesWithThread:
    """Torch frees a thread's modes after `join` has returned, which aborts the process if Python is exiting by then."""

    def __init__(self) -> None:
        self._owner = threading.get_ident()

    def __del__(self) -> None:
        if threading.get_ident() == self._owner:  # after a fork, another thread deletes this
            while _MODE in _get_current_function_mode_stack():
                _pop_mode()


class _Thread(threading.local):
    has_entered = False
    leaves: _LeavesWithThread | None = None


_thread = _Thread()


def enter_thread() -> None:
    """Switch the mode on in the calling thread, for good."""
    if _thread.has_entered:
        return
    _thread.has_entered = True
    if threading.current_thread() is not threading.main_thread():
        _thread.leaves = _LeavesWithThread()
    # Open `with` blocks will pop their modes, so ours goes beneath them. Torch keeps its default device lowest of all.
    default_device = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    open_modes = [_pop_mode() for mode in _get_current_function_mode_stack() if mode is not default_device]
    for mode in (_MODE, *reversed(open_modes)):
        _push_mode(mode)


@contextmanager
def switched_on() -> Iterator[None]:
    """Have the mode on within a block: a new thread's life, or a callback from a torch function that it is handling."""
    if _MODE in _get_current_function_mode_stack():
        yield
        return
    had_entered, _thread.has_entered = _thread.has_entered, True
    try:
        with _MODE:
            yield
    finally:
        _thread.has_entered = had_entered
