"""An `isa_spec.unit_flag.Handshake` as consecutive words, which is how packets and timing events hold one."""

from backend_sim.native import I64

MODE, FILLS, FIRST, LENGTH, RUNS, STRIDE = range(6)
WORDS = 6


def fractal_count(words: I64, at: int) -> int:
    return words[at + LENGTH] * words[at + RUNS]


def fractal_at(words: I64, at: int, position: int) -> int:
    """The number within L0C of one of the fractals that it covers."""
    length = words[at + LENGTH]
    if position < length:
        return words[at + FIRST] + position
    return words[at + FIRST] + position // length * words[at + STRIDE] + position % length


def must_wait(full: I64, words: I64, at: int) -> bool:
    """`full` is not 0 for each fractal whose bit is set."""
    fills = words[at + FILLS] != 0
    for position in range(fractal_count(words, at)):
        if (full[fractal_at(words, at, position)] != 0) == fills:
            return True
    return False
