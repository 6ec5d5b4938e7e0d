"""Element-wise add as a tile kernel with hand-placed flags: two buffers, so that loads overlap the work."""

import numpy as np

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def add(M=1024, N=1024, block_M=64, rows=8, dtype="float16"):
    steps = block_M // (2 * rows)  # each of a block's two vector cores takes half its rows

    @T.prim_func
    def main(A: T.Tensor((M, N), dtype), B: T.Tensor((M, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, block_M), is_npu=True) as (cid, vid):
            a = T.alloc_ub((2, rows, N), dtype)
            b = T.alloc_ub((2, rows, N), dtype)
            c = T.alloc_ub((2, rows, N), dtype)
            with T.Scope("V"):
                for slot in T.serial(2):  # both slots start free
                    T.set_flag("v", "mte2", slot)
                    T.set_flag("mte3", "v", slot)
                for step in T.serial(steps):
                    slot = step % 2
                    row = cid * block_M + (vid * steps + step) * rows
                    T.wait_flag("v", "mte2", slot)
                    T.copy(A[row, 0], a[slot, :, :])
                    T.copy(B[row, 0], b[slot, :, :])
                    T.set_flag("mte2", "v", slot)

                    T.wait_flag("mte2", "v", slot)
                    T.wait_flag("mte3", "v", slot)
                    T.tile.add(c[slot, :, :], a[slot, :, :], b[slot, :, :])
                    T.set_flag("v", "mte2", slot)
                    T.set_flag("v", "mte3", slot)

                    T.wait_flag("v", "mte3", slot)
                    T.copy(c[slot, :, :], C[row, 0])
                    T.set_flag("mte3", "v", slot)
                for slot in T.serial(2):
                    T.wait_flag("v", "mte2", slot)
                    T.wait_flag("mte3", "v", slot)

    return main


if __name__ == "__main__":
    a, b = np.random.default_rng(0).standard_normal((2, 1024, 1024)).astype(np.float16)
    kernel = add()
    np.testing.assert_array_equal(kernel(a, b), a + b)
    profile = kernel.estimate()
    print(f"add matches NumPy; {profile.duration_us:.2f} us simulated ({profile.cycles:,} cycles)")
