"""One pass at a time, from the IR's text to its text. UPDATE_GOLDEN=1 rewrites what is expected."""

import os
from pathlib import Path

import pytest

from compiler.ir.build import Names
from compiler.ir.text import format_kernel, parse_kernel
from compiler.ir.traverse import names_in
from compiler.ir.verify import verify
from compiler.options import Choices, Context, Options
from compiler.pipeline import PIPELINE
from isa_spec.platform import load_platform

PASSES = {step.name: step for step in PIPELINE}
CASES = sorted((Path(__file__).parent / "golden").glob("*.before.ir"))


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.name.split(".")[0])
def test_a_pass_gives_the_expected_text(case):
    name = case.name.split(".")[0]
    kernel = parse_kernel(case.read_text())
    context = Context(Options(load_platform("A3")), Choices(), Names(names_in(kernel)))
    result = PASSES[name].run(kernel, context)
    verify(result, name)
    expected = case.with_name(f"{name}.after.ir")
    if os.environ.get("UPDATE_GOLDEN"):
        expected.write_text(format_kernel(result))
    assert format_kernel(result) == expected.read_text()
