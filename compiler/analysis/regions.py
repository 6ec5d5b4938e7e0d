"""Ranges of bytes in a buffer whose start may be symbolic, and whether two of them can meet."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from compiler.ir.arithmetic import Linear, Ranges, all_of, bounds, compare, linear
from compiler.ir.build import TRUE, ZERO, constant, expr
from compiler.ir.fold import fold
from compiler.ir.nodes import Buffer, Call, Expr, Layout, Load, Store, Var, View
from compiler.ir.traverse import is_pure, leaves, substitute
from isa_spec.machine import Memory

_UNBOUNDED = 1 << 62
_LONGEST_PERIOD = 16


@dataclass(frozen=True)
class Region:
    """The bytes from `terms + low` up to `terms + high`. With a `pitch`, only the first `width` of each row."""

    terms: Linear
    low: int
    high: int
    pitch: int = 0
    width: int = 0

    @staticmethod
    def at(start: Expr, size: int, ranges: Ranges, pitch: int = 0, width: int = 0) -> Region:
        form = linear(start)
        exact = Region(Linear(form.terms), form.offset, form.offset + size, pitch, width)
        return exact.forget(lambda term: not is_pure(term), ranges)

    def forget(self, varies: Callable[[Expr], bool], ranges: Ranges) -> Region:
        """The region over all values of the terms that vary."""
        gone = {term: factor for term, factor in self.terms.terms.items() if varies(term)}
        if not gone:
            return self
        ends = [sorted(factor * end for end in bounds(term, ranges)) for term, factor in gone.items()]
        low, high = self.low + sum(end[0] for end in ends), self.high + sum(end[1] for end in ends)
        return Region(self.terms - Linear(gone), low, high)

    def hull(self, ranges: Ranges) -> Region:
        return self.forget(lambda term: True, ranges)

    def join(self, other: Region, ranges: Ranges) -> Region:
        if self == other:
            return self
        a, b = (self, other) if self.terms == other.terms else (self.hull(ranges), other.hull(ranges))
        return Region(a.terms, min(a.low, b.low), max(a.high, b.high))

    def contains(self, other: Region, ranges: Ranges) -> bool:
        offset = replace(other, terms=other.terms - self.terms).hull(ranges)
        return not self.pitch and self.low <= offset.low and offset.high <= self.high

    def meets(self, other: Region, ranges: Ranges) -> bool:
        """Whether they may share a byte while every variable keeps its value."""
        alike = self.terms == other.terms
        offset = other if alike else replace(other, terms=other.terms - self.terms).hull(ranges)
        if offset.high <= self.low or self.high <= offset.low:
            return False
        if self.pitch and self.pitch == offset.pitch:
            column = (offset.low - self.low) % self.pitch
            return column < self.width or column + offset.width > self.pitch
        if alike and not (self.pitch or other.pitch):
            return True
        variables = {leaf for term in self.terms.terms if _period(term) for leaf in leaves(term)}
        return not any(self.slot_distance(other, var, ranges, 0)[0] for var in variables if isinstance(var, Var))

    def slot_distance(self, other: Region, var: Var, ranges: Ranges, least: int) -> tuple[int, int]:
        """For slots such as `a[k % 2]`: the least steps of `var` until `other` may meet this, and their period."""
        periods = [_period(t) for region in (self, other) for t in region.terms.terms if leaves(t) == {var}]
        period = math.lcm(*filter(None, periods))
        if not 1 < period <= _LONGEST_PERIOD:
            return least, 1
        mine, theirs = (region._at_phases(var, period, ranges) for region in (self, other))
        for steps in range(least, least + period):
            if any(a.meets(theirs[(k + steps) % period], ranges) for k, a in enumerate(mine)):
                return steps, period
        return least + period, period

    def _at_phases(self, var: Var, period: int, ranges: Ranges) -> list[Region]:
        known = {t: f for t, f in self.terms.terms.items() if _period(t) and leaves(t) == {var}}
        rest = Region(self.terms - Linear(known), self.low, self.high).hull(ranges)
        shifts = (sum(f * _at_phase(t, var, phase) for t, f in known.items()) for phase in range(period))
        return [Region(rest.terms, rest.low + shift, rest.high + shift) for shift in shifts]


@lru_cache(maxsize=1024)
def _at_phase(term: Expr, var: Var, phase: int) -> int:
    return fold(substitute(term, {var: expr(phase)}), {}).value


@lru_cache(maxsize=1024)
def _period(term: Expr) -> int | None:
    """m, if the term is `(a sum of variables) % m`."""
    if not isinstance(term, Call) or term.function != "floormod":
        return None
    modulus = constant(term.args[1])
    return modulus if modulus and modulus > 0 and all(isinstance(t, Var) for t in linear(term.args[0]).terms) else None


def strides_of(buffer: Buffer) -> tuple[Expr, ...]:
    """Elements from one index to the next on each axis, with the last two read as padded rows."""
    if buffer.strides:
        return buffer.strides
    padded = buffer.pitch or buffer.layout is not Layout.ND
    shape = (*buffer.shape[:-2], *map(expr, buffer.matrix))[-len(buffer.shape) :] if padded else buffer.shape
    strides = [expr(1)]
    for extent in reversed(shape[1:]):
        strides.insert(0, strides[0] * extent)
    return tuple(strides[: len(shape)])


def within_tensor(access: Load | Store, ranges: Ranges | None = None) -> Expr:
    """Whether an element lies inside its tensor's declared shape. Only GM is ever checked."""
    if access.buffer.memory is not Memory.GM:
        return TRUE
    limits, known = zip(access.indices, access.buffer.shape, strict=True), ranges or {}
    return all_of(c for i, size in limits for c in (compare("ge", i, 0, known), compare("lt", i, size, known)))


def element_offset(buffer: Buffer, indices: tuple[Expr, ...]) -> Expr:
    if len(indices) == 1:
        return indices[0]
    return sum((index * stride for index, stride in zip(indices, strides_of(buffer), strict=True)), ZERO)


def whole_region(buffer: Buffer) -> Region:
    return Region(Linear({}), 0, _UNBOUNDED if buffer.memory is Memory.GM else buffer.version_bytes)


def view_region(view: View, ranges: Ranges) -> tuple[Region, bool]:
    """The bytes that a view may touch, and whether it touches all of them that hold an element."""
    buffer = view.buffer
    size, origin, extents = buffer.dtype.size, view.origin, view.extents
    full = [
        start == ZERO and extent == length for start, extent, length in zip(origin, extents, buffer.shape, strict=True)
    ]
    if all(full) or buffer.dtype.bits < 8:
        return whole_region(buffer), all(full)
    strides, spanned = strides_of(buffer), 0
    if buffer.layout is not Layout.ND:  # a slice of fractals lies all over its matrix
        spanned = min(2, len(origin))
    elif buffer.pitch and full[-1]:
        spanned = 1
    lead = len(origin) - spanned
    unit = strides[lead - 1] if spanned and lead else expr(1)
    if spanned and not lead:
        return whole_region(buffer), False
    start = sum((origin[axis] * strides[axis] for axis in range(lead)), ZERO)
    last = sum(((extents[axis] - 1) * strides[axis] for axis in range(lead)), unit)
    first_long = next((axis for axis in range(lead) if constant(extents[axis]) != 1), lead - 1)
    exact = constant(last) is not None and all(full[first_long + 1 :]) and is_pure(start) and not buffer.strides
    return Region.at(start * size, bounds(last, ranges)[1] * size, ranges), exact


def boxes_apart(a: View, b: View, ranges: Ranges) -> bool:
    """Whether two views of one buffer are sure to share no element."""
    if a.buffer != b.buffer:
        return False
    axes = zip(a.origin, a.extents, b.origin, b.extents, strict=True)
    return any(TRUE in (compare("le", p + m, q, ranges), compare("le", q + n, p, ranges)) for p, m, q, n in axes)


def share_bytes(a: Buffer, b: Buffer) -> bool:
    """Whether two buffers are the same storage, or have been placed over one another."""
    a, b = a.storage, b.storage
    if a.name == b.name:
        return True
    if a.memory is not b.memory or a.address is None or b.address is None:
        return False
    return a.address < b.address + b.bytes and b.address < a.address + a.bytes
