"""A chip: its cores, memories and rates."""

from collections.abc import Mapping
from dataclasses import dataclass

from isa_spec.machine import Arch, Memory


@dataclass(frozen=True)
class Platform:
    name: str
    arch: Arch
    cube_cores: int
    vector_cores: int
    clock_mhz: float
    capacity: Mapping[Memory, int]
    """Physical bytes of each memory; for GM, of the HBM."""
