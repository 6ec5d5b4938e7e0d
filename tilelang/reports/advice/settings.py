"""Advice on how the kernel is compiled."""

from collections.abc import Iterator
from dataclasses import replace

from tilelang.reports.advice.case import Advice, Case

_WITHOUT_THE_PASS = {
    "double-buffer": ("double-buffer", "Loads and compute take turns, as nothing is double-buffered"),
    "tile": ("small-tiles", "Small tiles on too few blocks do all the work"),
    "layout": ("misaligned-rows", "Misaligned rows are left as they are"),
    "vectorise": ("scalar-loop", "Each T.Parallel is a scalar loop"),
    "sync": ("surplus-barrier", "Surplus barriers across all pipes stand where flags would do"),
    "split-rows": ("too-few-blocks", "One vector core of each block has no work"),
    "fuse": ("unfused", "Intermediates go through GM, as nothing is fused"),
}


def disabled_passes(case: Case) -> Iterator[Advice]:
    if case.source is None:
        return
    kernel, options = case.source.kernel, case.source.options
    if options.opt_level == 0:
        duration = case.with_ir(kernel, replace(options, opt_level=1))
        problem = "At opt_level 0 the compiler does not fuse, tile or double-buffer"
        yield case.tried("opt-level", problem, "Compile with -O 1", None, duration, settings={"opt_level": 1})
    for name in sorted(options.disabled):
        kind, problem = _WITHOUT_THE_PASS.get(name, ("disabled-pass", f"The pass {name} is disabled"))
        others = options.disabled - {name}
        duration = case.with_ir(kernel, replace(options, disabled=others))
        yield case.tried(
            kind, problem, f"Enable the pass {name}", None, duration, settings={"disable_passes": sorted(others)}
        )


def can_overrule(case: Case) -> bool:
    return case.source is not None and case.source.options.opt_level == 1


def overruling(case: Case) -> Advice | None:
    """What opt_level 2 makes of the kernel."""
    if case.source is None or not can_overrule(case):
        return None
    duration = case.with_ir(case.source.kernel, replace(case.source.options, opt_level=2))
    problem = "The compiler does better if it may overrule the kernel's own choices"
    return case.tried("opt-level", problem, "Compile with -O 2", None, duration, settings={"opt_level": 2})
