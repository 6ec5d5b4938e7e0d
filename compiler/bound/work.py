"""Counts the work that a kernel's source asks for, without running it.

Every count errs low. What depends on data counts as nothing, and so does whatever a compiler could fold into a
neighbour or leave out: conversions, copies on chip, repeated subexpressions, and results that nothing uses.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from compiler.bound.coverage import Access, covered_elements
from compiler.bound.domain import Domain, Tables
from compiler.bound.place import Place, exits
from compiler.ir.arithmetic import minimum, product
from compiler.ir.build import FALSE, ONE, TRUE, ZERO, call, cast, const, constant, expr
from compiler.ir.fold import fold
from compiler.ir.functions import CONVERSIONS
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Call,
    Const,
    Expr,
    For,
    Fused,
    If,
    Kernel,
    Lanes,
    Launch,
    Load,
    Map,
    Node,
    Op,
    Parallel,
    Scope,
    Stmt,
    Store,
    Threads,
    Var,
    View,
)
from compiler.ir.traverse import (
    assigned_in,
    blocks_of,
    buffers_in,
    find,
    leaves,
    map_operands,
    operands_of,
    statements,
    substitute,
    uses,
)
from compiler.operations.convolution import FIXPIPE, LOAD_NZ
from compiler.operations.copy import COPY
from compiler.operations.matrix import GEMM, MMA
from compiler.operations.reduce import REDUCE
from isa_spec.dtypes import DType
from isa_spec.footprint import Use
from isa_spec.listing import Role
from isa_spec.machine import Memory

_FREE = frozenset({"cast", "reinterpret", "neg", "not", "select", "lane", *CONVERSIONS})


@dataclass(frozen=True)
class Work:
    multiply_adds: Mapping[DType, int]
    """Of the cube, by the type of its operands."""
    lane_operations: Mapping[tuple[str, DType], int]
    """Results of element-wise functions and steps of reductions, by function and type."""
    input_bytes: Mapping[str, int]
    """By tensor: the distinct bytes that are read before anything writes them."""
    output_bytes: Mapping[str, int]


def work_of(kernel: Kernel, sizes: Mapping[str, int | float], tensors: Mapping[str, np.ndarray]) -> Work:
    """`sizes` binds symbols and scalars. `tensors` may hold inputs that trip counts, conditions or addresses read."""
    return _Counter(kernel, sizes, tensors).work()


class _Counter:
    def __init__(self, kernel: Kernel, sizes: Mapping[str, int | float], tensors: Mapping[str, np.ndarray]) -> None:
        self.kernel = kernel
        scalars = (each for each in (*kernel.params, *kernel.symbols) if isinstance(each, Var) and each.name in sizes)
        self.sizes: dict[Var, Expr] = {var: const(sizes[var.name], var.dtype) for var in scalars}
        self.roles = {
            param: dict(kernel.roles).get(param.name, Role.INPUT)
            for param in kernel.params
            if isinstance(param, Buffer)
        }
        self.results = {param for param, role in self.roles.items() if role is not Role.WORKSPACE}
        self.writers = Counter(buffer for stmt in statements(kernel.body) for buffer in _written_by(stmt))
        self.live = _feeding(kernel, self.results)
        self.tables: Tables = {
            param: partial(np.reshape, tensors[param.name], self._shape(param))
            for param in self.roles
            if param.name in tensors and not self.writers[param] and param.dtype.is_int
            if tensors[param.name].size == np.prod(self._shape(param)) > 0
        }
        self.multiply_adds: Counter[DType] = Counter()
        self.lane_operations: dict[tuple[str, DType], dict[object, int]] = defaultdict(dict)
        self.reads: dict[Buffer, list[Access]] = defaultdict(list)
        self.writes: dict[Buffer, list[Access]] = defaultdict(list)
        self.versions: Counter[Buffer] = Counter()
        self.filled: dict[Buffer, tuple[Mapping[Var, int], list[Expr]]] = {}
        """Of a matrix on chip: the axes around its load, and how many of its rows and columns hold real data."""

    def work(self) -> Work:
        self._block(self.kernel.body, Place(Domain(self.tables), self.sizes))
        inputs = {
            buffer: [read for read in reads if all(read.origin == write.origin for write in self.writes[buffer])]
            for buffer, reads in self.reads.items()
            if self.roles[buffer.storage] is Role.INPUT
        }
        outputs = {buffer: each for buffer, each in self.writes.items() if buffer.storage in self.results}
        operations = {key: sum(counts.values()) for key, counts in self.lane_operations.items()}
        return Work(self.multiply_adds, operations, self._bytes(inputs), self._bytes(outputs))

    def _shape(self, buffer: Buffer) -> list[int]:
        return [max(constant(fold(substitute(extent, self.sizes), {})) or 0, 0) for extent in buffer.shape]

    def _bytes(self, accesses: Mapping[Buffer, list[Access]]) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for buffer, each in accesses.items():
            size = covered_elements(each, self._shape(buffer))
            sizes[buffer.storage.name] = max(sizes.get(buffer.storage.name, 0), size * buffer.dtype.bits // 8)
        return sizes

    def _block(self, block: Block, place: Place) -> Place:
        """Returns the place at its end."""
        for stmt in block:
            leaving = place.resolved(stmt.condition) if isinstance(stmt, If) and not stmt.orelse else TRUE
            place = self._statement(stmt, place)
            if exits(stmt):
                place = place.where(_negated(leaving))
        return place

    def _statement(self, stmt: Stmt, place: Place) -> Place:
        """Returns the place after it."""
        inner = place.forgetting(assigned_in([stmt]))
        match stmt:
            case Assign():
                if stmt.var.mutable and stmt.var in self.live:  # other values count where they are used
                    self._expression(place.resolved(stmt.value), place, ONE, set())
            case Scope() | Fused():
                return self._block(stmt.body, place)
            case Launch():
                self._block(stmt.body, _in_launch(stmt, place))
            case For():
                inner, past = place.through(stmt)
                self._block(stmt.body, inner)
                return past
            case Parallel():
                for var, extent in zip(stmt.vars, stmt.extents, strict=True):
                    inner, axis = inner.looping(var, ZERO, place.resolved(extent))
                    inner = replace(inner, lanes=inner.lanes | {axis})
                self._block(stmt.body, inner)
            case Threads():
                self._threads(stmt, inner)
            case If():
                condition = place.resolved(stmt.condition)
                self._block(stmt.then, place.where(condition))
                self._block(stmt.orelse, place.where(_negated(condition)))
            case _:
                for block in blocks_of(stmt):
                    self._block(block, inner.where(FALSE))
                own = map_operands(stmt, place.resolved)
                self._simple(own, place if _written_by(stmt) & self.live else place.where(FALSE))
        return place.after(stmt)

    def _threads(self, region: Threads, place: Place) -> None:
        """Only its traffic counts: the vector unit's rates say nothing of threads."""
        thread: Expr = ZERO
        for var, extent in reversed(list(zip(region.vars[1:], region.extents, strict=True))):
            place, axis = place.looping(var, ZERO, extent)
            thread = thread * extent + axis
        counted, self.lane_operations = self.lane_operations, defaultdict(dict)
        products, self.multiply_adds = self.multiply_adds, Counter()
        self._block(region.body, place.binding({region.vars[0]: thread}))
        self.lane_operations, self.multiply_adds = counted, products

    def _simple(self, stmt: Stmt, place: Place) -> None:
        match stmt:
            case Store():
                self._expression(stmt.value, place, ONE, set())
                self._touch(_element(stmt.buffer, stmt.indices), Use.WRITE, place)
            case Map():
                lanes = product(stmt.dst.extents) if stmt.count is None else stmt.count
                self._expression(stmt.value, place, lanes, set())
                self._touch(stmt.dst, Use.WRITE, place)
            case Op() if stmt.operation in (COPY, GEMM, MMA, REDUCE, LOAD_NZ, FIXPIPE):
                self._operation(stmt, place)
            case _:  # nothing is known of what it touches, so nothing that it may write counts as an input
                for buffer in _written_by(stmt):
                    self.writes[buffer].append(Access(place.domain.where(FALSE), (), ()))
        self.versions.update(_written_by(stmt))

    def _operation(self, op: Op, place: Place) -> None:
        for view, use in sorted(op.operation.uses(op), key=lambda pair: pair[1] is not Use.READ):
            is_read_too = (
                use is Use.UPDATE and op.operation not in (COPY, FIXPIPE) and constant(op.args.get("init", 0)) == 0
            )
            if use is Use.READ or is_read_too:
                self._touch(view, Use.READ, place)
            if use is not Use.READ:
                self._touch(view, Use.WRITE, place)
        if op.operation is COPY:
            self._note_load(op, place)
        elif op.operation is REDUCE:
            extents, axis = list(op["src"].extents), constant(op["axis"]) or 0
            extents[axis] -= 1
            self._count(op["how"], op["src"].buffer.dtype, op, place.domain.total(*extents))
        elif op.operation in (GEMM, MMA):
            self._multiply(op, place)

    def _multiply(self, op: Op, place: Place) -> None:
        result: View = op["c"]
        *batch, m, n = (ONE, ONE, *result.extents)
        (a_rows, k), (_, b_cols) = (self._real(op[name], op.flag(f"transpose_{name}"), place) for name in "ab")
        domain = place.domain
        if place.vector_core is not None:
            domain = domain.where(call("eq", place.vector_core, ZERO))
        self.multiply_adds[op["a"].buffer.dtype] += domain.total(*batch, minimum(m, a_rows), minimum(n, b_cols), k)

    def _note_load(self, op: Op, place: Place) -> None:
        """A ragged tile is padded, and multiplying the padding is not work that the computation needs."""
        src, dst = op["src"], op["dst"]
        is_whole = dst.extents[-2:] == dst.buffer.shape[-2:] and len(dst.extents) > 1
        if src.buffer.memory is Memory.GM:
            shape = map(expr, self._shape(src.buffer))
            spans = zip(src.extents, shape, src.origin, strict=True)
            real = [minimum(extent, size - first) for extent, size, first in spans if extent != ONE]
            is_whole &= [extent for extent in src.extents if extent != ONE] == list(dst.extents[-2:])
        else:
            is_whole &= src.buffer in self.filled
            real = self._real(replace(src, extents=dst.extents), op.flag("transpose"), place, sized=False)
        if is_whole and self.writers[dst.buffer.storage] == 1 and dst.buffer.memory is not Memory.GM:
            self.filled[dst.buffer] = place.domain.trips, real

    def _real(self, view: View, transposed: bool, place: Place, sized: bool = True) -> list[Expr]:
        """The rows and columns of a matrix operand that hold data. If not `sized`, its extents are transposed."""
        extents, origin = (ONE, ONE, *view.extents)[-2:], (ZERO, ZERO, *view.origin)[-2:]
        real = list(extents if sized or not transposed else extents[::-1])
        axes, filled = self.filled.get(view.buffer, ({}, []))
        if filled and axes.items() <= place.domain.trips.items() and all(map(place.domain.knows, (*filled, *origin))):
            real = [minimum(own, held - first) for own, held, first in zip(real, filled, origin, strict=True)]
        return real[::-1] if transposed else real

    def _touch(self, view: View, use: Use, place: Place) -> None:
        buffer = view.buffer
        if buffer.storage not in self.roles:
            return
        access = Access(place.domain, view.origin, view.extents)
        if use is Use.WRITE:
            self.writes[buffer].append(replace(access, domain=place.domain.where(FALSE)) if buffer.handoff else access)
        elif not self.writers[buffer.storage] or (place.in_text_order and not self.versions[buffer.storage]):
            self.reads[buffer].append(access)

    def _expression(self, value: Expr, place: Place, lanes: Expr, seen: set[object]) -> None:
        holds_data = any(each not in self.tables or each in self.roles for each in buffers_in(value))
        if (value, place.domain.guards) in seen or not holds_data:
            return
        seen.add((value, place.domain.guards))
        if isinstance(value, Load):
            self._touch(_element(value.buffer, value.indices), Use.READ, place)
            for inner in find(value.indices, Load):
                self._touch(_element(inner.buffer, inner.indices), Use.READ, place)
        elif isinstance(value, Lanes):
            self._touch(value.view, Use.READ, place)
        elif isinstance(value, Call):
            places = [place] * len(value.args)
            if value.function == "select":
                places[1:] = place.where(value.args[0]), place.where(_negated(value.args[0]))
            for arg, where in zip(value.args, places, strict=True):
                self._expression(arg, where, lanes, seen)
            if value.function not in _FREE and not any(_is_trivial(arg) for arg in value.args):
                function, results = value.function, self._results(value, place, lanes)
                if function == "div" and self._results(value.args[1], place, lanes) < results:
                    function = "mul"  # by a reciprocal that is taken once
                self._count(
                    function, value.args[0].type if value.args[0].type.is_float else value.dtype, value, results
                )

    def _results(self, value: Expr, place: Place, lanes: Expr) -> int:
        """How often an expression has to be computed, if each result is kept for as long as it holds."""
        domain = place.domain
        sizes = [product(operand.view.extents) for operand in find(value, Lanes)]
        repeating = set(domain.trips) - domain.axes_of([value])
        if any(self.writers[buffer.storage] for buffer in buffers_in(value)):
            repeating &= place.lanes
        results = max((domain.total(minimum(lanes, size)) for size in sizes), default=domain.total())
        for axis in repeating:
            results //= domain.trips[axis]
        return results

    def _count(self, function: str, dtype: DType, what: Node, results: int) -> None:
        counts = self.lane_operations[function, dtype]
        key = what, *(self.versions[buffer.storage] for buffer in buffers_in(what))
        counts[key] = max(counts.get(key, 0), results)


def _in_launch(launch: Launch, place: Place) -> Place:
    place, _ = place.looping(launch.block, ZERO, place.resolved(launch.blocks))
    multiplies = any(op.operation in (GEMM, MMA) for op in find(launch, Op))
    is_split = not launch.whole_tiles and any(uses(stmt, [launch.sub_block]) for stmt in launch.body)
    place, axis = place.looping(launch.sub_block, ZERO, expr(launch.vector_cores if is_split else 1))
    return replace(place, vector_core=axis, in_text_order=launch.mainline or not multiplies)


def _element(buffer: Buffer, indices: tuple[Expr, ...]) -> View:
    return View(buffer, indices, (ONE,) * len(indices))


def _negated(condition: Expr) -> Expr:
    return call("not", cast(condition, DType.BOOL))


def _is_trivial(value: Expr) -> bool:
    return isinstance(value, Const) and value.value in (0, 1, -1)


def _written_by(stmt: Stmt) -> set[Buffer]:
    """The storage that a statement may write, leaving out the statements nested in it."""
    match stmt:
        case Store():
            return {stmt.buffer.storage}
        case Map():
            return {stmt.dst.buffer.storage}
        case Op():
            return {view.buffer.storage for view, use in stmt.operation.uses(stmt) if Use.WRITE in use}
        case Assign() | For() | Parallel() | If() | Launch():
            return set()
    return {buffer.storage for buffer in buffers_in(operands_of(stmt))}


def _feeding(kernel: Kernel, results: set[Buffer]) -> set[Node]:
    """The buffers and variables from which something may flow into `results`."""
    flows = [
        ({stmt.var} if isinstance(stmt, Assign) else _written_by(stmt), set().union(*map(leaves, operands_of(stmt))))
        for stmt in statements(kernel.body)
    ]
    live: set[Node] = set(results)
    while True:
        read = {getattr(leaf, "storage", leaf) for written, leaves_ in flows if written & live for leaf in leaves_}
        if read <= live:
            return live
        live |= read
