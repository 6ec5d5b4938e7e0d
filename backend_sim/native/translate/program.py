"""One LLVM module for an entry point and all that it calls.

It exports `ptr entry(ptr result, arguments...)`, which returns null or a fault's text.
An array is passed as two arguments, its address and its length.
"""

import ast
from typing import Any

from backend_sim.native.arrays import ArrayType
from backend_sim.native.signatures import signature_of
from backend_sim.native.translate.builder import SPAN, Module, llvm_type, outcome_type
from backend_sim.native.translate.source import SourceFile
from backend_sim.native.translate.statements import Statements

_DECLARATIONS = """
declare i1 @llvm.expect.i1(i1, i1)
declare i64 @llvm.abs.i64(i64, i1)
declare i64 @llvm.ctlz.i64(i64, i1)
declare i64 @llvm.ctpop.i64(i64)
declare i64 @llvm.cttz.i64(i64, i1)
declare i64 @llvm.sadd.sat.i64(i64, i64)
declare double @llvm.ceil.f64(double)
declare double @llvm.fabs.f64(double)
declare double @llvm.floor.f64(double)
declare double @llvm.sqrt.f64(double)
declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
"""


def translate(entry: Any) -> str:
    return _Program().text(entry)


class _Program:
    def __init__(self) -> None:
        self.module = Module()
        self.symbols: dict[Any, str] = {}
        self.pending: list[Any] = []
        self.sources: dict[str, SourceFile] = {}

    def text(self, entry: Any) -> str:
        lines = [_DECLARATIONS, *self._entry(entry)]
        while self.pending:
            lines += self._function(self.pending.pop())
        return "\n".join(lines + self.module.globals())

    def _symbol_of(self, function: Any) -> str:
        if function not in self.symbols:
            self.symbols[function] = f'@"{function.__name__}.{len(self.symbols)}"'
            self.pending.append(function)
        return self.symbols[function]

    def _entry(self, function: Any) -> list[str]:
        signature = signature_of(function)
        parameters, arguments, lines = ["ptr %result"], [], []
        for i, kind in enumerate(signature.parameters.values()):
            arguments.append(f"{llvm_type(kind)} %p{i}")
            if isinstance(kind, ArrayType):
                parameters += [f"ptr %data{i}", f"i64 %length{i}"]
                lines.append(f"%half{i} = insertvalue {SPAN} zeroinitializer, ptr %data{i}, 0")
                lines.append(f"%p{i} = insertvalue {SPAN} %half{i}, i64 %length{i}, 1")
            else:
                parameters.append(f"i1 zeroext %p{i}" if kind is bool else arguments[-1])
        outcome = outcome_type(signature.result)
        lines.append(f"%outcome = call {outcome} {self._symbol_of(function)}({', '.join(arguments)})")
        lines.append(f"%value = extractvalue {outcome} %outcome, 1")
        if signature.result is bool:
            lines += ["%byte = zext i1 %value to i8", "store i8 %byte, ptr %result"]
        else:
            lines.append(f"store {llvm_type(signature.result)} %value, ptr %result")
        lines += [f"%fault = extractvalue {outcome} %outcome, 0", "ret ptr %fault"]
        return [f"define ptr @entry({', '.join(parameters)}) nounwind {{", *lines, "}"]

    def _function(self, function: Any) -> list[str]:
        signature = signature_of(function)
        outcome = outcome_type(signature.result)
        if hasattr(function, "llvm_body"):
            names = list(signature.parameters)
            result = "zeroinitializer" if signature.result is None else "%result"
            body = [
                *function.llvm_body,
                f"%outcome = insertvalue {outcome} zeroinitializer, {llvm_type(signature.result)} {result}, 1",
                f"ret {outcome} %outcome",
            ]
        else:
            names = [f"p{i}" for i in range(len(signature.parameters))]
            body = Statements(self.module, function, self._symbol_of).lower_function(self._definition(function))
        kinds = signature.parameters.values()
        parameters = ", ".join(f"{llvm_type(kind)} %{name}" for name, kind in zip(names, kinds, strict=True))
        return [f"define internal {outcome} {self.symbols[function]}({parameters}) nounwind {{", *body, "}"]

    def _definition(self, function: Any) -> ast.FunctionDef:
        file = function.__code__.co_filename
        if file not in self.sources:
            self.sources[file] = SourceFile(file)
        return self.sources[file].definition(function)
