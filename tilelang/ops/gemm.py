"""`matmul`: its arguments, and the choice of a schedule."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import FRACTAL_ROWS, Arch
from isa_spec.platform import Platform
from tilelang.errors import ArgumentError
from tilelang.ops.activations import ACTIVATIONS
from tilelang.ops.factory import (
    FLOATS,
    Overrides,
    Target,
    choice,
    element_type,
    optional_number,
    switch,
    tunable,
    whole_number,
)
from tilelang.ops.gemm_kernel import Epilogue, Knobs, Shapes, gemm_kernel
from tilelang.ops.tiling import DATA_PARALLEL, SCHEDULES, SPLIT_K, Product, Tiling, tilings
from tilelang.runtime.kernel import JITKernel

_FP8 = (DType.E4M3, DType.E5M2)
_CLOSE_SCHEDULE, _CLOSE_TILE = 1.25, 1.1
_MANY_ROUNDS = 20  # after so many, a thin last one costs under 5%, and the model's word is enough
_BLOCKS_TO_STAGGER = 8
_TILINGS_TO_TRY = {"data-parallel": 14, "split-k": 5, "stream-k": 5}


def _product(
    chip: Platform, M: Any, N: Any, K: Any, dtype: Any, out_dtype: Any, transpose_A: Any, transpose_B: Any, batch: Any
) -> Product:
    inputs = element_type("dtype", dtype, (*FLOATS, DType.I8, *_FP8))
    if inputs in _FP8 and chip.arch is Arch.A2:
        raise ArgumentError(f"{chip.name} cannot multiply {inputs.long_name}; that needs a 950, as in platform='A5'")
    results = (DType.I32,) if inputs is DType.I8 else FLOATS
    usual = inputs if inputs in results else results[0]
    return Product(
        whole_number("M", M),
        whole_number("N", N),
        whole_number("K", K),
        inputs,
        usual if out_dtype is None else element_type("out_dtype", out_dtype, results),
        switch("transpose_A", transpose_A),
        switch("transpose_B", transpose_B),
        optional_number("batch", batch) or 1,
    )


def checked_blocks(p: Product, block_M: Any, block_N: Any, block_K: Any) -> tuple[int | None, int | None, int | None]:
    return (
        optional_number("block_M", block_M, FRACTAL_ROWS, FRACTAL_ROWS),
        optional_number("block_N", block_N, p.k_unit, p.k_unit),
        optional_number("block_K", block_K, p.k_unit, p.k_unit),
    )


def tile_overrides(tiling: Tiling) -> Overrides:
    height = round_up(tiling.block_M, FRACTAL_ROWS)
    return {"block_M": height, "block_N": tiling.block_N, "block_K": tiling.block_K}


def _schedules(schedule: Any, splits: Any, groups: Any) -> Sequence[str]:
    choice("schedule", schedule, ("auto", *SCHEDULES))
    if splits is not None and schedule not in ("auto", SPLIT_K):
        raise ArgumentError(f"splits is for schedule={SPLIT_K!r}, not {schedule!r}")
    asked = [SPLIT_K] if splits is not None else SCHEDULES if schedule == "auto" else [schedule]
    if groups is not None and DATA_PARALLEL not in asked:
        raise ArgumentError(f"a grouped matmul has only the schedule {DATA_PARALLEL!r}")
    return asked if groups is None else [DATA_PARALLEL]


def _ranked(chip: Platform, given: Mapping[str, Any]) -> list[list[Tiling]]:
    """For each schedule that may be used, its tilings: those that cut some tile along K, unless they are far worse."""
    sizes = ("M", "N", "K", "dtype", "out_dtype", "transpose_A", "transpose_B", "batch")
    p = _product(chip, *(given[name] for name in sizes))
    blocks = checked_blocks(p, given["block_M"], given["block_N"], given["block_K"])
    schedules = _schedules(given["schedule"], given["splits"], given["groups"])
    if given["groups"] is not None:  # tiles are chosen for groups of equal size
        count = _group_count(given["groups"], p.M)
        even = replace(p, M=round_up(ceil_div(p.M, count), FRACTAL_ROWS), batch=count)
        return [[replace(tiling, product=p) for tiling in tilings(even, chip, DATA_PARALLEL, *blocks)]]
    ranked = []
    for schedule in schedules:
        found = tilings(p, chip, schedule, *blocks, splits=optional_number("splits", given["splits"]))
        cutting = [tiling for tiling in found if tiling.shared_tiles < tiling.pieces]
        is_sound = cutting and (len(schedules) > 1 or cutting[0].cycles() <= _CLOSE_TILE * found[0].cycles())
        ranked.append(cutting if is_sound else found)
    return ranked


def _group_count(groups: Any, M: int) -> int:
    if np.ndim(groups) == 0:
        return whole_number("groups", groups)
    _check_group_sizes(M, {"group_sizes": np.array([whole_number("a group's size", size, 0) for size in groups])})
    return len(groups)


def _check_group_sizes(M: int, inputs: Mapping[str, np.ndarray]) -> None:
    sizes = inputs.get("group_sizes")
    if sizes is not None and (sizes.sum() != M or (sizes < 0).any()):
        raise ArgumentError(f"the groups' sizes must be at least 0 and add up to M = {M}, but are {sizes.tolist()}")


def _is_long(tiling: Tiling) -> bool:
    return tiling.whole_tiles >= _MANY_ROUNDS * tiling.cores


def _shortlist(ranked: list[list[Tiling]]) -> list[Tiling]:
    """The tilings that the rough model cannot tell apart, which are worth simulating: two at most of each schedule."""
    likeliest = min((found[0] for found in ranked), key=Tiling.cycles)
    if _is_long(likeliest):
        return [likeliest]
    close = []
    for first, *others in ranked:
        if first.cycles() <= _CLOSE_SCHEDULE * likeliest.cycles():
            reshaped = (each for each in others if (each.block_M, each.block_N) != (first.block_M, first.block_N))
            close += [first, *(each for each in islice(reshaped, 1) if each.cycles() <= _CLOSE_TILE * first.cycles())]
    return close


def _candidates(chip: Platform, **given: Any) -> Iterator[Overrides]:
    for found in _ranked(chip, given):
        for rank, tiling in enumerate(islice(found, _TILINGS_TO_TRY[found[0].schedule])):
            overrides = {"schedule": tiling.schedule, **tile_overrides(tiling)}
            overrides |= {"splits": tiling.splits} if tiling.schedule == SPLIT_K else {}
            yield overrides
            if rank < 2 and tiling.whole_tiles:
                yield from ({**overrides, **change} for change in ({"stagger": False}, {"swizzle": 1}, {"swizzle": 6}))


@tunable(_candidates)
def matmul(
    target: Target,
    M: int,
    N: int,
    K: int,
    dtype: Any = "float16",
    *,
    out_dtype: Any = None,
    transpose_A: bool = False,
    transpose_B: bool = False,
    batch: int | None = None,
    shared_B: bool = False,
    groups: int | Sequence[int] | None = None,
    bias: bool = False,
    bias_dtype: Any = None,
    activation: str | None = None,
    schedule: str = "auto",
    splits: int | None = None,
    block_M: int | None = None,
    block_N: int | None = None,
    block_K: int | None = None,
    stages: int = 2,
    swizzle: int = 3,
    stagger: bool | None = None,
    early_pieces: bool = True,
) -> JITKernel:
    """`kernel(A, B[, bias][, group_sizes])` is `activation(A @ B + bias)`. docs/operators.md has every keyword."""
    ranked = _ranked(target.chip, locals())
    p = ranked[0][0].product
    shapes = _shapes(p, batch, switch("shared_B", shared_B), groups)
    epilogue = _epilogue(p, switch("bias", bias), bias_dtype, activation)
    staggered = stagger is None or switch("stagger", stagger)
    knobs = Knobs(
        whole_number("stages", stages),
        whole_number("swizzle", swizzle),
        staggered,
        switch("early_pieces", early_pieces),
    )
    fixed = {"group_sizes": np.array(groups, np.int32)} if np.ndim(groups) else None  # type: ignore[arg-type]
    check = partial(_check_group_sizes, p.M) if shapes.groups and not fixed else None

    @cache
    def kernel(tiling: Tiling, knobs: Knobs) -> JITKernel:
        return target.compile("matmul", gemm_kernel(tiling, shapes, epilogue, knobs), "C", fixed, check)

    @cache
    def time(tiling: Tiling, knobs: Knobs) -> float:
        return kernel(tiling, knobs).estimate().duration_us

    shortlist = _shortlist(ranked)
    if check or (len(shortlist) == 1 and block_M and block_N) or _is_long(shortlist[0]):
        return kernel(shortlist[0], knobs)  # nothing is left open, or nothing can or need be simulated
    best = min(shortlist, key=lambda tiling: time(tiling, knobs)) if len(shortlist) > 1 else shortlist[0]
    if stagger is None and best.whole_tiles > 1 and best.k_blocks >= _BLOCKS_TO_STAGGER:
        # Cores that start together queue on one address, but they also share each fetch from HBM.
        knobs = min((knobs, replace(knobs, stagger=False)), key=lambda knobs: time(best, knobs))
    return kernel(best, knobs)


def _shapes(p: Product, batch: int | None, shared_B: bool, groups: Any) -> Shapes:
    if groups is not None:
        if batch is not None or shared_B or p.transpose_A:
            raise ArgumentError("groups are runs of A's rows, so they cannot go with batch, shared_B or transpose_A")
        count = _group_count(groups, p.M)
        return Shapes((), (count,), (), count)
    lead = () if batch is None else (p.batch,)
    return Shapes(lead, () if shared_B else lead, lead, None)


def _epilogue(p: Product, bias: bool, bias_dtype: Any, activation: Any) -> Epilogue:
    if bias_dtype is not None and not bias:
        raise ArgumentError("bias_dtype needs bias=True")
    types = (DType.I32,) if p.dtype is DType.I8 else FLOATS
    if activation is not None:
        choice("activation", activation, ["relu"] if p.dtype is DType.I8 else ACTIVATIONS)
    shift = types[-1] if bias_dtype is None else element_type("bias_dtype", bias_dtype, types)
    return Epilogue(shift if bias else None, activation)
