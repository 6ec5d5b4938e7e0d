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
from compiler.ir.nodes import Buffer, Fused, Kernel, Launch, Op, Parallel, Stmt
from compiler.ir.traverse import statements
from compiler.operations.matrix import GEMM
from compiler.operations.reduce import REDUCE
from compiler.options import Context
from compiler.passes.tile.elementwise import tile_loop
from compiler.passes.tile.grid import Tiler
from compiler.passes.tile.matmul import tile_gemm
from compiler.passes.tile.reduction import tile_reduction


def run(kernel: Kernel, context: Context) -> Kernel:
    if all(isinstance(stmt, Launch) for stmt in kernel.body):
        return kernel
    ranges = kernel_ranges(kernel)
    graph = Dependences(kernel.body, ranges).graph
    results = {param for param in kernel.params if isinstance(param, Buffer)}
    launches = (
        _tile(stmt, Tiler(context, ranges, results | _read_later(graph, position), stmt.loc))
        for position, stmt in enumerate(kernel.body)
    )
    return replace(kernel, body=tuple(launches))


def _read_later(graph: nx.MultiDiGraph, position: int) -> set[Buffer]:
    edges = (data["dependence"] for later in graph[position].values() for data in later.values())
    return {edge.source.buffer for edge in edges if edge.hazard is Hazard.RAW}


def _tile(stmt: Stmt, tiler: Tiler) -> Launch:
    match stmt:
        case Launch():
            return stmt
        case Parallel():
            return tile_loop(stmt, tiler)
        case Fused(body=(Op() as gemm, Parallel() as epilogue)):
            return tile_gemm(gemm, epilogue, tiler)
        case Op() if stmt.operation is GEMM:
            return tile_gemm(stmt, None, tiler)
        case Op() if stmt.operation is REDUCE:
            return tile_reduction(stmt, tiler)
    for inner in statements((stmt,)):
        if isinstance(inner, Launch | Op):
            message = (
                "this cannot run under a run-time condition outside T.Kernel"
                if inner is not stmt
                else "this needs a T.Kernel"
            )
            raise CompileError(message, inner.loc)
    return tiler.on_one_core(stmt)
