"""What a caller may choose about one run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from isa_spec.listing import Location

if TYPE_CHECKING:
    from backend_sim.debugger import Stop


@dataclass(frozen=True)
class RunOptions:
    checks: bool = True
    """Look for hazards and notes. Fatal faults stop a run either way."""
    timing: bool = True
    schedule: int | None = None
    """The seed of another legal interleaving. None runs blocks in ascending order, and work as it is issued."""
    warm_l2: bool = False
    trap_nan: bool = False
    """Stop at the first instruction that makes a NaN out of defined operands that hold none."""
    strict_flags: bool = False
    """Also report a flag whose next set is not provably after the wait that consumes it."""
    instruction_budget: int = 100_000_000
    """The most instructions that one core may run for one block. A core that runs more counts as hung."""
    threads: int | None = None
    """The most host threads to use; None is one for each CPU. No result depends on it."""
    breakpoints: tuple[int | Location, ...] = ()
    """Lines to stop before: a number matches that line of any file."""
    on_break: "Callable[[Stop], None] | None" = None
    """Called at each stop. None prints where the core is and opens the Python debugger."""
