"""Which tiles of a grid each block takes, as suits the way in which the chip places blocks and memory."""

from collections.abc import Callable

from compiler.ir.arithmetic import ceil_div, minimum
from compiler.ir.build import constant
from compiler.ir.nodes import Expr
from compiler.options import Context
from isa_spec.listing import Location

NAME = "place"
IN_TURN, IN_BANDS = "in_turn", "in_bands"
_BLOCKS_PER_CORE = (1, 4, 16)


def block_count(context: Context, total: Expr, cores: int, loc: Location | None) -> int:
    """One block a core, unless cores claim blocks as they come free: then more can even out the load.

    A core drains its pipes between blocks, so whether that pays is left to timing.
    """
    tiles = constant(total)
    most = cores * _BLOCKS_PER_CORE[-1] if tiles is None else max(tiles, 1)
    counts = list(dict.fromkeys(min(cores * each, most) for each in _BLOCKS_PER_CORE))
    if len(counts) == 1 or not (context.platform.has_shared_counter and context.enabled(NAME)):
        return counts[0]
    blocks = context.choose(NAME, "blocks", counts, loc)
    context.explain(NAME, f"{blocks} blocks are claimed by {cores} cores from the shared counter", loc)
    return blocks


def deal(
    context: Context, total: Expr, blocks: int, block: Expr, loc: Location | None
) -> tuple[Expr, Callable[[Expr], Expr]]:
    """How many tiles a block takes, and the number of the one that it takes on each trip."""
    trips = total // blocks if constant(total % blocks) == 0 else ceil_div(total - block, blocks)
    if constant(total) != blocks and prefers_bands(context, loc):
        # The minimum changes nothing, but shows later passes that tiles stay inside.
        return trips, lambda trip: minimum(band_start(total, blocks, block) + trip, total - 1)
    return trips, lambda trip: trip * blocks + block


def band_start(total: Expr, bands: int, band: Expr) -> Expr:
    """Where one of some nearly equal bands starts. The longer ones come first."""
    return band * (total // bands) + minimum(band, total % bands)


def prefers_bands(context: Context, loc: Location | None) -> bool:
    """A core that keeps to one band of a grid finds its rows in its own domain, but shares fewer with other cores."""
    if context.platform.domains == 1 or not context.enabled(NAME):
        return False
    in_bands = context.choose(NAME, "deal", (IN_BANDS, IN_TURN), loc) == IN_BANDS
    message = "each core takes one band of the grid, to stay in its own domain of GM"
    context.explain(NAME, message if in_bands else "cores take tiles in turn, across GM's domains", loc, in_bands)
    return in_bands
