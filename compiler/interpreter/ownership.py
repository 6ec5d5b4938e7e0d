"""Where buffers live and which cores run what, in a launch that does not say so yet."""

from compiler.analysis.taint import tainted_by
from compiler.interpreter.core import CoreState
from compiler.ir.nodes import Buffer, Instr, Launch, Node, Op, Parallel, Stmt, Unplaced
from compiler.ir.traverse import buffers_in, find, operands_of, statements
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


def vector_variables(core: CoreState, launch: Launch) -> set[Node]:
    """What only the vector cores know: their index, and whatever follows from it or from UB.

    `combine` gives a store to GM to the cube core, unless it needs one of these.
    """
    in_ub = [buffer for buffer in buffers_in(launch) if core.memory_of(buffer) is Memory.UB]
    return tainted_by(launch.body, [launch.sub_block, *in_ub])
