"""Short instruction sequences on one vector core. Each loads its data, and runs between two full barriers."""

from typing import Any

import tilelang.language as T

LANES, BLOCK_LANES = 64, 8
"""The float32 elements of a repeat and of a block."""
MOST_REPEATS = 255


def banked_add(
    addresses: tuple[int, int, int], iterations: int, broadcast_step: int | None = None, repeats: int = 64
) -> T.PrimFunc:
    """One float32 add, again and again. `addresses` pins the two sources and the destination.

    With `broadcast_step`, each repeat reads one block of the first source, that many blocks after the last.
    """
    shape = (repeats, LANES)
    x_shape = (repeats, broadcast_step * BLOCK_LANES) if broadcast_step else shape

    @T.prim_func
    def main(X: T.Tensor(x_shape, "float32"), Y: T.Tensor(shape, "float32"), Z: T.Tensor(shape, "float32")):
        with T.Kernel(1, threads=1, is_npu=True) as _:
            x = T.alloc_ub(x_shape, "float32")
            y = T.alloc_ub(shape, "float32")
            z = y if addresses[2] == addresses[1] else T.alloc_ub(shape, "float32")
            T.annotate_address({x: addresses[0], y: addresses[1], z: addresses[2]})
            with T.Scope("V"):
                T.copy(X, x)
                T.copy(Y, y)
                T.barrier_all()
                for _ in T.serial(iterations):
                    if broadcast_step:
                        T.asm(
                            "vadd.f32 z, x, y, repeat=n, a_blk=0, a_rep=step",
                            x=x,
                            y=y,
                            z=z,
                            n=repeats,
                            step=broadcast_step,
                        )
                    else:
                        T.tile.add(z, x, y)
                T.barrier_all()
                T.copy(z, Z)

    return main


def _halve(x: Any, count: int) -> tuple[list[Any], int]:
    """Adds the upper part to the lower, in place, until one repeat is left. Returns its steps and how many sums."""
    steps = []
    while count > LANES:
        lower = T.ceildiv(count, 2 * BLOCK_LANES) * BLOCK_LANES
        steps.append(T.tile.add(x[: count - lower], x[: count - lower], x[lower:count]))
        count = lower
    return steps, count


def _sum_each(unit: str, dst: Any, src: Any, count: int) -> tuple[list[Any], int]:
    """One level of a reduction: the sum of each "block" or each "repeat". Returns its steps and how many sums."""
    reduce_lanes = BLOCK_LANES if unit == "block" else LANES
    steps, done = [], 0
    while done < count:
        lanes = min(count - done, LANES)
        repeats = min((count - done) // lanes, MOST_REPEATS // BLOCK_LANES * BLOCK_LANES)
        sums, values = dst[done // reduce_lanes :], src[done:]
        if unit == "block":
            steps.append(T.tile.block_reduce_sum(sums, values, repeats, lanes, 1, 1, BLOCK_LANES))
        else:
            steps.append(T.tile.wholereducesum(sums, values, lanes, repeats, 1, 1, BLOCK_LANES))
        done += repeats * lanes
    return steps, T.ceildiv(count, reduce_lanes)


def total(count: int, levels: tuple[str, ...], iterations: int) -> T.PrimFunc:
    """The sum of `count` elements. Each of `levels` is "halve", or a sum of each "block" or "repeat"."""

    def sum_by_levels(x, partials):
        program, left = [], count
        for level, partial in zip(levels, partials, strict=True):
            steps, left = _halve(x, left) if level == "halve" else _sum_each(level, partial, x, left)
            program += steps
            x = x if level == "halve" else partial
        return program

    def partial_sums():
        return [T.alloc_ub((T.ceildiv(count, LANES * BLOCK_LANES) * LANES,), "float32") for _ in levels]

    @T.prim_func
    def main(X: T.Tensor((count,), "float32"), Y: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=1, is_npu=True) as _:
            x = T.alloc_ub((count,), "float32")
            partials = partial_sums()
            with T.Scope("V"):
                T.copy(X, x)
                T.barrier_all()
                for _ in T.serial(iterations):
                    sum_by_levels(x, partials)
                    T.pipe_barrier("v")
                T.barrier_all()
                T.copy(partials[-1][:1], Y)

    return main


def softmax(rows: int = 128, cols: int = 128) -> T.PrimFunc:
    """Seven operations on UB for each row."""

    @T.prim_func
    def main(X: T.Tensor((rows, cols), "float32"), Y: T.Tensor((rows, cols), "float32")):
        with T.Kernel(1, threads=1, is_npu=True) as _:
            x = T.alloc_ub((rows, cols), "float32")
            y = T.alloc_ub((rows, cols), "float32")
            spread = T.alloc_ub((cols,), "float32")
            reduced = T.alloc_ub((1,), "float32")
            with T.Scope("V"):
                T.copy(X, x)
                T.barrier_all()
                for row in T.serial(rows):
                    T.reduce_max(x[row, :], reduced)
                    T.tile.fill(spread, reduced)
                    T.tile.sub(y[row, :], x[row, :], spread)
                    T.tile.exp(y[row, :], y[row, :])
                    T.reduce_sum(y[row, :], reduced)
                    T.tile.fill(spread, reduced)
                    T.tile.div(y[row, :], y[row, :], spread)
                T.barrier_all()
                T.copy(y, Y)

    return main
