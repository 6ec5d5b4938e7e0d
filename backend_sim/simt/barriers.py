"""Where the warps of a block, or all those of a launch, wait for each other."""

from backend_sim.native.intrinsics import popcount, wrap
from backend_sim.simt import events, order, undefined
from backend_sim.simt.events import Event, Field
from backend_sim.simt.exchange import broadcast
from backend_sim.simt.rows import nonzero_lanes
from backend_sim.simt.state import Frame, Kind, Op, State, Stop, Warp, row_address, row_of, tick
from isa_spec.simt import WARP


def barrier_of(frame: Frame, warp: Warp) -> Op:
    return frame.routine.ops[warp.pc - 1]


def arrive(frame: Frame, warp: Warp, op: Op) -> int:
    """The warp's `pc` is already past the barrier."""
    launch = frame.launch
    if warp.parked > 0:
        return Stop.PARTIAL_BARRIER
    expected = len(frame.warps) if op.target == 0 else (op.target + WARP - 1) // WARP
    if launch.timing:
        event = Event.BARRIER if op.kind == Kind.BARRIER else Event.GRID_BARRIER
        events.begin(launch, warp, event | expected << Field.DETAIL | op.how << Field.BARRIER_ID, op.line)
        warp.pending = 0
    if launch.surveying and frame.routine.surveys_few:
        return Stop.GO_ON
    warp.state = State.AT_BARRIER if op.kind == Kind.BARRIER else State.AT_GRID_BARRIER
    frame.arrivals[op.how] += 1
    if frame.arrivals[op.how] < expected:
        return Stop.YIELD
    return _all_arrived(frame, warp, op)


def _all_arrived(frame: Frame, last: Warp, op: Op) -> int:
    launch, count, members = frame.launch, 0, 0
    is_whole_block, frame.arrivals[op.how] = frame.arrivals[op.how] == len(frame.warps), 0
    for number in range(len(frame.warps)):
        warp = frame.warps[number]
        if _waits_at(frame, warp, op):
            if warp.pc != last.pc and op.target == 0:
                frame.value = number
                return Stop.OTHER_BARRIER
            members |= wrap(1 << number)
            if op.gives_result:
                count += popcount(nonzero_lanes(row_address(frame, warp, op.a)) & warp.mask)
    if launch.checking:
        order.meet(frame, members, is_whole_block)
    for number in range(len(frame.warps)):
        warp = frame.warps[number]
        if _waits_at(frame, warp, op):
            warp.state = State.RUNS if op.kind == Kind.BARRIER else warp.state
            if op.gives_result:
                broadcast(row_address(frame, warp, op.result), warp.mask, count)
                undefined.mark(frame, row_of(frame, warp, op.result), warp.mask, 0, 0)
    if op.kind == Kind.GRID_BARRIER:
        frame.grid_generation = launch.grid_generation + 1
        launch.grid_arrivals += 1
        if launch.grid_arrivals == launch.streams:
            launch.grid_arrivals, launch.grid_time = 0, launch.clock
            launch.grid_generation += 1
            launch.version += 1
    return Stop.YIELD


def _waits_at(frame: Frame, warp: Warp, op: Op) -> bool:
    return warp.state in (State.AT_BARRIER, State.AT_GRID_BARRIER) and barrier_of(frame, warp).how == op.how


def leave_grid_barrier(frame: Frame) -> None:
    if 0 < frame.grid_generation <= frame.launch.grid_generation:
        frame.grid_generation, frame.invalidated = 0, tick(frame.launch)
        for number in range(len(frame.warps)):
            frame.warps[number].state = State.RUNS
