"""What threads do beyond arithmetic, and the call that starts them.

Their addresses differ from lane to lane, so these records have no footprints: `backend_sim.simt` carries them out.
"""

from isa_spec.dtypes import DType
from isa_spec.instructions.simt_arithmetic import (
    ELEMENTS,
    INTEGERS,
    NUMBERS,
    RESULT,
    integers,
    thread_instruction,
    values,
)
from isa_spec.machine import Arch, Core, Memory, Pipe
from isa_spec.record import Cost, Effect, Kind, Operand, address, count, instruction
from isa_spec.simt import BARRIERS, CALL, MOST_STACK, MOST_THREADS, PARAMETERS, WARP

LOAD_HINTS = ("ca", "cg", "direct", "volatile")
STORE_HINTS = ("wt", "cg", "volatile")
ATOMICS = ("add", "sub", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas")
INTEGER_ATOMICS = ("and", "or", "xor", "inc", "dec")
SHUFFLES = ("idx", "up", "down", "xor")
REDUCTIONS = ("add", "min", "max", "and", "or")

_WHEN = Operand("when", Kind.INT, named=True, default=1)
_PLACE = address("place", Memory.GM, Memory.UB, align=None)
_TARGET = Operand("target", Kind.LABEL)
_SLOT = (count("base", MOST_STACK, default=0), count("size", MOST_STACK, least=1))

instruction(
    CALL,
    Operand("function", Kind.TEXT),
    count("x", MOST_THREADS, least=1),
    count("y", MOST_THREADS, default=1, least=1),
    count("z", MOST_THREADS, default=1, least=1),
    count("bounds", MOST_THREADS, default=0),
    count("reserve", 1 << 24, default=0),
    *(Operand(name, Kind.INT, named=True, default=0) for name in PARAMETERS),
    effect=Effect.CALL_THREADS,
    pipe=Pipe.V,
    cores=(Core.VECTOR,),
    forms={Arch.A5: ((),)},
    cost=Cost("simt_call", lambda o: o.x),
    doc="Run a `simt` function on x by y by z threads, as one piece of work on pipe V.\n\n"
    "`bounds` is the most threads that it was compiled for, which sets its registers; 0 means just these. `reserve` "
    "bytes of UB are kept from the data cache. The function reads `p0` and the rest as registers.",
    in_order=lambda o: 1,
)(lambda o: None)

thread_instruction(
    "tld",
    "Load an element, or give 0 where `when` is 0.\n\n"
    "From GM, `ca` goes through the data cache, `cg` only through L2, and `direct` allocates in neither. `volatile` is "
    "`cg` that counts as an atomic access.",
    RESULT,
    _PLACE,
    _WHEN,
    hint=LOAD_HINTS,
    dtype=ELEMENTS,
)
thread_instruction(
    "tst",
    "Store an element, except where `when` is 0.\n\n"
    "GM is always written through to L2. `wt` also keeps the line in the data cache, and `cg` does not. `volatile` is "
    "`cg` that counts as an atomic access.",
    _PLACE,
    *values("a"),
    _WHEN,
    hint=STORE_HINTS,
    dtype=ELEMENTS,
)
_UPDATE = (_PLACE, *values("a"), Operand("expected", Kind.VALUE, named=True, default=0), _WHEN)
thread_instruction(
    "tatom",
    "Update an element atomically, lowest lane first, and give its old value.\n\n"
    "`exch` stores `a`, and `cas` does if the element has the bits of `expected`. `inc` counts up to `a` and then from "
    "0; `dec` counts down to 0 and then from `a`. It orders no other access.",
    RESULT,
    *_UPDATE,
    how=ATOMICS,
    dtype=NUMBERS,
)
thread_instruction(
    "tred", "`tatom` with no result. For 32 bits or fewer it is much cheaper.", *_UPDATE, how=ATOMICS, dtype=NUMBERS
)
thread_instruction(
    "tprefetch", "Start to bring a line of GM into the data cache.", address("place", Memory.GM, align=1), _WHEN
)
thread_instruction(
    "tld_stack",
    "Load from `offset` in the `size` bytes that start at `base` in the thread's own stack.",
    RESULT,
    *integers("offset"),
    *_SLOT,
    dtype=ELEMENTS,
)
thread_instruction(
    "tst_stack", "Store to the thread's own stack.", *integers("offset"), *values("a"), *_SLOT, dtype=ELEMENTS
)

thread_instruction("tjump", "Go to a label.", _TARGET)
thread_instruction(
    "tbranch",
    "Lanes whose condition is zero (`z`), or is not (`nz`), go to a label.\n\n"
    "When a warp's lanes part, those earliest in the text run first, and lanes rejoin when they reach one place.",
    *integers("condition"),
    _TARGET,
    on=("z", "nz"),
)
thread_instruction(
    "tbarrier",
    "Wait for all the block's threads, or for `threads` of them at barrier `id`, and see their earlier accesses.",
    count("id", BARRIERS - 1, default=0),
    count("threads", MOST_THREADS, default=0),
)
thread_instruction(
    "tbarrier_count",
    "A barrier that gives the number of threads whose condition is not 0.",
    RESULT,
    *integers("condition"),
)
thread_instruction("tbarrier_warp", "Order the earlier accesses of a warp's lanes before their later ones.")
thread_instruction("tbarrier_grid", "A barrier for all threads of the launch, whose blocks must be resident together.")
thread_instruction(
    "tfence",
    "Complete this thread's earlier accesses, as its block or the whole device sees them. It waits for no thread.",
    scope=("block", "device"),
)
thread_instruction("tinvalidate", "Empty the core's data cache, so that later loads see what other cores wrote.")
thread_instruction("tsleep", "Leave the warp idle for as long as its first active lane says.", *integers("nanoseconds"))

thread_instruction(
    "tshuffle",
    "Read `a` from lane `b`, from `b` lanes below or above, or from this lane's number xor `b`.\n\n"
    "Lanes count within groups of `width`. One whose source is outside its group keeps its own value, and a source "
    "that is not active gives an undefined one.",
    RESULT,
    *values("a"),
    *integers("b"),
    count("width", WARP, default=WARP, least=1),
    mode=SHUFFLES,
    dtype=NUMBERS,
)
thread_instruction("tballot", "A bit for each active lane whose condition is not 0.", RESULT, *integers("condition"))
thread_instruction(
    "treduce",
    "Combine `a` over the active lanes, as a tree that first pairs lanes 16 apart. Every lane gets the result.",
    RESULT,
    *values("a"),
    how=REDUCTIONS,
    dtype=NUMBERS,
)
thread_instruction(
    "tprint",
    "Add a piece of C's printf to each active lane's text. With `last`, print the texts in the order of the lanes.",
    Operand("format", Kind.TEXT),
    Operand("value", Kind.INT, named=True, default=0),
    count("last", 1, default=1),
)


def has_atomic(how: str, dtype: DType, memory: Memory) -> bool:
    fits_memory = dtype.bits < 64 or memory is Memory.GM
    return fits_memory and dtype in (INTEGERS if how in INTEGER_ATOMICS else NUMBERS)
