"""`tilelang tune`."""

import json as json_text
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from tilelang.cli import arguments, loading, options, writing
from tilelang.cli.reporting import Status, reporting
from tilelang.cli.target import Target, find_target
from tilelang.errors import ArgumentError
from tilelang.supervisor import Supervisor, supervised_by

_SEARCH, _CHECKING, _WORKERS, _RESULTS = "Searching", "Checking the winner", "Workers", "Results"
_TOP_LEVEL_COMMA = re.compile(r",(?![^()\[\]]*[)\]])")


def _option(name: str, panel: str, metavar: str | None, help: str) -> Any:
    return typer.Option(name, rich_help_panel=panel, metavar=metavar, help=help, show_default=False)


@options.grouped
def tune(
    kernel: Annotated[
        str | None, typer.Argument(metavar="KERNEL", help="FILE.py, FILE.py:NAME or MODULE:NAME.")
    ] = None,
    space: Annotated[
        list[str] | None,
        _option("--space", _SEARCH, "NAME=V1,V2,...", "Values to try. By default, the kernel's own space."),
    ] = None,
    shape: Annotated[
        list[str] | None, _option("--shape", _SEARCH, "M=1,N=2,...", "One of several shapes, each with its own search.")
    ] = None,
    trials: Annotated[int | None, _option("--trials", _SEARCH, "N", "Time at most so many for each shape.")] = None,
    seconds: Annotated[float | None, _option("--seconds", _SEARCH, "S", "Start no more trials after this.")] = None,
    timeout: Annotated[float, _option("--timeout", _SEARCH, "S", "Drop one that takes longer (default 100).")] = 100,
    ref: Annotated[
        str | None, _option("--ref", _CHECKING, "FILE.py:FUNCTION", "By default, the untuned kernel is the reference.")
    ] = None,
    rtol: Annotated[float | None, _option("--rtol", _CHECKING, "X", "As for `tilelang check`.")] = None,
    atol: Annotated[float | None, _option("--atol", _CHECKING, "X", "As for `tilelang check`.")] = None,
    no_check: Annotated[bool, _option("--no-check", _CHECKING, None, "For sizes too big to run.")] = False,
    workers: Annotated[int | None, _option("--workers", _WORKERS, "N", "Local processes; one for each CPU.")] = None,
    scheduler: Annotated[str | None, _option("--scheduler", _WORKERS, "ADDRESS", "A trusted Dask cluster.")] = None,
    store: Annotated[Path | None, _option("--store", _RESULTS, "FILE", "The SQLite file that keeps results.")] = None,
    no_store: Annotated[bool, _option("--no-store", _RESULTS, None, "Neither use nor keep stored results.")] = False,
    export: Annotated[
        Path | None, _option("--export", _RESULTS, "FILE.json", "Write the results; with no KERNEL, all in the store.")
    ] = None,
    top: Annotated[int, _option("--top", _RESULTS, "N", "Rows of the table (default 10).")] = 10,
    define: options.Defines = None,
    inputs: options.Inputs = None,
    seed: options.Seed = 0,
    l2: options.L2State = options.L2.COLD,
    *,
    compiling: options.Compiling,
    checks: Annotated[options.Checks | None, typer.Option(hidden=True)] = None,
    json: options.Json = False,
) -> None:
    """Search a kernel's configurations for the fastest that is right."""
    from tilelang.tuning import api, outcomes
    from tilelang.tuning.store import Store, default_path

    with reporting(json) as report:
        if export:
            programs = (loading.split_spec(spec)[0] for spec in (kernel, ref) if spec)
            writing.require_destinations([export], [store or default_path(), *programs, *options.files_in(inputs)])
        if kernel is None:
            if not (export or json):
                raise ArgumentError("give a KERNEL to tune, or --export FILE.json for the results that are stored")
            if store and not store.is_file():
                raise ArgumentError(f"there is no file {store}")
            data = outcomes.exported(Store(store or default_path()).searches())
            text, status = f"exported {len(data['results'])} searches", Status.FINE
        else:
            settings = compiling.settings(checks)
            with supervised_by(Supervisor(settings, {"warm_l2": l2 is options.L2.WARM})):
                target, defines = find_target(kernel), options.definitions(define)
                shapes = [options.definitions(_TOP_LEVEL_COMMA.split(each)) for each in shape or ()] or [{}]
                results = api.tune(
                    target.factory,
                    _space(space),
                    arguments=defines,
                    shapes=shapes,
                    inputs=_given(target, inputs, {**defines, **shapes[0]}, _space(space)),
                    ref=ref and loading.reference_function(ref),
                    check=not no_check,
                    store=not no_store and (store or True),
                    rtol=rtol,
                    atol=atol,
                    seed=seed,
                    trials=trials,
                    seconds=seconds,
                    timeout=timeout,
                    workers=workers,
                    scheduler=scheduler,
                )
            data = outcomes.exported([result.to_dict() for result in results])
            text = "\n\n".join(result.table(max(top, 1)) for result in results)
            status = Status.FINE if all(result.best for result in results) else Status.KERNEL
        if export:
            writing.replace_files({export: (json_text.dumps(data, indent=2) + "\n").encode()})
        report.finish(text, data, status)


def _space(texts: list[str] | None) -> dict[str, list[Any]] | None:
    space = {}
    for name, text in options.pairs("--space", texts, "NAME=V1,V2,...").items():
        words = [word.strip() for word in _TOP_LEVEL_COMMA.split(text)]
        if not all(words):
            raise ArgumentError(f"--space {name}={text} has an empty value")
        space[name] = [options.literal(word) for word in words]
    return space or None


def _given(
    target: Target, files: list[str] | None, defines: dict[str, Any], space: dict[str, list[Any]] | None
) -> dict[str, Any]:
    """The tensors of -i, read as one configuration declares them."""
    if not files:
        return {}
    first = {name: values[0] for name, values in (space or {}).items() if name in target.parameters}
    kernel, sizes = target.build(first | defines)
    return arguments.read_arguments(kernel.signature, files, sizes)
