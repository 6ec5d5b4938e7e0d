"""Element types."""

from enum import StrEnum
from functools import cache, cached_property

import numpy as np


class DType(StrEnum):
    """An element type. The value is its spelling in listings; `long_name` is the language's."""

    BOOL = "bool"
    I4 = "i4"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    U8 = "u8"
    U16 = "u16"
    U32 = "u32"
    U64 = "u64"
    E4M3 = "e4m3"
    E5M2 = "e5m2"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"

    @cached_property
    def bits(self) -> int:
        return 8 if self in (DType.BOOL, DType.E4M3, DType.E5M2) else int(self.value.lstrip("iubf"))

    @cached_property
    def size(self) -> int:
        """Bytes per element. Two int4 elements share a byte, so use `bytes_for` with them."""
        return max(self.bits // 8, 1)

    def bytes_for(self, count: int) -> int:
        return (count * self.bits + 7) // 8

    @cached_property
    def is_int(self) -> bool:
        return self.value[0] in "iu"

    @cached_property
    def is_float(self) -> bool:
        return not self.is_int and self is not DType.BOOL

    @cached_property
    def is_unsigned(self) -> bool:
        return self.value[0] == "u"

    @cached_property
    def int_range(self) -> tuple[int, int]:
        if self is DType.BOOL:
            return 0, 1
        if self.is_unsigned:
            return 0, (1 << self.bits) - 1
        return -(1 << self.bits - 1), (1 << self.bits - 1) - 1

    @cached_property
    def long_name(self) -> str:
        if self in (DType.E4M3, DType.E5M2):
            return f"{self.value}_float8"
        prefix = self.value.rstrip("0123456789")
        words = {"i": "int", "u": "uint", "f": "float", "bf": "bfloat"}
        return f"{words[prefix]}{self.bits}" if prefix in words else self.value

    @cached_property
    def numpy(self) -> np.dtype:
        name = _ML_DTYPES.get(self)
        if name is None:
            return np.dtype(self.long_name)
        import ml_dtypes  # slow to import, and most kernels never need it

        return np.dtype(getattr(ml_dtypes, name))

    @cached_property
    def raw(self) -> "DType":
        """The unsigned integer type with this type's size."""
        return DType(f"u{self.size * 8}")


_ML_DTYPES = {
    DType.BF16: "bfloat16",
    DType.E4M3: "float8_e4m3fn",
    DType.E5M2: "float8_e5m2",
    DType.I4: "int4",
}


@cache
def dtype_named(name: str) -> DType:
    """The type with this name in the language, in NumPy or in a listing."""
    names = {"float": DType.F32, "int": DType.I32, "half": DType.F16}
    names |= {text: dtype for dtype, text in _ML_DTYPES.items()}
    names |= {text: dtype for dtype in DType for text in (dtype.value, dtype.long_name)}
    if name not in names:
        raise ValueError(f"unknown dtype {name!r}; the dtypes are {', '.join(d.long_name for d in DType)}")
    return names[name]
