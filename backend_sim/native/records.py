"""Records: objects whose fields Python and native code share, with nothing to copy around a call."""

import ctypes
import inspect
import threading
import typing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from backend_sim.native.arrays import ArrayType, address_of, zeros

NUMBER_CTYPES: dict[Any, Any] = {int: ctypes.c_int64, float: ctypes.c_double, bool: ctypes.c_bool}

if TYPE_CHECKING:  # a Structure would let every misspelt field through the type checker
    _Storage = object
else:
    _Storage = ctypes.Structure


class Record(_Storage):
    """Subclass it and annotate the fields, as for a dataclass. Construct it with keywords."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        fields = fields_of(cls)
        record = super().__new__(cls)
        for name, field in fields.items():
            if field.default:
                setattr(record, name, field.default)
            elif field.kind not in NUMBER_CTYPES and field.default is not None:
                vars(record)[name] = field.default  # it is empty, as its zeroed words already say
        return record

    def __init__(self, **values: object) -> None:
        fields = fields_of(type(self))
        for name, value in values.items():
            if name not in fields:
                raise TypeError(f"{type(self).__name__} has no field {name!r}")
            setattr(self, name, value)

    def __hash__(self) -> int:
        return id(self)

    def __reduce__(self) -> Any:
        raise TypeError("a record holds addresses, so it cannot be copied or pickled")


@dataclass(frozen=True)
class RecordTuple:
    """The type `tuple[SomeRecord, ...]`: natively, an array of pointers."""

    record: type[Record]


@dataclass(frozen=True)
class Field:
    kind: Any
    offset: int
    default: object


def is_record(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Record)


def kind_of(annotation: Any) -> Any:
    """The type that an annotation stands for.

    That is int, float, bool, None, an `ArrayType`, a record class, a `RecordTuple`, or a tuple of types.
    """
    if annotation in (int, float, bool, None) or isinstance(annotation, ArrayType) or is_record(annotation):
        return annotation
    if typing.get_origin(annotation) is tuple and (parts := typing.get_args(annotation)):
        if parts[-1] is not ... and None not in parts:
            return tuple(kind_of(part) for part in parts)
        if parts[-1] is ... and is_record(parts[0]):
            return RecordTuple(parts[0])
    raise TypeError(f"native code has no type {inspect.formatannotation(annotation)}")


def checked_record(cls: Any, value: Any, what: str) -> Any:
    if type(value) is not cls:
        raise TypeError(f"{what} must be a {cls.__name__}, not {type(value).__name__}")
    return value


class _Reference:
    """A field that points elsewhere. It has no `__get__`, so reads go straight to the instance's dict."""

    def __init__(self, cls: type, name: str, kind: Any) -> None:
        self.name = name
        self.kind = kind
        self.what = f"{cls.__name__}.{name}"

    def __set__(self, record: Any, value: Any) -> None:
        if isinstance(self.kind, ArrayType):
            value = self.kind.checked(value, self.what)
            words = address_of(value), len(value)
        elif isinstance(self.kind, RecordTuple):
            value = tuple(checked_record(self.kind.record, item, f"each of {self.what}") for item in value)
            pointers = (ctypes.c_void_p * len(value))(*map(ctypes.addressof, value))
            vars(record)[f"{self.name}.pointers"] = pointers
            words = ctypes.addressof(pointers), len(value)
        else:
            words = ctypes.addressof(checked_record(self.kind, value, self.what)), 0
        setattr(record, f"{self.name}.words", words)
        vars(record)[self.name] = value


_layout_lock = threading.Lock()


def fields_of(cls: Any) -> dict[str, Field]:
    """The fields of a record class. It is laid out on first use, when its annotations can name any class."""
    if "_record_fields" not in vars(cls):
        with _layout_lock:
            if "_record_fields" not in vars(cls):
                cls._record_fields = _lay_out(cls)
    return cls._record_fields


def _lay_out(cls: Any) -> dict[str, Field]:
    if cls.__bases__ != (Record,):
        raise TypeError(f"{cls.__name__} must derive from Record alone; hold other records in fields")
    kinds, defaults, storage = {}, {}, {}
    for name, annotation in inspect.get_annotations(cls, eval_str=True).items():
        try:
            kind = kinds[name] = kind_of(annotation)
            if kind is None or isinstance(kind, tuple):
                raise TypeError("a field is a number, an array, a record or a tuple[SomeRecord, ...]")
        except TypeError as error:
            raise TypeError(f"{cls.__name__}.{name}: {error}") from None
        defaults[name] = vars(cls).get(name, _empty(kind))
        storage[name] = (name, NUMBER_CTYPES[kind]) if kind in NUMBER_CTYPES else (f"{name}.words", ctypes.c_uint64 * 2)
    cls._fields_ = list(storage.values())
    fields = {name: Field(kinds[name], getattr(cls, storage[name][0]).offset, defaults[name]) for name in kinds}
    for name, kind in kinds.items():
        if kind not in NUMBER_CTYPES:
            setattr(cls, name, _Reference(cls, name, kind))
    return fields


def _empty(kind: Any) -> object:
    if isinstance(kind, ArrayType):
        return zeros(0, kind.dtype)
    return () if isinstance(kind, RecordTuple) else None
