"""Random mainline kernels keep their values through `mainline` and `split-rows`, and on the simulator."""

import random
from textwrap import indent

import numpy as np
import pytest

from compiler.interpreter import interpret
from compiler.ir.text import parse_kernel
from tests.passes.whole_tiles import check
from tilelang.language import PrimFunc

pytestmark = pytest.mark.filterwarnings("ignore::tilelang.KernelWarning")

# Everything is an integer that float32 holds, or is clamped to one, so that results are exact in any order.
STATEMENTS = """\
map {t} = 0.0
map {t} = 1.0
map {t} = min(max({t} + {u}, -3.0), 3.0)
map {t} = {u} + row(w)
map {t} = {u} - column(s)
map {t} = cast.f32(lane() % 5), count={count}
map {t}[:{few}, :] = {u}[:{few}, :] + 1.0
map {t}[1:{few}, :] = 2.0
map w = {t}[{index}, :]
map flat = {t}
map {t} = flat
reduce(src={t}, dst=s, axis=1, how="max")
reduce(src={t}, dst=w, axis=0, how="min")
copy(src={t}, dst={u})
copy(src=A[{start} +: {m}, :], dst={t}, pad=0.0)
copy(src=A[{start} +: n, :], dst={t}, pad=1.0)
copy(src=G[cid, {start} +: {m}, :], dst={t}, pad=0.0)
copy(src={t}, dst=G[cid, {start} +: {m}, :])
copy(src={t}, dst=G[cid, {start} +: {m}, :], atomic="add")
copy(src=s, dst=G[cid, {index}, :{m}])
copy(src=A[{start} +: {m}, :], dst=a, pad=f16(0.0))
map a = cast.f16(min(max({t}, -3.0), 3.0))
gemm(a=a, b=b, c={c})
gemm(a=a, b=b, c={c})
gemm(a=a, b=b, c={c}, init=True)
gemm(a=a, b=b, c={c}, init={index} == 0)
map {c} = 0.0
{t}[{index}, 3] = {u}[1, {index}]
for {i}, {j} in parallel({m}, 32):|    {t}[{i}, {j}] = {t}[{i}, {j}] + s[{i}] - w[{j}]
for {i}, {j} in parallel({few}, 16):|    G[cid, {start} + {i}, {j}] = {t}[{i}, {j}]
for {i} in range({m}):|    map {t}[{i}, :] = {u}[{i}, :] + s[{i}]
for {i} in range(n):|    map line = {u}[{i}, :] + 1.0|    map {t}[{i}, :] = line
for {i} in range({m}):|    map line = {u}[{i}, :]|    copy(src=line, dst=G[cid, {start} + {i}, :])
for {i} in range({few}):|    map w = max(w, {u}[{i}, :])
""".splitlines()


class Generator:
    def __init__(self, seed):
        self.rng, self.variables = random.Random(seed), ["cid", "vid"]
        self.rows = self.rng.choice([16, 32, 32, 9])
        self.statements = self.rng.sample(STATEMENTS, self.rng.choice([5, 9, 16]))

    def variable(self):
        self.variables.append(f"i{len(self.variables)}")
        return self.variables[-1]

    def block(self, indices):
        return "\n".join(self.statement(indices) for _ in range(self.rng.randint(1, 6 - 2 * len(indices))))

    def statement(self, indices):
        pick = self.rng.choice
        index = pick([*indices, *indices, "cid", "1"])
        if len(indices) < 2 and self.rng.random() < 0.2:
            var = self.variable()
            return f"for {var} in range({pick(['2', '3', 'n % 3', 'cid'])}):\n" + indent(
                self.block([*indices, var]), "    "
            )
        if len(indices) < 2 and self.rng.random() < 0.1:
            then, orelse = (indent(self.block([*indices, index]), "    ") for _ in range(2))
            return f"if {index} == 1:\n{then}" + pick(["", f"\nelse:\n{orelse}"])
        first, second = self.rng.sample(["x", "y", "c", "d"], 2)
        return (
            pick(self.statements)
            .replace("|", "\n")
            .format(
                t=first,
                u=second,
                c=pick("ccd"),
                m=self.rows,
                few=pick([3, 8, self.rows]),
                count=pick([40, 256, "n * 20"]),
                index=index,
                start=pick(["0", f"{index} * {self.rows}", f"{index} * 5"]),
                i=self.variable(),
                j=self.variable(),
            )
        )

    def kernel(self):
        m, tiles = self.rows, "xycd"
        body = [
            "copy(src=A[:32, :], dst=b, pad=f16(0.0))",
            f"copy(src=A[:{m}, :], dst=a, pad=f16(0.0))",
            *(f"map {name} = {self.rng.choice(['0.0', '1.0'])}" for name in (*tiles, "s", "w", "flat")),
            self.block([]),
            self.block([]),
            *(f"copy(src={name}, dst=Out[cid, {number}, :, :])" for number, name in enumerate(tiles)),
        ]
        lines = [
            "A: gm f16[70, 32]",
            "G: gm f32[2, 70, 32]",
            f"Out: gm f32[2, 4, {m}, 32]",
            f"a: shared f16[{m}, 32]",
            "b: shared f16[32, 32]",
            f"x, y, c, d: fragment f32[{m}, 32]",
            f"s: fragment f32[{m}]",
            "w, line: fragment f32[32]",
            f"flat: shared f32[{m * 32}]",
            f"n, {', '.join(self.variables)}: i32",
            "launch cid, vid in 2, mainline:",
            indent("\n".join(body), "    "),
        ]
        return parse_kernel("kernel generated(A, n, G, Out):\n" + indent("\n".join(lines), "    "))


@pytest.mark.parametrize("seed", range(8))
def test_a_random_kernel_keeps_its_values(seed):
    generator = Generator(seed)
    kernel, n = generator.kernel(), generator.rng.randint(0, generator.rows)
    a, g = np.split(np.random.default_rng(seed).integers(-2, 3, (3, 70, 32)), [1])
    tensors = {"A": np.float16(a[0]), "G": np.float32(g), "Out": np.zeros(kernel.params[-1].dims, np.float32)}
    interpret(kernel, tensors, {"n": n})
    check(PrimFunc(kernel), [a[0], n, g], tensors["G"], tensors["Out"])
