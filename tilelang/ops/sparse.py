"""2:4 structured sparsity: pruning and packing on the host, and the product that skips the zeros."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

import tilelang.language as T
from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div, round_up
from isa_spec.instructions import OPCODES
from isa_spec.instructions.tables import INDEX_FRACTAL
from isa_spec.machine import BLOCK, FRACTAL_ROWS, Memory
from isa_spec.platform import Platform
from tilelang.errors import ArgumentError
from tilelang.ops.conv_kernel import load_table
from tilelang.ops.conv_plan import divisors
from tilelang.ops.factory import Overrides, Target, element_type, optional_number, switch, tunable, whole_number
from tilelang.ops.layouts import moving_elements
from tilelang.runtime.kernel import JITKernel

_SPAN = 2 * BLOCK  # the values of K behind one packed block
_SIDES = (16, 32, 64, 128, 256)
_CHUNK_SPANS = 8  # in one load: whole 512-byte requests of A
_TILE_CYCLES = 600  # rough, and used only to rank tiles


def _fours(matrix: np.ndarray, unit: int, column_unit: int = 1) -> np.ndarray:
    """Padded with zeros, and shaped (N, K / 4, 4)."""
    if matrix.ndim != 2 or matrix.dtype != np.int8 or not matrix.size:
        raise ArgumentError(f"the matrix must be int8 of shape (K, N), not {matrix.dtype}{list(matrix.shape)}")
    padded = np.pad(matrix, ((0, -matrix.shape[0] % unit), (0, -matrix.shape[1] % column_unit)))
    return padded.T.reshape(padded.shape[1], -1, 4)


@moving_elements
def prune_2_4(matrix: Any) -> Any:
    """An int8 (K, N) matrix with only the two largest of every four values along K. Ties keep the first."""
    fours = _fours(matrix, 4).copy()
    smallest = np.argsort(-np.abs(fours.astype(np.int16)), kind="stable")[..., 2:]
    np.put_along_axis(fours, smallest, 0, -1)
    return fours.reshape(len(fours), -1).T[: len(matrix)]


def _kept(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two values of every four and their places, each in the order of L0B: (K1, N1, 16, C0)."""
    fours = _fours(matrix, _SPAN, FRACTAL_ROWS)
    if len(crowded := np.argwhere(np.count_nonzero(fours, -1) > 2)):
        column, row = crowded[0] * (1, 4)
        raise ArgumentError(f"rows {row} to {row + 3} of column {column} hold more than two non-zeros; see prune_2_4")
    places = np.sort(np.argsort(fours == 0, kind="stable")[..., :2])
    values, codes = (
        each.reshape(len(fours) // FRACTAL_ROWS, FRACTAL_ROWS, -1, BLOCK).transpose(2, 0, 1, 3)
        for each in (np.take_along_axis(fours, places, -1), places - (0, 1))
    )
    return values, codes


@moving_elements
def _values(matrix: np.ndarray) -> np.ndarray:
    return _kept(matrix)[0]


@moving_elements
def _index(matrix: np.ndarray) -> np.ndarray:
    codes = _kept(matrix)[1]
    return (codes.reshape(*codes.shape[:2], -1, BLOCK, 4) << (0, 2, 4, 6)).sum(-1).astype(np.uint8).view(np.int8)


def pack_sparse(matrix: Any) -> tuple[Any, Any]:
    """The `values` and `index` that `sparse_matmul` takes for an int8 (K, N) matrix that is 2:4 sparse along K."""
    return _values(matrix), _index(matrix)


def _tiles(chip: Platform, M: Any, N: Any, block_M: Any, block_N: Any, **_: Any) -> list[tuple[int, int]]:
    """Those that fit, the most promising first."""
    rows, columns, capacity = whole_number("M", M), whole_number("N", N), chip.capacity
    sides = [
        [side]
        if (side := optional_number(name, given, FRACTAL_ROWS, FRACTAL_ROWS))
        else sorted({min(s, round_up(size, FRACTAL_ROWS)) for s in _SIDES})
        for name, given, size in (("block_M", block_M, rows), ("block_N", block_N, columns))
    ]

    def fits(m: int, n: int) -> bool:
        needs = {Memory.L0A: 2 * m * _SPAN, Memory.L0B: 2 * n * BLOCK, Memory.L0C: 4 * m * n, Memory.FP: 4 * n}
        return all(size <= capacity[memory] for memory, size in needs.items())

    def cycles(tile: tuple[int, int]) -> float:
        m, n = tile
        rounds = ceil_div(ceil_div(rows, m) * ceil_div(columns, n), chip.cube_cores)
        return rounds * (max(m * n / FRACTAL_ROWS**2, (m * _SPAN + n * BLOCK * 1.25) / BLOCK / 2) * 16 + _TILE_CYCLES)

    found = sorted((tile for tile in itertools.product(sides[0], sides[1]) if fits(*tile)), key=cycles)
    if not found:
        raise ArgumentError(f"no such tile fits the memories of {chip.name}")
    return found


def _candidates(chip: Platform, **given: Any) -> Iterator[Overrides]:
    return ({"block_M": m, "block_N": n} for m, n in _tiles(chip, **given)[:8])


@tunable(_candidates)
def sparse_matmul(
    target: Target,
    M: int,
    N: int,
    K: int,
    *,
    scale: bool = False,
    relu: bool = False,
    out_dtype: Any = None,
    block_M: int | None = None,
    block_N: int | None = None,
) -> JITKernel:
    """`relu(A @ B * scale)` for int8 A (M, K) and a 2:4 sparse B (K, N), on A2 and A3.

    The kernel takes `A`, the two results of `pack_sparse(B)`, and each column's float32 `scale` if that is asked for.
    It gives int32, or with `scale` float16 or int8.
    """
    chip, K = target.chip, whole_number("K", K)
    if not OPCODES["mmad_sparse"].supports(chip.arch, DType.I8) or not chip.capacity[Memory.SPARSE]:
        raise ArgumentError(f"{chip.name} has no sparse multiply; that needs an A2 or an A3")
    m, n = _tiles(chip, M, N, block_M, block_N)[0]
    has_scale, relu = switch("scale", scale), switch("relu", relu)
    results = (DType.F16, DType.I8) if has_scale else (DType.I32,)
    result = results[0] if out_dtype is None else element_type("out_dtype", out_dtype, results)
    spans, fractals, across = ceil_div(K, _SPAN), n // FRACTAL_ROWS, ceil_div(N, n)
    longest = min(_CHUNK_SPANS, chip.capacity[Memory.L1] // (4 * (m + n) * _SPAN))
    chunk = next((each for each in divisors(spans) if each <= longest), 1)
    rooms = ((Memory.L0A, m * _SPAN), (Memory.L0B, n * BLOCK), (Memory.SPARSE, fractals * INDEX_FRACTAL))
    deepest = min(chip.capacity[memory] // (2 * size) for memory, size in rooms)
    depth = next((each for each in divisors(chunk) if each <= deepest), 1)
    tasks = ceil_div(M, m) * across
    blocks, index_rows = min(tasks, chip.cube_cores), INDEX_FRACTAL // BLOCK
    span_bytes = fractals * INDEX_FRACTAL

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "int8"),
        values: T.Tensor((spans, ceil_div(N, FRACTAL_ROWS), FRACTAL_ROWS, BLOCK), "int8"),
        index: T.Tensor((spans, ceil_div(N, FRACTAL_ROWS), index_rows, BLOCK), "int8"),
        scale: T.Tensor((N,), "float32") if has_scale else None,
        C: T.Tensor((M, N), result.long_name),
    ) -> None:
        index_bytes = T.view(index, dtype="uint8")
        with T.Kernel(blocks, is_npu=True) as (core, _), T.Scope("C"):
            a, b = T.alloc_L1((m, chunk * _SPAN), "int8"), T.alloc_L1((n, chunk * BLOCK), "int8")
            codes = T.alloc_L1((fractals * index_rows, chunk * BLOCK), "uint8")
            left, right = T.alloc_L0A((m, depth * _SPAN), "int8"), T.alloc_L0B((depth * BLOCK, n), "int8")
            places, total = T.alloc_sparse_index((depth * span_bytes,)), T.alloc_L0C((m, n), "int32")
            scales = T.alloc_FP((n,)) if has_scale else None
            for turn in T.Pipelined(T.ceildiv(tasks - core, blocks), num_stages=2):
                row, column = (turn * blocks + core) // across * m, (turn * blocks + core) % across * n
                first = column // FRACTAL_ROWS
                if has_scale:
                    load_table(scale, scales, column)
                for part in T.Pipelined(spans // chunk, num_stages=2):
                    T.copy(A[row, part * chunk * _SPAN], a)
                    T.load_nz(values[part * chunk : (part + 1) * chunk, first : first + fractals, :, :], b)
                    T.load_nz(index_bytes[part * chunk : (part + 1) * chunk, first : first + fractals, :, :], codes)
                    for step in T.Pipelined(chunk // depth, num_stages=2):
                        T.copy(a[0, step * depth * _SPAN], left)
                        T.copy(b[0, step * depth * BLOCK], right, transpose=True)
                        for span in T.serial(depth):
                            k = (step * depth + span) * BLOCK
                            T.copy(codes[:, k : k + BLOCK], places[span * span_bytes : (span + 1) * span_bytes])
                        T.mma_sparse(left, right, places, total, init=T.And(part == 0, step == 0))
                T.fixpipe(total, C[row : row + m, column : column + n], scales, relu)

    return target.compile("sparse_matmul", main, "C")
