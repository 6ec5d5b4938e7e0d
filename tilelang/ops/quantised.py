"""`quant_matmul`: the cube core multiplies int8 tiles, and the vector cores scale each one while it does the next."""

from collections.abc import Iterator, Mapping
from typing import Any

import tilelang.language as T
from isa_spec.dtypes import DType
from isa_spec.platform import Platform
from tilelang.ops.cube_tile import FLIP, accumulator, multiply, own_strips, place_of, strip_height
from tilelang.ops.factory import FLOATS, Overrides, Target, element_type, optional_number, switch, tunable, whole_number
from tilelang.ops.gemm import checked_blocks, tile_overrides
from tilelang.ops.tiling import DATA_PARALLEL, Product, Tiling, tilings
from tilelang.runtime.kernel import JITKernel


def quant_matmul_kernel(
    tiling: Tiling, out_dtype: str, strip: int, stages: int, swizzle: int, stagger: bool
) -> T.PrimFunc:
    M, N, K = tiling.product.M, tiling.product.N, tiling.product.K
    block_M, block_N, k_blocks, cores = tiling.block_M, tiling.block_N, tiling.k_blocks, tiling.cores

    @T.prim_func
    def main(
        a: T.Tensor((M, K), "int8"),
        b: T.Tensor((N, K), "int8"),
        scale: T.Tensor((N,), "float32"),
        token_scale: T.Tensor((M,), "float32"),
        out: T.Tensor((M, N), out_dtype),
        workspace: T.Tensor((cores, block_M, block_N), "int32"),  # the pipeline gives it `stages` versions
    ) -> None:
        with T.Kernel(cores, is_npu=True) as (cid, vid):
            acc = accumulator(tiling)
            sums = T.alloc_ub((strip, block_N), "int32")
            scaled = T.alloc_ub((strip, block_N), "float32")
            result = T.alloc_ub((strip, block_N), out_dtype)
            by_column = T.alloc_ub((block_N,), "float32")
            by_row = T.alloc_ub((strip,), "float32")
            for turn in T.Pipelined(T.ceildiv(tiling.tiles - cid, cores), num_stages=stages):
                _, row, col = place_of(turn * cores + cid, tiling, swizzle)
                start = cid * k_blocks // cores if stagger else 0
                multiply(a, b, acc, tiling, (0, row, col), 0, k_blocks, start, True)
                T.copy(acc, workspace[cid, :, :], unit_flag=FLIP)

                T.copy(scale[col], by_column)
                rows = T.min(M - row, block_M)
                for pair in T.Pipelined(own_strips(rows, strip, vid), num_stages=2):
                    top = (2 * pair + vid) * strip
                    T.copy(workspace[cid, top, 0], sums)
                    T.copy(token_scale[row + top], by_row)
                    for i, j in T.Parallel(strip, block_N):
                        scaled[i, j] = sums[i, j]
                        scaled[i, j] = scaled[i, j] * by_column[j]
                        scaled[i, j] = scaled[i, j] * by_row[i]
                        result[i, j] = scaled[i, j]
                    T.copy(result, out[row + top : row + top + T.min(rows - top, strip), col : col + block_N])

    return main


def _ranked(chip: Platform, given: Mapping[str, Any]) -> list[Tiling]:
    M, N, K = (whole_number(name, given[name]) for name in "MNK")
    p = Product(M, N, K, DType.I8, DType.I32, transpose_B=True)
    return tilings(p, chip, DATA_PARALLEL, *checked_blocks(p, given["block_M"], given["block_N"], given["block_K"]))


def _candidates(chip: Platform, **given: Any) -> Iterator[Overrides]:
    for rank, tiling in enumerate(_ranked(chip, given)[:14]):
        changes: list[Overrides] = [{}]
        if rank < 2:
            changes += [{"stages": 1}, {"stages": 3}, {"swizzle": 1}, {"swizzle": 6}, {"stagger": False}]
            changes += [{"epilogue_rows": max(strip_height(tiling) // parts, 1)} for parts in (2, 4)]
        yield from ({**tile_overrides(tiling), **change} for change in changes)


@tunable(_candidates)
def quant_matmul(
    target: Target,
    M: int,
    N: int,
    K: int,
    *,
    out_dtype: Any = "float16",
    block_M: int | None = None,
    block_N: int | None = None,
    block_K: int | None = None,
    epilogue_rows: int | None = None,
    stages: int = 2,
    swizzle: int = 3,
    stagger: bool = True,
) -> JITKernel:
    """`kernel(a, b, scale, token_scale)` is `(a @ b.T) * scale * token_scale[:, None]`, for int8 `a` and `b`."""
    tiling = _ranked(target.chip, locals())[0]
    strip = min(optional_number("epilogue_rows", epilogue_rows) or strip_height(tiling), tiling.block_M)
    result = element_type("out_dtype", out_dtype, FLOATS).long_name
    knobs = whole_number("stages", stages), whole_number("swizzle", swizzle), switch("stagger", stagger)
    return target.compile("quant_matmul", quant_matmul_kernel(tiling, result, strip, *knobs), "out")
