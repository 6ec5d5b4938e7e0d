import dataclasses
import re
import textwrap

import numpy as np
import pytest

from backend_sim import KernelFault, RunOptions, Simulator
from isa_spec.assembler import parse_listing
from isa_spec.footprint import Use
from isa_spec.listing import Address, Instruction, Role, Tensor
from isa_spec.platform import load_platform
from isa_spec.record import INITIAL_STATE, Kind
from isa_spec.spelling import kind_in
from isa_spec.unit_flag import OFF, UNIT_FLAG

TENSORS = """
    .tensor X input f32[1024]
    .tensor Y input f32[1024]
"""
BUFFERS = {
    "vector": """
        .buffer a ub 0 256 f32[64]
        .buffer b ub 256 256 f32[64]
        .buffer c ub 512 256 f32[64]
        .buffer wide ub 1024 2048 f32[8, 64]
    """,
    "cube": """
        .buffer staged l1 0 16384 f16[64, 128] zn
        .buffer left l0a 0 8192 f16[64, 64] zz
        .buffer right l0b 0 8192 f16[64, 64] nz
        .buffer total l0c 0 16384 f32[64, 64] zn
    """,
}


class Kernel:
    """A listing from its instructions. `sync.p.q` is a set and its wait, and a comment names its line."""

    def __init__(self, vector=None, cube=None, *, tensors=TENSORS, blocks=1, vector_cores=1, launches=1):
        bodies = {core: body for core, body in (("cube", cube), ("vector", vector)) if body is not None}
        functions = "".join(f", {core}={core}_f" for core in bodies)
        text = f".aic 1\n.kernel k\n.platform A3\n{textwrap.dedent(tensors)}\n"
        text += f".launch blocks={blocks}{functions}, vector_cores={vector_cores}\n" * launches
        for core, body in bodies.items():
            text += f".func {core}_f {core}\n{BUFFERS[core]}\n{body}\n"
        self.text = re.sub(r"sync\.(\w+\.\w+)", r"set_flag.\1 7\nwait_flag.\1 7", text)
        self.listing = parse_listing(self.text, "k.aic")
        self.simulator = Simulator(self.listing, load_platform("A3"))

    def line(self, name):
        return next(n for n, line in enumerate(self.text.splitlines(), 1) if line.endswith(f"# {name}"))

    def lines(self, finding):
        """The names of the lines that a finding blames."""
        texts = self.text.splitlines()
        return [texts[location.line - 1].partition("# ")[2] for location in finding.locations]

    def run(self, scalars=None, **arguments):
        """Keywords are tensors or options. Inputs that are not given count up from 1."""
        self.tensors = {}
        for param in (param for param in self.listing.params if isinstance(param, Tensor)):
            if param.name in arguments:
                self.tensors[param.name] = arguments.pop(param.name)
                continue
            values = np.arange(1, np.prod(param.shape) + 1) * (param.role is Role.INPUT)
            self.tensors[param.name] = values.astype(param.dtype.numpy).reshape(param.shape)
        self.result = self.simulator.run(self.tensors, scalars or {}, RunOptions(**arguments))
        return self

    def __getitem__(self, name):
        return self.tensors[name]

    @property
    def kinds(self):
        return [finding.kind for finding in self.result.findings]

    @property
    def hazards(self):
        """The kind of each, and the names of its lines."""
        found = (finding for finding in self.result.findings if finding.severity == "hazard")
        return sorted((finding.kind, *sorted(self.lines(finding))) for finding in found)

    def message(self, kind):
        return next(finding.message for finding in self.result.findings if finding.kind == kind)

    def fault(self, scalars=None, **arguments):
        with pytest.raises(KernelFault) as raised:
            self.run(scalars, **arguments)
        assert raised.value.findings[0].severity == "fatal"
        return raised.value.findings[0]


@pytest.fixture(params=["0", "1"], ids=["interpreted", "native"])
def kernel(request, monkeypatch):
    monkeypatch.setenv("TL_NATIVE", request.param)
    return Kernel


@pytest.fixture
def native_kernel(monkeypatch):
    monkeypatch.setenv("TL_NATIVE", "1")
    return Kernel


@dataclasses.dataclass
class Drawn:
    """A random execution of a record: small fields, a random mask, and addresses near each other."""

    opcode: object
    form: tuple
    arch: object
    values: list
    state: dict

    @classmethod
    def of(cls, rng, opcode, form, arch):
        values = []
        for operand in opcode.operands:
            if operand.kind is Kind.ADDRESS:
                values.append(int(rng.integers(8)) * (operand.alignment or 8) * int(rng.choice([1, 1, 4])))
            elif operand is UNIT_FLAG:
                values.append(OFF)  # alone, an instruction would wait for ever
            elif operand.limits:
                low, high = operand.limits
                values.append(int(rng.integers(low, min(high, low + int(rng.choice([2, 5, 40]))) + 1)))
            else:
                values.append(0x3F800000 if kind_in(operand, opcode, form) is Kind.FLOAT else 3)
        state = dict(INITIAL_STATE)
        if (choice := rng.integers(3)) == 0:
            state["mask_count"] = int(rng.integers(400))
        else:
            bits = (1 << int(rng.integers(129))) - 1
            bits &= int.from_bytes(rng.bytes(16), "little") if choice == 1 else bits
            low, high = np.array([bits % 2**64, bits >> 64], np.uint64).view(np.int64).tolist()
            state |= {"mask_top": bits.bit_length(), "mask_low": low, "mask_high": high}
        return cls(opcode, form, arch, values, state)

    @property
    def o(self):
        return self.opcode.bind(self.arch, self.form, self.values, self.state)

    def memory_of(self, footprint):
        return next(operand.memories[0] for operand in self.opcode.operands if operand.name == footprint.operand)

    def end(self):
        o = self.o
        return max(getattr(o, each.operand) + each.offset + each.span for each in self.opcode.footprints(o))

    def bytes_used(self, use):
        """(memory, byte) pairs, found by writing through each footprint's NumPy view."""
        o, used = self.o, set()
        for footprint in self.opcode.footprints(o):
            if use & footprint.use:
                memory = np.zeros(self.end() + 64, np.uint8)
                view = footprint.view(memory, getattr(o, footprint.operand))
                if isinstance(view, np.ndarray):
                    view[...] = 1
                else:
                    view.write(np.ones(footprint.dtype.size, np.uint8).view(footprint.dtype.numpy)[0])
                used |= {(self.memory_of(footprint), byte) for byte in np.flatnonzero(memory).tolist()}
        return used

    def conflicts_with(self, other):
        mine, theirs = self.bytes_used(Use.WRITE), other.bytes_used(Use.WRITE)
        return bool(mine & other.bytes_used(Use.UPDATE) or theirs & self.bytes_used(Use.UPDATE))

    def instruction(self):
        operands = []
        for operand, value in zip(self.opcode.operands, self.values, strict=True):
            if operand.kind is Kind.ADDRESS:
                value = Address({"gm": "X"}.get(operand.memories[0], operand.memories[0].value), None, value)
            operands.append(1.0 if kind_in(operand, self.opcode, self.form) is Kind.FLOAT else value)
        return Instruction(self.opcode, self.form, tuple(operands))

    def mask(self):
        if self.state["mask_count"] >= 0:
            return f"set_mask_count count={self.state['mask_count']}"
        return f"set_mask_bits {self.state['mask_low']}, {self.state['mask_high']}"


@pytest.fixture
def draw():
    return Drawn.of
