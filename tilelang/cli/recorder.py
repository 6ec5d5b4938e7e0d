"""Watches the kernels of a script that `tilelang exec` runs."""

import hashlib
import itertools
import json
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from backend_sim import Finding, Result
from tilelang.cli import tensor_files, writing
from tilelang.cli.progress import showing_progress
from tilelang.cli.reporting import counted, format_findings
from tilelang.reports import session
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.profile import Profile
from tilelang.runtime.signature import Binding
from tilelang.runtime.subject import Subject
from tilelang.supervisor import Supervisor


@dataclass
class Recorder(Supervisor):
    profile_folder: Path | None = None
    ir_folder: Path | None = None
    capture_folder: Path | None = None
    launches: list[dict[str, Any]] = field(default_factory=list)
    findings: dict[object, Finding] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._kernel_numbers, self._launch_numbers = itertools.count(), itertools.count()
        self._thread = threading.local()
        self._breakpoints_met: set[object] = set()
        self._slots: list[session.Slot] = []
        self._profiles: dict[object, tuple[Profile, list[Path]]] = {}
        """Launches that are alike share a report."""
        self._lock = threading.Lock()
        self.progress = ExitStack()
        """Open during a launch of the main thread."""

    def compiled(self, kernel: JITKernel) -> None:
        # A breakpoint is meant for one of the script's kernels, and the others must not refuse it.
        lines = tuple(filter(kernel.simulator.can_stop_at, kernel.run_options.breakpoints))
        kernel.run_options = replace(kernel.run_options, breakpoints=lines)
        self._breakpoints_met.update(lines)
        if self.ir_folder and kernel.source:
            kernel.source.dump_ir(self.ir_folder / _stem(next(self._kernel_numbers), kernel))

    def launching(self, kernel: JITKernel, binding: Binding) -> None:
        stem = self._thread.stem = _stem(next(self._launch_numbers), kernel)
        self._thread.subject = Subject.of(kernel, binding) if self.profile_folder else None
        if threading.current_thread() is threading.main_thread():
            self.progress.close()
            self.progress.enter_context(showing_progress(not kernel.run_options.breakpoints))
        if self.capture_folder:
            inputs = {name: binding.memories[name] for name in kernel.signature.inputs}
            inputs |= {name: np.array(value) for name, value in binding.scalars.items()}
            listing, archive = (self.capture_folder / f"{stem}{suffix}" for suffix in (".aic", ".npz"))
            writing.replace_files(
                {listing: kernel.kernel_source.encode(), archive: tensor_files.encode(archive, inputs)}
            )

    def launched(self, kernel: JITKernel, result: Result) -> None:
        if threading.current_thread() is threading.main_thread():
            self.progress.close()
        duration = result.timing.duration_us if result.timing else None
        submit_us = kernel.platform.value("launch.host_submit")
        with self._lock:
            slot = session.Slot.after(
                self._slots[-1] if self._slots else None, self._thread.stem, submit_us, duration or 0
            )
            self._slots.append(slot)
            names = {"kernel": kernel.name, "signature": str(kernel.signature)}
            times = {
                "duration_us": duration,
                "start_us": slot.start_us,
                "submit_us": submit_us,
                "submitted_us": slot.submitted_us,
            }
            self.launches.append(names | times)
        for finding in result.findings:
            self.findings.setdefault((finding.kind, finding.locations), finding)
        if self.profile_folder and result.timing:
            profile = kernel.profile_of(result, subject=self._thread.subject)
            path = self.profile_folder / f"{self._thread.stem}.json"
            _write_json([path], profile.summary())  # in case the script never ends
            self._profiles.setdefault(_likeness(profile, self._thread.subject), (profile, []))[1].append(path)

    def finish(self, trace: Path | None) -> None:
        """Advice calls the script's factories again, so it waits until the script is done."""
        while self._profiles:
            profile, paths = self._profiles.popitem()[1]
            _write_json(paths, profile.to_dict())
        if trace is not None:
            writing.replace_files({trace: session.chrome_trace(self._slots).encode()})

    def _total_us(self) -> float:
        return sum(launch["duration_us"] or 0.0 for launch in self.launches)

    def summary(self) -> str:
        counts = f"{counted(len(self.launches), 'launch', 'es')}, {self._total_us():,.2f} us simulated"
        lines = [f"tilelang: {counts}, {counted(len(self.findings), 'finding')}"]
        durations: dict[str, list[float]] = {}
        for launch in self.launches:
            durations.setdefault(launch["signature"], []).append(launch["duration_us"] or 0.0)
        lines += [f"{len(each):>6} x {sum(each) / len(each):>10,.2f} us  {name}" for name, each in durations.items()]
        if self.profile_folder and self._slots:
            lines += ["", *session.waterfall(self._slots)]
        unmet = (line for line in self.run_options["breakpoints"] if line not in self._breakpoints_met)
        lines += [f"--break {line}: no kernel has instructions from that line" for line in unmet]
        return "\n".join([*lines, *filter(None, [format_findings(self.findings.values())])])

    def to_dict(self) -> dict[str, Any]:
        findings = [finding.to_dict() for finding in self.findings.values()]
        return {"launches": self.launches, "duration_us": self._total_us(), "findings": findings}


def _likeness(profile: Profile, subject: Subject) -> object:
    steering = tuple(hashlib.sha256(each.tobytes()).digest() for _, each in sorted(subject.tensors.items()))
    return id(subject.kernel.listing), repr(subject.scalars), steering, profile.duration_us, profile.findings


def _write_json(paths: list[Path], data: dict[str, Any]) -> None:
    writing.replace_files(dict.fromkeys(paths, f"{json.dumps(data, indent=2)}\n".encode()))


def _stem(number: int, kernel: JITKernel) -> str:
    return f"{number:03}-{kernel.name if kernel.name.isidentifier() else 'kernel'}"
