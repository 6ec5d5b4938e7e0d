"""LLVM text: a module's constants, one function's blocks, and the way faults leave them.

Every function returns `{ptr, result}`. The pointer is null, or it leads to the text "ExceptionName message",
which each caller hands up until the entry point raises it.
"""

import struct
from dataclasses import dataclass
from typing import Any

from backend_sim.native.arrays import ArrayType
from backend_sim.native.errors import TranslationError
from backend_sim.native.records import RecordTuple, is_record

SPAN = "{ptr, i64}"  # address and length
NUMBERS = (bool, int, float)  # each widens to the next


@dataclass(frozen=True)
class Table:
    """The type of a global tuple of numbers."""

    element: type


@dataclass(frozen=True)
class Value:
    kind: Any
    text: str

    @property
    def typed(self) -> str:
        return f"{llvm_type(self.kind)} {self.text}"


def llvm_type(kind: Any) -> str:
    if isinstance(kind, tuple):
        return "{" + ", ".join(map(llvm_type, kind)) + "}"
    if isinstance(kind, ArrayType | RecordTuple | Table):
        return SPAN
    return "ptr" if is_record(kind) else {int: "i64", float: "double", bool: "i1", None: "{}"}[kind]


def outcome_type(result: Any) -> str:
    return f"{{ptr, {llvm_type(result)}}}"


def type_name(kind: Any) -> str:
    if isinstance(kind, ArrayType):
        return f"array of {kind.dtype}"
    if isinstance(kind, tuple):
        return f"tuple[{', '.join(map(type_name, kind))}]"
    if isinstance(kind, RecordTuple):
        return f"tuple[{kind.record.__name__}, ...]"
    return "constant tuple" if isinstance(kind, Table) else getattr(kind, "__name__", "None")


def float_literal(number: float) -> str:
    return "0x" + struct.pack(">d", number).hex()


class Module:
    def __init__(self) -> None:
        self._constants: dict[str, str] = {}
        self._alias_tags: dict[object, int] = {}

    def constant(self, initializer: str) -> str:
        return self._constants.setdefault(initializer, f"@constant.{len(self._constants)}")

    def string(self, text: str) -> str:
        data = text.encode(errors="replace") + b"\0"
        escaped = "".join(f"\\{byte:02x}" for byte in data)
        return self.constant(f'[{len(data)} x i8] c"{escaped}"')

    def alias_tag(self, region: object) -> str:
        """Tells LLVM that accesses to different regions never overlap, so that fields stay in registers."""
        return f"!tbaa !{self._alias_tags.setdefault(region, 2 * len(self._alias_tags) + 1)}"

    def globals(self) -> list[str]:
        lines = [f"{name} = private unnamed_addr constant {value}" for value, name in self._constants.items()]
        lines.append('!0 = !{!"regions"}')
        for tag in self._alias_tags.values():
            lines.append(f"!{tag} = !{{!{tag + 1}, !{tag + 1}, i64 0}}")
            lines.append(f'!{tag + 1} = !{{!"region {tag}", !0, i64 0}}')
        return lines


class Builder:
    def __init__(self, module: Module, file: str, result: Any) -> None:
        self.module = module
        self.file = file
        self.line = 0
        self.result = result
        self._registers = 0
        self._prologue: list[str] = []
        self._blocks: dict[str, list[str]] = {}
        self.block = self.new_block()

    def error(self, message: str) -> TranslationError:
        return TranslationError(self.file, self.line, message)

    def body(self) -> list[str]:
        lines = ["start:", *self._prologue, "br label %b0"]
        for label, instructions in self._blocks.items():
            lines += [f"{label}:", *instructions]
        return lines

    def emit(self, instruction: str) -> None:
        self._blocks[self.block].append(instruction)

    def compute(self, instruction: str) -> str:
        register = self._new_register()
        self.emit(f"{register} = {instruction}")
        return register

    def value(self, kind: Any, instruction: str) -> Value:
        return Value(kind, self.compute(instruction))

    def stack_slot(self, kind: Any) -> str:
        slot = self._new_register()
        self._prologue.append(f"{slot} = alloca {llvm_type(kind)}")
        self._prologue.append(f"store {llvm_type(kind)} zeroinitializer, ptr {slot}")
        return slot

    def new_block(self) -> str:
        label = f"b{len(self._blocks)}"
        self._blocks[label] = []
        return label

    def jump(self, label: str) -> None:
        self.emit(f"br label %{label}")

    def branch(self, condition: str, if_true: str, if_false: str) -> None:
        self.emit(f"br i1 {condition}, label %{if_true}, label %{if_false}")

    def return_value(self, value: Value) -> None:
        outcome = outcome_type(self.result)
        self.emit(f"ret {outcome} " + self.compute(f"insertvalue {outcome} zeroinitializer, {value.typed}, 1"))

    def fault(self, exception: type[BaseException], message: str) -> None:
        self._return_fault(self._fault_text(exception, message))

    def require(self, condition: str, exception: type[BaseException], message: str) -> None:
        self.leave_unless(condition, self._fault_text(exception, message))

    def leave_unless(self, condition: str, fault: str) -> None:
        fine, failed = self.new_block(), self.new_block()
        self.branch(self.compute(f"call i1 @llvm.expect.i1(i1 {condition}, i1 true)"), fine, failed)
        self.block = failed
        self._return_fault(fault)
        self.block = fine

    def _fault_text(self, exception: type[BaseException], message: str) -> str:
        return self.module.string(f"{exception.__name__} {self.file}:{self.line}: {message}")

    def _return_fault(self, fault: str) -> None:
        outcome = outcome_type(self.result)
        self.emit(f"ret {outcome} " + self.compute(f"insertvalue {outcome} zeroinitializer, ptr {fault}, 0"))

    def _new_register(self) -> str:
        self._registers += 1
        return f"%v{self._registers}"
