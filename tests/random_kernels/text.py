"""A kernel's source as lines and blocks."""

HOISTED = "  # hoisted"
"""Marks a statement that is compiled at the top of its block, where it must mean the same as it does in place."""


def depth_of(line):
    return (len(line) - len(line.lstrip())) // 4


def end_of(lines, at):
    """Just past a statement, and all that is nested in it."""
    return next((n for n in range(at + 1, len(lines)) if depth_of(lines[n]) <= depth_of(lines[at])), len(lines))


def hoisted(lines):
    first, rest, at = [], [], 0
    while at < len(lines):
        end = end_of(lines, at)
        (first if lines[at].endswith(HOISTED) else rest).extend([lines[at], *hoisted(lines[at + 1 : end])])
        at = end
    return first + rest
