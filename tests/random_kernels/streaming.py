"""Naive tile kernels that stream tensors of one shape through UB. In place, a trip may read what another wrote."""

from tests.random_kernels.writer import launch, subscript


def streaming_kernel(w):
    dtype, trips = w.pick("float16", "float32"), w.pick(2, 3, 5, 8)
    rows, cols, by_hand = w.pick(1, 4, 16), w.pick(16, 77, 256, 1024), w.chance(0.7)
    w.keys |= set() if by_hand else {"auto_sync"}
    with launch(w, w.pick(1, 2, 3)) as core, w.block('with T.Scope("V")'):
        x, y, out = (w.tensor(stem, dtype, [core.most + 1, trips, rows, cols]) for stem in ("x", "x", "out"))

        def step(text):
            w.line(text)
            if by_hand:
                w.line("T.barrier_all()")

        def tile_of(tensor):
            trip = w.pick("k", "k", f"(k + 1) % {trips}", "T.max(k - 1, 0)", f"{trips - 1} - k")
            return subscript(tensor, core, trip, ":", ":")

        for name in "ab":
            w.line(f'{name} = T.alloc_ub(({rows}, {cols}), "{dtype}")')
        for _ in range(w.pick(1, 1, 2)):
            with w.block(f"for k in T.serial({trips})"):
                step(f"T.copy({tile_of(x)}, a)")
                step(f"T.copy({tile_of(w.pick(x, y))}, b)")
                for _ in range(w.pick(1, 2)):
                    step(f"T.tile.{w.pick('add', 'sub', 'max')}(a, a, b)")
                step(f"T.copy(a, {tile_of(out)})")
