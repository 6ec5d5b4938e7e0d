"""Turn each whole-tensor statement into a launch: tiles that fit the memories, dealt out over all the cores.

    for i, j in parallel(1000, 1000):        launch 48 blocks:
        C[i, j] = A[i, j] + 1          ->        for tile in range(4) stages=2:
                                                     copy(A[...], a)
                                                     for i in parallel(n): c[i] = a[i] + 1
                                                     copy(c, C[...])

The dependence graph says which tensors a statement needs from earlier ones and which later ones need from it; only
those move. The last tile on each axis is masked. The result is a tile kernel with every automatic pass on.
Disabled, it uses small tiles on one core.
"""

from dataclasses import replace

import networkx as nx

from compiler.analysis.dependence import Dependences, Hazard
from compiler.analysis.ranges import kernel_ranges
from compiler.errors import CompileError
from compiler.ir.arithmetic import product
from compiler.ir.build import constant
from compiler.ir.nodes import Buffer, Fused, Kernel, Launch, Op, Parallel, Stmt
from compiler.ir.traverse import statements
from compiler.operations.matrix import GEMM
from compiler.operations.reduce import REDUCE
from compiler.options import Context
from compiler.passes.tile.elementwise import tile_loop
from compiler.passes.tile.grid import Tiler
from compiler.passes.tile.matmul import tile_gemm
from compiler.passes.vector_tiles.launches import tile_vector_work
from compiler.passes.vector_tiles.plan import Surroundings
from compiler.passes.vector_tiles.space import Irregular


def run(kernel: Kernel, context: Context) -> Kernel:
    if all(isinstance(stmt, Launch) for stmt in kernel.body):
        return kernel
    ranges = kernel_ranges(kernel)
    dependences = Dependences(kernel.body, ranges)
    results = {param for param in kernel.params if isinstance(param, Buffer)}
    launches: list[Launch] = []
    for position, stmt in enumerate(kernel.body):
        needed = results | _read_later(dependences.graph, position)
        around = _surroundings(dependences, position, needed, context)
        launches += _tile(stmt, Tiler(context, ranges, needed, stmt.loc), around)
    return replace(kernel, body=tuple(launches))


def _surroundings(dependences: Dependences, position: int, needed: set[Buffer], context: Context) -> Surroundings:
    own, later = dependences.accesses[position], dependences.accesses[position + 1 :]
    l2_bytes = context.platform.l2_bytes

    def size(tensors: set[Buffer]) -> int:
        counts = ((constant(product(tensor.shape)), tensor.dtype) for tensor in tensors)
        return sum(l2_bytes if count is None else dtype.bytes_for(count) for count, dtype in counts)

    written = {access.buffer for access in own if access.writes}
    read = {access.buffer for access in own} - written
    wanted = {access.buffer for accesses in later for access in accesses}
    crowded = context.enabled("layout") and size(read | wanted | (written & needed)) > l2_bytes // 2
    return Surroundings(needed, read - wanted if crowded else (), size(read), size(written & needed))


def _read_later(graph: nx.MultiDiGraph, position: int) -> set[Buffer]:
    edges = (data["dependence"] for later in graph[position].values() for data in later.values())
    return {edge.source.buffer for edge in edges if edge.hazard is Hazard.RAW}


def _tile(stmt: Stmt, tiler: Tiler, around: Surroundings) -> list[Launch]:
    context = tiler.context
    match stmt:
        case Launch():
            return [stmt]
        case Parallel():
            try:
                if context.options.opt_level > 0:
                    return tile_vector_work([stmt], around, tiler.ranges, context)
            except Irregular as reason:
                context.explain("tile", f"choose tiles and layout by cost: {reason}", stmt.loc, taken=False)
            return [tile_loop(stmt, tiler)]
        case Fused(body=(Op() as gemm, Parallel() as epilogue)) if gemm.operation is GEMM:
            return [tile_gemm(gemm, epilogue, tiler)]
        case Fused():
            return tile_vector_work(stmt.body, around, tiler.ranges, context)
        case Op() if stmt.operation is GEMM:
            return [tile_gemm(stmt, None, tiler)]
        case Op() if stmt.operation is REDUCE:
            try:
                return tile_vector_work([stmt], around, tiler.ranges, context)
            except Irregular as reason:
                raise CompileError(f"this reduction cannot be tiled: {reason}", stmt.loc) from None
    for inner in statements((stmt,)):
        if isinstance(inner, Launch | Op):
            message = (
                "this cannot run under a run-time condition outside T.Kernel"
                if inner is not stmt
                else "this needs a T.Kernel"
            )
            raise CompileError(message, inner.loc)
    return [tiler.on_one_core(stmt)]
