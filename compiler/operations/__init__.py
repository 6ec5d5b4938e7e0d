"""Tile operations: what each takes, touches and means. `compiler.lowering` turns them into instructions."""

from compiler.operations.record import OPERATIONS
from isa_spec.registry import import_modules_of

__all__ = ["OPERATIONS"]

import_modules_of(__name__)
