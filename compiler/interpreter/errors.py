"""What the interpreter raises."""

from isa_spec.listing import Location


class InterpreterError(RuntimeError):
    """The kernel did something that has no meaning, such as reaching outside a buffer."""

    location: Location | None = None

    def __str__(self) -> str:
        return f"{self.location}: {self.args[0]}" if self.location else str(self.args[0])


class Deadlock(InterpreterError):
    """Every core that has work left is waiting for another."""
