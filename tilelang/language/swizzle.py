"""`T.use_swizzle`, which is one function in the Ascend dialect and another in mainline TileLang."""

from typing import Any

from compiler.errors import CompileError
from tilelang.language import functions
from tilelang.language.builder import Dialect, dialect
from tilelang.language.errors import one_of
from tilelang.language.scalars import is_run_time, static_int


def use_swizzle(*args: Any, **keywords: Any) -> Any:
    """In an is_npu kernel, `(cid, m, n, k, block_m, block_n, off=1, dir=0, in_loop=False)` gives a tile's number.

    Successive tasks snake through bands of `off` rows of tiles, or of columns if `dir` is 1. In mainline TileLang,
    `(panel_size, order="row", enable=True)` is a hint for a GPU's scheduler.
    """
    return (_scheduling_hint if dialect() is Dialect.MAINLINE else _tile_number)(*args, **keywords)


def _scheduling_hint(panel_size: int, order: str = "row", enable: bool = True) -> None:
    static_int(panel_size, "panel_size")
    one_of(order, ("row", "col", "column"), "order")


def _tile_number(
    cid: Any, m: Any, n: Any, k: Any, block_m: Any, block_n: Any, off: Any = 1, dir: int = 0, in_loop: bool = False
) -> Any:
    for extent, block in ((m, block_m), (n, block_n)):
        if not is_run_time(extent % block) and extent % block:
            raise CompileError(f"T.use_swizzle needs whole tiles, but {block} does not divide {extent}")
    if static_int(dir, "dir") not in (0, 1) or (not is_run_time(off) and off < 1):
        raise CompileError("dir must be 0 or 1, and off at least 1")
    rows, columns = m // block_m, n // block_n
    row, column = _snake(cid, columns, rows, off)[::-1] if dir else _snake(cid, rows, columns, off)
    return row * columns + column


def _snake(task: Any, rows: Any, columns: Any, band_rows: Any) -> tuple[Any, Any]:
    task = task % (rows * columns)
    band, within = task // (band_rows * columns), task % (band_rows * columns)
    height = functions.min(band_rows, rows - band * band_rows)
    column = within // height
    return band * band_rows + within % height, functions.if_then_else(band % 2 == 1, columns - 1 - column, column)
