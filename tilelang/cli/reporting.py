"""What a command prints and returns when it ends, well or badly."""

import json
import linecache
import math
import os
import sys
import sysconfig
import textwrap
import traceback
from bdb import BdbQuit
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from enum import IntEnum
from pathlib import Path
from typing import Any, NoReturn, TextIO

import typer

import tilelang
from backend_sim import Finding, KernelFault
from compiler.errors import CompileError, InternalError
from isa_spec.errors import ListingError
from isa_spec.platform import PlatformError
from tilelang.errors import ArgumentError, TuningError

_OUR_FOLDERS = tuple(
    f"{Path(tilelang.__file__).parent.with_name(package)}{os.sep}"
    for package in ("tilelang", "compiler", "backend_sim", "isa_spec")
)
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Status(IntEnum):
    FINE = 0
    KERNEL = 1
    """The kernel is at fault."""
    CALL = 2
    """The call or an input file is."""
    INTERNAL = 3
    INTERRUPTED = 130


class Report:
    """The one thing that a command puts on standard output: text, or a JSON object."""

    def __init__(self, as_json: bool, stdout: TextIO) -> None:
        self.as_json, self._stdout = as_json, stdout

    def finish(self, text: str, data: dict[str, Any], status: int = Status.FINE) -> NoReturn:
        if self.as_json:
            print(json.dumps(_finite(data), indent=2), file=self._stdout)
        elif text:
            print(text, file=self._stdout)
        self._stdout.flush()
        raise typer.Exit(int(status))

    def fail(self, message: str, status: Status, **data: Any) -> NoReturn:
        self._stdout.flush()
        print(f"error: {message}", file=sys.stderr)
        self.finish("", {"error": message, "findings": [], **data}, status)


@contextmanager
def reporting(as_json: bool) -> Iterator[Report]:
    """Turns whatever goes wrong into a short message. Under --json, other output moves to standard error."""
    report = Report(as_json, sys.stdout)
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        try:
            yield report
        except (typer.Exit, BrokenPipeError):
            raise
        except (KeyboardInterrupt, BdbQuit):
            report.fail("interrupted", Status.INTERRUPTED)
        except Exception as error:
            if os.environ.get("TL_TRACEBACK", "0") not in ("", "0"):
                traceback.print_exc()
            findings = error.findings if isinstance(error, KernelFault) else []
            report.fail(*explain(error), findings=[finding.to_dict() for finding in findings])


def explain(error: Exception) -> tuple[str, Status]:
    """The message for an error, and whose fault it is."""
    if isinstance(error, KernelFault):
        return f"the kernel is at fault\n{format_findings(error.findings)}", Status.KERNEL
    if isinstance(error, CompileError | TuningError):
        return str(error), Status.KERNEL
    if isinstance(error, ArgumentError | ListingError | PlatformError):
        return str(error), Status.CALL
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}", Status.CALL
    if isinstance(error, MemoryError):
        return f"this machine is out of memory. {error}".strip(), Status.CALL
    if isinstance(error, SyntaxError):
        return at_line(error.filename or "", error.lineno or 0, f"{type(error).__name__}: {error.msg}"), Status.CALL
    summary = f"{type(error).__name__}: {error}".removesuffix(": ")
    if not isinstance(error, InternalError) and (frame := frame_to_blame(error)):
        return at_line(frame.filename, frame.lineno or 0, summary), Status.CALL
    return f"tilelang itself failed: {summary}\nThis is a bug. TL_TRACEBACK=1 shows the traceback.", Status.INTERNAL


def frame_to_blame(error: BaseException) -> traceback.FrameSummary | None:
    """The line of the user's code that `error` came from; None if it came from this project's."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if is_ours(frame.filename):
            return None
        if not frame.filename.startswith(("<", *_LIBRARY_FOLDERS)):
            return frame
    return None


def is_ours(file: str) -> bool:
    return file.startswith(_OUR_FOLDERS)


def at_line(file: str, line: int, message: str) -> str:
    source = linecache.getline(file, line).strip()
    return f"{file}:{line}: {message}" + (f"\n    {source}" if source else "")


def counted(count: int, noun: str, plural_ending: str = "s") -> str:
    return f"{count} {noun}{plural_ending * (count != 1)}"


def format_findings(findings: Iterable[Finding]) -> str:
    """Each finding, with the text of every line that it names."""
    blocks = []
    for finding in findings:
        sources = [(place, linecache.getline(place.file, place.line).strip()) for place in finding.locations]
        quoted = "".join(f"\n{place.line:>5} | {source}" for place, source in sources if source)
        brief = replace(finding, message=finding.message.replace(f" {os.getcwd()}{os.sep}", " "))
        blocks.append(f"{brief}{textwrap.indent(quoted, '  ')}")
    return "\n".join(blocks)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become text."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
