"""Turn the tile statements among threads into loops over elements.

    copy(A[r +: 64], a)   ->   for i in parallel(64): a[i] = A[r + i]

A statement that the block shares becomes a `Parallel`. One on a thread's own array, or whose operands differ from
thread to thread, becomes a serial loop of each thread. A fragment that is only ever used as a few scalars is given
to each thread, as mainline TileLang replicates it; any other is one tile, in UB.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from compiler.errors import CompileError
from compiler.ir.arithmetic import all_of, ceil_div, compare, minimum, product
from compiler.ir.build import ONE, TRUE, ZERO, call, cast, const, constant, element_at, expr, long_extents, nest
from compiler.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Const,
    Expr,
    For,
    If,
    Instr,
    Kernel,
    Lanes,
    Launch,
    Load,
    Map,
    Node,
    Op,
    Parallel,
    Scope,
    Spread,
    Stmt,
    Store,
    Threads,
    Unplaced,
    Var,
    View,
)
from compiler.ir.thread_functions import Order
from compiler.ir.traverse import (
    buffers_in,
    find,
    map_blocks,
    map_launches,
    operands_of,
    rewrite,
    statements,
    update_buffers,
    uses,
)
from compiler.operations.copy import COPY
from compiler.operations.matrix import GEMM
from compiler.operations.printing import PRINTF
from compiler.operations.reduce import REDUCE, identity_of
from compiler.operations.threads import DO
from compiler.options import Context
from compiler.simt.products import around_products
from compiler.simt.regions import Divergence, do, effect, has_threads, is_local, map_regions, own_touches, touches
from isa_spec.dtypes import DType
from isa_spec.machine import Arch, Memory
from isa_spec.simt import WARP, WIDEST_ACCESS

_WORD = 4
Body = Callable[[Sequence[Expr]], Block]


def run(kernel: Kernel, context: Context) -> Kernel:
    if not has_threads(kernel.body):
        return kernel
    regions = [stmt for stmt in statements(kernel.body) if isinstance(stmt, Threads)]
    if context.platform.arch is not Arch.A5:
        first, name = regions[0], context.platform.name
        loc = first.loc and replace(first.loc, line=first.cause_line or first.loc.line)
        hint = 'compile with platform="A5", or use only tile statements: T.copy, T.gemm, T.Parallel and the reductions'
        raise CompileError(f"T.{first.cause or 'SimtVF'} is thread-level code, and {name} runs no threads", loc, hint)
    if not context.choices.spill:  # which is the last resort of a kernel that does not fit
        kernel = map_launches(kernel, _with_products_apart)
        regions = [stmt for stmt in statements(kernel.body) if isinstance(stmt, Threads)]
    private = {buffer.name for region in regions for buffer in _replicated(region, kernel)}
    kernel = update_buffers(kernel, lambda b: replace(b, memory=Unplaced.LOCAL) if b.name in private else b)
    return map_regions(kernel, lambda region, ranges: _Lowering(region, context).block(region.body, False))


def _with_products_apart(launch: Launch) -> Launch:
    match launch.body:
        case [Threads() as region] if launch.mainline and (body := around_products(region, {})):
            return replace(launch, body=body)
    return launch


def _replicated(region: Threads, kernel: Kernel) -> Iterator[Buffer]:
    divergence, inside = Divergence(region), set(statements(region.body))
    shared = {b.storage for s in statements(kernel.body) if s not in inside for b in buffers_in(operands_of(s))}
    elsewhere = (s for s in statements(kernel.body) if isinstance(s, Threads) and s is not region)
    shared.update(buffer.storage for buffer in buffers_in(list(elsewhere)))
    for stmt in inside:
        in_loop = touches(stmt.body) if isinstance(stmt, Parallel) else ()
        shared.update(touch.buffer.storage for touch in in_loop if touch.writes)
        for touch in own_touches(stmt):
            is_fill = isinstance(stmt, Map) and not find(stmt.value, Lanes)
            is_scalar = is_fill if touch.indices is None else not divergence.varies(*touch.indices)
            if not is_scalar or touch.is_atomic or touch.buffer.alias_of:
                shared.add(touch.buffer.storage)
    return (b for b in buffers_in(region) if b.memory is Unplaced.FRAGMENT and b.storage not in shared)


def unravel(position: Expr, extents: Sequence[Expr]) -> list[Expr]:
    steps = []
    for extent in reversed(extents[1:]):
        steps.append(position % extent)
        position = position // extent
    return [position, *reversed(steps)] if extents else []


def _element(view: View, steps: Sequence[Expr], extents: Sequence[Expr]) -> Load:
    """Axes longer than 1 match one for one if they can, and otherwise elements match in row-major order."""
    if len(extents) != len(own := long_extents(view)) or any(
        (constant(a - b) or 0) > 0 for a, b in zip(extents, own, strict=True)
    ):
        position = sum((step * product(extents[axis + 1 :]) for axis, step in enumerate(steps)), expr(0))
        steps = unravel(position, own)
    return element_at(view, steps)


class _Lowering:
    def __init__(self, region: Threads, context: Context) -> None:
        self.region, self.context, self.divergence = region, context, Divergence(region)

    def block(self, block: Block, is_own: bool, is_apart: bool = False) -> Iterator[Stmt]:
        """With `is_own`, the statements are already one thread's share."""
        for stmt in block:
            self.loc, self.is_own = stmt.loc, is_own or self._is_each_threads(stmt)
            self.is_apart = is_apart
            if isinstance(stmt, Instr | Scope | Threads):
                raise CompileError("this cannot stand among threads", stmt.loc, "put it outside the thread region")
            if isinstance(stmt, Map) or (isinstance(stmt, Op) and stmt.operation not in (DO, PRINTF)):
                yield from self._tile_statement(stmt)
            elif isinstance(stmt, Parallel):
                is_serial, body = self.is_own, tuple(self.block(stmt.body, True))
                axes = list(zip(stmt.vars, stmt.extents, strict=True))
                yield from nest(axes, body, stmt.loc) if is_serial else [replace(stmt, body=body)]
            elif isinstance(stmt, Store) and stmt.buffer.memory is Unplaced.FRAGMENT and not (is_own or is_apart):
                yield (
                    stmt
                    if self.divergence.varies(stmt)
                    else Parallel((self._var("once"),), (ONE,), (stmt,), loc=stmt.loc)
                )
            else:
                apart = is_apart or self.divergence.diverges(stmt)
                yield map_blocks(stmt, lambda inner: self.block(inner, is_own, apart))  # noqa: B023

    def _is_each_threads(self, stmt: Stmt) -> bool:
        if isinstance(stmt, Parallel):
            written = [touch for touch in touches(stmt.body) if touch.writes]
            own = bool(written) and all(is_local(t.buffer) for t in written)
            by_index = any(uses(index, stmt.vars) for touch in written for index in touch.indices or ())
            return (own and by_index) or self.divergence.varies(*stmt.extents)
        operands = operands_of(stmt)
        return any(map(is_local, buffers_in(operands))) or self.divergence.varies(*operands)

    def _var(self, name: str, dtype: DType = DType.I32, mutable: bool = False) -> Var:
        return Var(self.context.names.fresh(name), dtype, mutable)

    def _store(self, element: Load, value: Expr) -> Store:
        return Store(element.buffer, element.indices, cast(value, element.dtype), loc=self.loc)

    def _loops(self, extents: Sequence[Expr], body: Body, element_bytes: int = _WORD) -> Block:
        """Each thread takes a whole word of narrow elements, or as wide a piece of its own as it can."""
        last = constant(extents[-1]) if extents else None
        run = (last or 1) if self.is_own else max(_WORD // element_bytes, 1)
        if not last or last % run or run == 1:
            variables = [self._var("i") for _ in extents]
            inner = body(variables)
        else:
            extents, part = [*extents[:-1], expr(last // run)], self._var("part")
            variables = [self._var("i") for _ in extents]
            inner = body([*variables[:-1], variables[-1] * run + part])
            inner = (For(part, ZERO, expr(run), inner, vector_bytes=WIDEST_ACCESS, loc=self.loc),)
        if self.is_own:
            return nest(list(zip(variables, extents, strict=True)), inner, self.loc)
        return (Parallel(tuple(variables) or (self._var("once"),), tuple(extents) or (ONE,), inner, loc=self.loc),)

    def _tile_statement(self, stmt: Map | Op) -> Block:
        if isinstance(stmt, Map):
            return self._map(stmt)
        if stmt.operation in (COPY, REDUCE, GEMM):
            return {COPY: self._copy, REDUCE: self._reduce, GEMM: self._gemm}[stmt.operation](stmt)
        raise CompileError(
            f"{stmt.operation.name} cannot stand among threads", stmt.loc, "put it outside the thread region"
        )

    def _map(self, stmt: Map) -> Block:
        extents = long_extents(stmt.dst)
        if (
            stmt.packed
            or stmt.count is not None
            or any(lanes.spread is not Spread.FLAT for lanes in find(stmt.value, Lanes))
        ):
            raise CompileError("this vector operation cannot stand among threads", stmt.loc, "use T.Parallel")

        def body(steps: Sequence[Expr]) -> Block:
            def in_lane(node: Node) -> Node:
                if getattr(node, "function", None) == "lane":
                    return cast(sum((s * product(extents[n + 1 :]) for n, s in enumerate(steps)), expr(0)), DType.I32)
                return _element(node.view, steps, extents) if isinstance(node, Lanes) else node

            return (self._store(_element(stmt.dst, steps, extents), rewrite(stmt.value, in_lane)),)

        return self._loops(extents, body)

    def _copy(self, op: Op) -> Block:
        src, dst = op["src"], op["dst"]
        extents, other = long_extents(src), long_extents(dst)
        is_load = src.buffer.memory is Memory.GM and dst.buffer.memory is not Memory.GM
        if len(extents) == len(other):
            extents = list(map(minimum, extents, other))
        elif dst.buffer.memory is Memory.GM or (constant(product(extents) - product(other)) or 0) > 0:
            extents = other
        pad = op.args.get("pad", const(0, dst.buffer.dtype))

        def body(steps: Sequence[Expr]) -> Block:
            source, target = _element(src, steps, extents), _element(dst, steps, extents)
            value = cast(source, target.dtype)
            if "atomic" in op.args:
                added = effect(
                    self.context.names, "atomic_add", target, value, value, int(Order.RELAXED), dtype=target.dtype
                )
                return (do(added, self.loc),)
            if is_load and not (isinstance(pad, Const) and pad.value == 0):
                axes = zip(source.indices, src.buffer.shape, strict=True)
                inside = all_of(test for i, n in axes for test in (compare("ge", i, 0), compare("lt", i, n)))
                value = call("select", inside, value, pad, dtype=target.dtype)
            return (self._store(target, value),)

        is_short = is_load and product(extents) != product(other)
        padding = self._map(Map(dst, pad)) if is_short else ()
        return (*padding, *self._loops(extents, body, min(src.buffer.dtype.size, dst.buffer.dtype.size)))

    def _accumulator(self, dtype: DType) -> Var:
        return self._var("total", DType.F32 if dtype.is_float else dtype if dtype.bits >= 32 else DType.I32, True)

    def _reduce(self, op: Op) -> Block:
        """A warp takes each long row, and a thread each short one."""
        src, dst, how, axis = op["src"], op["dst"], op["how"], constant(op["axis"]) or 0
        length, kept = src.extents[axis], [e for n, e in enumerate(src.extents) if n != axis and e != ONE]
        whole_warps = not (self.is_own or self.is_apart) and (constant(product(self.region.extents)) or 0) % WARP == 0
        lanes = WARP if whole_warps and (constant(length) or WARP) >= WARP and axis == len(src.extents) - 1 else 1
        total, trip = self._accumulator(dst.buffer.dtype), self._var("k")

        def body(steps: Sequence[Expr]) -> Block:
            lane, remaining = steps[-1] if lanes > 1 else ZERO, iter(steps)
            offsets = [
                trip * lanes + lane if n == axis else ZERO if e == ONE else next(remaining)
                for n, e in enumerate(src.extents)
            ]
            term = Load(src.buffer, tuple(origin + offset for origin, offset in zip(src.origin, offsets, strict=True)))
            add = Assign(total, call(how, total, cast(term, total.dtype)), loc=self.loc)
            target = _element(dst, steps[: len(kept)], kept)
            result = call(how, total, cast(target, total.dtype)) if op.flag("accumulate") else total
            across = effect(self.context.names, f"warp_{how}", total, dtype=total.dtype)
            return (
                Assign(total, identity_of(how, total.dtype), loc=self.loc),
                For(
                    trip,
                    ZERO,
                    ceil_div(length, lanes),
                    (If(compare("lt", offsets[axis], length), (add,), loc=self.loc),),
                    loc=self.loc,
                ),
                *([Assign(total, across, loc=self.loc)] if lanes > 1 else []),
                If(compare("eq", lane, 0) if lanes > 1 else TRUE, (self._store(target, result),), loc=self.loc),
            )

        return self._plain_loops([*kept, *[expr(WARP)] * (lanes > 1)], body)

    def _plain_loops(self, extents: Sequence[Expr], body: Body) -> Block:
        if not self.is_own:
            return self._loops(extents, body)
        variables = [self._var("i") for _ in extents]
        return nest(list(zip(variables, extents, strict=True)), body(variables), self.loc)

    def _gemm(self, op: Op) -> Block:
        a, b, c, k = op["a"], op["b"], op["c"], self._var("k")
        total, depth = self._accumulator(c.buffer.dtype), a.extents[-2 if op.flag("transpose_a") else -1]
        self.context.explain(
            "thread-tiles", "this product runs on threads, since they keep values across it", op.loc, False
        )

        def at(view: View, row: Expr, column: Expr, transposed: bool = False) -> Load:
            row, column = (column, row) if transposed else (row, column)
            return Load(view.buffer, (*view.origin[:-2], view.origin[-2] + row, view.origin[-1] + column))

        def body(steps: Sequence[Expr]) -> Block:
            i, j = steps
            factors = at(a, i, k, op.flag("transpose_a")), at(b, k, j, op.flag("transpose_b"))
            term = call("mul", *(cast(factor, total.dtype) for factor in factors))
            start = call("select", op.args.get("init", ZERO), const(0, total.dtype), cast(at(c, i, j), total.dtype))
            return (
                Assign(total, start, loc=self.loc),
                For(k, ZERO, depth, (Assign(total, call("add", total, term), loc=self.loc),), loc=self.loc),
                self._store(at(c, i, j), total),
            )

        return self._plain_loops(c.extents[-2:], body)
