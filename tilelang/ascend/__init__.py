"""The Ascend 950 dialect: `import tilelang.ascend.language as T`."""

from tilelang.ascend import language

__all__ = ["language"]
