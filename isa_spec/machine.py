"""The parts of an AI Core that every other module names."""

from enum import StrEnum

BLOCK = 32
"""Bytes in a data block: the unit of UB and L1 addressing."""
REPEAT = 256
"""Bytes that one repeat of a vector instruction covers."""
MASK_BITS = 128
FRACTAL = 512
"""Bytes in a fractal of L1, L0A or L0B: 16 rows of one block."""
FRACTAL_ROWS = 16
ACCUMULATOR_ROW = FRACTAL_ROWS * 4
"""Bytes in one row of a fractal of L0C."""
EVENT_IDS = 8
CROSS_IDS = 16
CROSS_COUNTER_MAX = 15
INTRA_MODE = 4
"""The 950's mode of signal between the cube core and one vector core. It has counters of its own."""
CROSS_COUNTERS = 3 * CROSS_IDS
"""In a cube core: those of modes 0 to 2, then those of `INTRA_MODE` for each vector core."""


class Arch(StrEnum):
    """An instruction set generation. A3 has the A2 core."""

    A2 = "a2"
    A5 = "a5"


class Core(StrEnum):
    CUBE = "cube"
    VECTOR = "vector"

    @property
    def other(self) -> "Core":
        return Core.VECTOR if self is Core.CUBE else Core.CUBE


class Dialect(StrEnum):
    """What a function is written in: a core's own stream, or code that a vector core of the 950 calls on pipe V."""

    STREAM = "stream"
    SIMD = "simd"
    SIMT = "simt"


class Pipe(StrEnum):
    S = "s"
    V = "v"
    M = "m"
    MTE1 = "mte1"
    MTE2 = "mte2"
    MTE3 = "mte3"
    FIX = "fix"


class Memory(StrEnum):
    GM = "gm"
    UB = "ub"
    L1 = "l1"
    L0A = "l0a"
    L0B = "l0b"
    L0C = "l0c"
    BT = "bt"
    FP = "fp"
    SPARSE = "sparse"

    @property
    def core(self) -> Core | None:
        """The kind of core that owns this memory; GM belongs to none."""
        if self is Memory.GM:
            return None
        return Core.VECTOR if self is Memory.UB else Core.CUBE

    @property
    def alignment(self) -> int:
        """The start alignment, in bytes, that suits every instruction on this memory."""
        tables = {Memory.BT: 2 * BLOCK, Memory.FP: 2 * BLOCK, Memory.SPARSE: FRACTAL // 4}
        return {Memory.UB: BLOCK, Memory.L1: BLOCK, Memory.L0C: 2 * FRACTAL, **tables}.get(self, FRACTAL)


PIPES = {
    Core.CUBE: (Pipe.S, Pipe.M, Pipe.MTE1, Pipe.MTE2, Pipe.MTE3, Pipe.FIX),
    Core.VECTOR: (Pipe.S, Pipe.V, Pipe.MTE2, Pipe.MTE3),
}


def has_flag(core: Core, src: Pipe, dst: Pipe) -> bool:
    """Whether `core` has event flags from `src` to `dst`."""
    if src is dst or src not in PIPES[core] or dst not in PIPES[core]:
        return False
    return core is Core.VECTOR or (Pipe.S not in (src, dst) and {src, dst} != {Pipe.M, Pipe.MTE3})
