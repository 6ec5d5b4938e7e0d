"""The Ascend 950 dialect, imported as `T`. It has every name of `tilelang.language`, and some of its own."""

import typing as _typing

from tilelang import language as _plain
from tilelang.ascend.launches import Kernel, MixedKernel, annotate_buffer_versions
from tilelang.ascend.operations import (
    Scope,
    alloc_shared,
    ascend_set_flag,
    ascend_wait_flag,
    asm,
    copy,
    dual_copy,
    gemm,
    mma,
)
from tilelang.language.unsupported import missing as _missing

__all__ = [
    "Kernel", "MixedKernel", "Scope", "alloc_l0a", "alloc_l0b", "alloc_l0c", "alloc_l1", "alloc_shared",
    "annotate_buffer_versions", "ascend_set_flag", "ascend_wait_flag", "asm", "copy", "dual_copy", "gemm", "mma",
]  # fmt: skip
__all__ += [name for name in _plain.__all__ if name not in __all__]

alloc_l1, alloc_l0a, alloc_l0b, alloc_l0c = _plain.alloc_L1, _plain.alloc_L0A, _plain.alloc_L0B, _plain.alloc_L0C


def __getattr__(name: str) -> _typing.Any:
    if name in _plain.__all__:
        return getattr(_plain, name)
    raise _missing("T", name, __all__)
