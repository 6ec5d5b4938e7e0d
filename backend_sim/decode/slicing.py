"""Which instructions an estimate must really run: those that feed control flow, addresses and lengths."""

from collections.abc import Iterable

from backend_sim.decode.flow import basic_blocks, propagate_backwards
from backend_sim.decode.sites import SYNC_ACTIONS, Argument, Body, Numbering, Region, Site
from backend_sim.simt.function import Slice
from isa_spec.footprint import Strided, Use
from isa_spec.listing import REGISTERS, Address
from isa_spec.machine import Memory
from isa_spec.record import Effect, Kind

_CARRY_DATA = (Effect.WORK, Effect.ELEMENT, Effect.PRINT)
_DATA_STATE = 1 << REGISTERS
"""The fact that stands for control state that only values depend on. Registers lie below it, and regions above."""


def register_bits(arguments: Iterable[Argument]) -> int:
    return sum({1 << argument.register.index for argument in arguments if argument.register})


def is_data(site: Site, argument: Argument) -> bool:
    """Whether an operand only goes into values. What shapes a footprint is an address or has limits."""
    if site.effect is Effect.STATE:
        return argument.kind is Kind.FLOAT
    if site.effect in _CARRY_DATA:
        return argument.kind is not Kind.ADDRESS and argument.operand.limits is None
    return site.effect is Effect.COMPUTE


class ControlSlice:
    def __init__(self, numbering: Numbering, jumps_only: bool) -> None:
        """With `jumps_only`, it holds what feeds control flow, and any flags that those sites rely on."""
        self._jumps_only = jumps_only
        self.sites: set[Site] = set()
        self.tensors: set[Region] = set()
        """The tensors that those sites read."""
        self.writes = False
        """Whether any of them writes to memory."""
        self.threads: dict[Site, Slice] = {}
        """What each call of threads computes."""
        self._delivered: set[Region] = set()
        """What one core writes in another's memory, where those sites read it."""
        known = None
        while known != (now := (len(self.tensors), len(self._delivered), self.writes)):
            known = now  # what one core reads, any other may have written
            for body in numbering.bodies.values():
                self._slice(body)

    def _slice(self, body: Body) -> None:
        regions = body.regions.values()
        sharing = {region: sum(_bit(other) for other in regions if region.overlaps(other)) for region in regions}

        def live_before(site: Site, live: int) -> int:
            if site.threads:
                return self._through_threads(site, body, live, sharing)
            written = site.written
            sets = 1 << site.result.index if site.result else 0
            reaches = sets | (_DATA_STATE if site.effect is Effect.STATE else 0)
            for region in written:
                reaches |= sharing.get(region, 0)
            is_order = self.writes and site.effect in SYNC_ACTIONS
            if (
                is_order
                or live & reaches
                or not (self.tensors.isdisjoint(written) and self._delivered.isdisjoint(written))
            ):
                self._delivered.update(far for far in body.inbound for own, _ in site.uses if far.overlaps(own))
                self.sites.add(site)
                self.writes |= bool(written)
                live = live & ~(sets | _overwritten(site, body)) | self._reads(site)
            if self._jumps_only and site.effect is not Effect.JUMP:
                return live
            return live | register_bits(argument for argument in site.arguments if not is_data(site, argument))

        propagate_backwards(basic_blocks(body), live_before)

    def _through_threads(self, site: Site, body: Body, live: int, sharing: dict[Region, int]) -> int:
        """Threads always run, and compute only what steers them or is needed after them."""
        assert site.threads
        demanded = [each for each in site.written if live & sharing.get(each, 0) or each in self.tensors]
        part = self.threads[site] = site.threads.slice(self._jumps_only, demanded)
        self.sites.update([site] if demanded else [])
        self.writes |= part.writes
        self._delivered.update(far for far in body.inbound for own in part.reads if far.overlaps(own))
        self.tensors.update(region for region in part.reads if region.memory is Memory.GM)
        in_ub = sum(_bit(region) for region in part.reads if region.memory is not Memory.GM)
        return live | in_ub | register_bits(site.arguments)

    def _reads(self, site: Site) -> int:
        facts = register_bits(site.arguments) | (_DATA_STATE if site.effect is Effect.WORK else 0)
        for region, use in site.uses:
            if Use.READ in use and region.memory is Memory.GM:
                self.tensors.add(region)
            elif Use.READ in use:
                facts |= _bit(region)
        return facts


def _bit(region: Region) -> int:
    return _DATA_STATE << 1 + region.number


def _overwritten(site: Site, body: Body) -> int:
    """The buffers that a site is sure to fill, so that nothing earlier matters to them."""
    if not site.regions:
        return 0
    addresses = {operand.name: value for operand, _, value in site.arguments if isinstance(value, Address)}
    facts = 0
    for footprint in site.instruction.opcode.footprints(site.unbound()):
        address, region = addresses[footprint.operand], site.regions[footprint.operand]
        if footprint.use is not Use.WRITE or address.register or not isinstance(footprint, Strided):
            continue
        numbers = [footprint.offset, footprint.run, *(number for loop in footprint.loops for number in loop)]
        if not all(isinstance(number, int) for number in numbers) or not footprint.span:
            continue
        length = footprint.run
        for count, stride in reversed(footprint.loops):
            length *= count if stride == length else 1
        start = region.address + address.offset + footprint.offset
        for other in body.regions.values():
            if other.memory is region.memory and start <= other.address <= start + length - other.size:
                facts |= _bit(other)
    return facts
