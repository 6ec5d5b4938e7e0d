"""Finds the choices with which a kernel fits, and then the fastest answers to the questions that passes ask.

Questions are settled one after another, each with the best answers so far to the rest. The effort is counted in
lowerings and simulated work, never by the clock, so a kernel compiles to the same listing on every host.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from compiler.errors import CapacityError, CompileError
from compiler.ir.nodes import Kernel
from compiler.options import Choices, Decision, Options, Question
from isa_spec.errors import unknown
from isa_spec.listing import Listing

_MOST_TRIALS = {0: 0, 1: 8, 2: 20}
_MOST_WORK = {0: 0, 1: 8_000_000, 2: 60_000_000}
"""By opt_level: no candidate is tried once the simulator has done this much."""
_LEAST_GAIN = 0.002  # for less, the likelier candidate stays
_PATIENCE = 0.008  # with each rival that is tried, a time this much further from the floor is good enough

_BEST = Choices()
_FRUGAL = replace(_BEST, scratch_bytes=1024, tile_shrink=64, pad_rows=False, most_stages=1)
_FASTEST_FIRST = (
    _BEST,
    replace(_BEST, scratch_bytes=4096, tile_shrink=2),
    replace(_BEST, scratch_bytes=1024, tile_shrink=4, pad_rows=False),
    replace(_BEST, scratch_bytes=4096, tile_shrink=8, pad_rows=False, most_stages=1),
    _FRUGAL,
    replace(_FRUGAL, spill=True),
    replace(_FRUGAL, scratch_bytes=256, spill=True),
)
_LAST_WITH_VERSIONS = 2


class Timed(NamedTuple):
    duration_us: float
    work: int
    """What timing it cost, in simulated instructions."""


Estimate = Callable[[Listing], Timed | None]
"""None if the duration depends on something that only a call gives."""


@dataclass(frozen=True)
class Lowering:
    """The result of one trip through the pipeline."""

    listing: Listing
    choices: Choices
    stages: tuple[tuple[str, Kernel], ...]
    questions: tuple[Question, ...]
    decisions: tuple[Decision, ...]


Attempt = Callable[[Options, Choices], Lowering]


def best_lowering(options: Options, attempt: Attempt, estimate: Estimate | None) -> Lowering:
    """Level 2 starts from the result of level 1, and keeps it unless it does better."""
    search = _Search(options, attempt, estimate)
    plain = replace(options, opt_level=min(options.opt_level, 1))
    best = search.settle(plain, search.first_that_fits(plain, _FASTEST_FIRST, ()), set())
    if options.opt_level > 1:
        best = search.overrule(best)
    _check_fixed_choices(options, best)
    return best


class _Search:
    def __init__(self, options: Options, attempt: Attempt, estimate: Estimate | None) -> None:
        self.options, self.attempt, self.estimate = options, attempt, estimate
        self.trials = self.work = 0
        self._times: list[tuple[Listing, float | None]] = []

    def first_that_fits(
        self, options: Options, records: tuple[Choices, ...], answers: tuple[tuple[str, str], ...]
    ) -> Lowering:
        for record in records[:-1]:
            with suppress(CapacityError):
                return self.attempt(options, replace(record, answers=answers))
        return self.attempt(options, replace(records[-1], answers=answers))

    def time(self, lowering: Lowering) -> float | None:
        for listing, duration in self._times:
            if (listing.functions, listing.launches) == (lowering.listing.functions, lowering.listing.launches):
                return duration
        timed = self.estimate(lowering.listing) if self.estimate else None
        self.work += timed.work if timed else 0
        self._times.append((lowering.listing, timed.duration_us if timed else None))
        return self._times[-1][1]

    def settle(self, options: Options, best: Lowering, settled: set[str]) -> Lowering:
        records = _records_for(best, options)
        verdicts: list[Decision] = []
        while question := next((q for q in best.questions if q.timed > 1 and q.topic not in settled), None):
            settled.add(question.topic)
            if (least := self.time(best)) is None:
                message = f"{question.topic}: the likeliest candidate is taken, since only a call can time this kernel"
                verdicts.append(Decision(question.pass_name, message, question.loc))
                continue
            outcomes, winner = {question.answer: _us(least)}, question.answer
            others = tuple(entry for entry in best.choices.answers if entry[0] != question.topic)
            for candidate in (name for name in question.candidates[: question.timed] if name != question.answer):
                if least <= question.floor_us * (1 + _PATIENCE * (len(outcomes) - 1)):
                    break
                rival, outcomes[candidate] = self._try(options, records, (*others, (question.topic, candidate)))
                if rival and (time := self.time(rival)) is not None and time < least * (1 - _LEAST_GAIN):
                    best, least, winner = rival, time, candidate
            verdicts += (
                Decision(question.pass_name, f"{question.topic}={name} {outcome}", question.loc, name == winner)
                for name, outcome in outcomes.items()
            )
        return replace(best, decisions=(*best.decisions, *verdicts))

    def _try(
        self, options: Options, records: tuple[Choices, ...], answers: tuple[tuple[str, str], ...]
    ) -> tuple[Lowering | None, str]:
        level = self.options.opt_level
        if self.trials >= _MOST_TRIALS[level] or self.work >= _MOST_WORK[level]:
            return None, "was not tried, to keep the compilation short"
        self.trials += 1
        try:
            rival = self.first_that_fits(options, records, answers)
        except CompileError as error:
            return None, _refusal(error)
        time = self.time(rival)
        return rival, "cannot be timed" if time is None else _us(time)

    def overrule(self, plain: Lowering) -> Lowering:
        try:
            first = self.first_that_fits(self.options, _records_for(plain, self.options), plain.choices.answers)
        except CompileError as error:
            return _with_verdict(plain, f"the kernel stays as written: with level 2's changes it {_refusal(error)}")
        best = self.settle(self.options, first, {question.topic for question in plain.questions})
        # What differs on a card is a matter of the source, whatever is made of it here.
        best = replace(best, listing=replace(best.listing, notices=plain.listing.notices))
        best = replace(best, decisions=(*best.decisions, *_verdicts_of(plain)))
        if best.listing == plain.listing or self.options.only is not None or _unmet(self.options, plain):
            return best
        before, after = self.time(plain), self.time(best)
        if before is None:
            return best
        if after is not None and after < before:
            return _with_verdict(best, f"level 2 takes {after:,.2f} us, and level 1 {before:,.2f} us", taken=True)
        tried = (replace(verdict, taken=False) for verdict in _verdicts_of(best) if verdict not in plain.decisions)
        plain = replace(plain, decisions=(*plain.decisions, *tried))
        outcome = "cannot be timed" if after is None else _us(after)
        return _with_verdict(plain, f"the kernel stays as written: that {_us(before)}, and level 2's best {outcome}")


def _records_for(fitted: Lowering, options: Options) -> tuple[Choices, ...]:
    """The records that a rival may use: none much more frugal than the one that fitted."""
    own = _FASTEST_FIRST.index(replace(fitted.choices, answers=()))
    if options.opt_level < 2 or own > _LAST_WITH_VERSIONS:
        return _FASTEST_FIRST[own : own + 1]
    return _FASTEST_FIRST[: _LAST_WITH_VERSIONS + 1]


def _us(duration: float) -> str:
    return f"takes {duration:,.2f} us"


def _refusal(error: CompileError) -> str:
    return "does not fit" if isinstance(error, CapacityError) else f"is refused: {error.message}"


def _verdicts_of(lowering: Lowering) -> list[Decision]:
    topics = {question.topic for question in lowering.questions}
    return [decision for decision in lowering.decisions if decision.message.partition("=")[0] in topics]


def _with_verdict(lowering: Lowering, message: str, taken: bool = False) -> Lowering:
    verdict = Decision("search", message, lowering.stages[0][1].loc, taken)
    return replace(lowering, decisions=(*lowering.decisions, verdict))


def _unmet(options: Options, lowering: Lowering) -> list[tuple[str, str]]:
    answered = {(question.topic, question.answer) for question in lowering.questions}
    return [choice for choice in options.choices if choice not in answered]


def _check_fixed_choices(options: Options, lowering: Lowering) -> None:
    questions = {question.topic: question for question in lowering.questions}
    for topic, candidate in _unmet(options, lowering):
        if topic in questions:
            raise CompileError(unknown(topic, candidate, questions[topic].candidates), questions[topic].loc)
        message = unknown("choice", topic, questions) if questions else f"this kernel has no choice named {topic!r}"
        raise CompileError(message, lowering.stages[0][1].loc)
