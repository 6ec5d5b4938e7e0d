"""What rows cost to move between GM and a core, from the platform's constants."""

import math
from functools import cache
from typing import NamedTuple

from compiler.lowering.cube_copies import ND2NZ_PITCH
from compiler.passes.tile.matmul.problem import Operand, Rows
from isa_spec.formula import round_up
from isa_spec.machine import BLOCK
from isa_spec.platform import Platform

SAMPLE_ROWS = 64
_ISSUES_PER_ROW = 3  # in units of a pipe instruction's issue: a realigned row's load, and its addresses


class Transfer(NamedTuple):
    """The cycles of a transfer, if all of it hits in L2 and if none does while HBM is fully busy."""

    hit: float
    miss: float

    def cycles(self, missing: float) -> float:
        return self.hit + (self.miss - self.hit) * missing

    def times(self, factor: float) -> "Transfer":
        return Transfer(self.hit * factor, self.miss * factor)


def scratch_pitch(width: int, platform: Platform) -> int:
    """For rows of `width` bytes in a workspace: short ones abut, and the others start on sectors."""
    sector = int(platform.value("gm.sector"))
    return round_up(width, sector if width > sector else BLOCK)


class Transfers:
    def __init__(self, platform: Platform) -> None:
        self.platform, self.value = platform, cache(platform.value)
        self.request, self.sector = (int(self.value(f"gm.{key}")) for key in ("request", "sector"))
        self.of = cache(self._of)

    def aligned(self, element: int) -> Rows:
        return Rows(2 * self.request, self.request, element)

    def in_scratch(self, width: int, element: int) -> Rows:
        pitch = scratch_pitch(width, self.platform)
        return Rows(pitch, math.gcd(pitch, self.request), element)

    def _of(self, path: str, rows: int, width: int, layout: Rows, tiled: bool = True) -> Transfer:
        """`rows` bursts of `width` bytes. If `tiled`, such transfers lie side by side along the rows."""
        value, constants = self.value, self.platform.constants
        unit = math.gcd(layout.alignment, width if tiled else 0, self.request)
        aligned = min(unit / self.sector, 1)
        ranges = 1 + (round_up(width, unit) - unit) / self.request
        if width == layout.pitch and width % BLOCK == 0:
            aligned, ranges = 1, width / self.request
        pieces = (1 - aligned) * (1 + max(width - unit, 0) / value("gm.misaligned_request"))
        one_by_one = path == "gm_to_l1" and layout.pitch > ND2NZ_PITCH * layout.element
        overhead = value(f"cost.{path}.overhead") * (rows if one_by_one else 1)
        rate, request = (value(f"cost.{path}.{key}") for key in ("rate", "request"))
        miss_rate, miss_request = (
            (constants.get(f"cost.{path}.miss_{key}") or constants[f"cost.{path}.{key}"]).value
            for key in ("rate", "request")
        )
        asking = (aligned * ranges + pieces) * request + pieces * value("gm.misaligned_cost")
        missing = asking + ranges * (miss_request - request)
        return Transfer(rows * max(width / rate, asking) + overhead, rows * max(width / miss_rate, missing) + overhead)

    def realigned(self, width: int, layout: Rows) -> Transfer:
        """One row, read by a vector core from the start of its sector."""
        longer = width + (self.sector - min(layout.alignment, self.sector)) // 2
        row = self.of("gm_to_ub", 1, longer, Rows(0, self.sector, layout.element), False)
        return Transfer(*(max(cycles, _ISSUES_PER_ROW * self.value("core.issue")) for cycles in row))

    def by_vector(self, operand: Operand, width: int) -> tuple[Transfer, bool]:
        """The cheaper way for a vector core to read one row of an operand, and whether that is to realign it."""
        plain = self.of("gm_to_ub", SAMPLE_ROWS, width, operand.rows, width < operand.rows.pitch).times(1 / SAMPLE_ROWS)
        if operand.may_overread and (row := self.realigned(width, operand.rows)).cycles(0.5) < plain.cycles(0.5):
            return row, True
        return plain, False

    def overfetch(self, layout: Rows, width: int) -> float:
        """The bytes of sectors that a row touches beyond its own, for each of its own."""
        return 0 if width == layout.pitch else (self.sector - math.gcd(layout.alignment, width, self.sector)) / width

    def slowdown(self, path: str, layout: Rows, width: int) -> float:
        """How many times longer rows take than they would if they were aligned and close together."""
        own = self.of(path, SAMPLE_ROWS, width, layout, False).hit
        return own / self.of(path, SAMPLE_ROWS, width, self.aligned(layout.element), False).hit
