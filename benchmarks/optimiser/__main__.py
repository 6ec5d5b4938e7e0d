"""Print simulated times beside those of kernels tuned by hand, once values are checked at a small size."""

import argparse
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

import tilelang
import tilelang.language as T
from benchmarks.optimiser.pairs import NAMES, check, pair
from benchmarks.shapes.suite import PLATFORMS
from benchmarks.silicon.runs import build, published_runs
from isa_spec.platform import load_platform

_SIZE = 8192
_CONTENDERS = 1.05  # hand-tuned variants this close to the fastest on silicon are timed
_TRIPS = 32


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.optimiser", description=__doc__)
    parser.add_argument("--part", choices=("matmul", "level2"), help="only this comparison")
    parser.add_argument("--platform", action="append", choices=PLATFORMS, help="may be repeated; by default both")
    options = parser.parse_args(arguments)
    tilelang.cache.disable_cache()
    for platform in options.platform or PLATFORMS:
        if options.part != "level2":
            _matmul(platform)
        if options.part != "matmul":
            _level_2(platform)


def _compiled(function: T.PrimFunc, **options: Any) -> tuple[tilelang.JITKernel, float]:
    """With the CPU seconds that it took."""
    start = time.process_time()
    return tilelang.compile(function, checks="error", **options), time.process_time() - start


def _product(m: int, n: int, k: int) -> T.PrimFunc:
    """B is stored as the hand-tuned kernels have it."""

    @T.prim_func
    def main(A: T.Tensor((m, k), "float16"), B: T.Tensor((n, k), "float16"), C: T.Tensor((m, n), "float16")):
        T.gemm(A, B, C, transpose_B=True, clear_accum=True)

    return main


def _matmul(platform: str) -> None:
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 512, 512)).astype(np.float16)
    small = tilelang.compile(_product(512, 512, 512), out_idx=-1, platform=platform, checks="error")
    np.testing.assert_array_equal(small(a, b), (a.astype(np.float32) @ b.astype(np.float32).T).astype(np.float16))
    groups = ("matmul_ladder", "matmul_handwritten")
    runs = [run for run in published_runs() if run.chip == platform and run.group in groups and run.kernel]
    fastest = min(run.measured_us["duration"] for run in runs)
    contenders = {run.kernel: run.variant for run in runs if run.measured_us["duration"] <= _CONTENDERS * fastest}
    by_hand, variant = min(
        (build(kernel, platform).estimate().duration_us, name) for kernel, name in contenders.items()
    )
    kernel, seconds = _compiled(_product(_SIZE, _SIZE, _SIZE), platform=platform)
    own = kernel.estimate().duration_us
    print(f"{platform}: matmul at {_SIZE}^3 takes {own:,.1f} us, and compiles in {seconds:.1f} s")
    print(
        f"The best of {len(contenders)} by hand, {variant}, takes {by_hand:,.1f} us: a ratio of {own / by_hand:.3f}\n"
    )


def _level_2(platform: str) -> None:
    print(f"{platform:36}{'level 1, us':>13}{'level 2, us':>13}{'by hand, us':>13}{'ratio':>7}{'compile, s':>12}")
    for name in NAMES:
        check(name, platform)
        both = pair(name, load_platform(platform).cube_cores, _TRIPS)
        kernel, seconds = _compiled(both.naive, platform=platform, opt_level=2)
        plain, twin = (tilelang.compile(each, platform=platform, opt_level=1) for each in (both.naive, both.twin))
        before, after, by_hand = (each.estimate().duration_us for each in (plain, kernel, twin))
        print(f"{name:36}{before:13.1f}{after:13.1f}{by_hand:13.1f}{after / by_hand:7.2f}{seconds:12.1f}", flush=True)
    print()


if __name__ == "__main__":
    main()
