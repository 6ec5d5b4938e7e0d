"""How often the tuner's bound counts an instruction, against counts worked by hand."""

import numpy as np

from compiler.ir.build import call, expr, instr
from compiler.ir.nodes import Assign, For, If, Var
from tilelang.tuning.unrolling import Unrolling

BLOCK, TRIP, REPEAT, LOADED, N = Var("block"), Var("i"), Var("j"), Var("loaded"), Var("n", mutable=True)
N_TIMES = For(REPEAT, expr(0), N, (instr("barrier.all"),))


def counts_in_three_blocks(*body):
    executions = Unrolling().instructions(body, {BLOCK: np.arange(3)}, np.ones(3, bool))
    return sum((runs.reshape(-1, 3).sum(0) for _, runs, _ in executions), np.zeros(3, int)).tolist()


def test_a_variable_is_followed_round_a_loop_and_out_of_it():
    grow = If(call("lt", TRIP, BLOCK), (Assign(N, N + 10),), (Assign(N, N + 1),))
    loop = For(TRIP, expr(0), BLOCK + 1, (N_TIMES, grow))
    assert counts_in_three_blocks(Assign(N, expr(0)), loop, N_TIMES) == [0 + 1, 0 + 10 + 11, 0 + 10 + 20 + 21]


def test_a_variable_that_data_may_have_changed_counts_for_nothing():
    assert counts_in_three_blocks(Assign(N, expr(5)), N_TIMES) == [5, 5, 5]
    assert (
        counts_in_three_blocks(Assign(N, expr(5)), If(call("lt", LOADED, BLOCK), (Assign(N, expr(1)),)), N_TIMES)
        == [0] * 3
    )
    assert (
        counts_in_three_blocks(Assign(N, LOADED), If(call("lt", BLOCK, expr(1)), (Assign(N, expr(7)),)), N_TIMES)
        == [0] * 3
    )
