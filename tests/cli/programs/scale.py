import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1], pass_configs={"tl.ascend_auto_sync": True})
def scale(N=256, block=64, dtype="float32"):
    assert block % 8 == 0, "block must be a multiple of 8"

    @T.prim_func
    def main(X: T.Tensor((N,), dtype), Y: T.Tensor((N,), dtype)):
        with T.Kernel(T.ceildiv(N, 2 * block), is_npu=True) as (cid, vid), T.Scope("V"):
            x = T.alloc_ub((block,), dtype)
            T.copy(X[(2 * cid + vid) * block], x)
            T.tile.mul(x, x, 3.0)
            T.copy(x, Y[(2 * cid + vid) * block])

    return main


def reference(x):
    return 3 * x


if __name__ == "__main__":
    raise SystemExit("the main part ran")
