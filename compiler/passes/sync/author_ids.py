"""Fitting the author's event ids onto the chip's eight for each pair of pipes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, count

import networkx as nx

from compiler.analysis.liveness import ALWAYS, Lifetime
from compiler.analysis.ranges import rewrite_with_ranges
from compiler.ir.arithmetic import Ranges, bounds, compare
from compiler.ir.build import FALSE, TRUE, call, expr, instr
from compiler.ir.nodes import Block, Expr, If, Op, Stmt
from compiler.ir.traverse import blocks_of
from compiler.operations.sync import SET_FLAG, WAIT_FLAG
from compiler.options import Context
from compiler.passes.sync.drains import require_sets_first
from isa_spec.machine import EVENT_IDS, PIPES, Core, Pipe, has_flag

Pair = tuple[Pipe, Pipe]
_MOST_VALUES = 64  # of a run-time id; one that may take more is not mapped


def is_authors_flag(stmt: Stmt) -> bool:
    return isinstance(stmt, Op) and stmt.operation in (SET_FLAG, WAIT_FLAG)


def _pair(op: Op) -> Pair:
    return Pipe(op["src"]), Pipe(op["dst"])


class AuthorIds:
    """Ids up to 7 stay as written where they can; larger ones take free ids, or share by lifetime.

    Where a pair of pipes has too many for that, or an id with no known bound, a wait for a larger id drains every pipe.
    """

    def __init__(self, stream: Block, core: Core, ranges: Ranges, context: Context) -> None:
        self.core, self._stream = core, stream
        self._values: dict[Op, range] = {}
        self._unmapped: set[Pair] = set()
        self._has_flags = context.platform.has_flags
        if self._has_flags:
            rewrite_with_ranges(stream, ranges, self._note)
        else:
            require_sets_first(stream, context.platform)
        written: dict[Pair, set[int]] = defaultdict(set)
        for op, values in self._values.items():
            written[_pair(op)].update(values)
            if values[-1] >= EVENT_IDS:
                context.portability(f"a card has event ids 0 to {EVENT_IDS - 1}; this one is mapped onto them", op.loc)
        self.physical = {pair: self._fit(pair, sorted(ids)) for pair, ids in written.items()}

    def _note(self, stmt: Stmt, ranges: Ranges) -> Block:
        if is_authors_flag(stmt) and isinstance(stmt, Op) and has_flag(self.core, *_pair(stmt)):
            low, high = bounds(stmt["id"], ranges)
            known = self._values.get(stmt, range(max(low, 0), max(low, 0) + 1))
            low, high = min(max(low, 0), known[0]), max(high, known[-1])
            self._values[stmt] = range(low, high + 1) if high - low < _MOST_VALUES else range(EVENT_IDS)
            if high - low >= _MOST_VALUES:
                self._unmapped.add(_pair(stmt))
        return (stmt,)

    def _fit(self, pair: Pair, ids: list[int]) -> dict[int, int]:
        as_written = {number: number for number in ids if number < EVENT_IDS}
        if pair in self._unmapped:
            return as_written
        if len(ids) <= EVENT_IDS:
            free = iter(number for number in range(EVENT_IDS) if number not in ids)
            return {number: number if number < EVENT_IDS else next(free) for number in ids}
        lifetimes = self._lifetimes(pair)
        graph: nx.Graph = nx.Graph()
        graph.add_nodes_from(ids)
        graph.add_edges_from(
            (a, b) for a, b in combinations(ids, 2) if any(x.overlaps(y) for x in lifetimes[a] for y in lifetimes[b])
        )
        colours = nx.greedy_color(graph)
        if max(colours.values()) >= EVENT_IDS:
            self._unmapped.add(pair)
            return as_written
        return colours

    def _lifetimes(self, pair: Pair) -> dict[int, list[Lifetime]]:
        """An event lives from a set to the wait that follows it in the same block; otherwise always."""
        result: dict[int, list[Lifetime]] = defaultdict(list)
        clock = count(1)

        def visit(block: Block) -> None:
            raised: dict[Expr, tuple[int, Op]] = {}
            for stmt in block:
                now = next(clock)
                if isinstance(stmt, Op) and stmt in self._values and _pair(stmt) == pair:
                    opened = raised.pop(stmt["id"], None)
                    if stmt.operation is SET_FLAG:
                        raised[stmt["id"]] = now, stmt
                    paired = stmt.operation is WAIT_FLAG and opened
                    for number in self._values[stmt] if opened or stmt.operation is WAIT_FLAG else ():
                        result[number].append(Lifetime(opened[0], now) if paired and opened else ALWAYS)
                for body in blocks_of(stmt):
                    visit(body)
            for _, op in raised.values():
                for number in self._values[op]:
                    result[number].append(ALWAYS)

        visit(self._stream)
        return result

    def taken(self, pair: Pair) -> set[int]:
        return set(self.physical.get(pair, {}).values())

    def lower(self, op: Op) -> Iterator[Stmt]:
        src, dst = _pair(op)
        if (src, dst) in self._unmapped:
            flag = instr(f"{op.operation.name}.{src}.{dst}", op["id"], loc=op.loc)
            drain = (instr("barrier.all", loc=op.loc),) if op.operation is WAIT_FLAG else ()
            fits = compare("lt", op["id"], EVENT_IDS)
            if fits in (TRUE, FALSE):
                yield from (flag,) if fits == TRUE else drain
            else:
                yield If(fits, (flag,), drain, loc=op.loc)
        elif self._has_flags and has_flag(self.core, src, dst):
            ids, values, number = self.physical[src, dst], self._values[op], op["id"]
            moved = [value for value in values if ids[value] != value]
            for value in moved:
                number = call("select", compare("eq", op["id"], value), expr(ids[value]), number, dtype=number.type)
            yield instr(f"{op.operation.name}.{src}.{dst}", number, loc=op.loc)
        elif op.operation is WAIT_FLAG and has_flag(self.core, src, dst):
            yield instr("barrier.all", loc=op.loc)  # this chip lacks all flags
        elif op.operation is WAIT_FLAG and src in PIPES[self.core] and dst in PIPES[self.core] and src is not Pipe.S:
            yield instr(f"barrier.{src if src is dst else 'all'}", loc=op.loc)  # this core lacks the flag
