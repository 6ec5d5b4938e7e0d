"""The IR as text, which `docs/ir.md` describes. Reading what was printed gives an equal kernel."""

from compiler.ir.nodes import Kernel
from compiler.ir.text.printer import Notes, format_kernel, format_node

__all__ = ["Notes", "format_kernel", "format_node", "parse_kernel"]


def parse_kernel(text: str | bytes, file: str = "<ir>") -> Kernel:
    """The kernel that `text` spells. Anything else is a `CompileError` at a line of `file`."""
    from compiler.ir.text.parser import parse  # lark is slow to import, and compiling never needs it

    return parse(text, file)
