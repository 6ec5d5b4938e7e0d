"""A table as large as the data cache stays in it only if the streams in and out go past it."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare

ENTRIES = 8192


@tilelang.jit(out_idx=[-1], platform="A5")
def look_up(N=1 << 16, hinted=True):
    @T.prim_func
    def kernel(Keys: T.Tensor((N,), "int32"), Table: T.Tensor((ENTRIES,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(1, threads=1024, dynamic_shared_bytes=216 * 1024):  # which leaves a cache of 32 KB
            for i in T.serial(T.get_thread_binding(), N, 1024):
                key = T.ldcg(Keys[i]) if hinted else Keys[i]
                value = T.ldca(Table[key])
                if hinted:
                    T.stcg(Y[i], value)
                else:
                    Y[i] = value

    return kernel


def main(N=1 << 16):
    keys, table = np.arange(N, dtype=np.int32) * 2 % ENTRIES, np.random.default_rng(0).random(ENTRIES, np.float32)
    return compare({"default": look_up(N, False), "hinted": look_up(N)}, [keys, table], table[keys])


if __name__ == "__main__":
    main()
