"""Turns a run's findings into warnings or an error."""

import warnings
from collections.abc import Sequence
from typing import Any

from backend_sim import Finding, KernelFault, Severity
from tilelang.engine.settings import Checks
from tilelang.errors import KernelWarning


def enforce(findings: Sequence[Finding], checks: Checks, shown: dict[Any, Any]) -> None:
    """Raise or warn as `checks` asks. In `shown`, Python's warning filters remember what they let through."""
    if checks is Checks.OFF:
        return
    if checks is Checks.ERROR and any(finding.severity == Severity.HAZARD for finding in findings):
        raise KernelFault(findings)
    by_line: dict[object, Finding] = {}
    for finding in findings:
        if finding.severity != Severity.NOTE:
            by_line.setdefault((finding.kind, finding.locations[:1]), finding)
    for finding in by_line.values():
        file, line = (finding.locations[0].file, finding.locations[0].line) if finding.locations else ("<kernel>", 0)
        warnings.warn_explicit(f"{finding.kind}: {finding.message}", KernelWarning, file, line, "tilelang", shown)
