"""The words of the IR's text: what the printer and the parser must agree on."""

import json
from collections.abc import Sequence
from dataclasses import MISSING, Field, fields
from typing import Any

from compiler.ir.functions import PREDICATES
from compiler.ir.nodes import Buffer, Expr, For, Kernel, Launch, Map, Parallel, Scope, Threads, Var
from isa_spec.dtypes import DType

COMPARISON, UNARY, ATOM = 1, 8, 9
INFIX: dict[str, tuple[str, int]] = {
    **{name: (sign, COMPARISON) for name, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}.items()},
    "gt": (">", COMPARISON),
    "ge": (">=", COMPARISON),
    "or": ("|", 2),
    "xor": ("^", 3),
    "and": ("&", 4),
    "shl": ("<<", 5),
    "shr": (">>", 5),
    "add": ("+", 6),
    "sub": ("-", 6),
    "mul": ("*", 7),
    "div": ("/", 7),
    "floordiv": ("//", 7),
    "floormod": ("%", 7),
}
"""Each function's operator and how tightly it binds, as in Python."""
PREFIX = {"neg": "-", "not": "~"}

RESERVED = frozenset(
    "break continue else for fused if in launch map notice pass rotate scope while with True False inf nan".split()
)


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def spell_name(name: str) -> str:
    """A name as it is written: bare, unless it would read as something else."""
    return name if name.isascii() and name.isidentifier() and name not in RESERVED else f"${quote(name)}"


def default_type(function: str, args: Sequence[Expr]) -> DType:
    """The type of a call that is written without one."""
    if function in PREDICATES:
        return DType.BOOL
    if not args:
        return DType.I32
    operand = args[-1 if function == "select" else 0].type
    return DType.I64 if operand.is_int else operand


OPTIONS: dict[type, dict[str, Field[Any]]] = {
    kind: {entry.name: entry for entry in fields(kind) if entry.default not in (MISSING, ()) and entry.name != "loc"}
    for kind in (Kernel, Buffer, Var, Map, For, Parallel, Threads, Scope, Launch)
}
"""The fields that are written after a node, as `name` or `name=value`, unless they have their default."""
