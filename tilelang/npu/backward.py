"""Keeps the device alive inside a backward pass, which torch runs with the mode off and on unmarked gradients."""

import functools
import threading
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from tilelang.npu import mode
from tilelang.npu.residence import any_on_device, mark, tensors_in


class _Thread(threading.local):
    pass_is_on_device = False


_thread = _Thread()


def follow_backward_passes() -> None:
    run_backward, apply = torch.autograd._engine_run_backward, BackwardCFunction.apply

    @functools.wraps(run_backward)
    def run_with_device(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        # The engine runs CPU tensors' passes in the calling thread.
        outer, _thread.pass_is_on_device = _thread.pass_is_on_device, any_on_device(outputs)
        try:
            with mode.switched_on():
                return run_backward(outputs, *args, **kwargs)
        finally:
            _thread.pass_is_on_device = outer

    @functools.wraps(apply)
    def apply_on_device(self: Any, *gradients: Any) -> Any:
        if _thread.pass_is_on_device:
            for gradient in tensors_in(gradients):
                mark(gradient)
        return apply(self, *gradients)

    torch.autograd._engine_run_backward = run_with_device
    BackwardCFunction.apply = apply_on_device
