"""The declared types of a function."""

import inspect
from dataclasses import dataclass
from types import CodeType
from typing import Any

from backend_sim.native.errors import TranslationError
from backend_sim.native.records import is_record, kind_of


@dataclass(frozen=True)
class Signature:
    parameters: dict[str, Any]
    result: Any


def error_at(function: Any, message: str) -> TranslationError:
    code = function.__code__
    return TranslationError(code.co_filename, code.co_firstlineno, f"{function.__qualname__}: {message}")


def source_function(value: Any) -> Any:
    """The function behind an entry point; anything else as it is."""
    return vars(value).get("native_source", value) if inspect.isfunction(value) else value


def bytecode_of(code: CodeType) -> tuple[object, ...]:
    """What a code object does, in a form that is the same in every process."""
    return code.co_code, code.co_names, [repr(c) for c in code.co_consts if not isinstance(c, CodeType)]


def signature_of(function: Any) -> Signature:
    if hasattr(function, "__wrapped__") or function.__closure__:
        raise error_at(function, "native code cannot call a decorated function or a closure")
    parameters = inspect.signature(function).parameters
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values()):
        raise error_at(function, "*args and **kwargs are not supported")
    try:
        annotations = inspect.get_annotations(function, eval_str=True)
        kinds = {name: kind_of(annotation) for name, annotation in annotations.items()}
    except (NameError, TypeError) as error:
        raise error_at(function, str(error)) from None
    owner = function.__globals__.get(function.__qualname__.rpartition(".")[0])
    if is_record(owner) and "self" in parameters:
        kinds["self"] = owner
    for name in parameters:
        if kinds.get(name) is None:
            raise error_at(function, f"parameter {name!r} needs a type annotation")
    if "return" not in kinds:
        raise error_at(function, "the result needs a type annotation")
    return Signature({name: kinds[name] for name in parameters}, kinds["return"])
