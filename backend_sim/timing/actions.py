"""What an instruction means for time: its pipe, its costs, and the values to record at each execution.

All of it follows from the instruction's record, so a new instruction needs no code here.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum, auto

from backend_sim import handshakes
from backend_sim.native import I64, Record, view, zeros
from backend_sim.timing.simd_code import timed_parameters, timing_table
from backend_sim.timing.ticks import ticks, ticks_of
from isa_spec.dtypes import DType
from isa_spec.footprint import Footprint, Lanes, Strided, Use
from isa_spec.formula import Number, minimum
from isa_spec.instructions.dma import L2_BYPASS
from isa_spec.listing import Address, Function, Instruction, Listing, Tensor
from isa_spec.machine import EVENT_IDS, Memory, Pipe
from isa_spec.platform import Platform
from isa_spec.platform_keys import COST_PREFIX
from isa_spec.record import INITIAL_STATE, Effect, Operands
from isa_spec.unit_flag import handshake, may_use_unit_flag

PIPE_NUMBERS = {pipe: number for number, pipe in enumerate(Pipe)}
SCALAR, MATRIX, FIXPIPE = PIPE_NUMBERS[Pipe.S], PIPE_NUMBERS[Pipe.M], PIPE_NUMBERS[Pipe.FIX]
LOADS = PIPE_NUMBERS[Pipe.MTE2]
FLAGS = len(Pipe) ** 2 * EVENT_IDS


class Step(IntEnum):
    WORK = auto()
    VECTOR = auto()
    """Work on lanes of UB, which can clash in its banks."""
    REGISTERS = auto()
    """A call of register code."""
    TRANSFER = auto()
    """Work that reads or writes GM."""
    ELEMENT = auto()
    """A scalar access to GM."""
    FLUSH_CACHE = auto()
    SET_FLAG = auto()
    WAIT_FLAG = auto()
    BARRIER = auto()
    BARRIER_ALL = auto()
    SET_CROSS = auto()
    WAIT_CROSS = auto()
    END = auto()


# The columns of an event. Work of every kind starts with its amount, and synchronisation with its id.
AMOUNT = 0
ID, MODE = range(2)
ATOMIC, ADDRESS, RUN, ROWS, ROW_STRIDE, PLANES, PLANE_STRIDE, BYPASS = range(1, 9)
REPEATS, LANES, FIRST_OPERAND = range(1, 4)
OPERAND_ADDRESS, OPERAND_BLK, OPERAND_REP = range(3)
OPERAND_COLUMNS = 3
MOST_COLUMNS = 63

_COST_TIMES = ("overhead", "latency", "request", "miss_request")
_SYNC_STEPS = {
    Effect.SET_FLAG: Step.SET_FLAG,
    Effect.WAIT_FLAG: Step.WAIT_FLAG,
    Effect.BARRIER: Step.BARRIER,
    Effect.SET_CROSS: Step.SET_CROSS,
    Effect.WAIT_CROSS: Step.WAIT_CROSS,
    Effect.FLUSH_CACHE: Step.FLUSH_CACHE,
}
READS, WRITES = Use.READ.value, Use.WRITE.value


class Action(Record):
    """The part of an event that is the same at every execution. Times are in ticks."""

    step: int
    pipe: int
    columns: int
    per_unit: int
    miss_per_unit: int
    overhead: int
    latency: int
    request: int
    miss_request: int
    tensor: int
    """Of a GM access: the tensor's position in the listing."""
    writes: bool
    uses_l1: bool
    """It is a transfer that fills L1, or other work that reads it."""
    handshake: int
    """The column at which its words of `backend_sim.handshakes` start; 0 if it does not use the unit flag."""
    flag: int
    """The number of the flag whose id is 0."""
    waiter: int
    """The pipe that waits for that flag."""
    lane_bits: I64
    """Of each vector operand: the width of a lane."""
    uses: I64
    """Of each vector operand: `READS`, `WRITES` or both."""
    code: I64
    """Of a call of register code: its function, as `backend_sim.timing.simd_code` lays it out."""


END = Action(step=Step.END, pipe=SCALAR)


class Actions:
    """The actions of a listing on a platform. Instructions that differ only in their values share one."""

    def __init__(self, listing: Listing, platform: Platform) -> None:
        self._platform = platform
        self.tensors = [param for param in listing.params if isinstance(param, Tensor)]
        self._tensor_numbers = {tensor.name: number for number, tensor in enumerate(self.tensors)}
        self._shared: dict[object, Action | None] = {}

    def of(self, function: Function, instruction: Instruction) -> Action | None:
        """None if the instruction takes only scalar time."""
        bases = self._bases(instruction)
        takes_turns = may_use_unit_flag(instruction.opcode, instruction.operands)
        key = (function.name, instruction.opcode, instruction.form, takes_turns, *bases.values())
        if key not in self._shared:
            action = self._action(function, instruction, bases)
            if action is not None and takes_turns:
                action.handshake = action.columns
                action.columns += handshakes.WORDS
            self._shared[key] = action
        return self._shared[key]

    def columns(self, function: Function, instruction: Instruction, o: Operands) -> Sequence[Number] | None:
        action, opcode = self.of(function, instruction), instruction.opcode
        if action is None:
            return None
        if opcode.effect in _SYNC_STEPS:
            return [getattr(o, operand.name) for operand in opcode.operands]
        columns = [opcode.cost.work(o)]
        if action.step in (Step.TRANSFER, Step.ELEMENT):
            (gm,) = self._in_gm(opcode.footprints(o), self._bases(instruction))
            assert isinstance(gm, Strided)
            planes, rows = ((1, 0), (1, 0), *gm.loops)[-2:]
            columns += [o.atomic if action.writes else 0, getattr(o, gm.operand) + gm.offset, gm.run, *rows, *planes]
            columns.append(getattr(o, L2_BYPASS.name, 0))
        elif action.step == Step.REGISTERS:
            columns += [getattr(o, name) for name in timed_parameters(opcode.routine)]
        elif action.step == Step.VECTOR:
            operands = _lanes(opcode.footprints(o))
            sweep = operands[0].sweep
            columns += [sweep.repeats, minimum(sweep.extent, sweep.body)]
            for lanes in operands:
                columns += [getattr(o, lanes.operand) + lanes.offset, lanes.blk, lanes.rep]
        return [*columns, *handshake(opcode, o)] if action.handshake else columns

    @staticmethod
    def _bases(instruction: Instruction) -> dict[str, str]:
        operands = zip(instruction.opcode.operands, instruction.operands, strict=True)
        return {operand.name: value.base for operand, value in operands if isinstance(value, Address)}

    def _in_gm(self, footprints: Sequence[Footprint], bases: Mapping[str, str]) -> list[Footprint]:
        return [footprint for footprint in footprints if bases[footprint.operand] in self._tensor_numbers]

    def _action(self, function: Function, instruction: Instruction, bases: Mapping[str, str]) -> Action | None:
        opcode, form = instruction.opcode, instruction.form
        if opcode.effect in _SYNC_STEPS:
            return _synchronisation(instruction)
        if opcode.routine:
            code = view(timing_table(opcode.routine, self._platform))
            columns = 1 + len(timed_parameters(opcode.routine))
            return Action(step=Step.REGISTERS, pipe=PIPE_NUMBERS[Pipe.V], columns=columns, code=code)
        if opcode.effect not in (Effect.WORK, Effect.ELEMENT, Effect.CALL_THREADS):
            return None
        # Formulas branch only on suffixes, so any operand values show the shape of the footprints.
        footprints = opcode.footprints(
            opcode.bind(self._platform.arch, form, [1] * len(opcode.operands), INITIAL_STATE)
        )
        in_gm = self._in_gm(footprints, bases)
        if opcode.effect is Effect.ELEMENT:
            if not in_gm:
                return None
            action = Action(step=Step.ELEMENT, pipe=SCALAR, latency=ticks_of(self._platform, "scalar_cache.latency"))
        else:
            memories = [(self._memory(function, bases[each.operand]), each.use) for each in footprints]
            action = self._work(instruction, next((memory for memory, use in memories if Use.WRITE in use), None))
            action.uses_l1 = (Memory.L1, Use.WRITE if in_gm else Use.READ) in memories
        if in_gm:
            gm = in_gm[0]
            if len(in_gm) > 1 or not isinstance(gm, Strided) or len(gm.loops) > 2:
                raise NotImplementedError(f"{opcode.mnemonic}: timing takes one GM footprint, of at most two loops")
            action.step = Step.TRANSFER if action.step == Step.WORK else action.step
            action.columns = BYPASS + 1
            action.tensor, action.writes = self._tensor_numbers[bases[gm.operand]], Use.WRITE in gm.use
        elif operands := _lanes(footprints):
            action.step, action.lane_bits, action.uses = Step.VECTOR, zeros(len(operands)), zeros(len(operands))
            action.columns = FIRST_OPERAND + len(operands) * OPERAND_COLUMNS
            for number, lanes in enumerate(operands):
                action.lane_bits[number], action.uses[number] = lanes.dtype.bits, lanes.use.value
        return action

    def _memory(self, function: Function, base: str) -> Memory:
        if base in self._tensor_numbers:
            return Memory.GM
        memories = {buffer.name: buffer.memory for buffer in function.buffers}
        return memories.get(base) or Memory(base)

    def _work(self, instruction: Instruction, destination: Memory | None) -> Action:
        platform, cost = self._platform, instruction.opcode.cost.key
        dtypes: list[DType | None] = [suffix for suffix in instruction.form if isinstance(suffix, DType)]
        rate = min(platform.rate(cost, dtype, destination) for dtype in dtypes or [None])
        keys = {name: f"{COST_PREFIX}{cost}.{name}" for name in _COST_TIMES}
        times = {name: ticks_of(platform, key) for name, key in keys.items() if key in platform.constants}
        times.setdefault("miss_request", times.get("request", 0))
        miss_rate = platform.constants.get(f"{COST_PREFIX}{cost}.miss_rate")
        times["miss_per_unit"] = ticks(1 / min(rate, miss_rate.value if miss_rate else rate))
        pipe = PIPE_NUMBERS[instruction.opcode.pipe_of(instruction.form)]
        return Action(step=Step.WORK, pipe=pipe, columns=AMOUNT + 1, per_unit=ticks(1 / rate), **times)


def _lanes(footprints: Sequence[Footprint]) -> list[Lanes]:
    return [footprint for footprint in footprints if isinstance(footprint, Lanes)]


def _synchronisation(instruction: Instruction) -> Action:
    opcode = instruction.opcode
    action = Action(step=_SYNC_STEPS[opcode.effect], pipe=PIPE_NUMBERS[opcode.pipe_of(instruction.form)])
    action.columns = len(opcode.operands)
    if action.step in (Step.SET_FLAG, Step.WAIT_FLAG):
        setter, action.waiter = (PIPE_NUMBERS[Pipe(name)] for name in instruction.form)
        action.flag = (setter * len(Pipe) + action.waiter) * EVENT_IDS
    elif action.step == Step.BARRIER and action.pipe == SCALAR:
        action.step = Step.BARRIER_ALL
    return action
