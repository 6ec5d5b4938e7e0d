"""Calling kernels: `jit` makes a `kernel`, whose `signature` binds a call's `tensors` for the simulator."""
