"""`jit`, `compile` and their settings."""

import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tests.host.kernels import AUTO_SYNC, add, compiled_add
from tilelang import clock
from tilelang.utils.target import determine_platform

A = np.arange(8 * 64, dtype=np.float32).reshape(8, 64)
B = A[::-1] * 3


def test_a_compiled_kernel_describes_itself():
    kernel = compiled_add()
    np.testing.assert_array_equal(kernel(A, B), A + B)
    assert [(param.name, param.shape) for param in kernel.params] == [(name, [8, 64]) for name in "ABC"]
    assert (kernel.out_idx, kernel.workspace_idx, kernel.prim_func.name) == ([2], [], "main")
    assert "vadd.f32" in kernel.get_kernel_source() and "vadd" not in kernel.get_host_source()
    assert ".launch" in kernel.get_host_source()
    assert "vadd.f32" in tilelang.lower(add()).kernel_source


def test_a_saved_listing_runs_alone(tmp_path):
    path = tmp_path / "add.aic"
    path.write_text(compiled_add().get_kernel_source().replace("vadd.f32", "vsub.f32"))
    np.testing.assert_array_equal(tilelang.load(path)(A, B), A - B)


def test_equal_arguments_give_the_same_kernel():
    factory = tilelang.jit(out_idx=[-1], pass_configs=AUTO_SYNC)(add)
    assert factory() is factory(8) is factory(N=64, M=8)
    assert factory(16) is not factory()
    assert (factory.__jit_impl__.target, factory.__jit_impl__.out_idx, factory.__name__) == ("auto", [-1], "add")


def test_arguments_that_only_look_equal_give_different_kernels():
    @tilelang.jit(out_idx=0, pass_configs=AUTO_SYNC)
    def filled(values):
        @T.prim_func
        def main(Y: T.Tensor((8,), "float32")):
            with T.Kernel(1, is_npu=True) as (_, _), T.Scope("V"):
                tile = T.alloc_ub((8,), "float32")
                T.tile.fill(tile, float(values[0]))
                T.copy(tile, Y)

        return main

    assert [bool(np.signbit(np.asarray(filled([zero])())[0])) for zero in (0.0, -0.0)] == [False, True]
    unhashable = np.array([1.0])
    assert filled(unhashable)()[0] == 1
    unhashable[0] = 2
    assert filled(unhashable)()[0] == 2


def test_jit_works_bare_on_methods_and_on_prim_funcs():
    class Model:
        rows = 4

        @tilelang.jit
        def kernel(self):
            return add(self.rows)

    assert Model().kernel().params[0].shape == [4, 64]
    assert tilelang.jit(add(2)).params[0].shape == [2, 64]


def test_the_environment_fills_what_is_left_open(monkeypatch):
    factory = tilelang.jit(add)
    usual = factory()
    for name, value in {"TL_PLATFORM": "a5", "TL_OPT_LEVEL": "0", "TL_CHECKS": "error"}.items():
        monkeypatch.setenv(name, value)
    explicit = tilelang.compile(add(), platform="910B4", opt_level=2, checks="off")
    settings = [
        (each.platform.name, each.source.options.opt_level, each.checks) for each in (usual, factory(), explicit)
    ]
    assert settings == [("A3", 1, "warn"), ("950PR", 0, "error"), ("910B4", 2, "off")]
    monkeypatch.setenv("TL_CHECKS", "loud")
    with pytest.raises(ValueError, match="TL_CHECKS is 'loud'"):
        factory()


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"out_idx": 3}, r"out_idx 3 is out of range: main has 3 parameters \(A, B, C\)"),
        ({"workspace_idx": [-4]}, "workspace_idx -4 is out of range"),
        ({"out_idx": [2, -1]}, "names C twice"),
        ({"out_idx": "C"}, "an int or a list of ints"),
        ({"target": "cuda"}, "target is 'cuda'"),
        ({"platform": "A4"}, "unknown platform"),
        ({"opt_level": 3}, "one of 0, 1, 2"),
        ({"disable_passes": ["fuze"]}, "fuze"),
        ({"pass_configs": {"tl.ascend_autosync": True}}, "did you mean 'tl.ascend_auto_sync'"),
        ({"outidx": 2}, "did you mean 'out_idx'"),
    ],
)
def test_a_wrong_setting_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        tilelang.jit(**settings)(add)()


def test_a_factory_that_returns_nothing_is_told_so():
    with pytest.raises(ValueError, match="return main"):
        tilelang.jit(lambda: None)()


def test_every_pass_config_key_is_accepted():
    every_key = {str(key): True for key in tilelang.PassConfigKey}
    with pytest.warns(UserWarning, match="tl.from_another_release"):
        kernel = compiled_add(pass_configs=every_key | {"tl.from_another_release": 1})
    np.testing.assert_array_equal(kernel(A, B), A + B)


def test_checks_decide_what_a_race_does():
    racy = compiled_add(pass_configs={})
    with pytest.warns(tilelang.KernelWarning, match="race") as caught:
        np.testing.assert_array_equal(racy(A, B), A + B)
    places = [(warning.filename, warning.lineno) for warning in caught]
    assert len(set(places)) == len(places) and {file for file, _ in places} == {add.__code__.co_filename}
    with pytest.raises(tilelang.KernelFault) as fault:
        racy.with_options(checks="error")(A, B)
    assert fault.value.findings == racy.findings
    with warnings.catch_warnings(action="error"):
        compiled_add(pass_configs={}, checks="off")(A, B)
        compiled_add(checks="error")(A, B)


def test_a_profile_matches_the_clock_and_the_estimate():
    kernel, start = compiled_add(T.symbolic("M")), clock.now_us()
    profile = kernel.profile(A, B)
    assert clock.now_us() - start == pytest.approx(profile.duration_us) and profile.duration_us > 0
    assert kernel.estimate(M=8).to_dict() == profile.to_dict() | {"estimated": True}
    assert profile.to_dict()["gm_bytes"] == 3 * A.nbytes
    assert f"{profile.duration_us:,.2f} us" in str(profile) and "vector.mte2" in str(profile)
    with pytest.raises(ValueError, match="needs a value for M"):
        kernel.estimate()


def test_debug_root_path_receives_the_ir_and_the_listing(tmp_path):
    kernel = compiled_add(debug_root_path=tmp_path)
    assert (tmp_path / "main/main.aic").read_text() == kernel.get_kernel_source()
    assert "main" in (tmp_path / "main/00-frontend.ir").read_text()


@pytest.mark.parametrize(
    "device, platform",
    [("Ascend910B3", "A2"), ("ascend910_9382", "A3"), ("Ascend910_9599", "A5"), ("Ascend910", "A2"), ("other", "A3")],
)
def test_determine_platform_reads_the_device_name(monkeypatch, device, platform):
    properties = SimpleNamespace(name=device)
    npu = SimpleNamespace(is_available=lambda: True, current_device=int, get_device_properties=lambda _: properties)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(npu=npu))
    assert (determine_platform(), determine_platform("A5")) == (platform, "A5")
    monkeypatch.setenv("TL_PLATFORM", "910B4")
    assert determine_platform() == "910B4"


def test_small_helpers():
    assert [tilelang.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
    assert [tilelang.math.next_power_of_2(n) for n in (0, 1, 2, 3, 64, 65)] == [1, 1, 2, 4, 64, 128]
    assert [tilelang.DataType(name).bits for name in ("float", "bfloat16", "int4", T.int64)] == [32, 16, 4, 64]
