"""The vendor's thread kernels for the 950PR. A factory's `inputs` gives the tensors that steer its threads."""

import math

import numpy as np

import tilelang.language as T

WARP = 32


def empty(blocks: int) -> T.PrimFunc:
    @T.prim_func
    def main():
        with T.Kernel(blocks, threads=2048, launch_bounds=2048):
            pass

    return main


def copy_records(size: int, align: int, total: int = 512 << 20) -> T.PrimFunc:
    """One block copies records of `size` bytes in a grid-stride loop."""
    count = total // size

    @T.prim_func
    def main(X: T.Tensor((count, size), "uint8"), Y: T.Tensor((count, size), "uint8")):
        with T.Kernel(1, threads=2048):
            for i in T.serial(T.get_thread_binding(), count, 2048):
                for byte in T.vectorized(size, align=align):
                    Y[i, byte] = X[i, byte]

    return main


def atomic_add(
    blocks: int, threads: int, targets: int = 1, space: str = "gm", dtype: str = "int32", keeps: bool = False
) -> T.PrimFunc:
    """Each thread adds 1. With `space="both"`, a block counts in UB and then adds its total to GM."""

    @T.prim_func
    def main(Counts: T.Tensor((targets,), dtype), Old: T.Tensor((blocks * threads,), dtype)):
        with T.Kernel(blocks, threads=threads) as block:
            thread = T.get_thread_binding()
            own = T.alloc_shared((targets,), dtype)
            if space == "both":
                if thread == 0:
                    own[0] = 0
                T.sync_threads()
            counter = Counts if space == "gm" else own
            old = T.atomic_add(counter[(block * threads + thread) % targets], 1, return_prev=True)
            if keeps:
                Old[block * threads + thread] = old
            if space == "both":
                T.sync_threads()
                if thread == 0:
                    T.atomic_add(Counts[0], own[0])

    return main


def add_halves(width: int, size: int = 1 << 24) -> T.PrimFunc:
    @T.prim_func
    def main(X: T.Tensor((size,), "float16"), Y: T.Tensor((size,), "float16"), Z: T.Tensor((size,), "float16")):
        with T.Kernel(64, threads=1024) as block:
            for i in T.serial(block * 1024 + T.get_thread_binding(), size // width, 64 * 1024):
                for part in T.vectorized(width):
                    Z[i * width + part] = X[i * width + part] + Y[i * width + part]

    return main


def table_sine(hinted: bool, size: int = 65536, entries: int = 8192) -> T.PrimFunc:
    """The table covers [0, pi), and is just the size of the data cache."""

    @T.prim_func
    def main(X: T.Tensor((size,), "float32"), Table: T.Tensor((entries,), "float32"), Y: T.Tensor((size,), "float32")):
        with T.Kernel(1, threads=1024, dynamic_shared_bytes=216 << 10):
            for i in T.serial(T.get_thread_binding(), size, 1024):
                x = T.ldcg(X[i]) if hinted else X[i]
                turns = T.floor(x / math.pi)
                position = (x - turns * math.pi) / math.pi * entries
                below = T.clamp(T.int32(position), 0, entries - 1)
                low, high = Table[below], Table[T.min(below + 1, entries - 1)]
                value = low + (position - T.float32(below)) * (high - low)
                y = T.if_then_else(T.int32(turns) % 2 == 0, value, -value)
                if hinted:
                    T.stcg(Y[i], y)
                else:
                    Y[i] = y

    return main


table_sine.inputs = lambda hinted, size=65536, entries=8192: {"X": np.float32(2 * np.pi / entries * np.arange(size))}


def sine_and_cosine(bounds: int, blocks: int = 48) -> T.PrimFunc:
    vector = T.Tensor((blocks * 512 * 16,), "float32")

    @T.prim_func
    def main(X: vector, Sine: vector, Cosine: vector):
        with T.Kernel(blocks, threads=512, launch_bounds=bounds) as block:
            for step in T.serial(16):
                i = (block * 16 + step) * 512 + T.get_thread_binding()
                x = X[i]
                Sine[i] = T.sin(x)
                Cosine[i] = T.cos(x)

    return main


def sparse_product(by_warp: bool, rows: int = 8192, columns: int = 1024) -> T.PrimFunc:
    """A matrix in compressed rows times a vector, with a thread or a warp for each row."""
    nonzeros = len(_sparse_matrix(by_warp, rows, columns)["Columns"])

    @T.prim_func
    def main(
        Starts: T.Tensor((rows + 1,), "int32"),
        Columns: T.Tensor((nonzeros,), "int32"),
        Values: T.Tensor((nonzeros,), "float32"),
        X: T.Tensor((columns,), "float32"),
        Y: T.Tensor((rows,), "float32"),
    ):
        with T.Kernel(8, threads=1024) as block:
            thread, lanes = block * 1024 + T.get_thread_binding(), WARP if by_warp else 1
            for row in T.serial(thread // lanes, rows, 8 * 1024 // lanes):
                total = T.alloc_var("float32")
                for j in T.serial(Starts[row] + thread % lanes, Starts[row + 1], lanes):
                    total += Values[j] * X[Columns[j]]
                if by_warp:
                    total = T.warp_reduce_sum(total)
                if thread % lanes == 0:
                    Y[row] = total

    return main


def _sparse_matrix(by_warp: bool, rows: int = 8192, columns: int = 1024) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, *rng.integers(1, 65, rows)], dtype=np.int32)
    return {"Starts": starts, "Columns": rng.integers(0, columns, starts[-1], np.int32)}


sparse_product.inputs = _sparse_matrix


def read_banks(stride: int, iterations: int = 100) -> T.PrimFunc:
    @T.prim_func
    def main(X: T.Tensor((4096,), "float32"), Y: T.Tensor((WARP,), "float32")):
        with T.Kernel(1, threads=WARP):
            lane, total = T.get_thread_binding(), T.alloc_var("float32")
            tile = T.alloc_shared((4096,), "float32")
            T.copy(X, tile)
            T.sync_threads()
            for _ in T.unroll(iterations):
                total += tile[lane * stride]
            Y[lane] = total

    return main
