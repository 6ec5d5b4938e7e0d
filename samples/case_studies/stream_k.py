"""Tuning a matmul whose tiles leave a thin last round: cut those along K, and hide the sum of the pieces."""

import numpy as np

from isa_spec.platform import load_platform
from tilelang import ops
from tilelang.utils.target import determine_platform

STEPS = [
    ("small tiles", {"schedule": "data-parallel", "block_M": 64, "block_N": 128, "swizzle": 1, "stagger": False}),
    ("larger tiles", {"block_M": 128, "block_N": 256}),
    ("bands, and staggered starts", {"swizzle": 3, "stagger": True}),
    ("the best data-parallel tiles", {"block_M": None, "block_N": None}),
    ("split-K", {"schedule": "split-k"}),
    ("stream-K, the pieces last", {"schedule": "stream-k", "early_pieces": False}),
    ("stream-K, the pieces early", {"early_pieces": True}),
]


def study(M=1792, N=None, K=8192):
    cores = load_platform(determine_platform()).cube_cores
    N = N or (1280 if cores > 24 else 1024)  # a few tiles more than whole rounds of the cores
    overrides, times = {}, []
    for change, keywords in STEPS:
        overrides |= keywords
        kernel = ops.matmul(M, N, K, **overrides)
        profile = kernel.estimate()
        times.append(profile.duration_us)
        print(f"{change:32} {profile.duration_us:8.1f} us, cube {profile.pipes['cube.m']:4.0%} busy")

    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32).astype(np.float16) for shape in ((M, K), (K, N)))
    np.testing.assert_allclose(kernel(a, b), a.astype(np.float64) @ b.astype(np.float64), rtol=1e-3, atol=1e-2)

    plain, serial, fused = min(times[:4]), times[-2], times[-1]
    print(f"serial: {serial:.1f} us, with the pieces added up after the last multiply")
    print(f"fused: {fused:.1f} us on {kernel.platform.name}, a gain of {1 - fused / serial:.1%}; it matches NumPy")
    print(f"against whole tiles alone ({plain:.1f} us), the gain is {1 - fused / plain:.1%}")


if __name__ == "__main__":
    study()
