"""Looking inside a run."""

from dataclasses import dataclass

from isa_spec.listing import Location


@dataclass
class Stop:
    """A core that is about to issue an instruction."""

    location: Location | None
