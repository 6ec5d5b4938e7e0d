"""`tilelang calibrate`: fit a platform file to measurements."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer
from rich.console import Console

from isa_spec.platform import Platform, PlatformError, load_platform
from tilelang.cli import options, writing
from tilelang.cli.reporting import counted, reporting
from tilelang.engine.settings import Request
from tilelang.errors import ArgumentError

if TYPE_CHECKING:
    from tilelang.cli.calibrator.fitting import Fitter
    from tilelang.cli.calibrator.kernels import Kernels
    from tilelang.cli.calibrator.measurements import Measurement
    from tilelang.cli.calibrator.suite import Suite


def _option(*names: str, metavar: str, help: str) -> typer.models.OptionInfo:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


def calibrate(
    file: Annotated[Path, typer.Argument(metavar="FILE.csv", help="Kernels with measured times, or an op_summary.")],
    output: Annotated[
        Path | None, _option("-o", "--output", metavar="FILE.toml", help="By default, NAME-calibrated.toml.")
    ] = None,
    platform: Annotated[
        str | None, _option("--platform", metavar="NAME", help="The chip to start from: a name or a TOML file.")
    ] = None,
    chip: Annotated[
        str | None, _option("--chip", metavar="NAME", help="Use the rows of this chip. By default, of --platform.")
    ] = None,
    groups: Annotated[list[str] | None, _option("--group", metavar="NAME", help="Use only this group's rows.")] = None,
    operators: Annotated[
        list[str] | None,
        _option("--kernel", metavar="OP=KERNEL", help="The kernel of a profile's rows with this Op Name or OP Type."),
    ] = None,
    defines: options.Defines = None,
    fit: Annotated[
        list[str] | None,
        _option(
            "--fit", metavar="KEY", help="Fit only these constants; * is a wildcard. By default, all undocumented."
        ),
    ] = None,
    hold: Annotated[
        list[str] | None, _option("--hold", metavar="KEY", help="Keep these constants as they are.")
    ] = None,
    held_out: Annotated[
        bool, typer.Option("--held-out", help="Also fit with each group left out in turn, and give its error.")
    ] = False,
    rounds: Annotated[int, typer.Option("--rounds", min=1, metavar="N", help="The most rounds of the search.")] = 3,
    decimal: Annotated[
        str | None, _option("--decimal", metavar=".|,", help="The decimal mark, if the file leaves it in doubt.")
    ] = None,
    l2: options.L2State = options.L2.COLD,
    as_json: options.Json = False,
) -> None:
    """Fit a chip's constants to measured kernels, write them as a platform file, and show the error."""
    with reporting(as_json) as report:
        if importlib.util.find_spec("scipy") is None:
            raise ArgumentError("calibrate needs scipy; install it, or this package's extra `calibrate`")
        from tilelang.cli.calibrator import fitting, kernels, knobs, measurements, outcome, suite  # slow to import

        if decimal not in (None, ".", ","):
            raise ArgumentError(f"--decimal is a point or a comma, not {decimal!r}")
        start, rows = _choose(file, measurements.read_measurements(file, decimal), platform, chip, groups or [])
        output = output or Path(f"{Path(start.source).stem}-calibrated.toml")
        _require_fresh(output, file, start)
        free = knobs.choose_knobs(start, fit or [], hold or [])
        by_operator = options.pairs("--kernel", operators, "OP=KERNEL")
        finder = kernels.Kernels(file.parent, start, by_operator, options.definitions(defines), l2 is options.L2.WARM)
        with Console(stderr=True).status("estimating") as status:
            measured = suite.Suite(rows, finder)
            _account_for_the_rest(file, measured, finder)
            everything = range(len(measured.figures))
            fitter = fitting.Fitter(measured, start, free, status.update)
            fitted = fitter.fit(everything, rounds)
            errors = {"before": measured.errors(start, everything), "after": measured.errors(fitted, everything)}
            found = outcome.Outcome(measured, start, fitted, errors)
            writing.replace_files({output: found.platform_file(output).encode()})  # first, as the rest takes long
            if held_out:
                errors["held_out"] = _held_out_errors(measured, fitter, status.update)
        report.finish(f"{found}\n\nWrote {output}; use it with --platform.", found.to_dict() | {"output": str(output)})


def _same_chip(name: str) -> str:
    with suppress(PlatformError):
        name = load_platform(name).name
    return name.lower()


def _choose(
    file: Path, rows: Sequence["Measurement"], platform: str | None, chip: str | None, groups: Sequence[str]
) -> tuple[Platform, list["Measurement"]]:
    """The chip to start from, and the rows that are about it."""
    for group in groups:
        if group.lower() not in (known := {row.group.lower() for row in rows}):
            raise ArgumentError(
                f"{file} has no group {group}; it has {', '.join(sorted(filter(None, known))) or 'none'}"
            )
    rows = [row for row in rows if not groups or row.group.lower() in map(str.lower, groups)]
    chips = {_same_chip(row.chip): row.chip for row in rows if row.chip}
    listed = ", ".join(sorted(chips.values()))
    if len(chips) > 1 and not (platform or chip):
        raise ArgumentError(f"{file} has rows of {listed}; choose one with --platform")
    start = Request(platform=platform or chip or next(iter(chips.values()), "auto")).resolve().options.platform
    if chip or len(chips) > 1:
        if (wanted := _same_chip(chip or start.name)) not in chips:
            raise ArgumentError(f"{file} has no rows of {chip or start.name}; --chip chooses among {listed or 'none'}")
        rows = [row for row in rows if not row.chip or _same_chip(row.chip) == wanted]
    return start, rows


def _require_fresh(output: Path, file: Path, start: Platform) -> None:
    if output.suffix.lower() == ".csv":
        raise ArgumentError(f"-o {output}: a platform file's name ends in .toml")
    writing.require_destinations([output], [file], kind=".toml")
    if output.resolve() in start.files:
        raise ArgumentError(f"the result extends {output}, and so cannot replace it; choose another name with -o")


def _account_for_the_rest(file: Path, suite: "Suite", kernels: "Kernels") -> None:
    """Say what of the input has no part in the fit."""
    for row, reason in suite.skipped:
        print(f"{row.place}: skipped {row.label}: {reason}", file=sys.stderr)
    if not suite.figures:
        advice = "; give an operator's kernel with --kernel OP=FILE.py:NAME" if suite.skipped else ""
        raise ArgumentError(f"{file} has no row with both a kernel and a time{advice}")
    if unused := kernels.defines.keys() - kernels.defines_used:
        raise ArgumentError(f"-D: no kernel has a factory argument, size or scalar {min(unused)}")
    own_rows = (figure.row for figure in suite.figures if not (figure.row.op_name or figure.row.op_type))
    if ignored := sorted({heading for row in own_rows for heading in row.others} - kernels.columns_used):
        print(f"{file}: ignored {counted(len(ignored), 'column')}: {', '.join(ignored)}", file=sys.stderr)


def _held_out_errors(suite: "Suite", fitter: "Fitter", note: Callable[[str], None]) -> np.ndarray:
    groups = [figure.group for figure in suite.figures]
    errors = np.zeros(len(groups))
    for group in dict.fromkeys(groups):
        inside = [number for number, each in enumerate(groups) if each == group]
        fitted = fitter.fit_quickly([number for number, each in enumerate(groups) if each != group])
        note(f"predicting {group}")
        errors[inside] = suite.errors(fitted, inside)
    return errors
