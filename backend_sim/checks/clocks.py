"""Vector clocks.

Each resident core has a component for each pipe, and two more. A component holds a stamp: the work of that
pipe that was issued up to that stamp is known to be complete. A scalar access has the stamp of the next
instruction that its core queues.
"""

from backend_sim.engine.codes import MOST_PIPES
from backend_sim.native import I64

ISSUED = MOST_PIPES
"""The component for scalar loads, which are complete before the next instruction issues."""
FLUSHED = MOST_PIPES + 1
"""The component for scalar stores to GM, which nobody else sees until the cache is flushed."""
AGENTS_PER_CORE = MOST_PIPES + 2
ALL_PIPES = (1 << MOST_PIPES) - 1


def join(into: I64, at: int, source: I64, start: int, width: int) -> None:
    for component in range(width):
        into[at + component] = max(into[at + component], source[start + component])
