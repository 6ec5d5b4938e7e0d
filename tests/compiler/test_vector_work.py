"""Whole-tensor vector work: what fuses, how much of GM it moves, and its values against NumPy."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from benchmarks.shapes.kernels import PROGRAMS
from benchmarks.shapes.suite import Shape
from samples import elementwise_ladder as ladder
from tests.compiler.kernels import build, mnemonics, random, whole_numbers

F32 = "float32"
M, N = 200, 333


def softmax_of(x, axis=-1):
    powers = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@T.prim_func
def in_its_output(X: T.Tensor((M, N), F32), Y: T.Tensor((M, N), F32)):
    line = T.alloc_global((M, 1), F32)
    T.reduce_max(X, line, dim=1)
    for i, j in T.Parallel(M, N):
        Y[i, j] = T.exp(X[i, j] - line[i, 0])
    T.reduce_sum(Y, line, dim=1)
    for j, i in T.Parallel(N, M):
        Y[i, j] /= line[i, 0]


@T.prim_func
def by_accumulation(X: T.Tensor((M, N), F32), Y: T.Tensor((M, N), F32)):
    peak, total = T.alloc_global((M,), F32), T.alloc_global((M,), F32)
    T.fill(peak, -T.infinity(F32))
    T.clear(total)
    for i, j in T.Parallel(M, N):
        peak[i] = T.max(peak[i], X[i, j])
    for i, j in T.Parallel(M, N):
        total[i] += T.exp(X[i, j] - peak[i])
    for i, j in T.Parallel(M, N):
        Y[i, j] = T.exp(X[i, j] - peak[i]) / total[i]


@T.prim_func
def row_by_row(X: T.Tensor((M, N), F32), Y: T.Tensor((M, N), F32)):
    peak, total = T.alloc_global((M,), F32), T.alloc_global((M,), F32)
    for i in T.Parallel(M):
        peak[i] = -T.infinity(F32)
        total[i] = 0
        for j in T.serial(N):
            peak[i] = T.max(peak[i], X[i, j])
        for j in T.serial(N):
            total[i] += T.exp(X[i, j] - peak[i])
        scale = 1 / total[i]
        for j in T.serial(N):
            Y[i, j] = T.exp(X[i, j] - peak[i]) * scale


@pytest.mark.parametrize("func", [in_its_output, by_accumulation, row_by_row], ids=lambda func: func.name)
def test_softmax_in_any_spelling_is_one_pass(func):
    x, kernel = random((M, N), F32), build(func, choices={"vector_cores": 2})
    np.testing.assert_allclose(kernel(x), softmax_of(x), rtol=1e-5)
    assert len(kernel.listing.launches) == 1
    assert kernel.estimate().gm_bytes < 1.1 * 2 * x.nbytes


@pytest.mark.parametrize("platform", ["A2", "A5"])
@pytest.mark.parametrize("name", ["softmax", "layer_norm", "rms_norm"])
def test_rows_that_fit_are_read_once(name, platform):
    shape = Shape(name, (4096, 1024))
    assert shape.estimate(platform).gm_bytes < 1.02 * 2 * 4096 * 1024 * 2
    Shape(name, (70, 1001)).check(platform)


def test_a_few_long_rows_use_all_cores():
    shape = Shape("softmax", (2, 200_003), F32)
    kernel, x = shape.kernel("A2", checks="error", choices={"vector_cores": 48}), random((2, 200_003), F32)
    np.testing.assert_allclose(kernel(x), softmax_of(x), rtol=1e-5)
    assert min(launch.blocks for launch in kernel.listing.launches) > 40


@pytest.mark.parametrize("platform", ["A2", "A5"])
@pytest.mark.parametrize("name", ["softmax", "rms_norm"])
def test_rows_too_long_for_one_core_are_read_once_by_a_team(name, platform):
    shape = Shape(name, (40, 70_001), F32)
    shape.check(platform)
    assert shape.estimate(platform).gm_bytes < 1.2 * 2 * 40 * 70_001 * 4


def test_a_team_has_each_rows_own_factor_ready_for_its_first_level():
    @T.prim_func
    def main(X: T.Tensor((9, 70_001), F32), heat: T.Tensor((9,), F32), Y: T.Tensor((9, 70_001), F32)):
        total = T.alloc_global((9,), F32)
        for i, j in T.Parallel(9, 70_001):
            Y[i, j] = T.exp(X[i, j] * (heat[i] + 1))
        T.reduce_sum(Y, total, dim=1)
        for i, j in T.Parallel(9, 70_001):
            Y[i, j] /= total[i]

    x, heat, kernel = random((9, 70_001), F32), random(9, F32, 1), build(main)
    np.testing.assert_allclose(kernel(x, heat), softmax_of(x * (heat[:, None] + 1)), rtol=1e-4)
    assert "wait_cross" in mnemonics(kernel)


def test_strands_hide_the_latencies_of_a_norm():
    shape = Shape("layer_norm", (16_385, 768))
    interleaved, in_turn = shape.kernel("A2", checks="error"), shape.kernel("A2", disable_passes=["schedule"])
    inputs = random((16_385, 768), "float16"), random(768, "float16", 1), random(768, "float16", 2)
    expected = PROGRAMS["layer_norm"].reference(*(each.astype(F32) for each in inputs))
    np.testing.assert_allclose(interleaved(*inputs), expected, rtol=2e-3, atol=2e-3)
    assert interleaved.estimate().duration_us < 0.9 * in_turn.estimate().duration_us


def test_a_softmax_along_a_middle_axis_is_one_launch():
    @T.prim_func
    def main(X: T.Tensor((3, 21, 500), F32), Y: T.Tensor((3, 21, 500), F32)):
        total = T.alloc_global((3, 500), F32)
        for b, c, p in T.Parallel(3, 21, 500):
            Y[b, c, p] = T.exp(X[b, c, p])
        T.reduce_sum(Y, total, dim=1)
        for b, c, p in T.Parallel(3, 21, 500):
            Y[b, c, p] = Y[b, c, p] / total[b, p]

    x, kernel = random((3, 21, 500), F32), build(main)
    np.testing.assert_allclose(kernel(x), softmax_of(x, 1), rtol=1e-5)
    assert len(kernel.listing.launches) == 1


def test_rows_of_a_symbolic_length_are_read_once_where_they_fit():
    kernel = build(PROGRAMS["softmax"].write(T.symbolic("m"), T.symbolic("n"), F32))
    for shape in [(70, 1), (100, 513), (3, 9001)]:
        x = random(shape, F32)
        np.testing.assert_allclose(kernel(x), softmax_of(x), rtol=1e-5)
    assert kernel.estimate(m=500, n=3000).gm_bytes == 2 * 500 * 3000 * 4


def test_running_results_start_whole_when_a_symbolic_row_is_short():
    n = T.symbolic("n")

    @T.prim_func
    def main(X: T.Tensor((7, n), "int32"), least: T.Tensor((7,), "int32")):
        T.reduce_min(X, least, dim=1)

    x = 10 + whole_numbers((7, 37), "int32")
    np.testing.assert_array_equal(build(main, opt_level=0)(x), x.min(1))


def test_a_running_sum_is_no_reduction():
    @T.prim_func
    def main(X: T.Tensor((9, 40), F32), Y: T.Tensor((9, 40), F32)):
        total = T.alloc_global((9,), F32)
        for i in T.Parallel(9):
            total[i] = 0
            for j in T.serial(40):
                total[i] += X[i, j]
                Y[i, j] = total[i]

    x = whole_numbers((9, 40), F32)
    np.testing.assert_array_equal(build(main)(x), x.cumsum(1))


@pytest.mark.parametrize("opt_level", [0, 1, 2])
def test_an_output_that_is_also_an_input_is_seen_by_later_statements(opt_level):
    @T.prim_func
    def main(X: T.Tensor((40, 70), F32), Y: T.Tensor((40, 70), F32)):
        peak = T.alloc_global((40,), F32)
        for i, j in T.Parallel(40, 70):
            Y[i, j] = X[i, j] * 2
        T.reduce_max(X, peak, dim=1)
        for i, j in T.Parallel(40, 70):
            Y[i, j] = Y[i, j] - peak[i]

    x = random((40, 70), F32)
    expected = 2 * x - (2 * x).max(1, keepdims=True)
    build(main, None, opt_level=opt_level)(x, x)
    np.testing.assert_array_equal(x, expected)


def test_transposes_and_strides_are_vector_work():
    @T.prim_func
    def main(
        X: T.Tensor((300, 130), "float16"), Z: T.Tensor((130, 600), "float16"), Y: T.Tensor((130, 300), "float16")
    ):
        for i, j in T.Parallel(130, 300):
            Y[i, j] = X[j, i] + Z[i, 2 * j + 1]

    x, z, kernel = random((300, 130), "float16"), random((130, 600), "float16", 1), build(main)
    np.testing.assert_array_equal(kernel(x, z), x.T + z[:, 1::2])
    used = {name.split(".")[0] for name in mnemonics(kernel)}
    assert {"vtranspose", "vpick"} <= used and not used & {"ld", "st", "vgather"}


@pytest.mark.parametrize(("rows", "pairs", "dtype"), [(37, 50, F32), (1, 3001, "float16"), (300, 8, "float16")])
def test_results_that_interleave_leave_as_whole_rows(rows, pairs, dtype):
    @T.prim_func
    def main(X: T.Tensor((rows, pairs), dtype), Y: T.Tensor((rows, 2 * pairs), dtype)):
        for i, j in T.Parallel(rows, pairs):
            Y[i, 2 * j + 1] = X[i, j] + i
            Y[i, 2 * j] = -X[i, j]

    x, kernel = whole_numbers((rows, pairs), dtype), build(main, choices={"vector_cores": 2})
    np.testing.assert_array_equal(kernel(x), np.stack([-x, x + np.arange(rows)[:, None]], 2).reshape(rows, -1))
    assert any(name.startswith("vtranspose") for name in mnemonics(kernel))


def test_a_mask_of_indices():
    @T.prim_func
    def main(X: T.Tensor((70, 90), F32), Y: T.Tensor((70, 90), F32)):
        for i, j in T.Parallel(70, 90):
            Y[i, j] = T.if_then_else(j <= i + 3, X[i, j], 0)

    x = random((70, 90), F32)
    np.testing.assert_array_equal(build(main)(x), np.tril(x, 3))


def test_a_float32_multiply_add_is_one_instruction_with_the_same_bits():
    @T.prim_func
    def main(X: T.Tensor((50_000,), F32), Z: T.Tensor((50_000,), F32), Y: T.Tensor((50_000,), F32)):
        for i in T.Parallel(50_000):
            Y[i] = T.abs(T.abs(X[i]) - 0.3 * Z[i])

    x, z, kernel = random(50_000, F32), random(50_000, F32, 1), build(main, platform="A2")
    np.testing.assert_array_equal(kernel(x, z), np.abs(np.abs(x) - np.float32(0.3) * z))
    assert "vaxpy.f32" in mnemonics(kernel)


def test_odd_rows_cost_little_more_than_even_ones():
    odd, even = (Shape("add_row", (2048, cols)).estimate("A2").duration_us for cols in (8191, 8192))
    assert odd < 1.1 * even


def test_placement_clear_of_bank_conflicts_shortens_vector_work():
    def vector_us(**options):
        profile = Shape("add", (2048, 1024), F32).estimate("A2", **options)
        return profile.pipes["vector.v"] * profile.duration_us

    assert vector_us() < 0.8 * vector_us(disable_passes=["layout"])


def test_only_large_tensors_that_are_read_once_bypass_l2():
    def loads(rows):
        lines = Shape("add_row", (rows, 4096)).kernel("A2").get_kernel_source().splitlines()
        return {("A[" in line, "l2_bypass=1" in line) for line in lines if "copy_gm_ub" in line}

    assert loads(16384) == {(True, True), (False, False)}
    assert loads(256) == {(True, False), (False, False)}


def test_a_refusal_to_fuse_says_why():
    @T.prim_func
    def main(X: T.Tensor((64, 64), F32), total: T.Tensor((1,), F32)):
        rows = T.alloc_global((64,), F32)
        T.reduce_sum(X, rows, dim=1)
        T.reduce_sum(rows, total, dim=0)

    refusals = [each for each in tilelang.compile(main).source.lower().decisions if each.pass_name == "fuse"]
    assert [(each.taken, each.message.split(": ")[1]) for each in refusals] == [
        (False, "they reduce along different axes")
    ]


def test_the_ladder_gains_and_explains_its_flat_rungs(capsys):
    ladder.report("one core", ladder.gelu(256, 1001, 1030), "910B1", 1)
    lines = capsys.readouterr().out.splitlines()
    rungs = [number for number, line in enumerate(lines) if any(title in line for title, _ in ladder.RUNGS)]
    times = [float(lines[number][26:].split()[0]) for number in rungs]
    assert len(times) == len(ladder.RUNGS) and times[-1] < 0.4 * times[0]
    for number, before, after in zip(rungs[1:], times, times[1:], strict=False):
        assert ("flat: " in "".join(lines[number + 1 : number + 2])) == (after > ladder.FLAT * before)


def test_rows_that_only_just_fit_beside_their_weights_are_held_whole():
    assert "wait_cross" not in mnemonics(Shape("layer_norm", (300, 12_288)).kernel("A5"))
