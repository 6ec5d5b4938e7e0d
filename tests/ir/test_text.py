import random
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compiler.errors import CompileError
from compiler.ir.build import ONE, ZERO, const
from compiler.ir.functions import FUNCTIONS
from compiler.ir.nodes import Assign, Buffer, Call, Const, Kernel, Lanes, Load, Map, Spread, Var, View
from compiler.ir.text import format_kernel, format_node, parse_kernel
from compiler.ir.text.spelling import RESERVED
from compiler.ir.traverse import statements
from compiler.ir.verify import verify
from isa_spec.dtypes import DType
from isa_spec.listing import Location
from isa_spec.machine import Memory

EVERYTHING = """\
source "/kernels/main.py"
source "/kernels/helpers.py" as helpers
kernel main[N](A, B, scale) -> (B: output), check_shapes=False:  @3
    A: gm f16[N, 64]  @3
    B: gm f32[N * 2, 64], handoff
    tile: ub f16[8, 64], pitch=80, address=256, pinned, versions=2, slot=slot
    bits: shared u8[64], temporary
    raw: ub u16[512], alias_of=tile
    left: l1 f16[16, 16], layout=zn
    N, i, j, k: i32
    scale: f32
    cid, vid, $"for": i64
    slot, total: i64, mutable
    notice "portability" "rows are \\"narrow\\""  @helpers:7

    fused:
        for i, j in parallel(N, 64):  @5
            B[i, j] = cast.f32(A[i, j]) * scale + 0.1
    launch cid, vid in (N + 7) // 8, vector_cores=1, auto_sync:
        scope vector:
            for k in range(1, N), stages=2, independent:
                $"for" = add.i32(k, 1) - (cid - -2)
                copy(src=A[cid * 8 +: 8, :], dst=tile, pad=f16(-inf))  @helpers:9
                map bits = tile[2:6, :k] < row(tile[k, :]), count=256, packed
                map tile[k, 3 +: 1] = select(bits(bits), -tile[0, :1], cast.f16(lane()))
                rotate slot, versions=2
                if (k < 3) & ~(cid == 0):
                    continue
                else:
                    break
            while total < 3:
                total = total + 1
            vadd.f16 tile, tile[cid * 32], raw, repeat=2, a_rep=0 with mask(64)
            vdup.f32 raw, nan, repeat=1 with counter(N)
            set_deq_scale (scale + 1.0) * 2.0
            set_flag.v.mte3 0
            set_flag(src="v", dst="mte3", id=9)
            flush_cache
        scope cube:
            clear_l1 left, blocks=16
            if True:
                pass
"""


def test_every_kind_of_statement_survives_printing():
    kernel = parse_kernel(EVERYTHING)
    verify(kernel, "parsing")
    assert parse_kernel(format_kernel(kernel)) == kernel
    assert kernel.notices[0].location == Location("/kernels/helpers.py", 7)


def test_statements_are_printed_as_they_are_written():
    written = {line.split("  @")[0].strip().removesuffix(":") for line in EVERYTHING.splitlines()}
    printed = {format_node(stmt) for stmt in statements(parse_kernel(EVERYTHING).body)}
    assert printed - written == {"map tile[k, 3 +: 1] = select(bits(bits), -tile[0, 0 +: 1], cast.f16(lane()))"}


def test_notes_are_comments_beside_their_statements():
    kernel = parse_kernel(EVERYTHING)
    text = format_kernel(kernel, lambda block: {1: "after\n0"} if block is kernel.body else {})
    assert [line.split()[0] for line in text.splitlines() if line.endswith("# after 0")] == ["launch"]
    assert parse_kernel(text) == kernel


def test_line_endings_and_a_byte_order_mark_change_nothing():
    assert parse_kernel(("\ufeff# a note\n" + EVERYTHING).replace("\n", "\r\n").encode()) == parse_kernel(EVERYTHING)


def test_printing_imports_neither_lark_nor_networkx():
    code = "import sys, compiler.ir.text; assert not {'lark', 'networkx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


TILE = Buffer("tile", DType.F32, (Const(4), ONE, Const(8)), Memory.UB)
DTYPES = st.sampled_from(DType)
CONSTANTS = st.builds(const, st.integers(-(2**63), 2**64 - 1) | st.floats(), DTYPES) | st.sampled_from([ZERO, ONE])
VARIABLES = st.sampled_from([Var(f"{dtype}_", dtype) for dtype in DType] + [Var("f16"), Var("row"), Var("range")])


def _compound(operands):
    triples = st.tuples(operands, operands, operands)
    calls = st.builds(
        lambda name, args, dtype: Call(name, args[: FUNCTIONS[name].arity], dtype or args[0].type),
        st.sampled_from(
            [
                *(name for name, each in FUNCTIONS.items() if each.arity <= 3),
                *["sub", "neg", "lt", "shl", "floormod"] * 5,
            ]
        ),
        triples,
        st.sampled_from([None, DType.I64, DType.BOOL]),
    )
    views = st.builds(View, st.just(TILE), triples, triples | st.just(TILE.shape) | st.just((ONE,) * 3))
    return calls | st.builds(Load, st.just(TILE), triples) | st.builds(Lanes, views, st.sampled_from(Spread))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.recursive(CONSTANTS | VARIABLES, _compound, max_leaves=12))
def test_any_expression_survives_printing(value):
    kernel = Kernel("k", (), (), (Map(View(TILE, (ZERO,) * 3, TILE.shape), value),))
    assert parse_kernel(format_kernel(kernel)) == kernel


@pytest.mark.parametrize("name", [*sorted(RESERVED), "source", "as", "copy", "barrier", "a.b", "é", 'q"\\\n', ""])
def test_any_name_survives_printing(name):
    var = Var(name)
    kernel = Kernel(name, (var,), (), (Assign(var, Call("neg", (var,), DType.I64)),), loc=Location(name, 1))
    assert parse_kernel(format_kernel(kernel)) == kernel


def test_kernels_that_differ_only_in_a_source_file_or_a_last_bit_differ_in_text():
    kernel = parse_kernel(EVERYTHING)
    assert format_kernel(replace(kernel, loc=Location("/other/main.py", 3))) != format_kernel(kernel)
    assert format_node(const(0.1, DType.F32)) == "0.1" != format_node(const(0.10000001, DType.F32))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x = y", "unknown name 'y'"),
        ("x = (1", "unexpected end of line"),
        ("x = expp(1.0)", "did you mean 'exp'"),
        ("x = 1 ? 2", r"unexpected '\?'"),
        ("map a[x : x + 2] = 0.0", r"origin \+: extent"),
        ("vadd.f16 a, a", "vadd needs b"),
        ("vadd.f99 a, a, a", "unknown form of vadd"),
        ('call_simd "rbarrier @x"', "expected a line number"),
        ("x: i32", "declared twice"),
        ("x = 1  @other:3", "no `source` line"),
        ("x = " + "-" * 5000 + "x", "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_reported_at_its_line(line, message):
    with pytest.raises(CompileError, match=message) as caught:
        parse_kernel(f"kernel k():\n    x: i64\n    a: ub f32[8]\n    {line}\n", "k.ir")
    assert caught.value.location == Location("k.ir", 4)


ON_THE_950 = """\
kernel main(Y):
    Y: gm f32[64]
    s: ub f32[64], address=0
    cid, vid, t, x, y, z: i32
    first, second: i32, mutable
    launch cid, vid in 1, vector_cores=1:
        call_simd "rloop 2; mask_first m0, p0; rld.f32 v0, a0, mask=m0, s0=4 @9; rst.f32 a0, v0; rend", a0=s, p0=cid
        for t, x, y, z in threads(32, 1, 1), cause=SimtVF, cause_line=10:
            do(call=atomic_add.f32(first, Y[t], shuffle_xor.f32(second, s[t], 1, 32), 0.0, 0))
        call_threads(function="main_threads", out0=Y, in1=s, any_memory=True)
"""


@pytest.mark.parametrize("text", [EVERYTHING, ON_THE_950], ids=["everything", "950"])
def test_damaged_text_gives_a_kernel_or_a_located_error(text):
    rng, clean, refused = random.Random(1), text.encode(), 0
    words = [*clean.split(), b"\n", b"\n  ", b"\t", b"\xff", b"\0", b"9" * 5000, b"1e999", b"[]", b"()", b"="]
    for _ in range(400):
        start = rng.randrange(len(clean))
        damaged = clean[:start] + rng.choice([b"", rng.choice(words)]) + clean[start + rng.choice([0, 1, 3, 9, 9999]) :]
        try:
            kernel = parse_kernel(damaged)
        except CompileError as error:
            assert 1 <= error.location.line <= damaged.count(b"\n") + 2
            refused += 1
        else:
            assert parse_kernel(format_kernel(kernel)) == kernel
    assert 200 < refused < 400
