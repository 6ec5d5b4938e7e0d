"""One core's statements as a function of the listing."""

from compiler.analysis.ranges import after, inside
from compiler.emit.expressions import ScalarCode
from compiler.errors import InternalError
from compiler.ir.arithmetic import bounds
from compiler.ir.build import cast
from compiler.ir.nodes import Address, Assign, Block, Expr, For, If, Instr, Op, Rotate, Stmt, Store, Var, While
from compiler.ir.traverse import assigned_in, buffers_in, leaves
from compiler.operations.threads import CALL_THREADS
from isa_spec.dtypes import DType
from isa_spec.listing import REGISTERS, Instruction, Register, Value
from isa_spec.record import Kind, Operand


def write_stream(code: ScalarCode, stream: Block) -> None:
    slots = {buffer.storage.slot for buffer in buffers_in(stream)}
    named = {leaf for stmt in stream for leaf in leaves(stmt)} | slots
    for var in sorted((var for var in named if isinstance(var, Var) and var.mutable), key=lambda var: var.name):
        code.known[var] = code.register()
    _block(code, stream)


def _block(code: ScalarCode, block: Block) -> None:
    for stmt in block:
        code.loc = stmt.loc
        if code.in_use > REGISTERS // 4 and not isinstance(stmt, Assign):  # stop keeping values for later use
            with code.scope():
                _statement(code, stmt)
        else:
            _statement(code, stmt)
        code.ranges = after(stmt, code.ranges)


def _own_register(code: ScalarCode, var: Var) -> Register:
    register = code.known[var]
    assert isinstance(register, Register)
    return register


def _snapshot(code: ScalarCode, value: Expr) -> Value:
    """A value in a place that no later assignment changes."""
    place = code.value(value)
    if any(isinstance(var, Var) and var.mutable and place == own for var, own in code.known.items()):
        return code.compute("mov", (), place)
    return place


def _statement(code: ScalarCode, stmt: Stmt) -> None:
    match stmt:
        case Assign(var=var, value=value) if var.mutable:
            code.move(_own_register(code, var), code.value(value))
            code.forget({var})
        case Assign(var=var, value=value):
            code.known[var] = _snapshot(code, value)
        case Rotate(slot=slot, versions=versions):
            register = _own_register(code, slot)
            if versions == 2:
                code.add("xor", (), register, register, 1)
            else:
                code.add("add", (), register, register, 1)
                code.add("sel", (), register, code.compute("cmp", ("lt",), register, versions), register, 0)
            code.forget({slot})
        case Store(buffer=buffer, indices=indices, value=value):
            bits = code.bits(value)
            code.add("st", (buffer.dtype,), code.element(buffer, indices), bits)
        case Instr(opcode=opcode) if opcode.routine:  # its record is its own, and `with_callees` lists it
            given = [_operand(code, *pair, None) for pair in zip(opcode.operands, stmt.operands, strict=True)]
            code.body.append(Instruction(opcode, (), tuple(given), code.loc))
        case Instr(opcode=opcode, form=form):
            dtype = dict(zip(opcode.suffixes, form, strict=True)).get("dtype")
            values = zip(opcode.operands, stmt.operands, strict=True)
            code.add(opcode.mnemonic, form, *[_operand(code, operand, value, dtype) for operand, value in values])
        case Op() if stmt.operation is CALL_THREADS:
            code.call_threads(code, stmt)
        case If():
            _branch(code, stmt)
        case For() | While():
            _loop(code, stmt)
        case _:
            raise InternalError(f"{type(stmt).__name__} at {stmt.loc} was not lowered to instructions")


def _operand(code: ScalarCode, operand: Operand, value: Expr | Address | str, dtype: DType | None) -> Value:
    if isinstance(value, Address):
        return code.address(value.buffer, value.offset)
    if isinstance(value, str):
        return value
    takes_float = operand.kind is Kind.FLOAT or (operand.kind is Kind.VALUE and dtype is not None and dtype.is_float)
    return code.value(cast(value, DType.F32) if takes_float and not value.type.is_float else value)


def _branch(code: ScalarCode, stmt: If) -> None:
    end = code.label("end")
    otherwise = code.label("else") if stmt.orelse else end
    code.branch_unless(stmt.condition, otherwise)
    for number, (body, follows) in enumerate(((stmt.then, otherwise), (stmt.orelse, end))[: 1 + bool(stmt.orelse)]):
        with code.scope():
            code.ranges = inside(stmt, code.ranges, number)
            _block(code, body)
        code.loc = stmt.loc
        if follows is not end:
            code.add("jump", (), end)
        code.body.append(follows)


def _loop(code: ScalarCode, stmt: For | While) -> None:
    top, end = code.label("loop"), code.label("done")
    with code.scope():
        if isinstance(stmt, For):
            stop, index = _snapshot(code, stmt.stop), code.register()
            code.move(index, code.value(stmt.start))
            may_skip = bounds(stmt.stop - stmt.start, code.ranges)[0] <= 0
            if may_skip:
                code.add("branch", ("ge",), index, stop, end)
            code.known[stmt.var] = index
        code.forget(assigned_in((stmt,)))
        code.body.append(top)
        if isinstance(stmt, While):
            code.branch_unless(stmt.condition, end)
        code.ranges = inside(stmt, code.ranges)
        _block(code, stmt.body)
        code.loc = stmt.loc
        if isinstance(stmt, For):
            code.add("add", (), index, index, 1)
            code.add("branch", ("lt",), index, stop, top)
        else:
            code.add("jump", (), top)
        if isinstance(stmt, While) or may_skip:
            code.body.append(end)
