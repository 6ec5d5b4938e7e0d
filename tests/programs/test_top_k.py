"""The largest K of each row, with their positions."""

import pytest

import tilelang
import tilelang.language as T
from tests.programs.styles import AUTOMATIC, MANUAL, run_clean

torch = pytest.importorskip("torch")


@tilelang.jit(out_idx=[2, 3], pass_configs=AUTOMATIC)
def automatic(M, N, K, dtype):
    room = tilelang.cdiv(N, 32) * 32

    @T.prim_func
    def main(
        X: T.Tensor((M, N), dtype),
        lengths: T.Tensor((M,), "int32"),
        values: T.Tensor((M, K), dtype),
        positions: T.Tensor((M, K), "int32"),
    ):
        with T.Kernel(T.ceildiv(M, 4), is_npu=True) as (cid, vid):
            x = T.alloc_ub((room,), dtype)
            pairs = T.alloc_ub((2 * K,), dtype)
            value, position = T.alloc_ub((K,), dtype), T.alloc_ub((K,), dtype)
            whole_number = T.alloc_ub((K,), "int32")
            for i in T.serial(2):
                row = cid * 4 + vid * 2 + i
                if row < M:
                    T.copy(X[row, :], x[:N])
                    T.tile.topk(pairs, x, K, lengths[row])
                    T.tile.gather_mask(value, pairs, "P0101")
                    T.tile.gather_mask(position, pairs, "P1010")
                    T.tile.cast(whole_number, position, "CAST_ROUND", K)
                    T.copy(value, values[row, :])
                    T.copy(whole_number, positions[row, :])

    return main


@tilelang.jit(out_idx=[2, 3], pass_configs=MANUAL)
def manual(M, N, K, dtype, chunk=512):
    """Sorts a chunk at a time, and merges it into the best so far."""

    @T.prim_func
    def main(
        X: T.Tensor((M, N), dtype),
        lengths: T.Tensor((M,), "int32"),
        values: T.Tensor((M, K), dtype),
        positions: T.Tensor((M, K), "int32"),
    ):
        with T.Kernel(T.ceildiv(M, 2), is_npu=True) as (cid, vid):
            x = T.alloc_ub((chunk,), dtype)
            ranked, odd = T.alloc_ub((2 * chunk,), dtype), T.alloc_ub((2 * chunk,), dtype)
            best, merged = T.alloc_ub((2 * K,), dtype), T.alloc_ub((4 * K,), dtype)
            value, position = T.alloc_ub((K,), dtype), T.alloc_ub((K,), dtype)
            whole_number = T.alloc_ub((K,), "int32")
            row = cid * 2 + vid
            with T.Scope("V"), T.If(row < M), T.Then():
                T.tile.fill(best, -T.infinity(dtype))
                for i in range(2 * chunk):
                    odd[i] = i % 2
                for c in T.serial(T.ceildiv(lengths[row], chunk)):
                    T.barrier_all()
                    T.copy(X[row, c * chunk], x)
                    T.barrier_all()
                    T.tile.sort(ranked, x, T.min(chunk, lengths[row] - c * chunk))
                    T.tile.axpy(ranked, odd, T.float32(c * chunk))
                    T.tile.merge_sort(merged, best, ranked[0 : 2 * K])
                    T.copy(merged[0 : 2 * K], best)
                T.tile.gather_mask(value, best, "P0101")
                T.tile.gather_mask(position, best, "P1010")
                T.copy(position, whole_number)
                T.barrier_all()
                T.copy(value, values[row, 0])
                T.copy(whole_number, positions[row, 0])

    return main


@tilelang.jit(out_idx=[2, 3], pass_configs=AUTOMATIC)
def whole_tiles(M, N, K, dtype, block_M=8):
    """A router's top-k: take the row maxima K times, striking each out."""

    @T.prim_func
    def main(
        X: T.Tensor((M, N), dtype),
        lengths: T.Tensor((M,), "int32"),
        values: T.Tensor((M, K), dtype),
        positions: T.Tensor((M, K), "int32"),
    ):
        with T.Kernel(T.ceildiv(M, block_M), threads=2, is_npu=True) as cid:
            x, candidates = T.alloc_shared((block_M, N), dtype), T.alloc_shared((block_M, N), "float32")
            length = T.alloc_shared((block_M,), "int32")
            peak, first = T.alloc_shared((block_M,), dtype), T.alloc_shared((block_M,), "float32")
            value, position = T.alloc_shared((block_M, K), dtype), T.alloc_shared((block_M, K), "int32")
            T.copy(X[cid * block_M, 0], x)
            T.copy(lengths[cid * block_M], length)
            for i, j in T.Parallel(block_M, N):
                x[i, j] = T.if_then_else(j < length[i], x[i, j], -T.infinity(dtype))
            for k in T.serial(K):
                T.reduce_max(x, peak, dim=1)
                for i, j in T.Parallel(block_M, N):
                    candidates[i, j] = T.if_then_else(x[i, j] == peak[i], j, N)
                T.reduce_min(candidates, first, dim=1)
                for i in T.Parallel(block_M):
                    value[i, k] = peak[i]
                    position[i, k] = first[i]
                for i in T.Parallel(block_M):
                    x[i, position[i, k]] = -T.infinity(dtype)
            T.copy(value, values[cid * block_M, 0])
            T.copy(position, positions[cid * block_M, 0])

    return main


@pytest.mark.parametrize(
    ("program", "M", "N", "K", "dtype"),
    [
        (automatic, 5, 5000, 100, "float32"),
        (automatic, 3, 300, 10, "float16"),
        (manual, 3, 1300, 32, "float32"),
        (whole_tiles, 11, 60, 6, "float16"),
    ],
)
def test_top_k(program, M, N, K, dtype):
    x = (torch.randn(M, N) * 50).round().to(getattr(torch, dtype))  # with ties, which keep the lower position first
    lengths = torch.linspace(K, N, M).int()
    values, positions = run_clean(program(M, N, K, dtype), x.npu(), lengths.npu())
    ranked = x.masked_fill(torch.arange(N) >= lengths[:, None], -torch.inf).sort(descending=True, stable=True)
    assert torch.equal(values.cpu(), ranked.values[:, :K])
    assert torch.equal(positions.cpu().long(), ranked.indices[:, :K])
