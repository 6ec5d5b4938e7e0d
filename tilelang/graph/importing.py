"""From an ONNX model and its inputs' shapes to a `Graph`. All that depends only on constants and shapes is folded."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import onnx

from tilelang.graph.nodes import Graph, Kind, ModelError, Node, Shape, constant
from tilelang.graph.reading import element_type, fed_inputs
from tilelang.graph.translate import TRANSLATIONS
from tilelang.graph.translate.call import Call, Unsupported

_ONNX_DOMAINS = ("", "ai.onnx")
_READ_ONLY_SHAPES = ("Shape", "Size")
_NEVER_FOLDED = ("Random", "Multinomial", "Bernoulli", "Loop", "Scan", "Sequence", "SplitToSequence", "Optional")
_OLDEST_OPSET = 7


def label(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), "") or node.op_type)


def _folds(node: onnx.NodeProto) -> bool:
    return node.domain in _ONNX_DOMAINS and not node.op_type.startswith(_NEVER_FOLDED) and node.op_type != "If"


def _refuse(problems: Iterable[tuple[onnx.NodeProto, str]]) -> None:
    lines = [
        f"  {label(n)} ({n.domain + '.' if n.domain else ''}{n.op_type}){why and ': ' + why}" for n, why in problems
    ]
    if lines:
        count = "1 node is" if len(lines) == 1 else f"{len(lines)} nodes are"
        raise ModelError("\n".join([f"{count} unsupported, so nothing was run:", *lines]))


def opset_of(model: onnx.ModelProto) -> int:
    version = max(
        (entry.version for entry in model.opset_import if entry.domain in _ONNX_DOMAINS), default=_OLDEST_OPSET
    )
    if not _OLDEST_OPSET <= version <= onnx.defs.onnx_opset_version():
        known = f"{_OLDEST_OPSET} to {onnx.defs.onnx_opset_version()}"
        raise ModelError(f"the model uses opset {version}, but only {known} are supported")
    return version


def _unknown_operators(model: onnx.ModelProto) -> Iterator[tuple[onnx.NodeProto, str]]:
    known = {"", *(tensor.name for tensor in model.graph.initializer)}
    for node in model.graph.node:
        if _folds(node) and (node.op_type in _READ_ONLY_SHAPES or known.issuperset(node.input)):
            known.update(node.output)
        elif node.domain not in _ONNX_DOMAINS or node.op_type not in (*TRANSLATIONS, "If"):
            yield node, ""
        elif node.op_type in ("If", "CastLike") and known.issuperset(node.input[:1]):
            known.update(node.output)  # it may well give constants


def require_known_operators(model: onnx.ModelProto) -> None:
    """What can be refused before the sizes are known."""
    opset_of(model)
    _refuse(_unknown_operators(model))


class _Importer:
    def __init__(self, opset: int, values: dict[str, Node]) -> None:
        self.opset, self.values = opset, values
        self.problems: list[tuple[onnx.NodeProto, str]] = []

    def add_graph(self, graph: onnx.GraphProto) -> None:
        if graph.sparse_initializer:
            raise ModelError("the model has sparse initializers, which are unsupported")
        for tensor in graph.initializer:
            try:
                self.values[tensor.name] = constant(onnx.numpy_helper.to_array(tensor), tensor.name)
            except (ValueError, TypeError, KeyError) as error:
                raise ModelError(f"the tensor {tensor.name!r} is malformed: {error}") from None
        for node in graph.node:
            if any(name and name not in self.values for name in node.input):
                continue  # it follows one that is unsupported
            try:
                results = self._results(node)
                if missing := [name for name in node.output[len(results) :] if name and self._is_read(name, graph)]:
                    raise Unsupported(f"its output {missing[0]} cannot be made")
                self.values.update(zip(node.output, results, strict=False))
            except Unsupported as problem:
                self.problems.append((node, str(problem)))
            except ModelError:
                raise
            except (
                ValueError,
                TypeError,
                LookupError,
                ArithmeticError,
                AttributeError,
                RuntimeError,
                AssertionError,
                MemoryError,
            ) as error:
                shapes = ", ".join(str(list(self.values[name].shape)) for name in node.input if name)
                where = f"{label(node)} ({node.op_type}, on shapes {shapes or 'none'})"
                raise ModelError(
                    f"the model is malformed at {where}, or these sizes do not suit it: {error}"
                ) from error

    @staticmethod
    def _is_read(name: str, graph: onnx.GraphProto) -> bool:
        return any(name in node.input for node in graph.node) or any(value.name == name for value in graph.output)

    def _results(self, node: onnx.NodeProto) -> list[Node]:
        call = Call(node, label(node), [self.values[name] if name else None for name in node.input], self.opset)
        if node.op_type == "If":
            branch = call["then_branch" if call.value(0).item() else "else_branch"]
            self.add_graph(branch)
            return [self.values[value.name] for value in branch.output if value.name in self.values]
        translation = TRANSLATIONS.get(node.op_type) if node.domain in _ONNX_DOMAINS else None
        is_known = all(each is None or each.is_constant for each in call.inputs)
        if _folds(node) and is_known and node.op_type not in _READ_ONLY_SHAPES:
            return [constant(value, name) for name, value in zip(node.output, call.evaluate(), strict=False)]
        if translation is None:
            raise Unsupported("")
        result = translation(call)
        results = [result] if isinstance(result, Node) else list(result)
        return [each if each.size else constant(np.empty(each.shape, each.dtype)) for each in results]


def import_graph(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> Graph:
    inputs = {v.name: Node(Kind.INPUT, (), shapes[v.name], element_type(v), v.name) for v in fed_inputs(model)}
    importer = _Importer(opset_of(model), inputs)
    with np.errstate(all="ignore"):
        importer.add_graph(model.graph)
    _refuse(importer.problems)
    for value in model.graph.output:
        if value.name not in importer.values or not importer.values[value.name].size:
            raise ModelError(f"nothing gives the output {value.name} any elements")
    return Graph({value.name: importer.values[value.name] for value in model.graph.output})
