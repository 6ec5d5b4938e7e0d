"""What TileLang-Ascend cannot express: hints, which change no value and are left out, and calls, which are refused."""

from collections.abc import Collection
from dataclasses import replace

from compiler.errors import CompileError
from compiler.ir.nodes import Kernel, Launch, Op, Stmt, Threads
from compiler.ir.traverse import map_launches, rewrite_statements, statements
from compiler.operations.convolution import FIXPIPE, IMG2COL, LOAD_NZ, MMA_SPARSE
from compiler.operations.record import with_arguments
from isa_spec.listing import Location

HINTS = {"cache hints": "l2_bypass", "the unit flag": "unit_flag"}
"""The argument of an operation that holds each."""


def unsayable(what: str, loc: Location | None) -> CompileError:
    return CompileError(f"{what} cannot be written in TileLang-Ascend", loc)


def refuse_other_dialects(kernel: Kernel) -> None:
    """Before any pass, while the refusal can still name what the author wrote."""
    for stmt in statements(kernel.body):
        if isinstance(stmt, Threads):
            raise unsayable("thread-level code", stmt.loc)
        if isinstance(stmt, Op) and stmt.operation in (FIXPIPE, IMG2COL, LOAD_NZ, MMA_SPARSE):
            raise unsayable(f"T.{stmt.operation.name}", stmt.loc)


def without_hints(kernel: Kernel, arguments: Collection[str] = tuple(HINTS.values())) -> Kernel:
    def strip(stmt: Stmt) -> list[Stmt]:
        given = isinstance(stmt, Op) and stmt.args.keys() & arguments
        return [with_arguments(stmt, **dict.fromkeys(given)) if isinstance(stmt, Op) and given else stmt]

    def strip_launch(launch: Launch) -> Launch:
        ordered_by_it = any(isinstance(stmt, Op) and "unit_flag" in stmt.args for stmt in statements(launch.body))
        needs_flags = launch.auto_sync or (ordered_by_it and "unit_flag" in arguments)
        return replace(launch, body=rewrite_statements(launch.body, strip), auto_sync=needs_flags)

    return map_launches(kernel, strip_launch)
