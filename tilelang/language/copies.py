"""`T.copy`: which views it joins. Whether the chip has the path is settled once every buffer has a memory."""

from typing import Any

from compiler.errors import CompileError
from compiler.ir import build
from compiler.ir.nodes import Expr, Unplaced, View
from compiler.operations.copy import COPY
from isa_spec.machine import Memory
from tilelang.language.builder import Dialect, Instruction, building, current, dialect, portability
from tilelang.language.convolution import TABLES, load_table
from tilelang.language.errors import CompileTypeError, one_of
from tilelang.language.scalars import convert, describe, static_bool
from tilelang.language.sync import unit_flag_mode
from tilelang.language.tensors import Element, Tensor, differ, is_region, is_strided, long_axes, show_shape

_L1 = (Memory.L1, Unplaced.SHARED)
_L0_OPERAND = (Memory.L0A, Memory.L0B, Unplaced.FRAGMENT)
_RESULTS = (Memory.GM, Memory.UB, Unplaced.SHARED)
_ACCUMULATOR = (Memory.L0C, Unplaced.FRAGMENT)


def copy(
    src: Any,
    dst: Any,
    enable_relu: bool = False,
    transpose: bool = False,
    pad_value: Any = None,
    *,
    l2: str = "normal",
    unit_flag: Any = 0,
) -> Instruction:
    """Copy a buffer or slice. An element stands for the origin of a region with the other side's extents.

    A GM side is clamped to its tensor, and a short load fills the rest of `dst` with `pad_value`. `transpose` applies
    from L1 to L0, and `enable_relu` from L0C. With `l2="bypass"`, a copy to or from GM allocates nothing in L2.
    From L0C, `unit_flag` 2 or 3 waits until `T.mma` has marked `src` full, and 3 then marks it empty.
    """
    source, target = copy_views(src, dst, static_bool(transpose, "transpose"))
    if target.buffer.memory in TABLES:
        return load_table(source, target)
    transposes = bool(transpose) and _applies("transpose", "from L1 to L0", _loads_operand(source, target))
    from_accumulator = source.buffer.memory in _ACCUMULATOR
    relu = static_bool(enable_relu, "enable_relu") and _applies("enable_relu", "from L0C", from_accumulator)
    _note_card_faults(source, target, pad_value)
    pad = None
    if source.buffer.memory is Memory.GM:
        pad = convert(0 if pad_value is None or target.buffer.memory is Memory.L1 else pad_value, target.buffer.dtype)
    bypass, mode = _bypasses_l2(l2, source, target), unit_flag_mode(unit_flag)
    if mode is not None and not (source.buffer.memory in _ACCUMULATOR and target.buffer.memory in _RESULTS):
        raise CompileError("the unit flag is for a copy from L0C to GM or UB")
    return Instruction(
        COPY(src=source, dst=target, pad=pad, relu=relu, transpose=transposes, l2_bypass=bypass, unit_flag=mode)
    )


def _applies(option: str, path: str, is_on_path: bool) -> bool:
    """Whether an option of one path takes effect. TileLang-Ascend ignores it on others, so there it only warns."""
    problem = f"{option} is only for a copy {path}"
    if dialect() is not Dialect.ASCEND:
        raise CompileError(f"{problem}, and here the compiler chooses the paths", hint="use a T.Parallel")
    if not is_on_path:
        if building() and current().target == "ascend":
            raise CompileError(problem)
        portability(f"{problem}, and has no effect here")
    return is_on_path


def _bypasses_l2(l2: Any, source: View, target: View) -> bool:
    if one_of(l2, ["normal", "bypass"], "l2") == "normal":
        return False
    if dialect() is Dialect.WHOLE_TENSOR:
        raise CompileError("an L2 hint needs a T.Kernel: outside one, the compiler chooses the transfers")
    if Memory.GM not in (source.buffer.memory, target.buffer.memory):
        raise CompileError(
            f"an L2 hint is for a copy to or from GM, but {source.buffer.name} and {target.buffer.name} are on chip"
        )
    return True


def copy_views(src: Any, dst: Any, transpose: bool = False) -> tuple[View, View]:
    """The two sides of a copy, with an element made into the region that starts there."""
    for what, value in (("src", src), ("dst", dst)):
        if not is_region(value) and not isinstance(value, Element):
            raise CompileTypeError(f"{what} must be a buffer, a slice or an element, not {describe(value)}")
    if isinstance(src, Element) and isinstance(dst, Element):
        raise CompileError("both sides of this copy are elements, so nothing gives its size", hint="slice one of them")
    if isinstance(src, Tensor) and isinstance(dst, Tensor) and not transpose and src.view.extents != dst.view.extents:
        raise _shapes_differ(src.view, dst.view)
    source = _starting_at(src, dst.view.extents) if isinstance(src, Element) else src.view
    target = _starting_at(dst, source.extents) if isinstance(dst, Element) else dst.view
    if transpose and _loads_operand(source, target):
        if isinstance(src, Element):
            source = _starting_at(src, _transposed(target.extents))
        elif isinstance(dst, Element):
            target = _starting_at(dst, _transposed(source.extents))
    if dialect() is Dialect.WHOLE_TENSOR:
        read, written = long_axes(source), long_axes(target)
        if len(read) != len(written) or any(map(differ, read, written)):
            raise _shapes_differ(source, target)
    return source, target


def _shapes_differ(source: View, target: View) -> CompileError:
    return CompileError(
        f"cannot copy {show_shape(source.extents)} of {source.buffer.name} "
        f"to {show_shape(target.extents)} of {target.buffer.name}: the shapes differ"
    )


def _starting_at(element: Element, extents: tuple[Expr, ...]) -> View:
    rank = len(element.origin)
    return View(element.tensor.buffer, element.origin, ((build.ONE,) * rank + extents)[len(extents) :])


def _transposed(extents: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return extents[:-2] + extents[-2:][::-1]


def _loads_operand(source: View, target: View) -> bool:
    return source.buffer.memory in _L1 and target.buffer.memory in _L0_OPERAND


def _note_card_faults(source: View, target: View, pad_value: Any) -> None:
    in_gm, on_chip = (source, target) if source.buffer.memory is Memory.GM else (target, source)
    if in_gm.buffer.memory is not Memory.GM:
        return
    tile = on_chip.buffer
    if sum(build.constant(extent) is not None for extent in long_axes(in_gm)) > 2:
        portability("on a card this copy moves only one matrix, since it has more than two axes longer than 1")
    if tile.memory is not Memory.UB:
        return
    if is_strided(on_chip) and any(extent != build.ONE for extent in in_gm.extents[:-1]):
        portability(f"a card mislays the rows of a slice that is narrower than {tile.name}")
    if pad_value is not None and on_chip is target and tile.dtype.bits in (8, 64):
        portability(f"a card does not pad {tile.dtype.long_name} tiles")
