"""`tilelang.autotune`: compile each configuration, rank them by simulated time, and keep the fastest that is right."""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from backend_sim import KernelFault
from tilelang import clock
from tilelang.errors import ArgumentError
from tilelang.log import logger
from tilelang.profiler import kernel_latency
from tilelang.runtime.jit import JitFunction
from tilelang.runtime.kernel import JITKernel, TunerResult
from tilelang.runtime.memo import call_key
from tilelang.runtime.params import KernelParam
from tilelang.utils.compare import as_list, assert_close
from tilelang.utils.tensor import TensorSupplyType

__all__ = ["TunedFunction", "TuningError", "autotune"]

Config: TypeAlias = Mapping[str, Any]
Configs: TypeAlias = Sequence[Config] | Callable[..., Sequence[Config]]
_FAILURES_SHOWN = 5


class TuningError(RuntimeError):
    """Every configuration failed."""


@dataclass(frozen=True)
class _Trials:
    """How configurations are fed and judged."""

    supply_type: TensorSupplyType
    supply_prog: Callable[[list[KernelParam]], Sequence[Any]] | None
    ref_prog: Callable[..., Any] | None
    compare: Callable[[list[Any], list[Any]], Any]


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
) -> Any:
    """Stack above `tilelang.jit`, so that a call chooses the arguments in `configs` itself.

    `warmup`, `rep`, `timeout` and `cache_input_tensors` change nothing: simulated time needs no repeats, the
    instruction budget ends a hang, and configurations with equal parameters always share their inputs.
    """
    within_tolerance = functools.partial(assert_close, rtol=rtol, atol=atol, max_mismatched_ratio=max_mismatched_ratio)
    trials = _Trials(supply_type, supply_prog, None if skip_check else ref_prog, manual_check_prog or within_tolerance)
    decorate = functools.partial(TunedFunction, configs=configs, trials=trials)
    return decorate if func is None else decorate(func)


class TunedFunction:
    def __init__(self, jitted: JitFunction, configs: Configs, trials: _Trials) -> None:
        if not isinstance(jitted, JitFunction):
            raise ArgumentError("tilelang.autotune goes above tilelang.jit")
        functools.update_wrapper(self, jitted.factory)
        self.jitted, self.__jit_impl__ = jitted, jitted.__jit_impl__
        self._configs, self._trials = configs, trials
        self._winners: dict[Hashable, JITKernel] = {}

    def __call__(self, /, *args: Any, **keywords: Any) -> JITKernel:
        given = self.jitted.signature.bind_partial(*args, **keywords).arguments.keys() | keywords.keys()
        key = call_key(self.jitted.signature, args, keywords, (frozenset(given), self.__jit_impl__.resolve()))
        if key in self._winners:
            return self._winners[key]
        configs = _without(given, self._listed(args, keywords))
        if configs == [{}]:
            return self.jitted(*args, **keywords)
        with clock.paused():
            winner = _Search(self._trials, functools.partial(self.jitted, *args, **keywords)).best_of(configs)
        return winner if key is None else self._winners.setdefault(key, winner)

    def _listed(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Config]:
        configs = self._configs
        if callable(configs):
            takes_call = bool(inspect.signature(configs).parameters)
            configs = configs(args, tuple(sorted(keywords.items()))) if takes_call else configs()
        listed = list(configs)
        if not listed or not all(isinstance(config, Mapping) for config in listed):
            raise ArgumentError(f"configs must be a list of dicts, and not an empty one; it is {configs!r}")
        parameters = self.jitted.signature.parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        if not takes_any and (strangers := {name for config in listed for name in config} - parameters.keys()):
            raise ArgumentError(f"configs sets {sorted(strangers)}, but the parameters are {list(parameters)}")
        return listed


def _without(given: set[str], configs: list[Config]) -> list[Config]:
    """What is left to choose once the caller has given some arguments."""
    remaining: list[Config] = []
    for config in configs:
        if (rest := {name: value for name, value in config.items() if name not in given}) not in remaining:
            remaining.append(rest)
    return remaining


class _Search:
    def __init__(self, trials: _Trials, make_kernel: Callable[..., JITKernel]) -> None:
        self._trials, self._make_kernel = trials, make_kernel
        self._inputs: dict[str, list[Any]] = {}
        self._failures: list[str] = []

    def best_of(self, configs: list[Config]) -> JITKernel:
        timed = [trial for config in configs if (trial := self._timed(config))]
        # Running a big kernel for its values is slow, so only a would-be winner is checked.
        for latency, config, kernel in sorted(timed, key=lambda trial: trial[0]):
            try:
                self._check(kernel)
            except (AssertionError, KernelFault) as error:
                self._skip(config, error)
                continue
            winner = kernel.with_options()
            unsimulated = clock.UNSIMULATED_INTERVAL_US / 1000
            winner.tuned = TunerResult(latency, config, unsimulated if self._trials.ref_prog else None)
            return winner
        shown = "".join(f"\n  {failure}" for failure in self._failures[:_FAILURES_SHOWN])
        raise TuningError(f"all {len(configs)} configurations failed:{shown}")

    def _timed(self, config: Config) -> tuple[float, Config, JITKernel] | None:
        try:
            kernel = self._make_kernel(**config)
        except Exception as error:  # a factory may refuse a configuration in any way it likes
            self._skip(config, error)
            return None
        try:
            latency = kernel_latency(kernel.with_options(checks="off"), lambda: self._inputs_for(kernel))
        except KernelFault as fault:
            self._skip(config, fault)
            return None
        logger.info("%s takes %.2f us", config, latency * 1000)
        return latency, config, kernel

    def _check(self, kernel: JITKernel) -> None:
        if self._trials.ref_prog:
            inputs = self._inputs_for(kernel)
            expected = as_list(self._trials.ref_prog(*inputs))
            self._trials.compare(as_list(kernel.with_options(checks="off")(*inputs)), expected)

    def _inputs_for(self, kernel: JITKernel) -> list[Any]:
        params = [param for param in kernel.params if param.name in kernel.signature.arguments]
        key = repr(params)
        if key not in self._inputs:
            supplied = as_list(self._trials.supply_prog(params)) if self._trials.supply_prog else None
            self._inputs[key] = kernel.get_profiler(self._trials.supply_type).inputs(supplied)
        return self._inputs[key]

    def _skip(self, config: Config, error: Exception) -> None:
        reason = str(error).strip().partition("\n")[0]
        self._failures.append(f"{config}: {type(error).__name__}: {reason}")
        logger.info("skipped %s", self._failures[-1])
