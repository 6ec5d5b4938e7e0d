"""Softmax over rows longer than a tile, with a running maximum and sum."""

import pytest

import tilelang
import tilelang.language as T
from tests.programs.styles import AUTOMATIC, MANUAL, run_clean

torch = pytest.importorskip("torch")


@tilelang.jit(out_idx=[1], pass_configs=AUTOMATIC)
def automatic(M, N, dtype, block_M=128, block_N=128):
    rows = block_M // 2
    tiles = T.ceildiv(N, block_N)

    @T.prim_func
    def main(A: T.Tensor([M, N], dtype), B: T.Tensor([M, N], dtype)):
        T.func_attr({"enable_auto_sync": True})
        with T.Kernel(T.ceildiv(M, block_M), is_npu=True) as (cid, vid):
            a = T.alloc_ub([rows, block_N], dtype)
            x = T.alloc_ub([rows, block_N], "float32")
            tile_max = T.alloc_ub([rows, 1], "float32")
            tile_max_2d = T.alloc_ub([rows, block_N], "float32")
            prev_max = T.alloc_ub([rows, 1], "float32")
            prev_max_2d = T.alloc_ub([rows, block_N], "float32")
            tile_sum = T.alloc_ub([rows, 1], "float32")
            prev_sum = T.alloc_ub([rows, 1], "float32")
            prev_sum_2d = T.alloc_ub([rows, block_N], "float32")
            decay = T.alloc_ub([rows, 1], "float32")
            shifted = T.alloc_ub([rows, block_N], "float32")
            lo = cid * block_M + vid * rows
            hi = lo + rows

            T.tile.fill(prev_max, -T.infinity("float32"))
            T.tile.fill(prev_sum, 0.0)
            for t in T.serial(tiles):
                T.copy(A[lo:hi, t * block_N : (t + 1) * block_N], a, pad_value=-T.infinity(dtype))
                T.copy(a, x)
                T.reduce_max(x, tile_max, dim=-1)
                T.tile.max(tile_max, prev_max, tile_max)
                T.tile.sub(decay, prev_max, tile_max)
                T.tile.exp(decay, decay)
                T.tile.mul(decay, prev_sum, decay)
                T.tile.broadcast(tile_max_2d, tile_max)
                T.tile.sub(shifted, x, tile_max_2d)
                T.tile.exp(shifted, shifted)
                T.reduce_sum(shifted, tile_sum, dim=-1)
                T.tile.add(prev_sum, tile_sum, decay)
                T.copy(tile_max, prev_max)
            T.tile.broadcast(prev_max_2d, prev_max)
            T.tile.broadcast(prev_sum_2d, prev_sum)
            for t in T.serial(tiles):
                T.copy(A[lo:hi, t * block_N : (t + 1) * block_N], a)
                T.copy(a, x)
                T.tile.sub(x, x, prev_max_2d)
                T.tile.exp(x, x)
                T.tile.div(x, x, prev_sum_2d)
                T.copy(x, a)
                T.copy(a, B[lo:hi, t * block_N : (t + 1) * block_N])

    return main


@tilelang.jit(out_idx=[1], pass_configs=MANUAL)
def manual(M, N, dtype, rows=8, block_N=4080):
    """Fills the UB to within 512 bytes, so that the reductions have almost no room for scratch."""
    tiles = T.ceildiv(N, block_N)

    @T.prim_func
    def main(A: T.Tensor([M, N], dtype), B: T.Tensor([M, N], dtype)):
        with T.Kernel(T.ceildiv(M, 2 * rows), is_npu=True) as (cid, vid):
            a = T.alloc_ub([rows, block_N], dtype)
            x = T.alloc_ub([rows, block_N], "float32")
            peak = T.alloc_ub([rows], "float32")
            decay = T.alloc_ub([rows], "float32")
            total = T.alloc_ub([rows], "float32")
            row = (2 * cid + vid) * rows
            with T.Scope("V"):
                T.tile.fill(peak, -(2**30))
                T.tile.fill(total, 0)
                for t in range(tiles):
                    T.barrier_all()
                    T.copy(A[row, t * block_N], a, pad_value=-60000.0)
                    T.barrier_all()
                    T.tile.cast(x, a, "CAST_NONE", rows * block_N)
                    T.copy(peak, decay)
                    T.reduce_max(x, peak, -1, False)
                    T.tile.sub(decay, decay, peak)
                    T.tile.exp(decay, decay)
                    T.tile.mul(total, total, decay)
                    for r in range(rows):
                        T.tile.sub(x[r, :], x[r, :], peak[r])
                    T.tile.exp(x, x)
                    T.reduce_sum(x, total, dim=-1, clear=False)
                for t in range(tiles):
                    T.barrier_all()
                    T.copy(A[row, t * block_N], a)
                    T.set_flag("MTE2", "V", 0)
                    T.wait_flag("MTE2", "V", 0)
                    T.tile.cast(x, a, "CAST_NONE", rows * block_N)
                    for r in range(rows):
                        T.tile.sub(x[r, :], x[r, :], peak[r])
                        T.tile.exp(x[r, :], x[r, :])
                        T.tile.div(x[r, :], x[r, :], total[r])
                    T.tile.cast(a, x, "CAST_RINT", rows * block_N)
                    T.set_flag("V", "MTE3", 0)
                    T.wait_flag("V", "MTE3", 0)
                    T.copy(a, B[row, t * block_N])

    return main


@tilelang.jit(out_idx=[1], pass_configs=AUTOMATIC)
def whole_tiles(M, N, dtype, block_M=128, block_N=384):
    """The tiles fit only once they are halved."""
    tiles = T.ceildiv(N, block_N)

    @T.prim_func
    def main(A: T.Tensor([M, N], dtype), B: T.Tensor([M, N], dtype)):
        with T.Kernel(T.ceildiv(M, block_M), threads=2, is_npu=True) as cid:
            a = T.alloc_shared([block_M, block_N], dtype)
            x = T.alloc_shared([block_M, block_N], "float")
            peak = T.alloc_shared([block_M], "float")
            last = T.alloc_shared([block_M], "float")
            part = T.alloc_shared([block_M], "float")
            total = T.alloc_shared([block_M], "float")
            T.tile.fill(peak, -T.infinity("float"))
            T.tile.clear(total)
            for t in T.serial(tiles):
                T.copy(A[cid * block_M, t * block_N], a, pad_value=T.min_value(dtype))
                T.copy(a, x)
                T.copy(peak, last)
                T.reduce_max(x, peak, dim=-1)
                for i in T.Parallel(block_M):
                    peak[i] = T.max(peak[i], last[i])
                    total[i] *= T.exp(last[i] - peak[i])
                for i, j in T.Parallel(block_M, block_N):
                    x[i, j] = T.exp(x[i, j] - peak[i])
                T.reduce_sum(x, part, dim=-1)
                T.tile.add(total, total, part)
            for t in T.serial(tiles):
                T.copy(A[cid * block_M, t * block_N], a)
                T.copy(a, x)
                for h in range(block_M):
                    T.tile.sub(x[h, :], x[h, :], peak[h])
                for i, j in T.Parallel(block_M, block_N):
                    x[i, j] = T.exp(x[i, j]) / total[i]
                T.copy(x, a)
                T.copy(a, B[cid * block_M, t * block_N])

    return main


@pytest.mark.parametrize(
    ("program", "M", "N", "dtype"),
    [
        (automatic, 130, 300, "float32"),
        (automatic, 34, 257, "bfloat16"),
        (manual, 19, 5003, "float16"),
        (whole_tiles, 150, 500, "float16"),
    ],
)
def test_online_softmax(program, M, N, dtype):
    a = (3 * torch.randn(M, N) - 20).to(getattr(torch, dtype))
    b = run_clean(program(M, N, dtype), a.npu())
    tolerance = max(torch.finfo(a.dtype).eps, 1e-5)
    torch.testing.assert_close(b.cpu().double(), a.double().softmax(dim=1), rtol=tolerance, atol=1e-7)
