"""The vector instructions that compute a legal expression over one strip of lanes."""

from collections import Counter
from dataclasses import dataclass

from compiler.ir.arithmetic import ceil_div, divides
from compiler.ir.build import FALSE, ONE, ZERO, call, cast, constant, expr
from compiler.ir.nodes import Address, Call, Const, Expr, Mask, node
from compiler.ir.traverse import is_lanewise
from compiler.lowering.builder import Builder
from compiler.lowering.operand import Operand
from compiler.lowering.recipes import Primitive, primitive
from isa_spec.dtypes import DType
from isa_spec.formula import round_up
from isa_spec.instructions import OPCODES
from isa_spec.machine import BLOCK, MASK_BITS, REPEAT


@node
class Bits(Expr):
    """Bool lanes packed eight to a byte. With `reused`, each repeat reads the first of them again."""

    address: Address
    reused: bool = False

    @property
    def dtype(self) -> DType:
        return DType.BOOL


@dataclass(frozen=True)
class Strip:
    """`rows` repeats of `lanes` lanes each, or if `rows` is None, a flat run of `lanes`."""

    lanes: Expr
    rows: Expr | None = None
    first: Expr = ZERO
    """The number of its first lane."""


def lane_nodes(value: Expr) -> list[Expr]:
    """The distinct lane-wise nodes of an expression, operands before their users."""
    found: dict[Expr, None] = {}

    def visit(current: Expr) -> None:
        if current not in found and is_lanewise(current):
            for arg in current.args if isinstance(current, Call) else ():
                visit(arg)
            found[current] = None

    visit(value)
    return list(found)


def needs_scratch(value: Expr) -> bool:
    return any(isinstance(item, Call) and item is not value for item in lane_nodes(value))


def most_live(value: Expr) -> int:
    """How many intermediate results are held at once, bits aside."""
    calls = [item for item in lane_nodes(value) if isinstance(item, Call)]
    last_reader = {arg: item for item in calls for arg in item.args}
    live: set[Expr] = set()
    most = 0
    for item in calls[:-1]:
        live -= {arg for arg in item.args if last_reader[arg] is item}
        if item.dtype is not DType.BOOL:
            live.add(item)
        most = max(most, len(live))
    return most


def flat_mask(lanes: Expr, dtype: DType) -> tuple[Mask, int]:
    """The mask and repeat count for a flat run: normal mode where it will do, else counter mode."""
    count, width = constant(lanes), REPEAT // dtype.size
    if count is not None and width <= MASK_BITS:
        if count % width == 0 and count // width <= 255:
            return Mask(expr(MASK_BITS)), count // width
        if count < width:
            return Mask(lanes), 1
    return Mask(lanes, counter=True), 1


class StripWriter:
    """An operand's strides are (row, lane) in elements. A lane stride of 0 rereads one block of equal elements."""

    def __init__(self, builder: Builder, strip: Strip) -> None:
        self.b, self.strip = builder, strip
        self._places: dict[Expr, Operand | Bits] = {}
        self._readers: Counter[Expr] = Counter()
        self._scratch: set[Expr] = set()
        self._combines_bits = False

    def write(self, dst: Operand | Bits, value: Expr) -> None:
        while isinstance(value, Call) and value.function == "reinterpret":
            value = value.args[0]
        nodes = lane_nodes(value)
        self._readers.update(arg for item in nodes if isinstance(item, Call) for arg in item.args)
        calls = (item for item in nodes if isinstance(item, Call) and item.dtype is DType.BOOL)
        self._combines_bits = any(item.function in ("and", "or", "not") for item in calls)
        for item in nodes:
            if isinstance(item, Operand | Bits):
                self._places[item] = item
            elif isinstance(item, Call):
                self._places[item] = self._compute(item, dst if item is value else None)
        if not nodes:
            self._fill(dst, value)
        elif not isinstance(value, Call):
            self._issue(Primitive(f"vcopy.{value.type.raw}", (value,), value.type.raw), value.type, dst)

    def _compute(self, value: Call, dst: Operand | Bits | None) -> Operand | Bits:
        if value.function == "reinterpret":
            return self._places[value.args[0]]
        if value.function == "lane":
            step: Primitive | None = Primitive(
                f"vramp.{value.dtype}", (), value.dtype, cast(self.strip.first, value.dtype)
            )
        else:
            step = primitive(value, self.b.arch)
        assert step is not None, "the expression was not made legal"
        if dst is None:
            dst = self._dying(value) or self._new_scratch(value.dtype)
            self._scratch.add(value)
        self._issue(step, value.dtype, dst)
        return dst

    def _dying(self, value: Call) -> Operand | Bits | None:
        """Scratch of the result's kind that only this call reads."""
        for arg in value.args:
            same_kind = arg.type.size == value.dtype.size and (arg.type is DType.BOOL) == (value.dtype is DType.BOOL)
            if arg in self._scratch and self._readers[arg] == 1 and same_kind:
                return self._places[arg]
        return None

    def _new_scratch(self, dtype: DType) -> Operand | Bits:
        lanes = self.b.greatest(self.strip.lanes)
        if dtype is DType.BOOL:
            bits = Bits(Address(self.b.temporary(DType.U8, round_up(lanes, 16) // 8, name="bits"), ZERO))
            # A compare may end on an odd byte, but logic on its bits reads whole 16-bit words.
            ragged = self._combines_bits and not divides(2, ceil_div(self.strip.lanes, 8))
            return self._fill(bits, FALSE) if ragged else bits
        pitch = round_up(lanes, BLOCK // dtype.size)
        return Operand(self.b.temporary(dtype, self.b.greatest(self.strip.rows or 1) * pitch), ZERO, (pitch, 1))

    def _spread(self, scalar: Expr, dtype: DType) -> Operand | Bits:
        """A scalar where an instruction wants a vector: one block of it, read with strides of 0."""
        if dtype is DType.BOOL:
            return self._fill(self._new_scratch(dtype), scalar)
        block = Operand(self.b.temporary(dtype, BLOCK // dtype.size, name="splat"), ZERO, (0, 0))
        kind, pattern = fill_pattern(scalar, dtype)
        self.b.instr(f"vdup.{kind}", block.address, pattern, repeat=1, mask=Mask(expr(BLOCK // kind.size)))
        return block

    def _fill(self, dst: Operand | Bits, scalar: Expr) -> Operand | Bits:
        if isinstance(dst, Bits):
            ones = call("select", scalar, Const(0xFFFF), ZERO)
            self._issue(Primitive("vdup.u16", (), DType.U16, ones), DType.BOOL, dst)
        else:
            kind, pattern = fill_pattern(scalar, dst.dtype)
            self._issue(Primitive(f"vdup.{kind}", (), kind, pattern), dst.dtype, dst)
        return dst

    def _issue(self, step: Primitive, result: DType, dst: Operand | Bits) -> None:
        mnemonic = step.spelling.split(".")[0]
        typed_by = next((source.type for source in step.sources if is_lanewise(source)), result)
        spread_as = result if mnemonic.startswith("vsel") else typed_by
        kinds = [DType.BOOL if mnemonic.startswith("vsel") else spread_as, *(spread_as for _ in step.sources)]
        sources = [
            self._places.get(each) or self._spread(each, kind) for each, kind in zip(step.sources, kinds, strict=False)
        ]
        places = dict(zip((operand.name for operand in OPCODES[mnemonic].operands), (dst, *sources), strict=False))
        on_bits = all(isinstance(place, Bits) for place in places.values())
        lanes = self.strip.lanes
        fields: dict[str, int] = {}
        if on_bits:
            lanes = ceil_div(lanes, 16)
        elif mnemonic != "vconv" and isinstance(dst, Operand):
            lanes = lanes * result.size // step.dtype.size  # bitwise work counts lanes of its own width
        for name, place in places.items():
            if isinstance(place, Operand):
                fields |= self._strides(name, place, step.dtype if mnemonic == "vconv" else place.dtype)
            elif place.reused:
                fields["reuse_bits"] = 1
        if self.strip.rows is None:
            mask, whole_repeats = flat_mask(lanes, step.dtype)
            repeats = expr(whole_repeats)
        else:
            full = constant(lanes) == REPEAT // step.dtype.size
            mask, repeats = Mask(expr(MASK_BITS) if full else lanes), self.strip.rows
        scalar = [] if step.scalar is None else [step.scalar]
        addresses = [place.address for place in places.values()]
        self.b.instr(step.spelling, *addresses, *scalar, repeat=repeats, mask=mask, **fields)

    def _strides(self, name: str, place: Operand, widest: DType) -> dict[str, int]:
        row, lane = place.strides
        if self.strip.rows is None or self.strip.rows == ONE:
            step = lane * REPEAT * place.dtype.size // widest.size
        else:
            step = row * place.dtype.size
        return {f"{name}_blk": lane, f"{name}_rep": step // BLOCK}


def fill_pattern(scalar: Expr, dtype: DType) -> tuple[DType, Expr]:
    """The type and value with which `vdup` makes elements of `dtype`."""
    if dtype.size > 1:
        return dtype, scalar
    return DType.U16, call("mul", as_byte(scalar, dtype), Const(0x101), dtype=DType.U16)


def as_byte(scalar: Expr, dtype: DType) -> Expr:
    """The bits of an 8-bit element."""
    return call("reinterpret", scalar, dtype=DType.U8) if dtype.is_float else cast(scalar, DType.U8)
