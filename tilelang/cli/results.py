"""How a command that has run a kernel or a model ends: its outputs in brief, its findings and its files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from backend_sim import Finding, Severity
from tilelang.cli import writing
from tilelang.cli.reporting import Report, Status, format_findings
from tilelang.engine.settings import Checks

_FIRST_VALUES = 6


def conclude(
    report: Report,
    lines: Sequence[str],
    data: dict[str, Any],
    findings: Sequence[Finding],
    checks: Checks,
    files: Mapping[Path, bytes],
) -> NoReturn:
    """Write the files, unless a hazard fails the run."""
    failed = checks is Checks.ERROR and any(finding.severity == Severity.HAZARD for finding in findings)
    blocks = ["\n".join(lines).rstrip(), format_findings(findings)]
    if failed:
        unwritten = ", so no file was written" if files else ""
        blocks.append(f"failed: the result depends on luck{unwritten}. `--checks warn` accepts it")
    else:
        writing.replace_files(files)
    report.finish("\n\n".join(filter(None, blocks)), data, Status.KERNEL if failed else Status.FINE)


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
