"""Running one instruction that moves or computes data, with its checks around it."""

from backend_sim.checks import follow, races
from backend_sim.checks.combs import comb_footprints
from backend_sim.checks.rivals import judge_rivals
from backend_sim.engine.codes import Packet, Status
from backend_sim.engine.state import Core, Machine
from backend_sim.native import I64
from backend_sim.native.intrinsics import call_pointer

_NEW, _CHECKED, _COMPUTED = range(3)
_BYTES_PER_FUEL = 64


def work(machine: Machine, core: Core, words: I64, packet: int) -> int:
    """After a return to the host, a call with the same packet carries on from its phase."""
    checks, phase = machine.checks, words[packet + Packet.PHASE]
    if phase == _NEW and words[packet + Packet.SHAPES] > 0:
        if not comb_footprints(checks, core, words, packet) or not races.check(machine, core, words, packet):
            return Status.PAUSE
        if not follow.follow(checks, core, words, packet):
            words[packet + Packet.PHASE] = _CHECKED
            return Status.HOST_SPREAD
    if phase == _CHECKED:
        follow.finish_spread(checks, words, packet)
    if len(machine.skipped) > 0 and machine.skipped[words[packet + Packet.SITE]] != 0:
        return Status.NEEDS_VALUES if checks.rivals.used > 0 else Status.DONE
    if phase != _COMPUTED and words[packet + Packet.BYTES] > 0:
        machine.fuel -= words[packet + Packet.BYTES] // _BYTES_PER_FUEL
        kernel = words[packet + Packet.KERNEL]
        if kernel == 0 or call_pointer(kernel, words, packet + Packet.OPERANDS) != 0:
            words[packet + Packet.PHASE] = _COMPUTED
            return Status.HOST_WORK
    if checks.rivals.used > 0:
        judge_rivals(checks, core)
    return Status.DONE
