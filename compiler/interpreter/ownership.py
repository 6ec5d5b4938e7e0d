"""Where buffers live and which cores run what, in a launch that does not say so yet."""

from compiler.analysis.taint import reads_any, tainted_by
from compiler.interpreter.core import CoreState
from compiler.ir.nodes import Buffer, Instr, Launch, Op, Parallel, Stmt, Unplaced
from compiler.ir.traverse import buffers_in, find, operands_of, statements, uses
from compiler.operations.copy import COPY
from compiler.operations.matrix import GEMM, MMA
from isa_spec.machine import Core, Memory

_OPERAND_MEMORIES = {"a": Memory.L0A, "b": Memory.L0B, "c": Memory.L0C}


def placement_of(launch: Launch) -> dict[Buffer, Memory]:
    """The memory of each unplaced buffer that is not in UB."""
    if launch.mainline:
        return {}  # there every buffer is just a tile
    placement = {buffer.storage: Memory.L0C for buffer in buffers_in(launch) if buffer.memory is Unplaced.FRAGMENT}
    operations = find(launch, Op)
    for op in operations:
        if op.operation in (GEMM, MMA):
            for name, memory in _OPERAND_MEMORIES.items():
                storage = op[name].buffer.storage
                if isinstance(storage.memory, Unplaced):
                    placement[storage] = memory if storage.memory is Unplaced.FRAGMENT else Memory.L1
    for op in operations:
        if op.operation is COPY:
            dst = op["dst"].buffer.storage
            if placement.get(dst, dst.memory) in (Memory.L0A, Memory.L0B):
                placement[op["src"].buffer.storage] = Memory.L1
    return placement


def owners_of(core: CoreState, stmt: Stmt) -> set[Core]:
    """The kinds of core whose memories or units a statement needs. Of a loop or branch, only the heading counts."""
    buffers = buffers_in(stmt if isinstance(stmt, Parallel) else operands_of(stmt))
    owners = {core.memory_of(buffer).core for buffer in buffers}
    if isinstance(stmt, Op):
        owners.add(stmt.operation.core)
    if isinstance(stmt, Instr) and len(stmt.opcode.cores) == 1:
        owners.update(stmt.opcode.cores)
    return {owner for owner in owners if owner}


def side_before(core: CoreState, launch: Launch, flag: Stmt) -> Core:
    """The kind of core whose operation last precedes a flag in the text. `combine` gives it the flag too."""
    side = Core.VECTOR
    for stmt in statements(launch.body):
        if stmt is flag:
            break
        if owners := owners_of(core, stmt):
            side = Core.VECTOR if Core.VECTOR in owners else Core.CUBE
    return side


def is_vector_store(core: CoreState, launch: Launch, store: Stmt) -> bool:
    """`combine` gives a store to GM to the cube core, unless it needs what only the vector cores know.

    That is their index and whatever follows from it or from UB, in the store or in the control flow around it.
    """
    in_ub = [buffer for buffer in buffers_in(launch) if core.memory_of(buffer) is Memory.UB]
    known = tainted_by(launch.body, [launch.sub_block, *in_ub])
    deciding = (stmt for stmt in statements(launch.body) if reads_any(stmt, known))
    return uses(store, known) or any(inner is store for inner in statements(deciding))
