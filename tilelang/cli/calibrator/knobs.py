"""The constants that a fit may move, each on a logarithmic scale whose zero is its starting value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch

from isa_spec.platform import Basis, Platform
from isa_spec.platform_file import suggestion
from isa_spec.platform_keys import SCALAR_RATE, Key
from tilelang.errors import ArgumentError

_SPREAD = {Basis.DOCUMENTED: 0.25, Basis.DERIVED: 0.25, Basis.FITTED: 0.4, Basis.ESTIMATED: 0.5}
"""How far from the truth a starting value is expected to be, as a logarithm."""
_FLOORS = {"cycles": 1.0, "us": 0.01}
"""Added before the logarithm is taken, so that a constant can come to zero and leave it."""
_SHARE_FLOOR = 0.25
_STEP = 0.1
_DIGITS = 3


@dataclass(frozen=True)
class Knob:
    name: str
    key: Key
    start: float
    spread: float

    @property
    def counts_cycles(self) -> bool:
        """The scalar unit takes whole cycles."""
        return self.key.unit == SCALAR_RATE or self.key.multiple_of == 1

    @property
    def limits(self) -> tuple[float, float]:
        is_scalar_rate = self.key.unit == SCALAR_RATE
        most = max(1, self.start) if is_scalar_rate else self.key.most
        return self.position_of(self.key.least), self.position_of(most)

    @property
    def _floor(self) -> float:
        if self.key.least > 0:
            return 0
        return _SHARE_FLOOR if self.key.most <= 1 else _FLOORS[self.key.unit]

    def position_of(self, value: float) -> float:
        return math.log((value + self._floor) / (self.start + self._floor))

    def value_at(self, position: float) -> float:
        """As a platform file will have it."""
        if position == 0:
            return self.start
        value = (self.start + self._floor) * math.exp(position) - self._floor
        if self.key.multiple_of == 1:
            value = round(value)
        elif self.counts_cycles:
            value = 1 / max(round(1 / value), 1)
        else:
            value = round(float(f"{value:.{_DIGITS}g}"), 6)
        return min(max(value, self.key.least), self.key.most)

    def nudged(self, position: float) -> float:
        """A position nearby that has another value."""
        least, most = self.limits
        for step in (sign * size * _STEP for size in range(1, 10) for sign in (1, -1)):
            if least <= position + step <= most and self.value_at(position + step) != self.value_at(position):
                return self.position_of(self.value_at(position + step))
        return position


def choose_knobs(platform: Platform, fit: Sequence[str], hold: Sequence[str]) -> list[Knob]:
    """The constants that match a pattern of `fit` and none of `hold`. Without `fit`, all that are not documented."""
    keys = platform.keys
    movable = [name for name in platform.constants if _is_a_speed(name, keys[name])]
    undocumented = {name for name in movable if platform.constants[name].basis is not Basis.DOCUMENTED}
    chosen = _matching("--fit", fit, movable, platform) if fit else undocumented - _idle(platform)
    chosen -= _matching("--hold", hold, list(platform.constants), platform)
    constants = ((name, platform.constants[name]) for name in movable if name in chosen)
    return [Knob(name, keys[name], each.value, _SPREAD[each.basis]) for name, each in constants]


def _idle(platform: Platform) -> set[str]:
    """The constants that no duration on this chip depends on."""
    remote = ["gm.remote_bandwidth", "gm.remote_latency"] if platform.domains == 1 else []
    return {"launch.host_submit", *remote, *([] if platform.has_shared_counter else ["launch.claim"])}


def _is_a_speed(name: str, key: Key) -> bool:
    """Sizes and counts are facts about a chip, and so is its clock."""
    continuous = key.multiple_of is None and (key.least > 0 or key.most <= 1 or key.unit in _FLOORS)
    return name != "chip.clock" and (continuous or key.unit == "cycles")


def _matching(option: str, patterns: Sequence[str], names: Sequence[str], platform: Platform) -> set[str]:
    matches: set[str] = set()
    for pattern in (part.strip().lower() for each in patterns for part in each.split(",")):
        found = {name for name in names if fnmatch(name, pattern) or name.startswith(f"{pattern}.")}
        if not found and pattern in platform.constants:
            raise ArgumentError(f"{option}: {pattern} is not a time or a rate; set it in the file of --platform")
        if not found:
            raise ArgumentError(f"{option}: no constant matches {pattern}{suggestion(pattern, names)}")
        matches |= found
    return matches
