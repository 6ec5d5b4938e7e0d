"""What became of each configuration of a search, as a table and as JSON."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, TypeAlias

from tilelang.errors import TuningError

if TYPE_CHECKING:
    from tilelang.runtime.kernel import JITKernel

FORMAT_VERSION = 1
"""Of the exported JSON."""
Config: TypeAlias = Mapping[str, Any]
_FAILURES_SHOWN = 5


class Status(StrEnum):
    TIMED = "timed"
    BOUNDED = "bounded"
    """Its lower bound is no better than the winner's time."""
    UNTRIED = "untried"
    REFUSED = "refused"
    TOO_BIG = "too-big"
    FAULT = "fault"
    TIMED_OUT = "timed-out"
    CRASHED = "crashed"
    HAZARD = "hazard"
    WRONG = "wrong"
    NEEDS_INPUTS = "needs-inputs"
    """Its time depends on the arguments of a call. No search ends with this."""


_WHY_DROPPED = {
    Status.BOUNDED: "cannot beat the best, by their bound",
    Status.UNTRIED: "were not reached within the budget",
    Status.REFUSED: "were refused",
    Status.TOO_BIG: "do not fit",
    Status.FAULT: "hang or fault",
    Status.TIMED_OUT: "took too long to compile or time",
    Status.CRASHED: "crashed their process",
    Status.HAZARD: "have a hazard",
    Status.WRONG: "give wrong values",
}


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str = ""
    bound_us: float | None = None
    """No run of this configuration can be shorter."""
    serial_us: float | None = None
    """The same work with nothing overlapped."""
    duration_us: float | None = None
    limit: str = ""
    """The busiest resource, and its share of the time."""

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Outcome:
        return cls(**{**fields, "status": Status(fields["status"])})


@dataclass(frozen=True)
class Trial:
    config: Config
    outcome: Outcome

    def to_dict(self) -> dict[str, Any]:
        return {"config": plain(self.config), **asdict(self.outcome)}


@dataclass(frozen=True, repr=False)
class Tuning:
    """One search: a kernel at one shape."""

    name: str
    platform: str
    arguments: Config
    trials: tuple[Trial, ...]
    """The winner, the others that were timed from the fastest on, and then the rest in the order of the space."""
    checked: str
    """What the winner was checked for."""
    build: Callable[[Config], JITKernel] = field(compare=False)

    @property
    def best(self) -> Trial | None:
        return self.trials[0] if self.trials[0].outcome.status is Status.TIMED else None

    @property
    def config(self) -> Config:
        return self._winner().config

    @property
    def duration_us(self) -> float:
        return self._winner().outcome.duration_us or 0.0

    @property
    def kernel(self) -> JITKernel:
        """The winner, compiled."""
        from tilelang.runtime.kernel import TunerResult

        kernel = self.build(self.config).with_options()
        kernel.tuned = TunerResult(self.duration_us / 1000, self.config, None)
        return kernel

    def _winner(self) -> Trial:
        if self.best is None:
            shown = (f"\n  {spelled(each.config)}: {each.outcome.reason}" for each in self.trials[:_FAILURES_SHOWN])
            raise TuningError(f"all {len(self.trials)} configurations failed:{''.join(shown)}")
        return self.best

    def to_dict(self) -> dict[str, Any]:
        return {
            "kernel": self.name,
            "platform": self.platform,
            "arguments": plain(self.arguments),
            "best": self.best and self.best.to_dict(),
            "checked": self.checked,
            "trials": [trial.to_dict() for trial in self.trials],
        }

    def __repr__(self) -> str:
        found = f"{spelled(self.config)}, {self.duration_us:,.2f} us" if self.best else "no configuration works"
        return f"<Tuning of {self._title()}: {found}>"

    def __str__(self) -> str:
        return self.table()

    def table(self, rows: int = 10) -> str:
        by_status: dict[Status, list[Trial]] = defaultdict(list)
        for trial in self.trials:
            by_status[trial.outcome.status].append(trial)
        timed = by_status.pop(Status.TIMED, [])
        lines = [f"{self._title()}: {len(timed)} of {len(self.trials)} configurations timed"]
        if timed:
            lines += ["", *_aligned(timed[:rows]), "", f"The winner {self.checked}."]
        for status in filter(by_status.__contains__, _WHY_DROPPED):
            example = by_status[status][0]
            reason = f": {example.outcome.reason}" if example.outcome.reason else ""
            lines.append(f"{len(by_status[status])} {_WHY_DROPPED[status]}, such as {spelled(example.config)}{reason}")
        return "\n".join(lines)

    def _title(self) -> str:
        return " ".join(filter(None, [self.name, spelled(self.arguments), self.platform and f"on {self.platform}"]))


def _aligned(timed: Sequence[Trial]) -> list[str]:
    names = list(dict.fromkeys(name for trial in timed for name in trial.config))
    rows = [[*names, "time (us)", "bound (us)", "limited by"]]
    for trial in timed:
        times = (f"{time or 0:,.2f}" for time in (trial.outcome.duration_us, trial.outcome.bound_us))
        rows.append([*(str(trial.config.get(name, "")) for name in names), *times, trial.outcome.limit])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]


def spelled(values: Config) -> str:
    return " ".join(f"{name}={value}" for name, value in plain(values).items())


def plain(value: Any) -> Any:
    """As JSON can hold it. Anything that it has no form for is named by its type or its text."""
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if getattr(value, "shape", None) == ():
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    text = str(value)
    return text if "\n" not in text and " at 0x" not in text else getattr(value, "__name__", type(value).__name__)


def exported(tunings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {"format": FORMAT_VERSION, "results": list(tunings)}
