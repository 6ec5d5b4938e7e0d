"""Writes kernels out as TileLang-Ascend, and compiles each file afresh: `python -m benchmarks.emit`."""

import runpy
import tempfile
from pathlib import Path

import tilelang
from tilelang.cli.target import find_target
from tilelang.supervisor import Supervisor, supervised_by

SAMPLES = (
    "add bandwidth silu softmax layer_norm matmul dense_relu flash_attention mainline_matmul mainline_flash_attention"
)
KERNELS = {
    **{name: (f"samples.{name}", {}) for name in SAMPLES.split()},
    "barriers": ("samples.barriers:gate", {}),
    "batched_launches": ("samples.batched_launches:network", {}),
    "quant_matmul's dequantise": ("samples.case_studies.quant_matmul:dequantise", {"M": 1024, "N": 1024}),
    "ops.matmul": ("tilelang.ops:matmul", {"M": 2048, "N": 2048, "K": 2048}),
    "ops.quant_matmul": ("tilelang.ops:quant_matmul", {"M": 2048, "N": 2048, "K": 2048}),
    "ops.flash_attention": (
        "tilelang.ops:flash_attention",
        {"batch": 1, "heads": 8, "seq_q": 1024, "seq_kv": 1024, "dim": 128},
    ),
}


def main() -> None:
    print("| Kernel | As it was (us) | Emitted (us) | Recompiled |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, supervised_by(Supervisor({"platform": "A2"})):
        for number, (name, (spec, arguments)) in enumerate(KERNELS.items()):
            kernel, sizes = find_target(spec).build(arguments)
            emitted = tilelang.emit_tilelang(kernel, **sizes)
            assert emitted.duration_us and "gives the kernel's values" in emitted.checked, emitted.report()
            path = Path(folder, f"{number}.py")
            path.write_text(emitted.source)
            again = runpy.run_path(str(path))[emitted.name]().estimate(**sizes).duration_us
            times = f"{emitted.original_us:.1f} | {emitted.duration_us:.1f} | {again / emitted.duration_us - 1:+.1%}"
            print(f"| {name} | {times} |", flush=True)


if __name__ == "__main__":
    main()
