"""A compiled kernel: call it, profile it, or read its listing."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from backend_sim import Finding, KernelFault, Result, RunOptions, Simulator
from isa_spec.assembler import format_listing
from isa_spec.listing import Listing, Role, Tensor
from isa_spec.platform import Platform
from tilelang import clock, npu, supervisor
from tilelang.engine.explanation import Explanation
from tilelang.engine.settings import Checks, checks_named
from tilelang.errors import ArgumentError
from tilelang.runtime import limits, tensors, views
from tilelang.runtime.findings import enforce
from tilelang.runtime.options import checked_run_options
from tilelang.runtime.params import KernelParam
from tilelang.runtime.profile import Profile
from tilelang.runtime.signature import Binding, Signature
from tilelang.runtime.subject import Subject
from tilelang.utils.tensor import TensorSupplyType

if TYPE_CHECKING:
    from tilelang.engine.driver import Source
    from tilelang.language import PrimFunc
    from tilelang.profiler import Profiler
    from tilelang.runtime.recipe import Recipe


@dataclass(frozen=True)
class TunerResult:
    latency: float
    """Simulated milliseconds."""
    config: Mapping[str, Any]
    ref_latency: float | None


class JITKernel:
    """A listing, bound to a platform. `tilelang.jit`, `tilelang.compile` and `tilelang.load` make them."""

    def __init__(
        self, listing: Listing | None, platform: Platform, checks: Checks, source: Source | None = None
    ) -> None:
        """With no listing, `source` is compiled when one is first needed."""
        self._listing, self.platform, self.checks, self.source = listing, platform, checks, source
        self.run_options = RunOptions(checks=checks is not Checks.OFF, **supervisor.current.run_options)
        self.findings: list[Finding] = []
        """Those of the last call."""
        self.tuned: TunerResult | None = None
        self.recipe: Recipe | None = None
        """How a factory made it, if one did."""
        self._warnings_shown: dict[Any, Any] = {}
        self._twins: dict[Any, JITKernel] = {}

    def __repr__(self) -> str:
        return f"<JITKernel {self.signature} on {self.platform.name}>"

    def __deepcopy__(self, memo: object) -> JITKernel:
        return self.with_options()  # a model that holds a kernel can be copied; the listing never changes

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        """Run the kernel. One output is returned as it is, and any other number of them as a list."""
        binding, outputs = self.prepare(args, keywords)
        if twin := self._twin_for_overlap(binding):
            return self._by_twin(twin, twin.__call__, args, keywords)
        if not npu.intercept_launch(lambda: self._replay(binding)):
            self._checked_launch(binding, self._is_time_wanted())
        return outputs[0] if len(outputs) == 1 else outputs

    def profile(self, /, *args: Any, **keywords: Any) -> Profile:
        """Run the kernel, and return where its time went."""
        binding, _ = self.prepare(args, keywords)
        if twin := self._twin_for_overlap(binding):
            return self._by_twin(twin, twin.profile, args, keywords)
        subject = Subject.of(self, binding)
        return self.profile_of(self._checked_launch(binding), subject=subject)

    def estimate(self, /, **sizes: Any) -> Profile:
        """Time the kernel without computing its values.

        `sizes` binds symbolic dimensions, scalars, and any tensor that control flow or addresses read.
        """
        with tensors.bypassing_torch_hooks():
            binding = self.signature.bind(sizes, Binding())
        result = self.simulator.estimate(binding.scalars, binding.memories, self.run_options)
        result = Result((*binding.notes, *result.findings), result.timing)
        return self.profile_of(result, estimated=True, subject=Subject.of(self, binding))

    def profile_of(self, result: Result, estimated: bool = False, subject: Subject | None = None) -> Profile:
        assert result.timing is not None
        return Profile(self.name, self.platform, result.timing, result.findings, estimated, subject)

    def with_options(self, *, checks: str | None = None, **options: Any) -> JITKernel:
        """The same listing, to be run in another way. The keywords are `checks` and the fields of `RunOptions`."""
        twin = copy.copy(self)
        twin.checks = self.checks if checks is None else checks_named(checks)
        twin.run_options = replace(
            self.run_options, checks=twin.checks is not Checks.OFF, **checked_run_options(options)
        )
        twin.findings, twin.simulator = [], self.simulator
        for line in twin.run_options.breakpoints:
            if not self.simulator.can_stop_at(line):
                raise ArgumentError(f"cannot break at {line}: that line of {self.name} has no instructions")
        return twin

    @cached_property
    def listing(self) -> Listing:
        if self._listing is not None:
            return self._listing
        assert self.source is not None
        return self.source.listing()

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.listing, self.source.kernel.loc if self.source else self.listing.origin)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.listing, self.platform)

    def prepare(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Binding, list[Any]]:
        """Bind the arguments, and allocate the outputs and workspaces."""
        binding, signature = Binding(), self.signature
        given = signature.by_name(args, keywords, binding.notes)
        torch_inputs = [given[name] for name in signature.inputs if tensors.is_torch(given[name])]
        as_torch = bool(torch_inputs) if signature.inputs else bool(tensors.torch_in_use())
        allocated = {}
        with tensors.bypassing_torch_hooks():
            signature.bind(given, binding)
            self._require_room(binding)
            for tensor in signature.allocated:
                shape = signature.shape_of(tensor, binding.scalars)
                if as_torch and tensor.role is Role.OUTPUT:
                    allocated[tensor.name], binding.memories[tensor.name] = tensors.torch_zeros(tensor.dtype, shape)
                    npu.adopt(allocated[tensor.name], torch_inputs)
                else:
                    allocated[tensor.name] = binding.memories[tensor.name] = tensors.zeros(tensor.dtype, shape)
        return binding, [
            views.seen(signature.tensors[name], allocated[name], binding.scalars) for name in self.listing.returns
        ]

    def _twin_for_overlap(self, binding: Binding) -> JITKernel | None:
        """Level 2 takes tensors to be apart, so a call in which they are not needs a listing that knows it."""
        source = self.source and self.source.for_memories(binding.memories)
        if source is None or source is self.source:
            return None
        twin = JITKernel(source.listing(), self.platform, self.checks, source)
        twin.simulator = self._twins.setdefault((source.kernel, source.options), twin).simulator
        twin.run_options, twin._warnings_shown = self.run_options, self._warnings_shown
        return twin

    def _by_twin(
        self, twin: JITKernel, call: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        try:
            return call(*args, **keywords)
        finally:
            self.findings = twin.findings

    def _require_room(self, binding: Binding) -> None:
        new = {tensor.name: self.signature.bytes_of(tensor, binding.scalars) for tensor in self.signature.allocated}
        given = {name: memory.nbytes for name, memory in binding.memories.items()}
        limits.require_room_on_chip(given | new, self.platform)
        limits.require_room_on_host(new)

    def _replay(self, binding: Binding) -> None:
        for tensor in self.signature.allocated:
            tensors.clear(binding.memories[tensor.name])
        self._checked_launch(binding)

    def _is_time_wanted(self) -> bool:
        """A plain call with checks off is timed only if something can see the time, or timing can find a hang."""
        is_watched = clock.has_been_read() or type(supervisor.current) is not supervisor.Supervisor
        return self.run_options.checks or is_watched or self.simulator.has_waits

    def _checked_launch(self, binding: Binding, timed: bool = True) -> Result:
        result = self.launch(binding, timed)
        if result.findings:
            enforce(result.findings, self.checks, self._warnings_shown)
        return result

    def launch(self, binding: Binding, timed: bool = True) -> Result:
        """Run what `prepare` bound. A fatal fault raises; other findings are left to the caller."""
        self.findings = []
        supervisor.current.launching(self, binding)
        options = self.run_options if timed else replace(self.run_options, timing=False)
        try:
            result = self.simulator.run(binding.memories, binding.scalars, options)
        except KernelFault as fault:
            self._record(binding, Result(tuple(fault.findings), None))
            raise KernelFault(self.findings) from None
        return self._record(binding, result)

    def _record(self, binding: Binding, result: Result) -> Result:
        if binding.notes:
            result = replace(result, findings=(*result.findings, *binding.notes))
        self.findings = list(result.findings)
        if result.timing:
            clock.advance(result.timing.duration_us)
        supervisor.current.launched(self, result)
        return result

    @property
    def name(self) -> str:
        return self.listing.name

    @property
    def prim_func(self) -> PrimFunc | None:
        """None for a kernel that was loaded from a listing."""
        return self.source.prim_func if self.source else None

    @property
    def params(self) -> list[KernelParam]:
        """The function's parameters, outputs and workspaces included. The compiler's own scratch is not."""
        count = len(self.source.kernel.params) if self.source else None
        return [KernelParam.of(param) for param in self.listing.params[:count]]

    @property
    def out_idx(self) -> list[int]:
        names = [param.name for param in self.listing.params]
        return [names.index(name) for name in self.listing.returns]

    @property
    def workspace_idx(self) -> list[int]:
        declared = enumerate(self.listing.params[: len(self.params)])
        return [index for index, param in declared if isinstance(param, Tensor) and param.role is Role.WORKSPACE]

    @cached_property
    def kernel_source(self) -> str:
        return format_listing(self.listing)

    def get_kernel_source(self) -> str:
        """The listing, as `tilelang run` and `tilelang.load` read it."""
        return self.kernel_source

    def explain(self) -> Explanation:
        """Each decision of the compiler at its source line, and why others were not taken. It compiles again."""
        if self.source is None:
            raise ArgumentError("a listing has no decisions to explain; give the Python file")
        return Explanation(self.source.lower().decisions)

    def get_host_source(self) -> str:
        """The part of the listing that the host carries out: the signature and the launches."""
        return format_listing(replace(self.listing, functions=(), notices=()))

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        from tilelang.profiler import Profiler  # it builds on this module

        return Profiler(self, tensor_supply_type)

    def get_tuner_result(self) -> dict[str, Any]:
        if self.tuned is None:
            raise ValueError(f"{self.name} did not come from tilelang.autotune, so it has no tuner result")
        return dict(vars(self.tuned))

    @property
    def latency(self) -> float | None:
        return self.tuned.latency if self.tuned else None

    @property
    def config(self) -> Mapping[str, Any] | None:
        return self.tuned.config if self.tuned else None

    @property
    def ref_latency(self) -> float | None:
        return self.tuned.ref_latency if self.tuned else None
