"""The register instructions that compute legal lane-wise expressions. They round as the UB-to-UB ones do."""

from collections import Counter
from collections.abc import Callable, Iterable

from compiler.ir.build import call
from compiler.ir.nodes import Call, Expr, node
from compiler.ir.traverse import is_lanewise
from compiler.lowering.recipes import NotVector, legalise, primitive, working_type
from compiler.lowering.strip import lane_nodes
from compiler.registers.code import NotRegisters, Value
from compiler.registers.function import Function
from isa_spec.dtypes import DType
from isa_spec.instructions.vector import FLOATS
from isa_spec.machine import Arch


@node
class Splat(Expr):
    """A scalar in every lane."""

    value: Expr
    dtype: DType


def legal(value: Expr, dtype: DType) -> Expr:
    """`value` as lanes of `dtype`, made of what one instruction can do."""
    if not is_lanewise(value):
        return Splat(value, dtype)
    try:
        result = legalise(value if value.type is dtype else call("cast", value, dtype=dtype), Arch.A5)
    except NotVector:
        raise NotRegisters("the vector unit has no instruction for part of it") from None
    if unfit := next((item.type for item in lane_nodes(result) if not 8 <= item.type.bits <= 32), None):
        raise NotRegisters(f"registers hold no {unfit.long_name} lanes")
    return result


class Translator:
    """For the expressions `roots`, which may share parts. `leaf` gives the value of what is not a call."""

    def __init__(self, function: Function, roots: Iterable[Expr], leaf: Callable[[Expr], Value]) -> None:
        self.function, self.leaf = function, leaf
        roots = list(roots)
        calls = {item: None for root in roots for item in lane_nodes(root) if isinstance(item, Call)}
        self._readers = Counter([*roots, *(arg for item in calls for arg in item.args)])
        self._values: dict[Expr, Value] = {}

    def value(self, item: Expr, dtype: DType | None = None) -> Value:
        """A scalar fills lanes of `dtype`."""
        if not is_lanewise(item):
            return self.function.fill(item, dtype or item.type)
        if item not in self._values:
            if isinstance(item, Splat):
                self._values[item] = self.function.fill(item.value, item.dtype)
            else:
                self._values[item] = self._call(item) if isinstance(item, Call) and item.args else self.leaf(item)
        return self._values[item]

    def _call(self, item: Call) -> Value:
        function, dtype = self.function, working_type(item)
        if item.function == "reinterpret":
            return self.value(item.args[0])
        if dtype is DType.BOOL and item.function in ("and", "or", "not"):
            return function.compute(f"mask_{item.function}", *(self.value(arg, dtype) for arg in item.args))
        if item.function == "select":
            condition, *sides = item.args
            return function.compute(f"rsel.{dtype.raw}", self.value(condition), *(self.value(s, dtype) for s in sides))
        if dtype in FLOATS and (parts := self._contraction(item)):
            return function.compute(f"{parts[0]}.{dtype}", *(self.value(part, dtype) for part in parts[1]))
        step = primitive(item, Arch.A5)
        assert step is not None, "the expression was not made legal"
        scalar = [] if step.scalar is None else [function.scalar(step.scalar, dtype)]
        return function.compute(f"r{step.spelling[1:]}", *(self.value(each, dtype) for each in step.sources), *scalar)

    def _contraction(self, item: Call) -> tuple[str, tuple[Expr, ...]] | None:
        """One instruction for a call and an argument that nothing else reads."""

        def own(arg: Expr, function: str) -> tuple[Expr, ...]:
            is_it = isinstance(arg, Call) and arg.function == function and is_lanewise(arg)
            return arg.args if isinstance(arg, Call) and is_it and self._readers[arg] == 1 else ()

        if item.function == "exp" and (terms := own(item.args[0], "sub")):
            return "rexpsub", terms
        for product, rest in (item.args, item.args[::-1]) if item.function == "add" else ():
            if factors := own(product, "mul"):
                return "rmla", (*factors, rest)
        return None
