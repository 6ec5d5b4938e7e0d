"""`tilelang graph`."""

from pathlib import Path
from typing import Annotated

import typer

from tilelang.cli import arguments, options, writing
from tilelang.cli.progress import showing_progress
from tilelang.cli.reporting import reporting
from tilelang.cli.results import brief_line, brief_of, conclude
from tilelang.engine.settings import Checks
from tilelang.runtime.signature import Binding


@options.grouped
def graph(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="The model.")],
    dtype: Annotated[
        str, typer.Option("--dtype", metavar="NAME", help="For its floats: float16, bfloat16 or float32.")
    ] = "float16",
    listing: Annotated[
        Path | None, typer.Option("--listing", metavar="FILE.aic", help="Also write the model's listing.")
    ] = None,
    *,
    given: options.Arguments,
    compiling: options.Compiling,
    running: options.Running,
    checks: options.CheckLevel = Checks.ERROR,
    breaks: options.Breaks = None,
    json: options.Json = False,
) -> None:
    """Compile and run an ONNX model. Prints each layer's time, roofline and traffic, and a waterfall."""
    with reporting(json) as report:
        import tilelang.graph  # slow to import

        if listing:
            writing.require_destinations([listing], [model, *given.files], kind=".aic")
        settings, how = compiling.settings(checks), running.options(breaks)
        with showing_progress(not breaks):
            loaded = tilelang.graph.compile(model, dtype=dtype, run_options=how, **settings)
            signature = loaded.signature
            plan = arguments.plan_outputs(signature, given.outputs)
            leading = (x.shape[0] for x in signature.inputs.values() if len(x.shape) > 1)
            batches = {size: 1 for size in leading if isinstance(size, str)}
            inputs = arguments.read_arguments(signature, given.inputs, options.definitions(given.define), batches)
            sizes = signature.bind(inputs, Binding()).scalars
            inputs = loaded.random_inputs(given.seed, **sizes) | inputs
            result = loaded.launch(inputs)

        kernel, briefs = result.program.kernel, {name: brief_of(array) for name, array in result.outputs.items()}
        lines = [str(result), "", *(brief_line(name, brief) for name, brief in briefs.items())]
        files = arguments.encoded_outputs(plan, {**inputs, **result.outputs})
        files |= {listing: kernel.kernel_source.encode()} if listing else {}
        data = result.to_dict() | {"sizes": sizes, "outputs": briefs}
        conclude(report, lines, data, result.findings, kernel.checks, files)
