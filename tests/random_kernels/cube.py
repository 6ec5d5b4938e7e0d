"""Matrix products on the cube core. Operands are small integers, so every order of summation gives the same."""

from tests.random_kernels.writer import Array, Index, fixed, launch, size_of, span, subscript

_SIZES = (1, 2, 5, 8, 15, 16, 16, 17, 24, 32, 32, 33, 48, 64, 64, 72, 100, 128)


def accumulator_of(dtype):
    return "int32" if dtype == "int8" else "float32"


class Product:
    """One accumulator, and the statements that multiply into it and store it."""

    def __init__(self, w, dtype, m=None, n=None):
        self.w, self.dtype = w, dtype
        self.m, self.n = m or w.pick(*_SIZES), n or w.pick(*_SIZES, 272)
        # A lone last row in a fractal of a larger accumulator is refused: the cube would write a second one.
        kind = w.weighted({"whole": 8, "slot": 1.5, "window": 0 if m or self.m % 16 == 1 else 1.5})
        shape = {"slot": [2, self.m, self.n], "window": [self.m + 17, self.n + 16]}.get(kind, [self.m, self.n])
        self.c = self.accumulator = self.allocate("L0C", accumulator_of(dtype), shape)
        if kind == "slot":
            self.c = subscript(self.c, w.index(1), ":", ":")
        elif kind == "window":
            self.c = subscript(self.c, span(w.index(16, 16), self.m), span(w.index(16, 16), self.n))

    def allocate(self, memory, dtype, shape):
        tile = Array(self.w.name(memory.lower() + "_"), dtype, tuple(shape))
        inferred = {"L1": "shared"}.get(memory, "fragment")
        self.w.line(f'{tile} = T.alloc_{inferred if self.w.chance(0.1) else memory}({tile.shape}, "{dtype}")')
        return tile

    def statement(self, text):
        self.w.line(text)
        self.drain()

    def drain(self):
        if "auto_sync" not in self.w.keys:
            self.w.line("T.barrier_all()")

    def operand(self, rows, cols, whole=False):
        """An L1 region, loaded from a tensor that may end inside it."""
        w = self.w
        shape = [w.pick("N", max(size - 3, 1), size, size, 2 * size, 3 * size + 1) for size in (rows, cols)]
        tensor = w.tensor("small", self.dtype, shape)
        row, col = (w.index(w.pick(0, 2, size), w.pick(1, 16)) for size in (rows, cols))
        kind = w.weighted({"whole": 6, "slot": 2, "window": 1, "assembled": 1 if rows > 1 else 0})
        kind = "whole" if whole else kind
        if kind == "slot":
            region = subscript(self.allocate("L1", self.dtype, [3, rows, cols]), w.index(2), ":", ":")
            self.statement(f"T.copy({subscript(tensor, span(row, rows), span(col, cols))}, {region})")
            return region
        unit = max(16, 32 // size_of(self.dtype))
        tile = self.allocate("L1", self.dtype, [size + unit * (kind == "window") for size in (rows, cols)])
        if kind == "assembled":
            cut = w.rng.randint(1, rows - 1)
            for first, height in ((0, cut), (cut, rows - cut)):
                part = subscript(tile, span(first, height), ":")
                self.statement(f"T.copy({subscript(tensor, span(w.index(2), height), span(col, cols))}, {part})")
        elif w.chance(0.1):
            i, j = w.name("i"), w.name("j")
            with w.block(f"for {i}, {j} in T.Parallel({rows}, {cols})"):
                w.line(f"{tile}[{i}, {j}] = {tensor}[{row} + {i}, {col} + {j}]")
            self.drain()
        else:
            self.statement(f"T.copy({subscript(tensor, row, col)}, {tile})")
        if kind == "window":
            return subscript(tile, span(w.index(unit, unit), rows), span(w.index(unit, unit), cols))
        return tile

    def operands(self, a=None, k=None):
        """The L1 regions of a multiply, and whether each is transposed."""
        k = k or self.w.pick(*_SIZES, 144, 300)
        turn_a, turn_b = a is None and self.w.chance(0.3), self.w.chance(0.4)
        a = a or self.operand(*(self.m, k)[:: -1 if turn_a else 1])
        return a, turn_a, self.operand(*(k, self.n)[:: -1 if turn_b else 1]), turn_b, k

    def multiply(self, operands, init):
        a, turn_a, b, turn_b, k = operands
        if self.w.chance(0.65) or (max(self.m, self.n) + 15) * (k + 31) * size_of(self.dtype) > 32768:
            self.statement(f"T.gemm_v0({a}, {b}, {self.c}, transpose_A={turn_a}, transpose_B={turn_b}, init={init})")
            return
        staged = []
        for memory, source, turned, shape in (("L0A", a, turn_a, [self.m, k]), ("L0B", b, turn_b, [k, self.n])):
            slots = self.w.chance(0.25)
            tile = self.allocate(memory, self.dtype, [2] * slots + shape)
            staged.append(subscript(tile, self.w.index(1), ":", ":") if slots else tile)
            self.statement(f"T.copy({source}, {staged[-1]}, transpose={turned})")
        self.statement(f"T.mma({staged[0]}, {staged[1]}, {self.c}, init={init})")

    def multiply_in_steps(self):
        """Stage slices of K through L0 by hand, as `T.gemm_v0` would."""
        w, depth, steps = self.w, self.w.pick(32, 64), self.w.pick(2, 3)
        turned = w.chance(0.5)
        a = self.operand(self.m, steps * depth, whole=True)
        b = self.operand(*(steps * depth, self.n)[:: -1 if turned else 1], whole=True)
        a0, b0 = (
            self.allocate("L0A", self.dtype, [2, self.m, depth]),
            self.allocate("L0B", self.dtype, [2, depth, self.n]),
        )
        k = w.name("k")
        with w.block(f"for {k} in T.serial({steps})"):
            corner = (f"{k} * {depth}", 0)[:: -1 if turned else 1]
            self.statement(f"T.copy({a}[0, {k} * {depth}], {a0}[{k} % 2, :, :])")
            self.statement(f"T.copy({subscript(b, *corner)}, {b0}[{k} % 2, :, :], transpose={turned})")
            self.statement(f"T.mma({a0}[{k} % 2, :, :], {b0}[{k} % 2, :, :], {self.c}, init=({k} == 0))")

    def compute(self):
        """Define the accumulator by one multiply or several."""
        w = self.w
        kind = w.pick("once", "k loop", "k loop", "then more", "by hand")
        if kind == "by hand" and max(self.m, self.n) <= 128:
            self.multiply_in_steps()
            return
        if kind == "k loop":
            trips = w.pick(fixed(2), fixed(3), fixed(5), Index("n", 5))
            k = Index(w.name("k"), trips.most - 1)
            loop = w.pick(f"T.serial({trips})", f"T.Pipelined({trips}, num_stages={w.pick(2, 3)})")
            with w.block(f"for {k} in {loop}", k):
                self.multiply(self.operands(), f"({k} == 0)")
            return
        operands = self.operands()
        self.multiply(operands, True)
        if kind == "then more":
            w.control_flow(lambda: self.multiply(operands if w.chance(0.4) else self.operands(), w.chance(0.1)))

    def store(self, block):
        w = self.w
        atomic = w.chance(0.1)
        converts = self.dtype != "int8" and not atomic
        dtype = w.pick("float32", "float16", "bfloat16") if converts else self.accumulator.dtype
        shape = [max(size + w.pick(0, 0, -3, 9), 1) for size in (self.m, self.n)]
        out = w.tensor("small" if atomic else "out", dtype, [block.most + 1, 3, *shape])
        box = subscript(out, block, w.run_time_index(2), span(w.index(4), self.m), span(w.index(4), self.n))
        if not atomic and self.c == self.accumulator and w.chance(0.1):
            with w.block(f"for i, j in T.Parallel({min(self.m, shape[0])}, {min(self.n, shape[1])})"):
                w.line(f"{out}[{block}, 0, i, j] = {self.c}[i, j]")
            self.drain()
            return
        relu = ", enable_relu=True" * w.chance(0.2)
        self.statement(f"T.tile.atomic_add({box}, {self.c})" if atomic else f"T.copy({self.c}, {box}{relu})")


def cube_kernel(w):
    block = Index("cid", w.pick(0, 1))
    w.keys |= {key for key, share in (("auto_sync", 0.85), ("memory_planning", 0.7)) if w.chance(share)}
    dtype = w.pick("float16", "float16", "bfloat16", "float32", "int8")

    def body():
        product = Product(w, dtype)
        product.compute()
        product.store(block)

    with launch(w, block.most + 1, threads=1), w.block('with T.Scope("C")'):
        for _ in range(w.pick(1, 1, 2)):
            w.control_flow(body) if w.chance(0.4) else body()
