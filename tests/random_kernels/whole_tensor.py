"""Programs over whole tensors: chains of element-wise loops, products, reductions and copies."""

from tests.random_kernels.cube import accumulator_of
from tests.random_kernels.expressions import literal, value
from tests.random_kernels.writer import FLOATS, Array, subscript

_SIZES = (1, 2, 3, 7, 16, 17, 32, 40, 64, 100, 130, "N")
_MOST_ELEMENTS = 40_000
_FORMS = {"same": 8, "broadcast": 3, "turned": 0.5, "index": 0.7, "shifted": 0.5}


class _Program:
    def __init__(self, w):
        self.w = w
        self.dtypes = [w.pick("float16", "float32", "float32", "bfloat16", "int32", "int16", "int8") for _ in range(2)]
        shape = [w.pick(*_SIZES) for _ in range(w.pick(1, 2, 2, 2, 2, 3))]
        while _size(shape) > _MOST_ELEMENTS:
            shape[0] = w.pick(1, 2, 3)
        shape[-1] = w.pick(333, 1000, 1001, 4100) if _size(shape[:-1]) < 18 and w.chance(0.4) else shape[-1]
        self.shape, self.written, self.temporaries = tuple(shape), [], []

    def source(self, dtype, shape):
        """An earlier result, or else a new input."""
        earlier = [tensor for tensor in self.written if (tensor.dtype, tensor.shape) == (dtype, tuple(shape))]
        return self.w.pick(*earlier[-2:]) if earlier and self.w.chance(0.8) else self.w.tensor("x", dtype, shape)

    def result(self, dtype, shape):
        if self.w.chance(0.4):
            return self.w.tensor("out", dtype, shape)
        tensor = Array(self.w.name("g"), dtype, tuple(shape))
        self.w.line(f'{tensor} = T.alloc_global([{", ".join(map(str, shape))}], "{dtype}")')
        self.temporaries.append(tensor)
        return tensor

    def loop(self, shape):
        axes = [self.w.name("i") for _ in shape]
        return axes, f"for {', '.join(axes)} in T.Parallel({', '.join(map(str, shape))})"

    def elementwise(self, dtype, forms=_FORMS):
        w, shape = self.w, self.shape if self.w.chance(0.85) else self.shape[:-1] or self.shape
        axes, header = self.loop(shape)
        dst = self.source(dtype, shape) if w.chance(0.15) else self.result(dtype, shape)

        def leaf(kind):
            order = list(range(len(axes)))
            form = w.weighted(forms)
            if form == "index":
                return f'T.cast({w.pick(*axes)} + {w.pick(1, "n", *axes)}, "{kind}")'
            if form == "shifted":
                wider = w.tensor("x", kind, [*shape[:-1], _size(shape[-1:]) + 3])
                return subscript(wider, *axes[:-1], f"{axes[-1]} + {w.pick(1, 'n')}")
            if form == "broadcast":
                order = w.pick(order[:-1], order[1:], order[-1:], order[:1]) or order
            order = order[::-1] if form == "turned" else order
            tensor = self.source(kind, [shape[axis] for axis in order])
            return subscript(tensor, *(axes if tensor == dst else (axes[axis] for axis in order)))

        with w.block(header):
            for target in (dst, w.tensor("out", dtype, shape)) if w.chance(0.15) else (dst,):
                w.line(f"{subscript(target, *axes)} = {value(w, dtype, leaf, self.dtypes, w.pick(1, 2, 2))}")
        self.written.append(dst)

    def small(self, dtype, shape):
        """A tensor of small integers, whose sums are the same in any order."""
        earlier = [tensor for tensor in self.written if tensor.shape == tuple(shape)]
        if not earlier or self.w.chance(0.3):
            return self.w.tensor("small", dtype, shape)
        (axes, header), dst = self.loop(shape), self.result(dtype, shape)
        with self.w.block(header):
            self.w.line(f"{subscript(dst, *axes)} = T.floor(T.max(T.min({subscript(earlier[-1], *axes)}, 3), -3))")
        return dst

    def reduce(self, dtype):
        w, how = self.w, self.w.pick("sum", "max", "min")
        dim, clear = w.pick(len(self.shape) - 1, w.rng.randrange(len(self.shape))), w.chance(0.85)
        shape = self.shape[:dim] + self.shape[dim + 1 :] or (1,)
        src = (self.small if how == "sum" and dtype in FLOATS else self.source)(dtype, self.shape)
        dst = self.result(dtype, shape) if clear else w.tensor("small", dtype, shape)
        w.line(f"T.reduce_{how}({src}, {dst}, dim={dim}, clear={clear})")
        self.written.append(dst)

    def normalise(self, dtype):
        """Reductions along one axis, each used by a loop over the whole shape, as in softmax and the norms."""
        w, shape = self.w, self.shape
        dim = w.pick(len(shape) - 1, len(shape) - 1, w.rng.randrange(len(shape)))
        keepdims = w.chance(0.3) or len(shape) == 1
        kept = (*shape[:dim], *[1] * keepdims, *shape[dim + 1 :])
        for _ in range(w.pick(1, 2)):
            how, kind = w.pick("sum", "max", "min", "absmax"), w.pick(dtype, dtype, "float32")
            src = terms = (self.small if how == "sum" and kind in FLOATS else self.source)(dtype, shape)
            if w.chance(0.3):
                (axes, header), terms = self.loop(shape), self.result("float32", shape)
                x = f'T.cast({subscript(src, *axes)}, "float32")'
                with w.block(header):
                    w.line(f"{subscript(terms, *axes)} = {w.pick(f'{x} * {x}', f'T.abs({x})')}")
                how, kind = "max" if how == "sum" and kind not in FLOATS else how, "float32"
            line = self.result(kind, kept)
            w.line(f"T.reduce_{how}({terms}, {line}, dim={dim})")
            if w.chance(0.3):
                axes, header = self.loop(kept)
                with w.block(header):
                    w.line(f"{subscript(line, *axes)} = {subscript(line, *axes)} * 2 - 1")
            axes, header = self.loop(shape)
            own = subscript(line, *axes[:dim], *["0"] * keepdims, *axes[dim + 1 :])
            dst = src if w.chance(0.3) else self.result(dtype, shape)
            weight = subscript(w.tensor("small", dtype, [shape[dim]]), axes[dim]) if w.chance(0.5) else "1"
            with w.block(header):
                centred = f'{subscript(src, *axes)} - T.cast({own}, "{dtype}")'
                w.line(f"{subscript(dst, *axes)} = ({centred}) * {weight} + {w.pick(subscript(src, *axes), 0)}")
            self.written.append(dst)

    def rearrange(self, dtype):
        """Axes in another order, and every few elements of an axis, on either side."""
        w, shape = self.w, self.shape
        axes, header = self.loop(shape)

        def element(prefix):
            order = w.rng.sample(range(len(shape)), len(shape)) if w.chance(0.6) else range(len(shape))
            steps = [
                w.pick(1, 1, 1, 2, 3, 4, 20) if _size([shape[axis]]) < 200 and shape[axis] != "N" else 1
                for axis in order
            ]
            steps = steps if _size(shape) * _size(steps) < 4 * _MOST_ELEMENTS else [1] * len(steps)
            pairs = list(zip(order, steps, strict=True))
            tensor = w.tensor(prefix, dtype, [shape[axis] if n == 1 else shape[axis] * n for axis, n in pairs])
            return subscript(tensor, *(f"{axes[axis]} * {n} + {w.rng.randrange(n)}" for axis, n in pairs))

        other = subscript(self.source(dtype, shape), *axes)
        with w.block(header):
            w.line(f"{element('out')} = {element('x')}{w.pick('', f' + {other}')}")

    def gemm(self, dtype):
        if len(self.shape) < 2:
            return self.reduce(dtype)
        w, (*batch, m, n) = self.w, self.shape
        dtype = dtype if dtype in FLOATS else "int8"
        k = w.pick(*_SIZES, 300, n) if _size([n]) < 1000 else 17
        turn_a, turn_b, clear = w.chance(0.25), w.chance(0.35), w.chance(0.85)
        a = self.small(dtype, [*batch, *(m, k)[:: -1 if turn_a else 1]])
        b = self.small(dtype, [*w.pick(batch, []), *(k, n)[:: -1 if turn_b else 1]])
        total = accumulator_of(dtype)
        c = self.result(total, self.shape) if clear else w.tensor("small", total, self.shape)
        w.line(f"T.gemm({a}, {b}, {c}, transpose_A={turn_a}, transpose_B={turn_b}, clear_accum={clear})")
        self.dtypes[0] = total
        return self.written.append(c)

    def copy(self, dtype):
        src, dst = self.source(self.w.pick(*self.dtypes), self.shape), self.result(dtype, self.shape)
        self.w.line(f"T.copy({src}, {dst})" if self.w.chance(0.7) else f"T.fill({dst}, {literal(self.w, dtype)})")
        self.written.append(dst)


def _size(shape):
    size = 1
    for extent in shape:
        size *= 40 if extent == "N" else extent
    return size


def row_kernel(w):
    """Softmax and the norms in outline, over rows that are long or many."""
    program = _Program(w)
    cols = w.pick(5, 12, 77, 200, 768, 1000, 1537, 2047, 3000, 4100)
    program.shape = (*w.pick((), (), (2,)), w.pick(1, 3, 7, 40_000 // cols), cols)
    dtype = program.dtypes[0] = w.pick("float32", "float32", "float16", "bfloat16", "int32")
    for step in w.pick([], [program.elementwise]) + [program.normalise] + w.pick([], [], [program.elementwise]):
        step(dtype)
    _use_temporaries(w, program)


def layout_kernel(w):
    """Odd rows, with operands that are broadcast or else transposed."""
    program = _Program(w)
    program.shape = (*w.pick((), (), (2,)), w.pick(17, 45, 100), w.pick(33, 197, 331, 340, 666))
    program.dtypes = [w.pick("float16", "float32", "int16"), "float32"]
    program.elementwise(program.dtypes[0], w.pick({"same": 1, "broadcast": 2}, {"same": 1, "turned": 4}))
    _use_temporaries(w, program)


def whole_tensor_kernel(w):
    program = _Program(w)
    for _ in range(w.pick(1, 2, 3, 4)):
        steps = {program.elementwise: 5, program.reduce: 2, program.gemm: 2, program.copy: 1}
        step = w.weighted(steps | {program.normalise: 3, program.rearrange: 1.5})
        step(w.pick(*program.dtypes))
    _use_temporaries(w, program)


def _use_temporaries(w, program):
    for tensor in program.temporaries:
        if sum(f"{tensor}[" in line or f"{tensor}," in line or f"{tensor})" in line for line in w.lines) < 2:
            w.line(f"T.copy({tensor}, {w.tensor('out', tensor.dtype, tensor.shape)})")
