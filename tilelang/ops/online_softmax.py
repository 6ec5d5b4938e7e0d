"""What a vector core does in attention: a softmax whose keys arrive a block at a time."""

from dataclasses import dataclass
from typing import Any

import tilelang.language as T
from tilelang.ops.attention_tasks import Task

_NO_PEAK = -1e38  # finite, so that a row with every key masked gives exp(-inf) and not exp(NaN)


@dataclass(frozen=True)
class Step:
    """One block of a task's keys."""

    task: Task
    first_key: Any
    is_first: Any
    is_masked: Any
    """Some of its queries do not see all of its keys."""


@dataclass(frozen=True)
class OnlineSoftmax:
    """The UB tiles of one core's rows. The result so far is `out / total`, and both are relative to the `peak`."""

    scale: float
    first_row: Any
    """Among the queries of a task."""
    out: Any
    total: Any
    peak: Any
    """The greatest score so far, before scaling."""
    decay: Any
    """exp((old peak - new peak) * scale), by which a step shrinks what the earlier ones added."""
    added: Any
    """The sum of a step's weights."""
    visible: Any
    """How many of a step's keys each row sees."""
    columns: Any
    """0, 1, 2 and so on, to compare `visible` with."""

    @T.macro
    def before_weighing(self, step: Step) -> None:
        if step.is_first:
            T.tile.fill(self.peak, _NO_PEAK)
        if step.is_masked:
            for i in T.Parallel(self.peak.shape[0]):
                self.visible[i] = step.task.visible(self.first_row + i) - step.first_key
        T.copy(self.peak, self.decay)

    @T.macro
    def mask(self, step: Step, s: Any, top: Any) -> None:
        """Only the pieces that some rows see and others do not need a comparison."""
        (rows, keys), piece, hidden = s.shape, self.columns.shape[0], -T.infinity("float32")
        fewest, most = step.task.span(self.first_row + top, rows)
        start = T.clamp(fewest - step.first_key, 0, keys) // piece
        stop = T.ceildiv(T.clamp(most - step.first_key, 0, keys), piece)
        for n in T.serial(start, stop):
            for i, j in T.Parallel(rows, piece):
                is_seen = self.visible[top + i] - self.columns[j] > T.float32(n * piece)
                s[i, n * piece + j] = T.if_then_else(is_seen, s[i, n * piece + j], hidden)
        for n in T.serial(stop, keys // piece):
            for i, j in T.Parallel(rows, piece):
                s[i, n * piece + j] = hidden

    @T.macro
    def weigh(self, step: Step, s: Any, weights: Any, top: Any) -> None:
        """From the scores of the rows from `top` on, their weights. Each line works in place, and needs no scratch."""
        rows, keys = s.shape
        greatest = T.alloc_ub((rows,), "float32")
        if step.is_masked:
            self.mask(step, s, top)
        T.reduce_max(s, greatest, dim=-1)
        for i in T.Parallel(rows):
            self.peak[top + i] = T.max(self.peak[top + i], greatest[i])
        for i, j in T.Parallel(rows, keys):
            s[i, j] = s[i, j] - self.peak[top + i]
            s[i, j] = s[i, j] * self.scale
            s[i, j] = T.exp(s[i, j])
            weights[i, j] = s[i, j]
        T.reduce_sum(s, self.added[top : top + rows], dim=-1)

    @T.macro
    def after_weighing(self) -> None:
        for i in T.Parallel(self.peak.shape[0]):
            self.decay[i] = T.exp((self.decay[i] - self.peak[i]) * self.scale)

    @T.macro
    def accumulate(self, is_first: Any, update: Any, top: Any) -> None:
        """Take in the product of a step's weights and values, for the rows from `top` on."""
        rows, width = update.shape
        if is_first:
            T.copy(update, self.out[top : top + rows, :])
            T.copy(self.added[top : top + rows], self.total[top : top + rows])
        else:
            for i, j in T.Parallel(rows, width):
                self.out[top + i, j] = self.out[top + i, j] * self.decay[top + i]
                self.out[top + i, j] = self.out[top + i, j] + update[i, j]
            for i in T.Parallel(rows):
                self.total[top + i] = self.total[top + i] * self.decay[top + i] + self.added[top + i]


@T.macro
def store_rows(out: Any, total: Any, Out: Any, matrix: Any, row: Any, strip: int) -> None:
    rows, width = out.shape
    result = T.alloc_ub((strip, width), Out.dtype)
    for i in T.Parallel(rows):  # the greatest weight is 1, so only a row that saw no key has a smaller total
        total[i] = 1 / T.max(total[i], 0.5)
    for part in T.serial(rows // strip):
        for i, j in T.Parallel(strip, width):
            result[i, j] = out[part * strip + i, j] * total[part * strip + i]
        T.copy(result, Out[matrix, row + part * strip, 0])


@T.macro
def merge_parts(parts: Any, first: Any, count: int, scale: float, Out: Any, matrix: Any, row: Any) -> None:
    """The same recurrence over softmaxes of parts of the keys, which other cores have left in GM."""
    outs, totals, peaks = parts
    _, rows, width = outs.shape
    out, part_out = T.alloc_ub((rows, width), "float32"), T.alloc_ub((rows, width), "float32")
    total, peak, part_total, part_peak, decay = [T.alloc_ub((rows,), "float32") for _ in range(5)]
    T.tile.fill(out, 0)
    T.tile.fill(total, 0)
    T.tile.fill(peak, _NO_PEAK)
    for part in T.Pipelined(first, first + count, num_stages=2):
        T.copy(outs[part, :, :], part_out)
        T.copy(totals[part, :], part_total)
        T.copy(peaks[part, :], part_peak)
        for i in T.Parallel(rows):
            decay[i] = T.exp(T.min(peak[i] - part_peak[i], 0) * scale)
            peak[i] = T.max(peak[i], part_peak[i])
            part_peak[i] = T.exp((part_peak[i] - peak[i]) * scale)
            total[i] = total[i] * decay[i] + part_total[i] * part_peak[i]
        for i, j in T.Parallel(rows, width):
            out[i, j] = out[i, j] * decay[i] + part_out[i, j] * part_peak[i]
    store_rows(out, total, Out, matrix, row, rows)
