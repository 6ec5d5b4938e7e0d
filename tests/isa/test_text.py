"""Printing and parsing listings."""

import codecs
import math
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isa_spec.assembler import format_instruction, format_listing, free_name, parse_listing
from isa_spec.dtypes import DType
from isa_spec.errors import ListingError
from isa_spec.instructions import OPCODES
from isa_spec.listing import (
    Address,
    Buffer,
    Function,
    Instruction,
    Label,
    Launch,
    Listing,
    Location,
    Named,
    Notice,
    Register,
    Role,
    Scalar,
    Size,
    Tensor,
)
from isa_spec.machine import Core, Memory
from isa_spec.platform import load_platform
from isa_spec.record import Kind
from isa_spec.spelling import kind_in
from isa_spec.verify import verify_listing

ROOT = Path(__file__).parents[2]
SAMPLE = (Path(__file__).parent / "scale.aic").read_text()
SAMPLE_950 = (Path(__file__).parent / "clip_950.aic").read_text()
HEAD = ".aic 1\n.kernel k\n.platform A3\n.func f vector\n"
seeded = settings(derandomize=True, deadline=None, database=None)


def instruction(text):
    return parse_listing(HEAD + text).functions[0].body[0]


def locations(listing):
    return [line.location for function in listing.functions for line in function.body if isinstance(line, Instruction)]


def test_the_sample_means_what_it_says():
    listing = parse_listing(SAMPLE)
    assert listing.params == (
        Tensor("X", Role.INPUT, DType.F16, ("M", 128)),
        Scalar("alpha", DType.F32),
        Tensor("Y", Role.OUTPUT, DType.F16, ("M", 128)),
    )
    assert listing.launches == (Launch(Size("//", Size("+", "M", 15), 16), None, "scale_v", 1),)
    (function,) = listing.functions
    assert function.buffers[1] == Buffer("y_ub", Memory.UB, 256, 256, DType.F16, (128,))
    scaling = function.body[8]
    assert scaling.operands == (Address("y_ub", None, 0), Address("x_ub", None, 0), Named("alpha"), 1, 1, 8, 1, 8)
    assert scaling.location == Location("kernels/scale.py", 10)
    assert format_listing(listing) == SAMPLE


def test_the_manuals_example_is_valid():
    example = (ROOT / "docs/listing.md").read_text().split("```")[1]
    listing = parse_listing(example)
    verify_listing(listing, load_platform(listing.platform))
    assert len(listing.functions[0].body) == 8


def test_an_instruction_without_an_annotation_is_at_its_own_line():
    listing = parse_listing(HEAD + "\nmov r0, 1", "hand.aic")
    assert locations(listing) == [Location("hand.aic", 6)]
    assert "@" not in format_listing(listing)


def test_printing_does_not_import_the_parser():
    check = "import sys, isa_spec.assembler, isa_spec.verify; sys.exit('lark' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=False).returncode == 0


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("fmov r0, 2", "fmov r0, 2.0"),
        ("fmov r0, 0x10", "fmov r0, 16.0"),
        ("fmov r0, -0", "fmov r0, -0.0"),
        ("fmov r0, .1", "fmov r0, 0.1"),
        ("fmov r0, 1E-45", "fmov r0, 1e-45"),
        ("fmov r0, -INF", "fmov r0, -inf"),
        ("fmov r0, NaN", "fmov r0, nan"),
        ("mov r0, 0xffffffffffffffff", "mov r0, -1"),
        ("mov r0, 010", "mov r0, 10"),
        ("MOV R0, Block_Idx", "mov r0, block_idx"),
        ("vdup.f16 UB[ r1 - 0x20 ], 3, REPEAT = r2, dst_rep=8", "vdup.f16 ub[r1-32], 3.0, repeat=r2"),
        ("vdup.i16 x[0], 3, dst_blk=2, repeat=1 ; why", "vdup.i16 x, 3, repeat=1, dst_blk=2"),
        ('call_simd "f", f0=-0, f1=0', 'call_simd "f", f0=-0.0'),
        ("tatom.cas.f32 r0, x, 1, expected=-0.0", "tatom.cas.f32 r0, x, 1.0, expected=-0.0"),
        ('require.misaligned "r1", "a # b; @c:1"', 'require.misaligned "r1", "a # b; @c:1"'),
    ],
)
def test_other_spellings(written, canonical):
    assert format_instruction(instruction(written)) == canonical


def test_a_float_next_to_a_decimal_tie_survives():
    value = float(np.uint32(0x15AE43FD).view(np.float32))  # 7.038531e-26, read as a float64 first, is its neighbour
    text = format_instruction(Instruction(OPCODES["fmov"], (), (Register(0), value)))
    assert instruction(text).operands[1] == value


def test_free_name_avoids_the_listings_words():
    assert [free_name(name, {"x", "ub_"}) for name in ("ub", "r7", "x", "y")] == ["ub__", "r7_", "x_", "y"]


VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: re.sub(" +", "\t", text),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n"),
    "comments": lambda text: "# title\n" + text.replace("\n", " ; remark\n"),
    "no last newline": str.rstrip,
    "bom": lambda text: "\ufeff" + text,
    "utf-8 bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "upper case": lambda text: re.sub(
        r"(?m)^ *[\w.]+(?= |$)|\b([rvmapf]\d|f16|f32|ub|vector|sim[dt]|input|output|block_idx|thread_x|\w+(?==))\b",
        lambda m: m[0].upper(),
        text,
    ),
}


@pytest.mark.parametrize("sample", [SAMPLE, SAMPLE_950], ids=["A3", "950"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_saved_another_way_reads_as_the_clean_one(variant, sample):
    assert format_listing(parse_listing(VARIANTS[variant](sample))) == sample


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("vad.f16 a, b, c", "unknown instruction 'vad'; did you mean 'vadd'?"),
        ("vadd.fp16 a, b, c", "did you mean 'vadd.f16'?"),
        ("vadd.f16 a, b, c, repeats=1", "did you mean 'repeat'?"),
        ("vadd.f16 a, b, c", "vadd needs repeat; write `vadd.DTYPE dst, a, b, repeat=N`"),
        ("vadd.f16 a, b, c, repeat=1, repeat=2", "repeat is given twice"),
        ("add r0, 1, 2, 3", "too many operands"),
        ("add r0 1, 2", "cannot read '1, 2'; write `add result, a, b`"),
        ("add r0, 1,", "the line ends too soon"),
        ("add 0, 1, 2", "result of add must be a register"),
        ("add r0, -r1, 2", "a of add must be a register or an integer"),
        ("add r0, 1.5, 2", "expected an integer"),
        ("mov r0, 0x10000000000000000", "does not fit in 64 bits"),
        ("fmov r0, 1e39", "too large for a float32"),
        ("fmov r0, 1.2.3", "not a number"),
        ("ld.u8 r0, x[r1+r2]", "an address takes"),
        ("ld.u8 r0, x[r1 4]", "an address takes"),
        ("ld.u8 r0, x[4+4]", "an address takes"),
        ('require.misaligned 0, "C:\\dir"', "bad escape"),
        (".bufer x ub 0 32 u8[32]", "did you mean '.buffer'?"),
        (".buffer x gm 0 32 u8[32]", "unknown memory 'gm'"),
        (".buffer x ub 0 32 u8[N]", "plain numbers"),
        (".buffer x ub 0", "write `.buffer NAME MEMORY ADDRESS BYTES"),
        (".tensor A inptu f16[1]", "did you mean 'input'?"),
        (".kernel again", ".kernel is given twice"),
        (".launch vector=f", "blocks is required"),
        (".launch blocks=1, vector=2", "write `.launch"),
        pytest.param(".launch blocks=" + "1+" * 300 + "1", "nest at most 200", id="deep size"),
        pytest.param("mov r0, " + "9" * 9000, "at most 64 bits", id="long number"),
        pytest.param("#" * 70_000, "at most 65536 characters", id="long line"),
    ],
)
def test_a_bad_line_is_named(line, message):
    with pytest.raises(ListingError, match=re.escape(message)) as caught:
        parse_listing(HEAD + line, "k.aic")
    assert (caught.value.file, caught.value.line) == ("k.aic", 5)
    assert str(caught.value).startswith("k.aic:5: ")


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "the file is empty"),
        ("\n.kernel k", 2, "starts with `.aic 1`"),
        ("import tilelang as tl", 1, "starts with `.aic 1`"),
        (".aic 2\n.novelty", 1, "has format 2, and this release reads up to 1"),
        (".aic 1\n.kernel k", 1, "no `.platform NAME`"),
        (".aic 1\nmov r0, 1", 2, "belongs in a function"),
        (b".aic 1\n# caf\xe9", 2, "not UTF-8 text"),
    ],
)
def test_a_bad_file_is_named(text, line, message):
    with pytest.raises(ListingError, match=re.escape(message)) as caught:
        parse_listing(text)
    assert caught.value.line == line


names = st.sampled_from(["x", "r1", "R2", "ub", "inf", "NaN", "min", "block_idx", "名前", "a·b", "e1", "a b", '"', ""])
integers = st.integers(-(2**63), 2**63 - 1)
registers = st.builds(Register, st.integers(0, 4095))
extents = st.recursive(
    st.integers(-9, 2**40) | names,
    lambda inner: st.builds(Size, st.sampled_from("+ - * // % min max".split()), inner, inner),
    max_leaves=5,
)
places = st.builds(Location, st.sampled_from(["k.py", "a/k.py", "C:\\a b\\k.py", "<stdin>", ""]), st.integers(0, 999))
OPERANDS = {
    Kind.RESULT: registers,
    Kind.INT: integers | registers | st.builds(Named, names),
    Kind.FLOAT: st.floats(width=32, allow_nan=False) | st.just(math.nan) | registers | st.builds(Named, names),
    Kind.ADDRESS: st.builds(Address, names, st.none() | registers, integers),
    Kind.LABEL: st.builds(Label, names),
    Kind.TEXT: st.text(),
    Kind.VECTOR: st.builds(Named, names),
    Kind.MASK: st.builds(Named, names),
}


def several(elements):
    return st.lists(elements, max_size=3).map(tuple)


@st.composite
def instructions(draw):
    opcode = draw(st.sampled_from(list(OPCODES.values())))
    form = draw(st.sampled_from([form for forms in opcode.forms.values() for form in forms]))
    operands = (
        operand.default
        if operand.default is not None and draw(st.booleans())
        else draw(OPERANDS[kind_in(operand, opcode, form)])
        for operand in opcode.operands
    )
    return Instruction(opcode, form, tuple(operands), draw(places))


dtypes, sizes = st.sampled_from(DType), st.integers(0, 1 << 20)
buffers = st.builds(
    Buffer,
    names,
    st.sampled_from(list(Memory)[1:]),
    sizes,
    sizes,
    dtypes,
    several(sizes),
    st.sampled_from(["nd", "zn"]),
)
bodies = several(instructions() | st.builds(Label, names))
listings = st.builds(
    Listing,
    name=names,
    platform=st.sampled_from(["A3", "950PR-28", "my chips/#1.toml"]),
    params=several(
        st.builds(Tensor, names, st.sampled_from(Role), dtypes, several(extents)) | st.builds(Scalar, names, dtypes)
    ),
    symbols=several(names),
    returns=several(names),
    functions=several(st.builds(Function, names, st.sampled_from(Core), several(buffers), bodies)),
    launches=several(st.builds(Launch, extents, st.none() | names, st.none() | names, st.integers(1, 2))),
    check_shapes=st.booleans(),
    notices=several(st.builds(Notice, st.sampled_from(["shape", "left-set"]), st.text(), st.none() | places)),
)


@settings(seeded, max_examples=100)
@given(listings)
def test_any_listing_survives_printing_and_parsing(listing):
    text = format_listing(listing)
    parsed = parse_listing(text.encode())
    assert parsed == listing
    assert locations(parsed) == locations(listing)
    assert format_listing(parsed) == text


def test_every_form_of_every_instruction_survives():
    examples = {Kind.RESULT: Register(1), Kind.ADDRESS: Address("x", None, 0), Kind.LABEL: Label("l"), Kind.TEXT: "t"}
    examples |= {Kind.VECTOR: Named("v1"), Kind.MASK: Named("m1")}
    body = tuple(
        Instruction(opcode, form, tuple(examples.get(operand.kind, 3) for operand in opcode.operands))
        for opcode in OPCODES.values()
        for form in dict.fromkeys(form for forms in opcode.forms.values() for form in forms)
    )
    listing = replace(parse_listing(HEAD), functions=(Function("f", Core.VECTOR, (), body),))
    assert parse_listing(format_listing(listing)) == listing


fragments = (
    st.sampled_from([*re.findall(rb"[\w.]+|\S", (SAMPLE + SAMPLE_950).encode()), b"\n", b" ", b"-", b"9" * 30])
    | st.binary()
)
edits = st.lists(st.tuples(st.integers(0, len(SAMPLE_950)), st.integers(0, 12), fragments), min_size=1, max_size=3)


def edited(sample, changes):
    data = re.sub(" +", " ", sample).encode()
    for position, removed, inserted in changes:
        start = position % len(data)
        data = data[:start] + inserted + data[start + removed :]
    return data


@settings(seeded, max_examples=400)
@given(
    st.builds(edited, st.sampled_from([SAMPLE, SAMPLE_950]), edits)
    | st.binary()
    | st.text().map(lambda line: HEAD + line)
)
def test_any_input_gives_a_listing_or_a_located_error(data):
    try:
        listing = parse_listing(data, "k.aic")
        verify_listing(listing, load_platform("A3" if listing.platform == "A3" else "A5"))
    except ListingError as error:
        assert error.file == "k.aic"
        assert error.line >= 1
    else:
        assert parse_listing(format_listing(listing)) == listing
