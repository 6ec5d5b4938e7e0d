"""The figures of docs/operators.md: `python -m benchmarks.operators [quant] [stream-k] [auto] [attention]`.

Times are simulated, with a cold L2. Each kernel whose time is given is also run with `checks="error"`, and compared
with float64 on a sample of its rows. The 30 shapes of `auto` are only timed.
"""

import argparse
import contextlib
import itertools
import json
import math
from collections.abc import Callable

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.platform import load_platform
from tilelang import ops
from tilelang.ops.gemm import tile_overrides
from tilelang.ops.tiling import Product, Tiling, tilings
from tilelang.runtime.kernel import JITKernel

SCHEDULES = ("data-parallel", "split-k", "stream-k")
THIN_LAST_ROUND = {"910B1": (640, 2560, 16384), "950PR": (1792, 1280, 16384)}
RIVALS = 12
SHAPES = [
    *((size, size, size) for size in (256, 512, 1024, 1536, 2048, 3072)),
    *((M, 4096, 4096) for M in (1, 16, 128, 384, 896)),
    *((size, size, K) for size in (128, 256, 512, 1280) for K in (8192, 32768)),
    (64, 11008, 4096), (1024, 3584, 512), (4096, 128, 4096), (1792, 1024, 8192), (2304, 1024, 8192),
    (640, 1280, 16384), (3328, 768, 3072), (1000, 1000, 1000), (777, 1600, 6400), (50, 70, 20000), (5000, 96, 64),
]  # fmt: skip
RNG = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32).astype(np.float16)


def some_rows(count: int) -> np.ndarray:
    """One from every 64, so that no tile goes unchecked."""
    return np.minimum(np.arange(0, count, 64) + RNG.integers(64, size=math.ceil(count / 64)), count - 1)


def error(actual: np.ndarray, expected: np.ndarray) -> str:
    worst = (np.abs(actual - expected).max(axis=-1) / np.abs(expected).max(axis=-1)).max()
    assert worst < 5e-3, f"the values are wrong, by {worst:.1e} of their row's largest"
    return f"error {worst:.1e}"


def time(kernel: JITKernel) -> float:
    return kernel.estimate().duration_us


def quant(platform: str, size: int = 4096) -> None:
    fused = ops.quant_matmul(size, size, size, platform=platform, checks="error")
    alone = ops.matmul(size, size, size, "int8", transpose_B=True, platform=platform, checks="error")
    a, b = RNG.integers(-128, 128, (2, size, size), np.int8)
    scale, token_scale = RNG.uniform(0.005, 0.02, (2, size)).astype(np.float32)
    rows = some_rows(size)
    product = a[rows].astype(np.float64) @ b.T.astype(np.float64)
    assert (alone(a, b)[rows] == product).all()
    checked = error(fused(a, b, scale, token_scale)[rows], product * scale * token_scale[rows, None])
    ratio = time(fused) / time(alone)
    print(f"quant_matmul {size}^3: {time(fused):.1f} us, int8 matmul {time(alone):.1f} us, {ratio:.3f}x; {checked}")


def stream_k(platform: str, transpose_A: bool) -> None:
    (M, N, K), chip = THIN_LAST_ROUND.get(platform, THIN_LAST_ROUND["910B1"]), load_platform(platform)
    settings = {"transpose_A": transpose_A, "platform": platform, "checks": "error"}

    # Every tile whose sides are multiples of 16 is ranked by the operator's rough model, and the best are simulated.
    rivals, sides = [], range(64, 513, 16)
    for block_M, block_N in itertools.product(sides, sides):
        with contextlib.suppress(ValueError):  # it does not fit
            product = Product(M, N, K, DType.F16, DType.F16, transpose_A)
            rivals += tilings(product, chip, "data-parallel", block_M, block_N)[:1]
    rivals.sort(key=Tiling.cycles)
    plain, block_M, block_N = min(
        (
            time(ops.matmul(M, N, K, schedule="data-parallel", stagger=stagger, **tile_overrides(tiling), **settings)),
            tiling.block_M,
            tiling.block_N,
        )
        for tiling in rivals[:RIVALS]
        for stagger in (False, True)
    )
    kernel = ops.matmul(M, N, K, schedule="stream-k", **settings)
    a, b, rows = normal(M, K), normal(K, N), some_rows(M)
    out = kernel(np.ascontiguousarray(a.T) if transpose_A else a, b)
    checked = error(out[rows], a[rows].astype(np.float64) @ b.astype(np.float64))
    print(f"matmul {M} x {N} x {K}{', A transposed' * transpose_A}: stream-K {time(kernel):.1f} us; {checked}")
    print(f"  {1 - time(kernel) / plain:.1%} less than data-parallel, at best {plain:.1f} us in {block_M} x {block_N}")
    print(f"  {overlap(kernel)}")


def thin_last_round(platform: str) -> None:
    for transpose_A in (False, True):
        stream_k(platform, transpose_A)


def overlap(kernel: JITKernel) -> str:
    """From the kernel's trace: when the vector cores add the pieces up, and what the cube cores do meanwhile."""
    events = json.loads(kernel.estimate().to_trace())["traceEvents"]
    spans = {name: [each for each in events if each.get("name") == name] for name in ("VADD", "COPY_UB_GM", "MMAD")}
    start = min(each["ts"] for each in spans["VADD"] or spans["COPY_UB_GM"])
    stop, end = (max(each["ts"] + each["dur"] for each in spans[name]) for name in ("COPY_UB_GM", "MMAD"))
    during = sum(max(min(each["ts"] + each["dur"], stop) - max(each["ts"], start), 0) for each in spans["MMAD"])
    busy = during / (stop - start) / len({each["pid"] for each in spans["MMAD"]})
    return (
        f"the reduction runs from {start:.1f} to {stop:.1f} us, with the cubes {busy:.0%} busy; they end at {end:.1f}"
    )


def auto(platform: str) -> None:
    excess = []
    for shape in SHAPES:
        times = {name: time(ops.matmul(*shape, schedule=name, platform=platform)) for name in ("auto", *SCHEDULES)}
        excess.append(times["auto"] / min(times[name] for name in SCHEDULES) - 1)
        print(f"  {shape!s:22}", *(f"{name} {value:7.1f}" for name, value in times.items()), sep="  ")
    print(
        f"auto against the best schedule, {len(SHAPES)} shapes: mean {np.mean(excess):+.1%}, worst {max(excess):+.1%}"
    )


def attention(platform: str, heads: int = 8, seq: int = 8192, dim: int = 128) -> None:
    chip, (q, k, v), rows = load_platform(platform), normal(3, 1, heads, seq, dim), some_rows(seq)
    at_peak = 4 * heads * seq * seq * dim / chip.cube_peak(DType.F16) * 1e6
    scores = q[:, :, rows].astype(np.float64) @ k.astype(np.float64).swapaxes(-1, -2) / math.sqrt(dim)
    for score_dtype in ("float32", "float16") if chip.arch == "a2" else ("float32",):
        full = None
        for causal in (False, True):
            kernel = ops.flash_attention(
                1, heads, seq, seq, dim, causal, score_dtype=score_dtype, platform=platform, checks="error"
            )
            weights = np.exp(scores) * ((np.arange(seq) <= rows[:, None]) | (not causal))
            checked = error(
                kernel(q, k, v)[:, :, rows], weights / weights.sum(-1, keepdims=True) @ v.astype(np.float64)
            )
            profile = kernel.estimate()
            took, written = profile.duration_us, profile.timing.gm_written_bytes / q.nbytes
            figure = f"{took / full:.3f}x of full" if full else f"{at_peak / took:.1%} of the cube's peak"
            name = f"{'causal' if causal else 'full'} attention, {score_dtype} scores"
            print(f"{name}: {took:.1f} us, {figure}, writes {written:.1f}x its output to GM; {checked}")
            full = took


PARTS: dict[str, Callable[[str], None]] = {
    "quant": quant,
    "stream-k": thin_last_round,
    "auto": auto,
    "attention": attention,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--platform", action="append", help="by default 910B1 and 950PR")
    arguments = parser.parse_args()
    for unknown in set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown}; choose from {', '.join(PARTS)}")
    for name in arguments.platform or ("910B1", "950PR"):
        print(f"== {name}")
        for part in arguments.parts or PARTS:
            PARTS[part](name)
