"""The same workloads on Triton's and Pallas's interpreters. They need the `peers` extra."""

import os
from collections.abc import Callable

import numpy as np

Peer = dict[str, Callable[..., np.ndarray]]
"""A function from the inputs to the result, by the workload's name."""


def triton_interpreter() -> Peer:
    """Values only. Products are widened first, since NumPy multiplies float16 over ten times slower."""
    os.environ["TRITON_INTERPRET"] = "1"
    global tl  # the interpreter finds the language among a kernel's globals
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def silu(x, y, TILE: tl.constexpr):
        at = tl.program_id(0) * TILE + tl.arange(0, TILE)
        value = tl.load(x + at).to(tl.float32)
        tl.store(y + at, (value / (1 + tl.exp(-value))).to(tl.float16))

    @triton.jit
    def matmul(a, b, c, SIZE: tl.constexpr):
        rows = (tl.program_id(0) * 128 + tl.arange(0, 128))[:, None] * SIZE
        cols = (tl.program_id(1) * 256 + tl.arange(0, 256))[None, :]
        total = tl.zeros((128, 256), tl.float32)
        for step in range(SIZE // 64):
            k = step * 64 + tl.arange(0, 64)
            left, right = tl.load(a + rows + k[None, :]), tl.load(b + k[:, None] * SIZE + cols)
            total += tl.dot(left.to(tl.float32), right.to(tl.float32))
        tl.store(c + rows + cols, total.to(tl.float16))

    @triton.jit
    def attention(q, k, v, out, SEQ: tl.constexpr, DIM: tl.constexpr):
        tile = tl.program_id(0) * SEQ * DIM + tl.arange(0, 64)[:, None] * DIM + tl.arange(0, DIM)[None, :]
        own = tile + tl.program_id(1) * 64 * DIM
        queries, result = tl.load(q + own).to(tl.float32), tl.zeros((64, DIM), tl.float32)
        peak, total = tl.full((64,), -float("inf"), tl.float32), tl.zeros((64,), tl.float32)
        for step in range(SEQ // 64):
            scores = tl.dot(queries, tl.trans(tl.load(k + tile + step * 64 * DIM).to(tl.float32))) * DIM**-0.5
            highest = tl.maximum(peak, tl.max(scores, 1))
            weights, decay = tl.exp(scores - highest[:, None]), tl.exp(peak - highest)
            result = result * decay[:, None] + tl.dot(weights, tl.load(v + tile + step * 64 * DIM).to(tl.float32))
            peak, total = highest, total * decay + tl.sum(weights, 1)
        tl.store(out + own, (result / total[:, None]).to(tl.float16))

    def launcher(kernel: Callable, grid: tuple[int, ...], *constants: int) -> Callable[..., np.ndarray]:
        def launch(*inputs: np.ndarray) -> np.ndarray:
            result = np.empty_like(inputs[0])
            kernel[grid](*map(torch.from_numpy, (*inputs, result)), *constants)
            return result

        return launch

    return {
        "W1 silu": launcher(silu, (128,), 8192),
        "W2 matmul": launcher(matmul, (8, 4), 1024),
        "W3 attention": launcher(attention, (4, 16), 1024, 128),
    }


def pallas_interpreter() -> Peer:
    """The TPU interpreter with race detection. Attention is left out, since one call takes about a minute."""
    import jax
    import jax.numpy as jnp
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import tpu

    def silu(x, y):
        value = x[...].astype(jnp.float32)
        y[...] = (value / (1 + jnp.exp(-value))).astype(jnp.float16)

    def matmul(a, b, c, total):
        @pl.when(pl.program_id(2) == 0)
        def _():
            total[...] = jnp.zeros_like(total)

        total[...] += jnp.dot(a[...], b[...], preferred_element_type=jnp.float32)

        @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
        def _():
            c[...] = total[...].astype(jnp.float16)

    def launcher(kernel: Callable, shape: tuple[int, ...], **layout: object) -> Callable[..., np.ndarray]:
        result, interpret = jax.ShapeDtypeStruct(shape, jnp.float16), tpu.InterpretParams(detect_races=True)
        call = jax.jit(pl.pallas_call(kernel, out_shape=result, interpret=interpret, **layout))
        return lambda *inputs: np.asarray(call(*inputs))

    tile = pl.BlockSpec((8192,), lambda i: (i,))
    return {
        "W1 silu": launcher(silu, (1 << 20,), grid=(128,), in_specs=[tile], out_specs=tile),
        "W2 matmul": launcher(
            matmul,
            (1024, 1024),
            grid=(8, 4, 16),
            in_specs=[pl.BlockSpec((128, 64), lambda i, j, k: (i, k)), pl.BlockSpec((64, 256), lambda i, j, k: (k, j))],
            out_specs=pl.BlockSpec((128, 256), lambda i, j, k: (i, j)),
            scratch_shapes=[tpu.VMEM((128, 256), jnp.float32)],
        ),
    }
