"""`tilelang exec`: run a whole script as `python` would, and watch its kernels."""

import itertools
import json
import os
import runpy
import sys
import threading
import traceback
from bdb import BdbQuit
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from backend_sim import Finding, KernelFault, Result
from compiler.errors import CompileError
from isa_spec.platform import load_platform
from tilelang.cli import options, tensor_files, writing
from tilelang.cli.reporting import counted, explain, format_findings, is_ours, reporting
from tilelang.errors import ArgumentError
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.signature import Binding
from tilelang.supervisor import Supervisor, supervised_by


def _folder(name: str, help: str) -> Any:
    return typer.Option(name, metavar="DIR", help=help, show_default=False)


def exec_command(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT.py", show_default=False, help="The script to run.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[ARGS]...", show_default=False, help="The script's own.")
    ] = None,
    profile: Annotated[Path | None, _folder("--profile", "Write NNN-name.json, the profile of each launch.")] = None,
    dump_ir: Annotated[Path | None, _folder("--dump-ir", "Write each kernel's IR into a folder NNN-name.")] = None,
    capture: Annotated[
        Path | None, _folder("--capture", "Write each launch as NNN-name.aic, and its inputs as NNN-name.npz.")
    ] = None,
    checks: options.CheckLevel = None,
    l2: options.L2State = options.L2.COLD,
    platform: options.Platform = None,
    opt_level: options.OptLevel = None,
    disable_pass: options.DisablePasses = None,
    schedule: options.Schedule = None,
    breaks: options.Breaks = None,
    trap_nan: options.TrapNan = False,
    budget: options.Budget = None,
    as_json: options.Json = False,
) -> None:
    """Run an existing script, with torch_npu and tvm at hand. Ends with a summary of launches and findings."""
    with reporting(as_json) as report:
        if not script.is_file():
            raise ArgumentError(f"there is no file {script}")
        if platform is not None:
            os.environ["TL_PLATFORM"] = load_platform(platform).source  # for torch.npu, and for child processes
        for folder in filter(None, (profile, dump_ir, capture)):
            folder.mkdir(parents=True, exist_ok=True)
        settings = options.compile_settings(platform, opt_level, disable_pass, checks)
        how = options.run_options(l2, schedule, breaks, trap_nan, budget)
        recorder = _Recorder(settings, how, profile, dump_ir, capture)
        process = os.getpid()
        with supervised_by(recorder):
            status = _run_as_main(script, arguments or [])
        if os.getpid() != process:  # a child that the script forked has nothing to report
            raise typer.Exit(status)
        sys.stdout.flush()
        print(recorder.summary(), file=sys.stderr)
        report.finish("", recorder.to_dict() | {"exit_status": status}, status)


def _run_as_main(script: Path, arguments: list[str]) -> int:
    """The script's exit status."""
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(os.path.abspath(script), run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BdbQuit:
        raise
    except Exception as error:
        return _report_failure(error)
    return 0


def _report_failure(error: Exception) -> int:
    """A fault in a kernel or its call gets a short message. The script's own errors read as under `python`."""
    sys.stdout.flush()
    frames = error.__traceback__
    while frames and (is_ours(file := frames.tb_frame.f_code.co_filename) or "runpy" in file):
        frames = frames.tb_next
    if not isinstance(error, CompileError | KernelFault | ArgumentError):
        traceback.print_exception(type(error), error, frames)
        return 1
    message, status = explain(error)
    callers = itertools.takewhile(lambda frame: not is_ours(frame.filename), traceback.extract_tb(frames))
    trail = "".join(f"\n  called from {frame.filename}:{frame.lineno}" for frame in list(callers)[-1:])
    print(f"error: {message}{trail}", file=sys.stderr)
    return status


@dataclass
class _Recorder(Supervisor):
    profile_folder: Path | None = None
    ir_folder: Path | None = None
    capture_folder: Path | None = None
    launches: list[dict[str, Any]] = field(default_factory=list)
    findings: dict[object, Finding] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._kernel_numbers, self._launch_numbers = itertools.count(), itertools.count()
        self._thread = threading.local()
        self._breakpoints_met: set[object] = set()

    def compiled(self, kernel: JITKernel) -> None:
        # A breakpoint is meant for one of the script's kernels, and the others must not refuse it.
        lines = tuple(filter(kernel.simulator.can_stop_at, kernel.run_options.breakpoints))
        kernel.run_options = replace(kernel.run_options, breakpoints=lines)
        self._breakpoints_met.update(lines)
        if self.ir_folder and kernel.source:
            kernel.source.dump_ir(self.ir_folder / _stem(next(self._kernel_numbers), kernel))

    def launching(self, kernel: JITKernel, binding: Binding) -> None:
        stem = self._thread.stem = _stem(next(self._launch_numbers), kernel)
        if self.capture_folder:
            inputs = {name: binding.memories[name] for name in kernel.signature.inputs}
            inputs |= {name: np.array(value) for name, value in binding.scalars.items()}
            listing, archive = (self.capture_folder / f"{stem}{suffix}" for suffix in (".aic", ".npz"))
            writing.replace_files(
                {listing: kernel.kernel_source.encode(), archive: tensor_files.encode(archive, inputs)}
            )

    def launched(self, kernel: JITKernel, result: Result) -> None:
        duration = result.timing.duration_us if result.timing else None
        self.launches.append({"kernel": kernel.name, "signature": str(kernel.signature), "duration_us": duration})
        for finding in result.findings:
            self.findings.setdefault((finding.kind, finding.locations), finding)
        if self.profile_folder and result.timing:
            text = json.dumps(kernel.profile_of(result).to_dict(), indent=2)
            writing.replace_files({self.profile_folder / f"{self._thread.stem}.json": f"{text}\n".encode()})

    def _total_us(self) -> float:
        return sum(launch["duration_us"] or 0.0 for launch in self.launches)

    def summary(self) -> str:
        counts = f"{counted(len(self.launches), 'launch', 'es')}, {self._total_us():,.2f} us simulated"
        lines = [f"tilelang: {counts}, {counted(len(self.findings), 'finding')}"]
        durations: dict[str, list[float]] = {}
        for launch in self.launches:
            durations.setdefault(launch["signature"], []).append(launch["duration_us"] or 0.0)
        lines += [f"{len(each):>6} x {sum(each) / len(each):>10,.2f} us  {name}" for name, each in durations.items()]
        unmet = (line for line in self.run_options["breakpoints"] if line not in self._breakpoints_met)
        lines += [f"--break {line}: no kernel has instructions from that line" for line in unmet]
        return "\n".join([*lines, *filter(None, [format_findings(self.findings.values())])])

    def to_dict(self) -> dict[str, Any]:
        findings = [finding.to_dict() for finding in self.findings.values()]
        return {"launches": self.launches, "duration_us": self._total_us(), "findings": findings}


def _stem(number: int, kernel: JITKernel) -> str:
    return f"{number:03}-{kernel.name if kernel.name.isidentifier() else 'kernel'}"
