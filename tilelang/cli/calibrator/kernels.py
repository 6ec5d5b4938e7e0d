"""From a measured row to the compiled kernel that it is about, with its sizes."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from inspect import Parameter
from itertools import islice, product
from pathlib import Path
from typing import Any

from compiler.ir.nodes import Buffer, Const
from isa_spec.dtypes import DType, dtype_named
from isa_spec.platform import Platform
from tilelang.cli import loading, options
from tilelang.cli.arguments import read_arguments
from tilelang.cli.calibrator.measurements import Measurement
from tilelang.cli.target import Target, find_target
from tilelang.errors import ArgumentError
from tilelang.language import PrimFunc
from tilelang.runtime.jit import JitFunction
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.tensors import format_shape
from tilelang.supervisor import Supervisor, supervised_by

_FOOTER = re.compile(r"(grand )?total:?|sum:?|average:?|mean:?|`+", re.IGNORECASE)
_MOST_GUESSES = 1024
_INSTRUCTION_BUDGET = 10**11
"""What was measured does not hang, however long it runs."""

Shapes = Sequence[tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class Call:
    kernel: JITKernel
    arguments: Mapping[str, Any]
    """For `kernel.estimate`."""


@dataclass
class Kernels:
    """Finds and compiles the kernels of one file's rows. Rows that say the same share a `Call`."""

    folder: Path
    platform: Platform
    operators: Mapping[str, str] = field(default_factory=dict)
    """The kernel for each pattern of an operator's name or type."""
    defines: Mapping[str, Any] = field(default_factory=dict)
    """For every kernel that takes them."""
    warm_l2: bool = False
    columns_used: set[str] = field(default_factory=set)
    defines_used: set[str] = field(default_factory=set)
    _targets: dict[str, Target] = field(default_factory=dict)
    _calls: dict[str, Call] = field(default_factory=dict)

    def spec_of(self, row: Measurement) -> str | None:
        if row.kernel:
            return None if _FOOTER.fullmatch(row.kernel) else row.kernel
        names = [name for name in (row.op_name, row.op_type) if name]
        for pattern, spec in self.operators.items():
            if any(fnmatch(name.lower(), pattern.lower()) for name in names):
                return spec
        files = (f"{name}{suffix}" for name in names if re.fullmatch(r"[\w.-]+", name) for suffix in (".py", ".aic"))
        return next((file for file in files if (self.folder / file).is_file()), None)

    def call(self, row: Measurement, **changes: Any) -> Call:
        spec, written = split_call(self.spec_of(row) or "")
        with supervised_by(Supervisor({"platform": self.platform.source})):
            if spec not in self._targets:
                self._targets[spec] = find_target(self._located(spec))
            target, shapes = self._targets[spec], _shapes(row.input_shapes)
            own = written | parse_defines(row.defines) | changes
            defines = self._offered(row, list(target.parameters)) | own
            if (dtypes := _dtypes(row.input_data_types)) and "dtype" in target.parameters and dtypes[0]:
                defines.setdefault("dtype", dtypes[0].long_name)
            key = repr((spec, defines, shapes, dtypes, row.inputs, row.l2, () if shapes else self._cells_for(row)))
            if key not in self._calls:
                kernel, sizes = target.build(defines | _factory_arguments(target, defines, shapes))
                offered = self._offered(row, [*kernel.listing.symbols, *kernel.signature.scalars])
                sizes = _symbols(kernel, shapes) | offered | sizes
                arguments = read_arguments(kernel.signature, self._archives(row, spec), sizes)
                _require_match(kernel, shapes, dtypes, sizes)
                kernel = kernel.with_options(instruction_budget=_INSTRUCTION_BUDGET, warm_l2=self._is_warm(row))
                self._calls[key] = Call(kernel, arguments)
            return self._calls[key]

    @staticmethod
    def _cells_for(row: Measurement) -> dict[str, str]:
        """The cells that could give a size."""
        return {heading: cell for heading, cell in row.others.items() if not isinstance(_value(cell), str)}

    def _located(self, spec: str) -> str:
        place, name = loading.split_spec(spec.replace("\\", "/"))
        return f"{self.folder / place}{f':{name}' if name else ''}" if (self.folder / place).is_file() else spec

    def _offered(self, row: Measurement, names: Sequence[str]) -> dict[str, Any]:
        """The values that -D or a column has for these names. A heading's letter case counts only to tell two apart."""
        values = {name: self.defines[name] for name in names if name in self.defines}
        self.defines_used.update(values)
        for heading, cell in row.others.items():
            alike = [heading] if heading in names else [name for name in names if name.lower() == heading.lower()]
            if len(alike) == 1:
                values[alike[0]] = _value(cell)
                self.columns_used.add(heading)
        return values

    def _archives(self, row: Measurement, spec: str) -> list[str]:
        if row.inputs:
            return [self._located(row.inputs)]
        captured = Path(self._located(spec)).with_suffix(".npz") if spec.lower().endswith(".aic") else None
        return [str(captured)] if captured and captured.is_file() else []

    def _is_warm(self, row: Measurement) -> bool:
        if row.l2.lower() not in ("", *options.L2):
            raise ArgumentError(f"l2 is {row.l2!r}; it must be cold or warm")
        return row.l2.lower() == options.L2.WARM if row.l2 else self.warm_l2


def split_call(text: str) -> tuple[str, dict[str, Any]]:
    """`file.py:name(M=64)` as its two parts."""
    found = re.fullmatch(r"(.+?)\s*\(((?:\s*\w+\s*=.*)?)\)", text, re.DOTALL)
    return (found[1], parse_defines(found[2])) if found else (text, {})


def parse_defines(text: str) -> dict[str, Any]:
    """Pairs such as `M=64 N=32`, `M=64; N=32`, `-D M=64` or `tile=(64, 64), l2='bypass'`."""
    with suppress(SyntaxError, ValueError, TypeError):
        call = ast.parse(f"f({text})", mode="eval").body
        if isinstance(call, ast.Call) and not call.args:
            return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    pairs = re.split(r"(?:^|[\s,;]+)(?:-D\s*)?(?=\w+\s*=)", text.strip(" ,;"))
    try:
        return options.definitions(filter(None, pairs))
    except ArgumentError:
        raise ArgumentError(f"{text!r} is not a list of different NAME=VALUE pairs, such as `M=64 N=32`") from None


def _value(cell: str) -> Any:
    return options.definitions([f"cell={cell}"])["cell"]


def _shapes(text: str) -> Shapes:
    if not re.fullmatch(r"[\d\s,;\"]*", text):
        raise ArgumentError(f"the input shapes are {text!r}, and not sizes such as `64,32;32,16`")
    shapes = [tuple(map(int, re.findall(r"\d+", part))) for part in text.split(";")]
    return [shape for shape in shapes if shape]


def _dtypes(text: str) -> list[DType | None]:
    """None for a type that has no name here."""
    dtypes: list[DType | None] = []
    for name in re.findall(r"\w+", text.lower()):
        try:
            dtypes.append(dtype_named(name.removeprefix("dt_")))
        except ValueError:
            dtypes += [] if name.endswith("undefined") else [None]
    return dtypes


def _factory_arguments(target: Target, given: Mapping[str, Any], shapes: Shapes) -> dict[str, int]:
    """Values for a factory's open sizes: those of the shapes' sizes that give its kernel these shapes."""
    if not shapes:
        return {}
    known = {name: value for name, value in given.items() if name in target.parameters}
    defaults = {name: each.default for name, each in target.parameters.items() if name not in known}
    needed = [name for name, default in defaults.items() if default is Parameter.empty]
    if not needed:
        usual = _declared_shapes(target, known)
        if _agree(usual, shapes):
            return {}
        extents = {extent for shape in usual for extent in shape}
        needed = [name for name, default in defaults.items() if type(default) is int and default in extents]
    sizes = sorted({size for shape in shapes for size in shape})
    guesses = (dict(zip(needed, values, strict=True)) for values in product(sizes, repeat=len(needed)))
    matches = [
        each for each in islice(guesses, _MOST_GUESSES) if _agree(_declared_shapes(target, known | each), shapes)
    ]
    if needed and len(matches) != 1:
        raise ArgumentError(
            f"the input shapes {', '.join(map(format_shape, shapes))} do not settle {', '.join(needed)} of "
            f"{target.name}; give them with -D, or in columns of those names"
        )
    return matches[0] if needed else {}


def _declared_shapes(target: Target, arguments: Mapping[str, Any]) -> list[list[int | None]]:
    """None stands for a symbolic size. There are no shapes if the factory refuses these arguments."""
    factory = target.factory.factory if isinstance(target.factory, JitFunction) else target.factory
    try:
        made = factory(**arguments)
    except (AssertionError, ArithmeticError, TypeError, ValueError):
        return []
    function = made.prim_func if isinstance(made, JITKernel) else made
    params = function.kernel.params if isinstance(function, PrimFunc) else ()
    shapes = (param.shape for param in params if isinstance(param, Buffer))
    return [[int(extent.value) if isinstance(extent, Const) else None for extent in shape] for shape in shapes]


def _agree(declared: Sequence[Sequence[int | None]], shapes: Shapes) -> bool:
    return len(declared) >= len(shapes) and all(
        len(own) == len(shape) and all(extent in (None, size) for extent, size in zip(own, shape, strict=True))
        for own, shape in zip(declared, shapes, strict=False)
    )


def _symbols(kernel: JITKernel, shapes: Shapes) -> dict[str, int]:
    pairs = zip(kernel.signature.inputs.values(), shapes, strict=False)
    return {
        extent: size
        for tensor, shape in pairs
        for extent, size in zip(tensor.shape, shape, strict=False)
        if isinstance(extent, str)
    }


def _require_match(kernel: JITKernel, shapes: Shapes, dtypes: Sequence[DType | None], sizes: Mapping[str, Any]) -> None:
    """A fit to the time of some other shape would be wrong, and nothing would show it."""
    inputs = list(kernel.signature.inputs.values())
    for tensor, shape in zip(inputs, shapes, strict=False):
        if (own := kernel.signature.shape_of(tensor, sizes)) != shape:
            raise ArgumentError(
                f"{tensor.name} of {kernel.name} has the shape {format_shape(own)}, but {format_shape(shape)} was "
                "measured; set the kernel's sizes with -D"
            )
    for tensor, dtype in zip(inputs, dtypes, strict=False):
        if dtype not in (None, tensor.dtype):
            raise ArgumentError(f"{tensor.name} of {kernel.name} is {tensor.dtype}, but {dtype} was measured")
