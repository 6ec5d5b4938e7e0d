from textwrap import dedent, indent

import numpy as np
import pytest

from compiler.interpreter import Deadlock, InterpreterError, interpret
from compiler.ir.nodes import Buffer
from compiler.ir.text import parse_kernel
from compiler.ir.verify import verify


def run(text, scalars=None, **tensors):
    """Interpret a kernel whose parameters are the tensors named, and return them. A shape stands for zeros."""
    variables = "cid, vid, i, j, k: i64\n"
    kernel = parse_kernel(f"kernel test({', '.join(tensors)}):\n" + indent(variables + dedent(text), "    "))
    verify(kernel, "parsing")
    arrays = {
        param.name: np.zeros(given, param.dtype.numpy) if isinstance(given, tuple) else given.astype(param.dtype.numpy)
        for param, given in zip(kernel.params, tensors.values(), strict=True)
        if isinstance(param, Buffer)
    }
    interpret(kernel, arrays, scalars or {})
    return arrays


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1).reshape(shape)


def small_integers(*shape):
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape)


def test_whole_tensor_statements_with_a_batch_and_scratch():
    a, b = small_integers(2, 5, 7), small_integers(3, 7)
    text = """
    A: gm f16[2, 5, 7]
    B: gm f16[3, 7]
    C: gm f32[2, 3]
    product: gm f32[2, 5, 3]
    gemm(a=A, b=B, c=product, init=True, transpose_b=True)
    for k, i, j in parallel(2, 5, 3):
        product[k, i, j] = max(product[k, i, j], 0.0)
    reduce(src=product, dst=C, axis=1, how="add")
    """
    assert (run(text, A=a, B=b, C=(2, 3))["C"] == np.maximum(a @ b.T, 0).sum(1)).all()


def test_a_symbol_takes_its_value_from_a_tensor():
    kernel = parse_kernel("kernel k[N](A):\n  N: i32\n  A: gm i32[N]\n  A[N - 1] = N")
    a = np.zeros(3, np.int32)
    interpret(kernel, {"A": a}, {})
    assert a.tolist() == [0, 0, 3]


@pytest.mark.parametrize(
    ("source", "tile", "expected"),
    [
        ("G[1, 2 +: 4, 3 +: 4]", "4, 4", lambda g: np.pad(g[1, 2:, 3:], ((0, 3), (0, 2)), constant_values=-1)),
        ("G[:, 1, :4]", "4, 4", lambda g: np.pad(g[:, 1, :4], ((0, 2), (0, 0)), constant_values=-1)),
        ("G[0, 0, :]", "4, 4", lambda g: np.pad(g[0, 0], (0, 11), constant_values=-1)),
        ("G[0, :, 1]", "4, 4", lambda g: np.pad(g[0, :, 1:2], ((0, 1), (0, 3)), constant_values=-1)),
        ("G[0, :, 1]", "16", lambda g: np.pad(g[0, :, 1], (0, 13), constant_values=-1)),
        ("G[:, :2, :4]", "4, 4", lambda g: g[:, :2, :4]),
        ("G[2, :, :4]", "4, 4", lambda g: np.full(16, -1)),
    ],
)
def test_a_load_is_clamped_laid_at_the_top_left_and_padded(source, tile, expected):
    text = f"""
    G: gm i32[2, 3, 5]
    O: gm i32[16]
    u: ub i32[{tile}]
    launch cid, vid in 1:
        copy(src={source}, dst=u, pad=-1)
        copy(src=u, dst=O)
    """
    g = counting(2, 3, 5)
    assert (run(text, G=g, O=(16,))["O"] == expected(g).ravel()).all()


def test_what_nothing_wrote_is_poison_and_a_store_is_clamped():
    text = """
    G: gm f32[3]
    O: gm f32[2, 6]
    u: ub f32[8]
    launch cid, vid in 1:
        map u = 7.0
        copy(src=G[0 +: 8], dst=u)
        copy(src=u, dst=O[0, 1 +: 8])
    """
    np.testing.assert_array_equal(run(text, G=counting(3), O=(2, 6))["O"], [[0, 1, 2, 3, np.nan, np.nan], [0] * 6])


@pytest.mark.parametrize(("mode", "expected"), [("", [2, 3, 127]), (", mainline", [2, 2, 127])])
def test_a_converting_copy_rounds_on_the_vector_unit_and_cuts_in_mainline(mode, expected):
    text = f"""
    G: gm f32[3]
    O: gm i8[3]
    u: shared f32[3]
    w: shared i8[3]
    launch cid, vid in 1{mode}:
        copy(src=G, dst=u)
        copy(src=u, dst=w)
        copy(src=w, dst=O)
    """
    assert run(text, G=np.array([2.5, 2.7, 300]), O=(3,))["O"].tolist() == expected


def test_maps_spread_rows_columns_and_packed_bits():
    text = """
    G: gm f32[4, 8]
    u: ub f32[4, 8]
    flags: ub u8[32]
    launch cid, vid in 1, vector_cores=1:
        copy(src=G, dst=u)
        map flags = u > 10.0, count=32, packed
        map u = select(bits(flags), row(u[0, :]) * column(u[:, 1]), cast.f32(lane())), count=30
        copy(src=u, dst=G)
    """
    g = counting(4, 8)
    expected = np.where(g > 30, g, np.where(g > 10, g[0] * g[:, 1:2], g - 1))
    assert (run(text, G=g)["G"] == expected).all()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("O[i + 1] = O[i] + 1", [0, 1, 2, 3]),
        ("O[0] = O[0] + i", [15, 0, 0, 0]),
        ("O[i - 1] = G[i * 2] + 1", [4, 1, 1, 1]),
        ("O[i] = select(i > 1, u[i - 2], 9)", [9, 9, -1, -1]),
    ],
)
def test_a_parallel_loop_is_the_plain_loop_with_gm_guarded(body, expected):
    text = f"""
    G: gm i32[4]
    O: gm i32[4]
    u: ub i32[8]
    launch cid, vid in 1, mainline:
        for i in parallel(6):
            {body}
    """
    assert run(text, G=counting(4), O=(4,))["O"].tolist() == expected


def test_an_access_outside_a_buffer_is_an_error():
    with pytest.raises(InterpreterError, match="element -3 is outside G"):
        run("G: gm f32[8]\nlaunch cid, vid in 1:\n  G[0] = G[-3]", G=(8,))


@pytest.mark.parametrize(
    ("mode", "stores", "adds"), [("", 3, 2), (", combine", 1, 2), (", combine, whole_tiles", 1, 1)]
)
def test_which_cores_run_unscoped_code(mode, stores, adds):
    text = f"""
    O: gm i32[2]
    u: shared i32[1]
    launch cid, vid in 1{mode}:
        O[0] = O[0] + 1
        map u = 1
        k = u[0]
        for i in range(k):
            copy(src=u, dst=O[1 +: 1], atomic="add")
    """
    assert run(text, O=(2,))["O"].tolist() == [stores, adds]


def test_direct_copies_follow_the_text_and_a_short_load_zeroes_its_tile():
    text = """
    A: gm f16[16, 10]
    O: gm f16[32, 16]
    a: shared f16[16, 16]
    p: shared f16[16, 16]
    c: fragment f32[16, 16]
    u: shared f16[16, 16]
    half: shared f16[8, 16]
    launch cid, vid in 1, combine:
        copy(src=A, dst=a[:, :10], pad=f16(0.0))
        for k in range(2):
            gemm(a=a, b=a, c=c, init=k == 0, transpose_b=True)
            copy(src=c[vid * 8 +: 8, :], dst=half, relu=True)
            copy(src=half, dst=p[vid * 8 +: 8, :])
            gemm(a=p, b=a, c=c, init=True)
            copy(src=c, dst=O[k * 16 +: 16, :])
    """
    a = np.pad(small_integers(16, 10) // 2, ((0, 0), (0, 6)))
    first = np.maximum(a @ a.T, 0) @ a
    expected = np.vstack([first, np.maximum(first + a @ a.T, 0) @ a]).astype(np.float16)
    assert (run(text, A=a[:, :10], O=(32, 16))["O"] == expected).all()


HANDOFF = """
O: gm i32[4, 2]
pipe: gm i32[1], versions={versions}, slot=slot
slot: i64, mutable
launch cid, vid in 1:
    scope cube:
        for k in range({sent}):
            handoff(step="acquire", buffer="pipe", channel=0, capacity=2)
            pipe[0] = k + 1
            handoff(step="publish", buffer="pipe", channel=0, capacity=2)
            rotate slot, versions={versions}
    scope vector:
        for k in range(4):
            handoff(step="await", buffer="pipe", channel=0, capacity=2)
            O[k, vid] = pipe[0]
            handoff(step="release", buffer="pipe", channel=0, capacity=2)
            rotate slot, versions={versions}
"""


@pytest.mark.parametrize(("versions", "expected"), [(2, [1, 2, 3, 4]), (1, [2, 3, 4, 4])])
def test_a_writer_runs_as_far_ahead_as_its_channel_allows(versions, expected):
    assert run(HANDOFF.format(versions=versions, sent=4), O=(4, 2))["O"][:, 1].tolist() == expected


def test_a_deadlock_names_who_waits():
    with pytest.raises(Deadlock, match="vector core 1 of block 0 waits for publish number 4 on channel 0"):
        run(HANDOFF.format(versions=2, sent=3), O=(4, 2))


def test_cross_flags_and_sync_all_hold_cores_back():
    text = """
    O: gm i32[3, 4]
    launch cid, vid in 3:
        scope cube:
            wait_cross(id=1)
            O[cid, 2] = O[cid, 0] + O[cid, 1]
            sync_all()
            O[cid, 3] = O[(cid + 1) % 3, 2]
        scope vector:
            O[cid, vid] = cid * 10 + vid + 1
            set_cross.mte3 1
            sync_all()
    """
    assert run(text, O=(3, 4))["O"][:, 3].tolist() == [23, 43, 3]


def test_instructions_see_pitches_masks_aliases_and_shared_addresses():
    text = """
    G: gm f32[2, 4]
    O: gm i32[16]
    u: ub f32[2, 4], pitch=8, address=64
    over: ub f32[16], address=64
    words: ub i32[16], alias_of=over
    launch cid, vid in 1, vector_cores=1:
        map over = 0.0
        copy(src=G, dst=u)
        vadds.f32 u, u, 1.0, repeat=1 with counter(10)
        vmuls.f32 u, u, 2.0, repeat=1
        copy_ub_gm.i32 O, words, bytes=64
    """
    result = run(text, G=counting(2, 4), O=(16,))["O"].view(np.float32)
    assert result.tolist() == [4, 6, 8, 10, 2, 2, 2, 2, 12, 14, 7, 8, 0, 0, 0, 0]


def test_instructions_and_operations_agree_on_fractal_layouts():
    text = """
    A: gm f16[32, 48]
    B: gm f16[48, 32]
    O: gm f32[32, 32]
    a1: l1 f16[32, 48], layout=zn
    b1: l1 f16[48, 32], layout=zn
    a: l0a f16[32, 48], layout=zz
    b: l0b f16[48, 32], layout=nz
    c: l0c f32[32, 32], layout=zn
    launch cid, vid in 1:
        nd2nz.f16 a1, A, rows=32, cols=48, src_pitch=48, col_stride=32
        copy(src=B, dst=b1)
        copy(src=a1, dst=a)
        copy(src=b1, dst=b)
        mmad.f16 c, a, b, m=32, n=32, k=48, init=1
        copy(src=c, dst=O)
    """
    a, b = small_integers(32, 48), small_integers(48, 32)
    assert (run(text, A=a, B=b, O=(32, 32))["O"] == a @ b).all()


def test_loops_leave_and_continue_and_int4_is_packed():
    text = """
    O: gm u8[2]
    n: i32, mutable
    nibbles: gm i4[4], alias_of=O
    while True:
        n = n + 1
        if n == 2:
            continue
        if n > 4:
            break
        nibbles[n - 1] = nibbles[0] - n
    """
    assert run(text, O=(2,))["O"].tolist() == [0x0F, 0xBC]
