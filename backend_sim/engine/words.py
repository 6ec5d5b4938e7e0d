"""Bulk operations on arrays, which stay quick when the engine is interpreted."""

from backend_sim.native import I64, U8
from backend_sim.native.intrinsics import address_of, memcpy, memset


def copy_words(to: I64, at: int, source: I64, start: int, count: int) -> None:
    assert 0 <= at <= len(to) - count and 0 <= start <= len(source) - count
    memcpy(address_of(to) + 8 * at, address_of(source) + 8 * start, 8 * count)


def clear_words(words: I64) -> None:
    if len(words) > 0:
        memset(address_of(words), 0, 8 * len(words))


def fill_bytes(array: U8, start: int, stop: int, value: int) -> None:
    if start < stop:
        assert start >= 0 and stop <= len(array)
        memset(address_of(array) + start, value, stop - start)
