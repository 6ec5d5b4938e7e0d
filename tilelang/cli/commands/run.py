"""`tilelang run` and `tilelang profile`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from backend_sim import Finding, FindingKind, KernelFault, Severity, progress
from compiler.ir.nodes import Launch
from tilelang.cli import arguments, options, writing
from tilelang.cli.loading import split_spec
from tilelang.cli.progress import showing_progress
from tilelang.cli.reporting import Report, Status, format_findings, reporting
from tilelang.cli.target import find_target
from tilelang.engine.settings import Checks
from tilelang.errors import ArgumentError
from tilelang.runtime import supply
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.profile import Profile
from tilelang.runtime.stores import stores_by_tensor
from tilelang.runtime.subject import Subject
from tilelang.supervisor import Supervisor, supervised_by

_FIRST_VALUES = 6
_CAUSED_BY_AN_INDEX = (FindingKind.OUT_OF_BOUNDS, FindingKind.MISALIGNED, FindingKind.FIELD_LIMIT, FindingKind.DEADLOCK)


def run(
    kernel: options.Kernel,
    define: options.Defines = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    seed: options.Seed = 0,
    checks: options.CheckLevel = Checks.ERROR,
    l2: options.L2State = options.L2.COLD,
    platform: options.Platform = None,
    opt_level: options.OptLevel = None,
    disable_pass: options.DisablePasses = None,
    schedule: options.Schedule = None,
    breaks: options.Breaks = None,
    trap_nan: options.TrapNan = False,
    budget: options.Budget = None,
    json: options.Json = False,
) -> None:
    """Compile and run a kernel. Prints its outputs in brief, its simulated time and its findings."""
    with reporting(json) as report:
        settings = options.compile_settings(platform, opt_level, disable_pass, checks)
        how = options.run_options(l2, schedule, breaks, trap_nan, budget)
        with showing_progress(not breaks):
            call = _Call.of(kernel, define, inputs, outputs, seed, settings, how)
            result, memories = call.run(report)
        shown = call.kernel.listing.returns or stores_by_tensor(call.kernel.listing, call.kernel.platform)
        briefs = {name: brief_of(memories[name]) for name in shown}
        lines = [*(brief_line(name, brief) for name, brief in briefs.items()), result.headline()]
        call.finish(report, result, lines, result.summary() | {"outputs": briefs}, memories)


def _file(name: str, help: str) -> Any:
    return typer.Option(name, metavar="FILE", rich_help_panel="Reports", help=help, show_default=False)


def profile(
    kernel: options.Kernel,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Compute the time alone, for sizes too big to run.")
    ] = False,
    trace: Annotated[Path | None, _file("--trace", "Write a Chrome trace, for Perfetto.")] = None,
    html: Annotated[Path | None, _file("--html", "Write one offline page with the timeline, source and IR.")] = None,
    csv: Annotated[Path | None, _file("--csv", "Write the columns of the vendor's op_summary.")] = None,
    define: options.Defines = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    seed: options.Seed = 0,
    checks: options.CheckLevel = None,
    l2: options.L2State = options.L2.COLD,
    platform: options.Platform = None,
    opt_level: options.OptLevel = None,
    disable_pass: options.DisablePasses = None,
    schedule: options.Schedule = None,
    breaks: options.Breaks = None,
    trap_nan: options.TrapNan = False,
    budget: options.Budget = None,
    json: options.Json = False,
) -> None:
    """Show where a kernel's time goes, and what to change."""
    with reporting(json) as report:
        if estimate and (outputs or breaks or trap_nan):
            raise ArgumentError("--estimate computes no values, so it cannot go with -o, --break or --trap-nan")
        settings = options.compile_settings(platform, opt_level, disable_pass, checks)
        how = options.run_options(l2, schedule, breaks, trap_nan, budget)
        wanted = [(trace, Profile.to_trace), (html, Profile.to_html), (csv, Profile.to_csv)]
        files = [(path, write) for path, write in wanted if path is not None]
        _require_destinations([path for path, _ in files], kernel, [*(inputs or ()), *(outputs or ())])
        with showing_progress(not breaks):
            call = _Call.of(kernel, define, inputs, outputs, seed, settings, how)
            result, memories = (call.estimate(), {}) if estimate else call.run(report, for_report=True)
            text = result.report()
            progress.tell("writing reports")
            writing.replace_files({path: write(result).encode(errors="replace") for path, write in files})
        call.finish(report, result, [text, "", *(f"wrote {path}" for path, _ in files)], result.to_dict(), memories)


def _require_destinations(paths: list[Path], kernel: str, tensor_files: list[str]) -> None:
    """A report must not take the place of another, nor of a file that the command uses."""
    taken = {
        Path(name).resolve() for name in (split_spec(kernel)[0], *(each.split("=", 1)[-1] for each in tensor_files))
    }
    for path in paths:
        writing.require_writable(path)
        if path.resolve() in taken or path.suffix in (".py", ".aic"):
            raise ArgumentError(f"cannot write a report to {path}: that is a program, or the command uses it already")
        taken.add(path.resolve())


@dataclass(frozen=True)
class _Call:
    kernel: JITKernel
    given: dict[str, Any]
    files: dict[Path, list[str]]
    seed: int

    @classmethod
    def of(
        cls,
        spec: str,
        defines: list[str] | None,
        inputs: list[str] | None,
        outputs: list[str] | None,
        seed: int,
        settings: Mapping[str, Any],
        how: dict[str, Any],
    ) -> "_Call":
        values = options.definitions(defines)
        with supervised_by(Supervisor(settings)):
            kernel, sizes = find_target(spec).build(values)
        kernel = kernel.with_options(**how)
        files = arguments.plan_outputs(kernel.signature, outputs)
        return cls(kernel, arguments.read_arguments(kernel.signature, inputs, sizes), files, seed)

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
        hazards = sum(finding.severity == Severity.HAZARD for finding in result.findings)
        failed = hazards > 0 and self.kernel.checks is Checks.ERROR
        if result.findings:
            lines += [""] * bool(lines[-1]) + [format_findings(result.findings)]
        elif self.kernel.checks is not Checks.OFF and not result.estimated:
            lines.append(_clean_report(self.kernel))
        if failed:
            unwritten = ", so no file was written" if self.files else ""
            lines += ["", f"failed: the result depends on luck{unwritten}. `--checks warn` accepts it"]
        else:
            arguments.write_outputs(self.files, memories)
        report.finish("\n".join(lines).rstrip(), data, Status.KERNEL if failed else Status.FINE)


def _clean_report(kernel: JITKernel) -> str:
    body = kernel.source.kernel.body if kernel.source else ()
    automatic = any(isinstance(launch, Launch) and launch.auto_sync and not launch.mainline for launch in body)
    caveat = " (this covers the automatic sync of this compiler, not that of TileLang-Ascend)" * automatic
    return f"no findings on these inputs{caveat}"


def brief_of(array: np.ndarray) -> dict[str, Any]:
    flat = array.reshape(-1)
    values = flat if flat.dtype.kind in "biu" else flat.astype(np.float32, copy=False)
    finite = values[np.isfinite(values)]
    brief = {"dtype": array.dtype.name, "shape": list(array.shape), "first": values[:_FIRST_VALUES].tolist()}
    if finite.size:
        brief |= {"min": finite.min().item(), "max": finite.max().item(), "mean": finite.mean(dtype=float).item()}
    return brief | {"not_finite": values.size - finite.size}


def brief_line(name: str, brief: dict[str, Any]) -> str:
    def number(value: float) -> str:
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    first = " ".join(map(number, brief["first"])) + (" ..." if np.prod(brief["shape"]) > _FIRST_VALUES else "")
    facts = [f"{key} {number(brief[key])}" for key in ("min", "max", "mean") if key in brief]
    facts += [f"{brief['not_finite']:,} NaN or infinite"] if brief["not_finite"] else []
    return f"{name}: {brief['dtype']}{brief['shape']} = [{first}]  {', '.join(facts)}".rstrip()
