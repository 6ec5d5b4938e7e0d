"""The kernel that stands for a tiling when the carver times it."""

import tilelang.language as T
from tilelang.language import PrimFunc


def pipelined_matmul(
    size: tuple[int, int, int], tile: tuple[int, int, int], dtype: str, out_dtype: str, trans_A: bool, trans_B: bool
) -> PrimFunc:
    (M, N, K), (m, n, k) = size, tile
    columns, accumulator = T.ceildiv(N, n), "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def main(
        A: T.Tensor((K, M) if trans_A else (M, K), dtype),
        B: T.Tensor((N, K) if trans_B else (K, N), dtype),
        C: T.Tensor((M, N), out_dtype),
    ) -> None:
        with T.Kernel(T.ceildiv(M, m) * columns, is_npu=True) as (cid, _), T.Scope("C"):
            row, col = cid // columns * m, cid % columns * n
            a = T.alloc_L1((k, m) if trans_A else (m, k), dtype)
            b = T.alloc_L1((n, k) if trans_B else (k, n), dtype)
            c = T.alloc_L0C((m, n), accumulator)
            for step in T.Pipelined(T.ceildiv(K, k), num_stages=2):
                T.copy(A[step * k, row] if trans_A else A[row, step * k], a)
                T.copy(B[col, step * k] if trans_B else B[step * k, col], b)
                T.gemm_v0(a, b, c, trans_A, trans_B, init=step == 0)
            T.copy(c, C[row, col])

    return main
