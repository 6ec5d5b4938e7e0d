"""A copy through UB on every vector core. As a script, it draws bandwidth against size, stride and alignment.

TL_PLATFORM=950PR python samples/bandwidth.py
"""

import numpy as np

import tilelang
import tilelang.language as T

BAR_WIDTH = 50


@tilelang.jit(out_idx=[-1])
def bandwidth(rows=16, burst=1024, pitch=1024, offset=0, cores=48, steps=8):
    """Each transfer moves `rows` bursts of `burst` bytes. In A they start `offset` bytes into rows of `pitch`."""
    height = cores * steps * rows

    @T.prim_func
    def main(A: T.Tensor((height, pitch), "uint8"), B: T.Tensor((height, burst), "uint8")):
        with T.Kernel(cores, threads=1, is_npu=True) as cid:
            tile = T.alloc_ub((2, rows, burst), "uint8")
            with T.Scope("V"):
                for slot in T.serial(2):
                    T.set_flag("mte3", "mte2", slot)
                for step in T.serial(steps):
                    slot, row = step % 2, (cid * steps + step) * rows
                    T.wait_flag("mte3", "mte2", slot)
                    T.copy(A[row, offset], tile[slot, :, :])
                    T.set_flag("mte2", "mte3", slot)
                    T.wait_flag("mte2", "mte3", slot)
                    T.copy(tile[slot, :, :], B[row, 0])
                    T.set_flag("mte3", "mte2", slot)
                for slot in T.serial(2):
                    T.wait_flag("mte3", "mte2", slot)

    return main


def copied_gb_per_s(kernel, warm_l2):
    """Leaves out the cost of the launch, which would hide the rest in so short a run."""
    chip, profile = kernel.platform, kernel.with_options(warm_l2=warm_l2).estimate()
    launch_us = chip.value("launch.start") + (chip.cube_cores - 1) * chip.value("launch.per_core")
    return profile.timing.gm_read_bytes / (profile.duration_us - launch_us) / 1e3


def draw(sweeps, cores):
    """A bar for each shape: `#` with the source in HBM, and on to `-` with it in L2."""
    rates = {
        (title, size): [copied_gb_per_s(bandwidth(cores=cores, **shape), warm) for warm in (False, True)]
        for title, shapes in sweeps.items()
        for size, shape in shapes.items()
    }
    scale = BAR_WIDTH / max(map(max, rates.values()))
    for title, shapes in sweeps.items():
        print(f"\n{title:<36}{'HBM':>6}{'L2':>6}  GB/s copied")
        for size in shapes:
            cold, warm = rates[title, size]
            bar = ("#" * round(cold * scale)).ljust(round(warm * scale), "-")
            print(f"{size:>34,} B{cold:6.0f}{warm:6.0f}  {bar}")


if __name__ == "__main__":
    kernel = bandwidth(burst=512, offset=33, steps=3)
    a = np.random.default_rng(0).integers(0, 256, kernel.params[0].shape, np.uint8)
    np.testing.assert_array_equal(kernel(a), a[:, 33 : 33 + 512])
    profile = kernel.estimate()
    print(f"bandwidth matches NumPy; {profile.duration_us:.2f} us simulated ({profile.cycles:,} cycles)")

    platform = kernel.platform
    print(f"\n{platform.name}, with all {platform.vector_cores} vector cores copying")
    sizes = {size: {"rows": 1, "burst": size, "pitch": size, "steps": 16} for size in (128, 512, 2048, 8192, 32768)}
    strides = {pitch: {"rows": 128, "burst": 128, "pitch": pitch} for pitch in (128, 160, 256)}
    offsets = {offset: {"rows": 32, "burst": 512, "offset": offset} for offset in (0, 256, 32)}
    sweeps = {"Size of a transfer": sizes, "Stride of 128 B bursts": strides, "Offset of 512 B bursts": offsets}
    draw(sweeps, platform.vector_cores)
