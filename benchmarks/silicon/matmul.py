"""Matrix products with explicit L1 and L0 buffers and hand-placed flags."""

from typing import Any

import tilelang.language as T
from benchmarks.silicon.registers import gelu_in_registers
from benchmarks.silicon.vector import each_free_flag, gelu_steps

A_FLAGS, B_FLAGS = 0, 2
"""The first event id of each operand's L1 buffers."""
TILE_READY, TILE_TAKEN = 0, 1
TILES_AHEAD = 4
"""How far the cube core may lead the vector cores. The published kernel has no limit, and could overflow a counter."""

KEEP, FLIP = 2, 3
"""The modes of the unit flag."""


def unit_flag_at(step: Any, steps: int) -> Any:
    """The last product into a tile hands it to the copy."""
    return T.if_then_else(step == steps - 1, FLIP, KEEP)


def matmul(
    block: tuple[int, int],
    tile: tuple[int, int, int],
    l1_k: tuple[int, int],
    l1_buffers: int = 2,
    rounds: int = 1,
    unit_flag: bool = False,
    out: str = "float16",
    gelu: bool | str = False,
    size: tuple[int, int, int] = (8192, 8192, 8192),
) -> T.PrimFunc:
    """`C = A @ B.T`. In each round a core takes one `block` of C, numbered down M first, and walks it in `tile`s.

    `l1_k` is how many columns of A and of B a load brings to L1. With `gelu`, each tile reaches the vector cores
    through GM; "registers" makes that register code, and "direct" also takes the 950's path to UB. A narrow last tile
    is loaded and stored at its own width, but multiplied at the full one.
    """
    (M, N, K), (block_m, block_n), (tile_m, tile_n, tile_k), (k_a, k_b) = size, block, tile, l1_k
    blocks_down, tiles_down, steps = M // rounds // block_m, block_m // tile_m, K // tile_k
    cores = blocks_down * T.ceildiv(N, block_n)
    ragged = block_n % tile_n != 0

    @T.macro
    def each_cube_flag(action):
        for slot in range(l1_buffers):
            action("mte1", "mte2", A_FLAGS + slot)
            action("mte1", "mte2", B_FLAGS + slot)
        for slot in range(2):
            action("m", "mte1", slot)
        if not unit_flag:
            action("fix", "m", 0)

    @T.macro
    def fill_l1(X, l1, flags, row, rows, chunk):
        width, slot = l1.shape[-1], chunk % l1_buffers
        if chunk < K // width:
            T.wait_flag("mte1", "mte2", flags + slot)
            T.copy(X[row : row + rows, chunk * width : (chunk + 1) * width], l1[slot, :rows, :])
            T.set_flag("mte2", "mte1", flags + slot)

    @T.macro
    def fill_l0(l1, l0, flags, step, transpose):
        slices = l1.shape[-1] // tile_k
        slot, part = step // slices % l1_buffers, step % slices
        if part == 0:
            T.wait_flag("mte2", "mte1", flags + slot)
        T.copy(l1[slot, 0, part * tile_k], l0, transpose=transpose)
        if part == slices - 1:
            T.set_flag("mte1", "mte2", flags + slot)

    @T.macro
    def refill_l1(X, l1, flags, row, rows, step):
        slices = l1.shape[-1] // tile_k
        if step % slices == slices - 1:
            fill_l1(X, l1, flags, row, rows, step // slices + l1_buffers)

    direct = gelu == "direct"

    @T.macro
    def multiply_tile(A, B, C, a1, b1, a0, b0, c0, row, col, width, vid):
        for chunk in range(l1_buffers):
            fill_l1(A, a1, A_FLAGS, row, tile_m, chunk)
            fill_l1(B, b1, B_FLAGS, col, width, chunk)
        if not unit_flag:
            T.wait_flag("fix", "m", 0)
        for step in T.serial(steps):
            slot = step % 2
            T.wait_flag("m", "mte1", slot)
            fill_l0(a1, a0[slot, :, :], A_FLAGS, step, False)
            fill_l0(b1, b0[slot, :, :], B_FLAGS, step, True)
            T.set_flag("mte1", "m", slot)
            T.wait_flag("mte1", "m", slot)
            T.mma(
                a0[slot, :, :],
                b0[slot, :, :],
                c0,
                init=step == 0,
                unit_flag=unit_flag_at(step, steps) if unit_flag else 0,
            )
            T.set_flag("m", "mte1", slot)
            refill_l1(B, b1, B_FLAGS, col, width, step)
            refill_l1(A, a1, A_FLAGS, row, tile_m, step)
        if not unit_flag:
            T.set_flag("m", "fix", 0)
            T.wait_flag("m", "fix", 0)
        if direct:
            T.copy(c0[vid * (tile_m // 2), 0], C, unit_flag=FLIP if unit_flag else 0)
        else:
            T.copy(c0[:, :width], C[row : row + tile_m, col : col + width], unit_flag=FLIP if unit_flag else 0)
        if not unit_flag:
            T.set_flag("fix", "m", 0)

    @T.macro
    def gelu_half_tile(product, C, x, y, row, col):
        T.wait_flag("v", "mte2", 0)
        if not direct:
            T.wait_cross_flag(TILE_READY)
            T.copy(product[row, col], x)
            T.set_cross_flag("mte2", TILE_TAKEN)
            T.set_flag("mte2", "v", 0)
            T.wait_flag("mte2", "v", 0)
        T.wait_flag("mte3", "v", 0)
        gelu_steps(y, x) if gelu is True else gelu_in_registers(y, x, tile_m // 2, tile_n)
        T.set_flag("v", "mte2", 0)
        T.set_flag("v", "mte3", 0)
        T.wait_flag("v", "mte3", 0)
        T.copy(y, C[row, col])
        T.set_flag("mte3", "v", 0)

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((N, K), "float16"),
        product: T.Tensor((M, N) if gelu else (1,), out),
        C: T.Tensor((M, N), out),
    ):
        with T.Kernel(cores, is_npu=True) as (cid, vid):
            a1 = T.alloc_L1((l1_buffers, tile_m, k_a), "float16")
            b1 = T.alloc_L1((l1_buffers, tile_n, k_b), "float16")
            a0 = T.alloc_L0A((2, tile_m, tile_k), "float16")
            b0 = T.alloc_L0B((2, tile_k, tile_n), "float16")
            c0 = T.alloc_L0C((tile_m, tile_n), "float32")
            x = T.alloc_ub((tile_m // 2, tile_n), out)
            top, left = cid % blocks_down * block_m, cid // blocks_down * block_n
            block_cols = T.min(N - left, block_n)
            tiles = tiles_down * T.ceildiv(block_cols, tile_n)
            with T.Scope("C"):
                each_cube_flag(T.set_flag)
                for part, index in T.grid(rounds, tiles):
                    row, col = part * (M // rounds) + top + index % tiles_down * tile_m, index // tiles_down * tile_n
                    width = T.min(block_cols - col, tile_n) if ragged else tile_n
                    result = x if direct else product if gelu else C
                    multiply_tile(A, B, result, a1, b1, a0, b0, c0, row, left + col, width, vid)
                    if gelu and not direct:
                        if part * tiles + index >= TILES_AHEAD:
                            T.wait_cross_flag(TILE_TAKEN)
                        T.set_cross_flag("fix", TILE_READY)
                each_cube_flag(T.wait_flag)
                if gelu and not direct:
                    for _ in T.serial(T.min(rounds * tiles, TILES_AHEAD)):
                        T.wait_cross_flag(TILE_TAKEN)
            if gelu:
                y = T.alloc_ub((tile_m // 2, tile_n), out)
                with T.Scope("V"):
                    each_free_flag(T.set_flag, 1)
                    for part, index in T.grid(rounds, tiles):
                        row = part * (M // rounds) + top + index % tiles_down * tile_m + vid * (tile_m // 2)
                        gelu_half_tile(product, C, x, y, row, left + index // tiles_down * tile_n)
                    each_free_flag(T.wait_flag, 1)

    return main


def mmad_chain(n: int, unit_flag: bool = False, m: int = 128, k: int = 64, length: int = 8) -> T.PrimFunc:
    """`length` products of the same operands in L0, accumulated into one tile."""

    @T.prim_func
    def main(A: T.Tensor((m, k), "float16"), B: T.Tensor((k, n), "float16"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(1, is_npu=True) as (_, _):
            a1 = T.alloc_L1((m, k), "float16")
            b1 = T.alloc_L1((k, n), "float16")
            a0 = T.alloc_L0A((m, k), "float16")
            b0 = T.alloc_L0B((k, n), "float16")
            c0 = T.alloc_L0C((m, n), "float32")
            with T.Scope("C"):
                T.copy(A, a1)
                T.copy(B, b1)
                T.barrier_all()
                T.copy(a1, a0)
                T.copy(b1, b0)
                T.barrier_all()
                for step in T.serial(length):
                    T.mma(a0, b0, c0, init=step == 0, unit_flag=unit_flag_at(step, length) if unit_flag else 0)
                if not unit_flag:
                    T.barrier_all()
                T.copy(c0, C, unit_flag=FLIP if unit_flag else 0)

    return main
