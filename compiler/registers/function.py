"""Collects one `simd` function, and makes the instruction that calls it.

In the IR that instruction has the function's text as its first operand, and a record of its own. So every later pass
sees one piece of work on pipe V, with exact footprints.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from compiler.analysis.ranges import inside
from compiler.ir.arithmetic import Linear, Ranges, bounds, linear, maximum, minimum
from compiler.ir.build import ZERO, cast, const, expr
from compiler.ir.nodes import Address, Buffer, Const, Expr, For, Instr, Var
from compiler.ir.traverse import buffers_in, uses
from compiler.registers.allocation import MOVES, allocate, remove_dead_steps
from compiler.registers.barriers import BARRIER, insert_barriers
from compiler.registers.code import Loop, Node, NotRegisters, Place, Step, Value, steps_in
from isa_spec.dtypes import DType
from isa_spec.errors import ListingError
from isa_spec.instructions import OPCODES, simd
from isa_spec.listing import Location
from isa_spec.machine import BLOCK, REPEAT, Arch
from isa_spec.printer import format_value
from isa_spec.record import Kind
from isa_spec.simd.calls import SEPARATOR, record_from_text

_MOST_LANES = (1 << 31) - 1


class Function:
    """Work that no loop changes moves out of the loops, if `hoists`, and is done once."""

    def __init__(self, ranges: Ranges, loc: Location | None, hoists: bool = True) -> None:
        self.ranges, self.hoists = ranges, hoists
        self.loc = self._call_loc = loc
        """`loc` is the line that steps are blamed on."""
        self._body: list[Node] = []
        self._loops: list[Loop] = []
        self._known: list[dict[Hashable, Value]] = [{}]
        self._scalars: dict[Expr, str] = {}

    @property
    def level(self) -> int:
        return len(self._loops)

    @contextmanager
    def loop(self, var: Var, trips: Expr, is_independent: bool = False) -> Iterator[None]:
        """`var` counts from 0."""
        if self.level == simd.LOOP_LEVELS:
            raise NotRegisters(f"its loops nest more than {simd.LOOP_LEVELS} deep")
        if (most := bounds(trips, self.ranges)[1]) > simd.MOST_TRIPS and isinstance(trips, Const):
            raise NotRegisters(f"a loop has more than {simd.MOST_TRIPS} trips")
        loop = Loop(var, self.scalar(maximum(trips, 0, self.ranges), DType.I64), most, is_independent, self.loc)
        outer, self.ranges = self.ranges, inside(For(var, ZERO, trips, ()), self.ranges)
        self._loops.append(loop)
        self._known.append({})
        yield
        self._known.pop()
        self._loops.pop()
        self.ranges = outer
        self._block(self.level).append(loop)

    def _block(self, level: int) -> list[Node]:
        return self._loops[level - 1].body if level else self._body

    # Operands

    def varies(self, value: Expr) -> bool:
        return uses(value, [loop.var for loop in self._loops])

    def scalar(self, value: Expr, dtype: DType) -> str:
        """A number, or a parameter."""
        if self.varies(value) or buffers_in(value):
            raise NotRegisters("a scalar in it changes from one iteration to the next")
        if isinstance(value, Const):
            number = const(value.value, dtype).value
            return format_value(number, Kind.FLOAT if dtype.is_float else Kind.INT)
        value = cast(value, dtype) if dtype.is_float != value.type.is_float else value
        if value not in self._scalars:
            names = simd.REALS if dtype.is_float else simd.INTEGERS
            free = [name for name in names if name not in self._scalars.values()]
            if not free:
                raise NotRegisters(f"it needs more than {len(names)} scalars")
            self._scalars[value] = free[0]
        return self._scalars[value]

    def affine(self, index: Expr) -> tuple[Linear, tuple[int, ...]]:
        """An index as what the loops leave fixed, and its step in each of them."""
        form = linear(index)
        steps = tuple(form.terms.get(loop.var, 0) for loop in self._loops)
        fixed = form - Linear({loop.var: step for loop, step in zip(self._loops, steps, strict=True) if step})
        if any(self.varies(term) or buffers_in(term) for term in fixed.terms):
            raise NotRegisters("an index in it is not a sum of multiples of its loop variables")
        return fixed, steps

    def _place(self, buffer: Buffer, element: Expr, size: int) -> Place:
        fixed, strides = self.affine(element * buffer.dtype.size)
        if min(strides, default=0) < 0:
            raise NotRegisters(f"it goes backwards through {buffer.name}")
        return Place(buffer, Linear(fixed.terms).to_expr(), fixed.offset, strides, size)

    # Steps

    def compute(self, spelling: str, *operands: Value | str, least_level: int = 0, **fields: Value | int) -> Value:
        """An instruction with no effect but its result."""
        mnemonic, *form = spelling.split(".")
        if mnemonic not in OPCODES or not OPCODES[mnemonic].supports(Arch.A5, *form):
            raise NotRegisters(f"there is no {spelling}")
        sources = [each for each in (*operands, *fields.values()) if isinstance(each, Value)]
        is_fixed = not any(source.mutable for source in sources)
        level = max([least_level, *(source.level for source in sources)]) if is_fixed and self.hoists else self.level
        key = (spelling, *operands, *fields.items())
        if is_fixed and key in self._known[level]:
            return self._known[level][key]
        result = self._known[level][key] = Value(OPCODES[mnemonic].operands[0].kind is Kind.MASK, level)
        self._block(level).append(Step(spelling, result, operands, fields, self.loc))
        return result

    def fill(self, value: Expr, dtype: DType) -> Value:
        if dtype is DType.BOOL:
            return self.first(cast(value, DType.I64) * REPEAT, REPEAT)
        return self.compute(f"rdup.{dtype}", self.scalar(value, dtype))

    def first(self, count: Expr, lanes: int) -> Value:
        """A mask of the first `count` of so many lanes. `count` may fall in one of the loops."""
        fixed, steps = self.affine(count)
        moving = [(level, -step) for level, step in enumerate(steps) if step]
        if moving[1:] or any(step < lanes for _, step in moving):
            raise NotRegisters(f"the count of a mask must be fixed, or fall by at least {lanes} in one loop")
        start = self.scalar(minimum(maximum(fixed.to_expr(), 0, self.ranges), _MOST_LANES, self.ranges), DType.I64)
        level, step = moving[0] if moving else (0, 0)
        return self.compute("mask_first", start, least_level=level + bool(step), lanes=lanes, step=step, level=level)

    def ramp(self, start: Expr) -> Value:
        fixed, steps = self.affine(start)
        if min(steps, default=0) < 0:
            raise NotRegisters("lane numbers cannot count down from one iteration to the next")
        strides = {name: step for name, step in zip(simd.STRIDES, steps, strict=False) if step}
        deepest = max((level + 1 for level, step in enumerate(steps) if step), default=0)
        return self.compute("rramp.i32", self.scalar(fixed.to_expr(), DType.I32), least_level=deepest, **strides)

    def variable(self, initial: Value) -> Value:
        result = Value(initial.is_mask, self.level, mutable=True)
        self.assign(result, initial)
        return result

    def assign(self, target: Value, value: Value) -> None:
        self._block(self.level).append(Step(MOVES[value.is_mask], target, (value,), {}, self.loc))

    def load(
        self,
        mnemonic: str,
        buffer: Buffer,
        element: Expr,
        *index: Value,
        steady_from: int | None = None,
        **fields: Value | int | None,
    ) -> Value:
        """Nothing stores to the place inside the loops from level `steady_from` on, so the load may leave them."""
        step = self._access(mnemonic, buffer, element, index, fields)
        place, level = step.operands[0], self.level
        assert isinstance(place, Place)
        if steady_from is not None and self.hoists:
            moving = (number + 1 for number, stride in enumerate(place.strides) if stride)
            level = max([steady_from, *moving, *(source.level for source in step.sources)])
            step.operands = (Place(buffer, place.base, place.offset, place.strides[:level], place.size), *index)
        step.result = Value(False, level)
        self._block(level).append(step)
        return step.result

    def store(self, mnemonic: str, buffer: Buffer, element: Expr, *values: Value, **fields: Value | int | None) -> None:
        self._block(self.level).append(self._access(mnemonic, buffer, element, values, fields))

    def _access(self, mnemonic: str, buffer: Buffer, element: Expr, values: tuple[Value, ...], fields: dict) -> Step:
        dtype, given = buffer.dtype, {name: value for name, value in fields.items() if value is not None}
        if not OPCODES[mnemonic].supports(Arch.A5, dtype):
            raise NotRegisters(f"{mnemonic} takes no {dtype.long_name} elements")
        size = given.get("elements", given.get("lanes", 1)) * dtype.size
        if given.get("blk", 1) != 1:
            size = (REPEAT - BLOCK) * given["blk"] + BLOCK
        if given.get("lanes") == REPEAT // dtype.size:
            del given["lanes"]
        return Step(f"{mnemonic}.{dtype}", None, (self._place(buffer, element, size), *values), given, self.loc)

    def barrier(self) -> None:
        self._block(self.level).append(Step(BARRIER, None, (), {}, self.loc))

    # The call

    def call(self) -> Instr | None:
        """None if the function stores nothing."""
        remove_dead_steps(self._body)
        places = [step.place for step, _ in steps_in(self._body) if step.place]
        if not places:
            return None
        insert_barriers(self._body)
        starts: dict[tuple[Buffer, Expr], int] = {}
        for place in places:
            starts[place.buffer, place.base] = min(place.offset, starts.get((place.buffer, place.base), place.offset))
        if len(starts) > len(simd.ADDRESSES):
            raise NotRegisters(f"it needs more than {len(simd.ADDRESSES)} addresses")
        text = SEPARATOR.join(_Printer(allocate(self._body), starts, self._call_loc).lines(self._body))
        try:
            record = record_from_text(text)
        except ListingError as error:
            raise NotRegisters(error.message) from None
        values: dict[str, Expr | Address] = {name: value for value, name in self._scalars.items()}
        for name, ((buffer, base), start) in zip(simd.ADDRESSES, starts.items(), strict=False):
            values[name] = Address(buffer, base + expr(start))
        return Instr(record, (), (text, *(values[each.name] for each in record.operands[1:])), loc=self._call_loc)


class _Printer:
    def __init__(self, names: dict[Value, str], starts: dict[tuple[Buffer, Expr], int], call: Location | None) -> None:
        self.names, self.starts, self.call = names, starts, call

    def lines(self, body: list[Node]) -> Iterator[str]:
        for node in body:
            own = node.loc and self.call and node.loc.file == self.call.file
            where = f" @{node.loc.line}" if own and node.loc else ""
            if isinstance(node, Loop):
                yield from (f"rloop {node.trips}{where}", *self.lines(node.body), f"rend{where}")
                continue
            strides = zip(simd.STRIDES, node.place.strides if node.place else (), strict=False)
            fields = {**node.fields, **{name: stride for name, stride in strides if stride}}
            words = [self._word(each) for each in (*filter(None, [node.result]), *node.operands)]
            words += [f"{name}={self._word(value)}" for name, value in fields.items()]
            yield f"{node.spelling} {', '.join(words)}".rstrip() + where

    def _word(self, operand: Value | Place | str | int) -> str:
        if isinstance(operand, Place):
            key = operand.buffer, operand.base
            return f"{simd.ADDRESSES[list(self.starts).index(key)]}[{operand.offset - self.starts[key]}]"
        return self.names[operand] if isinstance(operand, Value) else str(operand)
