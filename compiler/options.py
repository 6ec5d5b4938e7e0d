"""What a compilation is asked for, and the choices that it is free to make."""

from dataclasses import dataclass, field

from compiler.ir.build import Names
from compiler.ir.nodes import Var
from isa_spec.listing import Location, Notice
from isa_spec.platform import Platform


@dataclass(frozen=True)
class Options:
    platform: Platform
    opt_level: int = 1
    disabled: frozenset[str] = frozenset()
    """Passes that are to change nothing or, where correctness needs them, to make their plainest choice."""


@dataclass(frozen=True)
class Choices:
    """What the kernel leaves open. The driver tries one record after another until the buffers fit."""

    scratch_bytes: int = 16384
    """The size of each temporary that a vector operation may take."""
    tile_shrink: int = 1
    """How many times smaller than its first estimate a vector tile is made."""
    most_stages: int = 15
    """A cap on the versions of a buffer."""
    pad_rows: bool = True
    """Whether the author's UB buffers may grow so that their rows are aligned."""
    spill: bool = False
    """Whether UB buffers may wait in GM between their uses."""


@dataclass
class Context:
    """The state of one trip through the pipeline."""

    options: Options
    choices: Choices
    names: Names
    notices: list[Notice] = field(default_factory=list)
    authors_variables: frozenset[Var] = frozenset()
    """Those that the kernel had before any pass."""
    runs_on_a_card: bool = True
    """The kernel is in TileLang-Ascend's own dialect. No other form has anything to be ported to."""
    kept_whole: dict[str, Location | None] = field(default_factory=dict)
    """By name, buffers that `threads=2` does not halve, each with a statement on it that cannot be divided."""

    @property
    def platform(self) -> Platform:
        return self.options.platform

    def enabled(self, pass_name: str) -> bool:
        return self.options.opt_level > 0 and pass_name not in self.options.disabled

    def portability(self, message: str, loc: Location | None) -> None:
        """Note something that is right here, but that TileLang-Ascend gets wrong or refuses on a card."""
        if self.runs_on_a_card:
            self.notices.append(Notice("portability", message, loc))
