"""The 950's register code. The published pages describe these loops; the instructions in them are reconstructed."""

from typing import Any

import tilelang.language as T
from benchmarks.silicon.vector import stream

LANES = 64
"""The float32 elements of a register."""


@T.macro
def gelu_in_registers(y, x, rows, cols, unroll=1, slot=()):
    """A matrix of each tile, taken as flat, with `unroll` registers to an iteration."""
    count = rows * cols
    whole = count // (unroll * LANES) * unroll * LANES
    with T.SimdVF():
        for at in T.serial(0, whole, unroll * LANES):
            _gelu_registers(y, x, (*slot, 0), at, range(0, unroll * LANES, LANES))
        _gelu_registers(y, x, (*slot, 0), 0, range(whole, count, LANES))


def _gelu_registers(y: Any, x: Any, row: tuple[Any, ...], at: Any, offsets: range) -> list[Any]:
    """The published loop has eight steps. `T.simd.full` keeps the compiler from joining a multiply to its add."""
    results = []
    for offset in offsets:
        value = T.simd.load(x[(*row, at + offset)])
        cubed = T.simd.full(value * value * value * 0.044715, "float32")
        results.append(T.simd.store(y[(*row, at + offset)], value / (T.exp((cubed + value) * -1.595769) + 1.0)))
    return results


def gelu(cores: int, tile: int, core_cols: int, unroll: int = 1, rows: int = 8192, cols: int = 8192) -> T.PrimFunc:
    """As `vector.gelu`, with one load and one store for each register."""

    def work(y: Any, x: Any, slot: Any) -> Any:
        return gelu_in_registers(y, x, tile // core_cols, core_cols, unroll, (slot,))

    return stream(work, cores, tile, core_cols, rows, cols)


def softmax(fused: bool, together: int = 1, masked: bool = True, rows: int = 128, cols: int = 128) -> T.PrimFunc:
    """Each step is a loop along a row, or along `together` rows at once. With `masked`, an iteration sets its mask."""
    registers = T.ceildiv(cols, LANES)

    def mask_at(j: Any) -> Any:
        return T.simd.mask(cols - j * LANES) if masked else None

    @T.macro
    def in_five_steps(x, y, reduced, row):
        top, total = T.alloc_var("float32", -T.infinity("float32")), T.alloc_var("float32", 0)
        for j in T.serial(registers):
            top = T.max(top, T.simd.load(x[row, j * LANES], mask_at(j)))
        T.simd.store(reduced[0:1], T.simd.reduce_max(top))
        T.simd.barrier()
        for j in T.serial(registers):
            T.simd.store(y[row, j * LANES], T.simd.load(x[row, j * LANES]) - reduced[0], mask_at(j))
        T.simd.barrier()
        for j in T.serial(registers):
            T.simd.store(y[row, j * LANES], T.exp(T.simd.load(y[row, j * LANES])), mask_at(j))
        T.simd.barrier()
        for j in T.serial(registers):
            total += T.simd.load(y[row, j * LANES], mask_at(j))
        T.simd.store(reduced[0:1], T.simd.reduce_sum(total))
        T.simd.barrier()
        for j in T.serial(registers):
            T.simd.store(y[row, j * LANES], T.simd.load(y[row, j * LANES]) / reduced[0], mask_at(j))
        T.simd.barrier()

    def weight(x: Any, row: Any, j: Any, top: Any, mask: Any) -> Any:
        return T.exp(T.simd.load(x[row, j * LANES], mask) - top)

    @T.macro
    def in_three_steps(x, y, row):
        top, top_2 = T.alloc_var("float32", -T.infinity("float32")), T.alloc_var("float32", -T.infinity("float32"))
        total, total_2 = T.alloc_var("float32", 0), T.alloc_var("float32", 0)
        for j in T.serial(registers):
            mask = mask_at(j)
            top = T.max(top, T.simd.load(x[row, j * LANES], mask))
            if together == 2:
                top_2 = T.max(top_2, T.simd.load(x[row + 1, j * LANES], mask))
        peak, peak_2 = T.simd.reduce_max(top), T.simd.reduce_max(top_2)
        for j in T.serial(registers):
            mask = mask_at(j)
            total += weight(x, row, j, peak, mask)
            if together == 2:
                total_2 += weight(x, row + 1, j, peak_2, mask)
        divisor, divisor_2 = T.simd.reduce_sum(total), T.simd.reduce_sum(total_2)
        for j in T.serial(registers):
            mask = mask_at(j)
            T.simd.store(y[row, j * LANES], weight(x, row, j, peak, mask) / divisor, mask)
            if together == 2:
                T.simd.store(y[row + 1, j * LANES], weight(x, row + 1, j, peak_2, mask) / divisor_2, mask)

    @T.prim_func
    def main(X: T.Tensor((rows, cols), "float32"), Y: T.Tensor((rows, cols), "float32")):
        with T.Kernel(1, threads=1, is_npu=True) as _:
            x = T.alloc_ub((rows, cols), "float32")
            y = T.alloc_ub((rows, cols), "float32")
            reduced = T.alloc_ub((1,), "float32")
            with T.Scope("V"):
                T.copy(X, x)
                T.barrier_all()
                with T.SimdVF():
                    for row in T.serial(0, rows, together):
                        in_three_steps(x, y, row) if fused else in_five_steps(x, y, reduced, row)
                T.barrier_all()
                T.copy(y, Y)

    return main


def _repeated(addresses: tuple[int, ...], count: int, iterations: int, body: Any, first: str = "float32") -> T.PrimFunc:
    """`body` is a macro over tiles that are pinned at `addresses`. The last is the result, and may be another too."""

    def tiles() -> list[Any]:
        distinct = {
            address: T.alloc_ub((count,), first if n == 0 else "float32")
            for n, address in enumerate(dict.fromkeys(addresses))
        }
        T.annotate_address({tile: address for address, tile in distinct.items()})
        return [distinct[address] for address in addresses]

    @T.prim_func
    def main(X: T.Tensor((count,), first), Y: T.Tensor((count,), "float32"), Z: T.Tensor((count,), "float32")):
        with T.Kernel(1, threads=1, is_npu=True) as _:
            own = tiles()
            with T.Scope("V"):
                T.copy(X, own[0])
                T.copy(Y, own[1])
                T.barrier_all()
                for _ in T.serial(iterations):
                    with T.SimdVF():
                        body(*own)
                T.barrier_all()
                T.copy(own[-1], Z)

    return main


def add(
    addresses: tuple[int, int, int], iterations: int, unroll: int = 1, chain: int = 0, count: int = 4096
) -> T.PrimFunc:
    """With `unroll` 2 an iteration takes a register from each half. `chain` dependent additions precede each store."""

    @T.macro
    def one_register(x, y, z, at):
        total = T.alloc_var("float32", T.simd.load(x[at]) + T.simd.load(y[at]))
        if chain:
            for _ in T.serial(chain):
                total += 1.0
        T.simd.store(z[at], total)

    @T.macro
    def body(x, y, z):
        for at in T.serial(0, count // unroll, LANES):
            one_register(x, y, z, at)
            if unroll == 2:
                one_register(x, y, z, at + count // 2)

    return _repeated(addresses, count, iterations, body)


def indexed(iterations: int, count: int = 256) -> T.PrimFunc:
    """Adds 1 to the elements that the first tensor names. The published loop stores in place, which could race."""

    @T.macro
    def body(indices, data, results):
        for at in T.serial(0, count, LANES):
            chosen = T.simd.load(indices[at])
            T.simd.scatter(results, chosen, T.simd.gather(data, chosen) + 1.0)

    return _repeated((0x0, 0x400, 0x800), count, iterations, body, first="uint32")


def move(
    iterations: int, steps: tuple[int, int], block_strides: tuple[int, int] = (1, 1), count: int = 512
) -> T.PrimFunc:
    """Adds 1 to each register. `steps` and `block_strides` are those of the load and the store."""

    @T.macro
    def body(x, y):
        for i in T.serial(count // LANES):
            value = T.simd.load(x[i * steps[0]], block_stride=block_strides[0])
            T.simd.store(y[i * steps[1]], value + 1.0, block_stride=block_strides[1])

    return _repeated((0x0, 0x4100), count, iterations, body)
