"""Puts what stopped threads, and what their checks found, into words."""

from collections.abc import Iterator

from backend_sim.decode.sites import Numbering, Region
from backend_sim.findings import Finding, FindingKind
from backend_sim.simt.barriers import barrier_of
from backend_sim.simt.function import Line
from backend_sim.simt.races import Report, Use, stream_of, thread_of, use_of
from backend_sim.simt.state import Frame, Kind, Launch, State, Stop, Warp
from isa_spec.footprint import Use as LineUse
from isa_spec.simt import WARP
from isa_spec.spelling import spell_mnemonic

_VERBS = {Use.READS: "reads", Use.ATOMIC_READS: "reads", Use.UPDATES: "atomically updates", Use.WRITES: "writes"}
_MEND_STALE = (
    "The reader's data cache took the line before that, and may still hold it: read it with T.ldcg, or "
    'after an atomic with memory_order="acquire"'
)
_MEND_BLOCKS = (
    "Nothing orders the two: blocks run in any order, so give each its own elements, use atomics, or "
    "release the data to an atomic that the reader acquires"
)
_MEND_IN_BLOCK = "Nothing orders the two: put T.sync_threads() between them, or use atomics"


def _name(line: Line) -> str:
    return spell_mnemonic(line.instruction.opcode, line.instruction.form)


def _block(stream: int, vector_cores: int) -> str:
    block = f"block {stream // vector_cores}"
    return block if vector_cores == 1 else f"vector core {stream % vector_cores} of {block}"


def _first_thread(warp: Warp, lanes: int) -> int:
    return warp.number * WARP + (lanes & -lanes).bit_length() - 1


def _element(numbering: Numbering, region: Region, offset: int) -> str:
    declared = numbering.declaration(region)
    return (
        f"element {offset // declared.dtype.size} of {region.name}" if declared else f"byte {offset} of {region.name}"
    )


def hazards(launch: Launch, numbering: Numbering, vector_cores: int) -> Iterator[Finding]:
    """One finding for each kind and set of lines."""
    seen = set()
    for start in range(0, launch.reports.used, Report.SIZE):
        entry = launch.reports.words[start : start + Report.SIZE].tolist()
        line, other = (numbering.thread_lines[entry[word]] for word in (Report.LINE, Report.OTHER_LINE))
        who, other_who = entry[Report.WHO], entry[Report.OTHER_WHO]
        key = entry[Report.IS_STALE], entry[Report.REGION], frozenset((line.location, other.location))
        if key in seen:
            continue
        seen.add(key)
        mine, theirs = (
            f"thread {thread_of(each)} of {_block(stream_of(each), vector_cores)} {_VERBS[use_of(each)]}"
            for each in (who, other_who)
        )
        what = _element(numbering, numbering.regions[entry[Report.REGION]], entry[Report.OFFSET])
        clash = f"{mine} {what} at {line.location}, and {theirs} it at {other.location}"
        if entry[Report.IS_STALE]:
            kind, mend = FindingKind.STALE_CACHE, _MEND_STALE
        else:
            kind, mend = FindingKind.RACE, _MEND_IN_BLOCK if stream_of(who) == stream_of(other_who) else _MEND_BLOCKS
        yield Finding.of(kind, f"{clash}. {mend}", line.location, other.location)


def fault(frame: Frame, numbering: Numbering) -> Finding:
    lines, block = numbering.thread_lines, _block(frame.stream, frame.vector_cores)
    op, warp = frame.routine.ops[frame.op], frame.warps[frame.warp]
    if frame.stop == Stop.STRANDED:
        warp = next(each for each in frame.warps if each.state != State.ENDED)
        waiting = sum(each.mask.bit_count() for each in frame.warps if each.state != State.ENDED and each.pc == warp.pc)
        message = f"only {waiting} of the {frame.routine.threads} threads of {block} reach this barrier"
        return Finding.of(
            FindingKind.DEADLOCK, f"{message}, and it waits for more", lines[barrier_of(frame, warp).line].location
        )
    line = lines[op.line]
    match frame.stop:
        case Stop.PARTIAL_BARRIER:
            first = _first_thread(warp, warp.lanes & ~warp.mask)
            message = f"only some threads of {block} reach this barrier: thread {first} went another way than its warp"
            return Finding.of(FindingKind.DEADLOCK, message, line.location)
        case Stop.OTHER_BARRIER:
            other = lines[barrier_of(frame, frame.warps[frame.value]).line].location
            message = f"only some threads of {block} reach this barrier: warp {frame.value} waits at {other} instead"
            return Finding.of(FindingKind.DEADLOCK, message, line.location, other)
        case Stop.HUNG:
            message = f"the threads of {block} have run through the instruction budget of {frame.core.budget:,}"
            return Finding.of(FindingKind.DEADLOCK, f"{message}. If this loop does end, raise it", line.location)
    who, verb = (
        f"thread {warp.number * WARP + frame.lane} of {block}",
        "writes" if LineUse.WRITE in line.use else "reads",
    )
    if line.region is None:
        verb = "writes" if line.mnemonic == "tst_stack" else verb
        name, size, element = "a local array", op.target, op.size
    else:
        declared = numbering.declaration(line.region)
        name, size = line.region.name, frame.places[op.place].size
        element = declared.dtype.size if declared else op.size
    if frame.stop == Stop.OUT_OF_BOUNDS:
        message = f"{_name(line)} {verb} index {frame.value // element} of {name}, which has {size // element} elements"
        return Finding.of(FindingKind.OUT_OF_BOUNDS, f"{message} ({who})", line.location)
    if frame.stop == Stop.MISALIGNED:
        message = f"{_name(line)} needs a multiple of {op.size} bytes, and starts at byte {frame.value} of {name}"
        return Finding.of(FindingKind.MISALIGNED, f"{message} ({who})", line.location)
    return Finding.of(FindingKind.READ_ONLY, f"{_name(line)} writes to {name}, whose array is read-only", line.location)


def deadlock(frames: list[Frame], numbering: Numbering, is_all_resident: bool) -> Finding:
    """Starts from a warp that waits for its own lanes, since the others are then waiting for it."""
    spinning = [(frame, warp) for frame in frames for warp in frame.warps if warp.state == State.RUNS]
    late = "" if is_all_resident else ". The launch has more blocks than cores, and the rest start only when these end"
    if not spinning:
        frame = frames[0]
        line = numbering.thread_lines[barrier_of(frame, frame.warps[0]).line]
        message = f"only {frame.launch.grid_arrivals} of the {frame.launch.streams} blocks reach this barrier{late}"
        return Finding.of(FindingKind.DEADLOCK, message, line.location)
    frame, warp = next((each for each in spinning if _holds_lanes_back(*each)), spinning[0])
    who = f"thread {_first_thread(warp, warp.mask)} of {_block(frame.stream, frame.vector_cores)}"
    message = f"{who} loops here for ever: no thread that can run changes what it waits for{late}"
    if _holds_lanes_back(frame, warp):
        message = (
            f"{who} loops here for ever, while lanes of its own warp that have left the loop cannot go on until it "
            "does. Threads of one warp must not wait for each other: release a lock inside the loop that takes it, or "
            "let one lane of each warp take it"
        )
    return Finding.of(
        FindingKind.DEADLOCK, message, numbering.thread_lines[frame.routine.ops[warp.pc - 1].line].location
    )


def _holds_lanes_back(frame: Frame, warp: Warp) -> bool:
    """Whether parked lanes have yet to store to what the others poll."""
    ops = frame.routine.ops
    polled = ops[warp.pc - 1]
    stores = (op for op in ops[warp.rejoin :] if op.kind in (Kind.STORE, Kind.ATOMIC))
    return warp.parked > 0 and any(not polled.polls or op.place == polled.place for op in stores)
