"""Attention as tasks: which block of queries a core takes on each turn, and which keys those queries see.

A task's keys are numbered from 0 with no gaps, wherever they are stored, and each query sees a prefix of them. That one
form covers causal and block-sparse masks, variable lengths and paged caches. The methods here run while the kernel is
read, on its run-time values.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import tilelang.language as T
from isa_spec.dtypes import DType
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import FRACTAL_ROWS
from isa_spec.platform import Platform


@dataclass(frozen=True)
class Attention:
    batch: int
    heads: int
    kv_heads: int
    seq_q: int
    seq_kv: int
    dim: int
    dtype: DType
    score_dtype: DType
    scale: float
    causal: str | None
    """The corner of the scores through which the diagonal passes: "bottom-right" or "top-left"."""
    varlen: bool
    page_size: int | None
    pages: int | None
    fold: int
    """The query heads whose rows are stacked into one matrix, since they are short and share their keys."""

    @property
    def rows(self) -> int:
        return self.fold * self.seq_q

    @property
    def width(self) -> int:
        """`dim` in whole fractals."""
        return round_up(self.dim, FRACTAL_ROWS)

    @property
    def matrices(self) -> int:
        return self.batch * self.heads // self.fold

    def kv_head(self, matrix: Any) -> tuple[Any, Any]:
        """The batch entry and key head of a matrix of queries."""
        head = matrix * self.fold // (self.heads // self.kv_heads)
        return head // self.kv_heads, head % self.kv_heads

    def shift(self, queries: Any, keys: Any) -> Any:
        """Under a causal mask, query r sees the keys up to r + shift."""
        return keys - queries if self.causal == "bottom-right" else 0


@dataclass(frozen=True)
class Task:
    matrix: Any
    row: Any
    keys: Any
    """How many any of its queries see."""
    span: Callable[[Any, int], tuple[Any, Any]]
    """The fewest and the most that are seen by so many of its queries, from number i on."""
    visible: Callable[[Any], Any]
    """How many its query number i sees."""
    locate: Callable[[Any], tuple[Any, Any, Any]]
    """Where a key is in K and V."""

    def part(self, number: Any, parts: int, unit: int) -> "Task":
        """The same queries, with one of `parts` even runs of the keys. A run is a multiple of `unit`."""
        length = T.ceildiv(self.keys, parts * unit) * unit
        start = number * length

        def within(keys: Any) -> Any:
            return T.min(T.max(keys - start, 0), length)

        return Task(
            self.matrix,
            self.row,
            within(self.keys),
            lambda i, count: (within(self.span(i, count)[0]), within(self.span(i, count)[1])),
            lambda i: within(self.visible(i)),
            lambda key: self.locate(start + key),
        )


@dataclass(frozen=True)
class Tables:
    """The kernel's tensors that say where the work is. Each is None if the kernel lacks it."""

    block_table: Any
    q_lens: Any
    kv_lens: Any
    first_tasks: Any
    tasks: Any
    key_blocks: Any


class DenseTasks:
    """Tasks whose keys are a prefix of the sequence. The kernel works them out for itself."""

    def __init__(self, problem: Attention, block_M: int, chip: Platform, splits: int, block_N: int) -> None:
        self.problem, self.block_M, self.splits, self.block_N = problem, block_M, splits, block_N
        self.sees_every_key = not (problem.causal or problem.varlen or problem.page_size)
        self.blocks = ceil_div(problem.rows, block_M)
        self.count = problem.matrices * self.blocks * splits
        self.cores = min(self.count, chip.cube_cores)
        self.run = problem.page_size
        """Keys lie together in runs of this many; None if all do."""
        self.tables: dict[str, np.ndarray] = {}
        # Causal tasks go longest first, over as many heads at a time as keep their keys and values in L2.
        head_bytes = 2 * problem.seq_kv * problem.dim * problem.dtype.size
        most = max(chip.l2_bytes // (2 * head_bytes), 1) if problem.causal else 1
        self.together = max(n for n in range(1, min(most, problem.matrices) + 1) if problem.matrices % n == 0)

    def _lane(self, core: Any, turn: Any) -> Any:
        """Every other round is dealt backwards, which evens out tasks of falling length."""
        return T.if_then_else(turn % 2 == 0, core, self.cores - 1 - core) if self.problem.causal else core

    def turns(self, tables: Tables, core: Any) -> Any:
        rounds, left = divmod(self.count, self.cores)
        return rounds + T.if_then_else(self._lane(core, rounds) < left, 1, 0)

    def task(self, tables: Tables, core: Any, turn: Any) -> Task:
        number = turn * self.cores + self._lane(core, turn)
        whole = self._unsplit(tables, number // self.splits)
        return whole.part(number % self.splits, self.splits, self.block_N) if self.splits > 1 else whole

    def _unsplit(self, tables: Tables, number: Any) -> Task:
        p = self.problem
        section, within = number // (self.together * self.blocks), number % (self.together * self.blocks)
        matrix = section * self.together + within % self.together
        row = (self.blocks - 1 - within // self.together) * self.block_M
        entry, head = p.kv_head(matrix)
        queries = p.seq_q if tables.q_lens is None else T.clamp(tables.q_lens[entry], 0, p.seq_q)
        length = p.seq_kv if tables.kv_lens is None else T.clamp(tables.kv_lens[entry], 0, p.seq_kv)

        def seen_from(position: Any) -> Any:
            keys = T.clamp(position + 1 + p.shift(queries, length), 0, length) if p.causal else length
            return T.if_then_else(position < queries, keys, 0) if p.varlen else keys

        def visible(i: Any) -> Any:
            return seen_from((row + i) % p.seq_q if p.fold > 1 else row + i)

        def locate(key: Any) -> tuple[Any, Any, Any]:
            if p.page_size is None:
                return entry, head, key
            page = T.if_then_else(key < length, tables.block_table[entry, key // p.page_size], 0)
            return page, head, key % p.page_size

        def span(i: Any, count: int) -> tuple[Any, Any]:
            first, last = (0, p.seq_q - 1) if p.fold > 1 else (T.min(row + n, p.seq_q - 1) for n in (i, i + count - 1))
            return T.min(seen_from(first), seen_from(last)), seen_from(T.max(T.min(last, queries - 1), first))

        return Task(matrix, row, span(0, self.block_M)[1], span, visible, locate)


_KEYS = 3  # its place among the fields of a sparse task


class SparseTasks:
    """Tasks under a block mask. The factory lists each one's blocks of keys, and shares them out by their number."""

    sees_every_key = False

    def __init__(
        self, problem: Attention, block_M: int, chip: Platform, mask: np.ndarray, mask_block: tuple[int, int]
    ) -> None:
        self.problem, self.block_M, self.run = problem, block_M, mask_block[1]
        key_blocks: list[int] = []
        tasks: list[tuple[int, ...]] = []
        for matrix, row in np.ndindex(problem.matrices, ceil_div(problem.seq_q, block_M)):
            own = mask[(*divmod(matrix, problem.heads), row * block_M // mask_block[0])]
            listed, counts = self._keys_of(np.flatnonzero(own), row * block_M)
            tasks.append((matrix, row * block_M, len(key_blocks), *counts))
            key_blocks += listed
        self.cores = min(len(tasks), chip.cube_cores)
        shares = _balanced(tasks, self.cores, self.run)
        self.tables = {
            "first_tasks": np.cumsum([0, *map(len, shares)], dtype=np.int32),
            "tasks": np.array([task for share in shares for task in share], np.int32),
            "key_blocks": np.array([*key_blocks, 0], np.int32),
        }

    def _keys_of(self, blocks: np.ndarray, row: int) -> tuple[list[int], tuple[int, int, int]]:
        """The blocks that count, and three numbers: query i sees `diagonal + i` keys, but from `least` to `keys`."""
        p, run = self.problem, self.run
        nearest = row + 1 + p.shift(p.seq_q, p.seq_kv) if p.causal else p.seq_kv
        farthest = min(nearest + min(self.block_M, p.seq_q - row) - 1, p.seq_kv)
        starts = blocks[blocks * run < farthest] * run
        sizes = np.minimum(farthest - starts, run)
        # The diagonal crosses two blocks at most, since a task is no taller than a block is wide.
        crossed = starts[starts + sizes > nearest]
        keys, least = int(sizes.sum()), int(np.clip(nearest - starts, 0, sizes).sum())
        diagonal = (len(starts) - len(crossed)) * run + nearest - int(crossed[0]) if len(crossed) else keys
        return (starts // run).tolist(), (keys, least, diagonal)

    def turns(self, tables: Tables, core: Any) -> Any:
        return tables.first_tasks[core + 1] - tables.first_tasks[core]

    def task(self, tables: Tables, core: Any, turn: Any) -> Task:
        number = tables.first_tasks[core] + turn
        matrix, row, first_block, keys, least, diagonal = (tables.tasks[number, field] for field in range(6))

        def locate(key: Any) -> tuple[Any, Any, Any]:
            block = T.if_then_else(key < keys, tables.key_blocks[first_block + key // self.run], 0)
            return *self.problem.kv_head(matrix), block * self.run + key % self.run

        def visible(i: Any) -> Any:
            return T.clamp(diagonal + i, least, keys)

        return Task(matrix, row, keys, lambda i, count: (visible(i), visible(i + count - 1)), visible, locate)


def _balanced(tasks: list[tuple[int, ...]], cores: int, overhead: int) -> list[list[tuple[int, ...]]]:
    """The longest task first, each to the core with the least to do. A task costs its keys, and `overhead` more."""
    shares: list[list[tuple[int, ...]]] = [[] for _ in range(cores)]
    loads = [(0, core) for core in range(cores)]
    for task in sorted(tasks, key=lambda task: -task[_KEYS]):
        load, core = loads[0]
        shares[core].append(task)
        heapq.heapreplace(loads, (load + task[_KEYS] + overhead, core))
    return shares
