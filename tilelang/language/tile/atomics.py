"""Adding into GM."""

from typing import Any

from compiler.errors import CompileError
from compiler.operations.copy import COPY
from tilelang.language.builder import Instruction, require_launch
from tilelang.language.copies import copy_views
from tilelang.language.tensors import is_in_gm, require_one_dtype


def atomic_add(dst: Any, src: Any) -> Instruction:
    """Add a region of UB or L0C into GM, atomically for each element, with the extents and clamping of `T.copy`."""
    require_launch("an atomic add")
    if not is_in_gm(dst):
        raise CompileError(f"the dst of an atomic add must be in GM, and {dst} is not")
    if is_in_gm(src):
        raise CompileError(f"the src of an atomic add must be in UB or L0C, but {src} is in GM")
    source, target = copy_views(src, dst)
    require_one_dtype(target, source)
    return Instruction(COPY(src=source, dst=target, atomic="add"))
