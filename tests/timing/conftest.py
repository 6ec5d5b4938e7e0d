"""Times listings from a plain tracer, so that these tests depend on the trace format and not on the executor."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from backend_sim.timing import TimingModel
from backend_sim.trace import FunctionTrace, LaunchTrace
from isa_spec.assembler import parse_listing
from isa_spec.listing import Address, Instruction, Label, Named, Register
from isa_spec.numerics import float_bits
from isa_spec.platform import load_platform
from isa_spec.record import INITIAL_STATE, Effect

ROUND_NUMBERS = Path(__file__).with_name("round_numbers.toml")
TENSOR_BYTES = 1 << 24
TENSORS = {name: ((1 + index) << 32, TENSOR_BYTES) for index, name in enumerate("XYZ")}


def events_of(model, function, named):
    """Each event of one core as (index, scalar cycles, columns). Only the scalar program runs."""
    code, labels = [], {}
    for line in function.body:
        if isinstance(line, Label):
            labels[line.name] = len(code)
        else:
            code.append(line)
    registers, state = {}, dict(INITIAL_STATE)

    def value(operand):
        match operand:
            case Register():
                return registers.get(operand, 0)
            case Named():
                return named[operand.name]
            case Address():
                return (value(operand.register) or 0) + operand.offset
        return float_bits(operand) if isinstance(operand, float) else operand

    index = cycles = 0
    while index < len(code):
        line, opcode = code[index], code[index].opcode
        o = opcode.bind(model.platform.arch, line.form, map(value, line.operands), state)
        cycles += model.scalar_cycles(function, line)
        if (columns := model.columns(function, line, o)) is not None:
            yield index, cycles, columns
            cycles = 0
        index += 1
        if opcode.effect is Effect.COMPUTE:
            registers[line.operands[0]] = opcode.meaning(o)
        elif opcode.effect is Effect.STATE:
            state |= opcode.meaning(o)
        elif opcode.effect is Effect.JUMP and opcode.meaning(o):
            index = labels[o.target.name]
    yield -1, cycles, []


def trace_function(model, function, blocks, cores):
    names = ({"block_idx": b, "block_num": blocks, "sub_block": sub} for b in range(blocks) for sub in range(cores))
    runs = [list(events_of(model, function, named)) for named in names]
    count = sum(isinstance(line, Instruction) for line in function.body)
    constants, varying, first = np.zeros((count, 24), np.int64), [0] * count, {}
    for index, _, columns in (event for run in runs for event in run[:-1]):
        for column, (now, before) in enumerate(zip(columns, first.setdefault(index, columns), strict=True)):
            varying[index] |= (now != before) << column
    for index, columns in first.items():
        constants[index, : len(columns)] = columns

    def words(index, cycles, columns):
        return [index, cycles, *(value for column, value in enumerate(columns) if varying[index] >> column & 1)]

    streams = [np.array([word for event in run for word in words(*event)], np.int64) for run in runs]
    return FunctionTrace(function, constants, np.array(varying, np.int64), streams)


def trace_listing(model, listing):
    functions = {function.name: function for function in listing.functions}
    return [
        LaunchTrace(
            launch.blocks,
            launch.vector_cores,
            launch.cube and trace_function(model, functions[launch.cube], launch.blocks, 1),
            launch.vector and trace_function(model, functions[launch.vector], launch.blocks, launch.vector_cores),
        )
        for launch in listing.launches
    ]


def listing_of(vector=None, cube=None, blocks=1, vector_cores=1, launches=1):
    """Instructions are separated by `|` or by lines. X and Y are inputs, and Z is the output."""
    bodies = {core: body for core, body in (("cube", cube), ("vector", vector)) if body is not None}
    launch = [f"blocks={blocks}", *(f"{core}={core}_code" for core in bodies)]
    launch += [f"vector_cores={vector_cores}"] if vector is not None else []
    lines = [".aic 1", ".kernel timed", ".platform A2"]
    lines += [f".tensor {name} {'output' if name == 'Z' else 'input'} u8[{TENSOR_BYTES}]" for name in TENSORS]
    lines += [".returns Z", *[f".launch {', '.join(launch)}"] * launches]
    for core, body in bodies.items():
        lines += [f".func {core}_code {core}", *body.split("|")]
    return parse_listing("\n".join(lines), "timed.aic")


@pytest.fixture
def make_listing():
    return listing_of


@pytest.fixture
def make_trace():
    return trace_listing


@pytest.fixture
def timed(tmp_path):
    """Times a listing on the round-numbered chip with `changes` to its file, interpreted or compiled alike."""

    def time(vector=None, *, platform=ROUND_NUMBERS, changes=None, tensors=None, warm=False, **launch):
        if changes:
            (tmp_path / "chip.toml").write_text(f"format = 1\nextends = '{platform}'\n{changes}")
            platform = tmp_path / "chip.toml"
        listing = listing_of(vector, **launch)
        model = TimingModel(listing, load_platform(platform))
        arguments = trace_listing(model, listing), TENSORS | (tensors or {}), warm
        timing = model.time(*arguments)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TL_NATIVE", "0")
            assert dataclasses.asdict(model.time(*arguments)) == dataclasses.asdict(timing)
        return timing

    return time
