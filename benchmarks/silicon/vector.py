"""Element-wise kernels that stream through the vector cores, with every flag placed by hand."""

from collections.abc import Callable

import tilelang.language as T


@T.macro
def each_free_flag(action, buffers):
    for slot in range(buffers):
        action("v", "mte2", slot)
        action("mte3", "v", slot)


@T.macro
def gelu_steps(y, x):
    """`y = x / (1 + exp(-1.595769 * (x + 0.044715 * x**3)))`, as eight dependent instructions."""
    T.tile.mul(y, x, x)
    T.tile.mul(y, y, x)
    T.tile.mul(y, y, 0.044715)
    T.tile.add(y, y, x)
    T.tile.mul(y, y, -1.595769)
    T.tile.exp(y, y)
    T.tile.add(y, y, 1.0)
    T.tile.div(y, x, y)


def add(
    cores: int,
    tile: int,
    addresses: tuple[int, ...],
    scalar: bool = False,
    l2: str = "normal",
    rows: int = 8192,
    cols: int = 8192,
) -> T.PrimFunc:
    """Each core adds a band of rows as a flat array. `addresses` pins x, y and z of one buffer set, or of two."""
    size, buffers = rows * cols, len(addresses) // 3

    @T.macro
    def add_tile(X, Y, Z, x, y, z, slot, start, count):
        T.wait_flag("v", "mte2", slot)
        T.copy(X[start : start + count], x[:count], l2=l2)
        T.copy(Y[start : start + count], y[:count], l2=l2)
        T.set_flag("mte2", "v", slot)
        T.wait_flag("mte2", "v", slot)
        T.wait_flag("mte3", "v", slot)
        if scalar:
            T.set_flag("v", "s", slot)
            T.wait_flag("v", "s", slot)
            for i in T.serial(count):
                z[i] = T.float32(x[i]) + T.float32(y[i])
            T.set_flag("s", "v", slot)
            T.wait_flag("s", "v", slot)
        else:
            T.tile.add(z[:count], x[:count], y[:count])
        T.set_flag("v", "mte2", slot)
        T.set_flag("v", "mte3", slot)
        T.wait_flag("v", "mte3", slot)
        T.copy(z[:count], Z[start : start + count])
        T.set_flag("mte3", "v", slot)

    def pinned_tiles():
        tiles = [T.alloc_ub((tile,), "float16") for _ in addresses]
        T.annotate_address(dict(zip(tiles, addresses, strict=True)))
        return tiles

    @T.prim_func
    def main(X: T.Tensor((size,), "float16"), Y: T.Tensor((size,), "float16"), Z: T.Tensor((size,), "float16")):
        with T.Kernel(cores, threads=1, is_npu=True) as cid:
            tiles = pinned_tiles()
            with T.Scope("V"):
                first = (cid * (rows // cores) + T.min(cid, rows % cores)) * cols
                share = (rows // cores + T.if_then_else(cid < rows % cores, 1, 0)) * cols
                each_free_flag(T.set_flag, buffers)
                for step in T.serial(T.ceildiv(share, tile)):
                    start, count = first + step * tile, T.min(share - step * tile, tile)
                    if buffers == 1 or step % 2 == 0:
                        add_tile(X, Y, Z, *tiles[:3], 0, start, count)
                    else:
                        add_tile(X, Y, Z, *tiles[3:], 1, start, count)
                each_free_flag(T.wait_flag, buffers)

    return main


def gelu(cores: int, tile: int, core_cols: int, rows: int = 8192, cols: int = 8192) -> T.PrimFunc:
    return stream(lambda y, x, slot: gelu_steps(y[slot, :, :], x[slot, :, :]), cores, tile, core_cols, rows, cols)


def stream(work: Callable[..., object], cores: int, tile: int, core_cols: int, rows: int, cols: int) -> T.PrimFunc:
    """Each core walks a band of rows, `core_cols` wide. `work(y, x, slot)` computes one of the two buffered tiles."""
    across, tile_rows = cols // core_cols, tile // core_cols
    bands, tiles_down = cores // across, rows // tile_rows

    @T.prim_func
    def main(X: T.Tensor((rows, cols), "float32"), Y: T.Tensor((rows, cols), "float32")):
        with T.Kernel(cores, threads=1, is_npu=True) as cid:
            x = T.alloc_ub((2, tile_rows, core_cols), "float32")
            y = T.alloc_ub((2, tile_rows, core_cols), "float32")
            with T.Scope("V"):
                band, col = cid // across, cid % across * core_cols
                each_free_flag(T.set_flag, 2)
                for step in T.serial(band * tiles_down // bands, (band + 1) * tiles_down // bands):
                    slot = step % 2
                    T.wait_flag("v", "mte2", slot)
                    T.copy(X[step * tile_rows, col], x[slot, :, :])
                    T.set_flag("mte2", "v", slot)
                    T.wait_flag("mte2", "v", slot)
                    T.wait_flag("mte3", "v", slot)
                    work(y, x, slot)
                    T.set_flag("v", "mte2", slot)
                    T.set_flag("v", "mte3", slot)
                    T.wait_flag("v", "mte3", slot)
                    T.copy(y[slot, :, :], Y[step * tile_rows, col])
                    T.set_flag("mte3", "v", slot)
                each_free_flag(T.wait_flag, 2)

    return main
