"""Advice on hand-placed sync that holds up more than it has to."""

import io
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import redirect_stdout
from dataclasses import replace

from backend_sim import FindingKind, KernelFault, RunOptions, Simulator
from compiler.operations.sync import BARRIER, WAIT_FLAG
from isa_spec.listing import Instruction, Label, Listing, Location
from isa_spec.record import Effect
from tilelang.reports import words
from tilelang.reports.advice import rewrites
from tilelang.reports.advice.case import LEAST_PLAIN_GAIN, Advice, Case
from tilelang.runtime import tensors
from tilelang.runtime.signature import Signature

_MOST_LINES_TRIED = 4
_MOST_BYTES_CHECKED = 512 << 20


def surplus_sync(case: Case) -> Iterator[Advice]:
    """Removing just the barriers that nothing needs is best. Handing all sync to the compiler may gain more."""
    stalled = _stalls_by_line(case)
    removal = _needless_barriers(case, stalled)
    automatic = _automatic(case, stalled)
    is_enough = removal and (automatic is None or removal.gain_us > automatic.gain_us / 2)
    yield from filter(None, [removal if is_enough else automatic])


def _stalls_by_line(case: Case) -> dict[Location | None, float]:
    stalls = case.detail.accounts.stalls
    by_line: dict[Location | None, float] = defaultdict(float)
    for site, ticks in zip(case.events.sites, case.events.by_site(stalls.length, stalls.row), strict=False):
        by_line[site.location] += ticks
    return by_line


def _needless_barriers(case: Case, stalled: dict[Location | None, float]) -> Advice | None:
    if case.source is None:
        places = {site.location for site in case.events.sites if site.effect is Effect.BARRIER}
    else:
        places = {op.loc for op in rewrites.hand_sync(case.source.kernel) if op.operation is BARRIER}
    removed: list[Location | None] = []
    listing = case.listing
    for place in sorted(places, key=lambda place: (-stalled[place], str(place)))[:_MOST_LINES_TRIED]:
        trial = _without_barriers(case, [*removed, place])
        if trial is not None and _is_ordered(case, trial):
            removed, listing = [*removed, place], trial
    if not removed:
        return None
    problem = f"A surplus barrier at {words.lines(*removed)} holds up pipes that are in order without it"
    advice = case.tried("surplus-barrier", problem, "Remove it", removed[0], case.with_listing(listing))
    return advice if advice.gain >= LEAST_PLAIN_GAIN else None


def _without_barriers(case: Case, places: Collection[Location | None]) -> Listing | None:
    if case.source is not None:
        kernel = case.source.kernel
        barriers = [op for op in rewrites.hand_sync(kernel) if op.operation is BARRIER and op.loc in places]
        return case.compiled(rewrites.without(kernel, barriers))

    def stays(line: Instruction | Label) -> bool:
        is_barrier = isinstance(line, Instruction) and line.opcode.effect is Effect.BARRIER
        return not (is_barrier and (getattr(line, "location", None) or line.origin) in places)

    functions = (replace(each, body=tuple(filter(stays, each.body))) for each in case.listing.functions)
    return replace(case.listing, functions=tuple(functions))


def _is_ordered(case: Case, listing: Listing) -> bool:
    """Whether the compiler orders the pipes, or else the checker finds no race in the first block."""
    if case.source is not None and rewrites.is_automatic(case.source.kernel):
        return True
    signature, scalars = Signature(listing, None), case.subject.scalars
    if sum(signature.bytes_of(each, scalars) for each in signature.tensors.values()) > _MOST_BYTES_CHECKED:
        return False
    arrays = {
        name: tensors.zeros(each.dtype, signature.shape_of(each, scalars)) for name, each in signature.tensors.items()
    }
    arrays |= {name: array.copy() for name, array in case.subject.tensors.items()}
    first_block = replace(listing, launches=tuple(replace(launch, blocks=1) for launch in listing.launches))
    try:
        with redirect_stdout(io.StringIO()):  # the kernel may print
            findings = Simulator(first_block, case.platform).run(arrays, scalars, RunOptions()).findings
    except KernelFault:
        return False
    return not any(finding.kind in (FindingKind.RACE, FindingKind.DOUBLE_SET) for finding in findings)


def _automatic(case: Case, stalled: dict[Location | None, float]) -> Advice | None:
    if case.source is None:
        return None
    kernel = case.source.kernel
    placed = [op for op in rewrites.hand_sync(kernel) if op.operation in (BARRIER, WAIT_FLAG)]
    if not placed:
        return None
    first = min(placed, key=lambda op: (op.operation is not BARRIER, -stalled[op.loc]))
    if first.operation is BARRIER:
        kind, problem = "surplus-barrier", f"A surplus barrier at {words.lines(first.loc)} stops all pipes"
    else:
        kind, problem = "surplus-sync", f"Flags make pipes wait longer than they need, most at {words.lines(first.loc)}"
    change = f"Remove the sync at {words.lines(*(op.loc for op in placed))}, and {rewrites.AUTOMATIC_SYNC}"
    return case.tried(kind, problem, change, first.loc, case.with_ir(rewrites.with_automatic_sync(kernel)))
