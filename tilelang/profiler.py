"""Timing and checking kernels as TileLang scripts do. Every time here is simulated, in milliseconds."""

import functools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilelang import clock
from tilelang.errors import ArgumentError
from tilelang.log import logger
from tilelang.runtime import supply, tensors
from tilelang.runtime.kernel import JITKernel
from tilelang.utils.compare import as_list, assert_close
from tilelang.utils.tensor import TensorSupplyType

_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
}
_MOST_CALLS = 3


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    fast_flush: bool = True,
    return_mode: str = "mean",
) -> float | list[float]:
    """The simulated milliseconds that the kernels launched by one call of `fn` take.

    Simulated time has no noise and every launch starts with a cold L2, so the budgets `warmup` and `rep` are not
    used: `fn` runs once, or up to three times if `_n_repeat` asks, after one untimed call if `_n_warmup` does.
    """
    if return_mode not in _SUMMARIES:
        raise ArgumentError(f"return_mode is {return_mode!r}; it must be one of {', '.join(_SUMMARIES)}")
    if _n_warmup > 0:
        fn()
    times = []
    for _ in range(min(max(_n_repeat, 1), _MOST_CALLS)):
        for tensor in grad_to_none or ():
            tensor.grad = None
        start = clock.now_us()
        fn()
        times.append((clock.now_us() - start or _unsimulated_us()) / 1000)
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    values = np.quantile(times, quantiles).tolist()
    return values[0] if len(values) == 1 else values


@functools.cache
def _unsimulated_us() -> float:
    logger.warning(
        "do_bench: the function launched no kernel. Other work is not simulated, and is reported as %g us",
        clock.UNSIMULATED_INTERVAL_US,
    )
    return clock.UNSIMULATED_INTERVAL_US


def kernel_latency(kernel: JITKernel, make_inputs: Callable[[], Sequence[Any]]) -> float:
    """The milliseconds of one launch. Inputs are made, and values computed, only if the time depends on them."""
    try:
        profile = kernel.estimate()
    except ValueError:
        inputs = make_inputs()
        try:
            profile = kernel.estimate(**kernel.signature.by_name(inputs, {}, []))
        except ArgumentError:
            raise
        except ValueError:
            profile = kernel.profile(*inputs)
    return profile.duration_us / 1000


class Profiler:
    """Times and checks one kernel, on the inputs that are given or else on made-up ones."""

    def __init__(self, kernel: JITKernel, supply_type: TensorSupplyType = TensorSupplyType.Auto) -> None:
        self.kernel, self.supply_type = kernel, supply_type

    def inputs(self, input_tensors: Sequence[Any] | None = None) -> list[Any]:
        if input_tensors is not None:
            return list(input_tensors)
        arguments = supply.completed(self.kernel, {}, self.supply_type)
        return supply.positional(self.kernel, arguments, as_torch=bool(tensors.torch_in_use()))

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 1,
        n_repeat: int = 1,
        input_tensors: Sequence[Any] | None = None,
    ) -> float:
        """The milliseconds of the kernel, or of `func` on the kernel's inputs."""
        if func is None or func is self.kernel:
            return kernel_latency(self.kernel, lambda: self.inputs(input_tensors))
        return float(np.mean(do_bench(functools.partial(func, *self.inputs(input_tensors)))))

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        inputs = self.inputs(input_tensors)
        expected = reference_program(*inputs)
        assert_close(self.kernel(*inputs), expected, rtol, atol, max_mismatched_ratio)

    def assert_consistent(self, repeat: int = 10) -> None:
        """Run the kernel under `repeat` other legal schedules, none of which may change what it returns or stores."""

        def tensors_after(schedule: int | None) -> list[Any]:
            inputs = self.inputs()
            return [*as_list(self.kernel.with_options(schedule=schedule)(*inputs)), *inputs]

        expected = tensors_after(None)
        for schedule in range(repeat):
            try:
                # The tolerance leaves room for float atomics, whose order is open.
                assert_close(tensors_after(schedule), expected, rtol=1e-2, atol=1e-3, max_mismatched_ratio=0)
            except AssertionError as error:
                raise AssertionError(f"schedule {schedule} changes the result: {error}") from None

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return (func or self.kernel)(*self.inputs())
