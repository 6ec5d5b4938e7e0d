"""Twelve small layers, submitted one by one and as one batch.

The host pays `launch.host_submit` for each call, to submit it and to wait for it. The launches of one kernel are one
submit, and each starts when the one before it ends.
"""

import numpy as np

import tilelang
import tilelang.language as T

LAYERS, ROWS, WIDTH = 12, 64, 256


@T.macro
def from_layer(number, x, W, Y):
    y = Y if number == W.shape[0] - 1 else T.alloc_global((ROWS, WIDTH), "float16")
    total = T.alloc_global((ROWS, WIDTH), "float32")
    T.gemm(x, W[number, :, :], total, clear_accum=True)
    for i, j in T.Parallel(ROWS, WIDTH):
        y[i, j] = T.max(total[i, j], 0)
    if y is not Y:
        from_layer(number + 1, y, W, Y)


@tilelang.jit(out_idx=[-1])
def network(layers=LAYERS):
    @T.prim_func
    def main(
        X: T.Tensor((ROWS, WIDTH), "float16"),
        W: T.Tensor((layers, WIDTH, WIDTH), "float16"),
        Y: T.Tensor((ROWS, WIDTH), "float16"),
    ):
        from_layer(0, X, W, Y)

    return main


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, WIDTH)).astype(np.float16)
    weights = (rng.standard_normal((LAYERS, WIDTH, WIDTH)) * (2 / WIDTH) ** 0.5).astype(np.float16)
    single, batched = network(1), network()
    expected = one_by_one = x
    for weight in weights:
        expected = np.maximum(expected.astype(np.float64) @ weight.astype(np.float64), 0).astype(np.float16)
        one_by_one = single(one_by_one, weight[None])
    for result in (one_by_one, batched(x, weights)):
        np.testing.assert_allclose(result, expected, rtol=1e-2, atol=1e-2)
    profile, submit_us = batched.estimate(), batched.platform.value("launch.host_submit")
    print(f"batched_launches matches NumPy; {profile.duration_us:.2f} us simulated ({profile.cycles:,} cycles)\n")

    print(f"{'':<12}{'submits':>8}{'host, us':>10}{'chip, us':>10}{'total, us':>11}")
    for name, calls, kernel in (("one by one", LAYERS, single), ("one batch", 1, batched)):
        host_us, chip_us = calls * submit_us, calls * kernel.estimate().duration_us
        print(f"{name:<12}{calls:8}{host_us:10.1f}{chip_us:10.1f}{host_us + chip_us:11.1f}")
