"""The text of a kernel as it is written, and the run-time integers and control flow that every kind of kernel has."""

import itertools
import math
from contextlib import contextmanager
from dataclasses import dataclass

from isa_spec.dtypes import DType

FLOATS = ("float16", "float32", "bfloat16")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def size_of(dtype):
    return next(known.size for known in DType if known.long_name == dtype)


@dataclass(frozen=True)
class Array:
    """A tensor or a tile."""

    name: str
    dtype: str
    shape: tuple

    def __str__(self):
        return self.name

    @property
    def size(self):
        return math.prod(self.shape)


@dataclass(frozen=True)
class Index:
    """An integer expression whose value is from 0 to `most`."""

    text: str
    most: int

    def __str__(self):
        return self.text


def fixed(value):
    return Index(str(value), value)


def span(start, extent):
    return f"{start}:{start} + {extent}" if str(start) != "0" else f"0:{extent}"


def subscript(array, *indices):
    return f"{array}[{', '.join(map(str, indices))}]"


class Writer:
    def __init__(self, rng):
        self.rng = rng
        self.keys = set()
        """The `pass_configs` that are on."""
        self.indices = [Index("n", 5)]
        """The run-time integers that are in scope."""
        self.lines, self.depth = [], 0
        self._params = ["n: T.int32"]
        self._numbers = itertools.count()
        self._table = None

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *choices):
        return self.rng.choice(choices)

    def weighted(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def tensor(self, stem, dtype, shape):
        tensor = Array(self.name(stem), dtype, tuple(shape))
        self._params.append(f'{tensor}: T.Tensor([{", ".join(map(str, shape))}], "{dtype}")')
        return tensor

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def block(self, header, *indices):
        self.line(f"{header}:")
        outer, self.indices = self.indices, [*self.indices, *indices]
        self.depth += 1
        written = len(self.lines)
        yield
        if len(self.lines) == written:
            self.line("pass")
        self.depth -= 1
        self.indices = outer

    def source(self):
        head = ["import tilelang.language as T", "", 'N = T.symbolic("N")']
        head += [f"PASS_CONFIGS = { {f'tl.ascend_{key}': True for key in sorted(self.keys)} }", "", ""]
        head += ["@T.prim_func", "def main(", *(f"    {param}," for param in self._params), "):"]
        return "\n".join([*head, *(f"    {line}" for line in self.lines), ""])

    def index(self, most, step=1):
        """A multiple of `step` from 0 to `most`, known at compile time or only at run time."""
        if most < step or self.chance(0.6):
            return fixed(self.pick(0, most // step, self.rng.randint(0, most // step)) * step)
        return self.run_time_index(most, step)

    def run_time_index(self, most, step=1):
        most //= step
        index = self.rng.choice(self.indices[-3:] if self.chance(0.6) else self.indices)
        if self.chance(0.15):
            self._table = self._table or self.tensor("table", "int32", [8])
            index = Index(f"({self._table}[{self.index(7)}] % 11)", 10)
        if self.chance(0.3):
            other, factor = self.rng.choice(self.indices), self.pick(1, 2, 3, 8)
            index = Index(f"({index} * {factor} + {other})", index.most * factor + other.most)
        if index.most > most:
            index = Index(self.pick(f"({index} % {most + 1})", f"T.min({index}, {most})"), most)
        elif self.chance(0.2):
            index = Index(f"({most} - {index})", most)
        return index if step == 1 else Index(f"({index} * {step})", index.most * step)

    def condition(self):
        test = f"{self.run_time_index(self.pick(1, 2, 7))} {self.pick('==', '!=', '<', '>=')} {self.pick(0, 1, 1, 2)}"
        return f"({test} {self.pick('and', 'or')} {self.condition()})" if self.chance(0.15) else test

    @contextmanager
    def loop(self, pipelined=0.4):
        """A loop of up to five trips, or none."""
        start = self.pick("", "", "", "1, ", f"{self.run_time_index(2)}, ")
        stop = self.run_time_index(5) if self.chance(0.35) else fixed(self.pick(0, 1, 2, 2, 3, 3, 4, 5))
        trip = Index(self.name("k"), max(stop.most - 1, 0))
        if self.chance(pipelined):
            header = f"T.Pipelined({start}{stop}, num_stages={self.pick(2, 2, 3)})"
        elif start and self.chance(0.2):
            header = f"range({start}{stop}, 2)"
        else:
            header = f"T.serial({start}{stop})"
        with self.block(f"for {trip} in {header}", trip):
            yield trip

    def control_flow(self, body):
        """Write `body()` inside a loop or a branch."""
        kind = self.weighted({"for": 5, "if": 3, "while": 1})
        if kind == "if":
            for header in (f"if {self.condition()}", "else")[: self.pick(1, 2)]:
                with self.block(header):
                    body()
            return
        with self.loop() if kind == "for" else self._while():
            if self.chance(0.2):
                body()
                with self.block(f"if {self.condition()}"):
                    self.line(self.pick("break", "continue"))
            body()

    @contextmanager
    def _while(self):
        count = Index(self.name("count"), 4)
        self.line(f'{count} = T.alloc_var("int32", init=0)')
        self.line(f"{count} = 0")
        with self.block(f"while {count} < {self.index(4)}", count):
            self.line(f"{count} += 1")
            yield


@contextmanager
def launch(w, blocks, threads=None):
    """A `T.Kernel`. It gives a number that differs on each vector core, as far as the program can see them."""
    block = Index("cid", blocks - 1)
    if threads:
        with w.block(f"with T.Kernel({blocks}, is_npu=True, threads={threads}) as cid", block):
            yield block
    else:
        with w.block(f"with T.Kernel({blocks}, is_npu=True) as (cid, vid)", block, Index("vid", 1)):
            yield Index("(cid * 2 + vid)", 2 * blocks - 1)
