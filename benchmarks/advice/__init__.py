"""Kernels with one planted fault each, and how well the profiler's advice does on them."""
