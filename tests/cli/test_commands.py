"""`compile`, `run`, `profile` and the reference commands."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilelang as package
from compiler import pipeline
from compiler.errors import InternalError


def line_with(file, text):
    return next(number for number, line in enumerate(Path(file).read_text().splitlines(), 1) if text in line)


def test_python_dash_m_is_the_command():
    root = Path(package.__file__).parent.parent
    printed = subprocess.check_output([sys.executable, "-m", "tilelang", "--version"], text=True, cwd=root)
    assert printed == f"tilelang {package.__version__}\n"


def test_a_listing_gives_the_same_bits_as_its_source(tilelang):
    tilelang("compile scale.py -D N=100 -o k.aic")
    tilelang("run scale.py -D N=100 --seed 3 -o X=x.npy -o Y=source.npy")
    Path("scale.py").unlink()
    tilelang("run k.aic --seed 3 -o Y=listing.npy")
    tilelang("run k.aic --seed 4 -o Y=other.npy")
    np.testing.assert_array_equal(np.load("source.npy"), 3 * np.load("x.npy"))
    assert Path("listing.npy").read_bytes() == Path("source.npy").read_bytes() != Path("other.npy").read_bytes()


@pytest.mark.parametrize("spec", ["scale.py", "scale.py:scale", "scale:scale", "scale"])
def test_the_ways_to_name_a_kernel(tilelang, spec):
    listing = tilelang(f"compile {spec} -D dtype=float16 --platform a5").out
    assert listing.startswith(".aic") and ".tensor X input f16[256]" in listing and ".platform 950PR" in listing


def test_dumps(tilelang):
    tilelang("compile scale.py --dump-ir ir --dump-graph graphs -o k.aic")
    names = ["frontend", *(step.name for step in pipeline.PIPELINE)]
    expected = [f"{number:02}-{name}.ir" for number, name in enumerate(names)]
    assert sorted(path.name for path in Path("ir").iterdir()) == expected
    assert "digraph" in Path("graphs/00-frontend.dot").read_text()
    assert Path("ir/00-frontend.ir").read_text() in tilelang("compile scale.py --dump-ir -").out


def test_run_prints_outputs_time_and_findings(tilelang):
    np.save("x.npy", np.arange(256, dtype=np.float32))
    text = tilelang("run scale.py -i X=x.npy").out
    assert "Y: float32[256] = [0 3 6 9 12 15 ...]  min 0, max 765, mean 382.5" in text
    assert "us simulated" in text and "no findings" in text


@pytest.mark.parametrize("command", ["run", "profile", "profile --estimate"])
def test_json_is_all_that_is_printed(tilelang, command):
    Path("noisy.py").write_text("print('hello')\n" + Path("scale.py").read_text())
    data = tilelang(f"{command} noisy.py --json").json
    assert (data["platform"], data["gm_bytes"], data["findings"]) == ("A3", 2 * 256 * 4, [])
    assert data["duration_us"] > 0 and 0 < data["pipes"]["vector.v"] <= 1


def test_a_warm_l2_is_faster(tilelang):
    cold, warm = (tilelang(f"profile scale.py --json --l2 {state}").json for state in ("cold", "warm"))
    assert warm["duration_us"] < cold["duration_us"]


def test_a_race_fails_the_run_and_keeps_the_old_file(tilelang):
    Path("y.npy").write_text("old")
    text = tilelang("run faulty.py:racy -o Y=y.npy", status=1).out
    assert "race" in text and "| T.tile.mul(x, x, 3.0)" in text and Path("y.npy").read_text() == "old"
    assert "race" in {finding["kind"] for finding in tilelang("run faulty.py:racy --json", status=1).json["findings"]}
    tilelang("run faulty.py:racy --checks warn -o Y=y.npy")
    assert np.load("y.npy").shape == (64,)


def test_another_schedule_lets_a_race_show(tilelang):
    def first_values(kernel):
        runs = (tilelang(f"run {kernel} --checks off --json --schedule {seed}") for seed in range(6))
        return {str(run.json["outputs"]["Y"]["first"]) for run in runs}

    assert len(first_values("scale.py")) == 1 < len(first_values("faulty.py:racy") | first_values("scale.py"))


def test_trap_nan_names_the_line(tilelang):
    assert "NaN or infinite" in tilelang("run faulty.py:square_root").out
    error = tilelang("run faulty.py:square_root --trap-nan", status=1).err
    assert f"faulty.py:{line_with('faulty.py', 'makes NaN')}: nan" in error


@pytest.mark.parametrize("command", ["run --break 16 copy.aic -i X=x.npy", "exec --break copy.aic:16 script.py"])
def test_break_opens_the_debugger_on_the_cores_buffers(tilelang, monkeypatch, command):
    np.save("x.npy", np.float32([[1, 2, 3, 4]]))
    Path("script.py").write_text(
        "import numpy, tilelang\ntilelang.load('lookup.aic')(*map(numpy.uint8, ([0], [1, 2])))\n"
        "tilelang.load('copy.aic')(numpy.load('x.npy'))"
    )
    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(sys._getframe(1).f_locals["stop"].read("tile")))
    assert "copy.aic:16" in tilelang(command).err
    assert [tile[:4].tolist() for tile in seen] == [[1, 2, 3, 4]]


def test_the_instruction_budget_ends_a_long_run(tilelang):
    command = "run faulty.py:wrong_after_100 -D N=1000 --json"
    assert tilelang(f"{command} --instruction-budget 100", status=1).json["findings"][0]["kind"] == "deadlock"
    tilelang(command)


def test_a_fault_that_a_random_index_caused_says_so(tilelang):
    assert "random index or length in index, table caused this" in tilelang("run lookup.aic", status=1).err
    np.savez("call.npz", index=np.uint8([9]), table=np.uint8([4, 5]))
    error = tilelang("run lookup.aic -i call.npz", status=1).err
    assert "lookup.aic:13: out-of-bounds" in error and "random" not in error


@pytest.mark.parametrize(
    "command, status, message",
    [
        ("run missing.py", 2, "there is no file missing.py"),
        ("run missing.aic", 2, "missing.aic: No such file"),
        ("run no_such_module:kernel", 2, "no file or module no_such_module"),
        ("run faulty.py", 2, "several kernels; name one, as in faulty.py:racy or"),
        ("run scale.py:scal", 2, "did you mean 'scale'"),
        ("run scale.py -D M=1", 2, "unknown factory argument, size or scalar 'M'"),
        ("run scale.py -D N", 2, "-D takes NAME=VALUE"),
        ("run scale.py --platform A9", 2, "unknown platform"),
        ("run scale.py -O 7", 2, "0, 1, 2"),
        ("run scale.py --disable-pass fuze", 2, "fuze"),
        ("run scale.py --break 1", 2, "that line of main has no instructions"),
        ("run scale.py -o Z=z.npy", 2, "unknown tensor 'Z'"),
        ("run scale.py -o Y=nowhere/y.npy", 2, "there is no folder nowhere"),
        ("run copy.aic", 2, "needs -D n=..."),
        ("run copy.aic -D n=1000000000000", 2, "global memory holds"),
        ("run copy.aic -D n=1 -O 0", 2, "compiled already"),
        ("profile lookup.aic --estimate", 2, "index"),
        ("compile scale.py -o scale.py", 2, "would replace the kernel's own file"),
        ("compile scale.py -o other.py", 2, "a listing's name ends in .aic"),
        ("isa vad", 2, "did you mean 'vadd'"),
        ("run scale.py -D block=3", 1, "scale.py:7: scale refuses its arguments: block must be a multiple of 8"),
        ("run scale.py -D block=80000", 1, "320,000"),
        ("run scale.py -D dtype=float17", 1, "float17"),
    ],
)
def test_a_mistake_gets_a_short_message(tilelang, command, status, message):
    outcome = tilelang(f"{command} --json", status)
    assert message in outcome.err and message in outcome.json["error"] and "Traceback" not in outcome.err


@pytest.mark.parametrize(
    "name, contents, message",
    [
        ("bad.py", b"x = (", "bad.py:1: SyntaxError"),
        ("bad.py", b"\nimport missing_thing", "bad.py:2: ModuleNotFoundError"),
        ("bad.py", b"\n\nundefined", "bad.py:3: NameError"),
        ("bad.py", b"raise SystemExit", "tilelang exec"),
        ("bad.py", b"", "no kernel"),
        ("bad.py", b"\x00\xff", "bad.py"),
        ("bad.aic", b".aic 1\nnonsense", "bad.aic:2"),
    ],
)
def test_a_malformed_file_is_located(tilelang, name, contents, message):
    Path(name).write_bytes(contents)
    assert message in tilelang(f"run {name}", status=2).err


def test_an_internal_error_is_short_unless_the_traceback_is_asked_for(tilelang, monkeypatch):
    def broken(*_):
        raise InternalError("a pass broke the IR")

    monkeypatch.setattr(pipeline, "lower_kernel", broken)
    error = tilelang("compile scale.py", status=3).err
    assert "a pass broke the IR" in error and "TL_TRACEBACK=1" in error and "Traceback" not in error
    monkeypatch.setenv("TL_TRACEBACK", "1")
    assert "Traceback" in tilelang("compile scale.py", status=3).err


def test_reference_commands(tilelang):
    assert "910B1 (A2)" in tilelang("platforms").out and "chip.cores" in tilelang("platforms a5").out
    assert {"A3", "950PR"} <= {platform["name"] for platform in tilelang("platforms --json").json["platforms"]}
    assert {"layout", "tile", "fuse", "double-buffer"} <= {
        step["name"] for step in tilelang("passes --json").json["passes"]
    }
    assert "double-buffer" in tilelang("passes").out
    assert "mmad" in tilelang("isa").out and tilelang("isa VADD.f16 --json").json["pipe"] == "V"


@pytest.mark.parametrize(
    "command",
    [
        "tune scale.py --space N=8 --export scale.py",
        "tune --store results --export results",
        "graph net --listing net",
        "graph net --listing other.onnx",
        "compile scale.py --platform chip.toml -o chip.toml",
        "profile scale.py --platform chip.toml --html chip.toml",
        "exec --trace results scale.py results",
    ],
)
def test_no_command_writes_over_what_it_reads(tilelang, command):
    for name in ("results", "net", "other.onnx", "chip.toml"):
        Path(name).write_text("kept")
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    assert "cannot write" in tilelang(command, status=2).err
    assert {path: path.read_bytes() for path in before} == before
