"""`tilelang.DataType`."""

from isa_spec.dtypes import dtype_named


class DataType(str):
    """A dtype's name that also knows its width."""

    def __new__(cls, name: object) -> "DataType":
        return super().__new__(cls, dtype_named(str(name)).long_name)

    @property
    def bits(self) -> int:
        return dtype_named(self).bits
