"""What can go wrong on the way to machine code."""


class NativeError(RuntimeError):
    """Code could not be compiled or linked for this host."""


class TranslationError(NativeError):
    """Python source lies outside the subset that can be compiled."""

    def __init__(self, file: str, line: int, message: str) -> None:
        super().__init__(file, line, message)
        self.file = file
        self.line = line
        self.message = message

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"
