"""`torch.npu.NPUGraph`: record kernel launches and torch operations, then run them again on the same tensors."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from tilelang.npu.placement import Function
from tilelang.npu.residence import any_on_device, on_device, storage_of, tensors_in

Step = Callable[[], None]

_READS_VALUES = {Tensor.item, Tensor.tolist, Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.__index__}
_READS_VALUES |= {Tensor.equal, torch.equal, Tensor.allclose, torch.allclose}
_DIFFERENTIATES = {Tensor.backward, torch.autograd.backward, torch.autograd.grad}


class _Recorder(TorchFunctionMode):
    """Notes each torch call that writes a tensor. The call runs, for the shapes of its results, and is undone later."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self._first_contents: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def __torch_function__(
        self, func: Function, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        inputs = list(tensors_in((*args, *kwargs.values())))
        reads_device = any_on_device(inputs)
        if reads_device:
            _refuse_if_unrecordable(func)
        frozen_args, frozen_kwargs = _aliases((args, kwargs)) if inputs else (args, kwargs)
        in_place = reads_device and _writes_in_place(func, kwargs)
        if in_place:
            self._remember(inputs)

        result = func(*args, **kwargs)

        input_storages = [storage_of(tensor) for tensor in inputs]
        fresh = {
            position: tensor.detach()
            for position, tensor in enumerate(tensors_in((result,)))
            if (reads_device or on_device(tensor)) and storage_of(tensor) not in input_storages
        }
        is_attribute = getattr(func, "__name__", "") == "__get__"
        if in_place or (fresh and not is_attribute):
            self.steps.append(partial(_call_again, func, frozen_args, frozen_kwargs, fresh))
        return result

    def _remember(self, tensors: list[Tensor]) -> None:
        for storage in map(storage_of, filter(on_device, tensors)):
            if storage not in self._first_contents:
                self._first_contents[storage] = storage.clone()

    def undo(self) -> None:
        for storage, contents in self._first_contents.items():
            if storage.nbytes() == contents.nbytes():  # else it was an empty `out` argument
                storage.copy_(contents)


def _refuse_if_unrecordable(func: Function) -> None:
    if func in _READS_VALUES:
        raise RuntimeError(
            f"{func.__name__} needs a tensor's values, which do not exist while an NPUGraph is recording"
        )
    if func in _DIFFERENTIATES:
        raise NotImplementedError("tilelang's NPUGraph cannot record a backward pass")


_IN_PLACE_OPERATORS = {"__setitem__"} | {
    f"__i{name}__" for name in "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()
}
_UPDATES_STATISTICS = {"batch_norm", "instance_norm"}


def _writes_in_place(func: Function, kwargs: dict[str, Any]) -> bool:
    name = getattr(func, "__name__", "").partition(".")[0]  # an aten overload is named like `add_.Tensor`
    if name.endswith("__"):
        return name in _IN_PLACE_OPERATORS
    if name.endswith("_") or name in _UPDATES_STATISTICS:
        return True
    return kwargs.get("out") is not None or bool(kwargs.get("inplace"))


def _aliases(values: Any) -> Any:
    """The same memory under new tensors, which a later `unsqueeze_` or the like does not reshape."""
    return tree_map_only(Tensor, Tensor.detach, values)


def _call_again(func: Function, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: dict[int, Tensor]) -> None:
    args, kwargs = _aliases((args, kwargs))
    results = list(tensors_in((func(*args, **kwargs),)))
    for position, output in outputs.items():
        if results[position].shape != output.shape:
            raise RuntimeError(f"an NPUGraph cannot replay {func.__name__}: the shape of its result depends on values")
        output.copy_(results[position])


class _Thread(threading.local):
    recorder: _Recorder | None = None


_thread = _Thread()


class NPUGraph:
    def __init__(self) -> None:
        self._steps: list[Step] | None = None

    def capture_begin(self, pool: object = None, capture_error_mode: str = "global") -> None:
        if _thread.recorder is not None:
            raise RuntimeError("this thread is already recording an NPUGraph")
        _thread.recorder = _Recorder().__enter__()

    def capture_end(self) -> None:
        recorder, _thread.recorder = _thread.recorder, None
        if recorder is None:
            raise RuntimeError("capture_end() was called without capture_begin()")
        recorder.__exit__(None, None, None)
        recorder.undo()
        self._steps = recorder.steps

    def replay(self) -> None:
        if self._steps is None:
            raise RuntimeError("this NPUGraph holds no recording; make one inside `with torch.npu.graph(g):`")
        if record_launch(self.replay):
            return
        # Unlike no_grad, this may also write tensors that were recorded in inference mode.
        with torch.inference_mode():
            for step in self._steps:
                step()

    def reset(self) -> None:
        self._steps = None


@contextmanager
def graph(npu_graph: NPUGraph, pool: object = None, stream: object = None, **options: object) -> Iterator[None]:
    """Record the block into `npu_graph`. The other arguments steer a card's memory and queues only."""
    npu_graph.capture_begin()
    try:
        yield
    except BaseException:
        npu_graph.capture_end()
        npu_graph.reset()
        raise
    npu_graph.capture_end()


def is_current_stream_capturing() -> bool:
    return _thread.recorder is not None


def record_launch(replay: Step) -> bool:
    if _thread.recorder is None:
        return False
    _thread.recorder.steps.append(replay)
    return True
