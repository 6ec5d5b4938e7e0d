"""Advice, ranked by gain. Each rule looks for one mechanism of loss, and times the kernel without it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tilelang.reports import simt, words
from tilelang.reports.advice import barriers, instructions, memory, overlap, settings, tiles
from tilelang.reports.advice.case import LEAST_GAIN, LEAST_PLAIN_GAIN, Advice, Case

if TYPE_CHECKING:
    from tilelang.runtime.profile import Profile

__all__ = ["RULES", "Advice", "Rule", "advise"]


@dataclass(frozen=True)
class Rule:
    find: Callable[[Case], Iterable[Advice]]
    yields_to: tuple[str, ...] = ()
    """Kinds of advice that name a cause of which this rule sees only the effect. If one of those brings most of the
    same gain, this rule's advice is dropped."""
    whole_tensor: bool = False
    """The author of a whole-tensor kernel can follow it too."""
    least_gain: float = LEAST_GAIN


_SPECIFIC = ("scalar-loop", "surplus-barrier", "surplus-sync", "misaligned-rows", "repeated-loads")
RULES = (
    Rule(settings.disabled_passes, whole_tensor=True),
    Rule(instructions.scalar_loops, yields_to=("misaligned-rows",), whole_tensor=True),
    Rule(instructions.bank_conflicts, yields_to=("misaligned-rows",)),
    Rule(memory.misaligned_rows, whole_tensor=True, least_gain=LEAST_PLAIN_GAIN),
    Rule(memory.repeated_loads),
    Rule(memory.l2_bypass),
    Rule(barriers.surplus_sync, least_gain=LEAST_PLAIN_GAIN),
    Rule(overlap.double_buffering, yields_to=(*_SPECIFIC, "bank-conflict"), least_gain=LEAST_PLAIN_GAIN),
    Rule(overlap.hand_offs),
    Rule(tiles.small_tiles, yields_to=(*_SPECIFIC, "double-buffer", "starved-cube", "thin-last-wave")),
    Rule(tiles.too_few_blocks, yields_to=("scalar-loop",)),
    Rule(tiles.uneven_work),
    Rule(simt.advice),
)
_MOST_OF_A_GAIN = 0.7
_NOT_MUCH_SLOWER = 1.5
_QUICK_TO_TIME = 1_000_000
"""Events. opt_level 2 times many candidates, so a longer kernel tries it only if it is far from its bound and
nothing else helps."""
_FAR_FROM_THE_BOUND = 0.7
_NEAR_THE_BOUND = 0.8


def advise(profile: Profile) -> list[Advice]:
    """Never empty: a kernel with nothing to gain is told so."""
    case = Case(profile)
    if case.bound_us > (1 - LEAST_GAIN) * case.duration_us or not case.launches:
        return [_verdict(case)]
    rules = [rule for rule in RULES if rule.whole_tensor or not case.is_whole_tensor]
    found = [(rule, advice) for rule in rules for advice in rule.find(case) if advice.gain >= rule.least_gain]
    everything = [advice for _, advice in found]
    kept = [advice for rule, advice in found if not _is_explained(rule, advice, everything)]
    kept.sort(key=lambda advice: -advice.gain_us)
    if len(case.events) > _QUICK_TO_TIME and (kept or case.bound_us > _FAR_FROM_THE_BOUND * case.duration_us):
        return kept or [_verdict(case, " (-O 2 was not, as the call is long)" * settings.can_overrule(case))]
    return _with_overruling(kept, settings.overruling(case)) or [_verdict(case)]


def _is_explained(rule: Rule, advice: Advice, others: Sequence[Advice]) -> bool:
    def is_cause(other: Advice) -> bool:
        is_a_setting_for_it = bool(other.settings) and other.kind == advice.kind and other is not advice
        return other.kind in rule.yields_to or is_a_setting_for_it

    return any(is_cause(other) and _does_as_well(other, advice) for other in others)


def _does_as_well(one: Advice, other: Advice) -> bool:
    return one.gain_us >= _MOST_OF_A_GAIN * other.gain_us and one.predicted_us <= _NOT_MUCH_SLOWER * other.predicted_us


def _with_overruling(found: list[Advice], overruling: Advice | None) -> list[Advice]:
    """opt_level 2 names no cause, so it stands alone only if nothing else was found."""
    if overruling is None or overruling.gain < LEAST_GAIN:
        return found
    if not found:
        return [overruling]
    if not _does_as_well(overruling, found[0]):
        return sorted([*found, overruling], key=lambda advice: -advice.gain_us)
    aside = f" (or compile with -O 2, for {words.microseconds(overruling.predicted_us)} us)"
    return [replace(found[0], change=found[0].change + aside), *found[1:]]


def _verdict(case: Case, untried: str = "") -> Advice:
    bound, duration = case.profile.bound, case.duration_us
    launching = sum(launch.start_us for launch in case.detail.launches)
    if bound is not None and case.bound_us + launching >= _NEAR_THE_BOUND * duration and case.bound_us > launching:
        limit = bound.limit if case.bound_us == bound.us else "compute"
        problem = f"The kernel is at its bound: the {limit} bound is {case.bound_us / duration:.0%} of the duration"
        problem += f", and the launch {launching / duration:.0%}" * (launching > 0.01 * duration)
        return Advice("at-bound", problem, "Stop here", None, duration, duration)
    if launching > duration / 2:
        problem = f"The launch itself takes {launching / duration:.0%} of the duration"
        return Advice(
            "launch-bound", problem, "Give a launch more work, or fuse it with others", None, duration, duration
        )
    place = case.detail.location(int(case.events.by_site(case.detail.path.work + case.detail.path.scalar).argmax()))
    problem = f"No change that was tried saves {LEAST_GAIN:.0%}{untried}"
    change = f"The largest part of the critical path is at {words.lines(place)}"
    return Advice("none", problem, change, place, duration, duration)
