"""The tuning ladder of an element-wise kernel: one GELU, with the compiler's passes turned on one at a time.

Each rung prints its simulated time and how busy each pipe is, and a rung that gains under 3% says why.
It is for the 910B1, unless TL_PLATFORM names another chip.
"""

import os

import numpy as np

import tilelang
import tilelang.language as T

RUNGS = (
    ("small tiles, one buffer", ()),
    ("tiles sized by cost", ("tile",)),
    ("double buffering", ("double-buffer",)),
    ("tight full-width loops", ("fuse", "chains", "schedule", "scalar")),
    ("aligned rows, banks, L2", ("layout",)),
)
PIPES = {"vector.mte2": "load", "vector.v": "vector", "vector.mte3": "store", "vector.s": "scalar"}
FLAT = 0.97


def gelu(M, N, pitch):
    @T.prim_func
    def main(X: T.StridedTensor((M, N), (pitch, 1), "float16"), Y: T.Tensor((M, N), "float16")):
        for i, j in T.Parallel(M, N):
            x = X[i, j]
            Y[i, j] = x / (1 + T.exp(-1.595769 * (x + 0.044715 * x * x * x)))

    return main


def climb(func, platform, cores):
    """The kernel at each rung."""
    disabled = {name for _, passes in RUNGS for name in passes}
    for title, passes in RUNGS:
        disabled -= set(passes)
        options = {"platform": platform, "disable_passes": sorted(disabled), "choices": {"vector_cores": cores}}
        yield title, tilelang.compile(func, out_idx=[-1], checks="error", **options)


def why_flat(kernel, profile, earlier_kernel):
    chip, busiest = kernel.platform, max(PIPES, key=profile.pipes.get)
    launch_us = chip.value("launch.start") + chip.value("launch.per_core") * kernel.listing.launches[0].blocks / 2
    if kernel.get_kernel_source() == earlier_kernel.get_kernel_source():
        return "the listing is the same: this rung has nothing to change here"
    if profile.bound_us > 0.85 * profile.duration_us:
        return f"it is already within 15% of its bound, {profile.bound_us:.1f} us"
    if launch_us > 0.4 * profile.duration_us:
        return f"starting the cores takes {launch_us:.1f} us of it, and each has too little work to overlap"
    if profile.pipes[busiest] > 0.75:
        return f"the {PIPES[busiest]} pipe sets the time, and this rung takes little work from it"
    return "no pipe is full: the time is mostly the latency of a core's first load and last store"


def report(title, func, platform, cores):
    print(f"\n{title:26}{'time, us':>10}{'change':>8}", *(f"{name:>7}" for name in PIPES.values()))
    times, earlier = [], None
    for rung, kernel in climb(func, platform, cores):
        profile = kernel.estimate()
        times.append(profile.duration_us)
        shares = (f"{profile.pipes[pipe]:7.0%}" for pipe in PIPES)
        print(f"  {rung:24}{times[-1]:10.1f}{times[-1] / times[0] - 1:+8.0%}", *shares, flush=True)
        if earlier and times[-1] > FLAT * times[-2]:
            print(f"    flat: {why_flat(kernel, profile, earlier)}")
        earlier = kernel


if __name__ == "__main__":
    platform = os.environ.get("TL_PLATFORM") or "910B1"
    x = np.random.default_rng(0).standard_normal((40, 1030)).astype(np.float16)[:, :1001]
    exact = x.astype(np.float64)
    for _, kernel in climb(gelu(40, 1001, 1030), platform, 1):
        expected = exact / (1 + np.exp(-1.595769 * (exact + 0.044715 * exact**3)))
        np.testing.assert_allclose(kernel(x), expected, rtol=4e-3, atol=1e-3)
    print(f"Every rung matches NumPy. Times are simulated for the {kernel.platform.name}, with a cold L2.")
    every = kernel.platform.vector_cores
    report("1024 x 1024, one core", gelu(1024, 1024, 1024), platform, 1)
    report(f"1024 x 1024, {every} cores", gelu(1024, 1024, 1024), platform, every)
    report("8192 x 8191, pitch 8200", gelu(8192, 8191, 8200), platform, every)
