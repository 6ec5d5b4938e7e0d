"""The search of one kernel at one shape: what is known of each configuration, and what to do next.

Its steps depend only on the results so far, never on who computed them or when. So any number of workers, and a
search that is resumed, give the same table.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from tilelang.runtime.kernel import JITKernel
from tilelang.tuning.jobs import Job
from tilelang.tuning.outcomes import Config, Outcome, Status, Trial, Tuning
from tilelang.tuning.ranking import most_promising

_ROUNDS = 8
"""Into which the trials are divided. More learn more between trials, and fewer keep more workers busy."""


class Examiner(Protocol):
    """Makes a kernel's inputs, and judges a would-be winner."""

    tolerates_hazards: bool

    def inputs(self, kernel: JITKernel) -> dict[str, object]: ...

    def verdict(self, kernel: JITKernel) -> Outcome:
        """TIMED, with what it was checked for as the reason, or else why it is dropped."""

    def identity(self) -> str | None:
        """What its verdicts are stored under; None if they may not be."""


@dataclass
class Search:
    name: str
    arguments: Config
    sizes: Config
    """Those of `arguments` that are symbolic sizes or scalars, and any tensors that are given."""
    configs: Sequence[Config]
    build: Callable[[Config], JITKernel]
    examiner: Examiner
    most_trials: int | None = None
    jobs: dict[int, Job] = field(default_factory=dict)
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    times: dict[int, float] = field(default_factory=dict)
    """In the order of the trials, rejected ones included."""
    tried: set[str] = field(default_factory=set)
    winner: int | None = None
    checked: str = ""

    def having(self, status: Status) -> list[int]:
        """The fastest first."""
        numbers = (number for number, outcome in self.outcomes.items() if outcome.status is status)
        return sorted(numbers, key=lambda number: (self.times.get(number, 0), number))

    @property
    def best_us(self) -> float:
        return min((self.times[number] for number in self.having(Status.TIMED)), default=math.inf)

    def next_round(self, out_of_time: bool) -> list[int]:
        """The configurations to time now. Whatever the budget, the search goes on until it has one that works."""
        best, budget = self.best_us, self.most_trials or len(self.configs)
        hopeful = {
            self.jobs[number].key: number
            for number in reversed(self.having(Status.UNTRIED))
            if (bound := self.outcomes[number].bound_us) is not None and bound < best
        }
        left = 0 if out_of_time else budget - len(self.tried)
        count = max(min(-(-budget // _ROUNDS), left), best == math.inf)
        if not count or not hopeful:
            return []
        return most_promising(self.configs, self.outcomes, self.times, sorted(hopeful.values()), count)

    def record_trial(self, number: int, result: Outcome) -> None:
        """It holds for every configuration that makes the same kernel."""
        key = self.jobs[number].key
        self.tried.add(key)
        for twin in (each for each in self.having(Status.UNTRIED) if each in self.jobs and self.jobs[each].key == key):
            self.outcomes[twin] = replace(
                result, bound_us=self.outcomes[twin].bound_us, serial_us=self.outcomes[twin].serial_us
            )
            if result.duration_us is not None:
                self.times[twin] = result.duration_us

    def record_verdict(self, number: int, verdict: Outcome) -> None:
        if verdict.status is Status.TIMED:
            self.winner, self.checked = number, verdict.reason
        else:
            self.outcomes[number] = replace(self.outcomes[number], status=verdict.status, reason=verdict.reason)

    def settle_for_hazard(self) -> None:
        """The fastest of those whose only fault is a hazard wins after all."""
        number = self.having(Status.HAZARD)[0]
        self.winner, self.checked = (
            number,
            f"has a hazard, as did all that were checked: {self.outcomes[number].reason}",
        )
        self.outcomes[number] = replace(self.outcomes[number], status=Status.TIMED, reason="")

    def result(self) -> Tuning:
        best, timed = self.best_us, self.having(Status.TIMED)
        for number in self.having(Status.UNTRIED):
            if (self.outcomes[number].bound_us or 0) >= best:
                self.outcomes[number] = replace(self.outcomes[number], status=Status.BOUNDED)
        order = [*timed, *(number for number in range(len(self.configs)) if number not in timed)]
        trials = tuple(Trial(self.configs[number], self.outcomes[number]) for number in order)
        platform = next((job.source.options.platform.name for job in self.jobs.values()), "")
        return Tuning(self.name, platform, self.arguments, trials, self.checked, self.build)
