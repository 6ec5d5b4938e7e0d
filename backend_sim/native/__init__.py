"""Hot loops kept as one Python source: compiled for the host, or interpreted under TL_NATIVE=0.

    from backend_sim.native import I64, Record, grown, native, zeros

    class Stack(Record):
        top: int
        items: I64

    def push(stack: Stack, value: int) -> None:   # called by native code only: no decorator
        stack.items[stack.top] = value
        stack.top += 1

    @native                                       # called by the host
    def push_squares(stack: Stack, count: int) -> int:
        for i in range(count):
            push(stack, i * i)
        return stack.top

    stack = Stack(items=zeros(4))
    push_squares(stack, 4)
    stack.items = grown(stack.items, 64)          # between calls
    np.asarray(stack.items)                       # the same memory

An entry point is compiled, with all that it calls, on its first native call, and cached on disk. Native
calls release the GIL. `entry.interpreted(...)` and `entry.compiled(...)` pick a mode whatever TL_NATIVE says.

Types
    `int` (64 bits), `float` (64 bits) and `bool`. A bool widens to an int, and an int to a float.
    Arrays: `I64 I32 I16 I8 U32 U16 U8 F64 F32`, flat, contiguous and writable. They are memoryviews, from
        `zeros(n, dtype)`, `view(ndarray)` or `grown(array, n)`. Fields and entry points take ndarrays too.
    Records: direct subclasses of `Record`, passed by reference. A field is a number, an array, a record or a
        `tuple[SomeRecord, ...]`. Fields not given to the constructor take the class's default, else zero or
        empty. Native code writes numbers; only the host rebinds the other fields, between calls. Records may
        have methods, which native code can call, and their own `__init__`.
    Results: a number or None. Other functions than entry points may also return an array, a record or a
        `tuple[int, float]` and the like.
    A local keeps the type of its first assignment: write `total = 0.0` for a float.

The subset
    Fully annotated module-level functions, from any module; keyword arguments and constant defaults.
    Assignment (plain, annotated, augmented, tuple), `if`, `while`, `for` over a `range` or an array, `break`,
    `continue`, `return`, `match` on int constants (with `|` and `_`), `assert`, `raise BuiltinError("text")`.
    `+ - * /`, and on ints `// % << >> & | ^ ~`; comparisons, chained too; `x in (A, B)`; `and or not`;
    `a if c else b`; `array[i]`; `min max abs int float bool len`.
    Global numbers, IntEnum members, `module.NAME`, `Class.NAME` and global tuples of numbers (as lookup
    tables) are constants, read once, at compilation.
    Anything else raises `TranslationError`, with file and line.

Intrinsics (in `backend_sim.native.intrinsics`)
    wrap(x), wrapping_mul(a, b), logical_shift_right(x, n), popcount(x), ctz(x), clz(x)
    f32_bits(x), f32_from_bits(i)
    sqrt(x), floor(x), ceil(x), divide(a, b): IEEE floats in and out, never an exception
    address_of(array), load(address, size), load_signed(address, size), store(address, size, value)
    memset(address, byte, count), memcpy(to, source, count): addresses are not checked; ranges may overlap
    call_pointer(function, array, offset): calls `i64 function(i64 *)` on `&array[offset]`
    call_real(function, x): calls `double function(double)`

Where the modes could differ
    A bad index, a zero divisor, a negative shift, a value too big for its array and an unbound local raise
    the same exception type in both. Natively, a negative index and an `int(x)` beyond 64 bits raise too.
    Native ints wrap at 64 bits and Python's do not: put `wrap(...)` around whatever can overflow. (An int
    field of a record wraps what it is given.) An int beyond 2**53 is rounded natively before it is compared
    with a float or divided by `/`. NaN payloads are not kept alike. Ctrl-C waits for a native call to end.

Hand-written LLVM IR
    `load_library(name, key, make_ir, symbols)` returns `{symbol: address}`, for `ctypes.CFUNCTYPE` or
    `call_pointer`. It calls `make_ir()` only if the cache lacks `key`; `source_key(*paths)` hashes files
    into one. `host_features()` names the CPU's features. `native_enabled()` reads TL_NATIVE.
    The cache is the folder `native` in $TL_CACHE_DIR, else in $XDG_CACHE_HOME/tilelang-aicore, else in
    ~/.cache/tilelang-aicore. It is safe to delete.
"""

from backend_sim.native.arrays import F32, F64, I8, I16, I32, I64, U8, U16, U32, grown, view, zeros
from backend_sim.native.cache import source_key
from backend_sim.native.entry import native
from backend_sim.native.errors import NativeError, TranslationError
from backend_sim.native.jit import host_features, load_library, native_enabled
from backend_sim.native.records import Record

__all__ = [
    "F32",
    "F64",
    "I8",
    "I16",
    "I32",
    "I64",
    "U8",
    "U16",
    "U32",
    "NativeError",
    "Record",
    "TranslationError",
    "grown",
    "host_features",
    "load_library",
    "native",
    "native_enabled",
    "source_key",
    "view",
    "zeros",
]
