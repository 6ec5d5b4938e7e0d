"""The words of an instruction's packet, as formulas."""

from collections.abc import Sequence

from backend_sim.decode.sites import SYNC_ACTIONS, Site
from backend_sim.decode.slicing import is_data
from backend_sim.decode.symbols import Term, bounds_of
from backend_sim.engine.codes import Action, Flows, Packet, Role, Shape
from backend_sim.engine.flags import first_event
from isa_spec.footprint import Footprint, Strided, Use
from isa_spec.formula import choose
from isa_spec.machine import Memory, Pipe
from isa_spec.record import Effect, Operands
from isa_spec.undefined import Flow
from isa_spec.unit_flag import Handshake


def packet_words(
    site: Site,
    header: dict[int, Term],
    operands: Sequence[Term],
    shapes: Sequence[Term] = (),
    handshake: Handshake | None = None,
) -> list[Term]:
    """`header` holds the words that the site itself does not give."""
    words: list[Term] = [header.get(word, 0) for word in range(Packet.OPERANDS)]
    words[Packet.SITE], words[Packet.PIPE] = site.number, site.pipe_number(site.pipe)
    words[Packet.ACTION] = SYNC_ACTIONS.get(site.effect, Action.WORK)
    if site.effect is Effect.BARRIER and site.pipe is Pipe.S:
        words[Packet.ACTION] = Action.BARRIER_ALL
    elif site.effect in (Effect.SET_FLAG, Effect.WAIT_FLAG):
        words[Packet.FLAGS] = first_event(*(site.pipe_number(Pipe(name)) for name in site.instruction.form))
    words += operands
    if handshake is not None:
        words[Packet.HANDSHAKE] = choose(handshake.mode, len(words), 0)
        words += handshake
    words[Packet.SHAPES] = len(words) if shapes else 0
    words += shapes
    words[Packet.SIZE] = len(words)
    return words


def is_atomic(site: Site, footprint: Footprint) -> bool:
    """Whether the core's atomic mode applies to a footprint."""
    in_gm = site.regions[footprint.operand].memory is Memory.GM
    return in_gm and Use.WRITE in footprint.use and site.effect is Effect.WORK


def flow_of(site: Site, footprints: Sequence[Footprint], has_kernel: bool) -> int:
    """Without native code the host's NumPy is the quicker. A move from GM has rules of its own there."""
    spread = site.instruction.opcode.spread
    if not has_kernel or not isinstance(spread, Flow):
        return Flows.ON_HOST
    if spread is Flow.MOVE:
        reads_gm = any(region.memory is Memory.GM and Use.READ in use for region, use in site.uses)
        has_offsets = any(footprint.offset != 0 for footprint in footprints)
        if reads_gm or has_offsets or any(is_data(site, argument) for argument in site.arguments):
            return Flows.ON_HOST
    return {Flow.MOVE: Flows.MOVE, Flow.LANES: Flows.LANES, Flow.REDUCE: Flows.REDUCE}[spread]


def shape_words(site: Site, o: Operands, footprints: Sequence[Footprint]) -> list[Term]:
    words: list[Term] = []
    spoilt, needed = site.instruction.opcode.spoils(o), site.instruction.opcode.depends_on(o)
    for footprint in footprints:
        skims = Role.SKIMS * any(part.operand == footprint.operand for part in needed)
        words += _shape(site, o, footprint, _role(site, o, footprint) + skims)
    for role, parts in ((Role.SPOILS, spoilt), (Role.NEEDS, needed)):
        for part in parts:
            if bounds_of(part.span)[1] > 0:
                words += _shape(site, o, part, role)
    return words


def _role(site: Site, o: Operands, footprint: Footprint) -> Term:
    role: Term = Role.READS * (Use.READ in footprint.use) | Role.WRITES * (Use.WRITE in footprint.use)
    if isinstance(footprint, Strided):
        role = choose(footprint.discards_old, Role.WRITES, role)
    if is_atomic(site, footprint):
        role = choose(o.atomic, o.atomic * Role.ATOMIC + (Role.READS | Role.WRITES), role)
    return role


def _shape(site: Site, o: Operands, footprint: Footprint, role: Term) -> list[Term]:
    region = site.regions[footprint.operand]
    position = [operand.name for operand in site.instruction.opcode.operands].index(footprint.operand)
    words = [0, role, region.number, position, getattr(o, footprint.operand) - region.address + footprint.offset]
    if isinstance(footprint, Strided):
        words += [0, footprint.run, *(number for loop in footprint.loops for number in loop)]
    else:
        sweep = footprint.sweep
        words += [footprint.dtype.size, sweep.width, sweep.repeat, sweep.count, sweep.low, sweep.high]
        words += [footprint.blk, footprint.rep]
    words[Shape.SIZE] = len(words)
    return words
