"""The UB tiles and GM tensors that a vector core's statements choose their operands from.

A tile is made when a statement first wants one. It is defined there and then, and is stored to an output of its
own at the end of that block, so that every effect shows and nothing undefined is read.
"""

import math
from contextlib import contextmanager

from tests.random_kernels.expressions import literal
from tests.random_kernels.writer import FLOATS, INTEGERS, Array, Index, fixed, size_of, span, subscript

_DTYPE_WEIGHTS = dict.fromkeys(FLOATS + INTEGERS, 1) | {"float16": 6, "float32": 8, "int32": 3, "bfloat16": 2}


class Tiles:
    def __init__(self, w, core, shape=None):
        """`core` is an `Index` that differs on every vector core of the launch."""
        self.w, self.core = w, core
        self.dtypes = [w.weighted(_DTYPE_WEIGHTS) for _ in range(w.pick(1, 1, 2, 3))]
        cols = w.pick(1, 3, 4, 8, 12, 16, 16, 24, 32, 32, 33, 64, 64, 100, 128, 136, 300, 1100)
        rows = w.pick(1, 2, 3, 4, 8, 8, 9, 16, 20, 270)
        most = 12288 // max(map(size_of, self.dtypes))
        if w.chance(0.08):  # past the limits of one instruction, and of the compiler's scratch
            rows, cols, most = w.pick(3, 70, 300, 600), w.pick(8, 20, 64, 200, 2100, 9000), 3 * most
        self.shape = shape or (max(min(rows, most // cols), 1), min(cols, most))
        self.reuse = w.pick(0.6, 0.6, 0.9)
        self.whole = w.pick(0.6, 0.9)
        """How often an operand is a whole tile of the kernel's own shape."""
        self.weights = None
        """Of the kinds of statement, if they are not the usual ones."""
        self.live = []
        self.pins, self.adds_sync = w.chance(0.12), w.chance(0.08)
        self._pinned_end = 0
        self._owned = {}

    def statement(self, text):
        self.w.line(text)
        self.drain()

    def drain(self):
        """Order a statement before the next. Under automatic sync, whatever the author adds must do no harm."""
        w = self.w
        if "auto_sync" not in w.keys:
            w.line("T.barrier_all()")
        elif self.adds_sync and w.chance(0.3):
            src, dst = w.rng.sample(["mte2", "v", "mte3"], 2)
            event = f'("{src}", "{dst}", {w.pick(0, 1, 9, w.run_time_index(1))})'
            there_and_back = [f"T.set_flag{event}", f"T.wait_flag{event}"]
            there_and_back += [f'T.{action}_flag("{dst}", "s", 2)' for action in ("set", "wait")]
            for line in w.pick(["T.barrier_all()"], [f'T.pipe_barrier("{src}")'], there_and_back):
                w.line(line)

    @contextmanager
    def lifetime(self):
        """Tiles that are made inside are stored at its end, and then forgotten."""
        outer = len(self.live)
        yield
        for tile in self.live[outer:]:
            self.show(tile)
        del self.live[outer:]

    def show(self, tile):
        """Store a tile to an output, at a place that differs from one trip of a loop to the next."""
        out = self.w.tensor("out", tile.dtype, [self.core.most + 1, 3, *tile.shape])
        trips = " + ".join(index.text for index in self.w.indices if index.text.startswith(("k", "count")))
        place = subscript(out, self.core, f"({trips}) % 3" if trips else 0, *[":"] * len(tile.shape))
        self.statement(f"T.copy({tile}, {place})")

    def declare(self, dtype, shape):
        tile = Array(self.w.name("t"), dtype, tuple(shape))
        self.w.line(f'{tile} = T.alloc_ub({tile.shape}, "{dtype}")')
        return tile

    def new(self, dtype, shape):
        w = self.w
        if w.chance(0.1) and (alias := self._alias(dtype, tuple(shape))):
            return alias
        tile = self.declare(dtype, shape)
        if self.pins and w.chance(0.6):
            self._pin(tile)
        if w.chance(0.1):
            self.statement(f"T.tile.fill({tile}, {literal(w, dtype)})")
        else:
            source = w.tensor("x", dtype, [4, *shape])
            self.statement(f"T.copy({subscript(source, w.index(3), *[':'] * len(shape))}, {tile})")
        self.live.append(tile)
        return tile

    def _pin(self, tile):
        """After the last pinned tile, or over its end if both are of a type whose bits the language fixes."""
        overlaps = all(dtype in INTEGERS for dtype in self.dtypes) or self.dtypes == [tile.dtype]
        start = max(self._pinned_end - 32 * self.w.pick(0, 1, 4, 64) * overlaps, 0)
        self.w.line(f"T.annotate_address({{{tile}: {start}}})")
        self._pinned_end = max(self._pinned_end, start + -(-tile.size * size_of(tile.dtype) // 32) * 32)

    def _alias(self, dtype, shape):
        alias = Array(self.w.name("alias"), dtype, shape)
        for tile in self.live:
            same_bytes = tile.size * size_of(tile.dtype) == alias.size * size_of(dtype)
            if same_bytes and (tile.dtype == dtype or {tile.dtype, dtype} <= set(INTEGERS)):
                self.w.line(f'{alias} = T.view({tile}, {shape}, "{dtype}")')
                self.live.append(alias)
                return alias
        return None

    def exactly(self, dtype, shape):
        """A tile of just this shape."""
        fitting = [tile for tile in self.live if (tile.dtype, tile.shape) == (dtype, tuple(shape))]
        return self.w.pick(*fitting) if self._reuses(fitting) else self.new(dtype, shape)

    def holding(self, dtype, extents):
        """A tile whose last axes are at least `extents`."""
        w = self.w
        fitting = [
            tile
            for tile in self.live
            if tile.dtype == dtype
            and len(tile.shape) >= len(extents)
            and all(size >= extent for size, extent in zip(tile.shape[::-1], extents[::-1], strict=False))
        ]
        if self._reuses(fitting):
            return w.pick(*fitting)
        shape = [max(extent, 1) + (0 if w.chance(self.whole) else w.pick(1, 8, 16)) for extent in extents]
        if len(shape) == 2:
            shape[0] = min(shape[0], extents[0] + 1) if shape[1] > 128 else shape[0]
            shape[1] = min(shape[1], extents[1] + 1) if shape[0] > 128 else shape[1]
        return self.new(dtype, [2] * w.chance(0.15) + shape)

    def _reuses(self, fitting):
        return fitting and self.w.chance(self.reuse + 0.15 * len(fitting))

    def extents(self, run_time=True):
        """The rows and columns of a statement's operands: mostly the kernel's own."""
        w = self.w
        sizes = [size if w.chance(self.whole) else w.rng.randint(1, size) for size in self.shape]
        return [
            w.run_time_index(size) if run_time and w.chance((1 - self.whole) / 2) else fixed(size) for size in sizes
        ]

    def origin(self, tile, extents):
        """Where a box of `extents` starts in a tile, on every axis."""
        room = [size - most for size, most in zip(tile.shape[::-1], [*extents[::-1], 1, 1, 1], strict=False)][::-1]
        return [self.w.index(spare, self.w.pick(1, 8, 16) if spare >= 8 else 1) for spare in room]

    def region(self, dtype, extents):
        """A buffer or a slice with these extents, which are `Index`es."""
        sizes = [extent.most for extent in extents]
        tile = self.holding(dtype, sizes)
        if list(map(fixed, tile.shape)) == list(extents):
            return str(tile)
        origin, lead = self.origin(tile, sizes), len(tile.shape) - len(extents)
        return subscript(tile, *origin[:lead], *map(span, origin[lead:], extents))

    def flat_region(self, dtype, extents):
        """An operand that is read as a flat run, so that it may have another shape with as many elements."""
        w, size = self.w, math.prod(extent.most for extent in extents)
        if w.chance(0.85) or any(extent != fixed(extent.most) for extent in extents):
            return self.region(dtype, extents)
        rows = w.pick(*(rows for rows in (1, 2, 3, 4, 8, extents[-1].most, size) if size % rows == 0))
        shape = w.pick([size], [rows, size // rows])
        return self.exactly(dtype, shape) if w.chance(0.5) else self.region(dtype, list(map(fixed, shape)))

    def element(self, dtype):
        tile = self.holding(dtype, [1])
        return subscript(tile, *self.origin(tile, [1]))

    def scalar(self, dtype):
        """The scalar operand of a tile operation."""
        kind = self.w.weighted({"literal": 4, "element": 1, "index": 1})
        if kind == "element":
            return self.element(dtype)
        return literal(self.w, dtype) if kind == "literal" else self.w.run_time_index(7)

    def owned(self, dtype, by_element=False):
        """A tensor that the kernel reads and writes, and the first index of this core's matrix in it.

        The matrices lie a cache line apart at least. Only automatic sync makes elements and copies coherent.
        """
        key = dtype, by_element and "auto_sync" not in self.w.keys
        if key not in self._owned:
            rows, cols = (size + self.w.pick(0, 0, 1, 5, size) for size in self.shape)
            gap = 1 + -(-64 // (rows * cols))
            tensor = self.w.tensor("own", dtype, [gap * (self.core.most + 1), rows, cols])
            self._owned[key] = tensor, Index(f"{gap} * {self.core}", gap * self.core.most)
        return self._owned[key]
