"""The search, fixed choices, single changes, and the account of decisions."""

import json
from dataclasses import replace

import pytest

import tilelang
from benchmarks.optimiser import naive
from compiler.errors import CapacityError
from compiler.ir.build import Names
from compiler.options import Context, Options
from compiler.search import Lowering, Timed, best_lowering
from isa_spec.platform import load_platform
from tests.compiler.kernels import SAMPLES, build, dense
from tilelang.cli import main


def search(times, timed=None, work=1, **options):
    """A kernel with two questions, whose duration for each pair of answers is in `times`; absent, it does not fit."""
    template, asked = build(dense(16, 16, 16, "float16")).source.lower(), []

    def attempt(options, choices):
        context = Context(options, choices, Names())
        answers = "".join(context.choose("tile", "size", "abc", None, timed) for _ in range(2))
        if answers not in times:
            raise CapacityError("no room")
        listing = replace(template.listing, launches=(answers,))
        return Lowering(listing, choices, template.stages, tuple(context.questions), ())

    def estimate(listing):
        asked.append(listing.launches[0])
        return Timed(times[asked[-1]], work)

    best = best_lowering(Options(load_platform("A2"), **options), attempt, estimate)
    return best.listing.launches[0], asked, [decision.message for decision in best.decisions]


TIMES = {"aa": 9, "ba": 7, "bb": 8, "bc": 5, "ab": 1, "ac": 2}


def test_questions_are_settled_in_turn():
    best, asked, messages = search(TIMES)
    assert (best, asked) == ("bc", ["aa", "ba", "bb", "bc"])
    assert "size=c does not fit" in messages and "size_2=c takes 5.00 us" in messages


def test_nothing_is_timed_unless_a_pass_asks():
    assert search(TIMES, timed=1)[:2] == ("aa", [])


def test_a_kernel_that_is_dear_to_time_is_timed_once():
    assert search(TIMES, work=10**9)[:2] == ("aa", ["aa"])


def test_a_fixed_choice_is_kept():
    assert search(TIMES, choices=(("size", "a"),))[0] == "ab"


@pytest.mark.parametrize(
    ("choices", "message"),
    [({"gemm_tiles": "x"}, "did you mean 'gemm_tile'"), ({"gemm_tile": "7x7x7"}, "unknown gemm_tile '7x7x7'")],
)
def test_an_unknown_choice_is_refused(choices, message):
    with pytest.raises(tilelang.CompileError, match=message):
        build(dense(64, 64, 64, "float16"), choices=choices)


def test_each_choice_has_its_own_entry_in_the_cache():
    function = dense(128, 128, 128, "float16")
    first, second, *_ = build(function).source.lower().questions[0].candidates
    assert len({build(function, choices={"gemm_tile": plan}).get_kernel_source() for plan in (first, second)}) == 2


def test_one_change_can_be_made_alone():
    source = tilelang.compile(naive.add_in_a_loop(256, 1024, 8, 1)).source
    changes = {change.pass_name: change for change in source.changes()}
    alone = source.with_change(changes["pipeline"]).lower()
    assert {question.pass_name for question in alone.questions} == {"thin-sync", "pipeline"}
    assert any("versions of a, b, c" in decision.message for decision in alone.decisions)


def test_explain_gives_each_decision_at_its_line(capsys):
    path = SAMPLES / "dense_relu.py"

    def explained(*more):
        with pytest.raises(SystemExit) as stop:
            main(["compile", str(path), "-D", "M=64", "-D", "N=64", "-D", "K=64", "--explain", *more])
        assert not stop.value.code
        return capsys.readouterr().out

    decisions, lines = json.loads(explained("--json"))["decisions"], path.read_text().splitlines()
    refusal = next(each for each in decisions if each["message"].startswith("K is not split"))
    assert not refusal["taken"] and refusal["pass"] == "tile" and "T.gemm" in lines[refusal["line"] - 1]
    assert f"    - tile: {refusal['message']}\n" in explained()
