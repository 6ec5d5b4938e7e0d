"""Launches that put images into NC1HWC0 and take them out again, and that repack weights, on the vector cores."""

import math
from collections.abc import Callable
from typing import Any

import tilelang.language as T
from isa_spec.formula import ceil_div, round_up
from isa_spec.machine import BLOCK, Memory
from isa_spec.platform import Platform
from tilelang.ops.layouts import NCHW, Filters

_UB_PER_ELEMENT = 32  # two versions of two tiles of up to 4 bytes, and room for the compiler's scratch
_LEAST_TILE = 4096  # elements: below this, starting one more core costs more than it saves
Tiles = Callable[..., Any]


def _tile_length(chip: Platform, total: int, breadth: int, others: int) -> int:
    """Of the tiles along an axis of `total`, if each is `breadth` wide and there are `others` such axes."""
    share = max(ceil_div(total * others, chip.vector_cores), _LEAST_TILE // breadth)
    most = max(min(share, chip.capacity[Memory.UB] // _UB_PER_ELEMENT // breadth) // BLOCK, 1) * BLOCK
    return round_up(ceil_div(total, ceil_div(total, most)), BLOCK)


def unravel(number: Any, counts: tuple[int, ...]) -> list[Any]:
    return [number // math.prod(counts[axis + 1 :]) % count for axis, count in enumerate(counts)]


@T.macro
def move_tiles(
    chip: Platform, counts: tuple[int, ...], shape: tuple[int, int], dtype: Any, src: Tiles, dst: Tiles, turn: bool
) -> None:
    """Copy each tile of a grid, transposed if `turn`. What lies outside the source is 0."""
    tasks = T.meta_var(math.prod(counts))
    blocks = T.meta_var(ceil_div(tasks, ceil_div(tasks, chip.vector_cores)))
    with T.Kernel(blocks, is_npu=True, threads=1) as core, T.Scope("V"):
        tile = T.alloc_ub(shape, dtype)
        turned = T.alloc_ub(shape[::-1], dtype) if turn else tile
        for step in T.Pipelined(T.ceildiv(tasks - core, blocks), num_stages=2):
            place = T.meta_var(unravel(step * blocks + core, counts))
            T.copy(src(*place), tile)
            if turn and dtype.bits == 8:  # the vector unit transposes only wider elements
                wide, wide_turned = T.alloc_ub(shape, "float16"), T.alloc_ub(shape[::-1], "float16")
                T.copy(tile, wide)
                T.tile.transpose(wide_turned, wide)
                T.copy(wide_turned, turned)
            elif turn:
                T.tile.transpose(turned, tile)
            T.copy(turned, dst(*place))


def _convert(chip: Platform, plain: Any, blocked: Any, layout: str, into_blocks: bool) -> None:
    batch, planes, height, width, c0 = blocked.shape
    pixels, turn = height * width, layout == NCHW
    flat = T.view(plain, (batch, plain.shape[1], pixels) if turn else (batch, pixels, plain.shape[-1]))
    flat_blocks, length = T.view(blocked, (batch, planes, pixels, c0)), _tile_length(chip, pixels, c0, batch * planes)

    def of_plain(n: Any, plane: Any, part: Any) -> Any:
        channels, run = slice(plane * c0, (plane + 1) * c0), slice(part * length, (part + 1) * length)
        return flat[n, channels, run] if turn else flat[n, run, channels]

    def of_blocks(n: Any, plane: Any, part: Any) -> Any:
        return flat_blocks[n, plane, part * length : (part + 1) * length, :]

    src, dst = (of_plain, of_blocks) if into_blocks else (of_blocks, of_plain)
    shape = (c0, length) if into_blocks and turn else (length, c0)
    move_tiles(chip, (batch, planes, ceil_div(pixels, length)), shape, plain.dtype, src, dst, turn)


def block_image(chip: Platform, plain: Any, blocked: Any, layout: str = NCHW) -> None:
    _convert(chip, plain, blocked, layout, True)


def unblock_image(chip: Platform, blocked: Any, plain: Any, layout: str = NCHW) -> None:
    _convert(chip, plain, blocked, layout, False)


def _transpose_bundles(chip: Platform, rows: Any, turned: Any) -> None:
    bundles, depth, columns = turned.shape
    breadth = min(columns & -columns, 64)
    length = _tile_length(chip, depth, breadth, bundles * columns // breadth)

    def src(bundle: Any, band: Any, part: Any) -> Any:
        first = bundle * columns + band * breadth
        return rows[first : first + breadth, part * length : (part + 1) * length]

    def dst(bundle: Any, band: Any, part: Any) -> Any:
        return turned[bundle, part * length : (part + 1) * length, band * breadth : (band + 1) * breadth]

    move_tiles(
        chip, (bundles, columns // breadth, ceil_div(depth, length)), (breadth, length), rows.dtype, src, dst, True
    )


@T.macro
def repack_weights(chip: Platform, weight: Any, packed: Any, f: Filters, factors: Any = None) -> None:
    """What `pack_weights` does, with each output channel times its factor if there are any."""
    inputs, outputs = T.meta_var(f.in_channels // f.groups), T.meta_var(f.out_channels // f.groups)
    rows = T.view(weight, (f.out_channels, inputs * f.taps))
    scaled = rows if factors is None else T.alloc_global(rows.shape, weight.dtype)
    if factors is not None:
        for channel, k in T.Parallel(*rows.shape):
            scaled[channel, k] = rows[channel, k] * factors[channel]
    turned = T.alloc_global((f.bundles, inputs * f.taps, f.columns), weight.dtype)
    _transpose_bundles(chip, scaled, turned)
    dense = turned if f.bundled == 1 else T.alloc_global((f.bundles, f.bundled, *turned.shape[1:]), weight.dtype)
    if f.bundled > 1:
        for bundle, place, k, column in T.Parallel(*dense.shape):
            is_own = T.And(column >= place * outputs, column < (place + 1) * outputs)
            dense[bundle, place, k, column] = T.if_then_else(is_own, turned[bundle, k, column], 0)
    block_image(
        chip,
        T.view(dense, (f.bundles, f.bundled * inputs, f.taps, f.columns)),
        T.view(packed, (f.bundles, f.planes, f.taps, f.columns, f.c0)),
    )
