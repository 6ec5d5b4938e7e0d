"""`tilelang check`."""

from pathlib import Path

import pytest

REF = "--ref scale.py:reference"


def test_a_right_kernel_passes_on_many_shapes_and_its_tile_size_is_left_alone(tilelang):
    data = tilelang(f"check scale.py {REF} --shapes 8 --json").json
    assert data["passed"] and [list(case["sizes"]) for case in data["cases"]] == [["N"]] * 8
    sizes = {case["sizes"]["N"] for case in data["cases"]}
    assert {1, 256} <= sizes and max(sizes) > 1000


def test_a_shape_far_bigger_than_the_usual_one_is_left_out(tilelang):
    Path("wide.aic").write_text(
        Path("copy.aic").read_text().replace("f32[n, 4]", "f32[n, 8192]").replace("n, 16", "0, 0")
    )
    Path("ref.py").write_text("def zeros(x): return 0 * x")
    cases = tilelang("check wide.aic --ref ref.py --checks off --shapes 6 --schedules 1 --json").json["cases"]
    assert len(cases) == 5 and max(case["sizes"]["n"] for case in cases) < 1000


def test_a_failure_is_shrunk_and_the_storing_line_named(tilelang):
    failure = tilelang(f"check faulty.py:wrong_after_100 {REF} --json", status=1).json["failure"]
    assert (failure["sizes"], failure["tensor"], failure["index"]) == ({"N": 101}, "Y", [100])
    assert "the wrong store" in Path("faulty.py").read_text().splitlines()[failure["location"]["line"] - 1]


def test_a_missing_tail_is_found_and_the_case_can_be_run_again(tilelang):
    text = tilelang(f"check faulty.py:no_tail {REF}", status=1).out
    assert "refused N=1\n" in text and "no line stored Y[" in text
    assert "uninitialised" in tilelang(text.rpartition("to run this case: tilelang ")[2], status=1).out


def test_the_case_to_run_again_has_the_options_that_made_it_fail(tilelang):
    text = tilelang(f"check faulty.py:wrong_after_100 {REF} --instruction-budget 3 --l2 warm --trap-nan", status=1).out
    again = text.rpartition("to run this case: tilelang ")[2]
    assert "--l2 warm --trap-nan --instruction-budget 3" in again and "stopped" in tilelang(again, status=1).err


def test_a_race_fails_though_the_values_match(tilelang):
    assert "only by luck" in tilelang(f"check faulty.py:racy {REF}", status=1).out
    assert "under schedule" in tilelang(f"check faulty.py:racy {REF} --checks off", status=1).out


def test_a_size_that_is_set_stays_unless_it_is_to_vary(tilelang):
    assert "on 1 shape, in 3 runs" in tilelang(f"check faulty.py:no_tail {REF} -D N=64").out
    tilelang(f"check faulty.py:no_tail {REF} -D N=64 --vary N", status=1)


def test_small_values_do_not_hide_under_the_tolerance(tilelang):
    Path("small.py").write_text(Path("scale.py").read_text().replace("3.0", "3e-6").replace("3 * x", "4e-6 * x"))
    tilelang("check small.py --ref small.py:reference --shapes 1", status=1)
    tilelang("check small.py --ref small.py:reference --shapes 1 --atol 1e-4")


def test_a_reference_may_use_torch_or_work_on_a_kernel_without_outputs(tilelang):
    pytest.importorskip("torch")
    Path("ref.py").write_text("import torch\ndef triple(x):\n    return torch.mul(x, 3)")
    Path("in_place.py").write_text(Path("scale.py").read_text().replace("out_idx=[-1], ", ""))
    assert tilelang("check in_place.py --ref ref.py --shapes 2 --json").json["passed"]


@pytest.mark.parametrize(
    "source, message",
    [
        ("def f(a, b, c): return a", "must take the kernel's arguments: X"),
        ("def f(x): pass", "must return Y, but returns 0 values"),
        ("def f(x): return x / None", "ref.py:1: TypeError"),
        ("def g(x): return x", "unknown function 'f'"),
    ],
)
def test_a_faulty_reference_is_the_callers_mistake(tilelang, source, message):
    Path("ref.py").write_text(source)
    assert message in tilelang("check scale.py --ref ref.py:f", status=2).err
