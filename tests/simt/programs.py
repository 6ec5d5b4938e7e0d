"""Random divergent thread programs, and an interpreter that runs their text one thread at a time.

The interpreter is Python itself on NumPy scalars: each thread is a generator, which yields where threads meet.

    python -m tests.simt.programs FIRST_SEED COUNT
"""

import importlib.util
import random
import re
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import tilelang

SIZE, LOCAL, BINS, BLOCKS = 97, 6, 13, 2
INTEGERS = ("int32", "int32", "uint32", "int64", "int16", "uint8")
FLOATS = ("float32", "float16")
MEETINGS = "sync_threads|shfl_xor|shfl_down|shfl_up|shfl_sync|ballot|warp_reduce_sum|warp_reduce_max|syncthreads_count"


class Writer:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.threads, self.bounds = rng.choice([32, 64, 96]), rng.choice([256, 2048])
        self.variables = {f"v{n}": rng.choice(INTEGERS + FLOATS) for n in range(rng.choice([3, 6, 18]))}
        self.variables["v0"], self.counters, self.names = "int32", [], 0

    def value(self, dtype, depth=2):
        rng, is_float = self.rng, dtype in FLOATS
        if depth == 0 or rng.random() < 0.15:
            own = [name for name, kind in self.variables.items() if kind == dtype]
            other = rng.choice(
                [*self.counters, "tx", "bx", "n", *(v for v, kind in self.variables.items() if kind in INTEGERS)]
            )
            return rng.choice([*own, f"T.{dtype}({other} % 100)" if is_float else f"T.{dtype}({other})"])
        a, b = self.value(dtype, depth - 1), self.value(dtype, depth - 1)
        choices = [f"({a} {sign} {b})" for sign in "+-*"] + [f"T.min({a}, {b})", f"T.max({a}, {b})", f"abs({a})"]
        choices += [f"({a} if {self.condition(depth - 1)} else {b})"] * 2
        if is_float:
            choices += [f"T.{dtype}(F[{self.index(SIZE, depth - 1)}])", f"({a} * 0.25)", f"T.floor({a})", f"(-{a})"]
            return f"T.min(T.max({rng.choice(choices)}, -99), 99)"
        divisor, inexact = rng.choice([2, 3, 7, 8, 10, 100, 127]), self.value(rng.choice(FLOATS), depth - 1)
        choices += [f"({a} {sign} {b})" for sign in "&|^"] + [f"(~{a})", f"({a} + {rng.randrange(100)})"]
        choices += [f"({a} {sign} {by})" for sign in ("//", "%") for by in (divisor, f"({b} & 62 | 1)")]
        choices += [f"({a} {sign} {rng.randrange(8)})" for sign in ("<<", ">>")]
        choices += [
            f"T.{dtype}({name}[{self.index(size, depth - 1)}])" for name, size in (("A", SIZE), ("mine", LOCAL))
        ]
        choices += [f"T.{dtype}(shared[{self.index(self.threads, depth - 1)}])", f"T.{dtype}(abs({inexact}))"]
        choices += [f"T.{dtype}({self.value(rng.choice(INTEGERS), depth - 1)})", f"T.truncdiv({a}, {divisor})"]
        return rng.choice(choices)

    def index(self, size, depth=1):
        if size == LOCAL and self.bounds == 256:
            return self.rng.randrange(size)  # so that some programs keep the array in registers
        return f"{self.value('int32', depth)} % {size}"

    def condition(self, depth=1):
        dtype = self.rng.choice(INTEGERS + FLOATS)
        test = f"{self.value(dtype, depth)} {self.rng.choice(['<', '<=', '>', '!=', '=='])} {self.value(dtype, depth)}"
        lanes = f"(tx + {self.value('int32', 0)} % 5) % {self.rng.randrange(2, 5)} == 0"
        return self.rng.choice([test, lanes, f"({test} or {lanes})", f"({lanes} and {test})"])

    def block(self, depth, in_loop):
        return ["    " + line for _ in range(self.rng.randint(1, 3)) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop=False):
        rng, (name, dtype) = self.rng, self.rng.choice(list(self.variables.items()))
        kind = rng.choice(
            ["set", "set", "local", "atomic", *["exit"] * 2 * in_loop, *["if", "if", "for", "while"] * (depth > 0)]
        )
        if kind in ("set", "local"):
            return [
                f"{name} = {self.value(dtype)}"
                if kind == "set"
                else f"mine[{self.index(LOCAL)}] = {self.value('int32')}"
            ]
        if kind == "atomic":
            row, how = rng.choice(list(enumerate(["add", "max", "min", "or", "xor"])))
            return [f"T.atomic_{how}(Bins[{row}, {self.index(BINS)}], {self.value('int32')})"]
        if kind == "exit":
            return [
                f"if {self.condition()}:",
                *self.block(0, False)[: rng.randrange(2)],
                f"    {rng.choice(['break', 'continue'])}",
            ]
        if kind == "if":
            other = ["else:", *self.block(depth - 1, in_loop)] * rng.randrange(2)
            return [f"if {self.condition()}:", *self.block(depth - 1, in_loop), *other]
        self.names += 1
        counter, trips = f"i{self.names}", rng.choice([f"{self.value('int32', 1)} % 5", "3"])
        head = [f"for {counter} in T.{rng.choice(['serial', 'unroll'])}({trips}):"]
        if kind == "while":
            head = [f"{counter} = T.alloc_var('int32', {trips})", f"while {counter} > 0:", f"    {counter} -= 1"]
        self.counters.append(counter)
        body = self.block(depth - 1, True)
        self.counters.pop()
        return head + body

    def meeting(self):
        value, step = self.value("int32"), self.rng.randrange(1, 20)
        calls = [f"shfl_{how}({value}, {step}, {self.rng.choice([8, 32])})" for how in ("xor", "down", "up", "sync")]
        calls += [f"{name}({self.condition()})" for name in ("ballot", "syncthreads_count")]
        calls += [f"warp_reduce_{how}({value})" for how in ("sum", "max")]
        exchange = [f"v0 = {value}", "T.sync_threads()", "shared[tx] = v0", "T.sync_threads()"]
        return self.rng.choice([[f"v0 = T.int32(T.{self.rng.choice(calls)})"], exchange])

    def body(self):
        lines = [
            f"{name} = T.alloc_var('{dtype}', (tx * 7 + {n}) % 50)"
            for n, (name, dtype) in enumerate(self.variables.items())
        ]
        lines += [f"mine = T.alloc_local({LOCAL}, 'int32')", *(f"mine[{n}] = tx - {n}" for n in range(LOCAL))]
        lines += ["shared[tx] = tx * 3", "T.sync_threads()"]
        for _ in range(3):
            lines += [*self.statement(2), *self.statement(3), *self.meeting()]
        results = [f"T.int64({v} * 64)" if kind in FLOATS else f"T.int64({v})" for v, kind in self.variables.items()]
        results += [f"T.int64(mine[{n}])" for n in range(LOCAL)]
        return lines + [f"Out[bx, {n}, tx] = {value}" for n, value in enumerate(results)]


def _kernel(writer, body, path):
    shape = BLOCKS, len(writer.variables) + LOCAL, writer.threads
    tensors = f"A: T.Tensor({SIZE}, 'int32'), F: T.Tensor({SIZE}), Bins: T.Tensor((5, {BINS}), 'int32')"
    head = [
        "import tilelang.language as T",
        "@T.prim_func",
        f"def main({tensors}, Out: T.Tensor({shape}, 'int64'), n: T.int32):",
        f"    with T.Kernel({BLOCKS}, threads={writer.threads}, launch_bounds={writer.bounds}) as bx:",
        f"        tx, shared = T.get_thread_binding(), T.alloc_shared({writer.threads}, 'int32')",
    ]
    path.write_text("\n".join([*head, *(" " * 8 + line for line in body), ""]))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.main, shape


class _Bins:
    """Indexing it gives a view of one element, for an atomic to update."""

    def __init__(self, array):
        self.array = array

    def __getitem__(self, key):
        return self.array[key[0], key[1] :][:1]


def _language():
    def conversion(dtype):
        return lambda value: np.asarray(value).astype(dtype)[()]

    def atomic(ufunc):
        return lambda element, value: ufunc(element, value, out=element)

    atomics = {"add": np.add, "max": np.maximum, "min": np.minimum, "or": np.bitwise_or, "xor": np.bitwise_xor}
    return SimpleNamespace(
        **{dtype: conversion(dtype) for dtype in INTEGERS + FLOATS},
        **{f"atomic_{name}": atomic(ufunc) for name, ufunc in atomics.items()},
        **dict.fromkeys(("serial", "unroll"), lambda stop: map(np.int32, range(stop))),
        **{name: lambda *args, name=name: (name, *args) for name in MEETINGS.split("|")},
        min=np.minimum,
        max=np.maximum,
        floor=np.floor,
        truncdiv=lambda a, b: (a - np.fmod(a, b)) // b,
        alloc_var=lambda dtype, value: conversion(dtype)(value),
        alloc_local=np.zeros,
    )


def _answer(requests, thread):
    (name, *args), lane, warp = requests[thread], thread % 32, requests[thread - thread % 32 :][:32]
    if name.startswith("shfl"):
        step, width = args[1:]
        source = {
            "xor": lane ^ step,
            "down": lane + step,
            "up": lane - step,
            "sync": lane - lane % width + step % width,
        }
        source = source[name.removeprefix("shfl_")]
        return warp[source if source // width == lane // width else lane][1]
    if name == "sync_threads":
        return None
    values = [each[1] for each in (requests if name == "syncthreads_count" else warp)]
    if name == "ballot":
        return sum(int(value) << n for n, value in enumerate(values))
    return max(values) if name == "warp_reduce_max" else sum(map(int, values))


def interpret(body, threads, **arguments):
    yielding = (re.sub(rf"^(v0 = T.int32\()?(T\.({MEETINGS})\(.*)", _with_yield, line) for line in body)
    namespace = {"T": _language(), **arguments, "Bins": _Bins(arguments["Bins"])}
    exec("\n    ".join(["def thread(bx, tx, shared):", *yielding]), namespace)
    for block in range(BLOCKS):
        shared = np.zeros(threads, np.int32)
        running = [namespace["thread"](np.int32(block), np.int32(n), shared) for n in range(threads)]
        requests = [next(each) for each in running]
        while requests[0] is not None:
            requests = [_resume(each, _answer(requests, n)) for n, each in enumerate(running)]


def _with_yield(match):
    return f"{match[1]}(yield {match[2]})" if match[1] else f"yield {match[2]}"


def _resume(thread, answer):
    try:
        return thread.send(answer)
    except StopIteration:
        return None


def check(seed, folder):
    """Returns the kernel, once its results have matched the interpreter's."""
    writer, rng = Writer(seed), np.random.default_rng(seed)
    body = writer.body()
    function, shape = _kernel(writer, body, Path(folder) / f"program{seed}.py")
    kernel = tilelang.compile(function, platform="A5", checks="error", opt_level=int(seed % 4 > 0))
    inputs = {"A": rng.integers(-(2**31), 2**31, SIZE).astype(np.int32), "F": rng.normal(0, 9, SIZE).astype(np.float32)}
    got, wanted = ({"Bins": np.zeros((5, BINS), np.int32), "Out": np.zeros(shape, np.int64)} for _ in range(2))
    duration = kernel.with_options(schedule=seed if seed % 2 else None).profile(**inputs, **got, n=seed - 9).duration_us
    with np.errstate(all="ignore"):
        interpret(body, writer.threads, **inputs, **wanted, n=np.int32(seed - 9))
    for name in got:
        np.testing.assert_array_equal(got[name], wanted[name], f"{name} of seed {seed}")
    assert kernel.estimate(**inputs, n=seed - 9).duration_us == duration
    return kernel


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(first, first + count):
            check(number, scratch)
    print(f"{count} programs match")
