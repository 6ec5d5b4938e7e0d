"""The passes in their order, and the driver that runs them."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from compiler.emit.listing import emit_listing
from compiler.errors import CapacityError, CompileError
from compiler.ir.build import Names
from compiler.ir.nodes import Kernel, Launch, Map
from compiler.ir.traverse import assigned_in, names_in, statements
from compiler.ir.verify import verify
from compiler.options import Choices, Context, Options
from compiler.passes import (
    card,
    chains,
    double_buffer,
    fuse,
    infer_scopes,
    layout,
    mainline,
    masks,
    place,
    plan_memory,
    scalar,
    schedule,
    select,
    simplify,
    spill,
    split_rows,
    stage,
    tile,
    vectorise,
)
from compiler.passes.cores import signals, split
from compiler.passes.overrule import persist, retile, serial_loops, thin_sync, unit_flag
from compiler.passes.sync import insert
from compiler.search import Estimate, Lowering, best_lowering
from compiler.simt import barriers, calls, loops, tiles
from isa_spec.listing import Listing


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[Kernel, Context], Kernel]
    summary: str
    when_disabled: str | None = None
    """What it does instead; None if it cannot be disabled."""


PIPELINE = (
    # These four leave one statement for each thread region, so nothing after them knows of threads.
    Pass("thread-tiles", tiles.run, "Turn tile statements among threads into loops over elements"),
    Pass("thread-sync", barriers.run, "Add the barriers that threads need for shared memory", "only the author's"),
    Pass("thread-loops", loops.run, "Share loops among threads, unroll, and widen accesses", "only the sharing"),
    Pass("thread-calls", calls.run, "Replace each thread region by a call"),
    # Before `simplify`, since folding would hide which divisions the author wrote.
    Pass("card", card.run, "Refuse or watch what TileLang-Ascend does differently on a card"),
    Pass("simplify", simplify.run, "Fold scalar code, and turn break and continue into conditions"),
    # These three leave ordinary tile kernels, so nothing after them knows which form the author used.
    Pass("fuse", fuse.run, "Join loops and reductions, and an epilogue to its gemm", "one launch for each statement"),
    Pass("tile", tile.run, "Cut whole-tensor work into tiles that fit, over all cores", "small tiles on one core"),
    Pass("mainline", mainline.run, "Place the buffers of a mainline TileLang kernel on the chip"),
    Pass("infer-scopes", infer_scopes.run, "Give shared and fragment buffers a memory, and check each copy's path"),
    Pass("split-rows", split_rows.run, "Divide whole-tile vector work between two vector cores", "one vector core"),
    # These three, `unit-flag` and `pipeline` overrule the author, at level 2 only.
    Pass("thin-sync", thin_sync.run, "At level 2, replace the author's flags and barriers", "sync as written"),
    Pass("retile", retile.run, "At level 2, cut tiles so that their parts overlap", "tiles as written"),
    Pass("persist", persist.run, "At level 2, run each core's blocks as one loop", "blocks as written"),
    # Before the split, since an assignment between memories becomes a copy that may need pairing.
    Pass("vectorise", vectorise.run, "Turn T.Parallel into vector work and copies", "scalar loops"),
    Pass("assign-cores", split.run, "Split into cube and vector streams, and pair the hand-offs between them"),
    Pass("stage", stage.run, "Expand each gemm into loads to L0 and multiplies"),
    Pass("unit-flag", unit_flag.run, "At level 2, let a write-out overlap its multiplies", "flags around it"),
    Pass("layout", layout.run, "Choose fractal layouts, their copies and aligned rows", "dense rows, plain L0 loads"),
    Pass("pipeline", serial_loops.run, "At level 2, choose how many stages each loop has", "stages as written"),
    # Before selection, while it still shows which operations overwrite a whole tile.
    Pass("double-buffer", double_buffer.run, "Give the buffers of pipelined loops versions", "one version of each"),
    Pass("spill", spill.run, "Keep tiles in GM between their uses, if nothing else makes them fit"),
    Pass("chains", chains.run, "On the 950, keep runs of vector work in registers", "UB-to-UB instructions"),
    Pass("select", select.run, "Choose instructions, within their limits and alignment"),
    Pass("cross-sync", signals.run, "Turn hand-offs and sync_all into cross-core flags"),
    Pass("schedule", schedule.run, "Issue loads early, and dependent vector instructions apart", "program order"),
    Pass("plan-memory", plan_memory.run, "Give each buffer an address"),
    # After planning, since shared addresses make new hazards.
    Pass("sync", insert.run, "Insert flags between just the pipes that conflict", "barriers across all pipes"),
    Pass("masks", masks.run, "Set the vector mask where it changes"),
    Pass("place", place.run, "Deal work to suit GM's domains and a shared counter", "as on a chip with neither"),
    Pass("scalar", scalar.run, "Fold address arithmetic and hoist it out of loops", "computed where it is used"),
)

Observer = Callable[[str, Kernel], None]


def compile_kernel(
    kernel: Kernel, options: Options, observer: Observer | None = None, estimate: Estimate | None = None
) -> Listing:
    return lower_kernel(kernel, options, observer, estimate).listing


def lower_kernel(
    kernel: Kernel, options: Options, observer: Observer | None = None, estimate: Estimate | None = None
) -> Lowering:
    """The first choices that fit, with the passes' questions settled by `estimate` if there is one.

    `observer` sees the kernel as given, and after each pass of the attempt that is kept, or else of the last.
    """
    _check_disabled(options.disabled)
    verify(kernel, "frontend")
    chains.refuse_without_registers(kernel, options.platform)
    stages: list[tuple[str, Kernel]] = []
    try:
        lowering = best_lowering(options, partial(attempt, kernel, stages=stages, memo={}), estimate)
        stages = list(lowering.stages)
        return lowering
    finally:
        if observer:
            for name, result in stages:
                observer(name, result)


def new_context(kernel: Kernel, options: Options, choices: Choices) -> Context:
    in_ascend_dialect = any(isinstance(s, Launch) and not (s.mainline or s.library) for s in kernel.body)
    variables = frozenset(assigned_in(kernel.body))
    maps = frozenset(stmt.loc for stmt in statements(kernel.body) if isinstance(stmt, Map) and in_ascend_dialect)
    return Context(options, choices, Names(names_in(kernel)), [], variables, in_ascend_dialect, authors_maps=maps)


def attempt(
    kernel: Kernel,
    options: Options,
    choices: Choices,
    stages: list[tuple[str, Kernel]],
    passes: Sequence[Pass] = PIPELINE,
    memo: dict[Hashable, Any] | None = None,
) -> Lowering:
    """One trip through the pipeline. `stages` is left with as much of it as succeeded."""
    context = replace(new_context(kernel, options, choices), memo={} if memo is None else memo)
    stages[:] = [("frontend", kernel)]
    for step in passes:
        before = stages[-1][1]
        stages.append((step.name, step.run(before, context)))
        if stages[-1][1] != before:
            verify(stages[-1][1], step.name)
    if context.halves_share_lines:
        with suppress(CapacityError):  # if only halves fit, a run reports any line that they do share
            whole = attempt(kernel, options, replace(choices, halve=False), [], passes)
            stages[:] = whole.stages
            return replace(whole, choices=choices)
    listing = emit_listing(stages[-1][1], context)
    return Lowering(listing, choices, tuple(stages), tuple(context.questions), tuple(context.decisions))


def _check_disabled(names: frozenset[str]) -> None:
    optional = [step.name for step in PIPELINE if step.when_disabled]
    for name in sorted(names.difference(optional)):
        known = any(step.name == name for step in PIPELINE)
        message = f"the pass {name!r} cannot be disabled" if known else f"there is no pass named {name!r}"
        raise CompileError(message, hint=f"these can be disabled: {', '.join(optional)}")
