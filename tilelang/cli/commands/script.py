"""`tilelang exec`: run a whole script as `python` would, and watch its kernels."""

import itertools
import os
import runpy
import sys
import traceback
from bdb import BdbQuit
from pathlib import Path
from typing import Annotated, Any

import typer

from backend_sim import KernelFault
from compiler.errors import CompileError
from isa_spec.platform import load_platform
from tilelang.cli import options, writing
from tilelang.cli.progress import showing_progress
from tilelang.cli.recorder import Recorder
from tilelang.cli.reporting import explain, is_ours, reporting
from tilelang.errors import ArgumentError
from tilelang.supervisor import supervised_by


def _folder(name: str, help: str) -> Any:
    return typer.Option(name, metavar="DIR", help=help, show_default=False)


@options.grouped
def exec_command(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT.py", show_default=False, help="The script to run.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[ARGS]...", show_default=False, help="The script's own.")
    ] = None,
    profile: Annotated[
        Path | None, _folder("--profile", "List the launches in time, and write each one's NNN-name.json.")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option("--trace", metavar="FILE", help="Write the launches as a Chrome trace.")
    ] = None,
    dump_ir: Annotated[Path | None, _folder("--dump-ir", "Write each kernel's IR into a folder NNN-name.")] = None,
    capture: Annotated[
        Path | None, _folder("--capture", "Write each launch as NNN-name.aic, and its inputs as NNN-name.npz.")
    ] = None,
    *,
    compiling: options.Compiling,
    running: options.Running,
    checks: options.CheckLevel = None,
    breaks: options.Breaks = None,
    as_json: options.Json = False,
) -> None:
    """Run an existing script, with torch_npu and tvm at hand. Ends with a summary of launches and findings."""
    with reporting(as_json) as report:
        if not script.is_file():
            raise ArgumentError(f"there is no file {script}")
        if compiling.platform is not None:  # for torch.npu, and for child processes
            os.environ["TL_PLATFORM"] = load_platform(compiling.platform).source
        for folder in filter(None, (profile, dump_ir, capture)):
            folder.mkdir(parents=True, exist_ok=True)
        if trace is not None:
            writing.require_destinations([trace], [script, *(arguments or ())])
        # The script may change the working folder.
        profile, trace, dump_ir, capture = (path and path.absolute() for path in (profile, trace, dump_ir, capture))
        settings = compiling.settings(checks)
        how = running.options(breaks)
        recorder = Recorder(settings, how, profile, dump_ir, capture)
        process = os.getpid()
        with supervised_by(recorder), recorder.progress:
            status = _run_as_main(script, arguments or [])
        if os.getpid() != process:  # a child that the script forked has nothing to report
            raise typer.Exit(status)
        sys.stdout.flush()
        with showing_progress():
            recorder.finish(trace)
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
