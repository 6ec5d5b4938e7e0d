"""The pipeline for TileLang-Ascend's text. Each attempt is read back, so choices are ranked by what is written."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from compiler.errors import CapacityError
from compiler.ir.nodes import Kernel, Op, Stmt
from compiler.ir.traverse import rewrite_statements
from compiler.operations.registers import SIMD_REGION
from compiler.options import Choices, Context, Options
from compiler.passes import chains
from compiler.passes.plan_memory import RESERVED_ON_A_CARD
from compiler.pipeline import PIPELINE, Pass, attempt, lower_kernel, new_context
from compiler.portable import plain
from compiler.portable.omissions import HINTS, refuse_other_dialects, without_hints
from compiler.portable.operations import PORTABLE
from compiler.portable.program import Program, write_program
from compiler.search import Estimate, Lowering, best_lowering
from isa_spec.listing import Listing
from isa_spec.machine import Arch, Dialect, Memory

_LAST_PASS = "sync"
_ROOM_FOR_SCRATCH = (0, 8 << 10, 24 << 10)
"""Bytes of UB to leave free. The reductions of TileLang-Ascend take scratch that no program declares."""


def lower_portably(
    kernel: Kernel, options: Options, name: str, read_back: Callable[[Program], Listing], estimate: Estimate
) -> tuple[Program, Listing]:
    refuse_other_dialects(kernel)
    programs: dict[int, tuple[Program, Listing]] = {}

    def written(options: Options, choices: Choices) -> Lowering:
        for room in _ROOM_FOR_SCRATCH:
            context = new_context(kernel, _with_less_memory(options, room), choices)
            program = write_program(_lowered(kernel, context), context, name)
            try:
                listing = read_back(program)
            except CapacityError:
                if room == _ROOM_FOR_SCRATCH[-1]:
                    raise
            else:
                break
        lowering = Lowering(listing, choices, (("frontend", kernel),), tuple(context.questions), ())
        programs[id(listing.functions)] = program, listing
        return lowering

    best = best_lowering(replace(_without_registers(options), portable=True), written, estimate)
    return programs[id(best.listing.functions)]


def _without_registers(options: Options) -> Options:
    return replace(options, disabled=options.disabled | {chains.PASS})


def _with_less_memory(options: Options, room: int) -> Options:
    platform = options.platform
    capacity = dict(platform.capacity)
    capacity[Memory.UB] -= max(room, RESERVED_ON_A_CARD * (platform.arch is Arch.A2))
    capacity[Memory.L1] -= RESERVED_ON_A_CARD
    return replace(options, platform=replace(platform, capacity=capacity))


def _lowered(kernel: Kernel, context: Context) -> Kernel:
    context.lowerings = PORTABLE
    for step in (step for step in PIPELINE if step.name != chains.PASS):
        kernel = step.run(without_hints(_without_regions(kernel)) if step.name == "select" else kernel, context)
        if step.name == "select":
            kernel = plain.run(kernel, context)
        if step.name == _LAST_PASS:
            break
    return kernel


def _without_regions(kernel: Kernel) -> Kernel:
    """What `T.SimdVF` holds becomes ordinary vector work."""

    def unmarked(stmt: Stmt) -> list[Stmt]:
        return [] if isinstance(stmt, Op) and stmt.operation is SIMD_REGION else [stmt]

    return replace(kernel, body=rewrite_statements(kernel.body, unmarked))


def without_each_hint(kernel: Kernel, options: Options, lowering: Lowering) -> Iterable[tuple[str, Listing]]:
    """Each unsayable choice that `lowering` makes, and the listing that differs from it in that alone."""
    if any(function.dialect is Dialect.SIMD for function in lowering.listing.functions):
        yield "register code", lower_kernel(kernel, _without_registers(options)).listing
    names = [name for name, _ in lowering.stages]
    used = lowering.stages[names.index("select") - 1][1]
    at = [step.name for step in PIPELINE].index("select")
    for hint, argument in HINTS.items():
        if without_hints(used, [argument]) != used:
            strip = Pass("omit", lambda kernel, _, argument=argument: without_hints(kernel, [argument]), hint)  # type: ignore[misc]
            yield hint, attempt(kernel, options, lowering.choices, [], (*PIPELINE[:at], strip, *PIPELINE[at:])).listing
