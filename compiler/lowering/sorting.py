"""Sorts: runs of 32 from `vsort32`, merged four at a time between two buffers.

A top-k sorts one batch at a time and keeps only the best so far, so its scratch does not grow with its input.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.ir.arithmetic import all_of, any_of, ceil_div, product
from compiler.ir.build import FALSE, LANE, ZERO, call, cast, const, expr
from compiler.ir.nodes import Assign, Expr, Lanes, Load, Map, Op, Var, View, While
from compiler.lowering.builder import Builder, lowers
from compiler.lowering.lanes import compute
from compiler.lowering.operand import Operand, is_contiguous, start_of
from compiler.lowering.runs import is_direct, packed, result_run, run_view, scratch_run, source_run
from compiler.operations.sorting import MERGE, SORT32, TOPK
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.instructions.vector import MOST_REPEATS
from isa_spec.instructions.vector_sort import LONGEST_LIST, MERGE_LISTS, RECORD, SORT_RUN
from isa_spec.machine import BLOCK

F32 = DType.F32
_WAYS = len(MERGE_LISTS)
_WORDS = RECORD // F32.size
_LONGEST_PIECE = LONGEST_LIST - LONGEST_LIST % (BLOCK // RECORD)
_USUAL_KEPT = 1024


@dataclass(frozen=True)
class _Records:
    """A list of records, in a run of 32-bit words."""

    run: Operand
    length: Expr

    def part(self, first: Expr | int, length: Expr | int) -> "_Records":
        return _Records(self.run.moved(first * _WORDS), expr(length))

    def score(self, position: Expr) -> Expr:
        return Load(self.run.buffer, (self.run.offset + position * _WORDS,))


def _sort_runs(b: Builder, dst: Operand, scores: Operand, tags: Operand, records: Expr | int) -> None:
    for first, repeats in b.chunks(records // SORT_RUN, MOST_REPEATS):
        places = (
            dst.moved(first * SORT_RUN * RECORD // dst.dtype.size),
            *(x.moved(first * SORT_RUN) for x in (scores, tags)),
        )
        b.instr(f"vsort32.{scores.dtype}", *(place.address for place in places), repeat=repeats)


@lowers(SORT32)
def lower_sort32(b: Builder, op: Op) -> None:
    dst, records = op["dst"], op["records"]
    scores, tags = (source_run(b, op[name], records) for name in ("scores", "tags"))
    with result_run(b, dst, records * RECORD // dst.buffer.dtype.size, op["scores"], op["tags"]) as result:
        _sort_runs(b, result, scores, tags, records)


def _issue_merge(b: Builder, dst: Operand, lists: Sequence[_Records], repeats: Expr | int = 1) -> None:
    addresses = [each.run.address for each in lists]
    lengths = {f"{name}_records": each.length for name, each in zip(MERGE_LISTS, lists, strict=False)}
    unused = addresses[:1] * (_WAYS - len(lists))
    b.instr("vmerge.f32", dst.address, *addresses, *unused, repeat=repeats, **lengths)


def _merge(b: Builder, dst: Operand, lists: Sequence[_Records], records: Expr | None = None) -> None:
    """Write the merge of lists of any length: all of it, or exactly its first `records`."""
    total = sum((each.length for each in lists), ZERO)
    if records in (None, total) and all(b.greatest(each.length) <= LONGEST_LIST for each in lists):
        return _issue_merge(b, dst, lists)
    taken = [_variable(b, "taken", ZERO) for _ in lists]
    for first, size in b.chunks(total if records is None else records, _LONGEST_PIECE, unroll=1):
        starts = [_variable(b, "start", count) for count in taken]
        _advance(b, lists, taken, size)
        spans = zip(lists, starts, taken, strict=True)
        pieces = [
            each.part(_at_most(b, start, each.length), _at_most(b, stop - start, each.length))
            for each, start, stop in spans
        ]
        _issue_merge(b, dst.moved(first * _WORDS), pieces)


def _at_most(b: Builder, value: Expr, limit: Expr) -> Expr:
    """A count that is known to be within 0 and `limit`, in a form that says so to the analyses."""
    return b.maximum(b.minimum(value, limit), 0)


def _variable(b: Builder, name: str, value: Expr) -> Var:
    var = Var(b.context.names.fresh(name), value.type, mutable=True)
    b.emit(Assign(var, value))
    return var


def _advance(b: Builder, lists: Sequence[_Records], taken: Sequence[Var], records: Expr) -> None:
    """Count, on the scalar unit, how many of the next `records` each list gives.

    Look `step` records ahead in each of n lists. If n * step records are still wanted, all those up to the
    greatest that is seen are among them. So each round settles an n-th of what is left.
    """
    wanted = _variable(b, "wanted", records)
    with b.nested(b.ranges) as body:
        step = _variable(b, "step", b.maximum(wanted // len(lists), 1))
        leader, best = _variable(b, "leader", expr(-1)), _variable(b, "best", const(0, F32))
        for number, (each, count) in enumerate(zip(lists, taken, strict=True)):
            with b.when(b.compare("le", count + step, each.length)):
                score = b.bind(each.score(_at_most(b, count + step - 1, each.length - 1)), "score")
                beats = all_of([call("eq", best, best), call("not", call("le", score, best))])  # NaN is greatest
                with b.when(any_of([b.compare("lt", leader, 0), beats if number else FALSE])):
                    b.emit(Assign(leader, expr(number)))
                    b.emit(Assign(best, score))
        for number, count in enumerate(taken):
            b.emit(Assign(count, count + call("select", b.compare("eq", leader, number), step, ZERO)))
        b.emit(Assign(wanted, wanted - step))
    b.emit(While(call("gt", wanted, ZERO), tuple(body)))


@lowers(MERGE)
def lower_merge(b: Builder, op: Op) -> None:
    sources: list[View] = [op[name] for name in MERGE_LISTS if name in op.args]
    lists = [_Records(source_run(b, source), product(source.extents) // _WORDS) for source in sources]
    with result_run(b, op["dst"], op["records"] * _WORDS, *sources) as result:
        _merge(b, result, lists, op["records"])


def _run_lengths(records: int) -> list[int]:
    """How long the sorted runs are before each pass of merges."""
    lengths = [SORT_RUN]
    while lengths[-1] < records:
        lengths.append(lengths[-1] * _WAYS)
    return lengths[:-1]


def _merge_pass(b: Builder, dst: Operand, src: _Records, records: int, run: int, kept: int) -> None:
    """Join runs four at a time. Only the first `kept` records of a run matter."""

    def group(first: Expr | int, size: int) -> list[_Records]:
        return [src.part(first + start, min(run, size - start, kept)) for start in range(0, size, run)]

    size = run * _WAYS
    groups, rest = divmod(records, size)
    if run <= min(kept, LONGEST_LIST):
        for first, repeats in b.chunks(groups, MOST_REPEATS):
            _issue_merge(b, dst.moved(first * size * _WORDS), group(first * size, size), repeats)
    elif groups:
        with b.loop(groups, "group") as index:
            _merge(b, dst.moved(index * size * _WORDS), group(index * size, size))
    last, target = group(groups * size, rest), dst.moved(groups * size * _WORDS)
    if len(last) > 1:
        _merge(b, target, last)
    elif last:
        compute(b, [last[0].length * _WORDS], target, last[0].run)


def _sort_batch(
    b: Builder, result: Operand, values: Operand, count: Expr, first: Expr, records: int, kept: int
) -> None:
    """Leave in `result` the best `kept` of `records` values, numbered from `first`. Only `count` of them exist."""
    spare, passes = scratch_run(b, F32, records * _WORDS, "records"), _run_lengths(records)
    here, other = (spare, result) if len(passes) % 2 else (result, spare)
    indices, scores = other, other.moved(records)
    compute(b, [records], indices, call("add", cast(LANE, F32), cast(first, F32)))
    if count == expr(records) and values.dtype is F32 and values.is_aligned:
        scores = values
    else:
        if count != expr(records):
            compute(b, [records], scores, const(float("-inf"), F32))
        compute(b, [count], scores, cast(values, F32))
    _sort_runs(b, here, scores, indices, records)
    for run in passes:
        _merge_pass(b, other, _Records(here, expr(records)), records, run, kept)
        here, other = other, here


@lowers(TOPK)
def lower_topk(b: Builder, op: Op) -> None:
    src, dst, count, pairs = op["src"], op["dst"], op["count"], b.greatest(op["pairs"])
    values = start_of(src) if is_contiguous(src) else packed(b, src)
    most = round_up(max(min(b.greatest(count), b.greatest(product(src.buffer.shape))), pairs), SORT_RUN)
    scratch = b.scratch_bytes // RECORD  # a batch grows with what is kept, so that the merges do not outweigh it
    batch = most if most == pairs else min(round_up(max(scratch, scratch * pairs // _USUAL_KEPT), SORT_RUN), most)
    in_place = dst.buffer.dtype is F32 and is_direct(b, dst, src) and (batch < most or most == pairs)
    best = start_of(dst) if in_place else scratch_run(b, F32, (pairs if batch < most else most) * _WORDS, "best")
    if batch == most:
        _sort_batch(b, best, values, count, ZERO, most, pairs)
    else:
        _best_of_batches(b, _Records(best, expr(pairs)), values, count, batch)
    if not in_place:
        b.emit(Map(dst, cast(Lanes(run_view(best, pairs * _WORDS)), dst.buffer.dtype), expr(pairs * _WORDS)))


def _best_of_batches(b: Builder, best: _Records, values: Operand, count: Expr, batch: int) -> None:
    pairs = b.greatest(best.length)
    with b.loop(ceil_div(b.maximum(count, pairs), batch), "batch") as index:
        first = index * batch
        ranked = scratch_run(b, F32, batch * _WORDS, "ranked")
        _sort_batch(b, ranked, values.moved(first), _at_most(b, count - first, expr(batch)), first, batch, pairs)
        newcomers, earlier = expr(min(batch, pairs)), b.minimum(first, pairs)
        merged = scratch_run(b, F32, (pairs + newcomers) * _WORDS, "merged")
        _merge(b, merged, [best.part(0, earlier), _Records(ranked, newcomers)])
        compute(b, [b.minimum(earlier + newcomers, pairs) * _WORDS], best.run, merged)
