"""Entry points: calls from the host into a function, interpreted or compiled."""

import builtins
import ctypes
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from backend_sim.native.arrays import ArrayType, address_of
from backend_sim.native.fingerprint import fingerprint
from backend_sim.native.jit import load_library, native_enabled
from backend_sim.native.records import NUMBER_CTYPES, checked_record, is_record
from backend_sim.native.signatures import error_at, signature_of

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class EntryPoint(Protocol[P, R]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def interpreted(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def compiled(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def address(self) -> int: ...


def native(function: Callable[P, R]) -> EntryPoint[P, R]:
    """Run `function` as machine code, or as it stands under TL_NATIVE=0."""
    caller = functools.cache(lambda: _Caller(function))  # by the first call, all annotations resolve

    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        return caller().compiled(args, kwargs) if native_enabled() else caller().interpreted(args, kwargs)

    vars(entry).update(
        native_source=function,
        interpreted=lambda *args, **kwargs: caller().interpreted(args, kwargs),
        compiled=lambda *args, **kwargs: caller().compiled(args, kwargs),
        address=lambda: caller().address(),
    )
    return cast(EntryPoint[P, R], entry)


class _Caller:
    """Checks arguments alike for both modes, and speaks the convention of `translate.program`."""

    def __init__(self, function: Any) -> None:
        signature = signature_of(function)
        if signature.result is not None and signature.result not in NUMBER_CTYPES:
            raise error_at(function, "an entry point returns an int, a float, a bool or None")
        self.function = function
        self.names = list(signature.parameters)
        self.kinds = list(signature.parameters.values())
        self.result = signature.result
        self.result_ctype = NUMBER_CTYPES[self.result or int]
        self.checks = [_checker(function, name, kind) for name, kind in signature.parameters.items()]
        self.python_signature = inspect.signature(function)
        self.positional = function.__code__.co_argcount
        self.machine_code: Any = None

    def interpreted(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values, split = self._checked(args, kwargs), self.positional
        result = self.function(*values[:split], **dict(zip(self.names[split:], values[split:], strict=True)))
        return self.result and self.result(result)

    def compiled(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values = self._checked(args, kwargs)
        if self.machine_code is None:
            self.machine_code = self._load()
        words = []
        for value in values:
            if type(value) is memoryview:
                words += [address_of(value), len(value)]
            else:
                words.append(value)
        result = self.result_ctype()
        if fault := self.machine_code(result, *words):
            exception, _, message = fault.decode().partition(" ")
            raise getattr(builtins, exception)(message)
        return self.result and result.value

    def address(self) -> int:
        """Of the machine code, for other native code to call."""
        if self.machine_code is None:
            self.machine_code = self._load()
        return ctypes.cast(self.machine_code, ctypes.c_void_p).value or 0

    def _checked(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        if kwargs or not len(args) == self.positional == len(self.checks):
            bound = self.python_signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        return list(map(operator.call, self.checks, args))

    def _load(self) -> Any:
        def make_ir() -> str:
            from backend_sim.native.translate.program import translate

            return translate(self.function)

        types: list[Any] = [ctypes.POINTER(self.result_ctype)]
        for kind in self.kinds:
            if isinstance(kind, ArrayType):
                types += [ctypes.c_void_p, ctypes.c_int64]
            else:
                types.append(ctypes.POINTER(kind) if is_record(kind) else NUMBER_CTYPES[kind])
        library = load_library(self.function.__name__, fingerprint(self.function), make_ir, ["entry"])
        return ctypes.CFUNCTYPE(ctypes.c_char_p, *types)(library["entry"])


def _checker(function: Any, name: str, kind: Any) -> Callable[[Any], Any]:
    what = f"argument {name!r} of {function.__name__}"

    def checked_int(value: Any) -> int:
        value = operator.index(value)
        if not -(2**63) <= value < 2**63:
            raise OverflowError(f"{what} does not fit in 64 bits: {value}")
        return value

    if kind is int:
        return checked_int
    if kind is float:
        return lambda value: ctypes.c_double(value).value  # float() would take a string
    if kind is bool:
        return bool
    if isinstance(kind, ArrayType):
        return lambda value: kind.checked(value, what)
    if is_record(kind):
        return lambda value: checked_record(kind, value, what)
    raise error_at(function, f"an entry point takes no tuple: put {name!r} in a record")
