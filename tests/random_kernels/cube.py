"""Matrix products on the cube core. Operands are small integers, so every order of summation gives the same."""

from tests.random_kernels.writer import Array, Index, fixed, size_of, span, subscript

_SIZES = (1, 2, 5, 8, 15, 16, 16, 17, 24, 32, 32, 33, 48, 64, 64, 72, 100, 128)


def accumulator_of(dtype):
    return "int32" if dtype == "int8" else "float32"


class Product:
    """One accumulator, and the statements that multiply into it and store it."""

    def __init__(self, w, dtype, m=None, n=None):
        self.w, self.dtype = w, dtype
        self.m, self.n = m or w.pick(*_SIZES), n or w.pick(*_SIZES, 272)
        self.slots = w.chance(0.15)
        self.accumulator = self.allocate("L0C", accumulator_of(dtype), [2] * self.slots + [self.m, self.n])
        self.c = subscript(self.accumulator, w.index(1), ":", ":") if self.slots else self.accumulator

    def allocate(self, memory, dtype, shape):
        tile = Array(self.w.name(memory.lower() + "_"), dtype, tuple(shape))
        inferred = {"L1": "shared"}.get(memory, "fragment")
        self.w.line(f'{tile} = T.alloc_{inferred if self.w.chance(0.1) else memory}({tile.shape}, "{dtype}")')
        return tile

    def statement(self, text):
        self.w.line(text)
        if "auto_sync" not in self.w.keys:
            self.w.line("T.barrier_all()")

    def operand(self, rows, cols):
        """An L1 region, loaded from a tensor that may end inside it."""
        w = self.w
        shape = [w.pick("N", max(size - 3, 1), size, size, 2 * size, 3 * size + 1) for size in (rows, cols)]
        tensor = w.tensor("small", self.dtype, shape)
        row, col = (w.index(w.pick(0, 2, size), w.pick(1, 16)) for size in (rows, cols))
        kind = w.weighted({"whole": 6, "slot": 2, "window": 1, "assembled": 1 if rows > 1 else 0})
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

    def compute(self):
        """Define the accumulator by one multiply or several."""
        w = self.w
        kind = w.pick("once", "k loop", "k loop", "then more")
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

    with w.block(f"with T.Kernel({block.most + 1}, is_npu=True) as (cid, vid)", block), w.block('with T.Scope("C")'):
        for _ in range(w.pick(1, 1, 2)):
            w.control_flow(body) if w.chance(0.4) else body()
