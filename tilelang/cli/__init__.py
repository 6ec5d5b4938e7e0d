"""The `tilelang` command. docs/cli.md is its manual; each module of `commands` holds one or a few commands."""

from collections.abc import Sequence
from typing import Annotated

import typer

import tilelang
from tilelang.cli.commands import calibrate, check, compile, diff, graph, reference, run, script, tune

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command("run")(run.run)
app.command("check")(check.check)
app.command("compile")(compile.compile_command)
app.command("profile")(run.profile)
app.command("diff")(diff.diff)
app.command("exec", context_settings={"allow_interspersed_args": False})(script.exec_command)
app.command("tune")(tune.tune)
app.command("graph")(graph.graph)
app.command("calibrate")(calibrate.calibrate)
for command in (reference.platforms, reference.passes, reference.isa):
    app.command(rich_help_panel="Reference")(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tilelang {tilelang.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Compile tile kernels for Ascend AI Cores, and run them on a simulated chip."""


def main(arguments: Sequence[str] | None = None) -> None:
    app(arguments, prog_name="tilelang")
