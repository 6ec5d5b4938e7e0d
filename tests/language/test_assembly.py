"""`T.asm`: instructions among a kernel's statements."""

import linecache

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from compiler.interpreter import interpret
from compiler.ir.text import format_kernel, parse_kernel
from compiler.options import Options
from compiler.pipeline import compile_kernel
from isa_spec.platform import load_platform
from tests.language.conftest import AUTOMATIC

F16, F32 = "float16", "float32"


def test_slices_scalars_and_byte_offsets(in_ub, random):
    def scaled(y, x):
        text = "vmuls.f32 y, x[skip+32], scale, repeat=1 ; a comment\n\nvadds.f32 y, y, -1.5, repeat=one"
        return T.asm(text, y=y[1, :], x=x[1, 0], skip=64, scale=x[0, 3], one=1)

    y, x = random((2, 64)), random((3, 64))
    expected = np.stack([y[0], x.ravel()[88:152] * x[0, 3] - np.float32(1.5)])
    np.testing.assert_array_equal(in_ub(scaled, y, x), expected)


@pytest.mark.parametrize(
    ("setter", "lanes"),
    [
        ("set_mask lanes=5", [*range(5), *range(64, 69)]),
        ("set_mask_count count=70", [*range(70)]),
        ("set_mask_bits 0b1010, 0", [1, 3, 65, 67]),
    ],
)
def test_a_mask_neither_enters_nor_leaves_a_call(in_ub, random, setter, lanes):
    def masked(x):
        return [
            T.tile.add(x[:8], x[:8], 1.0),
            T.asm(f"vmuls.f32 x, x, 2, repeat=2\n{setter}\nvdup.f32 x, 7, repeat=2", x=x),
            T.asm("vmuls.f32 x, x, 4, repeat=2", x=x),
            T.tile.mul(x, x, 0.5),
        ]

    x = random(128)
    expected = (x + (np.arange(128) < 8)) * 2
    expected[lanes] = 7
    np.testing.assert_array_equal(in_ub(masked, x), expected * 2)


def test_a_value_is_read_before_the_first_instruction(in_ub, random):
    def twice(x):
        return T.asm("vadds.f32 x, x, first, repeat=1\nvadds.f32 x, x, first, repeat=1", x=x, first=x[0])

    x = random(64)
    np.testing.assert_array_equal(in_ub(twice, x), x + x[0] + x[0])


@pytest.mark.parametrize("threads", [1, 2])
def test_a_pipelined_loop_gets_versions_and_flags(run, random, threads):
    @T.prim_func
    def main(A: T.Tensor((6, 4, 64), F32), C: T.Tensor((6, 4, 64), F32)):
        with T.Kernel(1, is_npu=True, threads=threads) as _:
            a, c = T.alloc_ub((4, 64), F32), T.alloc_ub((4, 64), F32)
            for i in T.Pipelined(6, num_stages=2):
                T.copy(A[i, :, :], a)
                T.tile.fill(c, 1)
                T.asm("vaxpy.f32 c, a, i, repeat=rows", a=a, c=c, i=i, rows=i % 4 + 1)
                T.copy(c, C[i, :, :])

    a, i = np.round(random((6, 4, 64)) * 8), np.arange(6)[:, None, None]
    np.testing.assert_array_equal(run(main, a), 1 + a * i * (np.arange(4)[:, None] <= i % 4))


def test_narrow_rows_stay_dense(in_ub, random):
    x = random((8, 5))
    expected = np.where(np.arange(40).reshape(8, 5) < 16, np.float32(0), x)
    np.testing.assert_array_equal(
        in_ub(lambda x: T.asm("set_mask lanes=16\nvdup.f32 x, 0, repeat=1", x=x), x), expected
    )


def test_hand_written_flags_and_an_atomic_mode_that_ends_with_the_call(run, random):
    @T.prim_func
    def main(A: T.Tensor((2, 64), F32), C: T.Tensor((2, 64), F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            a = T.alloc_ub(64, F32)
            T.asm(
                """
                copy_gm_ub.f32 a, row, bytes=256
                set_flag.mte2.mte3 3
                wait_flag.mte2.mte3 3
                copy_ub_gm.f32 C, a, bytes=256
                barrier.mte3
                set_atomic.add
                copy_ub_gm.f32 C, a, bytes=256
                """,
                a=a,
                row=A[1, :],
                C=C,
            )
            T.pipe_barrier("mte3")
            T.copy(a, C[1, :])
            T.pipe_barrier("mte3")
            T.copy(a, C[1, :])

    a = random((2, 64))
    np.testing.assert_array_equal(run(main, a, automatic=False), [2 * a[1], a[1]])


@T.prim_func
def multiplied(A: T.Tensor((2, 20, 32), F16), B: T.Tensor((32, 48), F16), C: T.Tensor((20, 48), F32)):
    with T.Kernel(1, is_npu=True) as (_, _):
        a_l1, a = T.alloc_L1((20, 32), F16), T.alloc_L0A((2, 20, 32), F16)
        b_l1, b = T.alloc_L1(B.shape, F16), T.alloc_L0B(B.shape, F16)
        c = T.alloc_L0C((20, 48), F32)
        [T.copy(B, b_l1), T.copy(b_l1, b)]
        for k in T.serial(2):
            [T.copy(A[k, :, :], a_l1), T.copy(a_l1, a[k, :, :])]
            T.asm("mmad.f16 c, a, b, m=20, n=48, k=32, init=first", c=c, a=a[k, :, :], b=b, first=k == 0)
        T.copy(c, C)


@pytest.mark.parametrize("chip", ["A3", "A5"])
def test_cube_instructions_mean_the_same_at_every_stage(random, chip):
    a, b = np.round(random((2, 20, 32), F16) * 2), np.round(random((32, 48), F16) * 2)
    expected = a.astype(F32).sum(0) @ b.astype(F32)
    kernel = tilelang.compile(multiplied, out_idx=[-1], pass_configs=AUTOMATIC, platform=chip, checks="error")
    np.testing.assert_array_equal(kernel(a, b), expected)
    platform, stages = load_platform(chip), {}
    compile_kernel(multiplied.kernel, Options(platform), stages.__setitem__)
    for stage, name in {stage: name for name, stage in stages.items()}.items():
        assert parse_kernel(format_kernel(stage)) == stage, name
        c = np.zeros((20, 48), F32)
        interpret(stage, {"A": a, "B": b, "C": c}, {}, platform.arch)
        np.testing.assert_array_equal(c, expected, name)


def test_a_finding_names_the_lines_of_the_instructions():
    @T.prim_func
    def main(A: T.Tensor(64, F32)):
        with T.Kernel(1, is_npu=True, threads=1) as _:
            T.asm(
                """
                copy_gm_ub.f32 a, A, bytes=256
                vabs.f32 a, a, repeat=1
                """,
                a=T.alloc_ub(64, F32),
                A=A,
            )

    with pytest.raises(tilelang.KernelFault) as raised:
        tilelang.compile(main, checks="error")(np.zeros(64, F32))
    race = raised.value.findings[0]
    blamed = [linecache.getline(place.file, place.line).split()[0] for place in race.locations]
    assert (race.kind, blamed) == ("race", ["vabs.f32", "copy_gm_ub.f32"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vabz.f32 a, a, repeat=1", "did you mean 'vabs'"),
        ("vabs.f32 a, a,", "ends too soon"),
        ("vabs.f32 a, a", "needs repeat"),
        ("vabs.f32 a, ub, repeat=1", "unknown operand 'ub'"),
        ("vabs.f32 a, a, repeat=block_idx", "unknown operand 'block_idx'"),
        ("vabs.f32 a, a, repeat=r3", "no registers"),
        ("vabs.f32 a, a, repeat=many", "repeat is 256, outside 0 to 255"),
        ("vabs.f32 a, a, repeat=half", "half must be an integer"),
        ("vabs.f32 a, a, repeat=a", "must be a scalar"),
        ("vabs.f32 a, many, repeat=1", "must be a buffer"),
        ("vabs.f32 a, a[32+many], repeat=1", "an address takes"),
        ("vabs.f32 a, G, repeat=1", "must be in UB"),
        ("vabs.f32 a, shared, repeat=1", "T.alloc_ub"),
        ("clear_l1 inner, blocks=1", "corner of a matrix"),
        ("vabs.f32 a, a, repeat=1\nclear_l1 staged, blocks=1", "both the cube and the vector"),
        ("again: vabs.f32 a, a, repeat=1", "no label"),
        ("add r0, 1, 2", "does not take add"),
        ("# nothing", "no instruction"),
    ],
)
def test_mistakes_are_refused_at_their_line(in_kernel, refused, text, message):
    def statement(G):
        a, shared, staged = T.alloc_ub(64, F32), T.alloc_shared(64, F32), T.alloc_L1((32, 32), F16)
        return T.asm(text, a=a, G=G, shared=shared, staged=staged, inner=staged[16:, :], many=256, half=0.5)  # here

    with refused(message):
        in_kernel(statement)


def test_it_needs_the_right_kernel_core_and_chip(refused):
    def build(scope):
        @T.prim_func
        def main(A: T.Tensor(64, F32)):
            with T.Kernel(1, is_npu=True) as (_, _), T.Scope(scope):
                a, b = T.alloc_L0A((16, 16), F16), T.alloc_L1((16, 16), F16)
                T.asm("load3d a, b, fractal_rows=1, fractal_cols=1, col_stride=16", a=a, b=b)  # here

        tilelang.compile(main, platform="A5")

    with refused("no core runs"):
        build(scope="V")
    with refused("has no load3d"):
        build(scope="C")
    with refused("is_npu=True"):

        @T.prim_func
        def main(A: T.Tensor(64, F32)):
            T.asm("barrier.all")  # here
