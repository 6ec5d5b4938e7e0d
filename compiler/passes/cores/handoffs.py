"""Pair the copies through each hand-off buffer, and mark where each side signals and waits.

The n-th copy that touches the buffer on the cube core goes with the n-th on the vector cores, whatever their
order in the text. The writer also waits until what it is about to overwrite has been read.
"""

from collections import defaultdict
from dataclasses import dataclass

from compiler.analysis.ranges import inside, trip_count
from compiler.analysis.regions import boxes_apart
from compiler.errors import CompileError
from compiler.ir.arithmetic import Ranges, bounds, linear
from compiler.ir.build import constant
from compiler.ir.nodes import Block, Buffer, Call, For, If, Launch, Op, Scope, Stmt, View
from compiler.ir.traverse import statements, uses
from compiler.operations.copy import COPY
from compiler.operations.sync import HANDOFF, WAIT_CROSS, Step
from compiler.options import Context
from compiler.passes.cores.sites import Edits, Path, Site, meeting_depths, shared_depth, sites
from isa_spec.machine import CROSS_COUNTER_MAX, Core, Memory


@dataclass(frozen=True)
class _Pair:
    writer: Site
    reader: Site
    written: View
    depths: tuple[int, int]

    @property
    def places(self) -> tuple[Path, Path]:
        return self.writer.at_depth(self.depths[0]), self.reader.at_depth(self.depths[1])


def pair_handoffs(body: Block, launch: Launch, ranges: Ranges, context: Context) -> Block:
    copies: dict[Buffer, dict[Core, list[Site]]] = defaultdict(lambda: {core: [] for core in Core})
    for site in sites(body):
        if isinstance(site.stmt, Op) and site.stmt.operation is COPY and site.core:
            for view, _ in COPY.uses(site.stmt):
                is_paired = launch.cross_sync or view.buffer.temporary
                if view.buffer.handoff and view.buffer.memory is Memory.GM and is_paired:
                    copies[view.buffer][site.core].append(site)
    channels = [
        channel for buffer, sides in copies.items() for channel in _channels(_pairs(buffer, sides, launch), ranges)
    ]
    by_hand = any(isinstance(stmt, Op) and stmt.operation is WAIT_CROSS for stmt in statements(body))
    direct = [site.core for site in sites(body) if _is_publish(site.stmt)]  # these have the first numbers
    one_way = len({*direct, *(channel[0].writer.core for channel in channels)}) == 1 and not by_hand
    edits = Edits()
    for number, channel in enumerate(channels, len(direct)):
        capacity = 1 if len(channel) > 1 else _capacity(channel[0], ranges)
        _mark(channel, number, capacity, edits)
        if one_way and capacity and capacity < CROSS_COUNTER_MAX:
            message = "on a card nothing stops this copy from overwriting what the other core has yet to read"
            context.portability(message, channel[-1].writer.stmt.loc)
    return edits.apply(body) if copies else body


def _is_publish(stmt: Stmt) -> bool:
    return isinstance(stmt, Op) and stmt.operation is HANDOFF and stmt["step"] == Step.PUBLISH


def _pairs(buffer: Buffer, sides: dict[Core, list[Site]], launch: Launch) -> list[_Pair]:
    cube, vector = sides[Core.CUBE], sides[Core.VECTOR]
    if cube and vector and len(cube) != len(vector):
        message = f"{buffer.name} is copied {len(cube)} times on the cube core but {len(vector)} on the vector cores"
        unpaired = max(cube, vector, key=len)[min(len(cube), len(vector))]
        raise CompileError(message, unpaired.stmt.loc, "automatic cross-core sync pairs the n-th copy of each side")
    pairs = []
    for both in zip(cube, vector, strict=False):
        writers = [site for site in both if _destination(site).buffer == buffer]
        if len(writers) != 1:
            message = (
                f"this copy and its pair at {both[0].stmt.loc} both {'write' if writers else 'read'} {buffer.name}"
            )
            raise CompileError(message, both[1].stmt.loc, "one of each pair must write, and the other read")
        writer, reader = both if writers[0] is both[0] else both[::-1]
        depths = meeting_depths(writer, reader, launch, _level_read_whole(writer, reader))
        pairs.append(_Pair(writer, reader, _destination(writer), depths))
    return pairs


def _level_read_whole(writer: Site, reader: Site) -> int | None:
    """The writer's outermost loop of its own whose parts are all read at once, as when columns are read by rows."""
    assert isinstance(reader.stmt, Op)
    written, read = _destination(writer), reader.stmt["src"]
    for level in range(shared_depth(writer, reader), len(writer.around)):
        loop = writer.around[level]
        if isinstance(loop, For) and (trips := trip_count(loop) or 0) > 1:
            for start, part, whole in zip(written.origin, written.extents, read.extents, strict=True):
                if uses(start, [loop.var]) and 0 < trips * (constant(part) or 0) <= (constant(whole) or 0):
                    return level
    return None


def _destination(site: Site) -> View:
    assert isinstance(site.stmt, Op)
    return site.stmt["dst"]


def _channels(pairs: list[_Pair], ranges: Ranges) -> list[list[_Pair]]:
    """Pairs that may write the same bytes from the same side take turns in one channel."""

    def take_turns(a: _Pair, b: _Pair) -> bool:
        own_places = all(x != y[: len(x)] and y != x[: len(y)] for x, y in zip(a.places, b.places, strict=True))
        return a.writer.core is b.writer.core and own_places and not boxes_apart(a.written, b.written, ranges)

    channels: list[list[_Pair]] = []
    for pair in pairs:
        home = next((channel for channel in channels if all(take_turns(pair, other) for other in channel)), None)
        if home is None:
            channels.append([pair])
        else:
            home.append(pair)
    return channels


def _capacity(pair: _Pair, ranges: Ranges) -> int | None:
    """How many hand-offs the writer may be ahead; None if it never needs to wait."""
    for stmt in pair.writer.around:
        ranges = inside(stmt, ranges)
    loops = [stmt for stmt in pair.writer.around[: pair.depths[0]] if not isinstance(stmt, If)]
    ahead = 1
    for level, loop in reversed(list(enumerate(loops))):
        distinct, trips = _distinct_iterations(pair.written, loop, ranges), None
        if isinstance(loop, For):
            trips = trip_count(loop)
        if distinct and trips and trips <= distinct:
            ahead *= trips
            continue
        wraps_evenly = level == 0 or (trips is not None and trips % distinct == 0)
        return min(ahead * distinct if wraps_evenly else ahead, CROSS_COUNTER_MAX)
    return None if ahead <= CROSS_COUNTER_MAX else CROSS_COUNTER_MAX


def _distinct_iterations(view: View, loop: Stmt, ranges: Ranges) -> int:
    """How many iterations in a row are sure to write different elements."""
    best = 1
    for start, extent in zip(view.origin, view.extents, strict=True):
        if not isinstance(loop, For):
            break
        moving = {term: step for term, step in linear(start).terms.items() if uses(term, [loop.var])}
        if len(moving) == 1 and abs(sum(moving.values())) >= bounds(extent, ranges)[1]:
            (term,) = moving
            if term == loop.var:
                return 1 << 62
            if isinstance(term, Call) and term.function == "floormod" and linear(term.args[0]).terms.get(loop.var) == 1:
                best = max(best, constant(term.args[1]) or 1)
    return best


def _mark(channel: list[_Pair], number: int, capacity: int | None, edits: Edits) -> None:
    for pair in channel:
        (written_at, read_at), writer, reader = pair.places, pair.writer, pair.reader
        steps = [(edits.after[written_at], writer, Step.PUBLISH), (edits.before[read_at], reader, Step.AWAIT)]
        if capacity:
            steps += [(edits.before[written_at], writer, Step.ACQUIRE), (edits.after[read_at], reader, Step.RELEASE)]
        for place, site, step in steps:
            assert site.core
            marker = HANDOFF(
                step=str(step), buffer=pair.written.buffer.name, channel=number, capacity=capacity, loc=site.stmt.loc
            )
            place.append(Scope(site.core, (marker,)))
