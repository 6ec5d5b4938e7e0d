"""What every operator's factory shares: `jit`'s keywords, checked arguments, and the one call that compiles."""

import functools
import inspect
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

import tilelang
from compiler.errors import CompileError
from compiler.ir.traverse import map_launches
from isa_spec.dtypes import DType
from isa_spec.errors import unknown
from isa_spec.platform import Platform
from tilelang.engine.settings import Request
from tilelang.errors import ArgumentError
from tilelang.language import PrimFunc
from tilelang.language.scalars import as_dtype
from tilelang.runtime.kernel import JITKernel
from tilelang.runtime.memo import call_key
from tilelang.runtime.signature import Binding, Signature
from tilelang.transform import PassConfigKey
from tilelang.tuning import winners

Overrides = dict[str, Any]
InputCheck = Callable[[Mapping[str, np.ndarray]], None]

FLOATS = (DType.F16, DType.BF16, DType.F32)
_AUTOMATIC = {
    PassConfigKey.TL_ASCEND_AUTO_SYNC: True,
    PassConfigKey.TL_ASCEND_AUTO_CV_COMBINE: True,
    PassConfigKey.TL_ASCEND_AUTO_CV_SYNC: True,
    PassConfigKey.TL_ASCEND_MEMORY_PLANNING: True,
}
_JIT_KEYWORDS = [each.name for each in fields(Request) if each.name not in ("out_idx", "workspace_idx", "pass_configs")]
_SYNONYMS = {
    "in_dtype": "dtype",
    "num_stages": "stages",
    "trans_a": "transpose_A",
    "trans_b": "transpose_B",
    "is_causal": "causal",
    "sm_scale": "scale",
}


@dataclass(frozen=True)
class Target:
    """The chip that an operator is for, and `jit`'s keywords as the caller gave them."""

    chip: Platform
    settings: Mapping[str, Any] = field(default_factory=dict)

    def compile(
        self,
        name: str,
        func: PrimFunc,
        output: str,
        tables: Mapping[str, np.ndarray] | None = None,
        check: InputCheck | None = None,
    ) -> JITKernel:
        """Parameters after `output` are workspaces. `tables` are inputs that the factory supplies for every call."""
        # An operator refuses a tensor of the wrong shape, which an is_npu kernel would read as flat storage.
        kernel = replace(func.kernel, name=name, check_shapes=True, notices=())
        kernel = map_launches(kernel, lambda launch: replace(launch, library=True))
        position = [param.name for param in kernel.params].index(output)
        workspaces = list(range(position + 1, len(kernel.params)))
        made = tilelang.compile(PrimFunc(kernel), [position], workspaces, pass_configs=_AUTOMATIC, **self.settings)
        if tables or check:
            made.signature = _OperatorSignature(made, tables or {}, check)
        return made


class _OperatorSignature(Signature):
    def __init__(self, kernel: JITKernel, tables: Mapping[str, np.ndarray], check: InputCheck | None) -> None:
        super().__init__(kernel.listing, kernel.listing.origin)
        self._tables, self._check = tables, check
        self.inputs = {name: tensor for name, tensor in self.inputs.items() if name not in tables}
        self.arguments = [name for name in self.arguments if name not in tables]

    def bind(self, given: Mapping[str, Any], binding: Binding) -> Binding:
        super().bind(given, binding)
        if self._check:
            self._check(binding.memories)
        binding.memories.update(self._tables)
        return binding


class Operator:
    """A factory. It wraps a function whose first parameter is a `Target`, and takes `jit`'s keywords in its place.

    Equal arguments and settings give the same kernel.
    """

    def __init__(self, build: Callable[..., JITKernel]) -> None:
        functools.update_wrapper(self, build)
        self._build = build
        own = list(inspect.signature(build).parameters.values())[1:]
        self._own = inspect.Signature(own)
        self.__signature__ = inspect.Signature([*own, inspect.Parameter("settings", inspect.Parameter.VAR_KEYWORD)])
        self._spellings = {each.name.lower(): each.name for each in own}
        self._kernels: dict[Hashable, JITKernel] = {}

    def __reduce__(self) -> str:
        return self._build.__qualname__  # pickled by name as a function is, for worker processes

    def __repr__(self) -> str:
        return f"<operator {self._build.__name__}>"

    def __call__(self, /, *args: Any, **keywords: Any) -> JITKernel:
        target, arguments = self._bind(args, keywords)
        key = call_key(self._own, (), arguments, Request.from_keywords(target.settings).resolve())
        if key in self._kernels:
            return self._kernels[key]
        kernel = self._build(target, **arguments)
        return kernel if key is None else self._kernels.setdefault(key, kernel)

    def _bind(self, args: Iterable[Any], keywords: Mapping[str, Any]) -> tuple[Target, dict[str, Any]]:
        name = self._build.__name__
        own: dict[str, Any] = {}
        settings = {word: value for word, value in keywords.items() if word in _JIT_KEYWORDS}
        for word in (word for word in keywords if word not in settings):
            spelt = self._spellings.get(word.lower()) or _SYNONYMS.get(word.lower(), word)
            if spelt not in self._own.parameters:
                raise ArgumentError(f"{name}: {unknown('keyword', word, [*self._own.parameters, *_JIT_KEYWORDS])}")
            if spelt in own:
                raise ArgumentError(f"{name} got two values for {spelt}")
            own[spelt] = keywords[word]
        try:
            bound = self._own.bind(*args, **own)
        except TypeError as error:
            raise ArgumentError(f"{name}: {error}") from None
        bound.apply_defaults()
        return Target(Request.from_keywords(settings).resolve().options.platform, settings), dict(bound.arguments)


class TunableOperator(Operator):
    def __init__(self, build: Callable[..., JITKernel], candidates: Callable[..., Iterable[Overrides]]) -> None:
        super().__init__(build)
        self._candidates = candidates

    def __call__(self, /, *args: Any, **keywords: Any) -> JITKernel:
        """With the overrides that `tilelang tune` found for these arguments, if it found any."""
        tuned = winners.recall(lambda: self.identity(*args, **keywords))
        target, arguments = self._bind(args, keywords)
        overrides = {name: tuple(value) if isinstance(value, list) else value for name, value in tuned.items()}
        return super().__call__(**target.settings, **arguments | overrides)

    def identity(self, /, *args: Any, **keywords: Any) -> tuple[object, ...]:
        target, arguments = self._bind(args, keywords)
        values = {name: each.tolist() if isinstance(each, np.ndarray) else each for name, each in arguments.items()}
        return self._build.__name__, values, Request.from_keywords(target.settings).resolve().options.identity()

    def space(self, /, *args: Any, **keywords: Any) -> list[Overrides]:
        """Keyword overrides worth trying for a call with these arguments. None of them changes a keyword given."""
        target, arguments = self._bind(args, keywords)
        given = {name for name, value in arguments.items() if not _is_default(value, self._own.parameters[name])}
        kept = (
            tuple((name, value) for name, value in each.items() if name not in given)
            for each in self._candidates(target.chip, **arguments)
        )
        return [dict(each) for each in dict.fromkeys(kept)]


def _is_default(value: Any, parameter: inspect.Parameter) -> bool:
    return type(value) is type(parameter.default) and value == parameter.default


def tunable(candidates: Callable[..., Iterable[Overrides]]) -> Callable[[Callable[..., JITKernel]], TunableOperator]:
    """`candidates` takes the chip and, by name, every argument of the factory."""
    return lambda build: TunableOperator(build, candidates)


def whole_number(name: str, value: Any, least: int = 1, multiple: int = 1) -> int:
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or number < least or number % multiple:
        kind = "an integer" if multiple == 1 else f"a multiple of {multiple}"
        raise ArgumentError(f"{name} is {value!r}; it must be {kind}, at least {least}")
    return number


def optional_number(name: str, value: Any, least: int = 1, multiple: int = 1) -> int | None:
    return None if value is None else whole_number(name, value, least, multiple)


def finite_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not np.isfinite(value):
        raise ArgumentError(f"{name} is {value!r}; it must be a finite number")
    return float(value)


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise ArgumentError(f"{name} is {value!r}; it must be True or False")
    return bool(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")
    return value


def element_type(name: str, value: Any, allowed: Collection[DType]) -> DType:
    try:
        dtype = as_dtype(value)
    except CompileError:
        dtype = None
    if dtype is None or dtype not in allowed:
        raise ArgumentError(f"{name} is {value!r}; it must be one of {', '.join(each.long_name for each in allowed)}")
    return dtype
