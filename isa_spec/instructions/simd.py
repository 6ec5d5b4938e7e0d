"""The 950's register code: the instructions of a `simd` function, and the call that runs one.

`meaning(o, *sources)` takes the lanes of each register operand along the last axis, and returns those of `dst`.
Arithmetic is defined by the UB-to-UB instruction of the same name, so that the two agree to the last bit.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from isa_spec.dtypes import DType
from isa_spec.instructions.scalar import COMPARISONS
from isa_spec.instructions.vector import FLOATS, WORDS, scalar_lane
from isa_spec.instructions.vector_cross_lane import REDUCTIONS, tree_reduce
from isa_spec.machine import REPEAT, Arch, Core, Dialect, Memory, Pipe
from isa_spec.numerics import widen
from isa_spec.record import OPCODES, Cost, Effect, Form, Kind, Opcode, Operand, Operands, count, instruction

VECTOR_REGISTERS, MASK_REGISTERS, LOOP_LEVELS = 32, 8, 4
VECTORS = tuple(f"v{number}" for number in range(VECTOR_REGISTERS))
MASKS = tuple(f"m{number}" for number in range(MASK_REGISTERS))
ADDRESSES = tuple(f"a{number}" for number in range(16))
INTEGERS = tuple(f"p{number}" for number in range(16))
REALS = tuple(f"f{number}" for number in range(16))
"""With `ADDRESSES` and `INTEGERS`, the parameters of a function. Its call gives their values."""
STRIDES = tuple(f"s{level}" for level in range(LOOP_LEVELS))
MOST_TRIPS = 65535
LONGEST_CALL = 1 << 32
"""In instructions. Nothing can interrupt a call, and four loops could make one outlast any run."""
ELEMENTS = tuple(dtype for dtype in DType if 8 <= dtype.bits <= 32)

_SCALAR = Operand("scalar", Kind.VALUE)
_STRIDES = tuple(count(name, 1 << 24, default=0) for name in STRIDES)
_LANES = count("lanes", REPEAT, default=REPEAT, least=1)
_UNDER_MASK = Operand("mask", Kind.MASK, named=True, default=0)
_BLOCK_STRIDE = count("blk", 4095, default=1)
_TABLE = count("elements", 1 << 20, least=1)


def _vectors(*names: str) -> list[Operand]:
    return [Operand(name, Kind.VECTOR) for name in names]


def _masks(*names: str) -> list[Operand]:
    return [Operand(name, Kind.MASK) for name in names]


_PLACE = Operand("place", Kind.ADDRESS, memories=(Memory.UB,))


def _define(
    mnemonic: str,
    doc: str,
    cost: str,
    *operands: Operand,
    meaning: Callable[..., Any] = lambda o: None,
    suffixes: tuple[str, ...] = (),
    forms: Iterable[Form] = ((),),
) -> Opcode:
    return instruction(
        mnemonic,
        *operands,
        effect=Effect.REGISTERS,
        pipe=Pipe.V,
        cores=(Core.VECTOR,),
        suffixes=suffixes,
        forms={Arch.A5: tuple(forms)},
        cost=Cost(cost),
        doc=doc,
        dialects=(Dialect.SIMD,),
    )(meaning)


def _typed(dtypes: Iterable[DType]) -> dict[str, Any]:
    return {"suffixes": ("dtype",), "forms": [(dtype,) for dtype in dtypes]}


CALL = instruction(
    "call_simd",
    Operand("function", Kind.TEXT),
    *(Operand(name, Kind.ADDRESS, named=True, default=0, memories=(Memory.UB,)) for name in ADDRESSES),
    *(Operand(name, Kind.INT, named=True, default=0) for name in INTEGERS),
    *(Operand(name, Kind.FLOAT, named=True, default=0) for name in REALS),
    effect=Effect.CALL_REGISTERS,
    pipe=Pipe.V,
    cores=(Core.VECTOR,),
    forms={Arch.A5: ((),)},
    cost=Cost("simd_call"),
    doc="Run a `simd` function as one piece of work on pipe V.\n\n"
    "The function reads the operands by their names, and needs every address that it names. Its registers start as "
    "zeros. The footprints of the call are those of the function's loads and stores.",
)(lambda o: None)

LOOP = _define(
    "rloop",
    f"Repeat what comes before the matching `rend`. Loops nest {LOOP_LEVELS} deep, and level 0 is the outermost.",
    "simd_mask",
    Operand("trips", Kind.INT, limits=(0, MOST_TRIPS)),
)
END = _define("rend", "End the innermost `rloop`.", "simd_mask")
BARRIER = _define(
    "rbarrier", "Hold later loads until earlier stores are complete. Without it, they race.", "simd_barrier"
)
LOAD = _define(
    "rld",
    "Load the first `lanes` lanes, or those of them whose bit is set in `mask`. The others become 0.\n\n"
    "Each iteration of the loop at level k moves the address on by `sk` bytes. With `blk` other than 1, the eight "
    "blocks of a whole register lie so many blocks apart.",
    "simd_load",
    *_vectors("dst"),
    _PLACE,
    _LANES,
    _UNDER_MASK,
    _BLOCK_STRIDE,
    *_STRIDES,
    **_typed(ELEMENTS),
)
LOAD_ONE = _define(
    "rldb", "Load one element into every lane.", "simd_load", *_vectors("dst"), _PLACE, *_STRIDES, **_typed(ELEMENTS)
)
STORE = _define(
    "rst",
    "Store the lanes that `rld` would load.",
    "simd_store",
    _PLACE,
    *_vectors("a"),
    _LANES,
    _UNDER_MASK,
    count("blk", 4095, default=1, least=1),
    *_STRIDES,
    **_typed(ELEMENTS),
)
_INDEXED = _typed(dtype for dtype in ELEMENTS if dtype.size > 1)
GATHER = _define(
    "rgather",
    "Lane k takes element `index[k]` of a table, where an index is unsigned and as wide as an element.\n\n"
    "A lane whose index is outside the table is undefined: all ones. Lanes that are masked off become 0.",
    "simd_indexed",
    *_vectors("dst"),
    _PLACE,
    *_vectors("index"),
    _TABLE,
    _LANES,
    _UNDER_MASK,
    *_STRIDES,
    **_INDEXED,
)
SCATTER = _define(
    "rscatter",
    "Store lane k as element `index[k]` of a table, unless that is outside it. Of equal indices, the last wins.",
    "simd_indexed",
    _PLACE,
    *_vectors("a", "index"),
    _TABLE,
    _LANES,
    _UNDER_MASK,
    *_STRIDES,
    **_INDEXED,
)
FIRST = _define(
    "mask_first",
    "Set the first `count - step * i` bits of a mask, and at most `lanes`, where i counts the loop at `level`.\n\n"
    "A `step` is 0, or at least `lanes`. A load or store under such a mask touches no other bytes.",
    "simd_mask",
    *_masks("dst"),
    Operand("count", Kind.INT, limits=(0, (1 << 31) - 1)),
    _LANES,
    count("step", 1 << 24, default=0),
    count("level", LOOP_LEVELS - 1, default=0),
)
RAMP = _define(
    "rramp",
    "dst = scalar + the lane's number, plus `sk` for each iteration of the loop at level k.",
    "simd_alu",
    *_vectors("dst"),
    _SCALAR,
    *_STRIDES,
    **_typed((DType.I32,)),
)
_define(
    "rdup",
    "dst = scalar.",
    "simd_alu",
    *_vectors("dst"),
    _SCALAR,
    meaning=lambda o: np.full(REPEAT // o.dtype.size, scalar_lane(o)),
    suffixes=("dtype",),
    forms=OPCODES["vdup"].forms[Arch.A5],
)
MOVE = _define("rmov", "dst = a.", "simd_alu", *_vectors("dst", "a"), meaning=lambda o, a: a)
SPREAD = _define(
    "rspread",
    "Every lane takes lane 0 of a.",
    "simd_alu",
    *_vectors("dst", "a"),
    meaning=lambda o, a: np.broadcast_to(a[..., :1], a.shape),
    **_typed((DType.U8, *WORDS)),
)
SELECT = _define(
    "rsel",
    "Lane k takes a if bit k of `bits` is 1, else b.",
    "simd_alu",
    *_vectors("dst"),
    *_masks("bits"),
    *_vectors("a", "b"),
    meaning=lambda o, bits, a, b: np.where(bits, a, b),
    **_typed((DType.U8, *WORDS)),
)
REDUCE = _define(
    "rreduce",
    "Combine the first `lanes` lanes, or those of them in `mask`, pairwise into lane 0. The other lanes become 0.",
    "simd_reduce",
    *_vectors("dst", "a"),
    _LANES,
    _UNDER_MASK,
    meaning=lambda o, a, active: tree_reduce(
        REDUCTIONS[o.how][0], np.where(active, a, a.dtype.type(REDUCTIONS[o.how][1]))
    )[..., None],
    suffixes=("how", "dtype"),
    forms=[(how, dtype) for how in REDUCTIONS for dtype in FLOATS],
)
MASK_LOGIC = {
    "mask_and": (np.logical_and, "a & b"),
    "mask_or": (np.logical_or, "a | b"),
    "mask_not": (np.logical_not, "~a"),
    "mask_mov": (np.positive, "a"),
}
for _name, (_function, _text) in MASK_LOGIC.items():
    _define(
        _name,
        f"dst = {_text}, on masks.",
        "simd_mask",
        *_masks("dst", *"ab"[: _function.nin]),
        meaning=lambda o, *bits, function=_function: function(*(each.view(np.uint8) for each in bits)).astype(bool),
    )
for _name, _other in (("rcmp", Operand("b", Kind.VECTOR)), ("rcmps", _SCALAR)):
    _define(
        _name,
        f"Compare a with {_other.name}. Lane k gives bit k of the mask, whose other bits become 0.",
        "simd_alu",
        *_masks("dst"),
        *_vectors("a"),
        _other,
        meaning=lambda o, a, *b: COMPARISONS[o.test](widen(a, o.dtype), widen(b[0] if b else scalar_lane(o), o.dtype)),
        suffixes=("test", "dtype"),
        forms=OPCODES["vcmp"].forms[Arch.A5],
    )


class _Held:
    """Lanes in a register, as the meaning of a UB-to-UB instruction takes them."""

    def __init__(self, lanes: Any = None) -> None:
        self.lanes = lanes

    def read(self) -> Any:
        return self.lanes

    def write(self, lanes: np.ndarray) -> None:
        self.lanes = lanes


def _as(mnemonic: str, o: Operands, *sources: np.ndarray) -> np.ndarray:
    result = _Held()
    OPCODES[mnemonic].meaning(o, result, *map(_Held, sources))
    return result.lanes


COUNTERPARTS = {
    f"r{name}": (f"v{name}", cost)
    for cost, names in {
        "simd_arithmetic": "add adds sub mul muls max maxs min mins",
        "simd_alu": "and or not shl shr abs relu",
        "simd_exp": "exp ln sqrt",
        "simd_divide": "div rec rsqrt",
        "simd_convert": "conv",
    }.items()
    for name in names.split()
}
"""The UB-to-UB instruction that does the same, and the cost."""

for _name, (_own, _cost) in COUNTERPARTS.items():
    _twin = OPCODES[_own]
    _define(
        _name,
        "Convert as `vconv` does, between the first lanes of two registers. The rest of dst becomes 0."
        if _own == "vconv"
        else _twin.doc,
        _cost,
        *(_SCALAR if each.name == "scalar" else _vectors(each.name)[0] for each in _twin.operands if not each.named),
        meaning=lambda o, *sources, own=_own: _as(own, o, *sources),
        suffixes=_twin.suffixes,
        forms=[
            form
            for form in _twin.forms[Arch.A5]
            if DType.I64 not in form and form[:2] != (DType.I32, DType.F16)  # which applies the core's scale
        ],
    )
_define(
    "rexpsub",
    "dst = exp(a - b), with the difference rounded first.",
    "simd_exp",
    *_vectors("dst", "a", "b"),
    meaning=lambda o, a, b: _as("vexp", o, _as("vsub", o, a, b)),
    **_typed(FLOATS),
)
_define(
    "rmla",
    "dst = a * b + c, with the product rounded first.",
    "simd_alu",
    *_vectors("dst", "a", "b", "c"),
    meaning=lambda o, a, b, c: _as("vadd", o, _as("vmul", o, a, b), c),
    **_typed(FLOATS),
)
