"""Give every `alloc_shared` and `alloc_fragment` buffer a memory, and check that the chip has each path used.

    a = alloc_shared(...); gemm(a, b, c)   ->   a is in L1

A shared buffer is in L1 if it is multiplied or copied to L0, and in UB otherwise. A fragment is in L0A, L0B
or L0C by its place in a multiply, and in L0C otherwise.
"""

from dataclasses import replace

from compiler.errors import CompileError
from compiler.ir.nodes import Buffer, Instr, Kernel, Lanes, Load, Map, Op, Parallel, Stmt, Store, Unplaced
from compiler.ir.traverse import buffers_in, operands_of, statements, update_buffers, walk
from compiler.operations.copy import COPY
from compiler.operations.matrix import GEMM, MMA
from compiler.options import Context
from isa_spec.instructions import OPCODES
from isa_spec.instructions.cube import accumulator_of
from isa_spec.machine import Memory
from isa_spec.spelling import spell_mnemonic

GM, UB, L1, L0A, L0B, L0C = Memory.GM, Memory.UB, Memory.L1, Memory.L0A, Memory.L0B, Memory.L0C
_OPERAND_MEMORIES = {GEMM: {"a": L1, "b": L1, "c": L0C}, MMA: {"a": L0A, "b": L0B, "c": L0C}}
_PATHS = {(GM, UB), (UB, GM), (UB, UB), (GM, L1), (L1, L0A), (L1, L0B), (L0C, GM), (L0C, UB), (UB, L1)}


def run(kernel: Kernel, context: Context) -> Kernel:
    ops = [stmt for stmt in statements(kernel.body) if isinstance(stmt, Op)]
    placed: dict[str, Memory] = {}

    def memory_of(buffer: Buffer) -> Memory:
        own = buffer.storage.memory
        default = own if isinstance(own, Memory) else UB if own is Unplaced.SHARED else L0C
        return placed.get(buffer.storage.name, default)

    for op in ops:
        for name, memory in _OPERAND_MEMORIES.get(op.operation, {}).items():
            storage = op[name].buffer.storage
            if storage.memory is Unplaced.FRAGMENT:
                placed[storage.name] = _OPERAND_MEMORIES[MMA][name]
            elif storage.memory is Unplaced.SHARED and memory is not L0C:
                placed[storage.name] = L1
    for op in ops:
        if op.operation is COPY and op["src"].buffer.storage.memory is Unplaced.SHARED:
            if memory_of(op["dst"].buffer) in (L0A, L0B):
                placed[op["src"].buffer.storage.name] = L1
    kernel = update_buffers(kernel, lambda buffer: replace(buffer, memory=memory_of(buffer)))
    in_parallel = {
        id(s) for loop in statements(kernel.body) if isinstance(loop, Parallel) for s in statements(loop.body)
    }
    for stmt in statements(kernel.body):
        if isinstance(stmt, Op) and stmt.operation is COPY:
            check_copy(stmt, context)
        elif isinstance(stmt, Op) and stmt.operation in _OPERAND_MEMORIES:
            _check_multiply(stmt, context)
        elif isinstance(stmt, Instr) and not stmt.opcode.supports(context.platform.arch, *stmt.form):
            message = f"{context.platform.name} has no {spell_mnemonic(stmt.opcode, stmt.form)}"
            raise CompileError(message, stmt.loc, f"`tilelang isa {stmt.opcode.mnemonic}` lists its forms")
        if id(stmt) not in in_parallel:  # vectorisation turns their bare assignments into copies
            check_elements(stmt)
    return kernel


def describe(buffer: Buffer) -> str:
    return f"{buffer.name} ({buffer.dtype.long_name} in {buffer.memory.upper()})"


def check_copy(op: Op, context: Context) -> None:
    src, dst = op["src"].buffer, op["dst"].buffer
    if (src.memory, dst.memory) not in _PATHS:
        onward = " or ".join(sorted(to.upper() for start, to in _PATHS if start is src.memory)) or "nowhere"
        message = f"cannot copy {describe(src)} to {describe(dst)}: the chip has no such path"
        raise CompileError(message, op.loc, f"{src.memory.upper()} can be copied to {onward}")
    if src.memory is L0C:
        if not OPCODES["fixpipe"].supports(context.platform.arch, src.dtype, dst.dtype):
            hint = "float32 leaves L0C as float32, float16 or bfloat16, and int32 as int32"
            raise CompileError(f"cannot convert {describe(src)} to {describe(dst)}", op.loc, hint)
    elif src.dtype is not dst.dtype and (src.memory, dst.memory) != (UB, UB):
        message = f"cannot copy {describe(src)} to {describe(dst)}: this path does not convert dtypes"
        raise CompileError(message, op.loc, "give both one dtype, or convert within UB with T.tile.cast")


def _check_multiply(op: Op, context: Context) -> None:
    for name, memory in _OPERAND_MEMORIES[op.operation].items():
        if op[name].buffer.memory is not memory:
            message = f"operand {name.upper()} of this multiply must be in {memory.upper()}"
            raise CompileError(f"{message}, but it is {describe(op[name].buffer)}", op.loc)
    check_multiply_types(op, context)
    a, c = op["a"].buffer, op["c"].buffer
    if c.dtype is not accumulator_of(a.dtype):
        message = f"{a.dtype.long_name} products accumulate in {accumulator_of(a.dtype).long_name}"
        raise CompileError(f"{message}, but the accumulator is {describe(c)}", op.loc)


def check_multiply_types(op: Op, context: Context) -> None:
    a, b, platform = op["a"].buffer, op["b"].buffer, context.platform
    if a.dtype is not b.dtype:
        raise CompileError(f"cannot multiply {describe(a)} by {describe(b)}: their dtypes differ", op.loc)
    if not OPCODES["mmad"].supports(platform.arch, a.dtype):
        known = ", ".join(dtype.long_name for (dtype,) in OPCODES["mmad"].forms[platform.arch])
        raise CompileError(f"{platform.name} cannot multiply {describe(a)}", op.loc, f"it multiplies {known}")


def check_elements(stmt: Stmt) -> None:
    """Element accesses reach GM and UB only, and vector work only UB."""
    for item in (stmt, *walk(operand for operand in operands_of(stmt) if buffers_in(operand))):
        if isinstance(item, Load | Store) and item.buffer.memory not in (GM, UB):
            raise CompileError(f"only GM and UB have element access, not {describe(item.buffer)}", stmt.loc)
        if isinstance(item, Lanes | Map):
            buffer = (item.view if isinstance(item, Lanes) else item.dst).buffer
            if buffer.memory is not UB:
                raise CompileError(f"vector operations work in UB, not on {describe(buffer)}", stmt.loc)
    if isinstance(stmt, Op) and stmt.operation not in (COPY, GEMM, MMA) and not stmt.operation.pipe:
        for view, _ in stmt.operation.uses(stmt):
            if view.buffer.memory is not UB and not stmt.flag("any_memory"):
                raise CompileError(f"{stmt.operation.name} works in UB, not on {describe(view.buffer)}", stmt.loc)
