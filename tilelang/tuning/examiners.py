"""How a would-be winner's values and hazards are checked."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from backend_sim import Finding, KernelFault, Severity
from tilelang.errors import ArgumentError
from tilelang.runtime import supply
from tilelang.runtime.judge import Judge, Reference, Twin, bind_copies
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.params import KernelParam
from tilelang.tuning.jobs import Job
from tilelang.tuning.outcomes import Outcome, Status
from tilelang.utils.compare import as_list
from tilelang.utils.tensor import TensorSupplyType


def _verdict(findings: Iterable[Finding], also: str) -> Outcome:
    for finding in findings:
        if finding.severity in (Severity.FATAL, Severity.HAZARD):
            status = Status.HAZARD if finding.severity == Severity.HAZARD else Status.FAULT
            return Outcome(status, str(finding).partition("\n")[0])
    return Outcome(Status.TIMED, f"has no hazard{also}")


def _hazards_alone(kernel: JITKernel, inputs: Mapping[str, Any], why: str) -> Outcome:
    findings = kernel.launch(bind_copies(kernel, inputs)).findings
    return _verdict(findings, f"; its values were compared with nothing{why}")


@dataclass
class SeededExaminer:
    """For `tune`: seeded inputs, and as the reference a function or else the kernel as it is untuned."""

    given: Mapping[str, Any]
    seed: int
    reference: Callable[..., Any] | None
    untuned: Callable[[], tuple[str, JITKernel] | None]
    """What to call the kernel to compare with, and that kernel."""
    checks: bool
    rtol: float | None
    atol: float | None
    tolerates_hazards: bool = False

    def inputs(self, kernel: JITKernel) -> dict[str, Any]:
        return supply.completed(kernel, self.given, seed=self.seed)

    def identity(self) -> str | None:
        if self.reference or not self.checks:
            return None
        untuned = self.untuned()
        source = untuned[1].source if untuned else None
        return repr((Job(source, self.given).key, self.seed, self.rtol, self.atol)) if source else None

    def verdict(self, kernel: JITKernel) -> Outcome:
        if not self.checks:
            return Outcome(Status.TIMED, "was not checked")
        kernel, inputs = kernel.with_options(checks="error"), self.inputs(kernel)
        name, twin = (None if self.reference else self.untuned()) or ("the reference", None)
        reference: Reference | Twin | None = Reference(self.reference) if self.reference else None
        if twin and str(twin.signature) == str(kernel.signature) and twin.source != kernel.source:
            reference = Twin(twin)
        if reference is None:
            return _hazards_alone(kernel, inputs, "")
        try:
            failure = Judge(reference, 1, self.rtol, self.atol).failure_of(kernel, inputs)
        except KernelFault as fault:  # the reference's own: a judge returns the kernel's
            if self.reference:
                raise ArgumentError(f"the reference stops: {fault}") from None
            return _hazards_alone(kernel, inputs, ", since the kernel to compare with stops")
        verdict = _verdict(failure.findings if failure else (), f", and its values match {name}")
        if failure and verdict.status is Status.TIMED:
            return Outcome(Status.WRONG, f"against {name}, {failure.problem}")
        return verdict


@dataclass
class ScriptExaminer:
    """For `autotune`, with TileLang's keywords. Scripts get away with races, so a hazard may win if all have one."""

    supply_type: TensorSupplyType
    supply_prog: Callable[[list[KernelParam]], Sequence[Any]] | None
    ref_prog: Callable[..., Any] | None
    compare: Callable[[list[Any], list[Any]], Any]
    checks: bool
    tolerates_hazards: bool = True
    _supplied: dict[str, list[Any]] = field(default_factory=dict, init=False)

    def inputs(self, kernel: JITKernel) -> dict[str, Any]:
        return kernel.signature.by_name(self._positional(kernel), {}, [])

    def identity(self) -> str | None:
        return None if self.ref_prog or self.supply_prog or not self.checks else self.supply_type.name

    def verdict(self, kernel: JITKernel) -> Outcome:
        if not self.checks:
            return Outcome(Status.TIMED, "was not checked")
        kernel, inputs = kernel.with_options(checks="warn"), self._positional(kernel)
        expected = self.ref_prog and as_list(self.ref_prog(*inputs))
        binding, outputs = kernel.prepare(inputs, {})
        findings = kernel.launch(binding).findings
        try:
            if expected is not None:
                self.compare(outputs, expected)
        except AssertionError as error:
            return Outcome(Status.WRONG, str(error).strip().partition("\n")[0])
        return _verdict(findings, ", and its values match the reference" * bool(self.ref_prog))

    def _positional(self, kernel: JITKernel) -> list[Any]:
        params = [param for param in kernel.params if param.name in kernel.signature.arguments]
        if (key := repr(params)) not in self._supplied:
            supplied = as_list(self.supply_prog(params)) if self.supply_prog else None
            self._supplied[key] = kernel.get_profiler(self.supply_type).inputs(supplied)
        return self._supplied[key]
