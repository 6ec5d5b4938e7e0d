"""`tilelang graph`, and what it and the Python call refuse."""

import json

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import tilelang
import tilelang.graph
from tilelang.cli import app
from tilelang.graph import ModelError

SMALL = "(float[N, 16, 6, 6] x) => (float[N, 16, 4, 4] y) { c = Conv(x, w) y = Relu(c) }"


def command(*words):
    return CliRunner().invoke(app, ["graph", *map(str, words)])


@pytest.fixture
def small(make_model, tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "small.onnx"
    onnx.save(make_model(SMALL, w=(16, 16, 3, 3)), path, save_as_external_data=True, location="weights.bin")
    return path


def test_the_report_adds_up_and_the_files_are_written(small, tmp_path, reference):
    x = np.random.default_rng(0).standard_normal((3, 16, 6, 6), np.float32)
    np.save(tmp_path / "x.npy", x)
    files = "-i", f"x={tmp_path}/x.npy", "-o", f"y={tmp_path}/y.npy", "--listing", tmp_path / "small.aic"
    report = json.loads(command(small, "--json", *files).stdout)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), reference(small, {"x": x})["y"], atol=1e-2)
    assert [layer["ops"] for layer in report["layers"]] == [["ToNC1HWC0"], ["Conv", "Relu"], ["ToNCHW"]]
    conv = report["layers"][1]
    assert conv["operations"] == 2 * 3 * 16 * 16 * 16 * 9
    assert conv["minimum_bytes"] == 2 * 16 * (3 * 36 + 16 * 9 + 3 * 16) <= conv["gm_bytes"]
    assert sum(layer["gm_bytes"] for layer in report["layers"]) == report["gm_bytes"]
    assert report["waterfall"][0] == {"name": "host submit", "start_us": 0, "end_us": 8}
    assert report["waterfall"][-1]["end_us"] == pytest.approx(8 + report["duration_us"])
    assert tilelang.load(tmp_path / "small.aic").estimate().duration_us == report["duration_us"]
    text = command(small, "--disable-pass", "fuse").stdout  # the batch is 1 unless it is given
    assert "4 layers" in text and "y: float32[1, 16, 4, 4]" in text


def refused(path, *words):
    result = command(path, *words)
    assert result.exit_code == 2 and "Traceback" not in result.stderr
    return result.stderr


def test_a_model_cut_short_anywhere_is_refused(make_model, tmp_path):
    data, path = make_model(SMALL, w=(16, 16, 3, 3)).SerializeToString(), tmp_path / "cut.onnx"
    for length in (*range(60), *range(60, len(data), 499), *range(len(data) - 90, len(data) - 10)):
        path.write_bytes(data[:length])
        with pytest.raises(ModelError, match="truncated|malformed"):
            tilelang.graph.compile(path)
    assert "cut.onnx" in refused(path)
    assert "No such file" in refused(tmp_path / "absent.onnx")


@pytest.mark.parametrize("place", ["../secret.bin", "{outside}", "link.bin", "sub/../../secret.bin", "..\\secret.bin"])
def test_external_data_outside_the_folder_is_refused(small, place):
    outside = small.parents[1] / "secret.bin"
    outside.write_bytes((small.parent / "weights.bin").read_bytes())
    (small.parent / "link.bin").symlink_to(outside)
    model = onnx.load(small, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = place.format(outside=outside)
    small.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refused(small)


def test_short_or_missing_external_data_is_refused(small):
    (small.parent / "weights.bin").write_bytes(b"short")
    assert "is truncated" in refused(small)
    (small.parent / "weights.bin").unlink()
    assert "is missing" in refused(small)


def test_every_unsupported_node_is_named(make_model):
    model = make_model("(float[4] x) => (float[4] y) { a = Atan(x) b = Relu(a) c = acme.Relu(b) y = Hardmax(c) }")
    model.graph.node[0].name = "first"
    with pytest.raises(
        ModelError, match=r"3 nodes are unsupported.*\n  first \(Atan\)\n  c \(acme.Relu\)\n  y \(Hardmax\)$"
    ):
        tilelang.graph.compile(model)
    model = make_model("(float[4] x, int64[1] s) => (float[4] y) { y = Reshape(x, s) }")
    with pytest.raises(ModelError, match=r"y \(Reshape\): its input s must follow from constants"):
        tilelang.graph.compile(model).program()


@pytest.mark.parametrize(
    ("text", "weights", "message"),
    [
        (SMALL, {"w": (16, 8, 3, 3)}, r"malformed at c \(Conv"),
        (SMALL, {"w": np.full((16, 16, 3, 3), 1e6, np.float32)}, "too large for float16"),
        ("(float[N, 4] x) => (float[N, 4] y) { y = Add(x, w) }", {"w": (5,)}, r"malformed at y \(Add"),
        ("(float[N, 4] x) => (float[N, 4] y) { y = Add(x, nothing) }", {}, "malformed.*nothing"),
    ],
)
def test_a_wrong_model_is_refused(make_model, text, weights, message):
    with pytest.raises(ModelError, match=message):
        tilelang.graph.compile(make_model(text, **weights)).program(N=1)


def test_wrong_inputs_are_refused(make_model):
    table = np.arange(40, dtype=np.float32).reshape(10, 4)
    model = tilelang.graph.compile(make_model("(int64[N] i) => (float[N, 4] y) { y = Gather(table, i) }", table=table))
    assert np.array_equal(model([-1, 3]), table[[9, 3]])
    with pytest.raises(tilelang.KernelFault, match="outside its table's 10 rows"):
        model([0, 10])
    for wrong, message in (([0, 2**40], "32 bits"), ([0.5, 1], "dtype int64"), ([[1]], "must be int64")):
        with pytest.raises(tilelang.ArgumentError, match=message):
            model(wrong)
