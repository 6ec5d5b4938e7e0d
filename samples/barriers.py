"""Barriers against dependency flags: the same source on two chips, one of which can only drain all its pipes."""

from pathlib import Path

import numpy as np

import tilelang
import tilelang.language as T

CHIPS = {"barriers": Path(__file__).parent / "chips" / "barriers.toml", "flags": "910B1"}


@tilelang.jit(out_idx=[-1])
def gate(M=1024, N=4096):
    @T.prim_func
    def main(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        for i, j in T.Parallel(M, N):
            Y[i, j] = X[i, j] / (1 + T.exp(-1.702 * X[i, j]))

    return main


def product(M=1024, N=1024, K=1024):
    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float32")):
        T.gemm(A, B, C, clear_accum=True)

    return main


def overlap(profile):
    """0 if the pipes take turns, and 1 if all the others hide behind the busiest."""
    busy = [share for pipe, share in profile.pipes.items() if not pipe.endswith(".s")]
    chip = profile.platform
    launch_us = chip.value("launch.start") + (chip.cube_cores - 1) * chip.value("launch.per_core")
    return max(sum(busy) - (1 - launch_us / profile.duration_us), 0) / (sum(busy) - max(busy))


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((100, 4096)).astype(np.float32)
    for chip in CHIPS.values():
        kernel = tilelang.compile(gate(100).prim_func, out_idx=[-1], platform=chip, checks="error")
        np.testing.assert_allclose(kernel(x), x / (1 + np.exp(-1.702 * x.astype(np.float64))), rtol=1e-5)
    profile = kernel.estimate()
    print(f"barriers matches NumPy; {profile.duration_us:.2f} us simulated ({profile.cycles:,} cycles)\n")

    print(f"{'inputs in L2':<24}{'sync':<10}{'time, us':>9}{'overlap':>9}")
    for name, program in {"gate 1024x4096": gate().prim_func, "product 1024x1024x1024": product()}.items():
        for sync, chip in CHIPS.items():
            profile = tilelang.compile(program, out_idx=[-1], platform=chip).with_options(warm_l2=True).estimate()
            print(f"{name:<24}{sync:<10}{profile.duration_us:9.1f}{overlap(profile):9.0%}")
