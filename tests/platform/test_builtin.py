import pickle

import pytest

from isa_spec.dtypes import DType
from isa_spec.machine import Arch, Memory
from isa_spec.platform import PlatformError, builtin_platforms, load_platform
from isa_spec.platform_file import PlatformFile
from isa_spec.platform_keys import KEYS

PUBLISHED = {  # cube cores, MHz, float16 TFLOPS, L2 in MB
    "910B1": (24, 1850, 363.7, 192),
    "910B2": (24, 1800, 353.9, 192),
    "910B3": (20, 1800, 294.9, 192),
    "910B4": (20, 1500, 245.8, 96),
    "950PR": (32, 1650, 432.5, 128),
    "950PR-28": (28, 1650, 378.5, 112),
    "A3": (24, 1850, 363.7, 192),
}


def test_the_list_of_chips():
    assert builtin_platforms() == tuple(PUBLISHED)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_figures(name):
    chip = load_platform(name)
    assert (chip.name, chip.source, chip.vector_cores) == (name, name, 2 * chip.cube_cores)
    teraflops = round(chip.cube_peak(DType.F16) / 1e12, 1)
    assert (chip.cube_cores, chip.clock_mhz, teraflops, chip.l2_bytes >> 20) == PUBLISHED[name]
    assert set(KEYS) <= set(chip.constants)


@pytest.mark.parametrize(("name", "arch", "ub", "l0c"), [("A2", Arch.A2, 192, 128), ("A5", Arch.A5, 256, 256)])
def test_memories(name, arch, ub, l0c):
    chip = load_platform(name)
    assert chip.arch is arch
    on_chip = {memory.value: size / 1024 for memory, size in chip.capacity.items() if memory is not Memory.GM}
    tables = {"bt": 1, "fp": 1, "sparse": 16} if arch is Arch.A2 else {"bt": 4, "fp": 2, "sparse": 0}
    assert on_chip == {"ub": ub, "l1": 512, "l0a": 64, "l0b": 64, "l0c": l0c, **tables}


@pytest.mark.parametrize(
    ("name", "dtype", "relative"),
    [("A2", "i8", 2), ("A2", "i4", 4), ("A2", "f32", 1 / 4), ("A5", "e4m3", 2), ("A5", "f32", 1 / 16)],
)
def test_cube_peak_by_type(name, dtype, relative):
    chip = load_platform(name)
    assert chip.cube_peak(DType(dtype)) == pytest.approx(relative * chip.cube_peak(DType.BF16))


def test_vector_peak_and_bandwidth():
    chip = load_platform("A2")
    assert chip.vector_peak(DType.F32) == 64 * 48 * 1850e6
    assert chip.vector_peak(DType.F16, "vector_divide") == 128 / 4 * 48 * 1850e6
    assert 1.45e12 <= chip.hbm_bandwidth <= 1.5e12


@pytest.mark.parametrize(("spelling", "name"), [("a2", "910B1"), ("A5", "950PR"), ("950pr-28 ", "950PR-28")])
def test_aliases_and_letter_case(spelling, name):
    assert load_platform(spelling) == load_platform(name)


def test_a_platform_can_be_hashed_and_pickled():
    chip = load_platform("A3")
    assert {chip: 1}[pickle.loads(pickle.dumps(chip))] == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("950P", "unknown platform '950P'.*A2.*did you mean 950PR"),
        ("", "unknown platform"),
        ("a\0b", "unknown platform"),
        ("x" * 5000, "unknown platform"),
        ("missing.toml", "there is no platform file missing.toml"),
        (3, "a name or a path"),
    ],
    ids=["misspelt", "empty", "nul", "long", "no file", "number"],
)
def test_unknown_names(name, message):
    with pytest.raises(PlatformError, match=message):
        load_platform(name)


def test_every_built_in_constant_states_its_unit_and_basis(request):
    paths = list((request.config.rootpath / "isa_spec" / "platforms").glob("*.toml"))
    assert len(paths) == len(PUBLISHED)
    for path in paths:
        assert all({"value", "unit", "basis"} <= set(entry) for entry in PlatformFile(path).entries.values())


def test_the_manual_names_every_key_and_cost(request):
    manual = (request.config.rootpath / "docs" / "platforms.md").read_text(encoding="utf-8")
    costs = {key.split(".")[1] for key in load_platform("A2").constants if key.startswith("cost.")}
    assert [name for name in (*KEYS, *costs) if f"`{name}`" not in manual] == []
