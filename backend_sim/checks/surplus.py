"""Barriers and waits that order nothing.

Each watched one keeps a window: the stamps of the work that it was the first to put behind each pipe. It has
earned its place once an access conflicts with work inside that window, and from then on it costs nothing.
"""

from backend_sim.engine.codes import MOST_PIPES, Action, Packet
from backend_sim.engine.state import Checks, Core
from backend_sim.native import I64

NEVER_RAN, DOUBTFUL, USEFUL = range(3)
ANOTHER_CORE = MOST_PIPES
"""An observer beside the core's own pipes."""
_UPPER = (MOST_PIPES + 1) * MOST_PIPES
"""A window holds a lower bound for each observer and pipe, then an upper bound for each pipe; 0 while shut."""
WINDOW_SIZE = _UPPER + MOST_PIPES
_NEVER = 1 << 62


def start_block(checks: Checks, core: Core) -> None:
    for place in range(checks.doubtful.used):
        for pipe in range(MOST_PIPES):
            core.windows[checks.doubtful.words[place] * WINDOW_SIZE + _UPPER + pipe] = 0


def watch(checks: Checks, core: Core, words: I64, packet: int, flag_clock: int = 0) -> None:
    """Widen the window of a barrier or wait that is about to take effect."""
    number = words[packet + Packet.WATCH]
    if number == 0 or checks.verdicts[number] == USEFUL:
        return
    if checks.verdicts[number] == NEVER_RAN:
        checks.verdicts[number] = DOUBTFUL
        checks.doubtful.words[checks.doubtful.take(1)] = number
    action, held, window = words[packet + Packet.ACTION], words[packet + Packet.PIPE], number * WINDOW_SIZE
    for pipe in range(MOST_PIPES):
        upper = words[packet + Packet.STAMP]
        if action == Action.WAIT_FLAG:
            upper = core.flag_clocks[flag_clock + core.agent + pipe]
        elif action == Action.BARRIER and pipe != held:
            continue
        if min(upper, core.last_work[pipe]) <= _known(checks, core, action, held, held, pipe):
            continue
        if core.windows[window + _UPPER + pipe] == 0:
            for observer in range(MOST_PIPES + 1):
                core.windows[window + observer * MOST_PIPES + pipe] = _known(checks, core, action, held, observer, pipe)
        core.windows[window + _UPPER + pipe] = upper


def _known(checks: Checks, core: Core, action: int, held: int, observer: int, pipe: int) -> int:
    """How much of a pipe's work an observer is after without this instruction's help."""
    if action == Action.BARRIER and observer != held:
        return _NEVER
    component = core.agent + pipe
    if action == Action.BARRIER_ALL and observer != ANOTHER_CORE:
        return max(core.clocks[observer * checks.width + component], core.clocks[component])
    return core.clocks[held * checks.width + component]


def credit(checks: Checks, owner: Core, observer: int, pipe: int, stamp: int) -> None:
    """An access by `observer` conflicts with earlier work on a pipe of `owner`, and is ordered after it."""
    doubtful, place = checks.doubtful, 0
    while place < doubtful.used and pipe < MOST_PIPES:
        number = doubtful.words[place]
        window = number * WINDOW_SIZE
        if owner.windows[window + observer * MOST_PIPES + pipe] < stamp <= owner.windows[window + _UPPER + pipe]:
            checks.verdicts[number] = USEFUL
            doubtful.used -= 1
            doubtful.words[place] = doubtful.words[doubtful.used]
        else:
            place += 1
