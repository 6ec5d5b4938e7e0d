"""What an atomic add costs: by its width, by whether its old value is used, and by its memory."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import show


@tilelang.jit(platform="A5")
def count(dtype="int32", keeps_old=False, in_ub=False, blocks=8):
    @T.prim_func
    def kernel(Total: T.Tensor((1,), dtype), Old: T.Tensor((blocks, 1024), dtype)):
        with T.Kernel(blocks, threads=1024) as block:
            thread, own = T.get_thread_binding(), T.alloc_shared((1,), dtype)
            if in_ub:
                T.clear(own)
            old = T.atomic_add(own[0] if in_ub else Total[0], 1, return_prev=True)
            if keeps_old:  # otherwise the compiler picks the form that gives no result
                Old[block, thread] = old
            if in_ub:
                T.atomic_add(Total, own)

    return kernel


def main(blocks=8):
    cases = {
        "old value used": ("int32", True),
        "int64": ("int64",),
        "unused": ("int32",),
        "in UB": ("int32", False, True),
    }
    profiles = {}
    for name, case in cases.items():
        total = np.zeros(1, case[0])
        profiles[name] = count(*case, blocks=blocks).profile(total, np.zeros((blocks, 1024), case[0]))
        assert total[0] == blocks * 1024
    show(profiles)
    return profiles


if __name__ == "__main__":
    main()
