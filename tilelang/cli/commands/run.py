"""`tilelang run` and `tilelang profile`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from backend_sim import Finding, FindingKind, KernelFault, progress
from compiler.ir.nodes import Launch
from tilelang.cli import arguments, options, writing
from tilelang.cli.loading import split_spec
from tilelang.cli.progress import showing_progress
from tilelang.cli.reporting import Report, Status, format_findings, reporting
from tilelang.cli.results import brief_line, brief_of, conclude
from tilelang.cli.target import find_target
from tilelang.engine.settings import Checks
from tilelang.errors import ArgumentError
from tilelang.runtime import supply
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.profile import Profile
from tilelang.runtime.stores import stores_by_tensor
from tilelang.runtime.subject import Subject
from tilelang.supervisor import Supervisor, supervised_by

_CAUSED_BY_AN_INDEX = (FindingKind.OUT_OF_BOUNDS, FindingKind.MISALIGNED, FindingKind.FIELD_LIMIT, FindingKind.DEADLOCK)


@options.grouped
def run(
    kernel: options.Kernel,
    *,
    given: options.Arguments,
    compiling: options.Compiling,
    running: options.Running,
    checks: options.CheckLevel = Checks.ERROR,
    breaks: options.Breaks = None,
    json: options.Json = False,
) -> None:
    """Compile and run a kernel. Prints its outputs in brief, its simulated time and its findings."""
    with reporting(json) as report:
        settings, how = compiling.settings(checks), running.options(breaks)
        with showing_progress(not breaks):
            call = _Call.of(kernel, given, settings, how)
            result, memories = call.run(report)
        shown = call.kernel.listing.returns or stores_by_tensor(call.kernel.listing, call.kernel.platform)
        briefs = {name: brief_of(memories[name]) for name in shown}
        lines = [*(brief_line(name, brief) for name, brief in briefs.items()), result.headline()]
        call.finish(report, result, lines, result.summary() | {"outputs": briefs}, memories)


def _file(name: str, help: str) -> Any:
    return typer.Option(name, metavar="FILE", rich_help_panel="Reports", help=help, show_default=False)


@options.grouped
def profile(
    kernel: options.Kernel,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Compute the time alone, for sizes too big to run.")
    ] = False,
    trace: Annotated[Path | None, _file("--trace", "Write a Chrome trace, for Perfetto.")] = None,
    html: Annotated[Path | None, _file("--html", "Write one offline page with the timeline, source and IR.")] = None,
    csv: Annotated[Path | None, _file("--csv", "Write the columns of the vendor's op_summary.")] = None,
    *,
    given: options.Arguments,
    compiling: options.Compiling,
    running: options.Running,
    checks: options.CheckLevel = None,
    breaks: options.Breaks = None,
    json: options.Json = False,
) -> None:
    """Show where a kernel's time goes, and what to change."""
    with reporting(json) as report:
        if estimate and (given.outputs or breaks or running.trap_nan):
            raise ArgumentError("--estimate computes no values, so it cannot go with -o, --break or --trap-nan")
        settings, how = compiling.settings(checks), running.options(breaks)
        wanted = [(trace, Profile.to_trace), (html, Profile.to_html), (csv, Profile.to_csv)]
        files = [(path, write) for path, write in wanted if path is not None]
        writing.require_destinations([path for path, _ in files], [split_spec(kernel)[0], *given.files])
        with showing_progress(not breaks):
            call = _Call.of(kernel, given, settings, how)
            result, memories = (call.estimate(), {}) if estimate else call.run(report, for_report=True)
            text = result.report()
            progress.tell("writing reports")
            writing.replace_files({path: write(result).encode(errors="replace") for path, write in files})
        call.finish(report, result, [text, "", *(f"wrote {path}" for path, _ in files)], result.to_dict(), memories)


@dataclass(frozen=True)
class _Call:
    kernel: JITKernel
    given: dict[str, Any]
    files: dict[Path, list[str]]
    seed: int

    @classmethod
    def of(cls, spec: str, given: options.Arguments, settings: Mapping[str, Any], how: dict[str, Any]) -> "_Call":
        values = options.definitions(given.define)
        with supervised_by(Supervisor(settings)):
            kernel, sizes = find_target(spec).build(values)
        kernel = kernel.with_options(**how)
        files = arguments.plan_outputs(kernel.signature, given.outputs)
        return cls(kernel, arguments.read_arguments(kernel.signature, given.inputs, sizes), files, given.seed)

    def estimate(self) -> Profile:
        try:
            return self.kernel.estimate(**self.given)
        except ArgumentError:
            raise
        except ValueError as error:
            raise ArgumentError(f"{error}\nhint: give it with -i NAME=FILE, or leave out --estimate") from None

    def run(self, report: Report, for_report: bool = False) -> tuple[Profile, dict[str, np.ndarray]]:
        binding, _ = self.kernel.prepare((), supply.completed(self.kernel, self.given, seed=self.seed))
        subject = Subject.of(self.kernel, binding) if for_report else None
        try:
            return self.kernel.profile_of(self.kernel.launch(binding), subject=subject), binding.memories
        except KernelFault as fault:
            message = (
                f"{self.kernel.name} stopped\n{format_findings(fault.findings)}{self._blame_chance(fault.findings)}"
            )
            findings = [finding.to_dict() for finding in fault.findings]
            unknown: dict[str, Any] = {"duration_us": None, "gm_bytes": None, "pipes": {}}
            report.fail(message, Status.KERNEL, platform=self.kernel.platform.name, findings=findings, **unknown)

    def _blame_chance(self, findings: list[Finding]) -> str:
        """Says so if the fault goes away once the random integers are zeros."""
        inputs = self.kernel.signature.inputs.items()
        random = [name for name, tensor in inputs if tensor.dtype.is_int and name not in self.given]
        if not random or not any(finding.kind in _CAUSED_BY_AN_INDEX for finding in findings):
            return ""
        values = supply.completed(self.kernel, self.given, seed=self.seed)
        try:
            quiet = self.kernel.with_options(checks="off", breakpoints=(), trap_nan=False)
            quiet(**values | {name: np.zeros_like(values[name]) for name in random})
            cause = "caused this: with zeros there, the kernel runs"
        except KernelFault:
            cause = "may have caused this, though it fails with zeros there too"
        files = " ".join(f"-i {name}=FILE" for name in random)
        return f"\nhint: a random index or length in {', '.join(random)} {cause}. Give real values with {files}"

    def finish(
        self, report: Report, result: Profile, lines: list[str], data: dict[str, Any], memories: dict[str, np.ndarray]
    ) -> None:
        if not result.findings and self.kernel.checks is not Checks.OFF and not result.estimated:
            lines = [*lines, _clean_report(self.kernel)]
        files = arguments.encoded_outputs(self.files, memories)
        conclude(report, lines, data, result.findings, self.kernel.checks, files)


def _clean_report(kernel: JITKernel) -> str:
    body = kernel.source.kernel.body if kernel.source else ()
    automatic = any(isinstance(launch, Launch) and launch.auto_sync and not launch.mainline for launch in body)
    caveat = " (this covers the automatic sync of this compiler, not that of TileLang-Ascend)" * automatic
    return f"no findings on these inputs{caveat}"
