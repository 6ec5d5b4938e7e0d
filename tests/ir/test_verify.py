from dataclasses import replace
from textwrap import indent

import pytest

from compiler.errors import InternalError
from compiler.ir.nodes import Assign, Const, Var
from compiler.ir.text import parse_kernel
from compiler.ir.traverse import buffers_in, map_launches, substitute
from compiler.ir.verify import verify
from isa_spec.dtypes import DType

DECLARATIONS = """\
kernel k(G):
    G: gm f32[8, 8]
    a: ub f32[8, 8]
    alias: ub i32[64], alias_of=a
    h: ub f16[8, 8]
    left: l1 f16[16, 16]
    cid, vid, i, x: i64
    total: f32, mutable
    launch cid, vid in 2:
"""


def launch_of(body):
    return parse_kernel(DECLARATIONS + indent(body, " " * 8))


@pytest.mark.parametrize(
    "body",
    [
        "scope cube:\n  x = 1\nscope vector:\n  x = 1",
        "if cid:\n  x = 1\nelse:\n  x = 2",
        "for i in range(2):\n  pass\nfor i in range(3):\n  a[i] = total\n  break",
        "total = total + 1.0\ntotal = 2.0",
        "map a = a * cast.f32(lane()) + a[0, cid], count=cid",
    ],
)
def test_what_the_rules_allow(body):
    assert verify(launch_of(body), "a pass") is None


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a[x, 0] = 1.0", "x is not bound here"),
        ("x = x + 1", "x is not bound here"),
        ("if cid:\n  x = 1\na[x] = 1.0", "x is not bound here"),
        ("for i in range(2):\n  pass\nx = i", "i is not bound here"),
        ("x = 1\nx = 2", "x is bound twice"),
        ("scope cube:\n  x = 1\nscope cube:\n  x = 1", "x is bound twice"),
        ("cid = 1", "cid is bound twice"),
        ("for i in range(2):\n  for i in range(2):\n    pass", "already bound"),
        ("break", "no loop to leave"),
        ("a[0, 0, 0] = 1.0", "does not take 3 indices"),
        ("a[0.5] = 1.0", "an index must be an integer"),
        ("h[0] = 1.0", "is f32, and is stored as f16"),
        ("map a = a + h", "do not have its type"),
        ("x = 4 / 2", "cannot take i64"),
        ("total = total & total", "cannot take f32"),
        ("x = lt.i64(1, 2)", "must be a bool"),
        ("map a = a, count=4, packed", "is stored as bool"),
        ("total = a", "lanes outside a map"),
        ("x = lane()", "lanes outside a map"),
        ("copy(src=1, dst=a)", "src must be a view"),
        ("vabs.f16 h, left, repeat=1", "a must be an address in ub"),
        ("vdup.f32 a, 1, repeat=1", "scalar must be FLOAT"),
        ("scope cube:\n  vabs.f16 h, h, repeat=1", "no such instruction"),
        ("launch i, x in 1:\n  pass", "do not nest"),
    ],
)
def test_a_broken_rule_is_named_with_the_pass_to_blame(body, message):
    with pytest.raises(InternalError, match=f"after a pass: .*{message}"):
        verify(launch_of(body), "a pass")


def test_an_alias_of_a_buffer_that_has_since_changed_is_caught():
    kernel = launch_of("alias[0] = 1\na[0] = 1.0")
    stale = next(buffer for buffer in buffers_in(kernel) if buffer.name == "a")
    with pytest.raises(InternalError, match="a has two definitions, which differ in address"):
        verify(substitute(kernel, {stale: replace(stale, address=0)}), "planning")


@pytest.mark.parametrize("number", [Const(0.1, DType.F32), Const(1, DType.F32), Const(300, DType.I8)])
def test_a_constant_must_be_a_value_of_its_type(number):
    body = (Assign(Var("y", number.dtype), number),)
    with pytest.raises(InternalError, match="is not a value of type"):
        verify(map_launches(launch_of("pass"), lambda launch: replace(launch, body=body)), "folding")
