import ctypes
from dataclasses import dataclass

import numpy as np
import pytest

from backend_sim.kernels import native_kernel
from isa_spec.machine import Arch
from isa_spec.record import INITIAL_STATE, Form, Kind, Opcode


@pytest.fixture(autouse=True)
def native_code_on(monkeypatch):
    monkeypatch.setenv("TL_NATIVE", "1")


@dataclass
class Execution:
    """One instruction with its operands, to be run either way on memories given by operand name."""

    opcode: Opcode
    form: Form
    arch: Arch
    fields: dict

    def __post_init__(self):
        defaults = {each.name: 0 if each.kind is Kind.ADDRESS else each.default for each in self.opcode.operands}
        self.fields = defaults | dict(INITIAL_STATE) | self.fields

    @property
    def operands(self):
        values = [self.fields[operand.name] for operand in self.opcode.operands]
        return self.opcode.bind(self.arch, self.form, values, {name: self.fields[name] for name in INITIAL_STATE})

    @property
    def footprints(self):
        return self.opcode.footprints(self.operands)

    def run_meaning(self, memories):
        if any(footprint.span for footprint in self.footprints):
            views = [each.view(memories[each.operand], self.fields[each.operand]) for each in self.footprints]
            with np.errstate(all="ignore"):
                self.opcode.meaning(self.operands, *views)

    def run_native(self, memories, address=None):
        """Whether the kernel did the work."""
        args = [value + (memories[name].ctypes.data if name in memories else 0) for name, value in self.fields.items()]
        address = address or native_kernel(self.opcode, self.form, self.arch)
        function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address)
        status = function((ctypes.c_int64 * len(args))(*args))
        assert status in (0, 1)
        return status == 0


@pytest.fixture
def execution():
    return Execution
