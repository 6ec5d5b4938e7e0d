"""What `torch.npu` holds: one device, described by the platform file."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from isa_spec.machine import Arch, Memory
from isa_spec.platform import Platform, load_platform
from tilelang.npu import mode
from tilelang.npu.graphs import NPUGraph, graph, is_current_stream_capturing
from tilelang.npu.placement import DEVICE, names_device
from tilelang.npu.streams import Event, Stream, current_stream, default_stream, set_stream, stream
from tilelang.utils.target import DEFAULT_PLATFORM

__all__ = [
    "Event",
    "NPUGraph",
    "Stream",
    "_is_in_bad_fork",
    "_lazy_init",
    "config",
    "conv",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "graph",
    "init",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "matmul",
    "set_compile_mode",
    "set_device",
    "set_option",
    "set_rng_state",
    "set_stream",
    "stream",
    "synchronize",
]

# Scripts set these. They permit a card to use other layouts or less precision, which the stand-in never does.
config = SimpleNamespace(allow_internal_format=False)
matmul = SimpleNamespace(allow_hf32=False)
conv = SimpleNamespace(allow_hf32=False)


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    cube_core_num: int
    vector_core_num: int
    total_memory: int
    L2_cache_size: int


def get_device_properties(device: Any = None) -> DeviceProperties:
    _select(device)
    chosen = os.environ.get("TL_PLATFORM", "").strip()
    platform = load_platform(DEFAULT_PLATFORM if chosen in ("", "auto") else chosen)
    return DeviceProperties(
        name=_chip_name(platform),
        cube_core_num=platform.cube_cores,
        vector_core_num=platform.vector_cores,
        total_memory=platform.capacity[Memory.GM],
        L2_cache_size=platform.l2_bytes,
    )


def _chip_name(platform: Platform) -> str:
    """A name in the vendor's style, from which scripts and `determine_platform` tell the generation."""
    if platform.name == "A3":
        return "Ascend910_93"
    family = "950" if platform.arch is Arch.A5 else "910B"
    return f"Ascend{platform.name if platform.name.startswith(family) else family}"


def get_device_name(device: Any = None) -> str:
    return get_device_properties(device).name


def _select(device: Any) -> None:
    mode.enter_thread()
    if device is not None and not names_device(device):
        raise ValueError(f"expected an npu device, not {device!r}")


def init() -> None:
    mode.enter_thread()


def _lazy_init() -> None:
    """Torch calls this before it allocates on the real "npu" backend, which it reaches only when the mode is off."""
    raise RuntimeError(
        "tilelang's npu device is not set up here. In a thread that was running before tilelang and torch were "
        "imported, call torch.npu.set_device(0) first; elsewhere, make the tensor on the host and call .npu()"
    )


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def is_bf16_supported() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return 1


def current_device() -> int:
    mode.enter_thread()
    return DEVICE.index


def set_device(device: Any) -> None:
    _select(device)


def device(device: Any) -> AbstractContextManager[None]:
    _select(device)
    return nullcontext()


def synchronize(device: Any = None) -> None:
    """Work is complete when the call that started it returns."""
    _select(device)


def empty_cache() -> None:
    """Freed tensors go straight back to the host's allocator."""


def set_compile_mode(jit_compile: bool = False) -> None:
    """Chooses how a card builds torch's operators, which changes no value."""


def set_option(option: dict[str, str]) -> None:
    """Tunes how a card builds torch's operators, which the stand-in runs on the host."""


# The device draws from the host's generator, so a seed gives the same numbers wherever a tensor is made.


def manual_seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))


manual_seed_all = manual_seed


def initial_seed() -> int:
    return torch.initial_seed()


def get_rng_state(device: Any = "npu") -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Any = "npu") -> None:
    torch.set_rng_state(new_state)
