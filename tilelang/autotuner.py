"""`tilelang.autotune`: TileLang's decorator, over the search in `tilelang.tuning`."""

import functools
import inspect
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tilelang import clock
from tilelang.engine.settings import Checks
from tilelang.errors import ArgumentError, TuningError
from tilelang.log import logger
from tilelang.runtime.jit import JitFunction
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.memo import call_key
from tilelang.runtime.params import KernelParam
from tilelang.tuning.examiners import ScriptExaminer
from tilelang.tuning.outcomes import Config, Tuning
from tilelang.tuning.search import Search
from tilelang.tuning.spaces import Space, listed, without
from tilelang.tuning.store import Store, default_path
from tilelang.tuning.sweep import Resources, sweep
from tilelang.utils.compare import assert_close
from tilelang.utils.tensor import TensorSupplyType

__all__ = ["TunedFunction", "TuningError", "autotune"]

Configs: TypeAlias = Space | Callable[..., Space]


@dataclass(frozen=True)
class _Method:
    examiner: ScriptExaminer
    resources: Resources
    store: str | os.PathLike[str] | bool


def autotune(
    func: JitFunction | None = None,
    *,
    configs: Configs,
    warmup: float = 25,
    rep: float = 100,
    timeout: float = 100,
    supply_type: TensorSupplyType = TensorSupplyType.Auto,
    ref_prog: Callable[..., Any] | None = None,
    supply_prog: Callable[[list[KernelParam]], Sequence[Any]] | None = None,
    rtol: float = 1e-2,
    atol: float = 1e-2,
    max_mismatched_ratio: float = 0.01,
    skip_check: bool = False,
    manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None,
    cache_input_tensors: bool = False,
    trials: int | None = None,
    seconds: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    store: str | os.PathLike[str] | bool = True,
    progress: bool | None = None,
) -> Any:
    """Stack above `tilelang.jit`, so that a call chooses the arguments in `configs` itself.

    `warmup`, `rep` and `cache_input_tensors` change nothing: simulated time needs no repeats, and configurations
    with equal parameters always share their inputs. The keywords from `trials` on are those of `tilelang.tune`.
    """
    within_tolerance = functools.partial(assert_close, rtol=rtol, atol=atol, max_mismatched_ratio=max_mismatched_ratio)
    reference, compare = None if skip_check else ref_prog, manual_check_prog or within_tolerance
    examiner = ScriptExaminer(supply_type, supply_prog, reference, compare, not skip_check)
    method = _Method(examiner, Resources(trials, seconds, timeout, workers, scheduler, progress), store)
    decorate = functools.partial(TunedFunction, configs=configs, method=method)
    return decorate if func is None else decorate(func)


class TunedFunction:
    def __init__(self, jitted: JitFunction, configs: Configs, method: _Method) -> None:
        if not isinstance(jitted, JitFunction):
            raise ArgumentError("tilelang.autotune goes above tilelang.jit")
        functools.update_wrapper(self, jitted.factory)
        self.jitted, self.__jit_impl__ = jitted, jitted.__jit_impl__
        self.tuning: Tuning | None = None
        """The last search, whose `str` is its table."""
        self._configs, self._method = configs, method
        self._winners: dict[Hashable, JITKernel] = {}

    def __call__(self, /, *args: Any, **keywords: Any) -> JITKernel:
        bound = self.jitted.signature.bind_partial(*args, **keywords).arguments
        given, settings = bound.keys() | keywords.keys(), self.__jit_impl__.resolve()
        key = call_key(self.jitted.signature, args, keywords, (frozenset(given), settings))
        if key in self._winners:
            return self._winners[key]
        configs = without(given, self.configs_for(args, keywords))
        if configs == [{}]:
            return self.jitted(*args, **keywords)
        self.tuning = self._search(
            bound, configs, lambda config: self.jitted(*args, **keywords, **config), settings.checks
        )
        winner = self.tuning.kernel
        if winner.tuned and self._method.examiner.ref_prog:
            winner.tuned = replace(winner.tuned, ref_latency=clock.UNSIMULATED_INTERVAL_US / 1000)
        return winner if key is None else self._winners.setdefault(key, winner)

    def configs_for(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> list[Config]:
        configs = self._configs
        if callable(configs):
            takes_call = bool(inspect.signature(configs).parameters)
            configs = configs(args, tuple(sorted(keywords.items()))) if takes_call else configs()
        all_configs, parameters = listed(configs), self.jitted.signature.parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        if not takes_any and (strangers := {name for config in all_configs for name in config} - parameters.keys()):
            raise ArgumentError(f"configs sets {sorted(strangers)}, but the parameters are {list(parameters)}")
        return all_configs

    def _search(
        self, arguments: Config, configs: list[Config], build: Callable[[Config], JITKernel], checks: Checks
    ) -> Tuning:
        resources = self._method.resources
        examiner = replace(self._method.examiner, tolerates_hazards=checks is not Checks.ERROR)
        search = Search(self.jitted.factory.__name__, arguments, {}, configs, build, examiner, resources.trials)
        return sweep([search], resources, self._store())[0]

    def _store(self) -> Store:
        if self._method.store is not True:
            return Store(self._method.store or None)
        try:
            return Store(default_path())
        except (ArgumentError, RuntimeError) as error:  # a script that never asked for a store must run without one
            logger.warning("tuning results will not be kept: %s", error)
            return Store(None)
