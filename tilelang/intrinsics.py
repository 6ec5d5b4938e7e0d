"""Layouts for `T.annotate_layout`."""

from tilelang.language.allocation import TileLayout
from tilelang.language.tensors import Tensor, whole_buffer


def _layout(order: str, buf: Tensor) -> TileLayout:
    whole_buffer(buf, "buf")
    return TileLayout(order)


def make_zn_layout(buf: Tensor) -> TileLayout:
    """Columns of 32-byte blocks, one after another. It is the default in L1."""
    return _layout("zn", buf)


def make_nz_layout(buf: Tensor) -> TileLayout:
    """The transpose of zN."""
    return _layout("nz", buf)


def make_col_major_layout(buf: Tensor) -> TileLayout:
    return _layout("column-major", buf)
