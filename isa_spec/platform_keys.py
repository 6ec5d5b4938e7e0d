"""The constants that a platform file may set: their units and their possible values.

Adding a key here needs a value in each architecture's reference file, from which every other file inherits it.
A new `[cost.NAME]` table needs only the values.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from isa_spec.dtypes import DType
from isa_spec.machine import BLOCK, FRACTAL, Memory

KB, MB, GB = 1 << 10, 1 << 20, 1 << 30


@dataclass(frozen=True)
class Key:
    """Values are held in `unit`, and the limits are in that unit too."""

    unit: str
    least: float
    most: float
    multiple_of: int | None = None
    """Set for whole numbers."""
    power_of_two: bool = False
    scales: Mapping[str, float] = field(default_factory=dict)
    """Other units, and what each is worth in `unit`. A key that has any cannot take a bare number."""
    reciprocal: str | None = None


def _count(unit: str, least: int, most: int, power_of_two: bool = False) -> Key:
    return Key(unit, least, most, multiple_of=1, power_of_two=power_of_two)


def _size(least: int, most: int, multiple_of: int = 1, power_of_two: bool = False) -> Key:
    scales = {"KB": KB, "MB": MB, "GB": GB, "KiB": KB, "MiB": MB, "GiB": GB}
    return Key("B", least, most, multiple_of, power_of_two, scales)


def _rate(work: str) -> Key:
    return Key(f"{work}/cycle", 1e-4, 1e4, reciprocal=f"cycles/{work}")


BOOLEAN = _count("boolean", 0, 1)
_CYCLES = Key("cycles", 0, 100_000)
_TIME = Key("us", 0, 10_000, scales={"ns": 1e-3, "ms": 1e3})
_BANDWIDTH = Key("GB/s", 1, 1e6, scales={"TB/s": 1e3})

KEYS: Mapping[str, Key] = {
    "chip.cores": _count("cores", 1, 512),
    "chip.clock": Key("MHz", 10, 20_000, scales={"GHz": 1e3}),
    "memory.hbm": _size(MB, 4096 * GB),
    "memory.l2": _size(0, 4 * GB),
    "memory.ub": _size(KB, 16 * MB, BLOCK),
    "memory.l1": _size(KB, 64 * MB, BLOCK),
    "memory.l0a": _size(FRACTAL, 16 * MB, FRACTAL),
    "memory.l0b": _size(FRACTAL, 16 * MB, FRACTAL),
    "memory.l0c": _size(2 * FRACTAL, 16 * MB, 2 * FRACTAL),
    "memory.bt": _size(2 * BLOCK, MB, 2 * BLOCK),
    "memory.fp": _size(2 * BLOCK, MB, 2 * BLOCK),
    "memory.sparse": _size(0, 4 * MB, 4 * BLOCK),
    "launch.start": _TIME,
    "launch.per_core": _TIME,
    "launch.host_submit": _TIME,
    "launch.block": _CYCLES,
    "launch.shared_counter": BOOLEAN,
    "launch.claim": _CYCLES,
    "core.flags": BOOLEAN,
    "core.queue_depth": _count("instructions", 1, 1024),
    "core.issue": _count("cycles", 0, 100_000),
    "core.flag_latency": _CYCLES,
    "core.cross_latency": _CYCLES,
    "gm.hbm_bandwidth": _BANDWIDTH,
    "gm.l2_bandwidth": _BANDWIDTH,
    "gm.l2_write_cost": Key("reads", 1, 100),
    "gm.write_back_cost": Key("reads", 1, 100),
    "gm.hbm_latency": _CYCLES,
    "gm.hbm_loaded_delay": _CYCLES,
    "gm.misaligned_cost": _CYCLES,
    "gm.same_address": _CYCLES,
    "gm.store_stall": Key("cycles", 0, 1),
    "gm.line": _size(BLOCK, 4 * KB, power_of_two=True),
    "gm.sector": _size(BLOCK, 4 * KB, power_of_two=True),
    "gm.request": _size(BLOCK, 64 * KB, power_of_two=True),
    "gm.misaligned_request": _size(BLOCK, 64 * KB, power_of_two=True),
    "gm.window": _size(4 * KB, MB, power_of_two=True),
    "gm.domains": _count("domains", 1, 64),
    "gm.remote_bandwidth": _BANDWIDTH,
    "gm.remote_latency": _CYCLES,
    "scalar_cache.size": _size(KB, MB, power_of_two=True),
    "scalar_cache.line": _size(8, KB, power_of_two=True),
    "scalar_cache.latency": _CYCLES,
    "instruction_cache.cube": _size(KB, MB),
    "instruction_cache.vector": _size(KB, MB),
    "instruction_cache.line": _size(256, MB, power_of_two=True),
    "instruction_cache.work": _size(4, KB),
    "instruction_cache.latency": _CYCLES,
    "l1.read_write_clash": Key("cycles", 0, 1),
    "l1.read_loss": Key("cycles", 0, 1),
    "ub.groups": _count("groups", 1, 64, power_of_two=True),
    "ub.banks": _count("banks", 1, 16),
    "ub.bank_stride": _size(BLOCK, 16 * MB, power_of_two=True),
    "ub.group_reads": _count("blocks/cycle", 1, 64),
    "ub.group_accesses": _count("blocks/cycle", 1, 64),
    "ub.read_write_clash": _CYCLES,
}

SIMT_KEYS: Mapping[str, Key] = {
    "simt.dispatch": _TIME,
    "simt.turnaround": _TIME,
    **{
        f"simt.{name}": _CYCLES
        for name in (
            "warp_launch barrier access load_line store_line wide_line fill_line cache_latency l2_latency "
            "store_latency ub_word ub_atomic ub_atomic_result atomic_line atomic_range reduction_line reduction_replay"
        ).split()
    },
}
"""Only a chip that runs threads has these."""

COST_PREFIX = "cost."
SCALAR_RATE = "instruction/cycle"
"""The unit of the scalar unit's costs, which are rounded to whole cycles."""
SIMD_KEYS: Mapping[str, Key] = {
    "simd.issue_width": _count("instructions", 1, 16),
    "simd.window": _count("instructions", 1, 1024),
    "simd.loop_entry": _CYCLES,
    "simd.iteration": _CYCLES,
}
"""Only a chip that runs register code has these."""
_WIDTHS = [f"{bits}bit" for bits in sorted({dtype.bits for dtype in DType})]
RATE_VARIANTS = (
    *(f"{memory}_{width}" for memory in (Memory.L0A, Memory.L0B) for width in _WIDTHS),
    *(dtype.value for dtype in DType),
    *(memory.value for memory in Memory),
    "int",
    *_WIDTHS,
)
"""`rate_VARIANT` replaces `rate` for one element type, one destination, the integers or one width,
or for one width on its way to L0A or L0B."""


def all_keys(units: Mapping[str, str]) -> dict[str, Key]:
    """Every key that a file may set, given the unit of each constant in the file that it inherits from."""
    keys = dict(KEYS) | {name: key for name, key in SIMT_KEYS.items() if name in units}
    for name, unit in units.items():
        if name in SIMD_KEYS:
            keys[name] = SIMD_KEYS[name]
        table, _, part = name.rpartition(".")
        if table.startswith(COST_PREFIX) and part == "rate":
            fields = _cost_fields(unit, is_transfer=f"{table}.request" in units)
            keys |= {f"{table}.{part}": key for part, key in fields.items()}
    return keys


def _cost_fields(rate_unit: str, is_transfer: bool) -> dict[str, Key]:
    """Only the fields that have an effect, so that setting another is an error."""
    above, _, below = rate_unit.partition("/")
    work = below if above == "cycles" else above
    rate = _rate(work)
    fields = {"rate": rate}
    if work != "instruction":  # which is what the scalar unit's costs count
        fields |= {"overhead": _CYCLES, "latency": _CYCLES} | {f"rate_{variant}": rate for variant in RATE_VARIANTS}
    if is_transfer:
        fields |= {"miss_rate": rate, "request": _CYCLES, "miss_request": _CYCLES}
    return fields
