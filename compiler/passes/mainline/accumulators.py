"""Give each accumulator a twin in L0C, and follow where its value is.

Products add into L0C, and nothing else can put a value there. So a product onto a value in UB starts from zero in
L0C, and the two parts are added when the sum is next needed: after the whole K loop, if only products are in it.
"""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from compiler.analysis.ranges import after, inside
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges, all_of, any_of, compare
from compiler.ir.build import FALSE, ONE, TRUE, ZERO, Names, call, cast, const, view, whole
from compiler.ir.fold import fold
from compiler.ir.nodes import Block, Buffer, Expr, For, If, Lanes, Map, Op, Parallel, Stmt, Unplaced
from compiler.ir.traverse import blocks_of, is_pure, statements, substitute, with_blocks
from compiler.operations.copy import COPY
from compiler.operations.matrix import GEMM
from compiler.operations.record import with_arguments
from compiler.passes.mainline.tiles import is_op, mentions, moved_to, new_tile, overwrites, own_uses, writes
from isa_spec.dtypes import DType
from isa_spec.instructions.cube import accumulator_of, fixpipe
from isa_spec.listing import Location
from isa_spec.machine import BLOCK, Arch, Memory


class _Value(Enum):
    """Where an accumulator's value is."""

    UNDEFINED = auto()
    ZERO = auto()
    """It has been cleared, and no memory shows that yet."""
    CUBE = auto()
    VECTOR = auto()
    BOTH = auto()
    SUM = auto()
    """What UB holds plus what L0C holds."""


def place_accumulators(body: Block, vector_tensors: Collection[Buffer], ranges: Ranges, names: Names) -> Block:
    """The cube core is not to touch `vector_tensors`."""
    products = {stmt["c"].buffer: stmt for stmt in statements(body) if is_op(stmt, GEMM)}
    for buffer, product in products.items():
        if any(other != buffer and other.storage == buffer.storage for other in products):
            raise CompileError(f"products accumulate into two different views of {buffer.storage.name}", product.loc)
        if isinstance(buffer.memory, Unplaced):
            dtype = accumulator_of(product["a"].buffer.dtype)
            twin = new_tile(names, f"{buffer.name}_l0c", dtype, buffer.dims, Memory.L0C, buffer.loc)
            walk = _Walk(_Accumulator(buffer, twin, vector_tensors, names), _Value.UNDEFINED, ranges)
            body = walk.block(body, needed_after=False)
    return body


@dataclass(frozen=True)
class _Accumulator:
    buffer: Buffer
    twin: Buffer
    vector_tensors: Collection[Buffer]
    names: Names

    def is_product(self, stmt: Stmt) -> bool:
        return is_op(stmt, GEMM) and stmt["c"].buffer == self.buffer

    def is_clear(self, stmt: Stmt) -> bool:
        return stmt == Map(whole(self.buffer), const(0, self.buffer.dtype), loc=stmt.loc)

    def can_leave_directly(self, stmt: Stmt) -> bool:
        """Whether a statement is a copy out of the accumulator that the cube core can make."""
        if not is_op(stmt, COPY) or stmt["src"].buffer != self.buffer or len(own_uses(stmt, self.buffer)) > 1:
            return False
        src, dst = stmt["src"], stmt["dst"]
        if dst.buffer.memory is not Memory.GM and (src.extents != dst.extents or not all(map(is_pure, src.origin))):
            return False
        return self._converts_to(dst.buffer.dtype) and dst.buffer.storage not in self.vector_tensors

    def _converts_to(self, dtype: DType) -> bool:
        return fixpipe.supports(Arch.A2, self.twin.dtype, dtype)

    def is_needed(self, block: Block, ranges: Ranges, afterwards: bool) -> bool:
        """Whether the value that the accumulator has when a block starts may be read."""
        for stmt in block:
            if not mentions(stmt, self.buffer):
                continue
            if isinstance(stmt, For) and not own_uses(stmt, self.buffer):
                if self.is_needed(substitute(stmt.body, {stmt.var: stmt.start}), ranges, True):
                    return True
                if compare("lt", stmt.start, stmt.stop, ranges) == TRUE:
                    return False
            elif blocks_of(stmt):
                return True
            else:
                return not overwrites(fold(stmt, ranges) if isinstance(stmt, Op) else stmt, self.buffer)
        return afterwards

    @cached_property
    def _product(self) -> Buffer:
        name = f"{self.buffer.name}_product"
        return new_tile(self.names, name, self.twin.dtype, self.buffer.dims, Memory.UB, self.buffer.loc)

    @cached_property
    def _zeros(self) -> tuple[Buffer, Buffer]:
        """A tile to multiply by itself, and a tensor to load none of, which leaves the tile all padding."""
        dtype = DType.F16 if self.twin.dtype.is_float else DType.I8
        shape, loc = (max(self.buffer.dims[-2:]), BLOCK // dtype.size), self.buffer.loc
        tile = new_tile(self.names, "zeros", dtype, shape, Memory.L1, loc)
        return tile, new_tile(self.names, "nothing", dtype, (1, shape[1]), Memory.GM, loc)

    def zero_twin(self, loc: Location | None) -> Iterator[Stmt]:
        tile, tensor = self._zeros
        *slots, m, n = self.twin.dims
        yield COPY(src=view(tensor, (ONE, ZERO), tile.shape), dst=whole(tile), pad=const(0, tile.dtype), loc=loc)
        a, b = (view(tile, (0, 0), (rows, tile.dims[1])) for rows in (m, n))
        for slot in itertools.product(*map(range, slots)):
            c = view(self.twin, (*slot, 0, 0), (*[1] * len(slot), m, n))
            yield GEMM(a=a, b=b, c=c, transpose_b=True, init=True, loc=loc)

    def fetch(self, add: bool, loc: Location | None) -> Iterator[Stmt]:
        """Bring what L0C holds into UB, or add it to what is there."""
        home = whole(self.buffer)
        if not add and self._converts_to(self.buffer.dtype):
            yield COPY(src=whole(self.twin), dst=home, in_order=True, loc=loc)
            return
        yield COPY(src=whole(self.twin), dst=whole(self._product), in_order=True, loc=loc)
        value: Expr = Lanes(whole(self._product))
        value = call("add", cast(Lanes(home), self.twin.dtype), value) if add else value
        yield Map(home, cast(value, self.buffer.dtype), loc=loc)

    def starting_afresh(self, stmt: Stmt, ranges: Ranges, when: Expr = TRUE) -> list[Stmt] | None:
        """`stmt`, with its first product replacing all that L0C holds if `when`; None if no product is surely first."""
        if self.is_product(stmt):
            assert isinstance(stmt, Op)
            covers = stmt["c"] == whole(self.buffer)
            return [with_arguments(stmt, init=any_of([stmt.args.get("init", FALSE), when]))] if covers else None
        if not isinstance(stmt, For) or not is_pure(stmt.start) or not is_pure(stmt.stop):
            return None
        position = next((n for n, inner in enumerate(stmt.body) if mentions(inner, self.buffer)), None)
        first_trip = all_of([when, compare("eq", stmt.var, stmt.start)])
        first = (
            None if position is None else self.starting_afresh(stmt.body[position], inside(stmt, ranges), first_trip)
        )
        if position is None or first is None:
            return None
        loop = with_blocks(stmt, [(*stmt.body[:position], *first, *stmt.body[position + 1 :])])
        skipped = all_of([when, compare("ge", stmt.start, stmt.stop, ranges)])
        return [loop] if skipped == FALSE else [If(skipped, tuple(self.zero_twin(stmt.loc)), loc=stmt.loc), loop]


@dataclass
class _Walk:
    """Rewrites one block, knowing at each statement where the value is."""

    accumulator: _Accumulator
    value: _Value
    ranges: Ranges
    result: list[Stmt] = field(default_factory=list)

    def block(self, block: Block, needed_after: bool) -> Block:
        for position, stmt in enumerate(block):
            if mentions(stmt, self.accumulator.buffer):
                rest = block[position + 1 :]
                self._statement(stmt, self.accumulator.is_needed(rest, after(stmt, self.ranges), needed_after))
            else:
                self.result.append(stmt)
            self.ranges = after(stmt, self.ranges)
        return tuple(self.result)

    def _statement(self, stmt: Stmt, needed_after: bool) -> None:
        acc = self.accumulator
        users = [inner for inner in statements([stmt]) if own_uses(inner, acc.buffer)]
        if not acc.is_needed((stmt,), self.ranges, needed_after):
            self.value = _Value.UNDEFINED
        if acc.is_clear(stmt):
            self.value = _Value.ZERO
        elif all(map(acc.is_product, users)) and (not blocks_of(stmt) or self._may_stay_in_l0c(users)):
            self._products(stmt)
        elif acc.can_leave_directly(stmt) and self.value in (_Value.CUBE, _Value.BOTH):
            assert isinstance(stmt, Op)
            in_order = stmt["dst"].buffer.memory is not Memory.GM
            self.result.append(with_arguments(stmt, src=moved_to(acc.twin, stmt["src"]), in_order=in_order))
        elif isinstance(stmt, Parallel) or not blocks_of(stmt):
            self.move(_Value.VECTOR, stmt.loc)
            self.result.append(stmt)
            self.value = _Value.VECTOR if writes(stmt, acc.buffer) else self.value
        else:
            self._control_flow(stmt, needed_after)

    def _may_stay_in_l0c(self, products: list[Stmt]) -> bool:
        """A product that may replace the value cannot leave a part of it in UB."""
        restarts = any(isinstance(op, Op) and op.args.get("init", FALSE) != FALSE for op in products)
        return not restarts or self.value not in (_Value.VECTOR, _Value.SUM)

    def _products(self, stmt: Stmt) -> None:
        acc = self.accumulator
        if isinstance(stmt, Op) and not self._may_stay_in_l0c([stmt]):
            self.move(_Value.VECTOR, stmt.loc)
            clear = Map(stmt["c"], const(0, acc.buffer.dtype), loc=stmt.loc)
            self.result.append(If(stmt["init"], (clear,), loc=stmt.loc))
            stmt = with_arguments(stmt, init=None)
        products = [stmt]
        if self.value in (_Value.ZERO, _Value.VECTOR):
            products = acc.starting_afresh(stmt, self.ranges) or [*acc.zero_twin(stmt.loc), stmt]
        self.result += substitute(tuple(products), {acc.buffer: acc.twin})
        self.value = _Value.SUM if self.value in (_Value.VECTOR, _Value.SUM) else _Value.CUBE

    def _control_flow(self, stmt: Stmt, needed_after: bool) -> None:
        """Every way into and out of the statement's blocks must agree: on L0C if that works, and else on UB."""
        acc, loops = self.accumulator, not isinstance(stmt, If)
        if in_heading := bool(own_uses(stmt, acc.buffer)):
            self.move(_Value.VECTOR, stmt.loc)
        carried = loops and (in_heading or acc.is_needed(blocks_of(stmt)[0], inside(stmt, self.ranges), False))
        needed = needed_after or carried
        for meeting in (_Value.CUBE, _Value.VECTOR):
            start = (meeting if needed else _Value.UNDEFINED) if loops else self.value
            walks = [_Walk(acc, start, inside(stmt, self.ranges, n)) for n in range(len(blocks_of(stmt)))]
            for walk, body in zip(walks, blocks_of(stmt), strict=True):
                walk.block(body, needed)
            ends = {walk.value for walk in walks} | ({self.value} if loops else set())
            if not needed or (not in_heading and ends.isdisjoint((_Value.VECTOR, _Value.SUM))):
                break
        for walk in (*walks, *[self] * loops) if needed else ():
            walk.move(meeting, stmt.loc)
        self.result.append(with_blocks(stmt, (tuple(walk.result) for walk in walks)))
        self.value = meeting if needed else _Value.UNDEFINED

    def move(self, wanted: _Value, loc: Location | None) -> None:
        """Make one memory hold the whole value: UB from anywhere, or L0C if no part is in UB alone."""
        acc = self.accumulator
        if self.value is _Value.ZERO and wanted is _Value.CUBE:
            self.result += acc.zero_twin(loc)
        elif self.value is _Value.ZERO:
            self.result.append(Map(whole(acc.buffer), const(0, acc.buffer.dtype), loc=loc))
        elif wanted is _Value.VECTOR and self.value in (_Value.CUBE, _Value.SUM):
            self.result += acc.fetch(self.value is _Value.SUM, loc)
            wanted = _Value.BOTH if self.value is _Value.CUBE else wanted
        self.value = _Value.BOTH if self.value is _Value.BOTH else wanted
