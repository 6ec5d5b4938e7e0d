import ctypes

import numpy as np
import pytest

from backend_sim.native import I64, U8, native
from backend_sim.native.intrinsics import address_of, call_pointer, load, load_signed, memcpy, memset, store

WORKED_BY_HAND = {
    "wrapping_mul(1 << 62, 6)": -(2**63),
    "logical_shift_right(-1, 60)": 15,
    "logical_shift_right(-1, 0)": -1,
    "popcount(-2)": 63,
    "ctz(40)": 3,
    "ctz(0)": 64,
    "clz(1)": 63,
    "f32_bits(-1.5)": 0xBFC00000,
    "int(f32_from_bits(0x42280000))": 42,
    "int(f32_from_bits(f32_bits(16777217.0)))": 16777216,
    "int(f32_from_bits(f32_bits(16777219.0)))": 16777220,
    "int(sqrt(49.0) * floor(-2.5) * ceil(1.5))": -42,
    "divide(-1.0, 0.0) < -1e308": 1,
}


def test_values_worked_by_hand(either_mode, module_from):
    cases = "".join(f"    if n == {i}: return {text}\n" for i, text in enumerate(WORKED_BY_HAND))
    f = module_from(f"@native\ndef f(n: int) -> int:\n{cases}").f
    assert {text: f(i) for i, text in enumerate(WORKED_BY_HAND)} == WORKED_BY_HAND


@native
def store_and_load(memory: U8, size: int, signed: bool) -> int:
    address = address_of(memory) + 1
    store(address, size, -2)
    return load_signed(address, size) if signed else load(address, size)


@pytest.mark.parametrize(("size", "unsigned"), [(1, 0xFE), (2, 0xFFFE), (4, 0xFFFFFFFE), (8, -2)])
def test_raw_memory(either_mode, size, unsigned):
    memory = np.zeros(10, np.uint8)
    assert store_and_load(memory, size, False) == unsigned
    assert store_and_load(memory, size, True) == -2
    assert memory.tolist() == [0, 0xFE] + [0xFF] * (size - 1) + [0] * (9 - size)
    with pytest.raises(ValueError, match="1, 2, 4 or 8"):
        store_and_load(memory, 3, False)


@native
def shift_bytes(memory: U8) -> int:
    memcpy(address_of(memory) + 1, address_of(memory), 3)
    memset(address_of(memory) + 4, 0x109, 2)
    return memory[4]


def test_memset_and_overlapping_memcpy(either_mode):
    memory = np.arange(1, 8, dtype=np.uint8)
    assert shift_bytes(memory) == 9
    assert memory.tolist() == [1, 1, 2, 3, 9, 9, 7]


@native
def call(function: int, words: I64, offset: int) -> int:
    words[1] = 5
    return call_pointer(function, words, offset) + words[1]


def test_function_pointers(either_mode):
    @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))
    def callee(words):
        words[0] *= words[1]
        return -100

    address = ctypes.cast(callee, ctypes.c_void_p).value
    assert call(address, np.array([0, 0, 3]), 1) == -85
    with pytest.raises(IndexError):
        call(address, np.array([0, 0]), 3)
