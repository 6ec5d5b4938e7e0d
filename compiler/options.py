"""What a compilation is asked for, and the choices that it is free to make."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, TypeVar

from compiler.ir.arithmetic import Ranges
from compiler.ir.build import Names
from compiler.ir.nodes import Buffer, Threads, Var
from isa_spec.listing import Location, Notice
from isa_spec.platform import Platform

_Candidate = TypeVar("_Candidate")


@dataclass(frozen=True)
class Options:
    platform: Platform
    opt_level: int = 1
    disabled: frozenset[str] = frozenset()
    """Passes that are to change nothing or, where correctness needs them, to make their plainest choice."""
    choices: tuple[tuple[str, str], ...] = ()
    """Topics whose answer the caller has fixed, each with its candidate. They are not timed."""
    only: frozenset[str] | None = None
    """At level 2, the only changes to be made: their topics, or the names of the passes that make them."""
    portable: bool = False
    """The result is to be written as TileLang-Ascend, so no pass may choose what that has no words for."""

    def identity(self) -> tuple[object, ...]:
        """Equal in any process for equal options."""
        chip = self.platform.name, self.platform.source, self.platform.digest
        only = None if self.only is None else sorted(self.only)
        return chip, self.opt_level, sorted(self.disabled), sorted(self.choices), only, self.portable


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
    halve: bool = True
    """Whether work on whole tiles may be divided between a block's vector cores."""
    answers: tuple[tuple[str, str], ...] = ()
    """The candidate taken for some topics of `Context.choose`. Any other takes its first."""


@dataclass(frozen=True)
class Change:
    """One way in which level 2 may overrule the author."""

    pass_name: str
    topic: str
    summary: str
    """What to do, in the imperative."""
    loc: Location | None
    needs: tuple[str, ...] = ()
    """The passes whose changes must come with it."""


@dataclass(frozen=True)
class Question:
    """Something that a pass could do in several ways, and cannot rank by itself."""

    pass_name: str
    topic: str
    """Unique within a kernel. Neither it nor a candidate has spaces or commas."""
    candidates: tuple[str, ...]
    picked: int
    loc: Location | None
    timed: int
    """How many of the first candidates a compilation times."""
    change: Change | None = None
    floor_us: float = 0
    """No candidate can take less."""

    @property
    def answer(self) -> str:
        return self.candidates[self.picked]


@dataclass(frozen=True)
class Decision:
    """What a pass did at a line, or why it did not. `--explain` prints these."""

    pass_name: str
    message: str
    loc: Location | None
    taken: bool = True


@dataclass(frozen=True)
class Outlined:
    """A thread region that waits for emission, while a `call_threads` stands in for it."""

    region: Threads
    buffers: dict[str, Buffer]
    """By the name of the call's argument, as the region knows them."""
    scalars: tuple[Var, ...]
    ranges: Ranges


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
    regions: dict[str, Outlined] = field(default_factory=dict)
    halved: bool = False
    """Whether the compiler divided any work between a block's vector cores."""
    halves_share_lines: bool = False
    """Whether such work came to store through the scalar cache, where either core can undo the other."""
    authors_maps: frozenset[Location | None] = frozenset()
    """The lines of the `T.tile` calls that a card would run as they are written."""
    questions: list[Question] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    lowerings: Mapping[Any, Callable[[Any, Any], None]] = field(default_factory=dict)
    """Those that take the place of `compiler.lowering`'s own."""
    memo: dict[Hashable, Any] = field(default_factory=dict)
    """It lasts through all the attempts of one search, for planning that they would only repeat."""

    @property
    def platform(self) -> Platform:
        return self.options.platform

    def enabled(self, pass_name: str) -> bool:
        return self.options.opt_level > 0 and pass_name not in self.options.disabled

    def may_overrule(self, pass_name: str) -> bool:
        return self.options.opt_level >= 2 and self.enabled(pass_name)

    def choose(
        self,
        pass_name: str,
        topic: str,
        candidates: Sequence[_Candidate],
        loc: Location | None,
        timed: int | None = None,
        floor_us: float = 0,
    ) -> _Candidate:
        """One of some candidates, likeliest first. The driver times the first `timed`, by default all.

        Each is known by its `str`. A topic that is asked again gets a number: `gemm_tile`, `gemm_tile_2`.
        """
        names = tuple(_word(str(candidate)) for candidate in candidates)
        topic, taken = _word(topic), {question.topic for question in self.questions}
        topic = next(name for n in count(1) if (name := f"{topic}_{n}" if n > 1 else topic) not in taken)
        fixed = dict(self.options.choices).get(topic)
        answer = fixed or dict(self.choices.answers).get(topic)
        picked = names.index(answer) if answer in names else 0
        timed = 1 if fixed else min(timed or len(names), len(names))
        self.questions.append(Question(pass_name, topic, names, picked, loc, timed, floor_us=floor_us))
        return candidates[picked]

    def overrule(
        self, change: Change, candidates: Sequence[_Candidate], as_written: _Candidate, timed: int | None = None
    ) -> _Candidate:
        """`choose`, for a change to what the author wrote. Its topic gains the line: `stages_line31`."""
        topic, only = f"{change.topic}_line{change.loc.line}" if change.loc else change.topic, self.options.only
        if not self.may_overrule(change.pass_name) or (only is not None and only.isdisjoint((topic, change.pass_name))):
            return as_written
        every = list(dict.fromkeys((*candidates, as_written)))
        picked = self.choose(change.pass_name, topic, every, change.loc, timed)
        self.questions[-1] = replace(self.questions[-1], change=replace(change, topic=topic))
        return picked

    def explain(self, pass_name: str, message: str, loc: Location | None, taken: bool = True) -> None:
        self.decisions.append(Decision(pass_name, message, loc, taken))

    def portability(self, message: str, loc: Location | None) -> None:
        """Note something that is right here, but that TileLang-Ascend gets wrong or refuses on a card."""
        if self.runs_on_a_card:
            self.notices.append(Notice("portability", message, loc))


def _word(text: str) -> str:
    return re.sub(r"[\s,=]+", "_", text.strip())
