"""A stand-in for torch's "npu" device and for `torch_npu`, on a machine with no card.

Every tensor stays a CPU tensor. A mark on its storage says that it is on the device (`residence`), and one torch
function mode (`mode`) rewrites device arguments, passes the mark from inputs to results and rounds as the chip does.

Only this module and `importer` may be imported before torch is.
"""

import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tilelang.npu.importer import TorchNpuFinder, TorchWatcher

__all__ = ["adopt", "install", "intercept_launch", "is_active"]

_Output = TypeVar("_Output")

_lock = threading.Lock()
_active = False
_torch_is_set_up = False


def install() -> None:
    """Provide the device now if torch is imported, or else as soon as it is. Further calls change nothing."""
    global _active
    with _lock:
        if _active or not _is_wanted():
            return
        _active = True
    sys.meta_path.insert(0, TorchNpuFinder())
    if sys.modules.get("torch") is None:
        sys.meta_path.insert(0, TorchWatcher(_set_up_torch))
    else:
        _set_up_torch()


def is_active() -> bool:
    """Whether "npu" means the stand-in in this process, be torch imported yet or not."""
    return _active


def adopt(output_tensor: _Output, inputs: Iterable[Any]) -> _Output:
    """Put a kernel's fresh output on the device, unless all the tensors that the kernel was given are on the host."""
    if _torch_is_set_up:
        from tilelang.npu import residence

        residence.adopt(output_tensor, inputs)
    return output_tensor


def intercept_launch(replay: Callable[[], None]) -> bool:
    """Hand a launch to the `NPUGraph` that this thread is recording. If there is none, the caller must run it."""
    if not _torch_is_set_up:
        return False
    from tilelang.npu import graphs

    return graphs.record_launch(replay)


def _is_wanted() -> bool:
    setting = os.environ.get("TL_TORCH_NPU", "").strip()
    if setting not in ("", "0", "1"):
        raise ValueError(f"TL_TORCH_NPU is {setting!r}; set it to 0 (no stand-in for torch_npu) or 1, or unset it")
    if setting == "0":
        return False
    if sys.modules.get("torch_npu") is not None:
        if setting == "1":
            raise RuntimeError(
                "TL_TORCH_NPU=1 asks for the stand-in, but the real torch_npu is already imported; "
                "import tilelang before torch, or run the script with `tilelang exec`"
            )
        return False
    if importlib.util.find_spec("torch_npu") is None:
        return True
    if setting == "1":
        # Otherwise `import torch` loads the installed torch_npu as a plug-in.
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    return setting == "1"


def _set_up_torch() -> None:
    global _torch_is_set_up
    from tilelang.npu import activation

    activation.activate()
    _torch_is_set_up = True
