"""Explains a launch that cannot finish."""

from backend_sim.findings import Finding, FindingKind
from backend_sim.timing.actions import SCALAR
from backend_sim.timing.chip import Chip, CoreState
from backend_sim.trace import FunctionTrace, LaunchTrace
from isa_spec.listing import Instruction
from isa_spec.machine import Pipe
from isa_spec.spelling import spell_mnemonic


def explain(chip: Chip, launch: LaunchTrace) -> Finding:
    """Blames a core with a full queue if there is one: the other cores are then likely to be waiting for it."""
    stuck = [core for core in chip.cores if core.running]
    core = next((core for core in stuck if core.pipes[SCALAR].head == core.pipes[SCALAR].tail), stuck[0])
    trace = (launch.cube, launch.vector)[core.kind]
    assert trace is not None
    waits = _waits(chip, core, trace)
    where = f"the {trace.function.core} core of block {chip.teams[core.team].block}"
    waiting = "; ".join(f"{pipe.name} is held by {_spelling(wait)}" for pipe, wait in waits.items())
    if core.pipes[SCALAR].head < core.pipes[SCALAR].tail:
        message = f"{where} cannot finish: {waiting}, and nothing can end the wait"
        return Finding.of(FindingKind.DEADLOCK, message, *(wait.location for wait in waits.values()))
    unissued = _instruction_at(chip, core, trace, core.position)
    assert unissued is not None
    full = unissued.opcode.pipe_of(unissued.form)
    message = (
        f"{where} cannot issue {_spelling(unissued)}, because the {full.name} queue is full "
        f"({chip.queue_depth} instructions) and cannot drain: {waiting}. Issue each set before the wait for it"
    )
    locations = (waits[full].location, unissued.location, *(wait.location for wait in waits.values()))
    return Finding.of(FindingKind.DEADLOCK, message, *locations)


def _waits(chip: Chip, core: CoreState, trace: FunctionTrace) -> dict[Pipe, Instruction]:
    heads = {
        pipe: _instruction_at(chip, core, trace, state.positions[state.head & chip.ring_mask])
        for pipe, state in zip(Pipe, core.pipes, strict=True)
        if state.head < state.tail
    }
    return {pipe: instruction for pipe, instruction in heads.items() if instruction is not None}


def _instruction_at(chip: Chip, core: CoreState, trace: FunctionTrace, position: int) -> Instruction | None:
    """None for the event that ends a stream."""
    index = chip.programs[core.kind].events[position]
    return [line for line in trace.function.body if isinstance(line, Instruction)][index] if index >= 0 else None


def _spelling(instruction: Instruction) -> str:
    return spell_mnemonic(instruction.opcode, instruction.form)
