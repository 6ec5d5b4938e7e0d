"""Factories whose defaults are tuned for the 910B1, and whose arguments can each plant a fault."""

import tilelang
import tilelang.language as T

AUTO_SYNC = {tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True}
jit = tilelang.jit(out_idx=[-1], platform="A2", pass_configs=AUTO_SYNC)
by_hand = tilelang.jit(out_idx=[-1], platform="A2")


@jit
def sigmoid(size=48 << 18, blocks=24, tile=8192, stages=2, barrier=False, scalar=False):
    """Each vector core streams its share of a flat array."""
    steps = size // (2 * blocks * tile)

    @T.prim_func
    def main(X: T.Tensor((size,), "float16"), Y: T.Tensor((size,), "float16")):
        with T.Kernel(blocks, is_npu=True) as (cid, vid):
            x = T.alloc_ub((tile,), "float16")
            y = T.alloc_ub((tile,), "float16")
            for step in T.Pipelined(steps, num_stages=stages):
                start = ((cid * 2 + vid) * steps + step) * tile
                T.copy(X[start], x)
                if scalar:
                    for i in T.serial(tile):
                        y[i] = x[i] * x[i]
                else:
                    T.tile.mul(y, x, x)
                T.tile.exp(y, y)
                T.tile.add(y, y, 1.0)
                T.tile.div(y, x, y)
                if barrier:
                    T.barrier_all()
                T.copy(y, Y[start])

    return main


@jit
def scale_rows(M=12288, N=1024, rows=32, columns=256):
    """Tiles of a matrix, each times a table that all tiles share."""
    steps = M // (48 * rows)

    @T.prim_func
    def main(X: T.Tensor((M, N), "float16"), W: T.Tensor((rows, columns), "float16"), Y: T.Tensor((M, N), "float16")):
        with T.Kernel(24, is_npu=True) as (cid, vid):
            x = T.alloc_ub((rows, columns), "float16")
            w = T.alloc_ub((rows, columns), "float16")
            y = T.alloc_ub((rows, columns), "float16")
            T.copy(W, w)
            for step in T.Pipelined(steps * T.ceildiv(N, columns), num_stages=2):
                row, column = ((cid * 2 + vid) * steps + step % steps) * rows, step // steps * columns
                T.copy(X[row, column], x)
                T.tile.mul(y, x, w)
                T.copy(y, Y[row, column])

    return main


@jit
def polynomial(size=48 << 15, tile=4096, offset=256, degree=24):
    """Vector work on two pinned sources, `offset` bytes apart modulo the banks."""
    steps = size // (48 * tile)

    @T.prim_func
    def main(X: T.Tensor((size,), "float32"), Y: T.Tensor((size,), "float32")):
        with T.Kernel(24, is_npu=True) as (cid, vid):
            x = T.alloc_ub((tile,), "float32")
            y = T.alloc_ub((tile,), "float32")
            T.annotate_address({x: 0, y: 65536 + offset})
            for step in T.serial(steps):
                start = ((cid * 2 + vid) * steps + step) * tile
                T.copy(X[start], x)
                T.tile.fill(y, 1.0)
                for _ in T.serial(degree):
                    T.tile.mul(y, y, x)
                    T.tile.add(y, y, x)
                T.copy(y, Y[start])

    return main


@jit
def matmul(M=1536, N=1024, K=2048, block_M=128, block_N=256, block_K=128, stages=2):
    columns = T.ceildiv(N, block_N)

    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float16")):
        with T.Kernel(T.ceildiv(M, block_M) * columns, is_npu=True) as (cid, _):
            row, column = cid // columns * block_M, cid % columns * block_N
            a = T.alloc_L1((block_M, block_K), "float16")
            b = T.alloc_L1((block_K, block_N), "float16")
            c = T.alloc_L0C((block_M, block_N), "float32")
            with T.Scope("C"):
                for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                    T.copy(A[row, k * block_K], a)
                    T.copy(B[k * block_K, column], b)
                    T.gemm_v0(a, b, c, init=(k == 0))
                T.copy(c, C[row, column])

    return main


@tilelang.jit(out_idx=[-1], workspace_idx=[2], platform="A2", pass_configs=AUTO_SYNC)
def matmul_exp(tiles=8, K=512, slots=2):
    """The cube core hands each tile to the vector cores through one of `slots` places in a workspace."""
    M, N = 24 * tiles * 128, 256

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, N), "float16"),
        staged: T.Tensor((24, slots, 128, N), "float32"),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(24, is_npu=True) as (cid, vid):
            a = T.alloc_L1((128, K), "float16")
            b = T.alloc_L1((K, N), "float16")
            c = T.alloc_L0C((128, N), "float32")
            x = T.alloc_ub((64, N), "float32")
            with T.Scope("C"):
                T.copy(B, b)
                for tile in T.Pipelined(tiles, num_stages=2):
                    T.copy(A[(cid * tiles + tile) * 128, 0], a)
                    T.gemm_v0(a, b, c, init=True)
                    T.wait_cross_flag(1)
                    T.copy(c, staged[cid, tile % slots, :, :])
                    T.set_cross_flag("FIX", 0)
            with T.Scope("V"):
                for _ in T.serial(slots):
                    T.set_cross_flag("MTE3", 1)
                for tile in T.Pipelined(tiles, num_stages=2):
                    T.wait_cross_flag(0)
                    T.copy(staged[cid, tile % slots, vid * 64, 0], x)
                    for _ in T.serial(6):
                        T.tile.exp(x, x)
                    T.copy(x, C[(cid * tiles + tile) * 128 + vid * 64, 0])
                    T.set_cross_flag("MTE3", 1)

    return main


@by_hand
def add_by_hand(size=48 << 18, tile=8192, buffers=2, barrier=False):
    """`(a + b) / b`, with every flag placed by its author."""
    steps = size // (48 * tile)

    @T.prim_func
    def main(A: T.Tensor((size,), "float16"), B: T.Tensor((size,), "float16"), C: T.Tensor((size,), "float16")):
        with T.Kernel(24, is_npu=True) as (cid, vid):
            a = T.alloc_ub((buffers, tile), "float16")
            b = T.alloc_ub((buffers, tile), "float16")
            with T.Scope("V"):
                for slot in T.serial(buffers):
                    T.set_flag("mte3", "mte2", slot)
                for step in T.serial(steps):
                    slot, start = step % buffers, ((cid * 2 + vid) * steps + step) * tile
                    T.wait_flag("mte3", "mte2", slot)
                    T.copy(A[start], a[slot, :])
                    T.copy(B[start], b[slot, :])
                    T.set_flag("mte2", "v", slot)
                    T.wait_flag("mte2", "v", slot)
                    for _ in T.serial(4):
                        T.tile.add(a[slot, :], a[slot, :], b[slot, :])
                        T.tile.div(a[slot, :], a[slot, :], b[slot, :])
                    T.set_flag("v", "mte3", slot)
                    T.wait_flag("v", "mte3", slot)
                    T.copy(a[slot, :], C[start])
                    T.set_flag("mte3", "mte2", slot)
                    if barrier:
                        T.barrier_all()
                for slot in T.serial(buffers):
                    T.wait_flag("mte3", "mte2", slot)

    return main


@jit
def row_sums(M=1536, N=2048, rows=8, scalar=False):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M,), "float32")):
        with T.Kernel(24, is_npu=True) as (cid, vid):
            x = T.alloc_ub((rows, N), "float32")
            y = T.alloc_ub((rows,), "float32")
            for step in T.Pipelined(M // (48 * rows), num_stages=2):
                row = (step * 48 + cid * 2 + vid) * rows
                T.copy(X[row, 0], x)
                if scalar:
                    for i in T.serial(rows):
                        y[i] = 0.0
                        for j in T.serial(N):
                            y[i] = y[i] + x[i, j]
                else:
                    T.reduce_sum(x, y, dim=-1)
                T.copy(y, Y[row])

    return main


@jit
def wide_matmul(M=3072, N=2048, K=512, reload=False):
    """Each block multiplies one band of A by all of B."""

    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float16")):
        with T.Kernel(M // 128, is_npu=True) as (cid, _):
            a = T.alloc_L1((128, K), "float16")
            b = T.alloc_L1((K, 128), "float16")
            c = T.alloc_L0C((128, 128), "float32")
            with T.Scope("C"):
                if not reload:
                    T.copy(A[cid * 128, 0], a)
                for n in T.Pipelined(N // 128, num_stages=2):
                    if reload:
                        T.copy(A[cid * 128, 0], a)
                    T.copy(B[0, n * 128], b)
                    T.gemm_v0(a, b, c, init=True)
                    T.copy(c, C[cid * 128, n * 128])

    return main
