"""Kernels written back out as TileLang-Ascend. The random kernels make the same trip."""

import ast
import importlib
import json
import runpy

import numpy as np
import pytest
from typer.testing import CliRunner

import tilelang
import tilelang.language as T
from tilelang import ops
from tilelang.cli import app
from tilelang.runtime import supply

UPSTREAM = {
    *"Kernel Scope Tensor prim_func symbolic serial annotate_address view copy mma printf dump_tensor".split(),
    *"alloc_ub alloc_L1 alloc_L0A alloc_L0B alloc_L0C alloc_var reduce_sum reduce_max reduce_min tile".split(),
    *"set_flag wait_flag pipe_barrier barrier_all set_cross_flag wait_cross_flag sync_all set_deq_scale".split(),
    *"min max if_then_else truncdiv truncmod infinity reinterpret".split(),
    *"int32 int64 uint8 uint16 uint32 float16 float32".split(),
}
UPSTREAM_KEYWORDS = {"is_npu", "threads", "init", "transpose", "enable_relu", "pad_value", "axis", "mode"}
UPSTREAM_KEYWORDS |= {"dim", "clear", "real_shape"}


def reread(emitted, folder):
    path = folder / "emitted.py"
    path.write_text(emitted.source)
    return runpy.run_path(str(path))[emitted.name]()


def assert_round_trip(kernel, folder, **sizes):
    emitted = tilelang.emit_tilelang(kernel, **sizes)
    again = reread(emitted, folder).with_options(checks="error")
    inputs = supply.completed(kernel, sizes)
    expected, actual = (np.asarray(each(**inputs), np.float32) for each in (kernel, again))
    np.testing.assert_allclose(
        actual, expected, rtol=2e-3, atol=2e-3 * np.median(np.abs(expected[np.isfinite(expected) & (expected != 0)]))
    )
    assert not [finding for finding in again.findings if finding.severity != "note"]
    assert again.estimate(**sizes).duration_us == emitted.duration_us
    for call in (node for node in ast.walk(ast.parse(emitted.source)) if isinstance(node, ast.Call)):
        if (name := ast.unparse(call.func).split("."))[0] == "T":
            assert name[1] in UPSTREAM and {keyword.arg for keyword in call.keywords} <= UPSTREAM_KEYWORDS
    return emitted


def sample(name, **arguments):
    factory = getattr(importlib.import_module(f"samples.{name}"), name.removeprefix("mainline_"))
    return tilelang.compile(factory.factory(**arguments), **vars(factory.__jit_impl__) | {"platform": "A2"})


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("silu", {"M": 100, "N": 130}),
        ("softmax", {}),
        ("layer_norm", {}),
        ("dense_relu", {"M": 300, "N": 200, "K": 520}),
        ("matmul", {"M": 300, "N": 200, "K": 520}),
        ("flash_attention", {}),
    ],
)
def test_samples(name, arguments, tmp_path):
    assert_round_trip(sample(name, **arguments), tmp_path)


@pytest.mark.parametrize("platform", ["A2", "A5"])
@pytest.mark.parametrize(
    "operator, sizes",
    [(ops.matmul, (300, 260, 700)), (ops.quant_matmul, (256, 512, 512)), (ops.flash_attention, (1, 2, 256, 512, 64))],
)
def test_operators(operator, sizes, platform, tmp_path):
    assert_round_trip(operator(*sizes, platform=platform), tmp_path)


def test_several_launches_become_one_grid_and_names_are_kept(tmp_path):
    rows = T.symbolic("rows")

    @T.prim_func
    def centred(data: T.Tensor((rows, 96), "float32"), result: T.Tensor((96, 96), "float32")):
        halved = T.alloc_global((rows, 96), "float16")
        for i, j in T.Parallel(rows, 96):
            halved[i, j] = data[i, j] / 2
        T.gemm(halved, halved, result, transpose_A=True, clear_accum=True)

    source = assert_round_trip(tilelang.compile(centred, out_idx=[1], platform="A2"), tmp_path, rows=700).source
    assert source.count("T.Kernel") == source.count("T.sync_all()") == 1
    assert "def centred():" in source and "data: T.Tensor((rows, 96)" in source and "halved: T.Tensor" in source


def test_the_cost_of_each_omitted_hint_is_measured(tmp_path):
    def product(unit_flag):
        @T.prim_func
        def main(
            A: T.Tensor((1024, 64), "float16"), B: T.Tensor((64, 128), "float16"), C: T.Tensor((1024, 128), "float16")
        ):
            with T.Kernel(1, is_npu=True) as (_, _), T.Scope("C"):
                a, b = T.alloc_L1((128, 64), "float16"), T.alloc_L1((64, 128), "float16")
                left, right = T.alloc_L0A((128, 64), "float16"), T.alloc_L0B((64, 128), "float16")
                c = T.alloc_L0C((128, 128), "float32")
                T.copy(B, b)
                T.copy(b, right)
                for i in T.Pipelined(8, num_stages=2):
                    T.copy(A[i * 128, 0], a, l2="bypass")
                    T.copy(a, left)
                    T.mma(left, right, c, init=True, unit_flag=unit_flag)
                    T.copy(c, C[i * 128, 0], unit_flag=unit_flag)

        return tilelang.compile(main, out_idx=[2], platform="A2", pass_configs={"tl.ascend_auto_sync": True})

    emitted = assert_round_trip(product(3), tmp_path)
    lost = product(0).estimate().duration_us - product(3).estimate().duration_us
    assert emitted.omitted["the unit flag"] == pytest.approx(lost) and lost > 0
    assert "cache hints" in emitted.omitted and "Without the unit flag: +" in emitted.source


def test_a_choice_between_two_elements(tmp_path):
    @T.prim_func
    def main(X: T.Tensor((1, 1000), "int8"), ends: T.Tensor((2, 1), "float16"), Y: T.Tensor((1, 1000), "float16")):
        for i, j in T.Parallel(1, 1000):
            Y[i, j] = T.if_then_else(X[i, j] > 0, ends[0, i], ends[1, i])

    assert_round_trip(tilelang.compile(main, out_idx=[-1], platform="A2"), tmp_path)


def test_what_cannot_be_said_is_refused_by_name():
    @T.prim_func
    def threaded(X: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            X[T.get_thread_binding()] = 1

    with pytest.raises(tilelang.CompileError, match="thread.* cannot be written in TileLang-Ascend"):
        tilelang.emit_tilelang(tilelang.compile(threaded, platform="A5"))
    with pytest.raises(tilelang.CompileError, match="cannot be written in TileLang-Ascend"):
        tilelang.emit_tilelang(ops.sparse_matmul(64, 64, 128, platform="A2"))
    with pytest.raises(tilelang.CompileError, match=r"T\.load_nz cannot be written in TileLang-Ascend"):
        tilelang.emit_tilelang(ops.conv2d(1, 32, 8, 8, 32, 3, platform="A2"))


def test_the_command_writes_a_file_whose_main_checks_it(tmp_path, capsys):
    pytest.importorskip("torch")
    path = tmp_path / "card.py"
    words = ["compile", "samples/silu.py", "-D", "M=64", "--emit", "tilelang", "--json"]
    report = json.loads(CliRunner().invoke(app, [*words, "-o", str(path)]).stdout)
    assert report["source"] == path.read_text() and report["kernel"] == "silu"
    assert (
        json.loads(CliRunner().invoke(app, ["run", str(path), "--json"]).stdout)["duration_us"] == report["duration_us"]
    )
    runpy.run_path(str(path), run_name="__main__")
    assert "matches" in capsys.readouterr().out
    path.write_text(path.read_text().replace("T.tile.exp(", "T.tile.abs("))
    with pytest.raises(AssertionError, match="not close"):
        runpy.run_path(str(path), run_name="__main__")
    assert CliRunner().invoke(app, ["compile", str(path), "--emit", "tilelang", "-o", str(path)]).exit_code == 2
