"""Tile kernels as they are first written: one buffer of each kind, and a full barrier after every step."""

import tilelang.language as T
from benchmarks.silicon.vector import gelu_steps


def add_in_a_loop(rows: int, cols: int, tile_rows: int, blocks: int) -> T.PrimFunc:
    """Each vector core walks down its own band of rows."""
    steps = rows // (2 * blocks * tile_rows)

    @T.prim_func
    def main(
        A: T.Tensor((rows, cols), "float16"), B: T.Tensor((rows, cols), "float16"), C: T.Tensor((rows, cols), "float16")
    ):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            a = T.alloc_ub((tile_rows, cols), "float16")
            b = T.alloc_ub((tile_rows, cols), "float16")
            c = T.alloc_ub((tile_rows, cols), "float16")
            with T.Scope("V"):
                for step in T.serial(steps):
                    row = ((cid * 2 + vid) * steps + step) * tile_rows
                    T.copy(A[row, 0], a)
                    T.copy(B[row, 0], b)
                    T.barrier_all()
                    T.tile.add(c, a, b)
                    T.barrier_all()
                    T.copy(c, C[row, 0])
                    T.barrier_all()

    return main


def gelu_by_blocks(rows: int, cols: int, tile_rows: int) -> T.PrimFunc:
    """One tile for each vector core of each block, and no loop."""

    @T.prim_func
    def main(X: T.Tensor((rows, cols), "float32"), Y: T.Tensor((rows, cols), "float32")):
        with T.Kernel(rows // (2 * tile_rows), is_npu=True) as (cid, vid):
            x = T.alloc_ub((tile_rows, cols), "float32")
            y = T.alloc_ub((tile_rows, cols), "float32")
            with T.Scope("V"):
                T.copy(X[(cid * 2 + vid) * tile_rows, 0], x)
                T.barrier_all()
                gelu_steps(y, x)
                T.barrier_all()
                T.copy(y, Y[(cid * 2 + vid) * tile_rows, 0])

    return main


@T.macro
def softmax_rows(y, x, top, slot):
    """Row by row, with each row's maximum and sum read by the scalar unit."""
    T.reduce_max(x[slot, :, :], top, dim=-1)
    for row in T.serial(top.shape[0]):
        peak = top[row]
        T.tile.sub(y[slot, row, :], x[slot, row, :], peak)
    T.tile.exp(y[slot, :, :], y[slot, :, :])
    T.reduce_sum(y[slot, :, :], top, dim=-1)
    for row in T.serial(top.shape[0]):
        scale = 1 / top[row]
        T.tile.mul(y[slot, row, :], y[slot, row, :], scale)


def softmax_in_a_loop(rows: int, cols: int, tile_rows: int, blocks: int) -> T.PrimFunc:
    steps = rows // (2 * blocks * tile_rows)

    @T.prim_func
    def main(X: T.Tensor((rows, cols), "float32"), Y: T.Tensor((rows, cols), "float32")):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            x = T.alloc_ub((1, tile_rows, cols), "float32")
            y = T.alloc_ub((1, tile_rows, cols), "float32")
            top = T.alloc_ub((tile_rows,), "float32")
            with T.Scope("V"):
                for step in T.serial(steps):
                    row = ((cid * 2 + vid) * steps + step) * tile_rows
                    T.copy(X[row, 0], x[0, :, :])
                    T.barrier_all()
                    softmax_rows(y, x, top, 0)
                    T.barrier_all()
                    T.copy(y[0, :, :], Y[row, 0])
                    T.barrier_all()

    return main


@T.macro
def _product(A, B, a, b, c, row, col, steps):
    for step in T.serial(steps):
        T.copy(A[row, step * a.shape[1]], a)
        T.copy(B[col, step * a.shape[1]], b)
        T.barrier_all()
        T.gemm_v0(a, b, c, transpose_B=True, init=step == 0)
        T.barrier_all()


def matmul_by_blocks(size: tuple[int, int, int], tile: tuple[int, int, int]) -> T.PrimFunc:
    """`C = A @ B.T`, one tile of C for each block."""
    (M, N, K), (tile_m, tile_n, tile_k) = size, tile

    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((N, K), "float16"), C: T.Tensor((M, N), "float16")):
        with T.Kernel(M // tile_m * (N // tile_n), is_npu=True) as (cid, _):
            row, col = cid // (N // tile_n) * tile_m, cid % (N // tile_n) * tile_n
            a = T.alloc_L1((tile_m, tile_k), "float16")
            b = T.alloc_L1((tile_n, tile_k), "float16")
            c = T.alloc_L0C((tile_m, tile_n), "float32")
            with T.Scope("C"):
                _product(A, B, a, b, c, row, col, K // tile_k)
                T.copy(c, C[row, col])

    return main


def matmul_through_l0(size: tuple[int, int, int], tile: tuple[int, int, int], blocks: int) -> T.PrimFunc:
    """The same with a loop over the tiles, and with the loads into L0 written out."""
    (M, N, K), (tile_m, tile_n, tile_k) = size, tile
    tiles = M // tile_m * (N // tile_n) // blocks

    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((N, K), "float16"), C: T.Tensor((M, N), "float16")):
        with T.Kernel(blocks, is_npu=True) as (cid, _):
            a1 = T.alloc_L1((tile_m, tile_k), "float16")
            b1 = T.alloc_L1((tile_n, tile_k), "float16")
            a0 = T.alloc_L0A((tile_m, 64), "float16")
            b0 = T.alloc_L0B((64, tile_n), "float16")
            c = T.alloc_L0C((tile_m, tile_n), "float32")
            with T.Scope("C"):
                for index in T.serial(tiles):
                    number = index * blocks + cid
                    row, col = number // (N // tile_n) * tile_m, number % (N // tile_n) * tile_n
                    for step in T.serial(K // tile_k):
                        T.copy(A[row, step * tile_k], a1)
                        T.copy(B[col, step * tile_k], b1)
                        T.barrier_all()
                        for part in T.serial(tile_k // 64):
                            T.copy(a1[0, part * 64], a0)
                            T.copy(b1[0, part * 64], b0, transpose=True)
                            T.barrier_all()
                            T.mma(a0, b0, c, init=T.And(step == 0, part == 0))
                            T.barrier_all()
                    T.copy(c, C[row, col])
                    T.barrier_all()

    return main


def matmul_gelu(size: tuple[int, int, int], tile: tuple[int, int, int], blocks: int) -> T.PrimFunc:
    """The cube core and the vector cores take turns at one tile of a workspace."""
    (M, N, K), (tile_m, tile_n, tile_k) = size, tile
    tiles, across, half = M // tile_m * (N // tile_n) // blocks, N // tile_n, tile_m // 2

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((N, K), "float16"),
        workspace: T.Tensor((blocks, tile_m, tile_n), "float32"),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            a = T.alloc_L1((tile_m, tile_k), "float16")
            b = T.alloc_L1((tile_n, tile_k), "float16")
            c = T.alloc_L0C((tile_m, tile_n), "float32")
            x = T.alloc_ub((half, tile_n), "float32")
            y = T.alloc_ub((half, tile_n), "float32")
            with T.Scope("C"):
                for index in T.serial(tiles):
                    number = index * blocks + cid
                    _product(A, B, a, b, c, number // across * tile_m, number % across * tile_n, K // tile_k)
                    T.copy(c, workspace[cid, :, :])
                    T.barrier_all()
                    T.set_cross_flag("fix", 0)
                    T.wait_cross_flag(1)
            with T.Scope("V"):
                for index in T.serial(tiles):
                    number = index * blocks + cid
                    T.wait_cross_flag(0)
                    T.copy(workspace[cid, vid * half, 0], x)
                    T.barrier_all()
                    gelu_steps(y, x)
                    T.barrier_all()
                    T.copy(y, C[number // across * tile_m + vid * half, number % across * tile_n])
                    T.barrier_all()
                    T.set_cross_flag("mte3", 1)

    return main


def matmul_gelu_by_blocks(size: tuple[int, int, int], tile: tuple[int, int, int]) -> T.PrimFunc:
    """One tile for each block, which passes through its own place in a second tensor."""
    (M, N, K), (tile_m, tile_n, tile_k) = size, tile

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((N, K), "float16"),
        product: T.Tensor((M, N), "float32"),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(M // tile_m * (N // tile_n), is_npu=True) as (cid, vid):
            row, col = cid // (N // tile_n) * tile_m, cid % (N // tile_n) * tile_n
            a = T.alloc_L1((tile_m, tile_k), "float16")
            b = T.alloc_L1((tile_n, tile_k), "float16")
            c = T.alloc_L0C((tile_m, tile_n), "float32")
            x = T.alloc_ub((tile_m // 2, tile_n), "float32")
            y = T.alloc_ub((tile_m // 2, tile_n), "float32")
            with T.Scope("C"):
                _product(A, B, a, b, c, row, col, K // tile_k)
                T.copy(c, product[row, col])
                T.set_cross_flag("fix", 0)
            with T.Scope("V"):
                T.wait_cross_flag(0)
                T.copy(product[row + vid * (tile_m // 2), col], x)
                T.barrier_all()
                gelu_steps(y, x)
                T.barrier_all()
                T.copy(y, C[row + vid * (tile_m // 2), col])

    return main
