"""`tilelang compile`."""

import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import tilelang
from compiler.ir.nodes import Kernel
from tilelang.cli import options, writing
from tilelang.cli.loading import split_spec
from tilelang.cli.reporting import reporting
from tilelang.cli.target import find_target
from tilelang.engine.driver import write_stages
from tilelang.errors import ArgumentError
from tilelang.runtime.kernel import JITKernel
from tilelang.supervisor import Supervisor, supervised_by

_STDOUT = Path("-")


class Emit(StrEnum):
    LISTING = "listing"
    TILELANG = "tilelang"


@options.grouped
def compile_command(
    kernel: options.Kernel,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", show_default=False, help="Write it here.")
    ] = _STDOUT,
    dump_ir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write NN-passname.ir after every pass; - prints them.")
    ] = None,
    dump_graph: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The same for the dependence graphs, as DOT.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Print each decision at its source line, in place of the listing.")
    ] = False,
    emit: Annotated[
        Emit,
        typer.Option(case_sensitive=False, help="tilelang: plain TileLang-Ascend for a card, in place of the listing."),
    ] = Emit.LISTING,
    define: options.Defines = None,
    *,
    compiling: options.Compiling,
    checks: Annotated[options.Checks | None, typer.Option(hidden=True)] = None,
    json: options.Json = False,
) -> None:
    """Print a kernel's listing, or write it to a file that `tilelang run` takes."""
    with reporting(json) as report:
        values = options.definitions(define)
        if output != _STDOUT:
            _require_destination(output, emit, kernel)
        with supervised_by(Supervisor(compiling.settings(checks))):
            target = find_target(kernel)
            compiled, sizes = target.build(values)
        printed = _dump(compiled, dump_ir, dump_graph) if dump_ir or dump_graph else {}
        sections = [f"# ---- {name} ----\n{text}" for name, text in printed.items()]
        data: dict[str, object] = {"kernel": compiled.name, "platform": compiled.platform.name}
        text = data["listing"] = compiled.kernel_source
        if emit is Emit.TILELANG:
            emitted = tilelang.emit_tilelang(compiled, target.name, **sizes)
            text, data = emitted.source, data | emitted.to_dict()
            print(emitted.report(), file=sys.stderr)
        if explain:
            explanation = compiled.explain()
            sections.append("# ---- decisions ----\n" * bool(sections) + str(explanation))
            data["decisions"] = explanation.to_list()
        if output != _STDOUT:
            writing.replace_files({output: text.encode()})
        elif not explain:
            sections.append(f"# ---- {emit} ----\n" * bool(sections) + text)
        report.finish("\n".join(sections).removesuffix("\n"), data | ({"dumps": printed} if printed else {}))


def _require_destination(output: Path, emit: Emit, kernel: str) -> None:
    if output.resolve() == Path(split_spec(kernel)[0]).resolve():
        raise ArgumentError(f"-o {output} would replace the kernel's own file")
    if emit is Emit.LISTING and output.suffix.lower() == ".py":
        raise ArgumentError(f"-o {output} would put a listing in a Python file; a listing's name ends in .aic")
    writing.require_destinations([output], [], kind=".py" if emit is Emit.TILELANG else ".aic")


def _dump(kernel: JITKernel, ir_folder: Path | None, graph_folder: Path | None) -> dict[str, str]:
    """Write the dumps that have a folder, and return those that are to be printed, by file name."""
    from compiler.dump import graph_dot, ir_text  # they need networkx, which a cached compile does without

    if kernel.source is None:
        raise ArgumentError("a listing has no IR to dump; give the Python file")
    stages = kernel.source.stages()
    printed: dict[str, str] = {}
    kinds: list[tuple[Path | None, str, Callable[[Kernel], str]]] = [
        (ir_folder, ".ir", ir_text),
        (graph_folder, ".dot", graph_dot),
    ]
    for folder, suffix, render in kinds:
        if folder is not None:
            texts = {name + suffix: render(stage) for name, stage in stages.items()}
            if folder == _STDOUT:
                printed |= texts
            else:
                write_stages(folder, texts)
    return printed
