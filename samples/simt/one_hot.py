"""One-hot rows. A thread for each row writes down columns, and a thread for each element writes whole lines."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import compare

CLASSES = 64


@tilelang.jit(out_idx=[-1], platform="A5")
def one_hot(N=1 << 15, by_element=True):
    @T.prim_func
    def kernel(Labels: T.Tensor((N,), "int32"), Y: T.Tensor((N, CLASSES), "float32")):
        with T.Kernel(N // 512, threads=512) as block:
            labels = T.alloc_shared((512,), "int32")
            thread = T.get_thread_binding()
            labels[thread] = T.load_direct(Labels[block * 512 + thread])  # read once, so kept in no cache
            if by_element:
                for row, column in T.Parallel(512, CLASSES):
                    Y[block * 512 + row, column] = labels[row] == column
            else:
                for column in T.serial(CLASSES):
                    Y[block * 512 + thread, column] = labels[thread] == column

    return kernel


def main(N=1 << 15):
    labels = np.random.default_rng(0).integers(0, CLASSES, N, np.int32)
    return compare({"by row": one_hot(N, False), "by element": one_hot(N)}, [labels], np.eye(CLASSES)[labels])


if __name__ == "__main__":
    main()
