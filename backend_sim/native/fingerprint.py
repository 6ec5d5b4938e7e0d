"""The cache key of an entry point, found from code objects so that a warm start parses nothing."""

import functools
import hashlib
import inspect
from pathlib import Path
from typing import Any

from backend_sim.native.arrays import ArrayType
from backend_sim.native.cache import source_key
from backend_sim.native.errors import TranslationError
from backend_sim.native.records import RecordTuple, fields_of, is_record
from backend_sim.native.signatures import bytecode_of, error_at, signature_of, source_function

_MISSING = object()


def fingerprint(function: Any) -> str:
    """A hash of the translator and of every source file, constant and record that `function` can reach."""
    walk = _Walk()
    walk.describe(function)
    walk.follow_attributes()
    return hashlib.sha256(repr((_translator_key(), walk.facts)).encode()).hexdigest()


@functools.cache
def _translator_key() -> str:
    return source_key(*sorted(Path(__file__).parent.rglob("*.py")))


class _Walk:
    def __init__(self) -> None:
        self.facts: list[object] = []
        self.numbers: dict[int, int] = {}  # by identity: two functions or classes may share a name
        self.files: set[str] = set()
        self.names: dict[str, None] = {}
        self.namespaces: list[Any] = []

    def describe(self, value: Any) -> object:
        value = source_function(value)
        if isinstance(value, int):
            return isinstance(value, bool), int(value)
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, RecordTuple):
            return "tuple of", self.describe(value.record)
        if isinstance(value, float | str | ArrayType):
            return repr(value)
        if inspect.isfunction(value) or inspect.isclass(value) or inspect.ismodule(value):
            if id(value) not in self.numbers:
                self.numbers[id(value)] = len(self.numbers)
                self._visit(value)
            return value.__name__, self.numbers[id(value)]
        return value.__name__ if inspect.isbuiltin(value) else type(value).__name__

    def follow_attributes(self) -> None:
        """Bytecode does not say whose attribute a name is, so try every name on every module and class."""
        tried = set()
        while pairs := [
            (index, name) for index in range(len(self.namespaces)) for name in self.names if (index, name) not in tried
        ]:
            tried.update(pairs)
            for index, name in pairs:
                value = _attribute(self.namespaces[index], name)
                if value is not _MISSING:
                    self.facts.append((index, name, self.describe(value)))

    def _visit(self, value: Any) -> None:
        if inspect.isfunction(value):
            self._visit_function(value)
            return
        self.namespaces.append(value)
        if is_record(value):
            self.facts.append([(name, f.offset, self.describe(f.kind)) for name, f in fields_of(value).items()])

    def _visit_function(self, function: Any) -> None:
        if hasattr(function, "llvm_body"):
            self.facts.append(function.llvm_body)
            return
        try:
            signature = signature_of(function)
        except TranslationError:  # host-only code; the translator reports it if it is really called
            self.facts.append("untranslatable")
            return
        code = function.__code__
        if code.co_filename not in self.files:
            self.files.add(code.co_filename)
            try:
                self.facts.append((code.co_filename, source_key(code.co_filename)))
            except OSError:
                raise error_at(function, "its source file cannot be read") from None
        # The bytecode tells this process from one that imported the file after an edit.
        self.facts.append((code.co_firstlineno, *bytecode_of(code)))
        self.facts.append(self.describe((*signature.parameters.values(), signature.result)))
        self.facts.append(self.describe((function.__defaults__, *(function.__kwdefaults__ or {}).values())))
        for name in filter(str.isidentifier, code.co_names):
            self.names[name] = None
            if name in function.__globals__:
                self.facts.append((name, self.describe(function.__globals__[name])))


def _attribute(namespace: Any, name: str) -> Any:
    if inspect.ismodule(namespace):  # without waking a module's lazy imports
        return vars(namespace).get(name, _MISSING)
    return getattr(namespace, name, _MISSING)
