"""The advice on planted faults, against the durations of their tuned twins."""

import numpy as np
import pytest
from pytest import approx

import tilelang
import tilelang.language as T
from benchmarks.advice import kernels
from benchmarks.advice.faults import TEN
from benchmarks.silicon.vector import add
from samples import silu
from tilelang.reports.advice import settings
from tilelang.reports.advice.arguments import Arguments
from tilelang.reports.advice.case import Case


@pytest.fixture
def without_level_2(monkeypatch):
    """Trying it takes most of the time, and it never outranks other advice."""
    monkeypatch.setattr(settings, "overruling", lambda case: None)


@pytest.mark.parametrize("fault", TEN, ids=lambda fault: fault.kind)
def test_the_first_advice_names_the_fault_and_promises_its_gain(fault, without_level_2):
    first, twin = fault.kernel().estimate().advice[0], fault.twin().estimate()
    assert first.kind == fault.kind
    assert first.gain_us == approx(first.duration_us - twin.duration_us, rel=0.2)
    assert first.location.file == kernels.__file__
    assert fault.kind not in [advice.kind for advice in twin.advice]
    if first.arguments:
        followed = fault.factory(**fault.tuned | fault.planted | first.arguments)
        assert followed.estimate().duration_us == approx(first.predicted_us)


@pytest.mark.parametrize("kind", ["small-tiles", "too-few-blocks"])
def test_a_gain_is_predicted_when_no_argument_can_be_tried(kind, without_level_2):
    (fault,) = (each for each in TEN if each.kind == kind)
    first = fault.kernel(with_arguments=False).estimate().advice[0]
    assert (first.kind, first.tried) == (kind, False)
    assert first.predicted_us == approx(fault.twin().estimate().duration_us, rel=0.2)


def test_the_ladders_third_case_is_told_to_bypass_l2_and_then_to_stop(without_level_2):
    def rung(**changes):
        return tilelang.compile(
            add(cores=48, tile=16384, addresses=(0, 32768, 65536), **changes), platform="A2"
        ).estimate()

    first, followed = rung().advice[0], rung(l2="bypass")
    assert (first.kind, first.predicted_us) == ("bypass-l2", approx(followed.duration_us))
    assert [advice.kind for advice in followed.advice] == ["at-bound"]
    assert "Stop" in str(followed)


def test_a_disabled_pass_is_named_with_the_setting_that_mends_it(without_level_2):
    func = silu.silu.factory(4096, 2048)
    (advice,) = tilelang.compile(func, disable_passes="double-buffer").estimate().advice
    assert advice.kind == "double-buffer"
    assert advice.predicted_us == approx(tilelang.compile(func, **advice.settings).estimate().duration_us)


def test_level_2_is_mentioned_beside_the_cause():
    first = kernels.sigmoid(size=48 << 16, tile=4096, stages=1).estimate().advice[0]
    assert first.kind == "double-buffer" and "-O 2" in first.message


def test_a_surplus_barrier_is_found_in_a_listing_too(tmp_path, without_level_2):
    kernel = kernels.add_by_hand(size=48 << 14, tile=2048, barrier=True)
    twin_us = kernels.add_by_hand(size=48 << 14, tile=2048).estimate().duration_us
    (tmp_path / "k.aic").write_text(kernel.get_kernel_source())
    for each in (kernel, tilelang.load(tmp_path / "k.aic")):
        (advice,) = (advice for advice in each.estimate().advice if advice.kind == "surplus-barrier")
        assert advice.to_dict()["source"] == "T.barrier_all()" and advice.change == "Remove it"
        assert advice.predicted_us == approx(twin_us, rel=0.02)


def test_a_barrier_that_is_needed_is_not_simply_to_be_removed(without_level_2):
    @T.prim_func
    def main(A: T.Tensor((256, 2048), "float32"), B: T.Tensor((256, 2048), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            a = T.alloc_ub((2048,), "float32")
            for row in T.serial(256):
                T.copy(A[row, :], a)
                T.barrier_all()
                T.copy(a, B[row, :])
                T.barrier_all()

    kinds = [advice.kind for advice in tilelang.compile(main).estimate().advice]
    assert "double-buffer" in kinds and "surplus-barrier" not in kinds


def test_a_report_sees_the_inputs_as_they_were_before_the_run(without_level_2):
    @T.prim_func
    def main(count: T.Tensor((8,), "int32"), A: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            a = T.alloc_ub((64,), "float32")
            for row in T.serial(count[0]):
                T.copy(A[row, :], a)

    count = np.full(8, 50, np.int32)
    profile = tilelang.compile(main, pass_configs=kernels.AUTO_SYNC).profile(count, np.ones((64, 64), np.float32))
    count[:] = 1
    assert {each["instruction"].split(".")[0]: each["count"] for each in profile.to_dict()["costliest_instructions"]}[
        "copy_gm_ub"
    ] == 50


def test_an_argument_that_changes_the_problem_is_not_advised():
    arguments = Arguments(Case(kernels.polynomial(tile=1024).estimate()))
    assert arguments.variant({"tile": 2048}).tile == 2 * arguments.own.tile
    refused = [{"degree": 12}, {"size": 48 << 16}, {"tile": 3000}]
    assert [arguments.variant(changes) for changes in refused] == [None] * 3


def test_a_long_call_near_its_bound_is_spared_level_2_and_told_so(monkeypatch):
    monkeypatch.setattr(settings, "overruling", lambda case: pytest.fail("level 2 was tried"))
    monkeypatch.setattr("tilelang.reports.advice.RULES", ())
    monkeypatch.setattr("tilelang.reports.advice._QUICK_TO_TIME", 0)
    profile = TEN[0].kernel().estimate()
    monkeypatch.setattr(Case, "bound_us", 0.71 * profile.duration_us)
    monkeypatch.setattr("tilelang.reports.advice._NEAR_THE_BOUND", 1)
    (advice,) = profile.advice
    assert "-O 2 was not" in advice.message
