"""What the checks need to know of a function beforehand."""

from collections import defaultdict

from backend_sim.decode.flow import basic_blocks, propagate_backwards
from backend_sim.decode.sites import Body, Site
from backend_sim.decode.slicing import is_data, register_bits
from isa_spec.listing import Location, Register
from isa_spec.record import Effect


def tag_carriers(body: Body) -> tuple[set[Site], set[Register]]:
    """The scalar instructions and the registers through which a loaded value can get back into memory."""
    if not any(site.effect is Effect.ELEMENT and site.result for site in body.sites):
        return set(), set()
    sites: set[Site] = set()

    def live_before(site: Site, live: int) -> int:
        if site.result is not None:
            if not live >> site.result.index & 1:
                return live
            sites.add(site)
            live &= ~(1 << site.result.index)
        return live | register_bits(argument for argument in site.arguments if is_data(site, argument))

    propagate_backwards(basic_blocks(body), live_before)
    registers: set[Register] = set()
    reached = {site for site in sites if site.effect is Effect.ELEMENT}
    while new := {site.result for site in reached if site.result} - registers:
        registers |= new
        reached = {site for site in sites if any(argument.register in new for argument in site.arguments)}
    return {site for site in sites if site.result in registers}, registers


def watched_syncs(body: Body) -> list[Site]:
    """The barriers and waits that could be reported as surplus.

    One that shares its line with work is the compiler's, which the author cannot remove. An event with several
    waits is primed before a loop and drained after it, and needs them all.
    """
    working: set[Location | None] = {site.location for site in body.sites if site.regions}
    waits: dict[object, list[int | None]] = defaultdict(list)
    for site in body.sites:
        if site.effect is Effect.WAIT_FLAG:
            waits[site.instruction.form].append(site.arguments[0].constant)

    def is_sole_wait(site: Site) -> bool:
        ids, own = waits[site.instruction.form], site.arguments[0].constant
        return len(ids) == 1 or (None not in ids and ids.count(own) == 1)

    return [
        site
        for site in body.sites
        if site.location is not None and site.location not in working
        if site.effect is Effect.BARRIER or (site.effect is Effect.WAIT_FLAG and is_sole_wait(site))
    ]
