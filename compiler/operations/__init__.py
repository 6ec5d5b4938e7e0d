"""Tile operations: what each takes, touches and means. `compiler.lowering` turns them into instructions."""

from compiler.operations import copy, lifetime, matrix, reduce, sync
from compiler.operations.record import OPERATIONS

__all__ = ["OPERATIONS", "copy", "lifetime", "matrix", "reduce", "sync"]
