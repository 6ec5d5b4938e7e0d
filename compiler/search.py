"""Settles the questions that passes ask, one after another, by timing each answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from compiler.errors import CapacityError
from compiler.ir.nodes import Kernel
from compiler.options import Choices, Decision, Question
from isa_spec.listing import Listing

Estimate = Callable[[Listing], float | None]
"""A listing's duration in microseconds; None if it depends on something that only a call gives."""


@dataclass(frozen=True)
class Lowering:
    """The result of one trip through the pipeline."""

    listing: Listing
    choices: Choices
    stages: tuple[tuple[str, Kernel], ...]
    questions: tuple[Question, ...]
    decisions: tuple[Decision, ...]


def fastest(first: Lowering, lower: Callable[[Choices], Lowering], estimate: Estimate) -> Lowering:
    """Later questions may depend on an answer, so they start from their first candidates for each."""
    if all(len(question.candidates) < 2 for question in first.questions):
        return first
    best, least = first, estimate(first.listing)
    if least is None:
        return first
    verdicts: list[Decision] = []
    settled = 0
    while settled < len(best.questions):
        question, earlier = best.questions[settled], tuple(each.picked for each in best.questions[:settled])
        outcomes = [f"{least:,.1f} us"]
        for pick in range(1, len(question.candidates)):
            try:
                rival = lower(replace(first.choices, picks=(*earlier, pick)))
            except CapacityError:
                outcomes.append("does not fit")
                continue
            time = estimate(rival.listing)
            outcomes.append("cannot be timed" if time is None else f"{time:,.1f} us")
            if time is not None and time < least:
                best, least = rival, time
        for pick, (candidate, outcome) in enumerate(zip(question.candidates, outcomes, strict=True)):
            message, taken = f"{question.topic}: {candidate} ({outcome})", pick == best.questions[settled].picked
            verdicts.append(Decision(question.pass_name, message, question.loc, taken))
        settled += 1
    return replace(best, decisions=(*best.decisions, *verdicts))
