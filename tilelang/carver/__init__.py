"""Suggests tile sizes for `tilelang.autotune` to try."""

from tilelang.carver.matmul import Hint, MatmulTemplate

__all__ = ["Hint", "MatmulTemplate"]
