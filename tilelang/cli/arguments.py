"""A call's arguments from -i and -D, and its results to the files of -o."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from isa_spec.errors import unknown
from isa_spec.listing import Tensor
from tilelang.cli import options, tensor_files, writing
from tilelang.errors import ArgumentError
from tilelang.runtime import views
from tilelang.runtime.signature import Binding, Signature, describe, size_names, solve_for_count
from tilelang.runtime.tensors import format_shape, storage_dtype, storage_shape


def read_arguments(
    signature: Signature,
    specs: Iterable[str] | None,
    sizes: Mapping[str, Any],
    defaults: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """What the command line gives: `sizes`, and the tensors of -i. With `defaults`, they must fix every size."""
    specs = list(specs or ())
    archives = [spec for spec in specs if "=" not in spec or os.path.isfile(spec)]
    files = options.pairs("-i", (spec for spec in specs if spec not in archives), "NAME=FILE")
    given: dict[str, Any] = {}
    for archive in archives:
        given |= _read_archive(signature, Path(archive).expanduser())
    given |= sizes
    raw = {}
    for name, file in files.items():
        if name not in signature.inputs:
            raise ArgumentError(f"-i: {_not_an_input(signature, name)}")
        path, tensor = Path(file).expanduser(), signature.inputs[name]
        array = tensor_files.read_tensor(path, name, storage_dtype(tensor.dtype))
        if tensor_files.suffix_of(path) == ".bin":
            raw[name] = (path, array)
        else:
            given[name] = array
    for name, (path, array) in raw.items():
        given[name] = _shaped(signature, signature.inputs[name], path, array, _known_sizes(signature, given))
    known = _known_sizes(signature, given)
    fallen_back = {name: size for name, size in (defaults or {}).items() if name not in known}
    given, known = given | fallen_back, known | fallen_back
    if missing := [name for name in (*signature.listing.symbols, *signature.scalars) if name not in known]:
        raise ArgumentError(f"{signature} needs {' '.join(f'-D {name}=...' for name in missing)}")
    for name, file in files.items():
        if not signature.inputs[name].view_shape:
            _require_size(signature, signature.inputs[name], file, given[name].shape, known)
    for name, tensor in signature.inputs.items():
        if name in given and tensor.view_shape and given[name].shape == (layout := views.declared(tensor, known))[0]:
            given[name] = views.copy_of(given[name], layout)  # a file holds no gaps
    return given


def _require_size(
    signature: Signature, tensor: Tensor, file: str, shape: tuple[int, ...], sizes: Mapping[str, Any]
) -> None:
    """An `is_npu` kernel would take a tensor of any size, but here the wrong file is the likelier cause."""
    declared = storage_shape(tensor.dtype, signature.shape_of(tensor, sizes))
    if math.prod(shape) != math.prod(declared):
        raise ArgumentError(
            f"{tensor.name} must have shape {format_shape(declared)}, but {file} has {format_shape(shape)}"
        )


def _known_sizes(signature: Signature, given: Mapping[str, Any]) -> dict[str, Any]:
    binding = Binding()
    signature.bind_sizes(given, binding)
    return binding.scalars


def _not_an_input(signature: Signature, name: str) -> str:
    if name in signature.scalars or name in signature.listing.symbols:
        return f"{name} is a number; give it with -D {name}=..."
    if name in signature.tensors:
        return f"{name} is allocated by the call, as {signature.tensors[name].role}; -o writes it to a file"
    return unknown("input", name, signature.inputs)


def _read_archive(signature: Signature, path: Path) -> dict[str, Any]:
    if path.suffix.lower() not in tensor_files.ARCHIVES:
        example = next(iter(signature.inputs), "NAME")
        raise ArgumentError(f"-i takes NAME=FILE, as in -i {example}={path}, or an archive: .npz or .safetensors")
    given: dict[str, Any] = {}
    for name, array in tensor_files.read_all(path).items():
        if name in signature.inputs:
            given[name] = tensor_files.as_declared(array, path, name, storage_dtype(signature.inputs[name].dtype))
        elif name in signature.scalars or name in signature.listing.symbols:
            given[name] = array
        else:
            raise ArgumentError(f"{path}: {_not_an_input(signature, name)}")
    return given


def _shaped(signature: Signature, tensor: Tensor, path: Path, flat: np.ndarray, sizes: dict[str, Any]) -> np.ndarray:
    """Raw bytes have no shape, so they take the declared one. Their number may fix one symbolic size."""
    if open_sizes := [name for name in size_names(tensor) if name not in sizes]:
        solved = solve_for_count(tensor, flat.nbytes * 8 // tensor.dtype.bits, sizes)
        if not solved:
            raise ArgumentError(
                f"the {flat.nbytes:,} bytes of {path} do not settle the shape of {tensor.name}: {describe(tensor)}; "
                f"give {' '.join(f'-D {name}=...' for name in open_sizes)}"
            )
        sizes = sizes | solved
    shape = storage_shape(tensor.dtype, signature.shape_of(tensor, sizes))
    if math.prod(shape) != flat.size:
        needed = f"{tensor.name}: {describe(tensor)} takes {signature.bytes_of(tensor, sizes):,} bytes"
        raise ArgumentError(f"{needed}, but {path} has {flat.nbytes:,}")
    return flat.reshape(shape)


def plan_outputs(signature: Signature, specs: Iterable[str] | None) -> dict[Path, list[str]]:
    """The tensors that each file of -o is to hold, checked before anything runs."""
    plan: dict[Path, list[str]] = {}
    spellings: dict[Path, Path] = {}
    for name, file in options.pairs("-o", specs, "NAME=FILE").items():
        if name not in signature.tensors:
            raise ArgumentError(f"-o: {unknown('tensor', name, signature.tensors)}")
        path = Path(file).expanduser()
        path = spellings.setdefault(path.resolve(), path)
        writing.require_writable(path)
        plan.setdefault(path, []).append(name)
        if tensor_files.suffix_of(path) not in tensor_files.ARCHIVES and len(plan[path]) > 1:
            raise ArgumentError(f"{path} can hold one tensor, not {' and '.join(plan[path])}; use .npz or .safetensors")
    return plan


def encoded_outputs(plan: Mapping[Path, list[str]], memories: Mapping[str, np.ndarray]) -> dict[Path, bytes]:
    return {path: tensor_files.encode(path, {name: memories[name] for name in names}) for path, names in plan.items()}
