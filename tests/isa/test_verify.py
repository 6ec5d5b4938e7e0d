"""Each static check, by the smallest edit of a valid listing that trips it."""

import re
from dataclasses import replace

import pytest

from isa_spec.assembler import parse_listing
from isa_spec.errors import ListingError
from isa_spec.instructions import OPCODES
from isa_spec.listing import Instruction, Location, Register
from isa_spec.platform import load_platform
from isa_spec.verify import verify_listing

VALID = """\
.aic 1
.kernel k
.platform A3
.symbol M
.tensor X input f16[M, 128]
.scalar scale f32
.launch blocks=M, cube=c, vector=v
{header}
.func c cube
.buffer tile l1 0 512 f16[16, 16] zn
{cube}
.func v vector
.buffer row ub 0 256 f16[128]
again:
{vector}
"""
LINES = {"header": 8, "cube": 11, "vector": 15}


def verified(platform="A3", **parts):
    listing = parse_listing(VALID.format(**dict.fromkeys(LINES, "") | parts), "k.aic")
    verify_listing(listing, load_platform(platform))
    return listing


@pytest.mark.parametrize(
    ("part", "text", "message"),
    [
        ("header", ".scalar M i32", "the name 'M' is defined twice"),
        ("header", ".tensor Y output f16[N]", "unknown symbol or integer parameter 'N'"),
        ("header", ".tensor Y output f16[scale]", "unknown symbol or integer parameter 'scale'"),
        ("header", ".tensor Y output f16[-1]", "negative dimension"),
        ("header", ".launch blocks=1", "needs a cube function, a vector function or both"),
        ("header", ".launch blocks=-1, cube=c", "cannot have -1 blocks"),
        ("header", ".launch blocks=1, cube=v", "unknown cube function 'v'"),
        ("header", ".launch blocks=1, vector=v, vector_cores=3", "has 1 to 2"),
        ("vector", ".func c cube", "the function 'c' is defined twice"),
        ("vector", "again:", "the label 'again' is defined twice"),
        ("vector", ".buffer X ub 0 32 u8[32]", "the name 'X' is defined twice"),
        ("vector", ".buffer b ub 0x2ffe0 64 u8[64]", "ends at byte 196640 of UB, and A3 has 196608"),
        ("vector", ".buffer b ub -32 64 u8[64]", "negative"),
        ("vector", ".buffer b l1 0 32 u8[32]", "which a vector core does not have"),
        ("vector", "vadd.bf16 row, row, row, repeat=1", "A3 has no vadd.bf16"),
        ("vector", "vadd.f16 row, row, row, repeat=256 @k.py:3", "repeat of vadd.f16: 256 is outside 0 to 255"),
        ("vector", "vadd.f16 row, X, row, repeat=1", "X is in GM, not UB"),
        ("vector", "vadd.f16 row, rows, row, repeat=1", "did you mean 'row'?"),
        ("vector", "vmuls.f16 row, row, M, repeat=1", "M is an integer"),
        ("vector", "ld.u8 r0, tile", "unknown tensor or buffer 'tile'"),
        ("vector", "ld.u8 r0, row[r4096]", "the registers are r0 to r4095"),
        ("vector", "mov r4096, 0", "the registers are r0 to r4095"),
        ("vector", "mov r0, blockidx", "did you mean 'block_idx'?"),
        ("vector", "jump agian", "did you mean 'again'?"),
        ("vector", "barrier.m", "a vector core has no pipe M"),
        ("vector", "set_flag.mte2.v 8", "8 is outside 0 to 7"),
        ("cube", "jump again", "unknown label 'again'"),
        ("cube", "set_mask lanes=1", "runs on a vector core"),
        ("cube", "set_flag.mte2.s 0", "a cube core has no flags from MTE2 to S"),
        ("cube", "ld.u8 r0, ub", "a cube core has no UB"),
    ],
)
def test_the_faulty_line_is_named(part, text, message):
    with pytest.raises(ListingError, match=re.escape(message)) as caught:
        verified(**{part: text})
    assert caught.value.location == Location("k.aic", LINES[part])


def test_only_outputs_are_returned():
    with pytest.raises(ListingError, match="output tensor in .returns: 'X'"):
        verified(header=".returns X")


def test_the_platform_decides_forms_and_capacity():
    listing = verified("A5", vector=".buffer b ub 0x2ffe0 64 u8[64]\nvadd.bf16 b, row, row, repeat=1")
    with pytest.raises(ListingError, match="A3 has 196608"):
        verify_listing(listing, load_platform("A3"))


def test_addresses_are_left_to_the_run():
    assert verified(vector="vabs.f16 row[1], row[9999999], repeat=255").functions[1].body[1].operands[0].offset == 1


def test_a_parameter_may_share_a_name_with_a_register_of_the_core():
    header = ".scalar block_num i32"
    assert verified(header=header, vector='add r0, block_num, "$block_num"').params[-1].name == "block_num"
    with pytest.raises(ListingError, match=re.escape('read the parameter as "$block_num"')):
        verified(header=header, vector="mov r0, block_num")


def test_a_compiled_instruction_is_blamed_on_its_source_line():
    listing = verified()
    faulty = Instruction(OPCODES["mov"], (), (Register(0), 0.5), Location("k.py", 12))
    listing = replace(listing, functions=(listing.functions[0], replace(listing.functions[1], body=(faulty,))))
    with pytest.raises(ListingError, match=r"^k\.py:12: a of mov: expected a register or an integer, not 0\.5"):
        verify_listing(listing, load_platform("A3"))
