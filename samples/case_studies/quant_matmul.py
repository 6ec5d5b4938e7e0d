"""Tuning a quantised matmul: the vector cores scale each int32 tile while the cube core multiplies the next."""

import numpy as np

import tilelang
import tilelang.language as T
from tilelang import ops

STEPS = [
    ("small tiles, one stage", {"block_M": 64, "block_N": 64, "stages": 1, "swizzle": 1, "epilogue_rows": 4}),
    ("tiles that fill L0C", {"block_M": None, "block_N": None}),
    ("tiles in bands of three", {"swizzle": 3}),
    ("two workspace stages", {"stages": 2}),
    ("an epilogue tile that fills UB", {"epilogue_rows": None}),
]


@tilelang.jit(out_idx=[-1])
def dequantise(M, N):
    @T.prim_func
    def main(
        sums: T.Tensor((M, N), "int32"),
        scale: T.Tensor((N,), "float32"),
        token_scale: T.Tensor((M,), "float32"),
        out: T.Tensor((M, N), "float16"),
    ):
        for i, j in T.Parallel(M, N):
            out[i, j] = T.float32(sums[i, j]) * scale[j] * token_scale[i]

    return main


def study(M=4096, N=4096, K=1024):
    overrides = {}
    for change, keywords in STEPS:
        overrides |= keywords
        kernel = ops.quant_matmul(M, N, K, **overrides)
        profile = kernel.estimate()
        print(f"{change:32} {profile.duration_us:8.1f} us, cube {profile.pipes['cube.m']:4.0%} busy")

    rng = np.random.default_rng(0)
    a, b = rng.integers(-128, 128, (M, K), np.int8), rng.integers(-128, 128, (N, K), np.int8)
    scale, token_scale = (rng.uniform(0.005, 0.02, size).astype(np.float32) for size in (N, M))
    expected = a.astype(np.float64) @ b.T.astype(np.float64) * scale * token_scale[:, None]
    np.testing.assert_allclose(kernel(a, b, scale, token_scale), expected, rtol=1e-3, atol=1e-6)

    multiply = ops.matmul(M, N, K, "int8", transpose_B=True).estimate().duration_us
    scaling = dequantise(M, N).with_options(warm_l2=True).estimate().duration_us  # the sums have just been written
    serial, fused = multiply + scaling, profile.duration_us
    print(f"serial: {multiply:.1f} us to multiply + {scaling:.1f} us to scale = {serial:.1f} us")
    print(f"fused: {fused:.1f} us on {kernel.platform.name}, a gain of {1 - fused / serial:.1%}; it matches NumPy")


if __name__ == "__main__":
    study()
