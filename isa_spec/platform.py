"""A chip: its cores, memories and rates. `load_platform` reads one from a TOML file."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from isa_spec.dtypes import DType
from isa_spec.machine import BLOCK, FRACTAL_ROWS, REPEAT, Arch, Memory
from isa_spec.platform_file import Basis, Constant, PlatformError, PlatformFile, suggestion
from isa_spec.platform_keys import COST_PREFIX, SCALAR_RATE, Key, all_keys

__all__ = ["ALIASES", "Basis", "Constant", "Platform", "PlatformError", "builtin_platforms", "load_platform"]

ALIASES: Mapping[str, str] = {"A2": "910B1", "A5": "950PR"}
VECTOR_CORES_PER_CUBE = 2
_DIRECTORY = Path(__file__).resolve().parent / "platforms"
_REFERENCES = {Arch.A2: "910B1", Arch.A5: "950PR"}
"""The files that set every key. Any other file inherits from one of them."""
_LONGEST_CHAIN = 32


@dataclass(frozen=True)
class Platform:
    name: str
    arch: Arch
    cube_cores: int
    vector_cores: int
    clock_mhz: float
    capacity: Mapping[Memory, int] = field(compare=False, repr=False)
    """Physical bytes of each memory; for GM, of the HBM."""
    source: str
    """The built-in name or absolute path that loads it again."""
    digest: str
    """A hash of the architecture and of every constant's value, for caches."""
    constants: Mapping[str, Constant] = field(compare=False, repr=False)
    """By dotted key, such as `core.queue_depth`."""
    description: str = ""
    files: tuple[Path, ...] = field(default=(), compare=False, repr=False)
    """Its own file, and those that it inherits from."""

    @cached_property
    def keys(self) -> dict[str, Key]:
        """What a file that extends this one may set."""
        return all_keys({name: constant.unit for name, constant in self.constants.items()})

    def with_values(self, values: Mapping[str, float]) -> "Platform":
        """The same chip with fitted times and rates, in the units of `constants`. `source` still loads the original."""
        constants = dict(self.constants)
        for key, value in values.items():
            if value != self.value(key):
                constants[key] = Constant(value, constants[key].unit, Basis.FITTED)
        return replace(self, constants=constants, digest=_digest(self.arch, constants))

    def as_written(self, key: str) -> tuple[float, str]:
        """A value and its unit. The scalar unit's rates read better as whole cycles."""
        value, unit = self.value(key), self.constants[key].unit
        return (round(1 / value, 9), "cycles/instruction") if unit == SCALAR_RATE else (value, unit)

    def entry(self, key: str) -> str:
        """A constant as TOML."""
        value, unit = self.as_written(key)
        return f'{{ value = {value:.12g}, unit = "{unit}", basis = "{self.constants[key].basis}" }}'

    def value(self, key: str) -> float:
        return self.constants[key].value

    @property
    def l2_bytes(self) -> int:
        return int(self.value("memory.l2"))

    @property
    def has_flags(self) -> bool:
        """If not, a core orders its pipes only with barriers."""
        return bool(self.value("core.flags"))

    @property
    def has_shared_counter(self) -> bool:
        """If so, a core that comes free claims the next block. If not, block b runs on core b modulo their number."""
        return bool(self.value("launch.shared_counter"))

    @property
    def domains(self) -> int:
        """Of GM. The AI Cores are divided among them in order."""
        return int(self.value("gm.domains"))

    @property
    def hbm_bandwidth(self) -> float:
        """Sustained bytes a second, reads and writes together."""
        return self.value("gm.hbm_bandwidth") * 1e9

    def rate(self, cost: str, dtype: DType | None = None, destination: Memory | None = None) -> float:
        """Units of an instruction's `Cost.work` that one core does in a cycle."""
        variants: list[str] = [destination] if destination else []
        if dtype is not None:
            width = f"{dtype.bits}bit"
            variants = [f"{destination}_{width}", *variants, dtype, *(["int"] if dtype.is_int else []), width]
        for key in (*(f"rate_{variant}" for variant in variants), "rate"):
            if constant := self.constants.get(f"{COST_PREFIX}{cost}.{key}"):
                return constant.value
        raise PlatformError(f"platform {self.name} has no table [{COST_PREFIX}{cost}]")

    def cube_peak(self, dtype: DType) -> float:
        """Operations a second of all cube cores on inputs of this type. A multiply-add counts as two."""
        multiply_adds = FRACTAL_ROWS * FRACTAL_ROWS * (BLOCK * 8 // dtype.bits)
        return 2 * multiply_adds * self.rate("mmad", dtype) * self.cube_cores * self.clock_mhz * 1e6

    def vector_peak(self, dtype: DType, cost: str = "vector_alu") -> float:
        """Elements a second of all vector cores, for an instruction whose cost counts repeats."""
        return REPEAT * 8 // dtype.bits * self.rate(cost, dtype) * self.vector_cores * self.clock_mhz * 1e6


@cache
def builtin_platforms() -> tuple[str, ...]:
    """The canonical names. `ALIASES` has the others."""
    return tuple(sorted(path.stem for path in _DIRECTORY.glob("*.toml")))


def load_platform(name_or_path: str | os.PathLike[str]) -> Platform:
    """A built-in platform, named in any letter case, or the one in a TOML file."""
    if not isinstance(name_or_path, str | os.PathLike):
        raise PlatformError(f"a platform is a name or a path, not {name_or_path!r}")
    found = _find(os.fspath(name_or_path), Path())
    return _builtin(found) if isinstance(found, str) else _from_file(found, ())


def _find(name: str, directory: Path) -> str | Path:
    """A canonical built-in name, or the absolute path of a file."""
    spellings = {known.upper(): known for known in builtin_platforms()} | dict(ALIASES)
    if canonical := spellings.get(name.strip().upper()):
        return canonical
    path = directory / os.path.expanduser(name)
    if os.path.isfile(path):
        return path.resolve()
    if path.suffix.lower() == ".toml" or os.sep in name:
        raise PlatformError(f"there is no platform file {path}")
    known = ", ".join(sorted(spellings))
    raise PlatformError(
        f"unknown platform {name!r}: give one of {known}, or the path of a TOML file"
        + suggestion(name.upper(), spellings)
    )


@cache
def _builtin(name: str) -> Platform:
    file = PlatformFile(_DIRECTORY / f"{name}.toml")
    for arch, reference in _REFERENCES.items():
        if name == reference:
            units = {key: entry["unit"] for key, entry in file.entries.items()}
            return _platform(file, name, arch, file.constants(all_keys(units)), ())
    return _extend(file, name, ())


def _from_file(path: Path, children: tuple[Path, ...]) -> Platform:
    return _extend(PlatformFile(path), str(path), children)


def _extend(file: PlatformFile, source: str, children: tuple[Path, ...]) -> Platform:
    parent = _parent(file, children)
    return _platform(file, source, parent.arch, {**parent.constants, **file.constants(parent.keys)}, parent.files)


def _parent(file: PlatformFile, children: tuple[Path, ...]) -> Platform:
    extends, arch = file.text("extends"), file.text("arch")
    if arch is not None and arch.lower() not in list(Arch):
        raise file.error("arch", f"arch is {arch!r}; it must be one of {', '.join(Arch)}")
    if extends is None:
        if arch is None:
            file.constants(_builtin(_REFERENCES[Arch.A2]).keys)  # a misspelt `extends` is the better error
            raise file.error("extends", 'the file must say what it builds on, as in `extends = "910B1"`')
        return _builtin(_REFERENCES[Arch(arch.lower())])
    try:
        found = _find(extends, file.path.parent)
    except PlatformError as error:
        raise file.error("extends", str(error)) from None
    chain = (*children, file.path)
    if found in chain:
        raise file.error("extends", f"the files extend each other: {' -> '.join(map(str, (*chain, found)))}")
    if len(chain) > _LONGEST_CHAIN:
        raise file.error("extends", f"more than {_LONGEST_CHAIN} files extend one another")
    parent = _builtin(found) if isinstance(found, str) else _from_file(found, chain)
    if arch is not None and arch.lower() != parent.arch:
        raise file.error("arch", f"arch is {arch}, but {parent.name}, which the file extends, is {parent.arch}")
    return parent


def _digest(arch: Arch, constants: Mapping[str, Constant]) -> str:
    values = sorted((key, float(constant.value)) for key, constant in constants.items())
    return hashlib.sha256(repr((arch.value, values)).encode()).hexdigest()[:16]


def _platform(
    file: PlatformFile, source: str, arch: Arch, constants: Mapping[str, Constant], parents: tuple[Path, ...]
) -> Platform:
    values = {key: constant.value for key, constant in constants.items()}
    cores = int(values["chip.cores"])
    if values["gm.domains"] > cores:
        at_fault = "gm.domains" if "gm.domains" in file.entries else "chip.cores"
        raise file.error(at_fault, f"gm.domains is {values['gm.domains']}, but there are only {cores} cores to divide")
    return Platform(
        name=file.text("name") or file.path.stem,
        arch=arch,
        cube_cores=cores,
        vector_cores=cores * VECTOR_CORES_PER_CUBE,
        clock_mhz=values["chip.clock"],
        capacity={memory: int(values[f"memory.{'hbm' if memory is Memory.GM else memory}"]) for memory in Memory},
        source=source,
        digest=_digest(arch, constants),
        constants=constants,
        description=file.text("description") or "",
        files=(file.path, *parents),
    )
