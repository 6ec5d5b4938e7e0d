"""`T.Parallel` loops: broadcasts, offsets, strides, indirection, branches and operands in GM."""

import math

from tests.random_kernels.expressions import comparison, value
from tests.random_kernels.writer import Index, fixed, subscript

_MOST_ENTANGLED = 48
"""Iterations that may see each other's stores are slow to interpret, so only loops this short have them."""


class _Loop:
    """Writes a loop's body first, since the tiles that it wants must be made before the loop."""

    def __init__(self, w, tiles):
        self.w, self.tiles = w, tiles
        self.extents = tiles.extents()[w.chance(0.3) :]
        if w.chance(0.3):
            self.extents = [fixed(min(e.most, most)) for e, most in zip(self.extents[::-1], (16, 3), strict=False)][
                ::-1
            ]
        self.entangled = math.prod(extent.most for extent in self.extents) <= _MOST_ENTANGLED
        self.axes = [Index(w.name("i"), max(extent.most - 1, 0)) for extent in self.extents]
        self.stored, self.names, self.read = [], [], set()

    def place(self, dtype, axes):
        """An element that moves with `axes`."""
        w = self.w
        if w.chance(0.12):
            tensor, own = self.tiles.owned(dtype, by_element=True)
            if "auto_sync" in w.keys:
                moving = [f"{w.index(2)} + {axis}" for axis in axes]
                return subscript(tensor, own, *[w.index(tensor.shape[1] - 1), *moving][-2:])
        steps = [self._step(axis) for axis in axes]
        sizes = [step.most + 1 for step in steps]
        tile = self.tiles.holding(dtype, sizes)
        origin, lead = self.tiles.origin(tile, sizes), len(tile.shape) - len(axes)
        moved = (f"{start} + {step}" if start.most else step for start, step in zip(origin[lead:], steps, strict=True))
        return subscript(tile, *origin[:lead], *moved)

    def _step(self, axis):
        if self.w.chance(0.93) or axis.most > 128:
            return axis
        return self.w.pick(Index(f"2 * {axis}", 2 * axis.most), Index(f"({axis.most} - {axis})", axis.most))

    def leaf(self, dtype):
        element = self._leaf(dtype)
        for _, target in () if self.entangled else self.stored:
            if _buffer_of(target) == _buffer_of(element):
                return target
        self.read.add(_buffer_of(element))
        return element

    def _leaf(self, dtype):
        w, axes = self.w, self.axes
        again = [text for kind, text in (*self.stored, *self.names) if kind == dtype]
        if again and w.chance(0.3):
            return w.pick(*again)
        kind = w.weighted({"same": 10, "broadcast": 4, "element": 1, "index": 1, "turned": 0.5, "other": 1.5})
        if kind == "same":
            return self.place(dtype, axes)
        if kind == "broadcast":
            return self.place(dtype, [w.pick(*axes)])
        if kind == "element":
            return self.tiles.element(dtype)
        if kind == "index":
            return f'T.cast({w.pick(*axes)} * {w.pick(1, 3)} + {w.pick(*axes, w.run_time_index(7))}, "{dtype}")'
        if kind == "turned":
            return self.place(dtype, axes[::-1])
        return w.pick(self._indirect, self._guarded, self._from_input)(dtype)

    def _indirect(self, dtype):
        first, *rest = self.axes
        chosen = Index(f"({self.place('int32', [first])} % {first.most + 1})", first.most)
        return self.place(dtype, [chosen, *rest])

    def _guarded(self, dtype):
        *rest, last = self.axes
        tile = (self.tiles.exactly if self.entangled else self.tiles.new)(dtype, [axis.most + 1 for axis in self.axes])
        return f"T.if_then_else({last} >= 2, {subscript(tile, *rest, f'{last} - 2')}, 1)"

    def _from_input(self, dtype):
        axes = self.axes if self.w.chance(0.7) else [self.w.pick(*self.axes)]
        least = 3 if self.entangled else 1  # with a loop inside it, nothing guards a read past the end
        tensor = self.w.tensor("x", dtype, [axis.most + max(self.w.pick(1, 3, 9), least) for axis in axes])
        return subscript(tensor, *(f"{self.w.index(2)} + {axis}" for axis in axes))

    def assignment(self, dtype):
        target = self.place(dtype, self.axes)
        if not self.entangled and _buffer_of(target) in self.read:
            target = subscript(self.tiles.new(dtype, [axis.most + 1 for axis in self.axes]), *self.axes)
        self.stored.append((dtype, target))
        self.read.add(_buffer_of(target))
        result = value(self.w, dtype, self.leaf, self.tiles.dtypes, self.w.pick(0, 1, 2, 2, 3))
        return f"{target} {self.w.pick('=', '=', '=', '+=', '*=')} {result}"

    def test(self):
        w = self.w
        if w.chance(0.5):
            return comparison(w, self.leaf, self.tiles.dtypes)
        axis = w.pick(*self.axes)
        return f"{axis} {w.pick('<', '<', '<=', '>=', '% 2 ==')} {w.pick(w.index(axis.most + 2), *self.axes)}"

    def body(self, dtype):
        w = self.w
        for _ in range(w.pick(1, 1, 1, 2, 3)):
            if w.chance(0.12):
                name = w.name("v")
                yield f"{name} = {value(w, dtype, self.leaf, self.tiles.dtypes, 1)}"
                self.names.append((dtype, name))
            if w.chance(0.15):
                for header in (f"if {self.test()}:", "else:")[: w.pick(1, 2)]:
                    yield header
                    yield from (f"    {self.assignment(dtype)}" for _ in range(w.pick(1, 1, 2)))
            elif self.entangled and w.chance(0.1):
                yield f"for {w.name('r')} in T.serial({w.index(3)}):"
                yield f"    {self.assignment(dtype)}"
            else:
                yield self.assignment(dtype)
            dtype = w.pick(*self.tiles.dtypes)


def _buffer_of(element):
    return element.partition("[")[0]


def parallel_loop(w, tiles, dtype):
    loop = _Loop(w, tiles)
    body = list(loop.body(dtype))
    with w.block(f"for {', '.join(map(str, loop.axes))} in T.Parallel({', '.join(map(str, loop.extents))})"):
        for line in body:
            w.line(line)
    tiles.drain()
