"""The changes that the stand-in makes to torch and to `threading`; `activate` lists them all."""

import functools
import threading
from typing import Any

import torch
from torch import Tensor

# The modules below parse the device's name as they are imported.
torch.utils.rename_privateuse1_backend("npu")

from tilelang.npu import backward, mode, modules, placement, residence  # noqa: E402


def activate() -> None:
    torch._register_device_module("npu", modules.device_module())
    vars(torch.ops.npu).update(modules.OPERATORS)
    _hide_accelerator()
    _add_methods()
    _replace_default_device()
    _replace_generator()
    _load_onto_device()
    backward.follow_backward_passes()
    _follow_new_threads()
    mode.enter_thread()


def _hide_accelerator() -> None:
    """A named backend counts as torch's accelerator, whose streams optimisers and data loaders would then ask for."""
    torch._C._accelerator_getAccelerator = lambda: None


def _add_methods() -> None:
    def tensor_npu(self: Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Tensor:
        torch.npu.set_device(device)
        return self.to(placement.DEVICE, **options)

    def module_npu(self: torch.nn.Module, device: Any = None) -> torch.nn.Module:
        return self._apply(lambda tensor: tensor.npu(device))

    Tensor.npu = tensor_npu
    Tensor.is_npu = property(residence.on_device)
    torch.nn.Module.npu = module_npu


def _replace_default_device() -> None:
    """Torch's own default is a mode beneath ours, so it would name the device after we have rewritten the call."""
    set_default, get_default = torch.set_default_device, torch.get_default_device

    @functools.wraps(set_default)
    def set_default_device(device: Any) -> None:
        mode.enter_thread()
        on_device = placement.names_device(device)
        set_default(None if on_device else device)
        placement.defaults.creates_on_device = on_device

    @functools.wraps(get_default)
    def get_default_device() -> torch.device:
        return placement.DEVICE if torch.empty(0).is_npu else get_default()

    torch.set_default_device, torch.get_default_device = set_default_device, get_default_device


def _replace_generator() -> None:
    """Constructing a generator does not pass through the mode."""
    host_generator = torch.Generator

    class AnyGenerator(type(host_generator)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return type.__instancecheck__(host_generator if cls is Generator else cls, instance)

    class Generator(host_generator, metaclass=AnyGenerator):  # type: ignore[misc, valid-type]
        def __new__(cls, device: Any = "cpu") -> Any:
            kind = host_generator if cls is Generator else cls
            return host_generator.__new__(kind, "cpu" if placement.names_device(device) else device)

    Generator.__module__, Generator.__qualname__ = "torch", "Generator"  # where pickle looks for it
    torch.Generator = Generator


def _load_onto_device() -> None:
    """For `map_location="npu"`, and for files that were saved on a card."""

    def restore(storage: Any, location: str) -> Any:
        if location.partition(":")[0] != "npu":
            return None
        storage.on_npu = True
        return storage

    ahead_of_backends = 15  # torch's own entries are 10 for the CPU, and 20 upwards
    torch.serialization.register_package(ahead_of_backends, lambda storage: None, restore)


def _follow_new_threads() -> None:
    """Torch keeps its modes per thread, and `threading` has no public hook that profilers do not also use."""
    bootstrap = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    @functools.wraps(bootstrap)
    def bootstrap_with_device(self: threading.Thread) -> None:
        with mode.switched_on():
            bootstrap(self)

    threading.Thread._bootstrap_inner = bootstrap_with_device  # type: ignore[attr-defined]
