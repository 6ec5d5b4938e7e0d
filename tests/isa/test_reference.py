import json
import re
from itertools import product

import pytest

from isa_spec import reference
from isa_spec.instructions import OPCODES
from isa_spec.spelling import spell_mnemonic


def test_the_page_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.markdown(), "run `python -m isa_spec.reference`"


def test_abbreviated_forms_expand_to_exactly_the_real_ones():
    for entry in reference.entries():
        opcode = OPCODES[entry.mnemonic]
        for arch, patterns in entry.forms.items():
            parts = ([word.strip("{}").split(",") for word in pattern.split(".")] for pattern in patterns)
            expanded = [".".join(words) for choices in parts for words in product(*choices)]
            assert sorted(expanded) == sorted(spell_mnemonic(opcode, form) for form in opcode.forms[arch])


def test_the_overview_has_a_line_for_each_instruction():
    assert sorted(line.split()[0] for line in reference.overview_text().splitlines()) == sorted(OPCODES)


def test_an_entry_gives_syntax_limits_and_forms():
    text = reference.entry_text("VADD.f16")
    assert text.startswith("vadd.DTYPE dst, a, b, repeat=N\n\ndst = a + b.")
    assert re.search(r"repeat= +0 to 255\n", text)
    assert json.loads(json.dumps(reference.entry_for("vadd").to_dict()))["forms"]["a2"] == ["vadd.{f16,f32,i16,i32}"]


def test_an_unknown_mnemonic_gets_a_suggestion():
    with pytest.raises(ValueError, match="did you mean 'mmad'"):
        reference.entry_text("mad")
