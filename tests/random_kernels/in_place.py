"""Runs a random kernel with one array as both an input and an output."""

import itertools
import random

from backend_sim import RunOptions, Severity, Simulator
from compiler.interpreter import interpret
from compiler.ir.nodes import Buffer, Launch, Op, Parallel
from compiler.ir.traverse import buffers_in, element_accesses
from compiler.operations.copy import COPY
from tests.random_kernels.harness import SIZES, check_runs, copies, random_inputs, run_module, workspaces
from tilelang.engine.driver import Source
from tilelang.engine.settings import Request


def check_in_place(source, seed):
    """False if the kernel has no two tensors that can be one."""
    module, rng = run_module(source), random.Random(seed)
    kernel = module["main"].kernel
    pairs = [pair for pair in _alike(kernel) if all(_is_well_defined(stmt, *pair) for stmt in kernel.body)]
    if not pairs:
        return False
    read, written = rng.choice(pairs)
    inputs = random_inputs(kernel)
    inputs[written.name] = inputs[read.name]
    platform = rng.choice(["A2", "A5"])

    def compiled(opt_level):
        request = Request(platform=platform, opt_level=opt_level, pass_configs=module["PASS_CONFIGS"])
        source = Source.of(module["main"], request.resolve()).for_memories(inputs)
        return Simulator(source.compile(), source.options.platform)

    expected, levels = copies(inputs), (0, 1, 2)
    if any(isinstance(stmt, Launch) for stmt in kernel.body):
        # As on a card, its author must order the two. If they did, level 2 must keep that order.
        simulator, levels = compiled(1), (2,)
        findings = simulator.run(workspaces(simulator.listing) | expected, SIZES, RunOptions(timing=False)).findings
        if any(finding.severity == Severity.HAZARD for finding in findings):
            return False
    else:
        interpret(kernel, expected, SIZES)
    for opt_level in levels:
        try:
            check_runs(compiled(opt_level), inputs, expected)
        except Exception as error:
            error.add_note(f"on {platform} at opt_level {opt_level}, with {read.name} as {written.name}\n{source}")
            raise
    return True


def _alike(kernel):
    """Those that hold small integers are left out: a result in their place would make sums inexact."""
    tensors = [param for param in kernel.params if isinstance(param, Buffer)]
    for read, written in itertools.permutations(tensors, 2):
        is_input = not read.name.startswith(("out", "small"))
        if is_input and written.name.startswith("out") and (read.shape, read.dtype) == (written.shape, written.dtype):
            yield read, written


def _is_well_defined(stmt, read, written):
    """A whole-tensor statement has no order among its elements, so each may depend only on itself."""
    if isinstance(stmt, Launch) or not {read, written} <= set(buffers_in(stmt)):
        return True
    if isinstance(stmt, Parallel):
        return len({each.indices for each in element_accesses(stmt.body) if each.buffer in (read, written)}) == 1
    return isinstance(stmt, Op) and stmt.operation is COPY
