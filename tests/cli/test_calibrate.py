"""The "card" is the simulator on a chip with other constants, which a calibration has to find again."""

from pathlib import Path

import pytest

import tilelang as tl
from isa_spec.platform import load_platform
from tilelang.cli.calibrator.kernels import parse_defines
from tilelang.cli.calibrator.measurements import Time, read_measurements
from tilelang.cli.target import find_target
from tilelang.errors import ArgumentError

KERNEL = """
import tilelang.language as T


def copy(rows, cols, passes=1, dtype="float16"):
    @T.prim_func
    def main(X: T.Tensor((rows, cols), dtype), Y: T.Tensor((rows, cols), dtype)):
        with T.Kernel(T.min(rows // 8, 48), threads=1, is_npu=True) as cid:
            x = T.alloc_ub((8, cols), dtype)
            with T.Scope("V"):
                for _, step in T.grid(passes, T.ceildiv(rows // 8, 48)):
                    T.copy(X[(step * 48 + cid) * 8, 0], x)
                    T.barrier_all()
                    T.copy(x, Y[(step * 48 + cid) * 8, 0])
                    T.barrier_all()

    return main
"""
CARD = 'format = 1\nextends = "910B1"\ngm.hbm_bandwidth = "1 TB/s"\nlaunch.start = "2 us"\n'
SHAPES = {"small": [(8, 64), (16, 512)], "large": [(3072, 4096), (1536, 2048)], "mixed": [(8, 1024), (768, 4096)]}
BOTH = "--fit gm.hbm_bandwidth,launch.start"


@pytest.fixture
def on_card(tilelang):
    Path("copy_rows.py").write_text(KERNEL)
    Path("card.toml").write_text(CARD)
    factory = find_target("copy_rows.py").factory
    return lambda *sizes, platform="card.toml": tl.compile(factory(*sizes), platform=platform).estimate().duration_us


@pytest.fixture
def runs(on_card):
    rows = [f"{group},copy_rows.py,{m},{n},{on_card(m, n)}" for group, shapes in SHAPES.items() for m, n in shapes]
    Path("runs.csv").write_text("\n".join(["group,kernel,Rows,cols,duration_us", *rows, ",Total,,,99"]))


def test_it_finds_the_constants_of_the_card_and_predicts_what_it_has_not_seen(tilelang, on_card, runs):
    found = tilelang(f"calibrate runs.csv --platform A2 {BOTH} --held-out --json").json
    chip = load_platform(found["output"])
    assert chip.hbm_bandwidth == pytest.approx(1e12, rel=0.02)
    assert chip.value("launch.start") == pytest.approx(2, rel=0.03)
    assert chip.constants["launch.start"].basis == "fitted"
    means = found["durations"]
    assert means["before"] > 0.25 and means["after"] < 0.01 and means["after"] < means["held_out"] < 0.05
    error = on_card(8, 64, platform=found["output"]) / on_card(8, 64) - 1
    assert found["figures"][0]["after"] == pytest.approx(error, abs=1e-12)


def test_a_group_left_out_has_no_part_in_its_own_prediction(tilelang, on_card):
    rows = [f"copy_rows.py,{group},rows=8 cols=64,{time}" for group, time in (("a", on_card(8, 64)), ("b", 50))]
    Path("runs.csv").write_text("\n".join(["kernel,group,defines,duration_us", *rows]))
    found = tilelang("calibrate runs.csv --platform card.toml --fit launch --held-out --json").json
    assert found["figures"][1]["held_out"] == pytest.approx(on_card(8, 64) / 50 - 1)


def test_it_reads_the_vendors_summary(tilelang, on_card):
    lines = [
        "Device_id,Op Name,OP Type,Task Start Time(us),Task Duration(us),Input Shapes,Input Data Types,aic_mac_time(us)"
    ]
    for m, n in [*SHAPES["small"], *SHAPES["large"]]:
        for slower in (3, 1, 0.99):
            lines.append(f'0,copy_7,CopyRows,17.5\t,{on_card(m, n) * slower},"""{m},{n}""",FLOAT16,N/A')
    lines.append('0,aclnnAbs,Abs,18.5\t,3.2,"""8""",FLOAT,0')
    Path("op_summary.csv").write_text("\n".join(lines))
    assert "--kernel OP=" in tilelang("calibrate op_summary.csv", 2).err
    outcome = tilelang(f"calibrate op_summary.csv --kernel copyrows=copy_rows.py --platform A2 {BOTH} -o mine.toml")
    assert "op_summary.csv:14: skipped aclnnAbs" in outcome.err and "Wrote mine.toml" in outcome.out
    assert load_platform("mine.toml").hbm_bandwidth == pytest.approx(1e12, rel=0.03)
    wrong = tilelang("calibrate op_summary.csv --kernel copy_*=copy_rows.py -D rows=8 -D cols=64", 2).err
    assert "op_summary.csv:5: X of main has the shape (8, 64), but (16, 512) was measured" in wrong


def test_a_loop_time_is_the_difference_from_a_baseline(tilelang, on_card):
    loop = on_card(8, 64, 9) - on_card(8, 64, 1)
    Path("runs.csv").write_text(
        f'kernel,baseline,loop_ns\n"copy_rows.py(rows=8, cols=64, passes=9)",passes=1,{loop * 1e3}'
    )
    found = tilelang("calibrate runs.csv --platform card.toml --fit gm.hbm_latency --json").json
    assert found["figures"][0]["before"] == pytest.approx(0, abs=1e-9) and found["constants"] == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--fit gm.bandwith", "no constant matches gm.bandwith"),
        ("--fit memory.l2", "memory.l2 is not a time or a rate"),
        ("--platform card.toml -o card.toml", "cannot replace it"),
        ("-o runs.csv", "ends in .toml"),
        ("--group tiny", "has no group tiny"),
        ("--chip A5", "has no rows of A5"),
        ("-D depth=2", "no kernel has a factory argument, size or scalar depth"),
    ],
)
def test_a_wrong_call_changes_no_file(tilelang, on_card, arguments, message):
    Path("runs.csv").write_text("kernel,rows,cols,duration_us\ncopy_rows.py,8,64,3")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert message in tilelang(f"calibrate runs.csv {arguments}", 2).err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def read(tmp_path, text, encoding="utf-8", decimal=None):
    (tmp_path / "runs.csv").write_bytes(text.encode(encoding))
    return read_measurements(tmp_path / "runs.csv", decimal)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("kernel,duration_us\na.py,1234.5\nb.py,2.125\n", "utf-8"),
        ("Runs of May;\r\n;\r\nKERNEL;Duration (µs)\r\na.py;1.234,5\r\n;\r\nb.py;2,125\r\n", "utf-8-sig"),
        ("sep=;\nKernel;Duration [µs];\na.py;1 234,5;\nb.py;2,125;\n", "cp1252"),
        ("kernel\tTask Duration(ms)\na.py\t1.2345\nb.py\t2.125e-3\n", "utf-16"),
        ('duration, unit, kernel\r"1,234.5", us, a.py\r106.25, tick_50MHz, b.py', "utf-8"),
        ("kernel,duration\n# a remark\na.py,1.2345 ms\nkernel,duration\nb.py,2125ns", "utf-8"),
    ],
)
def test_sheets_as_people_save_them(tmp_path, text, encoding):
    times = {row.kernel: row.times for row in read(tmp_path, text, encoding)}
    assert times == {
        name: {"duration": Time(pytest.approx(time), "us")} for name, time in (("a.py", 1234.5), ("b.py", 2.125))
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("kernel;duration_us\na.py;1.234", r"runs.csv:2: 1.234 could be 1.234 or 1234; give --decimal"),
        ("kernel,duration_us\na.py,12,5", "runs.csv:2: the row has more cells"),
        ("kernel,duration_us\n\na.py,fast", "runs.csv:3: 'fast' is not a number"),
        ("kernel,duration_us\na.py,-3", "above zero"),
        ("kernel,duration\na.py,3", "has no unit"),
        ("kernel,duration_us,time_ms\na.py,3,3", "mean the same"),
    ],
)
def test_a_sheet_in_doubt_is_refused(tmp_path, text, message):
    with pytest.raises(ArgumentError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("row", ["a.py;1.024;0,5;2,5", "a.py;1,024.0;0.5;2.5", "a.py;1 024;5e-1;2.5"])
def test_arguments_are_in_the_notation_of_the_times(tmp_path, row):
    assert read(tmp_path, f"kernel;M;scale;duration_us\n{row}")[0].others == {"M": "1024", "scale": "0.5"}


def test_the_decimal_mark_can_be_given(tmp_path):
    assert read(tmp_path, "kernel;duration_us\na.py;1.234", decimal=",")[0].times["duration"].value == 1234


@pytest.mark.parametrize(
    "text", ["M=64 tile=(8, 8) l2=bypass", "-D M=64; tile=(8,8); l2=bypass", "M=64, tile=(8, 8), l2='bypass'"]
)
def test_spellings_of_arguments(text):
    assert parse_defines(text) == {"M": 64, "tile": (8, 8), "l2": "bypass"}
