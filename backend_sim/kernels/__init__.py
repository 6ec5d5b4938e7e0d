"""Native kernels for the instructions, each compiled for the host on first use and cached on disk.

A kernel leaves the same bits as its instruction's NumPy meaning, apart from NaN payloads and from `mmad`, which
adds strictly in order of k. Kernels keep no state, so any number of threads may run them at once.

To add one, decorate an emitter with `frame.kernel`. The tests then hold each of its forms to the record.
"""

import numpy as np

from backend_sim.native import native_enabled
from isa_spec.machine import Arch
from isa_spec.record import Form, Opcode

__all__ = ["native_kernel", "ordered_matmul"]


def native_kernel(opcode: Opcode, form: Form, arch: Arch) -> int | None:
    """The address of `i64 f(i64* args)`, or None if this form has no kernel or TL_NATIVE is 0.

    `args` holds the operands in the record's order, then the fields of `INITIAL_STATE`. Addresses are host
    pointers, and a FLOAT is the bits of a float32. The caller has checked bounds, limits and alignment, and
    UB is a whole number of blocks. `f` returns 0 when it is done, or 1 if it declines and has touched nothing.
    """
    if not native_enabled():
        return None
    from backend_sim.kernels.library import instruction_kernel, routine_kernel  # imports llvmlite

    return routine_kernel(opcode) if opcode.routine else instruction_kernel(opcode, form, arch)


def ordered_matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`np.matmul` of float32 arrays, adding each result's products in order of k as `mmad` does.

    Under TL_NATIVE=0 the order is NumPy's.
    """
    if a.dtype != np.float32 or b.dtype != np.float32:
        raise TypeError(f"ordered_matmul takes float32 arrays, not {a.dtype} and {b.dtype}")
    left, right = (a[None] if a.ndim == 1 else a), (b[:, None] if b.ndim == 1 else b)
    if min(a.ndim, b.ndim) == 0 or left.shape[-1] != right.shape[-2]:
        raise ValueError(f"cannot multiply arrays of shapes {a.shape} and {b.shape}")
    if not native_enabled():
        return np.matmul(a, b)
    from backend_sim.kernels.matmul import multiply  # imports llvmlite

    added_axes = tuple(axis for axis, operand in ((-2, a), (-1, b)) if operand.ndim == 1)
    return multiply(left, right).squeeze(added_axes)
