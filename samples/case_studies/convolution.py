"""Three int8 convolution layers on a small chip with no L2, from an unfused baseline to one kernel.

Each layer is 3x3 from 64 channels to 64, with a bias, a scale for each channel and a ReLU, on 8 images of 56x56.
"""

from pathlib import Path

import numpy as np

import tilelang
import tilelang.language as T
from isa_spec.dtypes import DType
from tilelang import ops

CHIP = Path(__file__).with_name("convolution_chip.toml")
LAYERS, SIDE, CHANNELS, C0 = 3, 56, 64, 32
DEPTH = CHANNELS * 9
BAND, TILE_ROWS, STEP = 14, 2, 3 * C0
BANDS = SIDE // BAND
PLAIN = {"dataflow": "output", "block_h": TILE_ROWS, "block_n": CHANNELS, "disable_passes": ["double-buffer"]}
AUTOMATIC = {"tl.ascend_auto_sync": True, "tl.ascend_memory_planning": True}
BLOCKED = {"layout": "NC1HWC0", "packed_weights": True}
EPILOGUE = {"bias": True, "scale": True, "relu": True, "out_dtype": "int8"}


def requantise(batch):
    @T.prim_func
    def main(
        sums: T.Tensor((batch, CHANNELS, SIDE, SIDE), "int32"),
        bias: T.Tensor((CHANNELS,), "int32"),
        scale: T.Tensor((CHANNELS,), "float32"),
        Y: T.Tensor((batch, CHANNELS, SIDE, SIDE), "int8"),
    ):
        for n, c, h, w in T.Parallel(batch, CHANNELS, SIDE, SIDE):
            Y[n, c, h, w] = T.round(T.clamp(T.float32(sums[n, c, h, w] + bias[c]) * scale[c], 0, 127))

    return main


def rows_of(band, halo):
    """The first row and the number of rows of a band, with `halo` more on each side where the image has them."""
    first = T.max(band * BAND - halo, 0)
    return first, T.min(T.min((band + 1) * BAND + halo, SIDE) - first, BAND + 2 * halo)


@T.macro
def load_table(values, table):
    rows = T.alloc_L1((LAYERS, CHANNELS), values.dtype)
    T.copy(values, rows)
    for number in T.serial(LAYERS):
        T.copy(rows[number, :], table[number, :])


@T.macro
def layer(number, src, dst, n, band, weights, biases, scales):
    left, right = T.alloc_L0A((TILE_ROWS * SIDE, STEP), "int8"), T.alloc_L0B((STEP, CHANNELS), "int8")
    total = T.alloc_L0C((TILE_ROWS * SIDE, CHANNELS), "int32")
    height, (first, rows) = rows_of(band, LAYERS - number)[1], rows_of(band, LAYERS - number - 1)
    padding = T.if_then_else(band == 0, 1, 0), 1, 1, 1
    for tile in T.Pipelined(T.ceildiv(rows, TILE_ROWS), num_stages=2):
        pixel, row = tile * TILE_ROWS * SIDE, first + tile * TILE_ROWS
        for k in T.Pipelined(DEPTH // STEP, num_stages=3):  # with two, these short steps wait on latency
            T.img2col(src, left, (height, SIDE), 3, padding=padding, start=(pixel, k * STEP))
            T.copy(weights[number, 0, k * STEP], right, transpose=True)
            T.mma(left, right, total, init=k == 0, bias=biases[number, :])
        if number == LAYERS - 1:
            T.fixpipe(total, dst[n, :, row : row + TILE_ROWS, :, :], scales[number, :], True, "nz")
        else:
            T.fixpipe(total, dst[pixel : pixel + TILE_ROWS * SIDE, :], scales[number, :], relu=True)


@T.macro
def all_layers(task, X, Y, one, other, *constants):
    n, band = task // BANDS, task % BANDS
    first, rows = rows_of(band, LAYERS)
    T.load_nz(X[n, :, first : first + rows, :, :], one)
    layer(0, one, other, n, band, *constants)
    layer(1, other, one, n, band, *constants)
    layer(2, one, Y, n, band, *constants)


def fused(batch=8, cores=4):
    """A core takes a band of rows through all three layers. The weights stay in L1, and so do the intermediates.

    An earlier layer makes more rows than the band, since the next one reads a row on either side.
    """
    image = T.Tensor((batch, CHANNELS // C0, SIDE, SIDE, C0), "int8")

    @T.prim_func
    def main(
        X: image,
        W: T.Tensor((LAYERS, DEPTH // C0, CHANNELS // 16, 16, C0), "int8"),
        bias: T.Tensor((LAYERS, CHANNELS), "int32"),
        scale: T.Tensor((LAYERS, CHANNELS), "float32"),
        Y: image,
    ):
        with T.Kernel(cores, is_npu=True) as (core, _), T.Scope("C"):
            weights = T.alloc_L1((LAYERS, CHANNELS, DEPTH), "int8")
            ping = T.alloc_L1(((BAND + 2 * LAYERS) * SIDE, CHANNELS), "int8")
            pong = T.alloc_L1(((BAND + 2 * LAYERS) * SIDE, CHANNELS), "int8")
            biases, scales = T.alloc_BT((LAYERS, CHANNELS), "int32"), T.alloc_FP((LAYERS, CHANNELS))

            load_table(bias, biases)
            load_table(scale, scales)
            for number in T.serial(LAYERS):
                T.load_nz(W[number, :, :, :, :], weights[number, :, :])
            # The two buffers swap, so that a band loads while the last layer of the one before it runs.
            for turn in T.serial(T.ceildiv(batch * BANDS // 2 - core, cores)):
                all_layers((turn * cores + core) * 2, X, Y, ping, pong, weights, biases, scales)
                all_layers((turn * cores + core) * 2 + 1, X, Y, pong, ping, weights, biases, scales)

    return main


def steps(batch, platform):
    """Each step's kernels for one layer, and how many times they run."""

    def conv(**keywords):
        sizes = batch, CHANNELS, SIDE, SIDE, CHANNELS, 3
        return ops.conv2d(*sizes, padding=1, dtype="int8", platform=platform, **keywords)

    return {
        "unfused, NCHW, no overlap": [conv(**PLAIN), tilelang.compile(requantise(batch), -1, platform=platform)],
        "epilogue in the fixpipe": [conv(**PLAIN, **EPILOGUE)],
        "NC1HWC0, weights repacked": [conv(**PLAIN, **EPILOGUE, **BLOCKED)],
        "weights stay, loads overlap": [conv(**EPILOGUE, **BLOCKED, dataflow="weight")],
        "layers fused through L1": [tilelang.compile(fused(batch), -1, platform=platform, pass_configs=AUTOMATIC)],
    }


def run(kernels, x, weights, biases, scales):
    """The three layers by one step's kernels, from and to NCHW."""
    first = kernels[0]
    if first.name == "main":
        y = first(ops.to_nc1hwc0(x), np.stack([ops.pack_weights(each) for each in weights]), biases, scales)
        return ops.from_nc1hwc0(y, CHANNELS)
    is_blocked = len(first.params[0].shape) == 5
    x = ops.to_nc1hwc0(x) if is_blocked else x
    for weight, bias, scale in zip(weights, biases, scales, strict=True):
        weight = ops.pack_weights(weight) if is_blocked else weight
        x = kernels[1](first(x, weight), bias, scale) if len(kernels) > 1 else first(x, weight, bias, scale)
    return ops.from_nc1hwc0(x, CHANNELS) if is_blocked else x


def reference(x, weights, biases, scales):
    for weight, bias, scale in zip(weights, biases, scales, strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3))
        sums = np.tensordot(windows.astype(np.float32), weight.astype(np.float32), ((1, 4, 5), (1, 2, 3)))
        x = np.rint(np.clip((sums + bias.astype(np.float32)) * scale, 0, 127)).astype(np.int8).transpose(0, 3, 1, 2)
    return x


def random_layers(batch):
    rng = np.random.default_rng(0)
    return (
        rng.integers(-128, 128, (batch, CHANNELS, SIDE, SIDE), np.int8),
        rng.integers(-128, 128, (LAYERS, CHANNELS, CHANNELS, 3, 3), np.int8),
        rng.integers(-9999, 9999, (LAYERS, CHANNELS), np.int32),
        (rng.integers(200, 900, (LAYERS, CHANNELS)) / 2**20).astype(np.float32),  # exact in the fixpipe's 11 bits
    )


def measure(kernels, batch):
    """Microseconds, the share of the cube's peak, and the traffic over its minimum."""
    times = 1 if kernels[0].name == "main" else LAYERS
    profiles = [kernel.estimate() for kernel in kernels]
    duration_us, traffic = (times * sum(getattr(each, key) for each in profiles) for key in ("duration_us", "gm_bytes"))
    elements = batch * SIDE * SIDE * CHANNELS
    peak = kernels[0].platform.cube_peak(DType.I8) * duration_us * 1e-6
    return duration_us, 2 * LAYERS * elements * DEPTH / peak, traffic / (2 * elements + LAYERS * CHANNELS * DEPTH)


if __name__ == "__main__":
    arguments = random_layers(8)
    expected = reference(*arguments)
    print(f"{'step':<30}{'time, us':>10}{'of peak':>9}{'traffic over minimum':>22}")
    for name, kernels in steps(8, CHIP).items():
        np.testing.assert_array_equal(run(kernels, *arguments), expected)
        duration_us, share, traffic = measure(kernels, 8)
        print(f"{name:<30}{duration_us:10.1f}{share:9.1%}{traffic:21.2f}x")
    print("every step matches NumPy")
