"""A region's statements as thread instructions.

Every branch and loop is laid out in the order of the text, with the place where its ways meet after all of them.
A warp runs its earliest lanes first, so that is where they rejoin.
"""

import math
from collections.abc import Mapping

from compiler.analysis.ranges import after, inside
from compiler.analysis.regions import element_offset
from compiler.errors import CompileError, InternalError
from compiler.ir.arithmetic import Linear, Ranges, compare, linear, product
from compiler.ir.build import TRUE, ZERO, call, cast, constant
from compiler.ir.fold import fold
from compiler.ir.nodes import Assign, Block, Buffer, Call, Exit, Expr, For, If, Load, Op, Stmt, Store, Var, View, While
from compiler.ir.thread_functions import Order
from compiler.ir.traverse import assigned_in, buffers_in, find, is_pure
from compiler.operations.printing import PRINTF, pieces_of
from compiler.simt.code import I32, U32, U64, Arithmetic, holding, word_for
from compiler.simt.regions import effects_in, is_effect, is_local
from compiler.simt.schedule import writes
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.instructions.simt import has_atomic
from isa_spec.instructions.simt_arithmetic import NUMBERS
from isa_spec.listing import Address, Instruction, Label, Register, Value
from isa_spec.machine import Memory
from isa_spec.simt import WIDEST_ACCESS

_PLAIN = {
    "sync_threads": ("tbarrier", ()),
    "sync_warp": ("tbarrier_warp", ()),
    "sync_grid": ("tbarrier_grid", ()),
    "fence_block": ("tfence", ("block",)),
    "fence_device": ("tfence", ("device",)),
    "invalidate": ("tinvalidate", ()),
    "sleep": ("tsleep", ()),
}
_SMALL_TENSOR = 1 << 30
"""Bytes below which an offset that is within a tensor can be worked out in 32 bits."""


class Selector(Arithmetic):
    def __init__(self, known: dict[Expr, Value], ranges: Ranges, bases: Mapping[Buffer, tuple[Buffer, Expr]]) -> None:
        """`bases` gives each storage as it was placed, and the bytes to add to every address in it."""
        super().__init__(known, ranges)
        self.bases = bases
        self.slots: dict[Buffer, int] = {}
        self.stack_bytes = 0
        self._facts: frozenset[Expr] = frozenset()
        self._loops: list[tuple[Label, Label]] = []

    def function(self, body: Block) -> None:
        tokens = {each.args[0] for each in effects_in(body)}
        for var in find(body, Var):
            if var.mutable and var not in self.known and var not in tokens:
                self.known[var], self.depths[var] = self.register(var.dtype), 1 << 10
        self._block(body)

    def _block(self, block: Block) -> None:
        for stmt in block:
            self.loc = stmt.loc
            self._statement(stmt)
            self._end_statement()
            self.ranges = after(stmt, self.ranges)

    def _end_statement(self) -> None:
        self.forget(lambda value: not is_pure(value) and bool(buffers_in(value) or effects_in(value)))

    def _statement(self, stmt: Stmt) -> None:
        match stmt:
            case Assign(var=var, value=value) if var.mutable:
                self._assign(var, cast(value, var.dtype))
            case Assign(var=var, value=value):
                self.known[var], self.depths[var] = self._snapshot(value), len(self._loops)
            case Store():
                self._store(Load(stmt.buffer, stmt.indices), stmt.value, "wt")
            case If():
                self._branch(stmt)
            case For() | While():
                self._loop(stmt)
            case Exit():
                self.add("tjump", (), self._loops[-1][stmt.leaves_loop])
            case Op() if stmt.operation is PRINTF:
                self._print(stmt)
            case Op() if is_effect(stmt["call"]):
                self._effect(stmt["call"], is_wanted=False)
            case Op():
                self.value(stmt["call"])
            case _:
                raise InternalError(f"{type(stmt).__name__} at {stmt.loc} was not lowered for threads")

    def _assign(self, var: Var, value: Expr) -> None:
        first, place, target = len(self.types), self.value(value), self.known[var]
        assert isinstance(target, Register)
        last = self.body[-1] if self.body else None
        is_new = (
            isinstance(place, Register) and place.index >= first and self.types[place.index] is self.types[target.index]
        )
        if is_new and isinstance(last, Instruction) and last.operands[:1] == (place,) and writes(last):
            self.body[-1] = Instruction(last.opcode, last.form, (target, *last.operands[1:]), last.location)
            self.known = {key: each for key, each in self.known.items() if each != place}
        else:
            self.move(target, place)
        self.forget_variables({var})

    def _snapshot(self, value: Expr) -> Value:
        """A value in a place that no later assignment changes."""
        place = self.value(value)
        if isinstance(place, Register) and any(
            var.mutable and self.known.get(var) == place for var in find(value, Var)
        ):
            return self.compute("tmov", (self.types[place.index],), place)
        return place

    def _branch(self, stmt: If) -> None:
        end, facts = self.label("end"), self._facts
        otherwise, condition = self.label("else") if stmt.orelse else end, self.value(stmt.condition)
        self._end_statement()
        match stmt:
            case If(then=[Exit() as leaving], orelse=()):
                return self.add("tbranch", ("nz",), condition, self._loops[-1][leaving.leaves_loop])
        self.add("tbranch", ("z",), condition, otherwise)
        for number, (body, follows) in enumerate(((stmt.then, otherwise), (stmt.orelse, end))[: 1 + bool(stmt.orelse)]):
            with self.scope():
                self.ranges = inside(stmt, self.ranges, number)
                self._facts = facts if number else facts | _conjuncts(stmt.condition)
                self._block(body)
            self.loc, self._facts = stmt.loc, facts
            if follows is not end:
                self.add("tjump", (), end)
            self.body.append(follows)
        return None

    def _loop(self, stmt: For | While) -> None:
        top, latch, end, facts = self.label("loop"), self.label("next"), self.label("done"), self._facts
        with self.scope():
            if isinstance(stmt, For):
                word = holding(self.bounds(stmt.start), self.bounds(stmt.stop), I32.int_range)
                stop, index = self._snapshot(stmt.stop), self.register(word if stmt.var.dtype.bits == 64 else I32)
                self.move(index, self.value(stmt.start))
                if self.bounds(stmt.stop - stmt.start)[0] <= 0:
                    self.add("tbranch", ("z",), self.compute("tcmp", ("lt", word), index, stop), end)
                self.known[stmt.var], self.depths[stmt.var] = index, len(self._loops) + 1
                self._facts = facts | _conjuncts(call("lt", stmt.var, stmt.stop))
            self._end_statement()
            self.forget_variables(assigned_in((stmt,)))
            self.body.append(top)
            if isinstance(stmt, While) and stmt.condition != TRUE:
                self.add("tbranch", ("z",), self.value(stmt.condition), end)
                self._end_statement()
            self.ranges = inside(stmt, self.ranges)
            self._loops.append((latch, end))
            self._block(stmt.body)
            self._loops.pop()
            self.loc, self._facts = stmt.loc, facts
            self.body.append(latch)
            if isinstance(stmt, For):
                self.add("tadd", (self.types[index.index],), index, index, 1)
                self.add("tbranch", ("nz",), self.compute("tcmp", ("lt", word), index, stop), top)
            else:
                self.add("tjump", (), top)
            self.body.append(end)

    def _print(self, op: Op) -> None:
        pieces = list(pieces_of(op))
        if any(isinstance(shown, View) for _, shown in pieces):
            raise CompileError("threads cannot print a buffer's address", op.loc)
        for number, (text, shown) in enumerate(pieces, 1):
            assert not isinstance(shown, View)
            bits = call("reinterpret", shown, dtype=U32) if shown and shown.type.is_float else shown or ZERO
            self.add("tprint", (), text, value=self.value(bits), last=int(number == len(pieces)))

    def access(self, value: Expr) -> Value:
        if isinstance(value, Var):
            raise CompileError(f"{value.name} was bound in another thread region, and ended with it", self.loc)
        return self._load(value, "ca") if isinstance(value, Load) else self._effect(value, is_wanted=True)  # type: ignore[arg-type]

    def _load(self, element: Load, hint: str) -> Register:
        if is_local(element.buffer):
            return self.compute(
                "tld_stack", (element.dtype,), self._stack_offset(element), **self._slot(element.buffer)
            )
        when = self._guard(element)
        return self.compute("tld", (hint, element.dtype), self._address(element), when=when)

    def _store(self, element: Load, value: Expr, hint: str) -> None:
        stored = self.value(value)
        if is_local(element.buffer):
            return self.add(
                "tst_stack", (element.dtype,), self._stack_offset(element), stored, **self._slot(element.buffer)
            )
        when = self._guard(element)
        return self.add("tst", (hint, element.dtype), self._address(element), stored, when=when)

    def _slot(self, buffer: Buffer) -> dict[str, Value]:
        storage = buffer.storage
        size = storage.dtype.bytes_for(math.prod(storage.dims))
        if storage not in self.slots:
            self.slots[storage] = round_up(self.stack_bytes, WIDEST_ACCESS)
            self.stack_bytes = self.slots[storage] + size
        return {"base": self.slots[storage], "size": size}

    def _offset(self, element: Load) -> Expr:
        if element.dtype is DType.I4:
            raise CompileError(f"{element.buffer.name} is int4, whose elements have no address of their own", self.loc)
        return element_offset(element.buffer, element.indices) * element.dtype.size

    def _stack_offset(self, element: Load) -> Value:
        return self.value(self._offset(element))

    def _address(self, element: Load) -> Address:
        placed, start = self.bases[element.buffer.storage]
        form = linear(self._offset(element) + start)
        varying, size = Linear(form.terms).to_expr(), constant(product(element.buffer.shape) * element.dtype.size)
        is_small = placed.memory is Memory.GM and size is not None and max(size, abs(form.offset)) < _SMALL_TENSOR
        base = self.low_bits(varying, I32) if is_small else self.value(varying)
        if form.terms and not isinstance(base, Register):
            base = self.compute("tmov", (holding(self.bounds(varying)),), base)
        return Address(placed.name, base if isinstance(base, Register) else None, form.offset)

    def _guard(self, element: Load) -> Value:
        """Outside a tensor, loads give 0 and stores are dropped. One unsigned comparison checks both ends."""
        result: Value = 1
        axes = zip(element.indices, element.buffer.shape, strict=True) if element.buffer.memory is Memory.GM else ()
        for index, extent in axes:
            tests = compare("ge", index, 0, self.ranges), compare("lt", index, extent, self.ranges)
            if all(test == TRUE or fold(test, {}) in self._facts for test in tests):
                continue
            word = U32 if holding(self.bounds(index), self.bounds(extent)) is I32 else U64
            if (key := (call("lt", index, extent), word)) not in self.known:
                self.known[key] = self.compute("tcmp", ("lt", word), self.value(index), self.value(extent))
            result = self.known[key] if result == 1 else self.compute("tand", (I32,), result, self.known[key])
        return result

    def _effect(self, value: Call, is_wanted: bool) -> Value:
        function, args, dtype = value.function, value.args[1:], value.dtype
        family, _, variant = function.partition("_")
        if family in ("atomic", "load", "store", "prefetch"):
            return self._ordered(value, is_wanted)
        word = dtype if dtype in NUMBERS else word_for(dtype)
        if family == "shuffle":
            return self.compute("tshuffle", (variant, word), *map(self.value, args[:2]), width=self.value(args[2]))
        if family == "warp":
            total = self.compute("treduce", (variant, word), self.value(args[0]))
            return total if word is dtype or dtype is DType.BOOL else self.compute("tcvt", (dtype, word), total)
        if function in ("ballot", "sync_count"):
            return self.compute("tballot" if function == "ballot" else "tbarrier_count", (), self.value(args[0]))
        if function == "sync_some":
            self.add("tbarrier", (), id=self.value(args[0]), threads=self.value(args[1]))
        else:
            self.add(*_PLAIN[function], *map(self.value, args))
        return 0

    def _ordered(self, value: Call, is_wanted: bool) -> Value:
        """The chip's atomics order nothing, so a memory order is fences around them."""
        (family, _, variant), element = value.function.partition("_"), value.args[1]
        assert isinstance(element, Load)
        in_gm, order = element.buffer.memory is Memory.GM, Order(constant(value.args[-1]) or 0)
        operands, result = [self.value(arg) for arg in value.args[2:-1]], None
        if Order.RELEASE in order:
            self.add("tfence", ("device" if in_gm else "block",))
        if family == "load":
            result = self._load(element, variant)
        elif family == "store":
            self._store(element, value.args[2], variant)
        elif family == "prefetch":
            self.add("tprefetch", (), self._address(element), when=self._guard(element))
        else:
            result = self._atomic(variant, element, operands, is_wanted)
        if Order.ACQUIRE in order:
            self.add(*(("tinvalidate", ()) if in_gm else ("tfence", ("block",))))
        if family != "load":
            self.forget(lambda known: bool(buffers_in(known)) and not effects_in(known))
        return result or 0

    def _atomic(self, how: str, element: Load, operands: list[Value], is_wanted: bool) -> Register | None:
        memory = Memory.GM if element.buffer.memory is Memory.GM else Memory.UB
        if not has_atomic(how, element.dtype, memory):
            message = f"the chip has no atomic {how} of {element.dtype.long_name} in {memory.name}"
            raise CompileError(message, self.loc, "atomics take 32-bit integers and floats, and in GM 64-bit integers")
        named = {"when": self._guard(element), **({"expected": operands[1]} if how == "cas" else {})}
        if is_wanted:
            return self.compute("tatom", (how, element.dtype), self._address(element), operands[0], **named)
        self.add("tred", (how, element.dtype), self._address(element), operands[0], **named)
        return None


def _conjuncts(condition: Expr) -> frozenset[Expr]:
    if isinstance(condition, Call) and condition.function == "and" and condition.dtype is DType.BOOL:
        return _conjuncts(condition.args[0]) | _conjuncts(condition.args[1])
    return frozenset([fold(condition, {})] if is_pure(condition) else [])
