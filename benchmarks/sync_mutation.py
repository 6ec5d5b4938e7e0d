"""Removes the synchronisation of each sample's listing piece by piece, to test both the checker and the compiler.

    [TL_PLATFORM=A5] python -m benchmarks.sync_mutation [SAMPLE ...]

It fails if a removal changes the output unreported, or if under 90% of the compiler's flags prove necessary.
docs/verification.md has the method and the counts.
"""

import argparse
import importlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import networkx as nx
import numpy as np

from backend_sim import KernelFault, RunOptions, Severity, Simulator, Stop
from isa_spec.listing import Instruction, Listing, Location, Register, Role, Tensor, evaluate
from isa_spec.machine import Core
from isa_spec.record import Effect
from tilelang import JITKernel

SIZES: dict[str, dict[str, int]] = {
    "add": {"M": 64, "N": 64},
    "bandwidth": {"cores": 1, "rows": 2, "burst": 64},
    "dense_relu": {"M": 2560, "N": 1024, "K": 32},
    "flash_attention": {"heads": 1, "seq": 80, "dim": 32, "block_M": 80, "block_N": 16},
    "layer_norm": {"M": 60, "N": 160, "block_M": 64},
    "mainline_flash_attention": {"heads": 1, "seq": 150, "dim": 32, "block_M": 96, "block_N": 32},
    "mainline_matmul": {"M": 30, "N": 30, "K": 150, "block_M": 32, "block_N": 32, "block_K": 32},
    "matmul": {"M": 30, "N": 30, "K": 150, "block_M": 32, "block_N": 32, "block_K": 32},
    "silu": {"M": 1200, "N": 2048},
    "softmax": {"M": 60, "N": 160},
}
"""Small, but with more trips of each loop than its buffers have versions: a flag guards nothing until then."""
HAND_SYNCHRONISED = {"add", "bandwidth"}
SCHEDULES = (None, 1, 2, 3)
LEAST_NECESSARY = 0.9

_SETS, _WAITS = (Effect.SET_FLAG, Effect.SET_CROSS), (Effect.WAIT_FLAG, Effect.WAIT_CROSS)


@dataclass(frozen=True)
class Outcome:
    reported: bool
    """The checker made a hazard or a fatal finding in the default schedule, which is a user's first run."""
    changed: bool
    """Some schedule ran to its end and gave other bits."""


class Mutants:
    """A listing whose sync instructions each have a location of their own, by which they are named."""

    def __init__(self, kernel: JITKernel) -> None:
        self.platform = kernel.platform
        self.sync: dict[Location, Instruction] = {}
        functions = []
        for function in kernel.listing.functions:
            body = list(function.body)
            for position, line in enumerate(body):
                if isinstance(line, Instruction) and line.opcode.effect in (*_SETS, *_WAITS, Effect.BARRIER):
                    site = Location(function.name, position)
                    body[position] = self.sync[site] = replace(line, location=site)
            functions.append(replace(function, body=tuple(body)))
        self.listing = replace(kernel.listing, functions=tuple(functions))
        rng = np.random.default_rng(0)
        self.inputs = {p.name: _tensor(p, rng) for p in self.listing.params if isinstance(p, Tensor)}
        reported, self.expected = self._run(Simulator(self.listing, self.platform), RunOptions(strict_flags=True))
        if reported:
            raise ValueError(f"{self.listing.name} is at fault before anything is removed")

    def flags(self) -> list[set[Location]]:
        """Each set with the waits that consume it in a run, and with every other set that those consume."""
        sequences: dict[tuple, tuple[list[Location], list[Location]]] = defaultdict(lambda: ([], []))

        def record(stop: Stop) -> None:
            assert stop.location is not None
            line = self.sync[stop.location]
            number, waits = line.operands[0], line.opcode.effect in _WAITS
            number = stop.register(number.index) if isinstance(number, Register) else number
            if line.opcode.effect in (Effect.SET_FLAG, Effect.WAIT_FLAG):
                sequences[stop.block, stop.core, stop.sub_block, line.form, number][waits].append(stop.location)
            elif stop.sub_block == 0:
                towards_cube = (stop.core is Core.CUBE) == waits
                sequences[stop.block, towards_cube, number][waits].append(stop.location)

        sites = tuple(site for site, line in self.sync.items() if line.opcode.effect is not Effect.BARRIER)
        self._run(Simulator(self.listing, self.platform), RunOptions(breakpoints=sites, on_break=record))
        pairs = (pair for sets, waits in sequences.values() for pair in zip(sets, waits, strict=True))
        return list(nx.connected_components(nx.Graph(list(pairs))))

    def without(self, sites: Collection[Location]) -> Outcome:
        simulator = Simulator(_without(self.listing, sites), self.platform)
        reported, first = self._run(simulator, RunOptions(strict_flags=True))
        if first is None:
            return Outcome(reported, changed=False)
        others = (self._run(simulator, RunOptions(checks=False, schedule=seed))[1] for seed in SCHEDULES[1:])
        return Outcome(reported, first != self.expected or any(bits not in (None, self.expected) for bits in others))

    def _run(self, simulator: Simulator, options: RunOptions) -> tuple[bool, bytes | None]:
        """Whether the run was found at fault, and its outputs if it ended."""
        tensors = {name: tensor.copy() for name, tensor in self.inputs.items()}
        try:
            findings = simulator.run(tensors, {}, replace(options, timing=False, threads=1)).findings
        except KernelFault:
            return True, None
        hazard = any(finding.severity == Severity.HAZARD for finding in findings)
        return hazard, b"".join(tensors[name].tobytes() for name in self.listing.returns)


def _tensor(param: Tensor, rng: np.random.Generator) -> np.ndarray:
    shape = [evaluate(extent, {}) for extent in param.shape]
    values = rng.standard_normal(shape) if param.dtype.is_float else rng.integers(0, 128, shape)
    return (values if param.role is Role.INPUT else np.zeros(shape)).astype(param.dtype.numpy)


def _without(listing: Listing, sites: Collection[Location]) -> Listing:
    def kept(line: object) -> bool:
        return not isinstance(line, Instruction) or line.location not in sites

    return replace(listing, functions=tuple(replace(f, body=tuple(filter(kept, f.body))) for f in listing.functions))


def compile_sample(name: str) -> JITKernel:
    factory = getattr(importlib.import_module(f"samples.{name}"), name.removeprefix("mainline_"))
    return factory(**SIZES[name])


def measure(kernel: JITKernel) -> Counter[str]:
    mutants = Mutants(kernel)
    alone = {site: mutants.without([site]) for site in mutants.sync}
    flags = [mutants.without(flag) for flag in mutants.flags()]
    barriers = [outcome for site, outcome in alone.items() if mutants.sync[site].opcode.effect is Effect.BARRIER]
    everything = [*alone.values(), *flags]
    return Counter(
        {
            "mutants": len(everything),
            "changed": sum(outcome.changed for outcome in everything),
            "missed": sum(outcome.changed and not outcome.reported for outcome in everything),
            "flags": len(flags),
            "flags needed": sum(outcome.reported for outcome in flags),
            "barriers": len(barriers),
            "barriers needed": sum(outcome.reported for outcome in barriers),
        }
    )


def _row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("samples", nargs="*", metavar="SAMPLE", help=f"any of {', '.join(SIZES)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.samples) - set(SIZES):
        parser.error(f"no sample is named {', '.join(sorted(unknown))}")
    total: Counter[str] = Counter()
    compilers: Counter[str] = Counter()
    for name in arguments.samples or SIZES:
        counts = measure(compile_sample(name))
        if not total:
            print(_row(["sample", *counts]), _row(["---"] * (len(counts) + 1)), sep="\n")
        print(_row([name, *counts.values()]), flush=True)
        total.update(counts)
        compilers.update(() if name in HAND_SYNCHRONISED else counts)
    print(_row(["all", *total.values()]))
    print(f"{compilers['flags needed']} of the compiler's {compilers['flags']} flags are necessary")
    return int(total["missed"] > 0 or compilers["flags needed"] < LEAST_NECESSARY * compilers["flags"])


if __name__ == "__main__":
    raise SystemExit(main())
