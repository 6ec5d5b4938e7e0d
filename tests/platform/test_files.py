import contextlib
import random
import re

import pytest

from isa_spec.dtypes import DType
from isa_spec.machine import Memory
from isa_spec.platform import Basis, Constant, PlatformError, load_platform

SMALL = """\
format = 1
name = "small"
extends = "A2"

[chip]
cores = 4
clock = "1.953 GHz"

[memory]
l2 = 0
ub = { value = 64, unit = "KB", basis = "documented", note = "data sheet" }

[cost.mmad]
rate_i8 = "4 cycles/fractal"
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, name="chip.toml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_platform(tmp_path / name)

    return write_and_load


def test_a_file_overrides_a_few_keys_and_inherits_the_rest(load, tmp_path):
    chip = load(SMALL)
    assert (chip.name, chip.cube_cores, chip.vector_cores, chip.clock_mhz) == ("small", 4, 8, 1953)
    assert (chip.l2_bytes, chip.capacity[Memory.UB], chip.capacity[Memory.L1]) == (0, 65536, 512 * 1024)
    assert chip.constants["memory.ub"] == Constant(65536, "B", Basis.DOCUMENTED, "data sheet")
    assert chip.constants["chip.cores"].basis is Basis.ESTIMATED
    assert (chip.rate("mmad", DType.I8), chip.rate("mmad", DType.F16)) == (0.25, 1)
    assert chip.source == str((tmp_path / "chip.toml").resolve())
    assert load_platform(chip.source) == chip


def test_the_digest_follows_values_alone(load):
    digest = load(SMALL).digest
    assert load(SMALL.replace('"1.953 GHz"', '"1953 MHz"').replace("small", "other")).digest == digest
    assert load(SMALL.replace("cores = 4", "cores = 5")).digest != digest
    assert load("format = 1\nextends = '950pr'").digest == load_platform("A5").digest


def test_a_relative_parent_is_found_beside_the_file(load, tmp_path, monkeypatch):
    load(SMALL, "base.toml")
    monkeypatch.chdir(tmp_path.parent)
    chip = load("format = 1\nextends = 'base.toml'\nchip.cores = 2")
    assert (chip.name, chip.cube_cores, chip.clock_mhz) == ("chip", 2, 1953)


def test_an_edited_copy_of_a_reference_file_inherits_the_keys_that_it_lacks(load, request):
    text = (request.config.rootpath / "isa_spec/platforms/950PR.toml").read_text()
    assert load(re.sub("(?m)^queue_depth.*", "", text)).constants == load_platform("950PR").constants


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(SMALL.replace("\n", "\r\n"), id="crlf"),
        pytest.param(SMALL.replace("\n", "\r"), id="cr"),
        pytest.param(SMALL.encode("utf-8-sig"), id="bom"),
        pytest.param(SMALL.encode("utf-16"), id="utf-16"),
        pytest.param(SMALL.replace(" = ", "\t=\t").replace("\n", " \n\n\t"), id="tabs and blank lines"),
        pytest.param(SMALL.replace(" ", "\N{NO-BREAK SPACE}"), id="pasted from a web page"),
        pytest.param(SMALL.replace("= 1\n", '= "1"\n').replace("= 4\n", '= "4"\n'), id="numbers in quotes"),
        pytest.param(SMALL.upper(), id="upper case"),
        pytest.param(SMALL.lower(), id="lower case"),
        pytest.param(SMALL.replace("4 cycles/fractal", "0.25fractals / cycle"), id="reciprocal unit"),
    ],
)
def test_other_spellings_read_alike(load, content):
    assert load(content).digest == load(SMALL).digest


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("cores = 4", "corse = 4", 6, "unknown key chip.corse; did you mean chip.cores"),
        ("l2 = 0", "clock = 0", 10, "unknown key memory.clock; did you mean chip.clock"),
        ("cost.mmad", "cost.mad", 14, "unknown key cost.mad.rate_i8; did you mean cost.mmad.rate_i8"),
        ("rate_i8", "request", 14, "unknown key cost.mmad.request"),
        ("extends", "extend", 3, "unknown key extend; did you mean extends"),
        ("cores = 4", "cores = 0", 6, "chip.cores must be from 1 to 512 cores, not 0"),
        ("cores = 4", "cores = 4.5", 6, "chip.cores must be a whole number"),
        ("cores = 4", "cores = nan", 6, "chip.cores must be from"),
        ("cores = 4", f"cores = {10**400}", 6, "chip.cores must be from"),
        ("cores = 4", "cores = true", 6, "chip.cores must be a number"),
        ("cores = 4", "cores = [\n4,\n]", 6, "chip.cores must be a number"),
        ("cores = 4", "cores = 4\nCores = 5", 7, "chip.cores is set twice"),
        ("cores = 4", "cores = 4\ncores = 5", 7, "not valid TOML"),
        ("1.953 GHz", "1,953 GHz", 7, "chip.clock must be a number"),
        ("1.953 GHz", "2 GB", 7, "chip.clock has the unit 'GB'; it takes MHz, GHz"),
        ("l2 = 0", "l2 = 96", 10, "memory.l2 needs a unit"),
        ("value = 64", "value = 64.01", 11, "memory.ub must be a multiple of 32 B"),
        ("value = 64, ", "", 11, "memory.ub has no value"),
        ("basis", "bassis", 11, "memory.ub has the unknown field bassis"),
        ("documented", "known", 11, "memory.ub has the basis 'known'"),
        ("4 cycles", "0 cycles", 14, "cost.mmad.rate_i8 must be from"),
        ("[cost.mmad]", "[ub]\ngroups = 12\n[cost.mmad]", 14, "ub.groups must be a power of two"),
        ("format = 1", "format = 2", 1, "format is 2, but this release reads format 1"),
        ("format = 1", "", 1, "a platform file starts with `format = 1`"),
        ('extends = "A2"', "", 1, "the file must say what it builds on"),
        ('"A2"', '"A9"', 3, "unknown platform 'A9'"),
        ('"A2"', "2", 3, "extends must be text"),
        ('"A2"', '"chip.toml"', 3, "the files extend each other"),
        ('"A2"', '"A2"\narch = "a5"', 4, "arch is a5, but 910B1"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_faults_are_named_and_located(load, old, new, line, message):
    with pytest.raises(PlatformError, match=f"chip.toml:{line}: {message}"):
        load(SMALL.replace(old, new))


def test_a_fault_in_a_parent_is_located_there(load):
    with pytest.raises(PlatformError):
        load(SMALL.replace("cores = 4", "cores = -4"), "base.toml")
    with pytest.raises(PlatformError, match="base.toml:6: chip.cores"):
        load("format = 1\nextends = 'base.toml'")


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff\xfe\x00", b"format = 1\n\x80", b"a = " + b"[" * 5000, b"a" + b".a" * 1500 + b" = 1", b"#" * 300_000],
    ids=["empty", "cut utf-16", "not utf-8", "deep array", "deep table", "huge"],
)
def test_other_files_are_refused(load, content):
    with pytest.raises(PlatformError, match=r"chip.toml:\d+: "):
        load(content)


SMALL_950 = """\
format = 1
extends = "A5"
simd.window = 8
[simt]
dispatch = "20 ns"
barrier = 9
[cost.simd_exp]
rate = "2 cycles/register"
"""


@pytest.mark.parametrize("text", [SMALL, SMALL_950], ids=["910", "950"])
def test_any_damage_gives_a_platform_or_a_located_error(load, text):
    rng, loaded = random.Random(0), 0
    for _ in range(500):
        content = bytearray(text.encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content))
            content[at : at + rng.randint(0, 4)] = rng.choices(b'0159e.-"[]{}=,\n\\ a\0\xff', k=rng.randint(0, 2))
        with contextlib.suppress(PlatformError):
            loaded += load(bytes(content)).cube_cores > 0
            continue
        with pytest.raises(PlatformError, match=r"chip.toml:[1-9]\d*: "):
            load(bytes(content))
    assert 0 < loaded < 500
