"""An ONNX file as a checked model with all its data in memory, and the tensors that it takes and gives."""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.listing import Listing, Role, Tensor
from tilelang.graph.nodes import ModelError
from tilelang.runtime.signature import Signature

try:
    import onnx
    import onnx.inliner
    from google.protobuf.message import DecodeError, EncodeError  # type: ignore[import-untyped]
except ImportError:
    raise ModelError("models need the onnx package, which the `onnx` extra installs: pip install onnx") from None

_DTYPES = {dtype.numpy: dtype for dtype in DType if dtype.bits >= 8} | {np.dtype(np.float64): DType.F32}


def read_model(source: Any) -> onnx.ModelProto:
    """From a path, or a copy of a `ModelProto`. The model's own functions are inlined."""
    model = onnx.ModelProto()
    if not isinstance(source, str | os.PathLike | onnx.ModelProto):
        raise ModelError(f"a model is the path of an ONNX file or an onnx.ModelProto, not a {type(source).__name__}")
    path = None if isinstance(source, onnx.ModelProto) else Path(source).expanduser()
    name = path or "the model"
    if path is None:
        model.CopyFrom(source)
    else:
        try:
            model.ParseFromString(path.read_bytes())
        except DecodeError:
            raise ModelError(f"{path} is truncated or damaged, or is not an ONNX model") from None
    if not model.graph.output:
        raise ModelError(f"{name} holds no graph with an output: it is empty, truncated, or not an ONNX model")
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            _load_external(tensor, path)
    try:
        onnx.checker.check_model(model)
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
        raise ModelError(f"{name} is malformed: {' '.join(str(error).split())[:400]}") from None
    except EncodeError:
        raise ModelError(f"{name} is larger than the 2 GB that can be checked") from None


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Every one, however deep in attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for description, value in message.ListFields():
        if description.message_type is not None:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(item)


def _load_external(tensor: onnx.TensorProto, model_path: Path | None) -> None:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = str(entries.get("location", ""))
    what = f"the external data of {tensor.name!r}, {location!r},"
    if model_path is None:
        raise ModelError(f"{what} is not loaded; give the path of the model's file")
    if not location or "\0" in location:
        raise ModelError(f"{model_path}: {what} names no file")
    # A model that is itself a link, as in a download cache, may have its data linked to the same place.
    folders, real = (
        (model_path.parent.resolve(), model_path.resolve().parent),
        Path(os.path.realpath(model_path.parent / location)),
    )
    written = PureWindowsPath(location)  # it knows both kinds of separator
    if written.anchor or ".." in written.parts or not any(map(real.is_relative_to, folders)):
        raise ModelError(f"{model_path}: {what} lies outside the model's folder, so it is not read")
    if not real.is_file():
        raise ModelError(f"{model_path}: {what} is missing")
    size = real.stat().st_size
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
    except ValueError:
        raise ModelError(f"{model_path}: {what} has an offset or a length that is not a number") from None
    if min(offset, length) < 0 or offset + length > size:
        raise ModelError(f"{model_path}: {what} is truncated: it has {size:,} bytes, not {length:,} from {offset:,} on")
    with real.open("rb") as stream:
        stream.seek(offset)
        tensor.raw_data = stream.read(length)
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]


def element_type(value: onnx.ValueInfoProto) -> np.dtype:
    try:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
    except KeyError:
        raise ModelError(f"{value.name} is not a tensor of a known type") from None
    if dtype not in _DTYPES:
        raise ModelError(f"{value.name} is a tensor of {dtype}, which is unsupported")
    return dtype


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Older models list their weights among their inputs."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def signature_of(model: onnx.ModelProto, name: str) -> Signature:
    """It checks a call's arguments as a kernel's does. A dimension with no name is called INPUT_AXIS."""
    inputs = []
    for value in fed_inputs(model):
        dimensions = enumerate(value.type.tensor_type.shape.dim)
        shape = tuple(
            d.dim_value if d.dim_value > 0 else d.dim_param or f"{value.name}_{axis}" for axis, d in dimensions
        )
        inputs.append(Tensor(value.name, Role.INPUT, _DTYPES[element_type(value)], shape))
    symbols = dict.fromkeys(extent for tensor in inputs for extent in tensor.shape if isinstance(extent, str))
    taken = {tensor.name for tensor in inputs}
    outputs = [
        Tensor(v.name, Role.OUTPUT, _DTYPES[element_type(v)], ()) for v in model.graph.output if v.name not in taken
    ]
    return Signature(Listing(name, "", (*inputs, *outputs), tuple(symbols), (), (), ()), None)
