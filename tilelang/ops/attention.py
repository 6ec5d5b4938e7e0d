"""`flash_attention`: its arguments, and the choice of its blocks."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import FRACTAL_ROWS, Arch
from isa_spec.platform import Platform
from tilelang.errors import ArgumentError
from tilelang.ops.attention_blocks import Blocks, cycles, fitting
from tilelang.ops.attention_kernel import attention_kernel
from tilelang.ops.attention_tasks import Attention, DenseTasks, SparseTasks
from tilelang.ops.factory import (
    Overrides,
    Target,
    choice,
    element_type,
    finite_number,
    optional_number,
    switch,
    tunable,
    whole_number,
)
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.tensors import to_numpy

_ROW_UNIT = 2 * FRACTAL_ROWS  # each vector core takes whole fractals
_HEIGHTS = (256, 128, 64, 32)
_LENGTHS = (1024, 512, 256, 128, 64, 32)
_SHORT_QUERIES = 128


def _problem(given: Mapping[str, Any]) -> Attention:
    batch, heads, seq_q, seq_kv, dim = (whole_number(n, given[n]) for n in ("batch", "heads", "seq_q", "seq_kv", "dim"))
    kv_heads = optional_number("kv_heads", given["kv_heads"]) or heads
    if heads % kv_heads:
        raise ArgumentError(f"kv_heads is {kv_heads}; it must divide heads, which is {heads}")
    scale = dim**-0.5 if given["scale"] is None else finite_number("scale", given["scale"])
    if scale <= 0:
        raise ArgumentError(f"scale is {scale}; it must be above 0")
    causal = given["causal"]
    if isinstance(causal, str):
        choice("causal", causal, ("bottom-right", "top-left"))
    else:
        causal = "bottom-right" if switch("causal", causal) else None
    varlen, sparse = switch("varlen", given["varlen"]), given["block_mask"] is not None
    page_size, pages = (optional_number(name, given[name]) for name in ("page_size", "pages"))
    if pages and not page_size:
        raise ArgumentError("pages needs a page_size")
    if sparse and (varlen or page_size):
        raise ArgumentError("a block_mask is planned for fixed lengths, so it cannot go with varlen or page_size")
    pages = pages or (batch * ceil_div(seq_kv, page_size) if page_size else None)
    dtype = element_type("dtype", given["dtype"], (DType.F16, DType.BF16))
    fold = heads // kv_heads if seq_q < _SHORT_QUERIES and not sparse else 1
    scores = element_type("score_dtype", given["score_dtype"], (DType.F32, DType.F16))
    sizes = batch, heads, kv_heads, seq_q, seq_kv, dim
    return Attention(*sizes, dtype, scores, scale, causal, varlen, page_size, pages, fold)


def _mask_block(given: Any) -> tuple[int, int]:
    sides = tuple(given) if isinstance(given, tuple | list) and len(given) == 2 else (given, given)
    rows, cols = (whole_number("mask_block", side, _ROW_UNIT, _ROW_UNIT) for side in sides)
    return rows, cols


def _full_mask(p: Attention, given: Any, block: tuple[int, int]) -> np.ndarray:
    mask, grid = to_numpy(given), (ceil_div(p.seq_q, block[0]), ceil_div(p.seq_kv, block[1]))
    if mask.dtype.kind not in "biu":
        raise ArgumentError(f"block_mask must hold booleans or integers, not {mask.dtype}")
    try:
        if mask.shape[-2:] == grid:
            return np.broadcast_to(mask, (p.batch, p.heads, *grid))
    except ValueError:
        pass
    wanted = f"{grid}, after any of the axes (batch, heads) = {p.batch, p.heads}"
    raise ArgumentError(f"block_mask has shape {mask.shape}, but blocks of {block} need {wanted}")


def _ranked(p: Attention, chip: Platform, given: Mapping[str, Any]) -> list[Blocks]:
    block_M = optional_number("block_M", given["block_M"], _ROW_UNIT, _ROW_UNIT)
    block_N = optional_number("block_N", given["block_N"], FRACTAL_ROWS, FRACTAL_ROWS)
    heights = {min(rows, round_up(p.rows, _ROW_UNIT)) for rows in ([block_M] if block_M else _HEIGHTS)}
    lengths = {min(keys, round_up(p.seq_kv, min(keys, 64))) for keys in ([block_N] if block_N else _LENGTHS)}
    if given["block_mask"] is not None:
        down, across = _mask_block(given["mask_block"])
        if block_M and (down % block_M or block_M > across):
            raise ArgumentError(f"block_M is {block_M}; it must divide a mask block's height, and not pass its width")
        heights = {rows for rows in (*heights, _ROW_UNIT) if down % rows == 0 and rows <= across}
    found = [blocks for rows in heights for keys in lengths for blocks in fitting(p, chip, rows, keys)]
    if not found:
        sizes = "".join(f", {name}={size}" for name, size in (("block_M", block_M), ("block_N", block_N)) if size)
        rule = "; a step that UB cannot hold, or of over 128 queries, needs a multiple of 32 keys" * bool(block_N)
        raise ArgumentError(f"attention with dim={p.dim}{sizes} does not fit the memories of {chip.name}{rule}")
    sparse, splits = given["block_mask"] is not None, optional_number("splits", given["splits"])
    most = 1 if sparse else max(blocks.splits for blocks in found)
    if splits and splits > most:
        why = "with a block_mask" if sparse else "here, since each part needs a core and a block of keys that UB holds"
        raise ArgumentError(f"splits is {splits}; it can be at most {most} {why}")
    found = [blocks for blocks in found if blocks.splits == (splits or min(blocks.splits, most))]
    direct_first = chip.arch is not Arch.A2
    return sorted(found, key=lambda b: (direct_first and b.streamed, cycles(p, chip, b), b.block_M, b.block_N))


def _candidates(chip: Platform, **given: Any) -> Iterator[Overrides]:
    best_of_each_size: dict[tuple[int, int], Blocks] = {}
    for blocks in _ranked(_problem(given), chip, given):
        best_of_each_size.setdefault((blocks.block_M, blocks.block_N), blocks)
    for rank, blocks in enumerate(islice(best_of_each_size.values(), 18)):
        sizes = {"block_M": blocks.block_M, "block_N": blocks.block_N}
        yield from ({**sizes, "stages": stages} for stages in ((2, 3, 1) if rank < 3 else (blocks.stages,)))
        if rank < 3 and blocks.splits > 1:
            yield {**sizes, "splits": blocks.splits // 2}


def _check_inputs(p: Attention, inputs: Mapping[str, np.ndarray]) -> None:
    for name, most in (("q_lens", p.seq_q), ("kv_lens", p.seq_kv)):
        if name in inputs and not ((inputs[name] >= 0) & (inputs[name] <= most)).all():
            raise ArgumentError(f"{name} must lie from 0 to {most}, but is {inputs[name].tolist()}")
    if p.page_size and p.pages and inputs.keys() >= {"block_table", "kv_lens"}:
        table = inputs["block_table"]
        used = np.arange(table.shape[1]) * p.page_size < inputs["kv_lens"][:, None]
        for entry, slot in np.argwhere(used & ((table < 0) | (table >= p.pages)))[:1]:
            raise ArgumentError(f"block_table[{entry}, {slot}] is {table[entry, slot]}, but there are {p.pages} pages")


@tunable(_candidates)
def flash_attention(
    target: Target,
    batch: int,
    heads: int,
    seq_q: int,
    seq_kv: int,
    dim: int,
    causal: bool | str = False,
    dtype: Any = "float16",
    *,
    scale: float | None = None,
    score_dtype: Any = "float32",
    kv_heads: int | None = None,
    block_mask: Any = None,
    mask_block: int | tuple[int, int] = 128,
    varlen: bool = False,
    page_size: int | None = None,
    pages: int | None = None,
    block_M: int | None = None,
    block_N: int | None = None,
    splits: int | None = None,
    stages: int | None = None,
) -> JITKernel:
    """`kernel(q, k, v[, block_table][, q_lens][, kv_lens])` is `softmax(q @ k.T * scale) @ v` for each head.

    Tensors are (batch, heads, seq, dim). docs/operators.md has every keyword.
    """
    given, chip = dict(locals()), target.chip
    p = _problem(given)
    blocks = _ranked(p, chip, given)[0]
    schedule: DenseTasks | SparseTasks
    if block_mask is None:
        schedule = DenseTasks(p, blocks.block_M, chip, blocks.splits, blocks.block_N)
    else:
        block = _mask_block(mask_block)
        schedule = SparseTasks(p, blocks.block_M, chip, _full_mask(p, block_mask, block), block)
    func = attention_kernel(p, blocks, schedule, optional_number("stages", stages) or blocks.stages)
    check = partial(_check_inputs, p) if p.varlen or p.page_size else None
    return target.compile("flash_attention", func, "o", schedule.tables, check)
