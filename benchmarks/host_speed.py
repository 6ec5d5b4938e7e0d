"""How long the simulator and compiler take on this machine, each as a ratio to NumPy in the same run.

python -m benchmarks.host_speed [--peers] [--scaling]
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

import tilelang
from benchmarks import peers, workloads
from benchmarks.workloads import Workload
from samples.flash_attention import flash_attention
from samples.matmul import matmul

MAIN_WORKLOADS = (workloads.silu, workloads.gemm, workloads.attention)


def best_seconds(action: Callable[[], object], repeats: int, clock: Callable[[], float] = time.perf_counter) -> float:
    action()
    times = []
    for _ in range(repeats):
        start = clock()
        action()
        times.append(clock() - start)
    return min(times)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*headings: str) -> None:
    print()
    row(*headings)
    print("|---" * len(headings) + "|")


def over(seconds: float, floor: float) -> str:
    return f"{seconds * 1e3:,.1f} ms, {seconds / floor:,.2f}x"


def call_seconds(workload: Workload, run: Callable[..., np.ndarray], repeats: int) -> float:
    workload.check(run(*workload.inputs))
    time.sleep(0.5)  # BLAS threads spin for a while after the check, and would take a CPU
    return best_seconds(lambda: run(*workload.inputs), repeats)


def floor_seconds(workload: Workload) -> float:
    return best_seconds(lambda: workload.floor(*workload.inputs), 20)


def warm_calls(others: dict[str, peers.Peer]) -> dict[str, float]:
    table("Warm call", "NumPy floor", "Values, checks and timing", *others)
    floors = {}
    for workload in (make() for make in MAIN_WORKLOADS):
        floor = floors[workload.name] = floor_seconds(workload)
        runs = (peer.get(workload.name) for peer in others.values())
        theirs = (over(call_seconds(workload, run, 1), floor) if run else "not run" for run in runs)
        row(workload.name, f"{floor * 1e3:.1f} ms", over(call_seconds(workload, workload.kernel(), 10), floor), *theirs)
    return floors


def threads() -> None:
    """Both sides use one host thread, so CPU time is fair, and steadier on a shared machine."""
    workload = workloads.histogram()
    runs = workload.floor, workload.kernel().with_options(checks="off"), workload.kernel()
    for run in runs[1:]:
        workload.check(run(*workload.inputs))
    floor, *calls = (best_seconds(partial(run, *workload.inputs), 30, time.process_time) for run in runs)
    table("Threads", "NumPy floor", "Checks off", "Values, checks and timing")
    row(workload.name, f"{floor * 1e3:.1f} ms", *(over(seconds, floor) for seconds in calls))


def short_instructions() -> None:
    workload, small = workloads.sparse_attention(), np.ones(128, np.float32)
    kernel = workload.kernel()
    instructions = kernel.profile(*workload.inputs).summary()["instructions"]
    numpy_call = best_seconds(lambda: [np.add(small, small) for _ in range(10_000)], 10) / 10_000
    each = call_seconds(workload, kernel, 3) / instructions
    table("Short instructions", "Issued to pipes", "One small NumPy call", "Each")
    row(
        workload.name,
        f"{instructions:,}",
        f"{numpy_call * 1e9:.0f} ns",
        f"{each * 1e9:.0f} ns, {each / numpy_call:.2f}x",
    )


def in_own_process(function: Callable[..., tuple[float, int]], *args: object) -> tuple[float, int]:
    """So that its peak memory is its own."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def peak_bytes() -> int:
    """Linux keeps a parent's `ru_maxrss` across exec, so there it is read from the process's own status."""
    if not os.path.exists("/proc/self/status"):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024


def large_estimate(name: str) -> tuple[float, int]:
    kernel = matmul(8192, 8192, 8192) if name.startswith("matmul") else flash_attention(heads=12, seq=32768)
    return best_seconds(kernel.estimate, 1), peak_bytes()


def estimates(floor: float) -> None:
    table("Estimate", "Time, over W2's floor", "Peak memory")
    for name in ("matmul 8192^3", "attention, 12 heads of 32,768 tokens"):
        seconds, peak = in_own_process(large_estimate, name)
        row(name, over(seconds, floor), f"{peak / 1e6:,.0f} MB")


def compilation(floor: float) -> None:
    def compile_attention(cached: bool) -> None:
        (tilelang.enable_cache if cached else tilelang.disable_cache)()
        settings = flash_attention.__jit_impl__
        func = flash_attention.__wrapped__()
        tilelang.compile(func, settings.out_idx, settings.workspace_idx, pass_configs=settings.pass_configs)

    def import_seconds(module: str) -> float:
        code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
        return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7))

    table("Start-up", "Time", "Over")
    for name, cached in (("compile flash attention", False), ("the same, cached", True)):
        row(name, over(best_seconds(lambda cached=cached: compile_attention(cached), 5), floor), "W3's floor")
    row("import tilelang", over(import_seconds("tilelang"), import_seconds("numpy")), "import numpy")


def scaled_call(make: Callable[[int], Workload], scale: int) -> tuple[float, int]:
    workload = make(scale)
    kernel = workload.kernel().with_options(threads=1)
    tensors = sum(int(np.prod(param.shape)) * np.dtype(param.dtype).itemsize for param in kernel.params)
    return best_seconds(lambda: kernel(*workload.inputs), 3, time.process_time), peak_bytes() - tensors


def scaling() -> None:
    table(
        "Ten times the work", "CPU time, over that at the usual size", "Peak memory beyond the tensors, at both sizes"
    )
    for make in (*MAIN_WORKLOADS, workloads.histogram, workloads.sparse_attention, workloads.register_softmax):
        (usual, usual_peak), (large, large_peak) = (in_own_process(scaled_call, make, scale) for scale in (1, 10))
        row(make().name, over(large, usual), f"{usual_peak / 1e6:,.0f} and {large_peak / 1e6:,.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true", help="also time Triton's and Pallas's interpreters")
    parser.add_argument("--scaling", action="store_true", help="also time each workload at ten times its size")
    args = parser.parse_args()
    others = {}
    if args.peers:
        others = {"Triton, values only": peers.triton_interpreter(), "Pallas, with races": peers.pallas_interpreter()}
    print(f"{os.cpu_count()} CPUs, NumPy {np.__version__}; NumPy and the simulator may use them all")
    floors = warm_calls(others)
    threads()
    short_instructions()
    estimates(floors["W2 matmul"])
    compilation(floors["W3 attention"])
    if args.scaling:
        scaling()


if __name__ == "__main__":
    main()
