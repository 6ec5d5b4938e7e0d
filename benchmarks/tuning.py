"""How near the tuner comes to the exhaustive best with a quarter of the trials: `python -m benchmarks.tuning`."""

import sys
import tempfile
from pathlib import Path

import tilelang
from samples.matmul import matmul
from tilelang import ops
from tilelang.tuning.outcomes import Status

TILES = {"block_M": [32, 64, 128, 256], "block_N": [32, 64, 128, 256], "block_K": [32, 64, 128, 256]}
CASES = {
    "matmul": (ops.matmul, None, {"M": 2048, "N": 3000, "K": 1024}),
    "skinny matmul": (ops.matmul, None, {"M": 200, "N": 1024, "K": 8192}),
    "tile matmul": (matmul, TILES, {"M": 1536, "N": 1024, "K": 1024}),
    "quant_matmul": (ops.quant_matmul, None, {"M": 2048, "N": 2048, "K": 2048}),
    "attention": (ops.flash_attention, None, {"batch": 1, "heads": 8, "seq_q": 1024, "seq_kv": 1024, "dim": 128}),
}


def main(platforms: list[str]) -> None:
    print(f"{'':22}{'space':>6}{'trials':>7}{'found (us)':>12}{'best (us)':>11}{'behind':>8}{'least time/bound':>18}")
    with tempfile.TemporaryDirectory() as folder:
        for platform in platforms:
            for name, (factory, space, arguments) in CASES.items():
                options = {"arguments": arguments, "platform": platform, "store": Path(folder, "store"), "check": False}
                whole = tilelang.tune(factory, space, **options)
                usable = [trial for trial in whole.trials if trial.outcome.bound_us is not None]
                # The exhaustive best does not rely on the bounds: what they ruled out is timed too.
                times = [
                    trial.outcome.duration_us
                    if trial.outcome.status is Status.TIMED
                    else whole.build(trial.config).estimate().duration_us
                    for trial in usable
                ]
                trials = len(usable) // 4
                found = tilelang.tune(factory, space, trials=trials, **options).duration_us
                slack = min(time / trial.outcome.bound_us for time, trial in zip(times, usable, strict=True))
                figures = f"{found:12.1f}{min(times):11.1f}{found / min(times) - 1:8.1%}{slack:18.2f}"
                print(f"{name + ', ' + platform:22}{len(usable):6}{trials:7}{figures}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["910B1", "950PR"])
