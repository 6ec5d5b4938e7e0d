"""A model that can be called. It is compiled once for each set of input shapes."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from isa_spec.dtypes import DType
from tilelang.engine.settings import Request
from tilelang.errors import ArgumentError
from tilelang.graph import reading
from tilelang.graph.importing import import_graph, require_known_operators
from tilelang.graph.nodes import Kind, Shape
from tilelang.graph.program import Program, compile_graph
from tilelang.graph.report import Report
from tilelang.graph.translate.call import is_float
from tilelang.ops.factory import element_type
from tilelang.runtime import limits, tensors
from tilelang.runtime.findings import enforce
from tilelang.runtime.options import checked_run_options
from tilelang.runtime.signature import Binding


class Model:
    def __init__(
        self, source: Any, dtype: Any = "float16", run_options: Mapping[str, Any] | None = None, **settings: Any
    ) -> None:
        if fixed := sorted(settings.keys() & {"out_idx", "workspace_idx", "pass_configs"}):
            raise ArgumentError(f"{fixed[0]} is for a kernel, and not for a model")
        Request.from_keywords(settings).resolve()
        self.dtype = element_type("dtype", dtype, (DType.F16, DType.BF16, DType.F32))
        self.settings, self.run_options = settings, checked_run_options(dict(run_options or {}))
        self.proto = reading.read_model(source)
        require_known_operators(self.proto)
        self.name = Path(source).stem if isinstance(source, str | os.PathLike) else "model"
        self.signature = reading.signature_of(self.proto, self.name)
        self.output_dtypes = {value.name: reading.element_type(value) for value in self.proto.graph.output}
        self._programs: dict[tuple[Shape, ...], Program] = {}
        self._warnings_shown: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return f"<Model {str(self.signature).partition(' -> ')[0]} -> {', '.join(self.output_dtypes)}>"

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        """Run the model. One output is returned as it is, and several as a list; torch tensors if an input is."""
        outputs: list[Any] = list(self.profile(*args, **keywords).outputs.values())
        ordered, named = _named(args, keywords)
        if any(map(tensors.is_torch, (*ordered, *named.values()))):
            import torch

            outputs = [
                torch.from_numpy(each if each.dtype.kind in "fiub" else each.astype(np.float32)) for each in outputs
            ]
        return outputs[0] if len(outputs) == 1 else outputs

    def profile(self, /, *args: Any, **keywords: Any) -> Report:
        """Run the model on inputs given in order, by name or as one dict. The report has the outputs too."""
        given = self.signature.by_name(*_named(args, keywords), [])
        report = self.launch({name: self._as_declared(name, value) for name, value in given.items()})
        enforce(report.findings, report.program.kernel.checks, self._warnings_shown)
        return report

    def launch(self, given: Mapping[str, Any]) -> Report:
        """Run it on arrays of the declared dtypes. A fatal fault raises; other findings are left to the caller."""
        bound = self.signature.bind(given, Binding())
        program = self.program(**bound.scalars)
        binding = program.prepare(bound.memories)
        result = program.kernel.launch(binding)
        assert result.timing is not None
        return Report(program, result.timing, result.findings, program.results(binding, self.output_dtypes))

    def program(self, /, **sizes: int) -> Program:
        """The model compiled for these values of its symbolic sizes."""
        sizes = self.signature.bind(sizes, Binding()).scalars
        shapes = {name: self.signature.shape_of(tensor, sizes) for name, tensor in self.signature.inputs.items()}
        for name in (name for name, shape in shapes.items() if 0 in shape):
            raise ArgumentError(f"{name} would have no elements: its shape is {shapes[name]}")
        limits.require_room_on_host(
            {name: self.signature.bytes_of(x, sizes) for name, x in self.signature.inputs.items()}
        )
        key = tuple(shapes.values())
        if key not in self._programs:
            graph = import_graph(self.proto, shapes)
            self._programs[key] = compile_graph(self.name, graph, self.dtype, self.settings, self.run_options)
        return self._programs[key]

    def random_inputs(self, seed: int = 0, /, **sizes: int) -> dict[str, np.ndarray]:
        """Normal floats; for integers that index a table, any of its rows; and otherwise ones, as suits a mask."""
        rng, rows, inputs = np.random.default_rng(seed), dict[str, int](), {}
        for node in (node for node in self.program(**sizes).graph.order if node.kind is Kind.GATHER):
            if (indices := node.inputs[1].root).kind is Kind.INPUT:
                rows[indices.name] = min(rows.get(indices.name, node.inputs[0].shape[1]), node.inputs[0].shape[1])
        for name, tensor in self.signature.inputs.items():
            shape = self.signature.shape_of(tensor, sizes)
            values = (
                rng.standard_normal(shape)
                if tensor.dtype.is_float
                else rng.integers(0, rows[name], shape)
                if name in rows
                else np.ones(shape)
            )
            inputs[name] = np.array(values, tensor.dtype.numpy)
        return inputs

    def _as_declared(self, name: str, value: Any) -> Any:
        """Any float will do for a float input, and any integer for an integer one."""
        if name not in self.signature.inputs:
            return value
        if tensors.is_torch(value):
            value = (value.float() if value.is_floating_point() else value).detach().cpu().numpy()
        array, dtype = np.asarray(value), self.signature.inputs[name].dtype
        if array.dtype.kind in "OSUc" or is_float(array.dtype) != dtype.is_float:
            raise ArgumentError(f"{name} must have dtype {dtype.long_name}, not {array.dtype}")
        declared = np.array(array, dtype.numpy, order="C")
        if not dtype.is_float and not np.array_equal(declared, array):
            raise ArgumentError(f"{name} has values that {dtype.long_name} cannot hold")
        return declared


def _named(args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    is_dict = len(args) == 1 and isinstance(args[0], Mapping)
    return ((), {**args[0], **keywords}) if is_dict else (tuple(args), dict(keywords))
