"""Which tensors are on the device. The mark is on the storage, so that every view shares it."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

torch.UntypedStorage.on_npu = False


def storage_of(tensor: Tensor) -> Any:
    """None for the kinds that have no storage, such as sparse tensors and those inside `vmap`."""
    try:
        return tensor.untyped_storage()
    except RuntimeError:
        return None


def on_device(value: object) -> bool:
    return isinstance(value, Tensor) and (storage := storage_of(value)) is not None and storage.on_npu


def mark(tensor: Tensor) -> Tensor:
    if (storage := storage_of(tensor)) is not None:
        storage.on_npu = True
    return tensor


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    """The tensors among `values` and in the lists and tuples among them."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def any_on_device(values: Iterable[Any]) -> bool:
    # Nearly every call on host tensors comes here, hence no generators.
    for value in values:
        kind = type(value)
        if kind is not int and (any_on_device(value) if kind is tuple or kind is list else on_device(value)):
            return True
    return False


def inherit(result: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None:
    """Put the result of a call on the device if an argument is. Host arguments and views of them stay on the host."""
    arguments = (*args, *kwargs.values()) if kwargs else args
    if not any_on_device(arguments):
        return
    storages = list(map(storage_of, tensors_in(arguments)))
    for tensor in tensors_in((result,)):
        if (storage := storage_of(tensor)) is not None and storage not in storages:
            storage.on_npu = True


def adopt(output: object, inputs: Iterable[Any]) -> None:
    if not isinstance(output, Tensor):
        return
    arrays = [value for value in inputs if isinstance(value, Tensor | np.ndarray)]
    if not arrays or any_on_device(arrays):
        mark(output)
