"""`tilelang check`."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any

import typer

from tilelang.cli import arguments, loading, options
from tilelang.cli.checker import shapes
from tilelang.cli.checker.blame import storing_line
from tilelang.cli.checker.shapes import Sizes
from tilelang.cli.reporting import Report, Status, at_line, counted, format_findings, reporting
from tilelang.cli.target import Target, find_target
from tilelang.engine.settings import Checks
from tilelang.runtime import supply
from tilelang.runtime.judge import Failure, Judge, Reference
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.signature import Binding
from tilelang.supervisor import Supervisor, supervised_by

# A shape is left out if its tensors exceed both of these, as a thousand attention heads would.
_MOST_GROWTH = 4
_ALWAYS_AFFORDABLE = 32 << 20


@options.grouped
def check(
    kernel: options.Kernel,
    ref: Annotated[
        str,
        typer.Option(
            "--ref",
            metavar="FILE.py:FUNCTION",
            show_default=False,
            help="Takes the kernel's arguments, and returns what the kernel should.",
        ),
    ],
    vary: Annotated[
        list[str] | None, typer.Option(metavar="NAME", show_default=False, help="Vary this too, though -D sets it.")
    ] = None,
    count: Annotated[int, typer.Option("--shapes", min=1, metavar="N", help="The most shapes to try.")] = 12,
    schedules: Annotated[int, typer.Option(min=1, metavar="N", help="How many schedules for each.")] = 3,
    rtol: Annotated[float | None, typer.Option(min=0, show_default="by dtype", help="Relative tolerance.")] = None,
    atol: Annotated[float | None, typer.Option(min=0, show_default="by dtype", help="Absolute tolerance.")] = None,
    define: options.Defines = None,
    inputs: options.Inputs = None,
    seed: options.Seed = 0,
    *,
    compiling: options.Compiling,
    running: options.Running,
    checks: options.CheckLevel = Checks.ERROR,
    json: options.Json = False,
) -> None:
    """Compare a kernel with a reference over tiny, odd and large shapes and several schedules."""
    with reporting(json) as report:
        defines = options.definitions(define)
        settings = compiling.settings(checks)
        with supervised_by(Supervisor(settings, running.options())):
            target = find_target(kernel)
            judge = Judge(Reference(loading.reference_function(ref)), schedules, rtol, atol)
            usual = {} if inputs else shapes.free_sizes(target, defines, vary or [])
            flags = [*compiling.flags(), ("--seed", seed or None), *(("-i", spec) for spec in inputs or ())]
            command = ["tilelang", "run", kernel, *_words(flags)]
            _Check(target, defines, inputs, seed, judge, command, running).run(shapes.cases(usual, count, seed), report)


@dataclass(frozen=True)
class _Check:
    target: Target
    defines: Mapping[str, Any]
    inputs: list[str] | None
    seed: int
    judge: Judge
    command: list[str]
    """Runs the kernel as this check does, once the sizes and `running` are added."""
    running: options.Running

    def run(self, cases: list[Sizes], report: Report) -> None:
        usual, usual_sizes = self.target.build({**self.defines, **cases[0]})  # this one may not be refused
        most_bytes = max(_MOST_GROWTH * self._bytes_of(usual, usual_sizes), _ALWAYS_AFFORDABLE)
        tried: list[dict[str, Any]] = []
        for sizes in cases:
            built = shapes.build_or_none(self.target, {**self.defines, **sizes})
            if built and self._bytes_of(*built) > most_bytes:
                continue
            failure = built and self._failure_of(*built)
            tried.append({"sizes": sizes, "result": "FAILED" if failure else "ok" if built else "refused"})
            if not report.as_json:
                print(f"{tried[-1]['result']:8}{_spelled(sizes) or usual.signature}", flush=True)
            if failure:
                self._explain(sizes, report, {"passed": False, "platform": usual.platform.name, "cases": tried})
        findings = self.judge.findings.values()
        data = {"passed": True, "platform": usual.platform.name, "cases": tried}
        text = "\n".join(filter(None, [format_findings(findings), self._verdict(tried)]))
        report.finish(f"\n{text}", data | {"findings": [finding.to_dict() for finding in findings]})

    def _verdict(self, tried: list[dict[str, Any]]) -> str:
        passed = sum(case["result"] == "ok" for case in tried)
        extent = f"{counted(passed, 'shape')}, in {counted(self.judge.runs, 'run')}"
        verdict = f"{self.target.name} matches the reference on {extent}"
        if passed < len(tried):
            return f"{verdict}. It refused {len(tried) - passed} more; `tilelang compile` says why"
        return (
            verdict if tried[0]["sizes"] else f"{verdict}. No size was left open; --vary NAME varies one that -D sets"
        )

    def _bytes_of(self, kernel: JITKernel, sizes: Mapping[str, Any]) -> int:
        signature = kernel.signature
        scalars = signature.bind(arguments.read_arguments(signature, self.inputs, sizes), Binding()).scalars
        return sum(signature.bytes_of(tensor, scalars) for tensor in signature.tensors.values())

    def _failure_of(self, kernel: JITKernel, sizes: Mapping[str, Any]) -> Failure | None:
        given = arguments.read_arguments(kernel.signature, self.inputs, sizes)
        return self.judge.failure_of(kernel, supply.completed(kernel, given, seed=self.seed))

    def _failure_at(self, sizes: Sizes) -> Failure | None:
        built = shapes.build_or_none(self.target, {**self.defines, **sizes})
        return built and self._failure_of(*built)

    def _explain(self, sizes: Sizes, report: Report, data: dict[str, Any]) -> None:
        smallest = shapes.shrink(sizes, lambda smaller: self._failure_at(smaller) is not None)
        failure = self._failure_at(smallest)
        assert failure is not None, "a run gave another result the second time"
        schedule = failure.kernel.run_options.schedule
        lines = [f"shrunk to {_spelled(smallest)}"] if smallest != sizes else []
        lines.append(failure.problem + ("" if schedule is None else f" (under schedule {schedule})"))
        details: dict[str, Any] = {"sizes": smallest, "schedule": schedule, "message": failure.problem}
        if failure.tensor and failure.mismatch:
            element = f"{failure.tensor}{list(failure.mismatch.index)}"
            line = storing_line(failure.kernel, failure.arguments, failure.tensor, failure.mismatch.index)
            lines.append(at_line(line.file, line.line, f"stored {element}") if line else f"no line stored {element}")
            details |= {"tensor": failure.tensor, **asdict(failure.mismatch), "location": line and asdict(line)}
        defines = [("-D", f"{name}={_written(value)}") for name, value in {**self.defines, **smallest}.items()]
        again = shlex.join([*self.command, *_words([*defines, *replace(self.running, schedule=schedule).flags()])])
        lines += filter(None, [format_findings(failure.findings), f"to run this case: {again}"])
        findings = [finding.to_dict() for finding in failure.findings]
        report.finish("\n".join(["", *lines]), data | {"failure": details, "findings": findings}, Status.KERNEL)


def _spelled(sizes: Sizes) -> str:
    return " ".join(f"{name}={value}" for name, value in sizes.items())


def _written(value: Any) -> str:
    """As -D reads it."""
    return value if isinstance(value, str) and options.literal(value) == value else repr(value)


def _words(flags: Iterable[tuple[str, Any]]) -> list[str]:
    """A flag whose value is None is left out, and one whose value is True stands alone."""
    given = ([flag] if value is True else [flag, str(value)] for flag, value in flags if value is not None)
    return [word for words in given for word in words]
