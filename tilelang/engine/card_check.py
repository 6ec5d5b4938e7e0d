"""The `main` of an emitted file, and the run here that gives it its expected values.

The file cannot import a reference, so it carries some elements of what the kernel computed, from inputs that a
formula makes alike in NumPy and in torch.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from typing import Any

import numpy as np

from backend_sim import KernelFault, Severity
from compiler.bound import bound_of
from compiler.errors import CompileError
from compiler.portable.omissions import unsayable
from compiler.portable.program import Program
from isa_spec.dtypes import DType
from isa_spec.listing import Role
from tilelang.runtime.judge import bind_copies
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.signature import Binding
from tilelang.runtime.stores import stores_by_tensor
from tilelang.runtime.tensors import storage_dtype, storage_shape, to_numpy
from tilelang.utils.compare import find_mismatch

_USUAL_SIZE = 100
_MOST_BYTES, _MOST_OPERATIONS = 1 << 30, 1 << 39
_SAMPLES = 12
_LONGEST_LITERAL = 1 << 14
_TOLERANCE = 2e-2
_MAIN = '''\
def pattern(shape, dtype, seed, low, high):
    """Values from low to high that are the same on every machine."""
    index = torch.arange(torch.Size(shape).numel(), dtype=torch.int64)
    mixed = (index * 48271 + seed * 7919) % 2147483647
    mixed = mixed * mixed % 2147483647 % 256
    if dtype.is_floating_point:
        return (low + (high - low) * mixed.float() / 256).to(dtype).reshape(shape)
    return (low + mixed % (high - low)).to(dtype).reshape(shape)


def check(name, tensor, places, expected, size):
    """Compares some elements, and the mean magnitude of all, with what the simulator computed."""
    values = tensor.cpu().flatten().float()
    close = dict(rtol={tolerance}, atol={tolerance} * size, equal_nan=True)
    torch.testing.assert_close(values[places], torch.tensor(expected), **close)
    torch.testing.assert_close(values.nan_to_num(0, 0, 0).abs().mean().item(), size, rtol={tolerance}, atol=1e-30)
    print(f"{{name}} matches")


if __name__ == "__main__":
    import torch

'''


@dataclass(frozen=True)
class Trial:
    main: str
    verdict: str
    arguments: Mapping[str, Any]
    """What the kernel's time depends on."""


def pattern(shape: tuple[int, ...], dtype: np.dtype, seed: int, low: int, high: int) -> np.ndarray:
    mixed = (np.arange(math.prod(shape)) * 48271 + seed * 7919) % 2147483647
    mixed = mixed * mixed % 2147483647 % 256
    if dtype.kind in "biu":
        return (low + mixed % (high - low)).astype(dtype).reshape(shape)
    return (low + (high - low) * mixed.astype(np.float32) / 256).astype(dtype).reshape(shape)


def trial_of(kernel: JITKernel, written: JITKernel, program: Program, sizes: Mapping[str, Any]) -> Trial:
    """Runs both kernels. It raises if the written one differs, has a hazard, or meets a fault of the card's."""
    signature, given = kernel.signature, Binding()
    signature.bind_sizes(sizes, given)
    known, scales = given.scalars, {name: 1.0 for name, each in signature.scalars.items() if each.dtype.is_float}
    scalars: dict[str, Any] = dict.fromkeys(kernel.listing.symbols, _USUAL_SIZE)
    scalars |= dict.fromkeys(signature.scalars, 2) | scales | known
    given = signature.bind({**sizes, **scalars}, Binding())  # with any tables that an operator supplies
    steering = kernel.simulator.steering_tensors
    inputs = {name: tensor for name, tensor in signature.tensors.items() if tensor.role is Role.INPUT}
    shapes = {name: storage_shape(each.dtype, signature.shape_of(each, scalars)) for name, each in inputs.items()}
    recipes = {
        name: (shapes[name], storage_dtype(tensor.dtype), seed, *_range_of(tensor.dtype, name in steering))
        for seed, (name, tensor) in enumerate(inputs.items(), 1)
        if name not in given.memories or (name not in steering and given.memories[name].size > _LONGEST_LITERAL)
    }
    literal = {name: memory for name, memory in given.memories.items() if name not in recipes}
    lines = list(_call(written, program, recipes, literal, scalars))
    timing = {**scales, **known, **literal}

    def made(name: str) -> np.ndarray:
        shape, dtype, *rest = recipes[name]
        return pattern(shape, dtype.numpy, *rest)

    assert kernel.source is not None
    size = sum(signature.bytes_of(tensor, scalars) for tensor in signature.tensors.values())
    if (
        size > _MOST_BYTES
        or bound_of(kernel.source.kernel, kernel.platform, scalars).cube_operations > _MOST_OPERATIONS
    ):
        return _unchecked(lines, timing, "it is too large to run here")
    arguments = {**scalars, **literal, **{name: made(name) for name in recipes}}
    plain = JITKernel(kernel.listing, kernel.platform, kernel.checks)
    try:
        expected, findings = _results(plain, arguments)
    except KernelFault as fault:
        return _unchecked(lines, timing, f"it stops on made-up inputs ({fault.findings[0].kind}); give real ones")
    renamed = {program.parameters[name]: value for name, value in arguments.items()}
    actual, own_findings = _results(written, renamed)
    actual = renamed | actual  # stores that can move nothing are not written out
    hazards = {finding.kind for finding in findings if finding.severity == Severity.HAZARD}
    for finding in own_findings:
        if finding.kind == "portability":
            raise unsayable(f"this kernel, where {finding.message},", kernel.source.kernel.loc)
        if finding.severity == Severity.HAZARD and not hazards:
            raise CompileError(f"written as TileLang-Ascend, this kernel has a hazard: {finding}")
    if hazards:
        return _unchecked(lines, timing, f"the kernel itself has a hazard ({min(hazards)})")
    for name, values in expected.items():
        magnitude = _mean_magnitude(values)
        if mismatch := find_mismatch(actual[program.parameters[name]], values, _TOLERANCE, _TOLERANCE * magnitude):
            raise CompileError(f"written as TileLang-Ascend, this kernel gives another {name}: {mismatch}")
        lines += _check(program.parameters[name], values, magnitude)
    return Trial(_main(lines), "On the simulator it gives the kernel's values, with no hazard.", timing)


def _unchecked(lines: list[str], timing: Mapping[str, Any], why: str) -> Trial:
    ending = ["torch.npu.synchronize()", 'print("it ran; its values are not checked")']
    return Trial(_main([*lines, *ending]), f"Its values are not checked, since {why}.", timing)


def _main(lines: list[str]) -> str:
    return _MAIN.format(tolerance=_TOLERANCE) + "".join(f"    {line}\n" for line in lines)


def _range_of(dtype: DType, steers: bool) -> tuple[int, int]:
    if dtype.is_float:
        return -1, 1
    return (0, 2) if steers or dtype is DType.BOOL else (0, 8) if dtype.is_unsigned else (-4, 4)


def _results(kernel: JITKernel, arguments: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], tuple[Any, ...]]:
    """What it returns, and the inputs that it stores to."""
    kernel = kernel.with_options(checks="warn")
    binding = bind_copies(kernel, arguments)
    with redirect_stdout(StringIO()):
        findings = kernel.launch(binding).findings
    stored = (name for name in stores_by_tensor(kernel.listing, kernel.platform) if name in arguments)
    # A pipeline may keep the versions of a workspace elsewhere.
    names = [*kernel.listing.returns, *(name for name in stored if "workspace" not in name)]
    return {name: to_numpy(binding.memories[name]) for name in names}, findings


def _mean_magnitude(values: np.ndarray) -> float:
    return (
        float(np.abs(np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)).mean(dtype=float))
        if values.size
        else 0
    )


def _torch_type(dtype: DType) -> str:
    return f"torch.{dtype.numpy.name}"


def _call(
    written: JITKernel,
    program: Program,
    recipes: Mapping[str, tuple[Any, ...]],
    literal: Mapping[str, np.ndarray],
    scalars: Mapping[str, Any],
) -> Iterator[str]:
    names = program.parameters
    for name, (shape, dtype, seed, low, high) in recipes.items():
        yield f"{names[name]} = pattern({shape}, {_torch_type(dtype)}, {seed}, {low}, {high}).npu()"
    for name, values in literal.items():
        items = _numbers(values.reshape(-1).tolist())
        yield f"{names[name]} = torch.tensor({items}, dtype=torch.{values.dtype.name}).reshape({values.shape}).npu()"
    numbers = {names[name]: repr(value) for name, value in scalars.items()}
    call = f"{program.name}()({', '.join(numbers.get(name, name) for name in written.signature.arguments)})"
    yield f"{', '.join(written.listing.returns)} = {call}" if written.listing.returns else call


def _numbers(values: list[Any], form: str = "") -> str:
    return f"[{', '.join(format(v, form) if math.isfinite(v) else f'float({str(v)!r})' for v in values)}]"


def _check(name: str, values: np.ndarray, magnitude: float) -> Iterator[str]:
    if values.size:
        places = sorted({0, values.size - 1, *(n * 2654435761 % values.size for n in range(_SAMPLES - 2))})
        yield f'check("{name}", {name}, {places},'
        yield f"      {_numbers(values.reshape(-1)[places].astype(np.float32).tolist(), '#.4g')}, {magnitude:#.4g})"
