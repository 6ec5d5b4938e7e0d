"""Drives searches to their end, many shapes at a time, keeping each result as it comes."""

import hashlib
import importlib
import math
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeAlias

from backend_sim import KernelFault
from tilelang import clock, supervisor
from tilelang.errors import ArgumentError
from tilelang.log import logger
from tilelang.runtime.signature import Binding
from tilelang.tuning import jobs
from tilelang.tuning.cluster import Cluster
from tilelang.tuning.jobs import Job
from tilelang.tuning.outcomes import Outcome, Status, Tuning
from tilelang.tuning.processes import Processes, Task
from tilelang.tuning.progress import Progress
from tilelang.tuning.search import Search
from tilelang.tuning.store import Store, compiler_version

Entry: TypeAlias = tuple[Search, int]
"""A search, and the number of one of its configurations."""
_HAZARDS_BEFORE_SETTLING = 3
_PASSING = (Status.CRASHED, Status.TIMED_OUT)
"""These may be the machine's fault, so they are not stored."""


@dataclass(frozen=True)
class Resources:
    trials: int | None = None
    """The most configurations to time, for each shape."""
    seconds: float | None = None
    timeout: float = 100
    """Seconds for one step of one configuration."""
    workers: int | None = None
    scheduler: str | None = None
    progress: bool | None = None
    """By default, if standard error is a terminal."""

    def __post_init__(self) -> None:
        for name, kind in (("trials", int), ("workers", int), ("seconds", int | float), ("timeout", int | float)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and 0 < value < 1e9):
                raise ArgumentError(
                    f"{name} is {value!r}; it must be a positive {'integer' if kind is int else 'number'}"
                )


def sweep(searches: Sequence[Search], resources: Resources, store: Store) -> list[Tuning]:
    importlib.import_module("compiler.pipeline")  # once, for all the children
    with ExitStack() as stack:
        run = _Sweep(searches, resources, store, stack)
        run.screen()
        run.find_winners()
    results = [search.result() for search in searches]
    for search, result in zip(searches, results, strict=True):
        if result.best:
            keys = "".join(job.key for _, job in sorted(search.jobs.items()))
            record = result.to_dict() | {"compiler": compiler_version()}
            store.put_search(hashlib.sha256(keys.encode()).hexdigest(), record)
    return results


class _Sweep:
    def __init__(self, searches: Sequence[Search], resources: Resources, store: Store, stack: ExitStack) -> None:
        self._searches, self._store = searches, store
        self._start, self._seconds = time.monotonic(), resources.seconds or math.inf
        timeout = resources.timeout
        self._local = stack.enter_context(closing(Processes(resources.workers or _cpus(), timeout, [self._job_of])))
        self._workers: Processes | Cluster = self._local
        if resources.scheduler:
            self._workers = stack.enter_context(closing(Cluster(resources.scheduler, timeout)))
        self._progress = stack.enter_context(closing(Progress(resources.progress)))

    def screen(self) -> None:
        """Read and compile every configuration, or as many as half of the time allows."""
        entries = [(search, number) for search in self._searches for number in range(len(search.configs))]
        for search, number in entries:
            search.outcomes[number] = Outcome(Status.UNTRIED)
        random.Random(0).shuffle(entries)  # so that a part is a fair sample
        self._screen(entries, self._start + self._seconds / 4, self._start + self._seconds / 2)
        for entry in entries:  # each shape needs one that compiles, however late it is
            search, number = entry
            unscreened = search.outcomes[number] == Outcome(Status.UNTRIED)
            if unscreened and all(outcome.bound_us is None for outcome in search.outcomes.values()):
                self._screen([entry], math.inf, math.inf)

    def _screen(self, entries: Sequence[Entry], read_by: float, compile_by: float) -> None:
        places = {id(search): place for place, search in enumerate(self._searches)}
        tasks: list[Task] = [(self._job_of, (places[id(search)], number)) for search, number in entries]
        for at, result in self._progress.of("reading", len(tasks), self._local.results(tasks, read_by)):
            search, number = entries[at]
            if isinstance(result, Job):
                search.jobs[number] = result
            else:
                self._note(search, number, result)
        readable = [(search, number) for search, number in entries if number in search.jobs]
        for search, number, outcome in self._facts(readable, "bound", jobs.screen, "compiling", compile_by):
            self._note(search, number, outcome)
        needy = [entry for entry in readable if entry[0].outcomes[entry[1]].status is Status.NEEDS_INPUTS]
        for search, number in needy:
            search.jobs[number] = replace(search.jobs[number], arguments=_timing_arguments(search, number))
        for search, number, outcome in self._facts(needy, "bound", jobs.screen, "compiling", math.inf):
            self._note(search, number, outcome)

    def _job_of(self, place: tuple[int, int]) -> Job:
        """This runs the user's factory, so it is done in a child."""
        search = self._searches[place[0]]
        with supervisor.supervised_by(replace(supervisor.current.quiet(), defers_compiling=True)):
            kernel = search.build(search.configs[place[1]])
        if kernel.source is None:
            raise ArgumentError("a listing has nothing left to tune")
        sizes = {name: value for name, value in search.sizes.items() if not getattr(value, "shape", ())}
        return Job(kernel.source, sizes, kernel.run_options.warm_l2)

    def find_winners(self) -> None:
        unfinished = list(self._searches)
        while unfinished:
            late = time.monotonic() > self._start + self._seconds
            rounds = [(search, search.next_round(late)) for search in unfinished]
            entries = [(search, number) for search, numbers in rounds for number in numbers]
            found = {
                (id(s), n): outcome for s, n, outcome in self._facts(entries, "time", jobs.time, "timing", math.inf)
            }
            for search, number in entries:  # in this order, and not as they came
                search.record_trial(number, found[id(search), number])
                self._note(search, number, search.outcomes[number])
            unfinished = [search for search, numbers in rounds if numbers or not self._conclude(search)]

    def _conclude(self, search: Search) -> bool:
        """Check the fastest. False if it is dropped, and the search must go on."""
        timed, hazards = search.having(Status.TIMED), len(search.having(Status.HAZARD))
        if search.examiner.tolerates_hazards and hazards >= (_HAZARDS_BEFORE_SETTLING if timed else 1):
            search.settle_for_hazard()
        elif timed:
            search.record_verdict(timed[0], self._verdict(search, timed[0]))
            self._note(search, timed[0], search.outcomes[timed[0]])
        return search.winner is not None or not timed

    def _verdict(self, search: Search, number: int) -> Outcome:
        key, identity = search.jobs[number].key, search.examiner.identity()
        if identity and (stored := self._store.get(key, f"check {identity}")):
            return Outcome.from_dict(stored)
        (verdict,) = self._progress.of("checking", 1, map(_examine, [search], [number]))
        if identity:
            self._store.put(key, f"check {identity}", asdict(verdict))
        return verdict

    def _facts(
        self, entries: Sequence[Entry], kind: str, find: Callable[[Job], Outcome], doing: str, deadline: float
    ) -> Iterator[tuple[Search, int, Outcome]]:
        """From the store where it has them, and else from the workers, once for each distinct job."""
        unknown: dict[str, list[Entry]] = {}
        for search, number in entries:
            key = search.jobs[number].key
            if stored := self._store.get(key, kind):
                yield search, number, Outcome.from_dict(stored)
            else:
                unknown.setdefault(key, []).append((search, number))
        keys = list(unknown)
        tasks: list[Task] = [(find, sharers[0][0].jobs[sharers[0][1]]) for sharers in unknown.values()]
        for at, outcome in self._progress.of(doing, len(tasks), self._workers.results(tasks, deadline)):
            if outcome.status not in _PASSING:
                self._store.put(keys[at], kind, asdict(outcome))
            yield from ((search, number, outcome) for search, number in unknown[keys[at]])

    @staticmethod
    def _note(search: Search, number: int, outcome: Outcome) -> None:
        search.outcomes[number] = outcome
        if outcome.status is Status.TIMED:
            logger.info("%s takes %.2f us", dict(search.configs[number]), outcome.duration_us)
        elif outcome.status not in (Status.UNTRIED, Status.NEEDS_INPUTS):
            logger.info("dropped %s: %s", dict(search.configs[number]), outcome.reason)


def _examine(search: Search, number: int) -> Outcome:
    try:
        with clock.paused(), supervisor.supervised_by(supervisor.current.quiet()):
            return search.examiner.verdict(search.build(search.configs[number]))
    except KernelFault as fault:
        return jobs.failure(fault)


def _timing_arguments(search: Search, number: int) -> dict[str, Any]:
    """Of a whole call's arguments, only what its time depends on."""
    with supervisor.supervised_by(supervisor.current.quiet()):
        kernel = search.build(search.configs[number])  # an operator's own kernel supplies its tables
    binding = kernel.signature.bind(search.examiner.inputs(kernel), Binding())
    return binding.scalars | {name: binding.memories[name].copy() for name in jobs.steering_inputs(kernel)}


def _cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
