"""What a scatter costs by its spread, an atomic by its contention, and a read by where its line is."""

import numpy as np

import tilelang
import tilelang.language as T
from samples.simt.compare import show


@tilelang.jit(platform="A5")
def scatter(stride, stores=16):
    @T.prim_func
    def kernel(Y: T.Tensor((stores, 1024 * stride), "int32")):
        with T.Kernel(1, threads=1024):
            for row in T.serial(stores):
                Y[row, T.get_thread_binding() * stride] = row

    return kernel


@tilelang.jit(platform="A5")
def contend(targets):
    @T.prim_func
    def kernel(Counts: T.Tensor((targets,), "int32")):
        with T.Kernel(8, threads=256) as block:
            T.atomic_add(Counts[(block * 256 + T.get_thread_binding()) % targets], 1)

    return kernel


@tilelang.jit(out_idx=[-1], platform="A5")
def chase(load, steps, lines=16):
    """Each read gives the address of the next, round a ring of lines."""

    @T.prim_func
    def kernel(Next: T.Tensor((lines * 32,), "int32"), End: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            at = T.alloc_var("int32")
            for _ in T.serial(steps):
                at = getattr(T, load)(Next[at])
            End[0] = at

    return kernel


def main():
    print("scatter, by the elements between neighbouring threads")
    spreads = {f"stride {stride}": scatter(stride).estimate() for stride in (32, 8, 2, 1)}
    show(spreads)
    print("\n2,048 atomic adds, by the words that they share")
    show({f"{targets} words": contend(targets).estimate() for targets in (1, 8, 32, 2048)})
    print("\ncycles from one read to the next")
    ring = (np.arange(512, dtype=np.int32) + 32) % 512
    for place, load in {"data cache": "ldca", "L2": "ldcg", "HBM": "load_direct"}.items():
        short, long = (chase(load, steps).profile(ring).cycles for steps in (32, 132))
        print(f"{place:<20}{(long - short) / 100:>16.0f}")
    return spreads


if __name__ == "__main__":
    main()
