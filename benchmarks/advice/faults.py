"""The planted faults. Each is a factory, the arguments that plant it, and those of its tuned twin."""

from dataclasses import dataclass, field

from benchmarks.advice import kernels


@dataclass(frozen=True)
class Fault:
    kind: str
    factory: object
    planted: dict
    tuned: dict = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.factory.__name__}({', '.join(f'{name}={value}' for name, value in self.planted.items())})"

    def kernel(self, with_arguments=True):
        """Without `with_arguments`, the profiler cannot see the factory, as if the fault were written in."""
        kernel = self.factory(**self.tuned | self.planted).with_options()
        kernel.recipe = kernel.recipe if with_arguments else None
        return kernel

    def twin(self):
        return self.factory(**self.tuned)


TEN = (
    Fault("double-buffer", kernels.sigmoid, {"stages": 1}),
    Fault("small-tiles", kernels.sigmoid, {"tile": 256}),
    Fault("misaligned-rows", kernels.scale_rows, {"N": 1000}),
    Fault("bank-conflict", kernels.polynomial, {"offset": 0}),
    Fault("surplus-barrier", kernels.add_by_hand, {"barrier": True}),
    Fault("scalar-loop", kernels.sigmoid, {"scalar": True}, {"size": 48 << 15}),
    Fault("too-few-blocks", kernels.sigmoid, {"blocks": 4}),
    Fault(
        "thin-last-wave",
        kernels.matmul,
        {"block_M": 128},
        {"M": 896, "N": 512, "block_M": 160, "block_N": 128, "K": 4096},
    ),
    Fault("starved-cube", kernels.matmul_exp, {"slots": 1}),
    Fault("repeated-loads", kernels.wide_matmul, {"reload": True}),
)
MORE = (
    Fault("double-buffer", kernels.add_by_hand, {"buffers": 1}),
    Fault("double-buffer", kernels.matmul, {"stages": 1}),
    Fault("small-tiles", kernels.matmul, {"block_M": 32, "block_N": 32, "block_K": 64}),
    Fault("small-tiles", kernels.matmul, {"block_K": 16}),
    Fault("small-tiles", kernels.add_by_hand, {"tile": 512}),
    Fault("misaligned-rows", kernels.matmul, {"K": 2040}),
    Fault("surplus-barrier", kernels.sigmoid, {"barrier": True}),
    Fault("scalar-loop", kernels.row_sums, {"scalar": True}),
    Fault("too-few-blocks", kernels.sigmoid, {"blocks": 1}),
    Fault("too-few-blocks", kernels.matmul, {"block_M": 128}, {"M": 192, "N": 768, "block_M": 32, "K": 8192}),
    Fault("thin-last-wave", kernels.sigmoid, {"blocks": 25}, {"size": 600 << 16}),
)
