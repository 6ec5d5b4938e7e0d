"""The records' NumPy meanings against cases worked out by hand, since a wrong record agrees with itself."""

import numpy as np
import pytest

from isa_spec.assembler import parse_listing
from isa_spec.dtypes import DType
from isa_spec.listing import Address, Register
from isa_spec.machine import Arch
from isa_spec.numerics import float_bits
from isa_spec.record import INITIAL_STATE, Effect


def run(code, arch=Arch.A2, **arrays):
    """Run instructions, separated by `|`, whose addresses name the arrays. Return what the last one returns."""
    listing = parse_listing(".aic 1\n.kernel k\n.platform A3\n.func f vector\n" + code.replace("|", "\n"))
    state, result = dict(INITIAL_STATE), None
    for line in listing.functions[0].body:
        given = dict(zip((operand.name for operand in line.opcode.operands), line.operands, strict=True))
        o = line.opcode.bind(arch, line.form, map(plain, line.operands), state)
        views = [
            each.view(arrays[given[each.operand].base].reshape(-1).view(np.uint8), given[each.operand].offset)
            for each in line.opcode.footprints(o)
        ]
        with np.errstate(all="ignore"):
            result = line.opcode.meaning(o, *views)
        if line.opcode.effect is Effect.STATE:
            state |= result
    return result


def plain(value):
    if isinstance(value, Address | Register):
        return getattr(value, "offset", 0)
    return float_bits(value) if isinstance(value, float) else value


OFFSETS = {  # of element (r, c), where the matrix is padded to rp by cp
    "zN": lambda r, c, rp, cp, c0: c // c0 * rp * c0 + r * c0 + c % c0,
    "zZ": lambda r, c, rp, cp, c0: r // 16 * cp * 16 + c // c0 * 16 * c0 + r % 16 * c0 + c % c0,
    "nZ": lambda r, c, rp, cp, c0: r // c0 * cp * c0 + c * c0 + r % c0,
}


def laid_out(matrix, layout, padding=0, c0=None):
    c0 = c0 or 32 // matrix.itemsize
    sides = (c0, 16) if layout == "nZ" else (16, c0)
    rp, cp = (size + -size % side for size, side in zip(matrix.shape, sides, strict=True))
    flat = np.full(rp * cp, padding, matrix.dtype)
    flat[OFFSETS[layout](*np.indices(matrix.shape), rp, cp, c0)] = matrix
    return flat


def matrix(rows, columns, dtype, most=100):
    return np.random.default_rng(rows * columns).integers(1, most, (rows, columns)).astype(dtype)


@pytest.mark.parametrize("dtype", [DType.I8, DType.F16, DType.F32])
def test_nd2nz_makes_zn_and_zeroes_only_the_ends_of_rows(dtype):
    source = matrix(20, 50, dtype.numpy)
    expected = np.full((32, 37 + -37 % (32 // dtype.size)), 111, dtype.numpy)
    expected[:20] = 0
    expected[:20, :37] = source[:, :37]
    l1 = np.full(expected.size, 111, dtype.numpy)
    run(f"nd2nz.{dtype} l1, gm, rows=20, cols=37, src_pitch=50, col_stride=32", l1=l1, gm=source)
    assert np.array_equal(l1, laid_out(expected, "zN"))


@pytest.mark.parametrize(
    "code",
    [
        "load3d l0, l1, fractal_rows=2, fractal_cols=3, col_stride=32",
        "load2d l0, l1, fractals=3, src_stride=2 | load2d l0[1536], l1[512], fractals=3, src_stride=2",
        " | ".join(f"load2d l0[{512 * c}], l1[{1024 * c}], fractals=2, dst_gap=2" for c in range(3)),
    ],
)
def test_loads_turn_zn_into_zz(code):
    a, l0 = matrix(32, 48, np.float16), np.zeros(32 * 48, np.float16)
    run(code, l0=l0, l1=laid_out(a, "zN"))
    assert np.array_equal(l0, laid_out(a, "zZ"))


@pytest.mark.parametrize(
    ("dtype", "shape", "fields"),
    [
        (DType.U16, (48, 16), "squares=3"),
        (DType.U8, (96, 32), "squares=3, src_stride=2, dst_stride=2"),
        (DType.U32, (48, 16), "squares=3, src_pair=3, dst_stride=2"),
        (DType.U8, (16, 32), "squares=1, src_parts=1"),
        (DType.U32, (8, 16), "squares=1, dst_parts=1"),
        (DType.U32, (16, 8), "squares=1, src_parts=1"),
    ],
)
def test_the_transposing_load_turns_zn_into_nz(dtype, shape, fields):
    b = matrix(*shape, dtype.numpy, most=255)
    expected = laid_out(b, "nZ")
    l0 = np.full_like(expected, 255)
    run(f"load2d_transpose.{dtype} l0, l1, {fields}", l0=l0, l1=laid_out(b, "zN"))
    assert np.array_equal(l0, expected)


@pytest.mark.parametrize(("arch", "layout"), [(Arch.A2, "zZ"), (Arch.A5, "zN")])
@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16, DType.F32, DType.I8])
@pytest.mark.parametrize(("m", "init"), [(35, 0), (35, 1), (1, 0)])
def test_mmad_multiplies_and_ignores_padding(arch, layout, dtype, m, init):
    a, b, old = matrix(m, 70, int), matrix(70, 21, int), matrix(m, 21, int)
    accumulator = np.float32 if dtype.is_float else np.int32
    c = laid_out(old.astype(accumulator), "zN", padding=-5, c0=16)
    l0a = laid_out(a.astype(dtype.numpy), layout, padding=9) if m > 1 else np.resize(a, 96).astype(dtype.numpy)
    l0b = laid_out(b.astype(dtype.numpy), "nZ", padding=9)
    run(f"mmad.{dtype} c, a, b, m={m}, n=21, k=70, init={init}", arch, c=c, a=l0a, b=l0b)
    assert np.array_equal(c, laid_out(a @ b + (0 if init else old), "zN", padding=-5, c0=16))


def test_fixpipe_writes_rows_with_relu_rounding_and_atomics():
    c, gm = np.zeros((2, 18), np.float32), np.ones((2, 20), np.float16)
    c[0, :2], c[1, 16:] = (-3, 2051), (5, 6)
    code = "fixpipe.f32.f16 gm, c, m=2, n=18, src_stride=16, dst_pitch=20, relu=1"
    run(code, gm=gm, c=laid_out(c, "zN", c0=16))
    assert (gm[0, :2].tolist(), gm[1, 15:].tolist()) == ([0, 2052], [0, 5, 6, 1, 1])
    run(f"set_atomic.add | {code}", gm=gm, c=laid_out(c, "zN", c0=16))
    assert (gm[0, :2].tolist(), gm[1, 15:].tolist()) == ([0, 4104], [0, 10, 12, 1, 1])


@pytest.mark.parametrize(
    ("pads", "first", "second"),
    [
        ("", [1, 2, 3, 1, 1, 1, 1, 1], [5, 6, 7, 5, 5, 5, 5, 5]),
        (", left_pad=8, pad_bits=-9", [-9, -9, 1, 2, 3, -9, -9, -9], [-9, -9, 5, 6, 7, -9, -9, -9]),
    ],
)
def test_a_padded_load_fills_whole_blocks(pads, first, second):
    ub, gm = np.zeros((3, 8), np.int32), np.arange(1, 9, dtype=np.int32)
    run(f"copy_gm_ub.i32 ub, gm, bursts=2, bytes=12, src_gap=4, dst_gap=1{pads}", ub=ub, gm=gm)
    assert ub.tolist() == [first, [0] * 8, second]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("off", [0, 1, 5, 16, 17]), ("add", [5, 6, 5, 21, 22]), ("max", [5, 5, 5, 16, 17]), ("min", [0, 1, 5, 5, 5])],
)
def test_a_store_moves_exact_bytes(mode, expected):
    gm, ub = np.full(5, 5, np.int32), np.arange(24, dtype=np.int32)
    run(f"set_atomic.{mode} | copy_ub_gm.i32 gm, ub, bursts=2, bytes=8, src_gap=1, dst_gap=4", gm=gm, ub=ub)
    assert gm.tolist() == expected


@pytest.mark.parametrize(
    ("mask", "dtype", "fields", "written"),
    [
        ("set_mask lanes=2", DType.I16, "repeat=2", [0, 1, 128, 129]),
        ("set_mask lanes=100", DType.I32, "repeat=2", range(128)),
        ("set_mask lanes=0", DType.I32, "repeat=2", []),
        ("set_mask_bits 0b101, 0x8000000000000001", DType.I16, "repeat=1", [0, 2, 64, 127]),
        ("set_mask_bits 0b101, -1", DType.I32, "repeat=2", [0, 2, 64, 66]),
        ("set_mask_count count=130", DType.I16, "repeat=0", range(130)),
        ("set_mask_count count=66", DType.I32, "repeat=9, dst_rep=10", [*range(64), 80, 81]),
        ("set_mask_count count=5 | set_mask lanes=1", DType.I32, "repeat=1", [0]),
        ("set_mask lanes=9", DType.I32, "repeat=2, dst_blk=3, dst_rep=1", [*range(16), 24, 32]),
        ("set_mask lanes=128", DType.I8, "repeat=2", range(512)),
        ("set_mask lanes=1", DType.I8, "repeat=2", [0, 128, 256, 384]),
    ],
)
def test_masks_and_strides_choose_the_lanes(mask, dtype, fields, written):
    ub = np.zeros(600, dtype.numpy)
    run(f"{mask} | vdup.{dtype} ub, 1, {fields}", Arch.A5, ub=ub)
    assert np.flatnonzero(ub).tolist() == list(written)


def test_a_broadcast_block_scales_each_row():
    rows, blocks, scales = np.ones((8, 64), np.float32), np.zeros(64, np.float32), np.arange(8, dtype=np.float32)
    run("vbrcb.u32 b, s, repeat=1 | vmul.f32 x, x, b, repeat=8, b_blk=0, b_rep=1", x=rows, b=blocks, s=scales)
    assert np.array_equal(rows, np.broadcast_to(scales[:, None], rows.shape))


def test_compare_writes_the_least_bit_first_and_select_reads_it():
    x, bits = np.array([1, -1, 2, 3, -1, -1, np.nan, -1, -1, 4], np.float32), np.full(3, 0xFF, np.uint8)
    run("set_mask lanes=10 | vcmps.gt.f32 m, x, 0, repeat=1 | vsels.u32 x, m, x, 0, repeat=1", x=x, m=bits)
    assert bits.tolist() == [0b00001101, 0b10, 0xFF]
    assert x.tolist() == [1, 0, 2, 3, 0, 0, 0, 0, 0, 4]


def test_a_sum_goes_pairwise_and_rounds_at_each_level():
    total = np.zeros(1, np.float16)
    run("set_mask lanes=4 | vcadd.f16 t, x, repeat=1", t=total, x=np.array([2048, 1, 1, 1], np.float16))
    assert total[0] == 2050  # in a row it would be 2048, and rounded once, 2052


def test_ramp_and_gather():
    offsets, picked = np.zeros(4, np.int32), np.zeros(4, np.int32)
    code = "set_mask lanes=4 | vramp.i32 o, 0, repeat=1 | vmuls.i32 o, o, 9, repeat=1"
    table = np.arange(10, 16, dtype=np.int32)
    run(f"{code} | vgather.u32 p, t, o, repeat=1, table_bytes=24", o=offsets, p=picked, t=table)
    assert picked.tolist() == [10, 12, 14, -1]


@pytest.mark.parametrize("dtype", [DType.F16, DType.F32])
@pytest.mark.parametrize(("name", "negative"), [("max", False), ("min", True)])
def test_minus_zero_is_the_lesser_in_either_order(dtype, name, negative):
    a = np.array([0.0, -0.0], dtype.numpy)
    run(f"set_mask lanes=2 | v{name}.{dtype} a, a, b, repeat=1", a=a, b=-a)
    assert np.signbit(a).tolist() == [negative, negative]


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("div r0, -7, 2", -3),
        ("rem r0, -7, 2", -1),
        ("div r0, 7, 0", 0),
        ("divu r0, -1, 2", 2**63 - 1),
        ("add r0, 0x7fffffffffffffff, 1", -(2**63)),
        ("shl r0, 1, 65", 2),
        ("shru r0, -1, 60", 15),
        ("ext.i8 r0, 0x180", -128),
        ("fadd r0, 16777216, 1", 0x4B800000),
        ("fmax r0, 0, -0", 0),
        ("fmin r0, -0, 0", 0x80000000),
        ("fcmp.ne r0, nan, nan", 1),
        ("ftoi.i64 r0, 1e30", 2**63 - 1),
        ("ftoi.i64 r0, -2.9", -2),
        ("itof.u64 r0, -1", 0x5F800000),
        ("narrow.f16 r0, 65520", 0x7C00),
        ("widen.bf16 r0, 0x3fc0", 0x3FC00000),
    ],
)
def test_scalar_arithmetic(code, result):
    assert run(code) == result
