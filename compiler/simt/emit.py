"""A region that was put aside, as a `simt` function and the call of it."""

from collections.abc import Callable

from compiler.emit.expressions import ScalarCode
from compiler.errors import CapacityError, CompileError
from compiler.ir.arithmetic import product
from compiler.ir.build import ZERO, constant
from compiler.ir.nodes import Buffer, Expr, Op, Var
from compiler.options import Context
from compiler.simt.code import Code
from compiler.simt.registers import Allocation
from compiler.simt.schedule import hoist_invariants, overlap_loads
from compiler.simt.select import Selector
from isa_spec import listing, simt
from isa_spec.instructions import OPCODES
from isa_spec.listing import Function, Instruction, Label, Named, Value
from isa_spec.machine import Core, Dialect, Memory


class ThreadFunctions:
    """Collects the functions that the streams of one kernel call."""

    def __init__(self, context: Context, declare: Callable[[Buffer], listing.Buffer]) -> None:
        self._context, self._declare = context, declare
        self.functions: dict[str, Function] = {}

    def call(self, code: ScalarCode, op: Op) -> None:
        outlined = self._context.regions[op["function"]]
        scalars: dict[Var, Expr] = {var: op[name] for var, name in zip(outlined.scalars, simt.PARAMETERS, strict=False)}
        ranges, bases = dict(outlined.ranges), {}
        for name, buffer in outlined.buffers.items():
            placed = op[name].buffer.storage
            if placed.memory not in (Memory.GM, Memory.UB):
                raise CompileError(
                    f"threads reach only GM and UB, and {placed.name} is in {placed.memory.upper()}", op.loc
                )
            bases[buffer] = placed, ZERO
            if placed.slot:
                size = product(placed.shape) * placed.dtype.size if placed.memory is Memory.GM else placed.version_bytes
                scalars[placed.slot], ranges[placed.slot] = placed.slot, (0, placed.versions - 1)
                bases[buffer] = placed, placed.slot * size
        if len(scalars) > len(simt.PARAMETERS):
            raise CompileError(f"threads can use {len(simt.PARAMETERS)} scalars from outside their region", op.loc)
        region = outlined.region
        known: dict[Expr, Value] = {var: Named(name) for var, name in zip(scalars, simt.PARAMETERS, strict=False)}
        known |= {var: Named(name) for var, name in zip(region.vars, simt.THREAD_NAMES, strict=True)}
        selector = Selector(known, ranges, bases)
        selector.function(region.body)
        shape = [constant(extent) or 1 for extent in region.extents]
        in_ub = tuple(self._declare(placed) for placed, _ in bases.values() if placed.memory is Memory.UB)
        name = self._add(op, in_ub, self._allocated(selector, op, region.bounds or shape[0] * shape[1] * shape[2]))
        values = [code.value(value) for value in scalars.values()]
        code.add(
            simt.CALL,
            (),
            name,
            *shape,
            region.bounds,
            region.reserve,
            *values,
            *[0] * (len(simt.PARAMETERS) - len(values)),
        )

    def _allocated(self, selector: Selector, op: Op, bounds: int) -> Code:
        """Reordering is given up, a step at a time, if it makes values spill."""
        budget, plain = simt.register_budget(bounds), _without_idle_labels(selector.body)
        versions = [plain]
        if self._context.enabled("thread-loops"):
            versions = [overlap_loads(hoist_invariants(plain)), overlap_loads(plain), plain]
        best = None
        for version in versions:
            allocation = Allocation(version, selector.types, budget, selector.stack_bytes)
            best = allocation if best is None or allocation.spilled < best.spilled else best
            if not best.spilled:
                break
        assert best is not None
        needs = simt.resources_of(Function("", Core.VECTOR, (), tuple(best.code)))
        if needs.stack_bytes > simt.MOST_STACK:
            message = f"each thread needs {needs.stack_bytes:,} bytes of stack, and can have {simt.MOST_STACK:,}"
            raise CompileError(message, op.loc, "make its local arrays smaller")
        message = f"each thread takes {needs.registers} of {budget} registers and {needs.stack_bytes} bytes of stack"
        self._context.explain("thread-calls", message, op.loc)
        return best.code

    def _add(self, op: Op, buffers: tuple[listing.Buffer, ...], code: Code) -> str:
        """Pipelining may have copied the call, with other buffers."""
        name = op["function"]
        while name in self.functions and (self.functions[name].buffers, self.functions[name].body) != (
            buffers,
            tuple(code),
        ):
            name = self._context.names.fresh(name)
        self.functions[name] = Function(name, Core.VECTOR, buffers, tuple(code), Dialect.SIMT)
        return name

    def with_room(self, caller: Function) -> Function:
        """Threads keep part of UB for their data cache."""
        room = simt.most_shared(self._context.platform.capacity[Memory.UB])
        for line in (line for line in simt.instructions_of(caller) if line.opcode is OPCODES[simt.CALL]):
            in_ub = [buffer for buffer in caller.buffers if buffer.memory is Memory.UB]
            taken = max((buffer.address + buffer.size for buffer in in_ub), default=0) + simt.field(line, "reserve")
            if taken > room:
                sizes = "".join(f"\n  {buffer.name}: {buffer.size:,} bytes" for buffer in in_ub)
                message = f"{taken:,} bytes of UB are needed, but threads and their data cache leave {room:,}{sizes}"
                raise CapacityError(message, line.location, "use smaller tiles")
        return caller


def _without_idle_labels(code: Code) -> Code:
    targets = {value for line in code if isinstance(line, Instruction) for value in line.operands}
    return [line for line in code if not isinstance(line, Label) or line in targets]
