"""Which chip to compile for when the program does not say."""

import os
import sys
from typing import Any

DEFAULT_PLATFORM = "A3"
_PLATFORMS_BY_DEVICE_NAME = {"910B": "A2", "910_93": "A3", "910C": "A3", "950": "A5", "910_95": "A5", "910": "A2"}


def determine_platform(platform: Any = "auto", target: str = "auto") -> Any:
    """`platform` if it is explicit; else $TL_PLATFORM; else the target's; else that of torch's npu device; else A3."""
    if platform not in ("auto", None):
        return platform
    chosen = os.environ.get("TL_PLATFORM", "").strip()
    if chosen not in ("", "auto"):
        return chosen
    if target == "ascend":  # the dialect of the 950
        return "A5"
    name = _device_name().upper()
    return next((chip for part, chip in _PLATFORMS_BY_DEVICE_NAME.items() if part in name), DEFAULT_PLATFORM)


def _device_name() -> str:
    try:
        npu = sys.modules["torch"].npu
        if not npu.is_available():
            return ""
        name = npu.get_device_properties(npu.current_device()).name
        return name if isinstance(name, str) else str(npu.get_device_name())
    except Exception:  # no torch, no device or a broken driver: none of them should stop a compilation
        return ""
