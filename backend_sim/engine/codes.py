"""The formats that the decoder writes and the engine reads.

The classes are namespaces of ints rather than enums, which would slow the interpreted engine severalfold.
"""

from isa_spec.machine import PIPES

WORDS_PER_OP = 5
"""A micro-op is `op, d, a, b, c`. `a` and `b` are slots of the core's register file, which holds constants too."""


class Op:
    """Micro-ops. Those below `SELECT` set slot `d` to a function of `a` and `b`."""

    ADD, SUBTRACT, MULTIPLY, AND, OR, XOR, MIN, MAX, SHIFT_LEFT, SHIFT_RIGHT = range(10)
    LESS, LESS_EQUAL, EQUAL, NOT_EQUAL, FLOOR_DIVIDE, MODULO, DIVIDE, REMAINDER, SHIFT_ZEROS, POPCOUNT = range(10, 20)
    FADD, FSUBTRACT, FMULTIPLY, FDIVIDE, FMIN, FMAX, FLESS, FLESS_EQUAL, FEQUAL, FSQRT = range(20, 30)
    FLOOR, CEIL, TRUNCATE, NEAREST, INT_TO_FLOAT, FLOAT_TO_INT = range(30, 36)
    TO_HALF, FROM_HALF, TO_BFLOAT = range(36, 39)
    FCALL = 39
    """d = the C function at address b, of the float a."""
    SELECT = 40
    """d = a if slot c is not 0, else b."""
    GUARD = 41
    """Fault at site d unless a <= slot c <= b."""
    TICK = 42
    """Count d instructions, the last of them at site a, and c scalar cycles."""
    BRANCH = 43
    """Go to d if a is not 0."""
    EVENT = 44
    """Append the c slots from d on to the trace, adding the cycles counted so far to the second."""
    ISSUE = 45
    """Issue the packet at slot d."""
    LOAD = 46
    """d = the c bytes at host address a, with their sign if b is not 0."""
    STORE = 47
    """Write the low c bytes of b at host address a."""
    HOST = 48
    """Have the host run the scalar instruction at site d."""
    BREAK = 49
    """Let the debugger stop before site d, if c is not 0 or it is stepping."""
    CHECK_ELEMENT = 50
    """Check the scalar access whose packet is at slot d. Slot c gets the tag of the bytes that it reads."""
    JUDGE = 51
    """Finish checking a scalar store to GM, now that it has been made."""
    END = 52


class Status:
    """How a step ended. Those above `YIELDED` return to the host."""

    DONE, BLOCKED, YIELDED = range(3)
    PAUSE = 3
    """Nothing is needed but a chance for Python to handle Ctrl-C, and to grow any pool that is short."""
    HOST_WORK, HOST_SCALAR, HOST_SPREAD, BREAK, FAULT, HUNG, DEADLOCK = range(4, 11)
    NEEDS_VALUES = 11
    """A check cannot be finished because values are being skipped."""
    NEW = 12
    """The host's own status for a launch that has yet to start."""


class Action:
    """What a packet does when it reaches the head of its pipe."""

    WORK, SET_FLAG, WAIT_FLAG, BARRIER, BARRIER_ALL, SET_CROSS, WAIT_CROSS, FLUSH_CACHE = range(8)


class Packet:
    """The words of one issued instruction.

    Each instruction has a packet in the register file, of which micro-ops rewrite only the words that vary.
    It runs from there if its pipe is free, and is copied to the pipe's queue if not.
    """

    SIZE, SITE, ACTION, PIPE = range(4)
    STAMP = 4
    """Its place in its core's order of issue."""
    PHASE = 5
    """How far it had got when it last had to wait."""
    KERNEL = 6
    """The address of its native kernel, or 0."""
    BYTES = 7
    """The total span of its footprints."""
    FLAGS = 8
    """For a flag: the number of its pair of pipes' event 0."""
    IN_ORDER = 9
    """Whether the hardware orders it with other work on its pipe."""
    WATCH = 10
    """For a barrier or wait that may be reported as surplus: its number among those, from 1."""
    SCALAR_TAG = 11
    """The tag of its scalar operands: 0 if they are defined."""
    FLOW = 12
    """One of `Flows`."""
    SHAPES = 13
    """Where its footprints start, as `Shape`s, which fill the rest of it; 0 if it is not checked."""
    HANDSHAKE = 14
    """Where its words of `backend_sim.handshakes` start; 0 if it does not use the unit flag."""
    OPERANDS = 15
    """Where its operands start, addresses as host pointers. The control state follows them."""


class Flows:
    """Who follows undefined bytes through an instruction that reads some."""

    ON_HOST, MOVE, LANES, REDUCE = range(4)
    INSPECTED = 4
    """The host, even if it reads none."""


class Shape:
    """The words of one footprint in a packet."""

    SIZE, ROLE, REGION = range(3)
    OPERAND = 3
    """The position of its address among the operands."""
    OFFSET = 4
    """Of its first byte, within the region."""
    LANE_BYTES = 5
    """0 for a `Strided` footprint, whose `RUN` is followed by a count and a stride for each loop."""
    RUN, LOOPS = range(6, 8)
    WIDTH, REPEAT, COUNT, LOW, HIGH, BLOCK_STRIDE, REPEAT_STRIDE = range(6, 13)


class Role:
    """Bits that say what an instruction does to a footprint."""

    READS, WRITES, SPOILS = 1, 2, 4
    """`SPOILS` marks bytes, among those that it writes, that it leaves undefined."""
    ATOMIC = 8
    """Multiplied by the atomic mode."""
    ANY_ATOMIC = 3 * ATOMIC
    SKIMS, NEEDS = 32, 64
    """Of a footprint that it skims, only the bytes that it needs go into its result."""


SCALAR_PIPE = 0
"""A pipe's number is its place in `isa_spec.machine.PIPES`."""
MOST_PIPES = max(map(len, PIPES.values()))
POISON = 0xFF
"""What on-chip memory holds when a block starts. It is NaN in every float type."""
