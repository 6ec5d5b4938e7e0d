"""What becomes of a tile of products: the part that the fixpipe can do, or the loop that the vector cores run."""

from dataclasses import dataclass, replace

from compiler.analysis.regions import share_bytes
from compiler.ir.arithmetic import bounds, compare
from compiler.ir.build import FALSE, TRUE, ZERO, call, cast, const, view, whole
from compiler.ir.nodes import Assign, Call, Const, Expr, Load, Op, Parallel, Store, View
from compiler.ir.traverse import find, is_pure, rewrite, substitute, uses
from compiler.passes.fuse import forward_stores, identity_indices
from compiler.passes.tile.grid import Tiler, bytes_per_lane
from compiler.passes.tile.matmul.problem import Result, Rows
from isa_spec.instructions import OPCODES
from isa_spec.instructions.cube import accumulator_of
from isa_spec.machine import Memory

_SLOW_FUNCTIONS = {"exp": 2, "div": 2, "log": 2, "sqrt": 2, "sigmoid": 7, "tanh": 20, "erf": 30, "sin": 25, "cos": 25}
"""Roughly, in repeats of an add. It only ranks plans."""


@dataclass(frozen=True)
class Folded:
    """`out = max(products + bias, 0)`, either step being optional."""

    out: View
    bias: View | None
    relu: bool


@dataclass(frozen=True)
class Epilogue:
    loop: Parallel
    """Over the whole result. It reads each sum of products as `product`."""
    product: Load
    folded: Folded | None
    obstacle: str
    """Why it is not folded."""

    def reading(self, value: Expr) -> Parallel:
        """The loop, with `value` for each sum of products."""
        return replace(self.loop, body=rewrite(self.loop.body, lambda node: value if node == self.product else node))

    def summary(self, fallback: View) -> Result:
        stores = [store for store in find(self.loop.body, Store) if len(store.buffer.shape) > 1]
        out = self.folded.out if self.folded else whole(stores[-1].buffer) if stores else fallback
        calls = [each for each in find(self.loop.body, Call) if each.dtype.is_float]
        repeats = sum(_SLOW_FUNCTIONS.get(each.function, 1) for each in calls)
        others = bytes_per_lane(self.loop) - self.product.dtype.size - out.buffer.dtype.size
        has_bias = bool(self.folded and self.folded.bias)
        return Result(Rows.of(out), bool(self.folded), has_bias, max(repeats, 1), max(others, 0))


def epilogue_of(gemm: Op, after: Parallel | None, tiler: Tiler) -> Epilogue:
    c, accumulator = gemm["c"], accumulator_of(gemm["a"].buffer.dtype)
    loop = after or Parallel(tuple(tiler.var("i") for _ in c.extents), c.extents, (), loc=gemm.loc)
    own = tuple(start + index for start, index in zip(c.origin, identity_indices(loop), strict=True))
    product = Load(tiler.buffer("products", accumulator, c.extents, Memory.GM), loop.vars)
    value: Expr = product
    init = gemm.args.get("init", FALSE)
    if init != TRUE:
        value = call("select", init, value, call("add", cast(Load(c.buffer, own), accumulator), value))
    loop = replace(loop, body=(Store(c.buffer, own, cast(value, c.buffer.dtype), loc=gemm.loc), *loop.body))
    private = {store.buffer for store in find(loop.body, Store) if store.buffer.storage not in tiler.needed}
    loop = forward_stores(loop, private, tiler.context.names)
    folded = "it adds to the old result" if init != TRUE else _fold(loop, product, tiler)
    return Epilogue(loop, product, *((None, folded) if isinstance(folded, str) else (folded, "")))


def _fold(loop: Parallel, product: Load, tiler: Tiler) -> Folded | str:
    *bindings, store = loop.body
    if not isinstance(store, Store) or not all(isinstance(s, Assign) and not s.var.mutable for s in bindings):
        return "it does more than store one result"
    for binding in reversed(bindings):
        assert isinstance(binding, Assign)
        store = substitute(store, {binding.var: binding.value})
    out = _swept(store, loop)
    if out is None:
        return "its result is not stored in the order of the product"
    arch, final = tiler.context.platform.arch, store.buffer.dtype
    if not OPCODES["fixpipe"].supports(arch, product.dtype, final):
        return f"the fixpipe cannot make {final.long_name} from {product.dtype.long_name}"
    value, relu, bias = store.value, False, None
    while isinstance(value, Call) and value.dtype in (final, product.dtype):
        others = [arg for arg in value.args if not (isinstance(arg, Const) and arg == const(0, arg.dtype))]
        if value.function == "cast" and (value.args[0].type, value.dtype) == (product.dtype, final):
            value = value.args[0]
        elif value.function == "max" and len(others) == 1:
            value, relu = others[0], True  # rounding keeps the sign, so it may come before or after
        else:
            break
    if isinstance(value, Call) and value.function == "add" and value.dtype is product.dtype and product in value.args:
        bias = _bias(value.args[1 - value.args.index(product)], loop, store, tiler)
        value = product if bias else value
    if value == product:
        return Folded(out, bias, relu)
    if isinstance(value, Call) and value.function == "mul":
        return "the fixpipe keeps only 10 bits of a scale's mantissa, which would change values"
    return "the fixpipe does only a bias for each column, a ReLU and one rounding"


def _swept(store: Store, loop: Parallel) -> View | None:
    """The box that a store fills, if its indices are the loop's in their order, from a corner inside the tensor."""
    if len(store.indices) != len(loop.vars):
        return None
    origin = [index - own for index, own in zip(store.indices, identity_indices(loop), strict=True)]
    if any(uses(start, loop.vars) or not is_pure(start) or bounds(start)[0] < 0 for start in origin):
        return None
    return view(store.buffer, origin, loop.extents)


def _bias(term: Expr, loop: Parallel, store: Store, tiler: Tiler) -> View | None:
    load = term.args[0] if isinstance(term, Call) and term.function == "cast" else term
    if (
        not isinstance(load, Load)
        or share_bytes(load.buffer, store.buffer)
        or load.dtype.is_float != term.type.is_float
    ):
        return None
    *lead, column = load.indices
    whole_row = column == identity_indices(loop)[-1] and compare("le", loop.extents[-1], load.buffer.shape[-1]) == TRUE
    if not whole_row or any(index != ZERO for index in lead) or len(load.indices) != len(load.buffer.shape):
        return None
    if not OPCODES["load_bias"].supports(tiler.context.platform.arch, load.dtype):
        return None
    if tiler.context.options.portable:
        tiler.context.explain("portable", "the bias table", loop.loc, taken=False)
        return None
    return view(load.buffer, [0] * len(load.indices), [*(1 for _ in lead), loop.extents[-1]])
