"""What a compilation is asked for, and the choices that it is free to make."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from compiler.ir.build import Names
from compiler.ir.nodes import Var
from isa_spec.listing import Location, Notice
from isa_spec.platform import Platform

_Candidate = TypeVar("_Candidate")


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
    picks: tuple[int, ...] = ()
    """The candidate taken for each question that passes ask through `Context.choose`, in turn; then the first."""


@dataclass(frozen=True)
class Question:
    """Something that a pass could do in several ways, and cannot rank by itself."""

    pass_name: str
    topic: str
    candidates: tuple[str, ...]
    picked: int
    loc: Location | None


@dataclass(frozen=True)
class Decision:
    """What a pass did at a line, or why it did not. `--explain` prints these."""

    pass_name: str
    message: str
    loc: Location | None
    taken: bool = True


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
    questions: list[Question] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)

    @property
    def platform(self) -> Platform:
        return self.options.platform

    def enabled(self, pass_name: str) -> bool:
        return self.options.opt_level > 0 and pass_name not in self.options.disabled

    def choose(self, pass_name: str, topic: str, candidates: Sequence[_Candidate], loc: Location | None) -> _Candidate:
        """One of a few candidates, likeliest first. The driver times the others, and shows each by its `str`."""
        picks, number = self.choices.picks, len(self.questions)
        picked = min(picks[number], len(candidates) - 1) if number < len(picks) else 0
        self.questions.append(Question(pass_name, topic, tuple(map(str, candidates)), picked, loc))
        return candidates[picked]

    def explain(self, pass_name: str, message: str, loc: Location | None, taken: bool = True) -> None:
        self.decisions.append(Decision(pass_name, message, loc, taken))

    def portability(self, message: str, loc: Location | None) -> None:
        """Note something that is right here, but that TileLang-Ascend gets wrong or refuses on a card."""
        if self.runs_on_a_card:
            self.notices.append(Notice("portability", message, loc))
