"""Random products under random plans, against NumPy: `python -m tests.optimiser.products FIRST LAST`."""

import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

import tilelang
import tilelang.language as T
from compiler.passes.tile import matmul
from compiler.passes.tile.matmul.plan import Feed, Plan, is_made_by_fixpipe
from compiler.passes.tile.matmul.transfers import Transfers
from isa_spec.formula import round_up
from tests.compiler.kernels import whole_numbers

ENDINGS = ("plain", "relu", "bias_relu", "residual", "accumulate")


def small_chip(folder, parent, count=3):
    """Few cores, so that small kernels take many rounds."""
    path = Path(folder, f"small_{parent}_{count}.toml")
    cores = f'cores = {{ value = {count}, unit = "cores", basis = "estimated" }}'
    path.write_text(f'format = 1\nextends = "{parent}"\n[chip]\n{cores}\n')
    return str(path)


def layer(batch, shared_b, m, n, k, dtype, out, turn_a, turn_b, ending):
    wide = "int32" if dtype == "int8" else "float32"
    a_shape = (*batch, *(m, k)[:: -1 if turn_a else 1])
    b_shape = (*(() if shared_b else batch), *(k, n)[:: -1 if turn_b else 1])

    @T.prim_func
    def main(
        A: T.Tensor(a_shape, dtype),
        B: T.Tensor(b_shape, dtype),
        bias: T.Tensor((n,), wide),
        C: T.Tensor((*batch, m, n), out),
    ):
        if ending in ("plain", "accumulate"):
            T.gemm(A, B, C, turn_a, turn_b, clear_accum=ending == "plain")
        else:
            acc = T.alloc_global((*batch, m, n), wide)
            T.gemm(A, B, acc, turn_a, turn_b, clear_accum=True)
            if batch:
                for p, i, j in T.Parallel(*batch, m, n):
                    C[p, i, j] = finish(acc[p, i, j], bias[j], C[p, i, j], ending)
            else:
                for i, j in T.Parallel(m, n):
                    C[i, j] = finish(acc[i, j], bias[j], C[i, j], ending)

    return main


def finish(total, bias, old, ending, maximum=T.max):
    if ending in ("residual", "accumulate"):
        return total + old + (bias if ending == "residual" else 0)
    total = total + bias if ending == "bias_relu" else total
    return total if ending == "plain" else maximum(total, 0)


def random_plan(rng, problem, platform):
    unit = 32 if problem.dtype.size == 1 else 16
    tile_m, tile_n, step = (unit * rng.choice(choices) for choices in ((1, 2, 3, 4), (1, 2, 3, 5), (1, 2)))
    tile_k, strip = step * rng.choice((1, 2, 3)), 0
    resident = rng.choice((None, None, "a", "b")) if problem.k_is_known else None
    if problem.is_static and rng.random() < 0.25:
        resident, tile_k, strip = "b", round_up(problem.k, unit), unit * rng.choice((1, 2))
    split = unit * rng.choice((2, 3)) if problem.is_static and not resident and rng.random() < 0.3 else 0
    split = split if split < problem.k else 0
    helped = [Feed.RELAY, Feed.RELAY, Feed.PREFETCH] * problem.k_is_known
    feeds = [
        rng.choice([Feed.DIRECT, Feed.PACK, *(helped if name != resident else [Feed.RELAY] * problem.is_static)])
        for name in "ab"
    ]
    plan = Plan(tile_m, tile_n, tile_k, step, rng.choice((2, 3, 4)), resident, split, *feeds, strip_n=strip)
    if not is_made_by_fixpipe(plan, problem, platform):
        return replace(plan, through_ub=True)
    return replace(plan, through_ub=True, direct_rows=rng.randrange(0, tile_m, 16)) if rng.random() < 0.5 else plan


def check_seed(seed, folder):
    rng = random.Random(seed)
    dtype = rng.choice(("float16", "float16", "bfloat16", "float32", "int8"))
    out = "int32" if dtype == "int8" else rng.choice(("float32", dtype))
    batch, shared_b = rng.choice(((), (), (), (1,), (2,), (7,))), rng.random() < 0.4
    m, n, k = (rng.choice((1, 16, 17, 64, 65, rng.randint(1, 100 if batch else 260))) for _ in range(3))
    turn_a, turn_b, ending = rng.random() < 0.3, rng.random() < 0.5, rng.choice(ENDINGS)
    sizes = [T.symbolic(name) if rng.random() < 0.12 else size for name, size in zip("mnk", (m, n, k), strict=True)]
    k = 0 if sizes[2] is not k and rng.random() < 0.3 else k
    function = layer(batch, shared_b, *sizes, dtype, out, turn_a, turn_b, ending)
    platform, plans = small_chip(folder, rng.choice(("910B1", "950PR"))), []

    def one_plan(problem, platform):
        plans[:] = plans or [random_plan(rng, problem, platform)]
        return ((plans[0], 1.0),)

    def any_reading(_, operand, width):
        return None, operand.may_overread and seed % 3 > 0

    with (
        mock.patch.object(matmul, "ranked_plans", one_plan),
        mock.patch.object(Transfers, "by_vector", any_reading),
        mock.patch.object(tilelang.cache, "_enabled", False),
    ):
        kernel = tilelang.compile(function, platform=platform, checks="error")
    a, b = whole_numbers((*batch, m, k), dtype), whole_numbers((*(() if shared_b else batch), k, n), dtype, 1)
    bias, c = whole_numbers(n, "int32" if dtype == "int8" else "float32", 2), whole_numbers((*batch, m, n), out, 3)
    total = a.astype(np.float64) @ b.astype(np.float64)
    expected = finish(total, bias, c.astype(np.float64), ending, np.maximum).astype(c.dtype)
    stored = [np.ascontiguousarray(x.swapaxes(-1, -2)) if turned else x for x, turned in ((a, turn_a), (b, turn_b))]
    kernel(*stored, bias, c)
    np.testing.assert_array_equal(c, expected, f"seed {seed}: {plans[0]}")
    assert not [finding for finding in kernel.findings if finding.kind == "left-set"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
            check_seed(number, scratch)
            print(number, "passed", flush=True)
