"""`printf` and `dump`."""

from compiler.ir.arithmetic import ceil_div
from compiler.ir.build import ZERO
from compiler.ir.nodes import Address, Layout, Op, View
from compiler.lowering.builder import Builder, lowers
from compiler.lowering.operand import start_of
from compiler.lowering.recipes import reinterpret
from compiler.operations.printing import DUMP, DUMP_LABEL, PRINTF, dump_heading, pieces_of
from isa_spec.dtypes import DType
from isa_spec.instructions.printing import DUMPED_MEMORIES
from isa_spec.machine import BLOCK, FRACTAL_ROWS, Memory


@lowers(PRINTF)
def lower_printf(b: Builder, op: Op) -> None:
    for text, shown in pieces_of(op):
        if isinstance(shown, View):
            b.instr("print_address", text, start_of(shown).address)
        elif shown is None:
            b.instr("print", text)
        else:
            b.instr("print", text, value=reinterpret(shown, DType.U32) if shown.type.is_float else shown)


@lowers(DUMP)
def lower_dump(b: Builder, op: Op) -> None:
    buffer, count = op["src"].buffer, op["count"]
    if buffer.memory not in DUMPED_MEMORIES:
        raise b.error(f"only GM, UB, L1 and L0C can be dumped, and {buffer.name} is in {buffer.memory.upper()}")
    fields = {"elements": count, "stored": count}
    if buffer.layout is Layout.ZN:
        rows, cols = (1, *buffer.dims)[-2:]
        c0 = FRACTAL_ROWS if buffer.memory is Memory.L0C else BLOCK // buffer.dtype.size
        stored = ceil_div(count, rows * cols) * buffer.matrix[0] * buffer.matrix[1]
        fields |= {"stored": stored, "rows": rows, "cols": cols, "c0": c0}
    with b.alone(always=True):
        if buffer.memory is Memory.GM:
            b.instr("flush_cache")
        b.instr("print", DUMP_LABEL, value=op["label"])
        b.instr("print_address", dump_heading(op, buffer.memory), Address(buffer, ZERO))
        b.instr(f"dump.{buffer.dtype}", Address(buffer, ZERO), op["shape"], **fields)
