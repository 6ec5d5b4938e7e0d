"""Whole rows at once. Each function has vector instructions beside its interpreted meaning."""

from backend_sim.native.intrinsics import llvm, load, load_signed, store, wrap
from isa_spec.simt import WARP

_ROW, _WORDS = f"<{WARP} x i64>", f"<{WARP} x i32>"
_LANES = "<" + ", ".join(f"i64 {lane}" for lane in range(WARP)) + ">"
_READ = ("%pointer = inttoptr i64 %row to ptr", f"%values = load {_ROW}, ptr %pointer, align 8")
_AS_MASK = (f"%bits = bitcast <{WARP} x i1> %holds to i32", "%result = zext i32 %bits to i64")


def _spread(name: str) -> tuple[str, str]:
    return (
        f"%{name}.0 = insertelement {_ROW} poison, i64 %{name}, i32 0",
        f"%{name}.all = shufflevector {_ROW} %{name}.0, {_ROW} poison, {_WORDS} zeroinitializer",
    )


@llvm(
    *_READ,
    *_spread("start"),
    *_spread("span"),
    f"%above = sub {_ROW} %values, %start.all",
    f"%holds = icmp ule {_ROW} %above, %span.all",
    *_AS_MASK,
)
def lanes_within(row: int, start: int, span: int) -> int:
    """Those that hold from `start` to `start + span`."""
    return sum((0 <= load(row + 8 * lane, 8) - start <= span) << lane for lane in range(WARP))


def nonzero_lanes(row: int) -> int:
    return lanes_within(row, 0, 0) ^ (1 << WARP) - 1


@llvm(
    *_READ,
    *_spread("offset"),
    *_spread("low_bits"),
    f"%sums = add {_ROW} %values, %offset.all",
    f"%rests = and {_ROW} %sums, %low_bits.all",
    f"%holds = icmp eq {_ROW} %rests, zeroinitializer",
    *_AS_MASK,
)
def aligned_lanes(row: int, offset: int, low_bits: int) -> int:
    return sum((load(row + 8 * lane, 8) + offset & low_bits == 0) << lane for lane in range(WARP))


@llvm(
    *_READ,
    *_spread("start"),
    *_spread("step"),
    f"%steps = mul {_ROW} %step.all, {_LANES}",
    f"%ramp = add {_ROW} %steps, %start.all",
    f"%holds = icmp eq {_ROW} %values, %ramp",
    *_AS_MASK,
)
def lanes_on_ramp(row: int, start: int, step: int) -> int:
    return sum((load(row + 8 * lane, 8) == wrap(start + lane * step)) << lane for lane in range(WARP))


@llvm("%pointer = inttoptr i64 %row to ptr", *_spread("value"), f"store {_ROW} %value.all, ptr %pointer, align 8")
def fill_row(row: int, value: int) -> None:
    for lane in range(WARP):
        store(row + 8 * lane, 8, value)


@llvm(
    "%from = inttoptr i64 %address to ptr",
    "%pointer = inttoptr i64 %row to ptr",
    f"%words = load {_WORDS}, ptr %from, align 1",
    f"%signed = sext {_WORDS} %words to {_ROW}",
    f"%unsigned = zext {_WORDS} %words to {_ROW}",
    f"%values = select i1 %is_signed, {_ROW} %signed, {_ROW} %unsigned",
    f"store {_ROW} %values, ptr %pointer, align 8",
)
def load_words(row: int, address: int, is_signed: bool) -> None:
    """From 32 neighbouring elements of 4 bytes."""
    for lane in range(WARP):
        store(row + 8 * lane, 8, (load_signed if is_signed else load)(address + 4 * lane, 4))


@llvm(
    *_READ,
    "%to = inttoptr i64 %address to ptr",
    f"%words = trunc {_ROW} %values to {_WORDS}",
    f"store {_WORDS} %words, ptr %to, align 1",
)
def store_words(row: int, address: int) -> None:
    for lane in range(WARP):
        store(address + 4 * lane, 4, load(row + 8 * lane, 8))
