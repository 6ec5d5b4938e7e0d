"""How a tool that runs other people's code, such as the command line, steers and watches its kernels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backend_sim import Result
    from tilelang.runtime.kernel import JITKernel
    from tilelang.runtime.signature import Binding


@dataclass
class Supervisor:
    """This one imposes nothing and ignores every event."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    """Keywords of `tilelang.compile` that take the place of the program's own."""
    run_options: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `RunOptions` that every new kernel starts with."""
    defers_compiling: bool = field(default=False, kw_only=True)
    """A new kernel is compiled only when its listing is first needed."""
    uses_winners: bool = field(default=True, kw_only=True)
    """A call takes up the configuration that `tilelang tune` stored for it."""

    def quiet(self) -> Supervisor:
        """One that imposes the same, for trial kernels: it hears nothing of them, and they start untuned."""
        return Supervisor(self.settings, self.run_options, defers_compiling=self.defers_compiling, uses_winners=False)

    def compiled(self, kernel: JITKernel) -> None:
        """A kernel has been made."""

    def launching(self, kernel: JITKernel, binding: Binding) -> None:
        """A kernel is about to run. Its inputs are still as the caller gave them."""

    def launched(self, kernel: JITKernel, result: Result) -> None:
        """A run has ended. After a fatal fault, `result` has no timing."""


current = Supervisor()


@contextmanager
def supervised_by(supervisor: Supervisor) -> Iterator[None]:
    """Put `supervisor` in charge of all threads."""
    global current
    previous, current = current, supervisor
    try:
        yield
    finally:
        current = previous
