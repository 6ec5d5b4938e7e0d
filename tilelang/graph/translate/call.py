"""One ONNX node as its translation sees it, and the ways to make nodes on its behalf."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx

from tilelang.graph.nodes import Kind, Node, Shape, constant, viewed

Translation = Callable[["Call"], Node | Sequence[Node]]
TRANSLATIONS: dict[str, Translation] = {}
_T = TypeVar("_T", bound=Translation)


class Unsupported(Exception):
    """A valid use of an operator that has no translation. The text says which."""


def translates(*operators: str) -> Callable[[_T], _T]:
    def register(translation: _T) -> _T:
        TRANSLATIONS.update(dict.fromkeys(operators, translation))
        return translation

    return register


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu"


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind not in "iub"


class Call:
    def __init__(self, proto: onnx.NodeProto, name: str, inputs: Sequence[Node | None], opset: int) -> None:
        self.proto, self.name, self.op, self.inputs, self.opset = proto, name, proto.op_type, inputs, opset
        values = ((each.name, onnx.helper.get_attribute_value(each)) for each in proto.attribute)
        self._attributes = {name: value.decode() if isinstance(value, bytes) else value for name, value in values}

    def __getitem__(self, attribute: str) -> Any:
        return self._attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self._attributes.get(attribute, default)

    @property
    def x(self) -> Node:
        return self.input(0)

    @property
    def given(self) -> list[Node]:
        return [each for each in self.inputs if each is not None]

    def optional(self, position: int) -> Node | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int) -> Node:
        if (node := self.optional(position)) is None:
            raise ValueError(f"its input {position} is missing")
        return node

    def value(self, position: int) -> np.ndarray:
        if not self.input(position).is_constant:
            raise Unsupported(f"its input {self.proto.input[position]} must follow from constants and shapes alone")
        return self.input(position)["value"]

    def setting(self, attribute: str, position: int, default: Any = None) -> Any:
        """What is an attribute in older opsets, and a constant input in newer ones."""
        return self.get(attribute, default) if self.optional(position) is None else self.value(position).tolist()

    def axis(self, axis: int, rank: int | None = None) -> int:
        rank = len(self.x.shape) if rank is None else rank
        if not -rank <= axis < rank:
            raise ValueError(f"there is no axis {axis} among {rank}")
        return axis % rank

    def evaluate(self, first: np.ndarray | None = None) -> list[np.ndarray]:
        """The operator's results by onnx's own definition. `first` stands in for an input that is not a constant."""
        if self.op == "Constant" and "value" in self._attributes:  # most nodes of many models, so worth a short cut
            return [onnx.numpy_helper.to_array(self["value"])]
        from onnx.reference import ReferenceEvaluator  # slow to import

        names = [(place, name) for place, name in enumerate(self.proto.input) if name]
        feeds = {name: first if first is not None and place == 0 else self.value(place) for place, name in names}
        inputs = [
            onnx.helper.make_tensor_value_info(n, onnx.helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for n, v in feeds.items()
        ]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in self.proto.output if name]
        graph = onnx.helper.make_graph([self.proto], "node", inputs, outputs)
        try:
            return [np.asarray(each) for each in ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, feeds)]
        except NotImplementedError:
            raise Unsupported("onnx cannot fold it") from None

    def node(
        self, kind: Kind, inputs: Sequence[Node], shape: Sequence[int], dtype: Any = None, **attributes: Any
    ) -> Node:
        dtype = inputs[0].dtype if dtype is None else np.dtype(dtype)
        return Node(kind, tuple(inputs), tuple(map(int, shape)), dtype, self.name, (self.op,), attributes)

    def map(self, what: str, function: Callable[..., Any], *operands: Any, dtype: Any = None) -> Node:
        """An operand may be a number or an array. The result has the first one's dtype unless another is given."""
        inputs = [each if isinstance(each, Node) else constant(each, self.name) for each in operands]
        for each in inputs:
            if each.is_constant and is_integer(each.dtype) and (each["value"] != each["value"].astype(np.int32)).any():
                raise Unsupported("it has an integer constant beyond 32 bits")
        shape = np.broadcast_shapes(*(each.shape for each in inputs))
        result = self.node(Kind.MAP, inputs, shape, dtype, function=function, what=what)
        if is_integer(result.dtype) and result.dtype not in (np.int32, np.int64) and what != "copy":
            raise Unsupported(f"it computes in {result.dtype}, and the only integers for that are int32 and int64")
        return result

    def add(self, a: Node, b: Any) -> Node:
        return self.map("add", lambda a, b: a + b, a, b)

    def sub(self, a: Node, b: Any) -> Node:
        return self.map("sub", lambda a, b: a - b, a, b)

    def mul(self, a: Node, b: Any) -> Node:
        return self.map("square", lambda a: a * a, a) if a is b else self.map("mul", lambda a, b: a * b, a, b)

    def div(self, a: Node, b: Any) -> Node:
        return self.map("div", lambda a, b: a / b, a, b)

    def expanded(self, x: Node, shape: Shape) -> Node:
        shape = np.broadcast_shapes(x.shape, shape)
        if x.is_constant:
            return constant(np.broadcast_to(x["value"], shape), x.name)
        if int(np.prod(shape)) == x.size:
            return viewed(x, shape)
        return self.node(Kind.MAP, [x], shape, function=lambda x: x, what="copy")

    def reduce(self, how: str, x: Node, axes: Sequence[int]) -> Node:
        """The axes stay, with extent 1."""
        left = sorted({axis for axis in axes if x.shape[axis] > 1})
        while left:
            last = first = left.pop()
            while left and all(extent == 1 for extent in x.shape[left[-1] + 1 : first]):
                first = left.pop()
            shape = [1 if first <= axis <= last else extent for axis, extent in enumerate(x.shape)]
            x = self.node(Kind.REDUCE, [x], shape, how=how, axes=range(first, last + 1))
        return x

    def transposed(self, x: Node, order: Sequence[int]) -> Node:
        if sorted(order) != list(range(len(x.shape))):
            raise ValueError(f"{list(order)} is not an order of {len(x.shape)} axes")
        if x.is_constant:
            return constant(x["value"].transpose(order), x.name)
        if x.kind is Kind.TRANSPOSE:
            return self.transposed(x.inputs[0], [x["order"][axis] for axis in order])
        shape, moved = [x.shape[axis] for axis in order], [axis for axis in order if x.shape[axis] > 1]
        return viewed(x, shape) if moved == sorted(moved) else self.node(Kind.TRANSPOSE, [x], shape, order=tuple(order))

    def sliced(self, x: Node, ranges: dict[int, range]) -> Node:
        """`ranges` has the indices to keep on some axes."""
        every = [ranges.get(axis, range(extent)) for axis, extent in enumerate(x.shape)]
        if every == [range(extent) for extent in x.shape]:
            return x
        starts, steps = tuple(each.start for each in every), tuple(each.step for each in every)
        return self.node(Kind.SLICE, [x], [len(each) for each in every], starts=starts, steps=steps)

    def padded(self, x: Node, before: Sequence[int], after: Sequence[int], fill: Any = 0) -> Node:
        """A negative amount cuts."""
        sides = list(zip(x.shape, before, after, strict=True))
        x = self.sliced(x, {axis: range(max(-a, 0), n - max(-b, 0)) for axis, (n, a, b) in enumerate(sides)})
        if max((*before, *after), default=0) <= 0:
            return x
        origin = tuple(max(each, 0) for each in before)
        return self.node(Kind.ASSEMBLE, [x], [sum(each) for each in sides], origins=(origin,), fill=fill)

    def matmul(self, a: Node, b: Node) -> Node:
        """As NumPy's."""
        if not is_float(a.dtype):
            raise Unsupported(f"it multiplies matrices of {a.dtype}")
        left, right = (
            viewed(a, (1, a.size)) if len(a.shape) == 1 else a,
            viewed(b, (b.size, 1)) if len(b.shape) == 1 else b,
        )
        (m, k), (other_k, n) = left.shape[-2:], right.shape[-2:]
        if k != other_k:
            raise ValueError(f"{list(a.shape)} cannot multiply {list(b.shape)}")
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        left = self.expanded(left, (*batch, m, k))
        right = viewed(right, (k, n)) if right.size == k * n else self.expanded(right, (*batch, k, n))
        (left, transpose_a), (right, transpose_b) = self._stored(left), self._stored(right)
        if right.is_constant and k & -k >= n & -n:  # weights are stored whichever way aligns their rows better
            right, transpose_b = constant(right["value"].swapaxes(-1, -2), right.name), True
        product = self.node(
            Kind.MATMUL, [left, right], (*batch, m, n), transpose_a=transpose_a, transpose_b=transpose_b
        )
        return viewed(product, (*batch, *(m,) * (len(a.shape) > 1), *(n,) * (len(b.shape) > 1)))

    def _stored(self, x: Node) -> tuple[Node, bool]:
        """An operand, or its transpose if that keeps its rows whole. The cube core turns it for nothing."""
        rank = len(x.shape)
        if x.kind is Kind.TRANSPOSE and x["order"][-2] == rank - 1:
            return self.transposed(x, [*range(rank - 2), rank - 1, rank - 2]), True
        return x, False
