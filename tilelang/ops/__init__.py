"""The operator library. Each operator is a factory: it takes sizes and `jit`'s keywords, and returns a kernel."""
