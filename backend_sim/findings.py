"""What a run reports about a kernel."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from isa_spec.listing import Location


class Severity(StrEnum):
    FATAL = "fatal"
    """The chip would hang or trap."""
    HAZARD = "hazard"
    """The result depends on luck."""
    WARNING = "warning"
    NOTE = "note"


class FindingKind(StrEnum):
    DEADLOCK = "deadlock"
    OUT_OF_BOUNDS = "out-of-bounds"
    MISALIGNED = "misaligned"
    FIELD_LIMIT = "field-limit"
    FLAG_OVERFLOW = "flag-overflow"
    READ_ONLY = "read-only"
    NAN = "nan"
    RACE = "race"
    UNINITIALISED = "uninitialised"
    STALE_CACHE = "stale-cache"
    DOUBLE_SET = "double-set"
    PORTABILITY = "portability"
    SURPLUS_SYNC = "surplus-sync"
    SHAPE = "shape"
    LEFT_SET = "left-set"
    UNDEFINED_PADDING = "undefined-padding"
    SAMPLED = "sampled"


_KINDS_BY_SEVERITY = {
    Severity.FATAL: ("deadlock", "out-of-bounds", "misaligned", "field-limit", "flag-overflow", "read-only", "nan"),
    Severity.HAZARD: ("race", "uninitialised", "stale-cache", "double-set"),
    Severity.WARNING: ("portability",),
}


def severity_of(kind: str) -> Severity:
    """A kind that is not listed with a severity, such as one that a listing's notice brings, is a note."""
    return next((severity for severity, kinds in _KINDS_BY_SEVERITY.items() if kind in kinds), Severity.NOTE)


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: str
    message: str
    locations: tuple[Location, ...] = ()

    @classmethod
    def of(cls, kind: str, message: str, *locations: Location | None) -> "Finding":
        """A finding with its kind's severity, at those of the locations that are known."""
        known = tuple(dict.fromkeys(location for location in locations if location is not None))
        return cls(str(kind), str(severity_of(kind)), message, known)

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": str(self.kind),
            "severity": str(self.severity),
            "message": self.message,
            "locations": [{"file": location.file, "line": location.line} for location in self.locations],
        }

    def __str__(self) -> str:
        where = f"{self.locations[0]}: " if self.locations else ""
        return f"{where}{self.kind}: {self.message}"


class KernelFault(RuntimeError):
    """A run that stopped, or that the caller refuses, because of `findings`."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        serious = [finding for finding in self.findings if finding.severity in (Severity.FATAL, Severity.HAZARD)]
        return "\n".join(map(str, serious or self.findings))
