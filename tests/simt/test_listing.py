"""A `simt` function written by hand."""

import os
import subprocess
import sys

import numpy as np
import pytest

from backend_sim import Simulator
from isa_spec.assembler import parse_listing
from isa_spec.errors import ListingError
from isa_spec.platform import load_platform

TRIANGLES = """\
.aic 1
.kernel triangles
.platform 950PR
.tensor Y output i32[2, 40]
.launch blocks=2, vector=main, vector_cores=1
.func main vector
    call_simt "sums", x=40, p0=block_idx
.func sums simt
    tmov.i32 r0, p0
    tmov.i32 r1, thread_x
again:
    tadd.i32 r0, r0, r1
    tsub.i32 r1, r1, 1
    tcmp.gt.i32 r2, r1, 0
    tbranch.nz r2, again
    treduce.max.i32 r3, r0
    tsub.i32 r0, r3, r0
    tmad.i32 r1, p0, 40, thread_x
    tmul.i32 r1, r1, 4
    tst.wt.i32 Y[r1], r0
"""


def triangles(text=TRIANGLES):
    y = np.zeros((2, 40), np.int32)
    listing = parse_listing(text)
    assert not Simulator(listing, load_platform(listing.platform)).run({"Y": y}, {}).findings
    return y


def test_lanes_that_leave_a_loop_apart_meet_after_it():
    sums = np.cumsum(np.arange(40))
    below_the_warps_last = np.where(np.arange(40) < 32, sums[31], sums[39]) - sums
    np.testing.assert_array_equal(triangles(), [below_the_warps_last] * 2)


def test_it_is_the_same_without_native_code():
    script = "from tests.simt.test_listing import triangles; print(triangles().tolist())"
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"TL_NATIVE": "0"}, text=True)
    assert output.strip() == str(triangles().tolist())


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ({"x=40": "x=4000"}, "2048"),
        ({"x=40": "x=40, bounds=2048", "r3": "r16"}, "needs 17 registers"),
        ({"blocks=2": "blocks=4 * 9223372036854775807"}, ":5: a launch of .* is over the limit"),
        ({'"sums"': '"sum"'}, "sums"),
        ({"950PR": "910B1"}, "910B1"),
        ({"tmov.i32 r0, p0": "tmov.i32 p0, 1"}, "must be a register"),
        ({"tmov.i32 r0, p0": "barrier.all"}, "barrier"),
        ({'call_simt "sums", x=40, p0=block_idx': "tmov.i32 r0, 1"}, "tmov"),
    ],
)
def test_a_wrong_listing_is_refused(edits, words):
    text = TRIANGLES
    for old, new in edits.items():
        text = text.replace(old, new)
    with pytest.raises(ListingError, match=words):
        triangles(text)


def test_an_estimate_refuses_a_tensor_that_no_chip_could_hold():
    listing = parse_listing(TRIANGLES.replace("[2, 40]", f"[{10**18}, 40]"))
    with pytest.raises(ListingError, match=":4: Y takes 160,000,000,000,000,000,000 bytes"):
        Simulator(listing, load_platform(listing.platform)).estimate({})
