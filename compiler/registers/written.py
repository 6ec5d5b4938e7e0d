"""Register code that an author wrote out, from the statements that the front end read to a call.

A register is a variable that `Define` sets, or one that is assigned anything that depends on such a variable.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

from compiler.analysis.regions import element_offset, share_bytes
from compiler.errors import CompileError
from compiler.ir.arithmetic import as_index
from compiler.ir.fold import fold
from compiler.ir.nodes import Assign, Block, Buffer, Call, Expr, For, Load, Scope, Stmt, Var, node
from compiler.ir.traverse import buffers_in, is_lanewise, is_pure, leaves, statements, substitute
from compiler.lowering.strip import lane_nodes
from compiler.registers.code import NotRegisters, Value
from compiler.registers.expressions import Translator, legal
from compiler.registers.function import Function
from isa_spec.dtypes import DType
from isa_spec.machine import REPEAT, Core, Memory


@node
class Explicit(Stmt):
    """One of `T.simd`'s operations. It exists only until its `T.SimdVF` has been read."""

    action: str
    result: Var | None = None
    value: Expr | None = None
    buffer: Buffer | None = None
    element: Expr | None = None
    index: Expr | None = None
    mask: Expr | None = None
    lanes: int | None = None
    """None where the lanes of its value say."""
    size: int = 1
    """A block stride, or the elements in a table."""


@node
class _Register(Expr):
    """A variable that is a register, or an element of UB in every lane."""

    source: Expr

    @property
    def dtype(self) -> DType:
        return self.source.type


def is_explicit(stmt: Stmt) -> bool:
    return any(isinstance(inner, Explicit) for inner in statements((stmt,)))


def with_calls(region: Block, outer: set[Var], fresh: Callable[[str, DType], Var]) -> Iterator[Stmt]:
    """A region's body, with a call for each stretch of explicit operations. `outer` are the variables around it."""
    registers: set[Var] = set()

    def may_join(stmt: Stmt) -> bool:
        return is_explicit(stmt) or all(isinstance(inner, Assign | For) for inner in statements((stmt,)))

    for _, stretch in ((key, tuple(part)) for key, part in groupby(region, may_join)):
        for stmt in stretch:
            if lost := sorted(leaf.name for leaf in leaves(stmt) & registers if isinstance(leaf, Var)):
                message = f"the register {lost[0]} does not outlast a tile statement, and cannot be used in one"
                raise CompileError(message, stmt.loc, "store it to UB first")
        if any(map(is_explicit, stretch)):
            writer = _Writer(stretch, outer, fresh)
            yield from writer.statements()
            registers |= set(writer.values)
        else:
            yield from stretch


class _Writer:
    def __init__(self, body: Block, outer: set[Var], fresh: Callable[[str, DType], Var]) -> None:
        self.body, self.outer, self.fresh = body, outer, fresh
        self.function = Function({}, body[0].loc)
        self.values: dict[Var, Value] = {}
        self.lanes: dict[Expr, tuple[int | None, int]] = {}
        """Of each register: how many lanes it was loaded with, if that is fixed, and how many it has at most."""
        self.before: list[Stmt] = []
        self.inlined: dict[Var, Expr] = {}
        stores = (stmt for stmt in statements(body) if isinstance(stmt, Explicit) and stmt.result is None)
        self.stored = [stmt.buffer for stmt in stores if stmt.buffer]

    def statements(self) -> list[Stmt]:
        try:
            self._block(self.body)
            self.function.loc = self.body[0].loc
            call = self.function.call()
        except NotRegisters as why:
            raise CompileError(f"this cannot be register code: {why}", self.function.loc) from None
        return [Scope(Core.VECTOR, (*self.before, call), loc=call.loc)] if call else []

    def _block(self, block: Block) -> None:
        for stmt in (substitute(stmt, self.inlined) for stmt in block):
            self.function.loc = stmt.loc
            if isinstance(stmt, Explicit):
                self._explicit(stmt)
            elif isinstance(stmt, Assign):
                self._assign(stmt)
            elif isinstance(stmt, For):
                with self.function.loop(stmt.var, self._index(stmt.stop - stmt.start)):
                    self._block(substitute(stmt.body, {stmt.var: stmt.var + stmt.start}))
            else:
                raise NotRegisters("among T.simd operations there can be only serial loops and assignments to names")

    def _is_scalar(self, value: Expr) -> bool:
        """Whether it can be worked out before the call."""
        is_stale = any(share_bytes(buffer, other) for buffer in buffers_in(value) for other in self.stored)
        return not (is_stale or self.function.varies(value) or not leaves(value).isdisjoint(self.values))

    def _hoisted(self, value: Expr) -> Expr:
        if not buffers_in(value):
            return value
        var = self.fresh("value", value.type)
        self.before.append(Assign(var, value, loc=self.function.loc))
        return var

    def _index(self, value: Expr | None) -> Expr:
        assert value is not None
        if not leaves(value).isdisjoint(self.values):
            raise NotRegisters("a register cannot be an index or a count; T.simd.gather takes a register of indices")
        return fold(as_index(self._hoisted(value) if self._is_scalar(value) else value), {})

    def _assign(self, stmt: Assign) -> None:
        var, value = stmt.var, stmt.value
        if var in self.outer:
            raise NotRegisters(f"{var.name} is a scalar from outside it")
        if not var.mutable and self._is_scalar(value):
            self.before.append(stmt)
        elif not var.mutable and is_pure(value) and leaves(value).isdisjoint(self.values):
            self.inlined[var] = value
        else:
            result, lanes = self._value(value, var.dtype, also=[var] if var in self.values else [])
            if var in self.values:
                self.function.assign(self.values[var], result)
            else:
                self.values[var] = self.function.variable(result) if var.mutable or result.mutable else result
            self.lanes[var] = lanes

    def _as_lanes(self, value: Expr) -> Expr:
        if value in self.values or (isinstance(value, Load) and value.buffer.memory is Memory.UB):
            return _Register(value)
        if isinstance(value, Call) and not (self._is_scalar(value) and not buffers_in(value)):
            return replace(value, args=tuple(map(self._as_lanes, value.args)))
        if not self._is_scalar(value):
            raise NotRegisters("it computes with a loop variable or with GM; T.simd.arange gives lanes their numbers")
        return self._hoisted(value)

    def _value(self, value: Expr, dtype: DType, also: list[Var] | None = None) -> tuple[Value, tuple[int | None, int]]:
        def leaf(item: Expr) -> Value:
            assert isinstance(item, _Register)
            if isinstance(item.source, Load):
                buffer = item.source.buffer
                return self.function.load("rldb", buffer, self._index(element_offset(buffer, item.source.indices)))
            assert isinstance(item.source, Var)
            return self.values[item.source]

        lanes = self._as_lanes(value)
        lanes = legal(lanes, dtype) if is_lanewise(lanes) or dtype is not DType.BOOL else lanes
        nodes = lane_nodes(lanes)
        sources = [*(item.source for item in nodes if isinstance(item, _Register)), *(also or ())]
        known = [self.lanes[source] for source in sources if source in self.lanes]
        most = min([REPEAT // dtype.size, *(REPEAT // item.type.size for item in nodes), *(n for _, n in known)])
        exact = sorted({n for n, _ in known if n})
        if exact[1:] or (exact and exact[0] > most):
            counts = " and ".join(map(str, sorted({*exact, min(most, *exact)})))
            raise NotRegisters(f"it joins {counts} lanes; load slices of one length, which the widest type can hold")
        return Translator(self.function, [lanes], leaf).value(lanes, dtype), (next(iter(exact), None), most)

    def _explicit(self, stmt: Explicit) -> None:
        function, lanes = self.function, stmt.lanes
        mask = None if stmt.mask is None else self._value(stmt.mask, DType.BOOL)[0]
        operands = []
        for given in filter(None, (stmt.value, stmt.index)):
            if stmt.action not in ("mask", "arange"):
                value, (exact, most) = self._value(given, given.type)
                operands.append(value)
                if (lanes := lanes or exact or most) > (exact or most):
                    raise NotRegisters(f"it takes {lanes} lanes of a value that has {exact or most}")
        result, is_uniform = None, stmt.action in ("full", "add", "max", "min")
        match stmt.action:
            case "barrier":
                function.barrier()
            case "full":
                result = operands[0]
            case "mask":
                result = function.first(self._index(stmt.value), lanes or REPEAT)
            case "arange":
                result = function.ramp(self._index(stmt.value))
            case "add" | "max" | "min":
                assert stmt.result is not None and lanes is not None
                dtype, fields = stmt.result.dtype, {"lanes": lanes, **({"mask": mask} if mask else {})}
                total = function.compute(f"rreduce.{stmt.action}.{dtype}", operands[0], **fields)  # type: ignore[arg-type]
                result = function.compute(f"rspread.{dtype.raw}", total)
            case _:
                assert stmt.buffer is not None
                access = function.load if stmt.result else function.store
                size = {"blk" if stmt.action in ("rld", "rst") else "elements": stmt.size}
                size = {} if size == {"blk": 1} else size
                result = access(
                    stmt.action, stmt.buffer, self._index(stmt.element), *operands, lanes=lanes, mask=mask, **size
                )
        if stmt.result and result:
            self.values[stmt.result] = function.variable(result) if result.mutable else result
            most = (lanes or REPEAT) if stmt.action == "full" else REPEAT // stmt.result.dtype.size
            self.lanes[stmt.result] = (None if is_uniform else lanes), most
