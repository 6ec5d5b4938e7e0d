"""A user's script whose factory hangs, crashes, overflows or is wrong for some of its configurations."""

import os
import time

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1], pass_configs={"tl.ascend_auto_sync": True})
def scale(M=512, N=256, rows=4, stages=2, trouble=None):
    if trouble == "sleeps":
        time.sleep(1000)
    if trouble == "exits":
        os._exit(7)
    assert trouble != "refuses", "not this one"
    blocks = 4
    steps = T.ceildiv(M, rows * blocks)

    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(blocks, is_npu=True, threads=1) as cid, T.Scope("V"):
            x = T.alloc_ub((rows, N), "float32")
            if trouble == "deadlocks":
                T.wait_flag("v", "mte2", 5)
            for step in T.Pipelined(steps // 2 if trouble == "leaves half" else steps, num_stages=stages):
                T.copy(X[(cid * steps + step) * rows, 0], x)
                if trouble != "skips work":
                    T.tile.mul(x, x, 3)
                T.copy(x, Y[(cid * steps + step) * rows, 0])

    return main


def reference(x):
    return 3 * x
