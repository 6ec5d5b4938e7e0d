"""The loop that runs a core's micro-ops."""

from backend_sim.checks import follow, races
from backend_sim.checks.combs import comb_footprints
from backend_sim.checks.rivals import judge_rivals
from backend_sim.engine.arithmetic import compute
from backend_sim.engine.chance import roll
from backend_sim.engine.codes import WORDS_PER_OP, Op, Status
from backend_sim.engine.pipes import issue, settle
from backend_sim.engine.state import Core, Machine
from backend_sim.native.intrinsics import load, load_signed, store

_ISSUES_PER_YIELD = 8


def run_core(machine: Machine, core: Core) -> int:
    """Run until the core's block is complete (DONE), or until it cannot go on by itself."""
    status = settle(machine, core) if core.queued > 0 else Status.DONE
    if status != Status.DONE or core.ended:
        return status
    code, slots, pc = core.code, core.registers, core.pc
    while status == Status.DONE:
        op, d, a, b, c = code[pc], code[pc + 1], slots[code[pc + 2]], slots[code[pc + 3]], code[pc + 4]
        pc += WORDS_PER_OP
        if op < Op.SELECT:
            slots[d] = compute(op, a, b)
            continue
        match op:
            case Op.GUARD:
                if not a <= slots[c] <= b:
                    machine.site, status = d, Status.FAULT
            case Op.EVENT:
                if not _record_event(core, d, c):
                    pc, status = pc - WORDS_PER_OP, Status.PAUSE
            case Op.ISSUE:
                status = issue(machine, core, d)
                if status == Status.DONE and machine.random != 0 and roll(machine, _ISSUES_PER_YIELD) == 0:
                    status = Status.YIELDED
            case Op.SELECT:
                slots[d] = a if slots[c] != 0 else b
            case Op.TICK:
                core.cycles += c
                core.executed += d
                machine.fuel -= d
                machine.visits[a] += d
                if core.executed > core.budget:
                    machine.site, status = a, Status.HUNG
                elif machine.fuel < 0:
                    status = Status.PAUSE
            case Op.BRANCH:
                if a != 0:
                    pc = d
            case Op.LOAD:
                slots[d] = load_signed(a, c) if b != 0 else load(a, c)
            case Op.STORE:
                store(a, c, b)
            case Op.CHECK_ELEMENT:
                if comb_footprints(machine.checks, core, slots, d) and races.check_element(machine, core, slots, d):
                    slots[c] = follow.follow_element(machine.checks, core, slots, d)
                else:
                    pc, status = pc - WORDS_PER_OP, Status.PAUSE
            case Op.JUDGE:
                if machine.checks.rivals.used > 0:
                    judge_rivals(machine.checks, core)
            case Op.HOST:
                machine.site, status = d, Status.HOST_SCALAR
            case Op.BREAK:
                if c != 0 or core.stepping:
                    machine.site, status = d, Status.BREAK
            case _:
                core.ended = True
                return settle(machine, core)
    core.pc = pc
    return status


def _record_event(core: Core, event: int, size: int) -> bool:
    trace = core.trace
    if trace.lacks(size):
        return False
    words, slots, at = trace.words, core.registers, trace.used
    for word in range(size):
        words[at + word] = slots[event + word]
    words[at + 1] += core.cycles
    core.cycles = 0
    trace.used = at + size
    return True
