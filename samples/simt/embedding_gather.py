"""Rows of a table, a warp to each. Prefetching the next row hides the wait for it behind this one."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare

DIM, WARPS = 32, 64 * 8


@tilelang.jit(out_idx=[-1], platform="A5")
def gather(tokens=1 << 14, rows=1 << 16, ahead=4):
    @T.prim_func
    def kernel(
        Ids: T.Tensor((tokens,), "int32"),
        Table: T.Tensor((rows, DIM), "float32"),
        Y: T.Tensor((tokens, DIM), "float32"),
    ):
        with T.Kernel(64, threads=256) as block:
            lane, first = T.get_lane_idx(), (block * 8 + T.get_warp_idx()) * (tokens // WARPS)
            for token in T.serial(first, first + tokens // WARPS):
                if ahead:
                    T.prefetch(Table[Ids[token + ahead], lane])
                Y[token, lane] = Table[Ids[token], lane]

    return kernel


def main(tokens=1 << 14):
    rng = np.random.default_rng(0)
    ids, table = rng.integers(0, 1 << 16, tokens, np.int32), rng.random((1 << 16, DIM), np.float32)
    return compare({"on demand": gather(tokens, ahead=0), "prefetched": gather(tokens)}, [ids, table], table[ids])


if __name__ == "__main__":
    main()
