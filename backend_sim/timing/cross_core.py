"""The counters through which cores signal to each other. `set_cross` documents the modes."""

from backend_sim.native import I64
from backend_sim.timing.actions import ID, MODE, Action
from backend_sim.timing.chip import CUBE, PIPES_PER_CORE, SIGNALS_HELD, VECTOR, Chip, CoreState, Rendezvous, Team, wake
from isa_spec.machine import CROSS_IDS, INTRA_MODE

_ALL_OF_A_KIND, _VECTOR_PAIR, _CUBE_AND_VECTORS = range(3)
NOT_YET = -1


def send(chip: Chip, core: CoreState, counter: int, mode: int, time: int) -> None:
    team = chip.teams[core.team]
    if mode == INTRA_MODE:
        _send_intra(chip, core, team, counter, time)
    elif mode == _ALL_OF_A_KIND:
        members = chip.blocks * (chip.vector_cores if core.kind == VECTOR else 1)
        time = _meet(chip.everyone[core.kind], core, counter, mode, time, members)
        if time != NOT_YET:
            for other in range(chip.team_count):
                _raise(chip, chip.teams[other], core.kind, counter, time)
    elif core.kind == VECTOR:
        time = _meet(team.rendezvous, core, counter, mode, time, chip.vector_cores)
        if time != NOT_YET:
            _raise(chip, team, VECTOR if mode == _VECTOR_PAIR else CUBE, counter, time)
    elif mode == _CUBE_AND_VECTORS:
        _raise(chip, team, VECTOR, counter, time)


def _send_intra(chip: Chip, core: CoreState, team: Team, number: int, time: int) -> None:
    sub_block = number // CROSS_IDS if core.kind == CUBE else core.number - team.first - 1
    if chip.cores[team.first].kind == CUBE and 1 + sub_block < team.size:
        if core.kind == CUBE:
            _count_up(chip, chip.cores[team.first + 1 + sub_block], CROSS_IDS + number % CROSS_IDS, time)
        else:
            _count_up(chip, chip.cores[team.first], (1 + sub_block) * CROSS_IDS + number % CROSS_IDS, time)


def awaited(core: CoreState, wait: Action, values: I64) -> int:
    """The counter that a wait names. Only one of mode 4 has a column for its mode."""
    if wait.columns <= MODE:
        return values[ID]
    return CROSS_IDS + (values[ID] if core.kind == CUBE else values[ID] % CROSS_IDS)


def receive(core: CoreState, counter: int) -> int:
    """Take one from a counter, and return when it went up; `NOT_YET` if it has not."""
    taken = core.taken[counter]
    if taken == core.raised[counter]:
        return NOT_YET
    core.taken[counter] = taken + 1
    return core.raised_times[counter * SIGNALS_HELD + taken % SIGNALS_HELD]


def _meet(rendezvous: Rendezvous, core: CoreState, counter: int, mode: int, time: int, members: int) -> int:
    """Returns the time of the round's latest signal if this one completes it, else `NOT_YET`."""
    channel = mode * CROSS_IDS + counter
    slot = channel * SIGNALS_HELD + core.sent[channel] % SIGNALS_HELD
    core.sent[channel] += 1
    if rendezvous.arrived[slot] > 0:
        time = max(time, rendezvous.times[slot])
    rendezvous.times[slot] = time
    rendezvous.arrived[slot] = (rendezvous.arrived[slot] + 1) % members
    return time if rendezvous.arrived[slot] == 0 else NOT_YET


def _raise(chip: Chip, team: Team, kind: int, counter: int, time: int) -> None:
    for number in range(team.first, team.first + team.size):
        core = chip.cores[number]
        if core.kind == kind:
            _count_up(chip, core, counter, time)


def _count_up(chip: Chip, core: CoreState, counter: int, time: int) -> None:
    core.raised_times[counter * SIGNALS_HELD + core.raised[counter] % SIGNALS_HELD] = time + chip.cross_latency
    core.raised[counter] += 1
    for pipe in range(PIPES_PER_CORE):  # any of them may hold a wait
        wake(chip, core, pipe)
