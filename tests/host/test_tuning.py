"""`do_bench`, the profiler, the tuner and the carver."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from samples.matmul import matmul
from tests.host.kernels import AUTO_SYNC, add, compiled_add
from tilelang import carver, clock
from tilelang.carver.arch.ascend import Ascend
from tilelang.profiler import do_bench

ONES = np.ones((8, 64), np.float32)
TWOS = 2 * ONES
jit = tilelang.jit(out_idx=-1, pass_configs=AUTO_SYNC)


def test_do_bench_reports_simulated_time_in_few_calls():
    kernel, calls = compiled_add(), []
    once = kernel.profile(ONES, TWOS).duration_us / 1000
    assert do_bench(lambda: calls.extend([kernel(ONES, TWOS), kernel(ONES, TWOS)])) == pytest.approx(2 * once)
    assert len(calls) == 2
    assert do_bench(lambda: kernel(ONES, TWOS), quantiles=[0.5, 0.2], _n_repeat=1000) == pytest.approx([once, once])
    assert kernel.get_profiler().do_bench() == pytest.approx(once)
    assert do_bench(lambda: ONES + ONES) > 0


@pytest.mark.parametrize("supply", tilelang.TensorSupplyType)
def test_the_profiler_holds_a_kernel_to_a_reference(supply):
    profiler = compiled_add().get_profiler(supply)
    profiler.assert_allclose(lambda a, b: a + b)
    with pytest.raises(AssertionError, match="512 of 512 elements differ"):
        profiler.assert_allclose(lambda a, b: a + b + 1)


def test_assert_consistent_exposes_a_race():
    compiled_add().get_profiler().assert_consistent(3)
    with pytest.raises(AssertionError, match="changes the result"):
        compiled_add(pass_configs={}, checks="off").get_profiler().assert_consistent()


def test_the_fastest_configuration_that_fits_wins_and_each_size_has_its_own_search():
    configs = [{"rows": 1}, {"rows": 4096}, {"rows": 16}, {"rows": 2}]
    tuned = tilelang.autotune(configs=configs, ref_prog=lambda a, b: a + b)(jit(add))
    start = clock.now_us()
    kernel = tuned(2048)
    times = {rows: compiled_add(2048, 64, "float32", rows).estimate().duration_us for rows in (1, 2, 16)}
    assert kernel.config == {"rows": min(times, key=times.get)} == kernel.get_tuner_result()["config"]
    assert kernel.latency == pytest.approx(min(times.values()) / 1000)
    assert clock.now_us() == start
    assert tuned(2048) is kernel and tuned(8).params[0].shape == [8, 64]
    with pytest.raises(ValueError, match="no tuner result"):
        tuned(8, rows=2).get_tuner_result()


def test_a_fast_but_wrong_configuration_loses():
    def scaled(doublings):
        @T.prim_func
        def main(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
            with T.Kernel(1, is_npu=True) as (_, _), T.Scope("V"):
                x = T.alloc_ub((64,), "float32")
                T.copy(X, x)
                for _ in T.serial(doublings):
                    T.tile.add(x, x, x)
                T.copy(x, Y)

        return main

    supplied = []

    def supply(params):
        supplied.append([(param.name, param.shape) for param in params])
        return [ONES[0]]

    def configs():
        return [{"doublings": count} for count in (1, 2, 3)]

    tune = tilelang.autotune(configs=configs, ref_prog=lambda x: 4 * x, supply_prog=supply)
    assert tune(jit(scaled))().config == {"doublings": 2}
    assert supplied == [[("X", [64])]]
    with pytest.raises(RuntimeError, match="all 3 configurations failed"):
        tilelang.autotune(configs=configs, ref_prog=lambda x: -x)(jit(scaled))()


def test_a_callable_gets_the_arguments_of_the_call():
    calls = []
    tuned = tilelang.autotune(configs=lambda *call: calls.append(call) or [{"rows": 1}])(jit(add))
    assert tuned(4, N=8).config == {"rows": 1} and calls == [((4,), (("N", 8),))]


@pytest.mark.parametrize("configs, message", [([], "not an empty one"), ([{"colums": 1}], "colums")])
def test_wrong_configs_are_refused(configs, message):
    with pytest.raises(ValueError, match=message):
        tilelang.autotune(configs=configs)(jit(add))()


@pytest.mark.parametrize("size, dtype", [(4096, "float16"), (48, "float16"), (512, "float32")])
def test_the_carvers_tilings_compile(size, dtype):
    template = carver.MatmulTemplate(M=size, N=size, K=size, in_dtype=dtype, accum_dtype="float", out_dtype=dtype)
    hints = template.with_arch(Ascend()).recommend_hints(topk=2)
    assert len(hints) == 2
    for hint in hints:
        (m, n), (k,) = hint.block, hint.rstep

        @T.prim_func
        def main(A: T.Tensor((m, k), dtype), B: T.Tensor((k, n), dtype), C: T.Tensor((m, n), "float32")):
            with T.Kernel(1, is_npu=True) as (_, _), T.Scope("C"):
                a, b, c = T.alloc_L1(A.shape, dtype), T.alloc_L1(B.shape, dtype), T.alloc_L0C(C.shape, "float32")
                T.copy(A, a)
                T.copy(B, b)
                T.gemm_v0(a, b, c, init=True)
                T.copy(c, C)

        product = jit(main)(np.ones((m, k), dtype), np.ones((k, n), dtype))
        np.testing.assert_array_equal(product, np.full((m, n), k))


def test_the_log_level_shows_compilations(caplog):
    tilelang.disable_cache()
    tilelang.set_log_level("info")
    try:
        assert isinstance(compiled_add().get_profiler(), tilelang.Profiler)
    finally:
        tilelang.set_log_level("NOTSET")
        tilelang.enable_cache()
    assert "compiled main for A3" in caplog.text


def test_the_carver_ranks_by_simulated_time():
    hints = carver.MatmulTemplate(M=256, N=512, K=128).recommend_hints(topk=16)
    best, worst = (
        matmul(256, 512, 128, *each.block, *each.rstep).estimate().duration_us for each in (hints[0], hints[-1])
    )
    assert best == pytest.approx(hints[0].duration_us, rel=0.1) and best < worst
