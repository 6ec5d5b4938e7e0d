"""Matches a call's arguments to a listing's parameters, and works out the sizes that follow from them."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from backend_sim import Finding, FindingKind
from isa_spec.dtypes import DType
from isa_spec.errors import unknown
from isa_spec.listing import Extent, Listing, Location, Role, Scalar, Size, Tensor, evaluate
from isa_spec.printer import format_extent
from tilelang.errors import ArgumentError
from tilelang.runtime import tensors, views
from tilelang.runtime.tensors import format_shape


@dataclass
class Binding:
    """One call, as the simulator takes it."""

    memories: dict[str, np.ndarray] = field(default_factory=dict)
    scalars: dict[str, Any] = field(default_factory=dict)
    """Scalar parameters and symbolic sizes."""
    notes: list[Finding] = field(default_factory=list)


class Signature:
    def __init__(self, listing: Listing, location: Location | None) -> None:
        self.listing, self._location = listing, location
        self.tensors = {param.name: param for param in listing.params if isinstance(param, Tensor)}
        self.scalars = {param.name: param for param in listing.params if isinstance(param, Scalar)}
        self.allocated = [tensor for tensor in self.tensors.values() if tensor.role is not Role.INPUT]
        self.inputs = {name: tensor for name, tensor in self.tensors.items() if tensor.role is Role.INPUT}
        self.arguments = [
            param.name for param in listing.params if isinstance(param, Scalar) or param.role is Role.INPUT
        ]
        """What a caller supplies, in order."""
        self._fixed_shapes = {
            name: self._evaluate_shape(tensor, {}) for name, tensor in self.tensors.items() if not size_names(tensor)
        }

    def __str__(self) -> str:
        params = {param.name: param for param in self.listing.params}
        arguments = ", ".join(f"{name}: {describe(params[name])}" for name in self.arguments)
        results = ", ".join(f"{name}: {describe(params[name])}" for name in self.listing.returns)
        return f"{self.listing.name}({arguments}) -> ({results})"

    def by_name(self, args: Sequence[Any], keywords: Mapping[str, Any], notes: list[Finding]) -> dict[str, Any]:
        """The arguments of a call under their parameters' names. A keyword may also give a symbolic size."""
        given = dict(zip(self.arguments, args, strict=False))
        if repeated := given.keys() & keywords.keys():
            raise ArgumentError(f"{self.listing.name} got two values for {min(repeated)}")
        given.update(keywords)
        if len(args) > len(self.arguments):
            if self.listing.check_shapes:
                raise ArgumentError(self._wrong_count(len(args)))
            notes.append(self._note(f"{self._wrong_count(len(args))}; the rest are ignored"))
        elif len(args) < len(self.arguments) and (missing := [name for name in self.arguments if name not in given]):
            self._refuse_unknown(keywords)
            raise ArgumentError(f"{self._wrong_count(len(given))}; missing: {', '.join(missing)}")
        return given

    def _wrong_count(self, count: int) -> str:
        return f"{self} takes {len(self.arguments)} argument{'s' * (len(self.arguments) != 1)}, and got {count}"

    def _refuse_unknown(self, given: Mapping[str, Any]) -> None:
        for name in given:
            if name in self.tensors and name not in self.inputs:
                raise ArgumentError(f"{name} is allocated by each call, as {self.tensors[name].role}; leave it out")
            if name not in self.arguments and name not in self.listing.symbols:
                raise ArgumentError(unknown("argument or size", name, [*self.arguments, *self.listing.symbols]))

    def bind(self, given: Mapping[str, Any], binding: Binding) -> Binding:
        """Check what is given, and bind every symbolic size. Tensors may be absent; scalars may not."""
        self.bind_sizes(given, binding)
        self.require_sizes(binding)
        for name, memory in binding.memories.items():
            tensor = self.tensors[name]
            declared = self.shape_of(tensor, binding.scalars)
            if tensor.view_shape:
                views.require_layout(tensor, given[name], binding.scalars)
            elif memory.shape != tensors.storage_shape(tensor.dtype, declared):
                self._bind_misshapen(tensor, declared, given[name], binding)
        return binding

    def bind_sizes(self, given: Mapping[str, Any], binding: Binding) -> None:
        """The part of `bind` that leaves sizes open if nothing given fixes them."""
        for name, value in given.items():
            if (tensor := self.inputs.get(name)) and tensor.view_shape:
                binding.memories[name] = views.as_memory(tensor, value)
            elif tensor:
                binding.memories[name] = tensors.as_memory(name, tensor.dtype, value)
            elif scalar := self.scalars.get(name):
                binding.scalars[name] = _scalar_value(name, scalar.dtype, value)
            else:
                self._refuse_unknown({name: value})
                binding.scalars[name] = _scalar_value(name, DType.I64, value)
        if self.listing.symbols:
            present = [(tensor, binding.memories[name]) for name, tensor in self.inputs.items() if name in given]
            for tensor, memory in sorted(present, key=lambda pair: pair[1].ndim != len(pair[0].shape)):
                if tensor.view_shape:
                    views.bind_symbols(tensor, given[tensor.name], binding.scalars)
                else:
                    self._bind_symbols(tensor, tensors.logical_shape(tensor.dtype, memory.shape), binding.scalars)

    def require_sizes(self, binding: Binding) -> None:
        if len(binding.scalars) < len(self.scalars) + len(self.listing.symbols):
            missing = [name for name in (*self.listing.symbols, *self.scalars) if name not in binding.scalars]
            raise ArgumentError(
                f"{self.listing.name} needs a value for {', '.join(missing)}; give it by name, as in {missing[0]}=128"
            )

    def _bind_symbols(self, tensor: Tensor, shape: tuple[int, ...], sizes: dict[str, Any]) -> None:
        if len(shape) != len(tensor.shape):
            if self.listing.check_shapes:
                raise ArgumentError(f"{tensor.name} must be {describe(tensor)}, but has shape {format_shape(shape)}")
            if solved := solve_for_count(tensor, math.prod(shape), sizes):
                sizes.update(solved)
        for extent, size in zip(tensor.shape, shape, strict=False):
            if isinstance(extent, str):
                sizes.setdefault(extent, size)

    def _bind_misshapen(self, tensor: Tensor, declared: tuple[int, ...], value: Any, binding: Binding) -> None:
        name, stored = tensor.name, tensors.storage_shape(tensor.dtype, declared)
        mismatch = f"{name} is declared with shape {format_shape(stored)}"
        if names := size_names(tensor):
            mismatch += f", where {', '.join(f'{size} = {binding.scalars[size]}' for size in names)}"
        mismatch += f", but has shape {format_shape(binding.memories[name].shape)}"
        if self.listing.check_shapes:
            raise ArgumentError(mismatch)
        binding.notes.append(self._note(f"{mismatch}; the declaration governs addressing"))
        if tensors.is_torch(value) and binding.memories[name].size < math.prod(stored):
            binding.memories[name] = tensors.rest_of_storage(value, tensor.dtype, math.prod(stored))

    def _note(self, message: str) -> Finding:
        return Finding.of(FindingKind.SHAPE, message, self._location)

    def shape_of(self, tensor: Tensor, sizes: Mapping[str, int]) -> tuple[int, ...]:
        fixed = self._fixed_shapes.get(tensor.name)
        return self._evaluate_shape(tensor, sizes) if fixed is None else fixed

    @staticmethod
    def _evaluate_shape(tensor: Tensor, sizes: Mapping[str, int]) -> tuple[int, ...]:
        shape = tuple(evaluate(extent, sizes) for extent in tensor.shape)
        if min(shape, default=0) < 0:
            raise ArgumentError(f"{tensor.name}: {describe(tensor)} would have the shape {format_shape(shape)}")
        return shape

    def bytes_of(self, tensor: Tensor, sizes: Mapping[str, int]) -> int:
        return tensor.dtype.bytes_for(math.prod(self.shape_of(tensor, sizes)))


def describe(param: Tensor | Scalar) -> str:
    """A parameter's type, such as `float16[M, 128]`."""
    shape = f"[{', '.join(map(format_extent, param.view_shape or param.shape))}]" if isinstance(param, Tensor) else ""
    return param.dtype.long_name + shape


def size_names(tensor: Tensor) -> list[str]:
    """The symbolic sizes and scalar parameters that a tensor's shape uses."""
    return list(dict.fromkeys(name for extent in tensor.shape for name in _names_in(extent)))


def _names_in(extent: Extent) -> list[str]:
    if isinstance(extent, Size):
        return _names_in(extent.left) + _names_in(extent.right)
    return [extent] if isinstance(extent, str) else []


def solve_for_count(tensor: Tensor, count: int, sizes: Mapping[str, int]) -> dict[str, int] | None:
    """The one open dimension that gives `tensor` this many elements, if there is just one and it comes out whole."""
    open_axes = [extent for extent in tensor.shape if not sizes.keys() >= set(_names_in(extent))]
    if len(open_axes) != 1 or not isinstance(open_axes[0], str):
        return None
    others = math.prod(evaluate(extent, sizes) for extent in tensor.shape if extent != open_axes[0])
    return {open_axes[0]: count // others} if others > 0 and count % others == 0 else None


def _scalar_value(name: str, dtype: DType, value: Any) -> int | float:
    if type(value) not in (int, float):
        if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
            value = value.item()
        if not isinstance(value, numbers.Real):
            raise ArgumentError(f"{name} must be a number ({dtype.long_name}), not {type(value).__name__}")
    if dtype.is_float:
        return float(value)
    low, high = dtype.int_range
    if not low <= value <= high or value != int(value):
        raise ArgumentError(f"{name} must be an integer from {low} to {high} ({dtype.long_name}), not {value}")
    return int(value)
