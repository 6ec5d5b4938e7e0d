"""Kernels that only load from GM, into one buffer in UB or L1 and with nothing to order the loads."""

import tilelang.language as T


def load(
    memory: str,
    cores: int,
    tile: tuple[int, int],
    rows: int = 12288,
    cols: int = 12288,
    passes: int = 1,
    slices: int = 1,
    shared: str | None = None,
    l2: str = "normal",
) -> T.PrimFunc:
    """Each core walks its own band of rows, columns innermost, `passes` times over each slice of the columns.

    With `shared`, every core reads every band: all in the "same" order, or "rotated" to start at its own.
    A last tile that would be short starts early instead, as the published kernels do not pad it.
    """
    tile_rows, tile_cols = tile
    band_rows, slice_cols = rows // cores, cols // slices
    allocate, scope = {"ub": (T.alloc_ub, "V"), "l1": (T.alloc_L1, "C")}[memory]

    @T.macro
    def load_band(X, buffer, band, left):
        for down, across in T.grid(band_rows // tile_rows, T.ceildiv(slice_cols, tile_cols)):
            col = T.min(left + across * tile_cols, cols - tile_cols)
            T.copy(X[band * band_rows + down * tile_rows, col], buffer, l2=l2)

    @T.prim_func
    def main(X: T.Tensor((rows, cols), "float16")):
        with T.Kernel(cores, threads=1, is_npu=True) as cid:
            buffer = allocate(tile, "float16")
            with T.Scope(scope):
                if shared:
                    for turn in T.serial(cores):
                        load_band(X, buffer, (turn + cid) % cores if shared == "rotated" else turn, 0)
                else:
                    for part, _ in T.grid(slices, passes):
                        load_band(X, buffer, cid, part * slice_cols)

    return main
