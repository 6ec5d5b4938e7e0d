"""Kernels that should triple their input, each with one fault."""

import tilelang
import tilelang.language as T

jit = tilelang.jit(out_idx=[-1], pass_configs={"tl.ascend_auto_sync": True})


@tilelang.jit(out_idx=[-1])
def racy(N=64):
    @T.prim_func
    def main(X: T.Tensor((N,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(T.ceildiv(N, 64), threads=1, is_npu=True) as cid, T.Scope("V"):
            x = T.alloc_ub((64,), "float32")
            T.copy(X[cid * 64], x)
            T.tile.mul(x, x, 3.0)
            T.copy(x, Y[cid * 64])

    return main


@jit
def wrong_after_100():
    N = T.symbolic("N")

    @T.prim_func
    def main(X: T.Tensor((N,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(1, threads=1, is_npu=True) as _, T.Scope("V"):
            x = T.alloc_ub((10,), "float32")
            for i in T.serial(T.ceildiv(N, 10)):
                T.copy(X[i * 10], x)
                if i >= 10:
                    T.copy(x, Y[i * 10])  # the wrong store
                else:
                    T.tile.mul(x, x, 3.0)
                    T.copy(x, Y[i * 10])

    return main


@jit
def no_tail(N=128):
    assert N >= 32

    @T.prim_func
    def main(X: T.Tensor((N,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(N // 32, threads=1, is_npu=True) as cid, T.Scope("V"):
            x = T.alloc_ub((32,), "float32")
            T.copy(X[cid * 32], x)
            T.tile.mul(x, x, 3.0)
            T.copy(x, Y[cid * 32])

    return main


@jit
def square_root():
    @T.prim_func
    def main(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=1, is_npu=True) as _, T.Scope("V"):
            x = T.alloc_ub((64,), "float32")
            T.copy(X, x)
            T.tile.sqrt(x, x)  # makes NaN
            T.copy(x, Y)

    return main
