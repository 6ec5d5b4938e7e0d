"""How the engine reaches `warps.run` without being compiled with it."""

from functools import cache

from backend_sim.native import load_library, native_enabled

_TRAMPOLINE = """
define i64 @call_threads(ptr %operands) nounwind {
  %stop = alloca i64
  %frame = load ptr, ptr %operands
  %entry = load ptr, ptr %frame
  %address = ptrtoint ptr %operands to i64
  %fault = call ptr %entry(ptr %stop, ptr %frame, i64 %address)
  %value = load i64, ptr %stop
  %failed = icmp ne ptr %fault, null
  %status = select i1 %failed, i64 -1, i64 %value
  ret i64 %status
}
"""
"""The engine calls `i64 f(i64* operands)`. The first operand is the frame, whose first field is `warps.run`."""


@cache
def _trampoline() -> int:
    return load_library("call_threads", _TRAMPOLINE, lambda: _TRAMPOLINE, ["call_threads"])["call_threads"]


def call_kernel() -> int:
    """The native kernel of `call_simt`, or 0."""
    return _trampoline() if native_enabled() else 0
