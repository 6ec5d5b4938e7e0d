"""The chips that tiles can be suggested for."""

from tilelang.carver.arch.ascend import Ascend

__all__ = ["Ascend"]
