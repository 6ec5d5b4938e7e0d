"""One shape of a kernel against the reference, under several schedules."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from io import StringIO
from typing import Any

import numpy as np

from backend_sim import Finding, KernelFault, Severity
from isa_spec.dtypes import DType
from isa_spec.errors import unknown
from tilelang.engine.settings import Checks
from tilelang.errors import ArgumentError
from tilelang.runtime import supply, views
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.signature import Binding
from tilelang.runtime.stores import stores_by_tensor
from tilelang.runtime.tensors import to_numpy, torch_in_use
from tilelang.utils.compare import Mismatch, as_list, find_mismatch

_TOLERANCES = {DType.E5M2: 0.25, DType.E4M3: 0.125, DType.BF16: 3e-2, DType.F16: 1e-2}
_FLOAT32_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Reference:
    function: Callable[..., Any]

    def expected(self, kernel: JITKernel, arguments: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """What the kernel should leave in each tensor that it returns or, if it returns none, that it stores to."""
        copies = supply.positional(kernel, arguments, _uses_torch(self.function))
        values = dict(zip(kernel.signature.arguments, copies, strict=True))
        stored = [name for name in stores_by_tensor(kernel.listing, kernel.platform) if name in values]
        passed = next(filter(self._accepts, (list(values), [name for name in values if name not in stored])), None)
        if passed is None:
            raise ArgumentError(f"the reference must take the kernel's arguments: {', '.join(values)}")
        with np.errstate(all="ignore"):
            returned = self.function(*(values[name] for name in passed))
        if isinstance(returned, Mapping):
            for name in returned.keys() - kernel.signature.tensors.keys():
                raise ArgumentError(
                    f"the reference returns an {unknown('tensor', str(name), kernel.signature.tensors)}"
                )
            results = dict(returned)
        elif returned is None and not kernel.listing.returns:
            results = {name: values[name] for name in stored if name in passed}  # it works in place too
        else:
            names, outputs = kernel.listing.returns or stored, as_list(returned)
            if len(outputs) != len(names):
                raise ArgumentError(f"the reference must return {', '.join(names)}, but returns {len(outputs)} values")
            results = dict(zip(names, outputs, strict=True))
        if not results:
            raise ArgumentError("the reference gives nothing to compare with; it must return the expected tensors")
        return {name: to_numpy(value) for name, value in results.items()}

    def _accepts(self, names: list[str]) -> bool:
        try:
            inspect.signature(self.function).bind(*names)
        except TypeError:
            return False
        except ValueError:  # a built-in, whose signature is unknown
            pass
        return True


@dataclass(frozen=True)
class Twin:
    """Another kernel that computes the same, as the reference."""

    kernel: JITKernel

    def expected(self, kernel: JITKernel, arguments: Mapping[str, Any]) -> dict[str, np.ndarray]:
        twin = self.kernel.with_options(checks="off")
        binding = bind_copies(twin, arguments)
        with redirect_stdout(StringIO()):
            twin.launch(binding)
        stored = [name for name in stores_by_tensor(twin.listing, twin.platform) if name in arguments]
        return {name: binding.memories[name] for name in twin.listing.returns or stored}


def _uses_torch(function: Callable[..., Any]) -> bool:
    """Whether the function is torch's, or its file imports torch and the function itself does not turn to NumPy."""

    def package_of(value: object) -> str:
        return str(value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")).partition(".")[0]

    if not inspect.isfunction(function):
        return package_of(function) == "torch"
    used = {package_of(function.__globals__.get(name)) for name in function.__code__.co_names}
    in_file = set(map(package_of, function.__globals__.values()))
    turns_to_numpy = "numpy" in used or "astype" in function.__code__.co_names
    return bool(torch_in_use()) and ("torch" in used or ("torch" in in_file and not turns_to_numpy))


@dataclass(frozen=True)
class Failure:
    kernel: JITKernel
    """Set to the schedule that failed."""
    arguments: Mapping[str, Any]
    findings: tuple[Finding, ...]
    problem: str
    tensor: str | None = None
    mismatch: Mismatch | None = None


@dataclass
class Judge:
    reference: Reference | Twin
    schedules: int
    rtol: float | None
    atol: float | None
    runs: int = 0
    findings: dict[object, Finding] = field(default_factory=dict)
    """Those that failed nothing, one for each kind and place."""
    _usual_magnitudes: dict[str, float] = field(default_factory=dict)

    def failure_of(self, kernel: JITKernel, arguments: Mapping[str, Any]) -> Failure | None:
        expected = self.reference.expected(kernel, arguments)
        first = kernel.run_options.schedule
        for schedule in (first, *range((first or 0) + 1, (first or 0) + self.schedules)):
            self.runs += 1
            if failure := self._run(kernel.with_options(schedule=schedule), arguments, expected):
                return failure
        return None

    def _run(
        self, kernel: JITKernel, arguments: Mapping[str, Any], expected: Mapping[str, np.ndarray]
    ) -> Failure | None:
        binding = bind_copies(kernel, arguments)
        try:
            with redirect_stdout(StringIO()):  # the kernel's printf, many times over
                findings = kernel.launch(binding).findings
        except KernelFault as fault:
            return Failure(kernel, arguments, tuple(fault.findings), "the kernel stops")
        for name, wanted in expected.items():
            try:
                mismatch = find_mismatch(binding.memories[name], wanted, *self._tolerances(kernel, name, wanted))
            except AssertionError as error:
                return Failure(kernel, arguments, findings, f"{name}: {error}")
            if mismatch:
                return Failure(kernel, arguments, findings, f"{name}: {mismatch}", name, mismatch)
        if kernel.checks is Checks.ERROR and any(finding.severity == Severity.HAZARD for finding in findings):
            return Failure(kernel, arguments, findings, "the values match, but only by luck")
        self.findings |= {(finding.kind, finding.locations): finding for finding in findings}
        return None

    def _tolerances(self, kernel: JITKernel, name: str, expected: np.ndarray) -> tuple[float, float]:
        """The defaults follow the coarsest dtype and the values' size: a fixed atol would pass any softmax."""
        dtypes = {
            tensor.dtype for tensor in kernel.signature.tensors.values() if tensor.dtype.bits > 8 or tensor.name == name
        }
        default = max(_TOLERANCES.get(dtype, _FLOAT32_TOLERANCE) for dtype in dtypes)
        values = np.abs(expected.astype(np.float32))
        finite = values[np.isfinite(values)]
        magnitude = float(np.median(finite[finite > 0])) if finite.any() else 0.0
        # The few values of a tiny shape may be small by cancellation, so the first shape sets a floor.
        magnitude = max(magnitude, self._usual_magnitudes.setdefault(name, min(magnitude, 1.0)))
        return (default if self.rtol is None else self.rtol), (default * magnitude if self.atol is None else self.atol)


def bind_copies(kernel: JITKernel, arguments: Mapping[str, Any]) -> Binding:
    """A call that leaves `arguments` as they are."""
    copies = {
        name: views.copy_of(value) if isinstance(value, np.ndarray) else value for name, value in arguments.items()
    }
    return kernel.prepare((), copies)[0]
