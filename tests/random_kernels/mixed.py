"""Cube and vector stages that feed each other, through workspaces or by direct copies."""

from contextlib import contextmanager, nullcontext

from tests.random_kernels.cube import Product
from tests.random_kernels.text import HOISTED, depth_of
from tests.random_kernels.tiles import Tiles
from tests.random_kernels.vector import make_small, statements
from tests.random_kernels.writer import Index, launch, span, subscript


class _Chain:
    def __init__(self, w, block, explicit_vid):
        self.w, self.block, self.explicit_vid = w, block, explicit_vid
        self.dtype = w.pick("float16", "float16", "bfloat16", "float32")
        self.direct = not explicit_vid and w.chance(0.6)
        self.rows, self.cols = w.pick(2, 6, 16, 16, 32, 34), w.pick(8, 16, 20, 32, 64)
        self.own_rows = self.rows // 2 if explicit_vid else self.rows
        core = Index("(cid * 2 + vid)", 2 * block.most + 1) if explicit_vid else block
        self.tiles = Tiles(w, core, (self.own_rows, self.cols))
        self.tiles.dtypes, self.tiles.pins, self.tiles.adds_sync = ["float32"], False, False
        self.cube_first = False

    @contextmanager
    def _on_cube(self):
        """With `cube_first` these statements are compiled ahead of the vector cores', even those that feed them."""
        lines, start, depth = self.w.lines, len(self.w.lines), self.w.depth
        yield
        if self.cube_first:
            lines[start:] = [line + HOISTED * (depth_of(line) == depth) for line in lines[start:]]

    def _workspace(self, dtype):
        """A block's matrix in a new workspace, and a vector core's rows of it."""
        tensor = self.w.tensor("workspace", dtype, [self.block.most + 1, self.rows, self.cols])
        own = span(f"vid * {self.own_rows}", self.own_rows) if self.explicit_vid else ":"
        return subscript(tensor, "cid", ":", ":"), subscript(tensor, "cid", own, ":")

    def to_vector(self, product):
        with self._on_cube():
            tile = self.tiles.declare("float32", self.tiles.shape)
            whole, own = (tile, None) if self.direct else self._workspace("float32")
            self.w.line(f"T.copy({product.c}, {whole})")
        if own:
            self.w.line(f"T.copy({own}, {tile})")
        self.tiles.live.append(tile)
        return tile

    def to_cube(self, tile, product):
        make_small(self.tiles, tile)
        narrow = self.tiles.declare(self.dtype, tile.shape)
        self.w.line(f"T.copy({tile}, {narrow})")
        with self._on_cube():
            operand = product.allocate("L1", self.dtype, [self.rows, self.cols])
        whole, own = (None, operand) if self.direct else self._workspace(self.dtype)
        if self.w.chance(0.2):
            with self.w.block(f"for {(row := self.w.name('row'))} in T.serial({self.own_rows})"):
                first = f"vid * {self.own_rows} + " * self.explicit_vid
                place = subscript(operand, row, ":") if self.direct else whole.replace(":", first + row, 1)
                self.w.line(f"T.copy({narrow}[{row}, :], {place})")
        else:
            self.w.line(f"T.copy({narrow}, {own})")
        if whole:
            with self._on_cube():
                self.w.line(f"T.copy({whole}, {operand})")
        return operand

    def stages(self, total):
        """Alternate between the cores. What the vector cores get is added to `total`, if there is one."""
        w, tiles = self.w, self.tiles
        self.cube_first = w.lines[-1].endswith(":") and w.chance(0.3)  # only where nothing precedes these stages
        with tiles.lifetime():
            tile = tiles.new("float32", tiles.shape) if w.chance(0.35) else None
            for last in (False, True)[w.chance(0.6) :]:
                with self._on_cube():
                    product = Product(w, self.dtype, self.rows, self.cols)
                operand = tile and self.to_cube(tile, product)
                with self._on_cube():
                    product.multiply(product.operands(operand, self.cols), True) if operand else product.compute()
                    if ends_here := last and operand and w.chance(0.5):
                        product.store(self.block)
                if ends_here:
                    return
                tile = self.to_vector(product)
                if total:
                    w.line(f"T.tile.add({total}, {total}, {tile})")
                self._vector_work(tile)

    def _vector_work(self, tile):
        if self.w.chance(0.4):
            if self.direct:  # unread, it could be overwritten whole, and then a card departs from text order
                self.w.line(f"T.tile.add({tile}, {tile}, 1)")
            shared = self.w.indices
            statements(self.w, self.tiles, 1, depth=1)
            self.w.indices = shared  # the cube core cannot see an index that was read from UB
        else:
            self.w.line(f"T.tile.add({tile}, {tile}, {self.w.run_time_index(3)})")


def mixed_kernel(w):
    w.keys |= {"auto_sync", "auto_cv_combine", "auto_cross_core_sync", "memory_planning"}
    block, threads = Index("cid", w.pick(0, 1)), w.pick(None, None, 1, 2)
    with launch(w, block.most + 1, threads):
        w.indices = [index for index in w.indices if index.text != "vid"]  # the cores must agree on control flow
        chain = _Chain(w, block, explicit_vid=not threads)
        with chain.tiles.lifetime():
            total = chain.tiles.new("float32", chain.tiles.shape) if w.chance(0.6) else None
            with w.loop(pipelined=0) if w.chance(0.2) else nullcontext():
                for _ in range(w.pick(1, 1, 1, 2)):
                    with w.loop(pipelined=0.7) if w.chance(0.8) else nullcontext():
                        with w.block(f"if {w.condition()}") if w.chance(0.15) else nullcontext():
                            chain.stages(total)
