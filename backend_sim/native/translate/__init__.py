"""The translator from the Python subset to LLVM IR text. It is imported only when the cache misses.

`program` gathers functions; `statements`, `expressions` and `operators` lower them, each a layer on the
next, down to `builder`.
"""
