"""`tilelang graph`."""

from pathlib import Path
from typing import Annotated

import typer

from backend_sim import Severity
from tilelang.cli import arguments, options, writing
from tilelang.cli.commands.run import brief_line, brief_of
from tilelang.cli.reporting import Status, format_findings, reporting
from tilelang.engine.settings import Checks
from tilelang.runtime.signature import Binding


def graph(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="The model.")],
    dtype: Annotated[
        str, typer.Option("--dtype", metavar="NAME", help="For its floats: float16, bfloat16 or float32.")
    ] = "float16",
    listing: Annotated[
        Path | None, typer.Option("--listing", metavar="FILE.aic", help="Also write the model's listing.")
    ] = None,
    define: options.Defines = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    seed: options.Seed = 0,
    checks: options.CheckLevel = Checks.ERROR,
    l2: options.L2State = options.L2.COLD,
    platform: options.Platform = None,
    opt_level: options.OptLevel = None,
    disable_pass: options.DisablePasses = None,
    schedule: options.Schedule = None,
    breaks: options.Breaks = None,
    trap_nan: options.TrapNan = False,
    budget: options.Budget = None,
    json: options.Json = False,
) -> None:
    """Compile and run an ONNX model. Prints each layer's time, roofline and traffic, and a waterfall."""
    with reporting(json) as report:
        import tilelang.graph  # slow to import

        settings = options.compile_settings(platform, opt_level, disable_pass, checks)
        how = options.run_options(l2, schedule, breaks, trap_nan, budget)
        loaded = tilelang.graph.compile(model, dtype=dtype, run_options=how, **settings)
        signature, binding = loaded.signature, Binding()
        files = arguments.plan_outputs(signature, outputs)
        if listing:
            writing.require_writable(listing)
        batches = {x.shape[0]: 1 for x in signature.inputs.values() if len(x.shape) > 1 and isinstance(x.shape[0], str)}
        given = arguments.read_arguments(signature, inputs, options.definitions(define), defaults=batches)
        sizes = signature.bind(given, binding).scalars
        given = loaded.random_inputs(seed, **sizes) | given
        result = loaded.launch(given)
        briefs = {name: brief_of(array) for name, array in result.outputs.items()}
        lines = [str(result), "", *(brief_line(name, brief) for name, brief in briefs.items())]
        lines += ["", format_findings(result.findings)] if result.findings else []
        failed = checks is Checks.ERROR and any(finding.severity == Severity.HAZARD for finding in result.findings)
        if failed:
            lines += ["", "failed: the result depends on luck, so no file was written. `--checks warn` accepts it"]
        else:
            arguments.write_outputs(files, {**given, **result.outputs})
            writing.replace_files({listing: result.program.kernel.kernel_source.encode()} if listing else {})
        data = result.to_dict() | {"sizes": sizes, "outputs": briefs}
        report.finish("\n".join(lines), data, Status.KERNEL if failed else Status.FINE)
