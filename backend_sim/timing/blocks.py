"""Places blocks on cores, wave after wave."""

from backend_sim.native import native
from backend_sim.timing import agenda, instruction_cache
from backend_sim.timing.actions import SCALAR
from backend_sim.timing.arrays import clear
from backend_sim.timing.chip import CORES_PER_AI_CORE, CUBE, VECTOR, Chip, CoreState, Team, wake
from isa_spec.platform import VECTOR_CORES_PER_CUBE


@native
def reset_cores(chip: Chip) -> None:
    """Ready a chip that has finished one run for another."""
    chip.events = 0
    chip.finished = 0
    clear(chip.banks.memo)
    for number in range(len(chip.cores)):
        core = chip.cores[number]
        if core.used:
            core.used = False
            for index in range(len(core.pipes)):
                pipe = core.pipes[index]
                pipe.head = 0
                pipe.tail = 0
                pipe.busy = 0


@native
def begin_launch(chip: Chip, has_cube: bool, spread: bool, now: int) -> None:
    """Start the first wave. With `spread`, every vector core takes blocks of its own."""
    chip.blocks_claimed = chip.team_count
    chip.blocks_done = 0
    chip.finished = now
    clear(chip.everyone[CUBE].arrived)
    clear(chip.everyone[VECTOR].arrived)
    for number in range(chip.team_count):
        team = chip.teams[number]
        if spread:
            team.first = number // VECTOR_CORES_PER_CUBE * CORES_PER_AI_CORE + 1 + number % VECTOR_CORES_PER_CUBE
        else:
            team.first = number * CORES_PER_AI_CORE + (0 if has_cube else 1)
        team.size = chip.vector_cores + has_cube
        team.block = number
        for member in range(team.first, team.first + team.size):
            chip.cores[member].team = number
            instruction_cache.load_program(chip.cores[member].code)
        _begin_block(chip, team, now)


def end_stream(chip: Chip, core: CoreState, now: int) -> None:
    """A core has run its part of a block. When the whole team has, the next block starts."""
    team = chip.teams[core.team]
    core.running = False
    team.running -= 1
    team.finished = max(team.finished, now)
    if team.running == 0:
        chip.blocks_done += 1
        chip.finished = max(chip.finished, team.finished)
        if chip.has_shared_counter:
            agenda.add(chip.agenda, team.finished, ~core.team)  # cores run ahead, so another may yet be free sooner
        elif team.block + chip.team_count < chip.blocks:
            team.block += chip.team_count
            _begin_block(chip, team, team.finished + chip.block_start)


def claim(chip: Chip, team: Team) -> None:
    """Give the next block to the team that came free first."""
    if chip.blocks_claimed < chip.blocks:
        team.block = chip.blocks_claimed
        chip.blocks_claimed += 1
        _begin_block(chip, team, team.finished + chip.claim + chip.block_start)


def flush_cache(core: CoreState) -> None:
    if core.cache_in_use:
        core.cache_in_use = False
        clear(core.cached_lines)


def _begin_block(chip: Chip, team: Team, now: int) -> None:
    team.running = team.size
    team.finished = now
    clear(team.rendezvous.arrived)
    vector_stream = team.block * chip.vector_cores
    for number in range(team.first, team.first + team.size):
        core = chip.cores[number]
        if core.kind == CUBE:
            core.position = chip.programs[CUBE].starts[team.block]
        else:
            core.position = chip.programs[VECTOR].starts[vector_stream]
            vector_stream += 1
        _begin_stream(core, now)
        wake(chip, core, SCALAR)


def _begin_stream(core: CoreState, now: int) -> None:
    core.used = True
    core.running = True
    core.l1_reads.amount = 0
    core.port.jammed_until = 0
    clear(core.l0c.full)
    clear(core.l0c.flipped_at)
    clear(core.flags)
    clear(core.sent)
    clear(core.raised)
    clear(core.taken)
    flush_cache(core)
    for index in range(len(core.pipes)):
        core.pipes[index].free = now
        core.pipes[index].done = now
