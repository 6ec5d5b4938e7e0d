"""Reads and writes of record fields and array elements."""

from dataclasses import dataclass
from typing import Any

from backend_sim.native.arrays import ArrayType
from backend_sim.native.records import RecordTuple, fields_of, is_record
from backend_sim.native.translate.builder import NUMBERS, Table, Value, llvm_type, type_name
from backend_sim.native.translate.operators import Operators


@dataclass(frozen=True)
class Place:
    pointer: str
    kind: Any
    stored_as: str  # an LLVM type, which may be narrower than `kind`
    region: object  # places in different regions never overlap
    signed: bool = False
    writable: bool = True


class Places(Operators):
    def field(self, record: Value, name: str) -> Place:
        if not is_record(record.kind) or name not in fields_of(record.kind):
            raise self.error(f"{type_name(record.kind)} has no field {name!r}")
        field = fields_of(record.kind)[name]
        pointer = self.compute(f"getelementptr inbounds i8, {record.typed}, i64 {field.offset}")
        stored_as = "i8" if field.kind is bool else llvm_type(field.kind)
        return Place(pointer, field.kind, stored_as, (record.kind, name), writable=field.kind in NUMBERS)

    def length(self, array: Value) -> Value:
        if not isinstance(array.kind, ArrayType | RecordTuple | Table):
            raise self.error(f"expected an array, found {type_name(array.kind)}")
        return self.value(int, f"extractvalue {array.typed}, 1")

    def address(self, array: Value) -> Value:
        if not isinstance(array.kind, ArrayType):
            raise self.error(f"expected an array, found {type_name(array.kind)}")
        return self.value(int, f"ptrtoint ptr {self.compute(f'extractvalue {array.typed}, 0')} to i64")

    def element(self, array: Value, index: Value) -> Place:
        length, index = self.length(array), self.widen(index, int)
        if index.text.startswith("-"):
            raise self.error("negative indices are not supported: count from len(array)")
        self.require(self.compute(f"icmp ult {index.typed}, {length.text}"), IndexError, "index out of bounds")
        base = self.compute(f"extractvalue {array.typed}, 0")

        def pointer(stored_as: str) -> str:
            return self.compute(f"getelementptr inbounds {stored_as}, ptr {base}, {index.typed}")

        if not isinstance(array.kind, ArrayType):
            kind = array.kind.element if isinstance(array.kind, Table) else array.kind.record
            return Place(pointer(llvm_type(kind)), kind, llvm_type(kind), "tuples", writable=False)
        dtype = array.kind.dtype
        kind = float if dtype.startswith("float") else int
        stored_as = {"float64": "double", "float32": "float"}.get(dtype, f"i{8 * array.kind.itemsize}")
        # One region for all dtypes: two arrays may be views of the same memory.
        return Place(pointer(stored_as), kind, stored_as, "arrays", signed=dtype.startswith("int"))

    def read(self, place: Place) -> Value:
        raw = self.compute(f"load {place.stored_as}, {self._access(place)}")
        if is_record(place.kind):
            message = f"a field of type {place.kind.__name__} was never set"
            self.require(self.compute(f"icmp ne ptr {raw}, null"), AttributeError, message)
        return self._from_stored(place, raw)

    def write(self, place: Place, value: Value) -> None:
        if not place.writable:
            raise self.error("native code can assign only to numbers in records and arrays")
        value = self.widen(value, place.kind)
        raw = value.text
        if place.stored_as != llvm_type(place.kind):
            cast = {bool: "zext", int: "trunc", float: "fptrunc"}[place.kind]
            raw = self.compute(f"{cast} {value.typed} to {place.stored_as}")
            if place.kind is int:
                fits = self.compute(f"icmp eq {value.typed}, {self._from_stored(place, raw).text}")
                self.require(fits, ValueError, "the value does not fit in the array's elements")
        self.emit(f"store {place.stored_as} {raw}, {self._access(place)}")

    def _access(self, place: Place) -> str:
        alignment = ", align 1" if place.region == "arrays" else ""  # a cast memoryview may start anywhere
        return f"ptr {place.pointer}{alignment}, {self.module.alias_tag(place.region)}"

    def _from_stored(self, place: Place, raw: str) -> Value:
        if place.stored_as == llvm_type(place.kind):
            return Value(place.kind, raw)
        cast = {bool: "trunc", int: "sext" if place.signed else "zext", float: "fpext"}[place.kind]
        return self.value(place.kind, f"{cast} {place.stored_as} {raw} to {llvm_type(place.kind)}")
