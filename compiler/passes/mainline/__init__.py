"""Turn a launch in mainline TileLang into one for the cube core and a single vector core, with every buffer placed.

Pure bindings are inlined. Operands of products go to L1, accumulators to L0C and all else to UB. A buffer that is
used both ways gets a twin, and copies between the two in text order:

    clear(c)                        for k: gemm(a, b, c_l0c, init=k == 0)
    for k: gemm(a, b, c)      ->    copy(c_l0c, c)
    c = exp(c)                      c = exp(c)

Afterwards every copy takes a path that the chip has. Program order holds through GM too, since a tensor that is
written, and that both kinds of core would touch, is left to the vector core alone.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from compiler.analysis.ranges import inside, kernel_ranges
from compiler.analysis.taint import reads_any, tainted_by
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges
from compiler.ir.nodes import Block, Buffer, Kernel, Launch, Load, Op, Parallel, Scope, Stmt, Store, Unplaced
from compiler.ir.traverse import buffers_in, find, map_blocks, map_launches, operands_of, statements, update_buffers
from compiler.options import Context
from compiler.passes.mainline.accumulators import place_accumulators
from compiler.passes.mainline.operands import place_operands
from compiler.passes.mainline.staging import forward_results, guard_low_edges, stage_copies
from compiler.passes.mainline.tiles import writes
from isa_spec.machine import Core, Memory


def run(kernel: Kernel, context: Context) -> Kernel:
    ranges = kernel_ranges(kernel)
    return map_launches(
        kernel, lambda launch: _place(launch, inside(launch, ranges), context) if launch.mainline else launch
    )


def _place(launch: Launch, ranges: Ranges, context: Context) -> Launch:
    source = guard_low_edges(forward_results(launch.body), ranges, context.names)
    vector_tensors: set[Buffer] = set()
    while True:
        body = place_operands(source, vector_tensors, context.names)
        body = place_accumulators(body, vector_tensors, ranges, context.names)
        if not (contested := _contested(body) - vector_tensors):
            break
        vector_tensors |= contested
    body = update_buffers(body, lambda b: replace(b, memory=Memory.UB) if isinstance(b.memory, Unplaced) else b)
    body = stage_copies(body, ranges, context.names)
    _check_cube_scalars(body)
    launch = replace(launch, body=tuple(_stores_on_vector_core(body)), mainline=False, whole_tiles=True)
    return replace(launch, auto_sync=True, combine=True, cross_sync=False, reuse_memory=True)


def _is_cube_work(stmt: Stmt) -> bool:
    owners = {view.buffer.memory for view, _ in stmt.operation.uses(stmt)} if isinstance(stmt, Op) else set()
    return not owners.isdisjoint((Memory.L1, Memory.L0C)) and owners <= {Memory.GM, Memory.L1, Memory.L0C}


def _written_tensors(body: Block) -> set[Buffer]:
    tensors = {buffer.storage for buffer in buffers_in(body) if buffer.memory is Memory.GM}
    return {tensor for tensor in tensors if any(writes(stmt, tensor) for stmt in body)}


def _contested(body: Block) -> set[Buffer]:
    """The tensors that are written, and that both kinds of core touch."""
    on_cube: dict[Buffer, set[bool]] = defaultdict(set)
    for stmt in statements(body):
        for buffer in buffers_in(operands_of(stmt)):
            on_cube[buffer.storage].add(_is_cube_work(stmt))
    return {tensor for tensor in _written_tensors(body) if len(on_cube[tensor]) > 1}


def _check_cube_scalars(body: Block) -> None:
    """The cube core works out its own addresses and branches, and nothing orders its loads of single elements."""
    written = _written_tensors(body)
    loaded = [load.buffer for load in find(body, Load) if load.buffer.storage in written]
    tainted = tainted_by(body, loaded)
    for stmt in statements(body) if loaded else ():
        if reads_any(stmt, tainted) and any(map(_is_cube_work, statements([stmt]))):
            names = ", ".join(sorted({buffer.name for buffer in loaded}))
            raise CompileError(
                f"matrix work here depends on an element of {names}, which this kernel also writes",
                stmt.loc,
                "write it in an earlier T.Kernel",
            )


def _stores_on_vector_core(block: Block) -> Iterator[Stmt]:
    """Left to themselves, stores of single GM elements would go to the cube core."""
    for stmt in block:
        if isinstance(stmt, Store) and stmt.buffer.memory is Memory.GM:
            yield Scope(Core.VECTOR, (stmt,), loc=stmt.loc)
        else:
            yield stmt if isinstance(stmt, Parallel) else map_blocks(stmt, _stores_on_vector_core)
