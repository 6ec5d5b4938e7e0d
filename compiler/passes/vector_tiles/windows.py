"""Evenly spaced elements of a tensor as a view, wherever they start."""

from collections.abc import Iterator
from dataclasses import replace

from compiler.ir.arithmetic import product
from compiler.ir.build import ONE, ZERO, Names, constant, expr, view
from compiler.ir.nodes import Buffer, Expr, For, Op, Stmt, Var, View
from compiler.operations.record import with_arguments

Aliases = dict[object, Buffer]
"""Those made so far in a kernel, by what they are for."""
_UNBOUNDED = expr(1 << 60)


def window(
    tensor: Buffer, start: Expr, strides: tuple[Expr, ...], extents: tuple[Expr, ...], aliases: Aliases, names: Names
) -> View:
    """It is a view of an alias whose first index says where it starts."""
    storage, key = tensor.storage, (tensor.storage, tensor.dtype, strides)
    if key not in aliases:
        name, shape = names.fresh(f"{storage.name}_window"), (_UNBOUNDED,) * (len(strides) + 1)
        aliases[key] = Buffer(
            name,
            tensor.dtype,
            shape,
            storage.memory,
            strides=(ONE, *strides),
            alias_of=storage,
            temporary=True,
            loc=storage.loc,
        )
    return view(aliases[key], (start, *(ZERO for _ in strides)), (ONE, *extents))


def without_window(copy: Op, is_boxed: bool, aliases: Aliases, names: Names) -> Iterator[Stmt]:
    """A copy through row-major views, which is all that TileLang-Ascend has.

    With `is_boxed`, no row of the window crosses a multiple of the distance between its rows.
    """
    side, other = ("src", "dst") if copy["src"].buffer.strides else ("dst", "src")
    gm, tile = copy[side], copy[other]
    (_, *strides), (start, *_), (_, *extents) = gm.buffer.strides, gm.origin, gm.extents
    storage, total = gm.buffer.storage, product(gm.buffer.storage.shape)
    long = [axis for axis, extent in enumerate(extents[:-1]) if extent != ONE]
    pitch = constant(strides[long[0]]) if long else None
    if not long or (len(long) == 1 and is_boxed and pitch and constant(total % pitch) == 0):
        shape = (total // pitch, expr(pitch)) if pitch else (total,)
        if (storage, shape) not in aliases:
            name = names.fresh(f"{storage.name}_flat")
            aliases[storage, shape] = (
                storage if shape == storage.shape else replace(storage, name=name, shape=shape, alias_of=storage)
            )
        box = ((start // pitch, start % pitch), (extents[long[0]], extents[-1])) if pitch else ((start,), extents[-1:])
        yield with_arguments(copy, **{side: view(aliases[storage, shape], *box)})
        return
    index, axis = Var(names.fresh("row")), long[0] - len(extents)

    def one_row(box: View, origin: list[Expr]) -> View:
        return view(box.buffer, origin, (*box.extents[:axis], ONE, *box.extents[axis + 1 :]))

    rows = {
        side: one_row(gm, [start + index * strides[axis], *gm.origin[1:]]),
        other: one_row(tile, [*tile.origin[:axis], tile.origin[axis] + index, *tile.origin[axis + 1 :]]),
    }
    body = tuple(without_window(with_arguments(copy, **rows), is_boxed, aliases, names))
    yield For(index, ZERO, extents[axis], body, loc=copy.loc)
