"""Tensors on disk: .npy, .npz, .safetensors and raw .bin. Nothing is ever unpickled."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from isa_spec.dtypes import DType, dtype_named
from isa_spec.errors import unknown
from tilelang.errors import ArgumentError
from tilelang.runtime.limits import host_memory_bytes

ARCHIVES = (".npz", ".safetensors")
_SUFFIXES = (".npy", *ARCHIVES, ".bin")
_NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK"
_DAMAGE = (ValueError, EOFError, OverflowError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)
_NOT_IN_NPY = (DType.BF16, DType.E4M3, DType.E5M2)
"""The format cannot name these, so they are stored as opaque items of their width."""


def suffix_of(path: Path) -> str:
    if path.suffix.lower() not in _SUFFIXES:
        raise ArgumentError(f"{path}: a tensor file's name must end in one of {', '.join(_SUFFIXES)}")
    return path.suffix.lower()


def read_tensor(path: Path, name: str, dtype: DType) -> np.ndarray:
    """The tensor `name` from a file: its only one, or the one of that name. A raw file gives a flat array."""
    if suffix_of(path) == ".bin":
        return _read_raw(path, name, dtype)
    arrays = read_all(path)
    if name not in arrays and len(arrays) != 1:
        raise ArgumentError(f"{path}: {unknown('tensor', name, arrays)}")
    return as_declared(arrays[name] if name in arrays else next(iter(arrays.values())), path, name, dtype)


def read_all(path: Path) -> dict[str, np.ndarray]:
    """Every array of a file that describes its own contents, by name."""
    if suffix_of(path) == ".safetensors":
        return _read_safetensors(path)
    with path.open("rb") as stream:
        start = stream.read(len(_NPY_MAGIC))
        if not start.startswith((_NPY_MAGIC, _ZIP_MAGIC)):
            raise ArgumentError(f"{path} is {'not a NumPy file' if start else 'empty'}; raw bytes go in a .bin file")
        stream.seek(0)
        try:
            if start == _NPY_MAGIC:
                return {"": _read_npy(stream)}
            with zipfile.ZipFile(stream) as archive:
                members = (entry for entry in archive.namelist() if entry.endswith(".npy"))
                return {entry.removesuffix(".npy"): _read_npy(archive.open(entry)) for entry in members}
        except (*_DAMAGE, OSError, SyntaxError, TypeError) as error:
            raise ArgumentError(f"{path} cannot be read: {error}") from None


def _read_npy(stream: IO[bytes]) -> np.ndarray:
    """The header is checked first, since NumPy would allocate whatever it claims."""
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    if math.prod(shape) * dtype.itemsize > host_memory_bytes():
        raise ValueError(f"its shape, {shape}, is too big for this machine's memory")
    stream.seek(0)
    array = np.lib.format.read_array(stream, allow_pickle=False)
    if stream.read(1):
        raise ValueError("it has more bytes than its header accounts for")
    return array


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    import safetensors

    try:
        entries = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise ArgumentError(f"{path} cannot be read: {error}") from None
    return {name: _safetensors_array(entry) for name, entry in entries}


def _safetensors_array(entry: Mapping[str, Any]) -> np.ndarray:
    try:
        dtype = dtype_named(entry["dtype"].lower().removeprefix("f8_")).numpy
    except ValueError:  # no kernel takes this type, which matters only if the tensor is asked for
        return np.empty(0, [(entry["dtype"], "V1")])
    return np.frombuffer(entry["data"], dtype).reshape(entry["shape"])


def _read_raw(path: Path, name: str, dtype: DType) -> np.ndarray:
    data = path.read_bytes()
    if data.startswith(_NPY_MAGIC):
        raise ArgumentError(f"{path} is a NumPy file, not raw bytes; rename it to end in .npy")
    if len(data) % dtype.size:
        raise ArgumentError(f"{path} has {len(data):,} bytes, but each element of {name} takes {dtype.size}")
    return np.frombuffer(data, f"<u{dtype.size}").astype(dtype.raw.numpy).view(dtype.numpy)


def as_declared(array: np.ndarray, path: Path, name: str, dtype: DType) -> np.ndarray:
    """A writable copy in row-major order and this machine's byte order. The dtype is never converted."""
    if dtype in _NOT_IN_NPY and array.dtype == np.dtype(f"V{dtype.size}"):
        array = array.view(dtype.numpy)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if native != dtype.numpy:
        held = ", ".join(native.names) if native.names else native
        raise ArgumentError(f"{name} must have dtype {dtype.long_name}, but {path} holds {held}")
    return np.array(array, native, order="C")


def encode(path: Path, arrays: Mapping[str, np.ndarray]) -> bytes:
    """The contents of the file `path`. Only an archive takes more than one array."""
    suffix, stream = suffix_of(path), io.BytesIO()
    if suffix == ".safetensors":
        import safetensors.numpy

        return safetensors.numpy.save(dict(arrays))
    if suffix == ".npz":
        with zipfile.ZipFile(stream, "w") as archive:  # np.savez would take a tensor called `file` for its own
            for name, array in arrays.items():
                archive.writestr(zipfile.ZipInfo(f"{name}.npy"), encode(Path("member.npy"), {name: array}))
        return stream.getvalue()
    (array,) = arrays.values()
    if suffix == ".bin":
        return array.view(f"u{array.itemsize}").astype(f"<u{array.itemsize}").tobytes()
    is_foreign = array.dtype.type.__module__ != "numpy"
    np.save(stream, array.view(f"V{array.itemsize}") if is_foreign else array, allow_pickle=False)
    return stream.getvalue()
