"""Loads of register code that race with a store of the same call.

The answer depends only on the call's counts and on the distances between its addresses. The host works it out once for
each such pattern, and the micro-ops look the pattern's hash up before they ask again.
"""

from collections.abc import Iterator

import numpy as np

from backend_sim.decode.sites import Site
from backend_sim.decode.symbols import Term
from backend_sim.findings import Finding, FindingKind
from backend_sim.native.intrinsics import HASH_FACTOR, wrap
from isa_spec.record import Operands
from isa_spec.simd.hazards import exposed_pairs, unfenced_load

_SLOT_BITS = 12


class RegisterCall:
    """One `call_simd` whose text leaves room for such a race."""

    def __init__(self, site: Site, pairs: list[tuple[str, str]]) -> None:
        self._site, self._routine, self._pairs = site, site.instruction.opcode.routine, pairs
        self._clean = np.zeros(1 << _SLOT_BITS, np.int64)
        """The hashes of patterns that have none."""

    @classmethod
    def of(cls, site: Site) -> "RegisterCall | None":
        routine = site.instruction.opcode.routine
        pairs = (
            dict.fromkeys((s.o.place.base, load.o.place.base) for s, load in exposed_pairs(routine)) if routine else ()
        )
        overlapping = [(store, load) for store, load in pairs if site.regions[store].overlaps(site.regions[load])]
        return cls(site, overlapping) if overlapping else None

    def _pattern(self, o: Operands) -> Iterator[Term]:
        yield from (getattr(o, store) - getattr(o, load) for store, load in self._pairs if store != load)
        yield from (getattr(o, name) for name in self._routine.counts)

    def lookup(self, o: Operands) -> tuple[Term, Term]:
        """The pattern's hash, and the host address that holds it if the pattern is known to be clean."""
        digest: Term = HASH_FACTOR
        for term in self._pattern(o):
            digest = (digest + term) * HASH_FACTOR
            digest = wrap(digest) if isinstance(digest, int) else digest
        return digest | 1, (digest >> 64 - _SLOT_BITS & len(self._clean) - 1) * 8 + self._clean.ctypes.data

    def check(self, o: Operands) -> Finding | None:
        addresses = {name: getattr(o, name) for pair in self._pairs for name in pair}
        if pair := unfenced_load(self._routine, addresses, o):
            store, load = (step.instruction.location or self._site.location for step in pair)
            clash = f"{pair[1]} loads what {pair[0]} at {store} stored"
            return Finding.of(
                FindingKind.RACE, f"{clash}. Nothing orders the two: put rbarrier between them", load, store
            )
        digest, address = self.lookup(o)
        assert isinstance(digest, int) and isinstance(address, int)
        self._clean[(address - self._clean.ctypes.data) // 8] = digest
        return None
