"""Python's meaning of conversions, arithmetic and comparisons, with nothing left undefined in LLVM."""

import ast
from typing import Any

from backend_sim.native.translate.builder import NUMBERS, Builder, Value, float_literal, llvm_type, type_name

_BITWISE = {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_PREDICATES = {  # for ints and for floats
    ast.Eq: ("eq", "oeq"),
    ast.NotEq: ("ne", "une"),
    ast.Lt: ("slt", "olt"),
    ast.LtE: ("sle", "ole"),
    ast.Gt: ("sgt", "ogt"),
    ast.GtE: ("sge", "oge"),
}
ZERO = Value(int, "0")


class Operators(Builder):
    def number(self, constant: object) -> Value:
        if isinstance(constant, bool):
            return Value(bool, str(constant).lower())
        if isinstance(constant, float):
            return Value(float, float_literal(constant))
        if not isinstance(constant, int):
            raise self.error(f"native code cannot use a constant of type {type(constant).__name__}")
        if not -(2**63) <= constant < 2**63:
            raise self.error(f"the constant {constant} does not fit in a signed 64-bit int")
        return Value(int, str(int(constant)))

    def widen(self, value: Value, kind: Any) -> Value:
        """`value` as a `kind`, where Python would let it pass for one."""
        if value.kind == kind:
            return value
        if value.kind is bool and kind is int:
            return self.value(int, f"zext {value.typed} to i64")
        if value.kind in (bool, int) and kind is float:
            return self.value(float, f"sitofp {self.widen(value, int).typed} to double")
        if isinstance(kind, tuple) and isinstance(value.kind, tuple) and len(kind) == len(value.kind):
            return self.pack(list(map(self.widen, self.unpack(value), kind)))
        raise self.error(f"expected {type_name(kind)}, found {type_name(value.kind)}")

    def common_kind(self, *kinds: Any) -> Any:
        if all(kind in NUMBERS for kind in kinds):
            return max(kinds, key=NUMBERS.index)
        if len(set(kinds)) > 1:
            raise self.error(f"cannot mix {' and '.join(map(type_name, kinds))}")
        return kinds[0]

    def as_numbers(self, *values: Value, at_least: type = int) -> list[Value]:
        for value in values:
            if value.kind not in NUMBERS:
                raise self.error(f"expected a number, found {type_name(value.kind)}")
        kind = self.common_kind(at_least, *(value.kind for value in values))
        return [self.widen(value, kind) for value in values]

    def pack(self, values: list[Value]) -> Value:
        packed = Value(tuple(value.kind for value in values), "zeroinitializer")
        for position, value in enumerate(values):
            packed = self.value(packed.kind, f"insertvalue {packed.typed}, {value.typed}, {position}")
        return packed

    def unpack(self, packed: Value) -> list[Value]:
        return [self.value(kind, f"extractvalue {packed.typed}, {i}") for i, kind in enumerate(packed.kind)]

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.value(if_true.kind, f"select {condition.typed}, {if_true.typed}, {if_false.typed}")

    def truth(self, value: Value) -> Value:
        return value if value.kind is bool else self.compare(ast.NotEq, value, ZERO)

    def compare(self, operator: type, left: Value, right: Value) -> Value:
        if operator not in _PREDICATES:
            raise self.error(f"the comparison {operator.__name__} is not supported here")
        left, right = self.as_numbers(left, right)
        for_ints, for_floats = _PREDICATES[operator]
        instruction = f"fcmp {for_floats}" if left.kind is float else f"icmp {for_ints}"
        return self.value(bool, f"{instruction} {left.typed}, {right.text}")

    def unary(self, operator: type, operand: Value) -> Value:
        if operator is ast.Invert:
            return self.binary(ast.BitXor, operand, Value(int, "-1"))
        (operand,) = self.as_numbers(operand)
        if operator is ast.UAdd:
            return operand
        if operand.kind is float:
            return self.value(float, f"fneg {operand.typed}")
        return self.binary(ast.Sub, ZERO, operand)

    def binary(self, operator: type, left: Value, right: Value) -> Value:
        narrowest = bool if operator in _BITWISE else float if operator is ast.Div else int
        left, right = self.as_numbers(left, right, at_least=narrowest)
        kind, operands = left.kind, f"{left.typed}, {right.text}"
        if operator in _ARITHMETIC:
            return self.value(kind, f"{'f' if kind is float else ''}{_ARITHMETIC[operator]} {operands}")
        if operator is ast.Div:
            self.require(self.truth(right).text, ZeroDivisionError, "division by zero")
            return self.value(float, f"fdiv {operands}")
        if kind is not float:
            if operator in _BITWISE:
                return self.value(kind, f"{_BITWISE[operator]} {operands}")
            if operator in (ast.FloorDiv, ast.Mod):
                quotient, remainder = self._divmod(left, right)
                return quotient if operator is ast.FloorDiv else remainder
            if operator in (ast.LShift, ast.RShift):
                return self._shift(operator, left, right)
        raise self.error(f"the operator {operator.__name__} is not supported on {type_name(kind)}")

    def absolute(self, value: Value) -> Value:
        (value,) = self.as_numbers(value)
        if value.kind is float:
            return self.value(float, f"call double @llvm.fabs.f64({value.typed})")
        return self.value(int, f"call i64 @llvm.abs.i64({value.typed}, i1 false)")

    def extreme(self, beats: type, values: list[Value]) -> Value:
        """As Python's min and max, which keep the earlier of two values that tie or hold a NaN."""
        best, *others = self.as_numbers(*values, at_least=bool)
        for other in others:
            best = self.select(self.compare(beats, other, best), other, best)
        return best

    def truncate(self, value: Value) -> Value:
        if value.kind is not float:
            return self.widen(value, int)
        self.require(self.compare(ast.Eq, value, value).text, ValueError, "cannot convert NaN to an int")
        for operator, limit in ((ast.GtE, -(2.0**63)), (ast.Lt, 2.0**63)):
            fits = self.compare(operator, value, self.number(limit))
            self.require(fits.text, OverflowError, "the float does not fit in a 64-bit int")
        return self.value(int, f"fptosi {value.typed} to i64")

    def merge(self, arms: list[tuple[str, Value]]) -> Value:
        """Join open blocks, each with its value, and go on after them."""
        kind = self.common_kind(*(value.kind for _, value in arms))
        joined, incoming = self.new_block(), []
        for block, value in arms:
            self.block = block
            incoming.append(f"[{self.widen(value, kind).text}, %{block}]")
            self.jump(joined)
        self.block = joined
        return self.value(kind, f"phi {llvm_type(kind)} {', '.join(incoming)}")

    def _divmod(self, left: Value, right: Value) -> tuple[Value, Value]:
        self.require(self.truth(right).text, ZeroDivisionError, "integer division or modulo by zero")
        # The lowest int over -1 would trap, so divide its wrapped negation by 1.
        flip = self.compare(ast.Eq, right, Value(int, "-1"))
        left = self.select(flip, self.unary(ast.USub, left), left)
        right = self.select(flip, Value(int, "1"), right)
        quotient = self.value(int, f"sdiv {left.typed}, {right.text}")
        remainder = self.value(int, f"srem {left.typed}, {right.text}")
        signs_differ = self.compare(ast.Lt, self.binary(ast.BitXor, remainder, right), ZERO)
        rounded_up = self.binary(ast.BitAnd, signs_differ, self.truth(remainder))
        return (
            self.binary(ast.Sub, quotient, rounded_up),
            self.binary(ast.Add, remainder, self.select(rounded_up, right, ZERO)),
        )

    def _shift(self, operator: type, value: Value, count: Value) -> Value:
        self.require(self.compare(ast.GtE, count, ZERO).text, ValueError, "negative shift count")
        in_range = self.compare(ast.Lt, count, Value(int, "64"))
        if operator is ast.LShift:
            return self.select(in_range, self.value(int, f"shl {value.typed}, {count.text}"), ZERO)
        return self.value(int, f"ashr {value.typed}, {self.select(in_range, count, Value(int, '63')).text}")
