"""Sums of digits. Division by a constant is a multiply and a shift, and by a run-time value a long routine."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare

DIGITS = 12


@tilelang.jit(out_idx=[-1], platform="A5")
def digit_sums(N=1 << 16, known_base=None):
    @T.prim_func
    def kernel(X: T.Tensor((N,), "uint32"), base: T.uint32, Y: T.Tensor((N,), "uint32")):
        with T.Kernel(4, threads=1024) as block:
            divisor = known_base or base
            for i in T.serial(block * 1024 + T.get_thread_binding(), N, 4 * 1024):
                rest, total = T.alloc_var("uint32", X[i]), T.alloc_var("uint32")
                for _ in T.serial(DIGITS):
                    total += rest % divisor
                    rest //= divisor
                Y[i] = total

    return kernel


def main(N=1 << 16):
    x = np.random.default_rng(0).integers(0, 1 << 32, N, np.uint32)
    expected = sum(x.astype(np.int64) // 7**digit % 7 for digit in range(DIGITS))
    return compare({"run-time": digit_sums(N), "constant": digit_sums(N, 7)}, [x, 7], expected)


if __name__ == "__main__":
    main()
