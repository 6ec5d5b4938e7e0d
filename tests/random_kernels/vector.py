"""The statements of a vector core. Each function writes one kind, over operands from `Tiles`."""

import math
from contextlib import nullcontext

from tests.random_kernels.expressions import COMPARISONS, comparison, integer, literal, value
from tests.random_kernels.parallel import parallel_loop
from tests.random_kernels.tiles import Tiles
from tests.random_kernels.writer import FLOATS, INTEGERS, Index, fixed, launch, size_of, span, subscript

_CAST_MODES = ("CAST_NONE", "CAST_RINT", "CAST_ROUND", "CAST_FLOOR", "CAST_CEIL", "CAST_TRUNC")
_ATOMIC_DTYPES = ("float16", "float32", "bfloat16", "int16", "int32")


def binary(w, tiles, dtype):
    own = ("div",) if dtype in FLOATS else ("bitwise_and", "bitwise_or", "bitwise_xor")
    name, extents = w.pick("add", "sub", "mul", "max", "min", *own), _extents(w, tiles)
    dst, a = (tiles.flat_region(dtype, extents) for _ in range(2))
    b = tiles.scalar(dtype) if w.chance(0.35) and name != "bitwise_xor" else tiles.flat_region(dtype, extents)
    tiles.statement(f"T.tile.{name}({dst}, {dst if w.chance(0.25) else a}, {b})")


def unary(w, tiles, dtype):
    extents = _extents(w, tiles)
    dst, src = (tiles.flat_region(dtype, extents) for _ in range(2))
    count = w.index(extents[0].most * extents[-1].most if len(extents) > 1 else extents[0].most)
    forms = ["abs({})", "relu({})", f"clamp({{}}, 1, 9, {count})", f"axpy({{}}, {literal(w, dtype)})"]
    if dtype in FLOATS:
        forms += [f"{name}({{}})" for name in ("exp", "ln", "sqrt", "rsqrt", "reciprocal", "sigmoid", "silu")]
        forms += ["leaky_relu({}, 0.25)", f"round({{}}, {count})", f"mul_add_dst({{}}, {src})"]
    else:
        forms += ["bitwise_not({})", f"bitwise_lshift({{}}, {w.index(7)})", f"bitwise_rshift({{}}, {w.index(7)})"]
    tiles.statement("T.tile." + w.pick(*forms).format(f"{dst}, {src}"))


def fill(w, tiles, dtype):
    if w.chance(0.3) and size_of(dtype) in (2, 4):
        tiles.statement(f"T.tile.createvecindex({tiles.exactly(dtype, tiles.shape)}, {w.index(9)})")
    else:
        tiles.statement(f"T.tile.fill({tiles.region(dtype, _extents(w, tiles))}, {tiles.scalar(dtype)})")


def convert(w, tiles, dtype):
    extents, to = _extents(w, tiles), w.pick(*tiles.dtypes, w.pick(*FLOATS, *INTEGERS))
    src, dst = tiles.region(dtype, extents), tiles.region(to, extents)
    if (dtype, to) == ("int32", "float16"):
        tiles.statement(f"T.set_deq_scale({w.pick(1.0, 0.125)})")
    if (to == dtype and dtype != "float32") or w.chance(0.4):
        tiles.statement(f"T.copy({src}, {dst})")
    else:
        odd = ["CAST_ODD"] * ((dtype, to) == ("float32", "float16"))
        refused = dtype in ("uint32", "uint64") and to in FLOATS  # the chip rounds these only to nearest
        mode = "CAST_RINT" if refused else w.pick(*_CAST_MODES, *odd)
        size = tiles.shape[0] * tiles.shape[1]
        tiles.statement(f'T.tile.cast({dst}, {src}, "{mode}", {size if w.chance(0.6) else w.index(size)})')


def broadcast(w, tiles, dtype):
    (rows, cols), axis = tiles.extents(), w.pick(0, 1)
    source = w.pick([cols], [fixed(1), cols]) if axis == 0 else w.pick([rows], [rows, fixed(1)])
    dst, whole = tiles.region(dtype, [rows, cols]), tiles.exactly(dtype, [max(extent.most, 1) for extent in source])
    src = subscript(whole, *(span(0, extent) for extent in source))
    if axis == 1 and w.chance(0.3) and str(dst).count(",") < 2:
        tiles.statement(f"T.tile.row_expand_mul({dst}, {tiles.region(dtype, [rows, cols])}, {src})")
    else:
        tiles.statement(f"T.tile.broadcast({dst}, {src}, axis={axis})")


def compare_and_select(w, tiles, dtype):
    extents = _extents(w, tiles, run_time=False)
    shape = [extent.most for extent in extents]
    mask = tiles.exactly("uint8", [max(-(-tiles.shape[0] * tiles.shape[1] // 8), 32)])
    a = tiles.region(dtype, extents)
    b = tiles.scalar(dtype) if w.chance(0.4) else tiles.region(dtype, extents)
    tiles.statement(f'T.tile.compare({mask}, {a}, {b}, "{w.pick(*COMPARISONS)}")')
    dst, chosen = (tiles.region(dtype, extents) for _ in range(2))
    mode = w.pick("VSEL_TENSOR_TENSOR_MODE", "VSEL_TENSOR_SCALAR_MODE", "VSEL_CMPMASK_SPR")
    if mode == "VSEL_CMPMASK_SPR" and size_of(dtype) not in (2, 4):
        return
    other = tiles.scalar(dtype) if "SCALAR" in mode else tiles.exactly(dtype, shape)
    tiles.statement(f'T.tile.select({dst}, {mask}, {chosen}, {other}, "{mode}")')


def rearrange(w, tiles, dtype):
    if size_of(dtype) not in (2, 4):
        return
    src, size = tiles.exactly(dtype, tiles.shape), math.prod(tiles.shape)
    kind = w.pick("transpose", "gather", "gather_mask", "progression")
    if kind == "transpose":
        tiles.statement(f"T.tile.transpose({tiles.exactly(dtype, tiles.shape[::-1])}, {src})")
    elif kind == "gather":
        offsets, i = tiles.new("uint32", [size]), w.name("i")
        with w.block(f"for {i} in T.Parallel({size})"):
            w.line(f"{offsets}[{i}] = {offsets}[{i}] % {size} * {size_of(dtype)}")
        tiles.drain()
        tiles.statement(f"T.tile.gather({tiles.exactly(dtype, tiles.shape)}, {src}, {offsets}, 0)")
    elif kind == "gather_mask" and size % 4 == 0:
        pattern, step = w.pick(("P0101", 2), ("P1010", 2), ("P0010", 4), ("P1000", 4))
        tiles.statement(f'T.tile.gather_mask({tiles.exactly(dtype, [size // step])}, {src}, "{pattern}")')
    else:
        tiles.statement(f"T.tile.arith_progression({src}, {w.index(3)}, {w.pick(1, 2)}, {w.index(min(size, 100))})")


def reduce(w, tiles, dtype):
    extents, how, clear = _extents(w, tiles, run_time=False), w.pick("sum", "max", "min"), w.chance(0.7)
    dim = w.pick(-1, -1, 0)
    count = 1 if len(extents) == 1 else extents[0 if dim else 1].most
    src = tiles.region(dtype, extents) if len(extents) == 2 else tiles.exactly(dtype, [extents[0].most])
    out = tiles.exactly(dtype, [count, 1] if len(extents) == 2 and dim and w.chance(0.3) else [count])
    out = tiles.region(dtype, [fixed(count)]) if w.chance(0.3) else out
    corner = ""
    if len(extents) == 2 and w.chance(0.15):
        extents[0 if dim else 1] = some = w.run_time_index(count)
        src, out = tiles.region(dtype, extents), tiles.region(dtype, [some])
    elif len(extents) == 2 and w.chance(0.2):
        rows, cols = (w.rng.randint(1, extent.most) for extent in extents)
        length = w.pick(cols if dim else rows, f"1 + {w.run_time_index((cols if dim else rows) - 1)}")
        corner = f", real_shape=[0, {length}]" if dim else f", real_shape=[{length}, 0]"
    if how == "sum" and dtype in FLOATS:
        for operand in (src, out)[: 1 if clear else 2]:
            make_small(tiles, operand)
    tiles.statement(f"T.reduce_{how}({src}, {out}, dim={dim}, clear={clear}{corner})")


def make_small(tiles, region):
    """Leave small integers in a region of floats, whose sums are the same in any order."""
    tiles.statement(f"T.tile.min({region}, {region}, 3)")
    tiles.statement(f"T.tile.max({region}, {region}, -3)")
    tiles.statement(f"T.tile.round({region}, {region}, 1 << 20)")


def load(w, tiles, dtype):
    extents = _extents(w, tiles)
    if w.chance(0.5):
        gm = _box(w, *tiles.owned(dtype), extents)
    else:
        shape = [w.pick("N", *(extent.most + more for more in (1, 2, 16, 40))) for extent in extents]
        tensor = w.tensor("x", dtype, shape)
        gm = subscript(tensor, *(span(w.index(w.pick(2, 40)), extent) for extent in extents))
    pad = f", pad_value={literal(w, dtype)}" if w.chance(0.4) else ""
    tile = tiles.region(dtype, [fixed(extent.most) for extent in extents] if w.chance(0.5) else extents)
    tiles.statement(f"T.copy({gm}, {tile}{pad})")


def store(w, tiles, dtype):
    extents = _extents(w, tiles)
    tile, gm = tiles.region(dtype, extents), _box(w, *tiles.owned(dtype), extents)
    atomic = dtype in _ATOMIC_DTYPES and w.chance(0.15)
    tiles.statement(f"T.tile.atomic_add({gm}, {tile})" if atomic else f"T.copy({tile}, {gm})")


def window(w, tiles, dtype):
    """A copy from or to a tensor with more axes than the tile, named by its origin or with unit axes between."""
    rows, cols = tiles.shape
    shape = w.pick([rows, cols], [rows, cols], [2, -(-rows // 2), cols], [cols], [cols, 1], [1, cols])
    tile, extents = tiles.exactly(dtype, shape), [cols] if 1 in shape[-2:] and w.chance(0.5) else list(shape)
    extents = extents if math.prod(extents) == tile.size else list(shape)
    by_origin = extents == list(shape) and w.chance(0.4)
    for _ in range(0 if by_origin else w.pick(0, 1, 2)):
        extents.insert(w.rng.randint(0, len(extents)), 1)
    sizes = [max(extent + w.pick(0, 0, 1, 3, -1), 1) for extent in extents]
    tensor, origin = w.tensor("x", dtype, [tiles.core.most + 1, *sizes]), [w.index(w.pick(0, 1, 2)) for _ in sizes]
    parts = (start if by_origin or n == 1 else span(start, n) for start, n in zip(origin, extents, strict=True))
    if by_origin or max(extents) > 1:
        gm = subscript(tensor, tiles.core, *parts)
        tiles.statement(f"T.copy({gm}, {tile})" if w.chance(0.5) else f"T.copy({tile}, {gm})")


def _box(w, tensor, own, extents):
    """A box of a core's own matrix, which may be partly or wholly outside it."""
    row, col = (w.index(w.pick(1, size // 2, size + 1)) for size in tensor.shape[1:])
    return subscript(tensor, own, span(row, extents[0]) if len(extents) > 1 else row, span(col, extents[-1]))


def scalar_work(w, tiles, dtype):
    def element(kind):
        if w.chance(0.2):
            return f'T.cast({integer(w)}, "{kind}")'
        return stored(kind)

    def stored(kind):
        if w.chance(0.75):
            return tiles.element(kind)
        tensor, own = tiles.owned(kind, by_element=True)
        return subscript(tensor, own, *(w.index(size - 1) for size in tensor.shape[1:]))

    kind = w.weighted({"store": 4, "name": 1, "variable": 1, "branch": 1, "index": 1})
    target, result = stored(dtype), value(w, dtype, element, tiles.dtypes)
    if kind == "store":
        tiles.statement(f"{target} {w.pick('=', '=', '+=')} {result}")
    elif kind == "branch":
        with w.block(f"if {comparison(w, element, tiles.dtypes)}"), tiles.lifetime():
            statement(w, tiles)
    elif kind == "index":
        index = Index(w.name("loaded"), 6)
        tiles.statement(f'{index} = T.cast({result}, "int32") % 7')
        w.indices = [*w.indices, index]
    else:
        name = w.name("v")
        if kind == "variable":
            w.line(f'{name} = T.alloc_var("{dtype}")')
        tiles.statement(f"{name} = {result}")
        statement(w, tiles)
        if kind == "variable":
            with w.loop(pipelined=0), tiles.lifetime():
                tiles.statement(f"{name} += {element(dtype)}")
        tiles.statement(f"{target} = {name}")


def _extents(w, tiles, run_time=True):
    return tiles.extents(run_time)[w.chance(0.2) :]


_WEIGHTS = {
    binary: 4, unary: 2, fill: 1, convert: 2, broadcast: 1, compare_and_select: 1, reduce: 2, load: 3, store: 3,
    window: 3, rearrange: 1, scalar_work: 2, parallel_loop: 5,
}  # fmt: skip


def statement(w, tiles):
    w.weighted(tiles.weights or _WEIGHTS)(w, tiles, w.pick(*tiles.dtypes))


def statements(w, tiles, count, depth):
    """`count` statements, of which some are loops and branches that nest up to `depth` deep."""

    def body():
        with tiles.lifetime():
            statements(w, tiles, w.pick(1, 1, 2), depth - 1)

    for _ in range(count):
        if depth and w.chance(0.35):
            w.control_flow(body)
        else:
            statement(w, tiles)


def vector_kernel(w):
    blocks, threads = w.pick(1, 2), w.pick(None, None, None, 1, 2)
    shares = {"auto_sync": 1 if threads == 2 else 0.8, "memory_planning": 0.4, "auto_cv_combine": 0.3}
    w.keys |= {key for key, share in shares.items() if w.chance(share)}
    with launch(w, blocks, threads) as core:
        # Outside a scope, a store to GM that does not depend on vid goes to the cube core.
        with nullcontext() if "auto_cv_combine" in w.keys and not threads else w.block('with T.Scope("V")'):
            _vector_stream(w, Tiles(w, core))


def _vector_stream(w, tiles):
    count, depth = w.pick(1, 2, 3), 2
    if w.chance(0.3):  # long runs of plain work on few tiles, which is what makes synchronisation hard
        tiles.weights, tiles.reuse, count, depth = {load: 3, store: 3, binary: 3, scalar_work: 1}, 0.8, 4, 3
        tiles.dtypes, tiles.shape, tiles.whole = ["float32"], (2, 16), 0.95
    crowded = "memory_planning" in w.keys and math.prod(tiles.shape) < 1000
    if crowded:
        _crowd(w, tiles)
    with tiles.lifetime():
        for _ in range(w.pick(0, 1, 2)):
            tiles.new(tiles.dtypes[0], tiles.shape)
        statements(w, tiles, count, depth)
    if crowded:
        _crowd(w, tiles)


def _crowd(w, tiles):
    """The planner shares addresses only when space is short, which two of these tiles make it."""
    ballast, out = tiles.declare("int32", [33000]), w.tensor("out", "int32", [tiles.core.most + 1, 8])
    tiles.statement(f"T.tile.fill({ballast}, 7)")
    tiles.statement(f"T.copy({ballast}[0:8], {out}[{tiles.core}, :])")
