"""Cuts a failing kernel down to the statements that its failure needs."""

import re
import traceback

from tests.random_kernels.harness import TARGETS, check_source
from tests.random_kernels.text import end_of


def signature(error):
    """What a failure is, apart from the names and numbers in it."""
    raised_in = traceback.extract_tb(error.__traceback__)[-1].name
    return type(error), raised_in, re.sub(r"\w*\d+", "", str(error).partition("\n")[0])[:60]


def shrink(source, error):
    """A shorter source that fails as `source` did, and its error."""
    targets = [error.target] if hasattr(error, "target") else TARGETS[:1]
    if str(error).startswith(("uninitialised", "undefined")):
        return source, error  # removing any definition would fail in the same way
    lines = source.splitlines()
    first = lines.index("):") + 1
    for at in reversed(range(first, len(lines))):
        for shorter in _without(lines, at):
            try:
                check_source("\n".join(_without_unused_parameters(shorter)) + "\n", targets)
            except Exception as other:
                if signature(other) == signature(error):
                    lines, error = shorter, other
                    break
    return "\n".join(_without_unused_parameters(lines)) + "\n", error


def _without(lines, at):
    """The lines without one statement, and then without only its header. Hand-written sync stays."""
    end = end_of(lines, at)
    if "_flag" in lines[at] or ("barrier" in lines[at] and "barrier" not in lines[at - 1]):
        return
    yield lines[:at] + lines[end:]
    if end > at + 1 and not lines[at].lstrip().startswith("with"):
        yield lines[:at] + [line[4:] for line in lines[at + 1 : end]] + lines[end:]


def _without_unused_parameters(lines):
    words = re.findall(r"\w+", "\n".join(lines))
    return [line for line in lines if "T.Tensor" not in line or words.count(line.split(":")[0].strip()) > 1]
