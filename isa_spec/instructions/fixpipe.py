"""The ways out of L0C beyond the plain `fixpipe`: with a scale for each column, as zN, and into L1."""

from dataclasses import dataclass

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.footprint import Strided, Use
from isa_spec.formula import Number, ceil_div, round_up
from isa_spec.instructions.dma import L2_BYPASS, write_gm
from isa_spec.machine import ACCUMULATOR_ROW, BLOCK, FRACTAL_ROWS, Arch, Core, Memory, Pipe
from isa_spec.numerics import Rounding, convert, greater
from isa_spec.record import Cost, Form, Operands, address, count, instruction
from isa_spec.undefined import per_element
from isa_spec.unit_flag import UNIT_FLAG

F16, BF16, F32, I8, I32 = DType.F16, DType.BF16, DType.F32, DType.I8, DType.I32
MOST_ROWS, MOST_COLUMNS = 8192, 4095
SCALE_BITS = 0xFFFFE000
"""Those of a float32 scale that the fixpipe uses."""


def drained(values: np.ndarray, scales: np.ndarray | None, relu: bool, to: DType) -> np.ndarray:
    """What the fixpipe makes of an accumulator's rows."""
    if scales is not None:
        values = values.astype(np.float32) * (scales.view(np.uint32) & np.uint32(SCALE_BITS)).view(np.float32)
    values = greater(values, 0) if relu else values
    return convert(values, F32, to, Rounding.RINT) if to is I8 else values.astype(to.numpy)


@dataclass(frozen=True)
class Route:
    memory: Memory
    is_zn: bool
    is_scaled: bool

    @property
    def mnemonic(self) -> str:
        place = "_l1" if self.memory is Memory.L1 else "_nz" * self.is_zn
        return f"fixpipe{place}{'_scaled' * self.is_scaled}"

    def forms(self, arch: Arch) -> tuple[Form, ...]:
        if self.is_scaled:
            on_a5 = ((I32, BF16), (F32, F16), (F32, BF16), (F32, F32)) if arch is Arch.A5 else ()
            return (I32, F16), (I32, I8), (F32, I8), *on_a5
        must_narrow = self.memory is Memory.L1 and arch is Arch.A2
        return (F32, F16), (F32, BF16), *(() if must_narrow else ((F32, F32), (I32, I32)))

    def columns(self, o: Operands) -> Number:
        return round_up(o.n, BLOCK // o.to.size) if self.is_zn else o.n

    def footprints(self, o: Operands) -> list[Strided]:
        n = self.columns(o)
        if self.is_zn:
            dst = Strided("dst", Use.WRITE, o.m * BLOCK, ((n * o.to.size // BLOCK, o.dst_stride * BLOCK),))
        else:
            dst = Strided("dst", Use.WRITE, n * o.to.size, ((o.m, o.dst_pitch * o.to.size),))
        fractal_columns = (ceil_div(n, FRACTAL_ROWS), o.src_stride * ACCUMULATOR_ROW)
        src = Strided("src", Use.READ, o.m * ACCUMULATOR_ROW, (fractal_columns,))
        return [dst, src, *([Strided("scales", Use.READ, n * 4 * (o.m > 0))] if self.is_scaled else [])]

    def work(self, o: Operands) -> Number:
        size = max(o.to.size, 2) if self.memory is Memory.L1 else o.to.size  # bytes go no faster than halves there
        return o.m * round_up(self.columns(o), FRACTAL_ROWS) * size

    def _rows(self, o: Operands, src: np.ndarray) -> np.ndarray:
        return src.reshape(len(src), o.m, FRACTAL_ROWS).swapaxes(0, 1).reshape(o.m, -1)[:, : self.columns(o)]

    def _laid_out(self, o: Operands, rows: np.ndarray) -> np.ndarray:
        c0 = BLOCK // o.to.size
        return rows.reshape(o.m, -1, c0).swapaxes(0, 1).reshape(-1, o.m * c0) if self.is_zn else rows

    def meaning(self, o: Operands, dst: np.ndarray, src: np.ndarray, scales: np.ndarray | None = None) -> None:
        values = self._laid_out(o, drained(self._rows(o, src.view(o.dtype.numpy)), scales, o.relu, o.to))
        if self.memory is Memory.GM:
            write_gm(o, dst, values, o.to)
        else:
            dst.view(o.to.numpy)[:] = values

    def spread(self, o: Operands, dst: np.ndarray, src: np.ndarray, scales: np.ndarray | None = None) -> None:
        tags = self._rows(o, per_element(src, 4))
        tags = tags if scales is None else np.maximum(tags, per_element(scales, 4))
        dst[:] = self._laid_out(o, tags).repeat(o.to.size, 1)


_SCALED = """with each column first multiplied, in float32, by its scale in FP.

The 13 lowest bits of a scale count as zeros. The ReLU follows the scale, and int8 results saturate."""
_DESCRIPTIONS = {
    Route(Memory.GM, False, True): f"`fixpipe`, {_SCALED}",
    Route(Memory.GM, True, False): "`fixpipe`, but as zN: block j of row r goes to block `r + j * dst_stride`.\n\n"
    "n is rounded up to whole blocks of the result.",
    Route(Memory.GM, True, True): "`fixpipe_nz`, with the scales of `fixpipe_scaled`.",
    Route(Memory.L1, True, False): "`fixpipe_nz` into L1, where the next multiply can read it.",
    Route(Memory.L1, True, True): "`fixpipe_l1`, with the scales of `fixpipe_scaled`.",
}
ROUTES = {route.mnemonic: route for route in _DESCRIPTIONS}


def _register(route: Route) -> None:
    to_gm = route.memory is Memory.GM
    instruction(
        route.mnemonic,
        address("dst", route.memory, align=1 if to_gm else BLOCK),
        address("src", Memory.L0C, align=ACCUMULATOR_ROW),
        *([address("scales", Memory.FP, align=Memory.FP.alignment)] if route.is_scaled else []),
        count("m", MOST_ROWS),
        count("n", MOST_COLUMNS),
        count("src_stride", 65535),
        count("dst_stride" if route.is_zn else "dst_pitch", (1 << 32) - 1),
        count("relu", 1, default=0),
        *([L2_BYPASS] if to_gm else []),
        UNIT_FLAG,
        pipe=Pipe.FIX,
        cores=(Core.CUBE,),
        suffixes=("dtype", "to"),
        forms={arch: route.forms(arch) for arch in Arch},
        footprints=route.footprints,
        cost=Cost("l0c_to_gm" if to_gm else "l0c_to_l1", route.work),
        spread=route.spread,
        doc=_DESCRIPTIONS[route],
    )(route.meaning)


for _route in ROUTES.values():
    _register(_route)
