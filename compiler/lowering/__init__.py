"""How each operation becomes instructions. Importing a module here registers its lowerings."""

from compiler.lowering import copies, maps, multiply, reductions

__all__ = ["copies", "maps", "multiply", "reductions"]
