"""What the compiler raises."""

import linecache

from isa_spec.listing import Location


class CompileError(ValueError):
    """A mistake in a kernel, or something that is not supported, at the line that holds it."""

    def __init__(self, message: str, location: Location | None = None, hint: str | None = None) -> None:
        super().__init__(message, location, hint)
        self.message, self.location, self.hint = message, location, hint

    def __str__(self) -> str:
        lines = [self.message]
        if self.location:
            lines = [f"{self.location}: {self.message}"]
            if source := linecache.getline(self.location.file, self.location.line).strip():
                lines.append(f"    {source}")
        return "\n".join([*lines, *([f"hint: {self.hint}"] if self.hint else [])])


class CapacityError(CompileError):
    """Buffers do not fit their memory. Smaller tiles may."""


class InternalError(RuntimeError):
    """The compiler broke one of its own rules. No kernel should be able to cause this."""
