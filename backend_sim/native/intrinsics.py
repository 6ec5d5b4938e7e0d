"""Operations that plain Python cannot say. Each has its native meaning beside its interpreted one."""

import ctypes
import functools
import math
import struct
from collections.abc import Callable
from typing import Any, TypeVar

from backend_sim.native.arrays import I64
from backend_sim.native.arrays import address_of as address_of

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ALL_ONES = 2**64 - 1
HASH_FACTOR = 0x2545F4914F6CDD1D
"""An odd number with well-mixed bits."""


def llvm(*instructions: str) -> Callable[[_Function], _Function]:
    """Give a function an LLVM body. Its parameters are `%name`, and its result is `%result`."""

    def attach(function: _Function) -> _Function:
        vars(function)["llvm_body"] = instructions
        return function

    return attach


@llvm("%result = add i64 %x, 0")
def wrap(x: int) -> int:
    """The low 64 bits, as a signed number."""
    return ((x + 2**63) & _ALL_ONES) - 2**63


def wrapping_mul(a: int, b: int) -> int:
    return wrap(a * b)


@llvm("%result = lshr i64 %x, %count")
def _shift_in_zeros(x: int, count: int) -> int:
    return wrap((x & _ALL_ONES) >> count)


def logical_shift_right(x: int, count: int) -> int:
    """Shift the 64 bits of `x` right, filling with zeros."""
    if count < 0:
        raise ValueError("negative shift count")
    return _shift_in_zeros(x, count) if count < 64 else 0


@llvm("%result = call i64 @llvm.ctpop.i64(i64 %x)")
def popcount(x: int) -> int:
    """How many of the 64 bits are set."""
    return (x & _ALL_ONES).bit_count()


@llvm("%result = call i64 @llvm.cttz.i64(i64 %x, i1 false)")
def ctz(x: int) -> int:
    """Trailing zero bits: 64 for zero."""
    return (x & -x).bit_length() - 1 if x & _ALL_ONES else 64


@llvm("%result = call i64 @llvm.ctlz.i64(i64 %x, i1 false)")
def clz(x: int) -> int:
    """Leading zero bits of the 64."""
    return 64 - (x & _ALL_ONES).bit_length()


@llvm("%single = fptrunc double %x to float", "%bits = bitcast float %single to i32", "%result = zext i32 %bits to i64")
def f32_bits(x: float) -> int:
    """The bits of the nearest float32, unsigned."""
    return struct.unpack("I", ctypes.c_float(x))[0]


@llvm("%low = trunc i64 %bits to i32", "%single = bitcast i32 %low to float", "%result = fpext float %single to double")
def f32_from_bits(bits: int) -> float:
    """The float32 in the low 32 bits."""
    return struct.unpack("f", ctypes.c_uint32(bits))[0]


@llvm("%result = call double @llvm.sqrt.f64(double %x)")
def sqrt(x: float) -> float:
    """NaN below zero."""
    return math.sqrt(x) if x >= 0 else math.nan


@llvm("%result = call double @llvm.floor.f64(double %x)")
def floor(x: float) -> float:
    return math.copysign(math.floor(x), x) if math.isfinite(x) else x


@llvm("%result = call double @llvm.ceil.f64(double %x)")
def ceil(x: float) -> float:
    return math.copysign(math.ceil(x), x) if math.isfinite(x) else x


@llvm("%result = fdiv double %a, %b")
def divide(a: float, b: float) -> float:
    """`a / b`, giving an infinity or NaN where Python raises."""
    return float(a) / b if b else a * math.copysign(math.inf, b)


_POINTER = "%pointer = inttoptr i64 %address to ptr"


def _llvm_load(bits: int) -> Callable[[_Function], _Function]:
    widen = f"zext i{bits} %raw to i64" if bits < 64 else "add i64 %raw, 0"
    return llvm(_POINTER, f"%raw = load i{bits}, ptr %pointer, align 1", f"%result = {widen}")


def _llvm_store(bits: int) -> Callable[[_Function], _Function]:
    narrow = f"trunc i64 %value to i{bits}" if bits < 64 else "add i64 %value, 0"
    return llvm(_POINTER, f"%raw = {narrow}", f"store i{bits} %raw, ptr %pointer, align 1")


@_llvm_load(8)
def _load_8(address: int) -> int:
    return ctypes.c_uint8.from_address(address).value


@_llvm_store(8)
def _store_8(address: int, value: int) -> None:
    ctypes.c_uint8.from_address(address).value = value


@_llvm_load(16)
def _load_16(address: int) -> int:
    return ctypes.c_uint16.from_address(address).value


@_llvm_store(16)
def _store_16(address: int, value: int) -> None:
    ctypes.c_uint16.from_address(address).value = value


@_llvm_load(32)
def _load_32(address: int) -> int:
    return ctypes.c_uint32.from_address(address).value


@_llvm_store(32)
def _store_32(address: int, value: int) -> None:
    ctypes.c_uint32.from_address(address).value = value


@_llvm_load(64)
def _load_64(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


@_llvm_store(64)
def _store_64(address: int, value: int) -> None:
    ctypes.c_int64.from_address(address).value = value


def load(address: int, size: int) -> int:
    """The `size` bytes at a host address, zero-extended. Eight bytes fill the int, sign bit included."""
    match size:
        case 1:
            return _load_8(address)
        case 2:
            return _load_16(address)
        case 4:
            return _load_32(address)
        case 8:
            return _load_64(address)
    raise ValueError("a load takes 1, 2, 4 or 8 bytes")


def load_signed(address: int, size: int) -> int:
    value = load(address, size)
    unused = 64 - 8 * size
    return wrap(value << unused) >> unused


def store(address: int, size: int, value: int) -> None:
    """Write the low `size` bytes of `value` at a host address."""
    match size:
        case 1:
            _store_8(address, value)
        case 2:
            _store_16(address, value)
        case 4:
            _store_32(address, value)
        case 8:
            _store_64(address, value)
        case _:
            raise ValueError("a store takes 1, 2, 4 or 8 bytes")


@llvm(
    _POINTER,
    "%low = trunc i64 %byte to i8",
    "call void @llvm.memset.p0.i64(ptr %pointer, i8 %low, i64 %count, i1 false)",
)
def _memset(address: int, byte: int, count: int) -> None:
    ctypes.memset(address, byte & 0xFF, count)


def memset(address: int, byte: int, count: int) -> None:
    if count < 0:
        raise ValueError("negative byte count")
    _memset(address, byte, count)


@llvm(
    _POINTER,
    "%from = inttoptr i64 %source to ptr",
    "call void @llvm.memmove.p0.p0.i64(ptr %pointer, ptr %from, i64 %count, i1 false)",
)
def _memmove(address: int, source: int, count: int) -> None:
    ctypes.memmove(address, source, count)


def memcpy(to: int, source: int, count: int) -> None:
    """Copy bytes between host addresses. The ranges may overlap."""
    if count < 0:
        raise ValueError("negative byte count")
    _memmove(to, source, count)


_function_at = functools.lru_cache(maxsize=4096)(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p))


@llvm(_POINTER, "%callee = inttoptr i64 %function to ptr", "%result = call i64 %callee(ptr %pointer)")
def _call(function: int, address: int) -> int:
    return _function_at(function)(address)


def call_pointer(function: int, array: I64, offset: int) -> int:
    """Call the C function `int64_t function(int64_t *)` with `&array[offset]`."""
    if function == 0:
        raise ValueError("null function pointer")
    if not 0 <= offset <= len(array):
        raise IndexError("the offset lies outside the array")
    return _call(function, address_of(array) + 8 * offset)


_real_function_at = functools.lru_cache(maxsize=64)(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double))


@llvm("%callee = inttoptr i64 %function to ptr", "%result = call double %callee(double %x)")
def call_real(function: int, x: float) -> float:
    """Call the C function `double function(double)`."""
    return _real_function_at(function)(x)
