"""`tilelang.tune`."""

import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from tilelang import supervisor
from tilelang.autotuner import TunedFunction
from tilelang.engine.settings import Request
from tilelang.errors import ArgumentError
from tilelang.language import PrimFunc
from tilelang.runtime import views
from tilelang.runtime.kernel import JITKernel
from tilelang.tuning import winners
from tilelang.tuning.examiners import SeededExaminer
from tilelang.tuning.outcomes import Config, Status, Tuning, plain, spelled
from tilelang.tuning.search import Search
from tilelang.tuning.spaces import Space, Tunable
from tilelang.tuning.store import Store, default_path
from tilelang.tuning.sweep import Resources, sweep

Kernel = Callable[..., Any] | PrimFunc


@overload
def tune(kernel: Kernel, space: Space | None = None, *, shapes: Sequence[Config], **options: Any) -> list[Tuning]: ...
@overload
def tune(kernel: Kernel, space: Space | None = None, **options: Any) -> Tuning: ...
def tune(
    kernel: Kernel,
    space: Space | None = None,
    *,
    arguments: Config | None = None,
    shapes: Sequence[Config] | None = None,
    inputs: Mapping[str, Any] | None = None,
    ref: Callable[..., Any] | None = None,
    check: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    trials: int | None = None,
    seconds: float | None = None,
    timeout: float = 100,
    workers: int | None = None,
    scheduler: str | None = None,
    store: str | os.PathLike[str] | bool = True,
    progress: bool | None = None,
    **settings: Any,
) -> Tuning | list[Tuning]:
    """Find the fastest configuration of a factory that is right. With `shapes`, one result for each.

    docs/tuning.md describes every keyword. Any others are those of `tilelang.compile`.
    """
    resources = Resources(trials, seconds, timeout, workers, scheduler, progress)
    Request.from_keywords(settings).resolve()
    if shapes is not None and not (shapes and all(isinstance(shape, Mapping) for shape in shapes)):
        raise ArgumentError(f"shapes must be a list of dicts, and not an empty one; it is {shapes!r}")
    searches, tunables = [], []
    for shape in shapes or [{}]:
        tunable = Tunable(_as_factory(kernel), {**(arguments or {}), **shape}, settings)
        own = (
            kernel.configs_for((), tunable.arguments) if space is None and isinstance(kernel, TunedFunction) else space
        )
        given = {name: views.as_numpy(value) for name, value in {**tunable.sizes, **(inputs or {})}.items()}
        examiner = SeededExaminer(given, seed, ref, lambda: None, check, rtol, atol)
        search = Search(tunable.name, tunable.arguments, given, tunable.configs(own), tunable.build, examiner, trials)
        examiner.untuned = functools.cache(functools.partial(_untuned, tunable, search))
        searches.append(search)
        tunables.append(tunable)
    kept = Store(default_path() if store is True else store or None)
    results = sweep(searches, resources, kept)
    for tunable, search, result in zip(tunables, searches, results, strict=True):
        if store and result.best and not search.sizes:
            _keep_for_later_calls(kept, tunable, result)
    return results[0] if shapes is None else results


def _keep_for_later_calls(store: Store, tunable: Tunable, result: Tuning) -> None:
    """Only where the arguments of a call stay as they are, and only if the winner beats the untuned kernel."""
    is_operator = hasattr(tunable.factory, "identity")
    if not is_operator and result.config.keys() & tunable.parameters.keys():
        return
    untuned = tunable.build({})
    if untuned.run_options.warm_l2:  # later calls start cold, and so does the time that a winner must beat
        return
    if untuned.source is None or (untuned.source.timed(untuned.listing) or (math.inf,))[0] <= result.duration_us:
        return
    if is_operator:
        with supervisor.supervised_by(tunable.supervisor({})):
            identity = tunable.factory.identity(**tunable.arguments)  # type: ignore[attr-defined]
        winners.remember(store, lambda: identity, plain(result.config), result.duration_us)
    else:
        choices = {topic: str(candidate) for topic, candidate in result.config.items()}
        winners.remember(store, untuned.source.identity, choices, result.duration_us)


def _as_factory(kernel: Kernel) -> Callable[..., Any]:
    if isinstance(kernel, TunedFunction):
        return kernel.jitted
    if isinstance(kernel, JITKernel):
        raise ArgumentError(f"{kernel.name} is compiled already; tune the function that makes it")
    if isinstance(kernel, PrimFunc):

        def factory() -> Kernel:
            return kernel

        factory.__name__ = kernel.name
        return factory
    if not callable(kernel):
        raise ArgumentError(f"expected a function that makes a kernel, not {kernel!r}")
    return kernel


def _untuned(tunable: Tunable, search: Search) -> tuple[str, JITKernel] | None:
    """The kernel with its defaults if it has them and they compile, or else the first configuration that does."""
    defaults = {name: each.default for name, each in tunable.parameters.items()}
    dropped = [
        search.configs[number] for status in (Status.CRASHED, Status.TIMED_OUT) for number in search.having(status)
    ]
    is_safe = all(any(defaults.get(name) != value for name, value in config.items()) for config in dropped)
    if is_safe and not tunable.lacks({}):
        try:
            return "the untuned kernel's", tunable.build({})
        except Exception:  # a factory may refuse its arguments in any way it likes
            pass
    usable = (number for number, outcome in search.outcomes.items() if outcome.bound_us is not None)
    first = min((number for number in usable if search.outcomes[number].status is not Status.FAULT), default=None)
    return (
        None if first is None else (f"those of {spelled(search.configs[first])}", tunable.build(search.configs[first]))
    )
