"""The shapes, and how each is timed and checked."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import tilelang
from benchmarks.shapes.kernels import PROGRAMS
from compiler.ir.nodes import Buffer
from tilelang.runtime.profile import Profile

PLATFORMS = ("910B1", "950PR")
FAMILIES = ("elementwise", "softmax", "norm", "matmul")
LARGE_US = 50
"""Under this bound, the cost of a launch is much of a kernel's time."""
_TOLERANCES = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_MOST_CHECKED = {"matmul": 20_000_000}  # points of the loop nest


@dataclass(frozen=True)
class Shape:
    program: str
    sizes: tuple[int, ...]
    dtype: str = "float16"

    @property
    def family(self) -> str:
        return PROGRAMS[self.program].family

    def __str__(self) -> str:
        return f"{self.program} {'x'.join(map(str, self.sizes))} {self.dtype}"

    def kernel(self, platform: str, **options: Any) -> tilelang.JITKernel:
        function = PROGRAMS[self.program].write(*self.sizes, self.dtype)
        return tilelang.compile(function, out_idx=[-1], platform=platform, **options)

    def estimate(self, platform: str, **options: Any) -> Profile:
        return self.kernel(platform, **options).estimate()

    def small(self) -> "Shape":
        """A shape that is quick to run. Each size keeps its remainder by 32, and so its awkwardness."""
        sizes = list(self.sizes)
        while np.prod(sizes) > _MOST_CHECKED.get(self.family, 300_000) and max(sizes) >= 64:
            longest = sizes.index(max(sizes))
            sizes[longest] = sizes[longest] // 64 * 32 + sizes[longest] % 32
        return replace(self, sizes=tuple(sizes))

    def check(self, platform: str, **options: Any) -> None:
        """Run it with every hazard an error, and compare the result with NumPy's."""
        params = PROGRAMS[self.program].write(*self.sizes, self.dtype).kernel.params[:-1]
        rng = np.random.default_rng(0)
        inputs = [rng.standard_normal(p.dims).astype(p.dtype.numpy) for p in params if isinstance(p, Buffer)]
        actual = self.kernel(platform, checks="error", **options)(*inputs).astype(np.float64)
        expected = PROGRAMS[self.program].reference(*(each.astype(np.float64) for each in inputs))
        tolerance = _TOLERANCES[self.dtype]
        np.testing.assert_allclose(
            actual, expected, tolerance, tolerance * np.abs(expected).mean(), err_msg=f"{self} on {platform}"
        )


SHAPES = (
    Shape("add", (8192, 8192)),
    Shape("add", (4099, 7001), "float32"),
    Shape("add", (1, 50_000_017), "bfloat16"),
    Shape("add", (3, 5)),
    Shape("add_row", (8192, 8192)),
    Shape("add_row", (8192, 8191)),
    Shape("add_row", (1_000_003, 33), "float32"),
    Shape("add_row", (7, 6_000_011)),
    Shape("add_row", (100, 1000)),
    Shape("scale_rows", (50_021, 1000)),
    Shape("scale_rows", (3_000_000, 17)),
    Shape("channel_affine", (64, 250, 57, 57)),
    Shape("gelu", (12_289, 3071), "float32"),
    Shape("gelu", (1, 1025)),
    Shape("swiglu", (4097, 11_008), "bfloat16"),
    Shape("transpose", (8191, 6007)),
    Shape("softmax", (8192, 8192)),
    Shape("softmax", (8192, 8191)),
    Shape("softmax", (32_771, 1000), "float32"),
    Shape("softmax", (400_009, 77), "float32"),
    Shape("softmax", (256, 128_257), "float32"),
    Shape("softmax", (3, 1_000_003), "float32"),
    Shape("softmax", (5, 19)),
    Shape("log_softmax", (2049, 12_001), "float32"),
    Shape("masked_softmax", (96, 577, 577), "float32"),
    Shape("layer_norm", (65_537, 768)),
    Shape("layer_norm", (8191, 4099), "float32"),
    Shape("layer_norm", (300_007, 96), "float32"),
    Shape("layer_norm", (1, 1000), "float32"),
    Shape("rms_norm", (16_385, 5120), "bfloat16"),
    Shape("rms_norm", (20_011, 2047)),
    Shape("rms_norm", (509, 65_539), "float32"),
    Shape("rms_norm", (13, 4096)),
    Shape("column_mean", (100_003, 515), "float32"),
    Shape("matmul", (8192, 8192, 8192)),
    Shape("matmul", (4097, 4095, 4099)),
    Shape("matmul", (3000, 5000, 1000), "bfloat16"),
    Shape("matmul", (1, 12_288, 8192)),
    Shape("matmul", (17, 32_003, 4096)),
    Shape("matmul", (200_003, 64, 256)),
    Shape("matmul", (256, 256, 131_072)),
    Shape("matmul", (1537, 2049, 1025), "float32"),
    Shape("matmul", (33, 65, 17)),
    Shape("linear_relu", (5003, 3072, 768)),
    Shape("linear_relu", (100, 1000, 500)),
    Shape("batch_matmul", (96, 577, 577, 320)),
)
