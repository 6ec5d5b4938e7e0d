"""Kernels of the sorting instructions. Both compare keys that hold a score's place and then what breaks its ties."""

from functools import reduce

from backend_sim.kernels.code import INT32, WORD, Value
from backend_sim.kernels.elements import decode, load_bits
from backend_sim.kernels.frame import Frame, kernel
from isa_spec.dtypes import DType
from isa_spec.instructions.vector_sort import MERGE_LISTS, RECORD, SORT_RUN

_NEVER = (1 << 63) - 1
_WORD_BYTES = 8


def _place(bits: Value, dtype: DType) -> Value:
    """A word that goes up as the score goes down."""
    score = decode(bits, dtype)
    signed = score.view(INT32)
    magnitude = signed & 0x7FFFFFFF
    return score.ne(score).choose(-(1 << 31), (signed < 0).choose(magnitude, 0 - magnitude)).to(WORD)


@kernel("vsort32")
def vsort32(frame: Frame) -> None:
    """A record goes after as many others as have a smaller key."""
    code, dtype = frame.code, frame.o.dtype
    stored_keys = code.local(SORT_RUN * _WORD_BYTES)
    with code.loop(frame.o.repeat * SORT_RUN, step=SORT_RUN) as first:
        scores = frame.address("scores") + first * dtype.size
        keys = _place(load_bits(code, scores, dtype, SORT_RUN), dtype) * SORT_RUN + code.constant(range(SORT_RUN))
        code.store(stored_keys, keys)
        with code.loop(SORT_RUN) as lane:
            is_ahead = keys < code.load(stored_keys + lane * _WORD_BYTES, WORD)
            rank = is_ahead.view(INT32)[0].intrinsic("ctpop").to(WORD)
            score = load_bits(code, scores + lane * dtype.size, dtype, None).to(WORD)
            tag = load_bits(code, frame.address("tags") + (first + lane) * DType.U32.size, DType.U32, None).to(WORD)
            code.store(frame.address("dst") + (first + rank) * RECORD, score | tag << 32)


@kernel("vmerge")
def vmerge(frame: Frame) -> None:
    code, dtype, ways = frame.code, frame.o.dtype, len(MERGE_LISTS)
    keys, heads, ends = (code.local(ways * _WORD_BYTES) for _ in range(3))
    ((repeats, step),) = frame.strided(MERGE_LISTS[0]).loops

    def move_head(number: Value | int, head: Value) -> None:
        slot = number * _WORD_BYTES
        has_more = head < code.load(ends + slot, WORD)
        score = load_bits(code, has_more.choose(head, ends), dtype, None)
        code.store(heads + slot, head)
        code.store(keys + slot, has_more.choose(_place(score, dtype) * ways + number, _NEVER))

    with code.loop(repeats) as repeat:
        for number, name in enumerate(MERGE_LISTS):
            start = frame.address(name) + repeat * step
            code.store(ends + number * _WORD_BYTES, start + frame.strided(name).run)
            move_head(number, start)
        with code.loop(step, step=RECORD) as written:
            leader = reduce(Value.minimum, (code.load(keys + n * _WORD_BYTES, WORD) for n in range(ways))) % ways
            head = code.load(heads + leader * _WORD_BYTES, WORD)
            code.store(frame.address("dst") + repeat * step + written, code.load(head, WORD))
            move_head(leader, head + RECORD)
