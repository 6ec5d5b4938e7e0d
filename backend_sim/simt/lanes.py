"""A warp's arithmetic: a native kernel for each form, and the record's meaning where there is none."""

from functools import cache
from pathlib import Path

import numpy as np

from backend_sim import kernels
from backend_sim.native import load_library, native_enabled, source_key
from isa_spec.dtypes import DType
from isa_spec.record import Form, Kind, Opcode, Operand, Operands
from isa_spec.simt import result_type
from isa_spec.spelling import spell_mnemonic

RESULT, MASK = 0, 4
"""A kernel's arguments are the addresses of the result's row and of three operands' rows, and then the mask."""
_FLOAT8 = (DType.E4M3, DType.E5M2)


def sources_of(opcode: Opcode) -> list[Operand]:
    return [operand for operand in opcode.operands if operand.kind is not Kind.RESULT and not operand.named]


def type_of(operand: Operand, opcode: Opcode, form: Form) -> DType:
    return form[opcode.suffixes.index("dtype")] if operand.kind is Kind.VALUE else DType.I64


def from_row(row: np.ndarray, dtype: DType) -> np.ndarray:
    return (row.astype(np.uint32).view(np.float32) if dtype.is_float else row).astype(dtype.numpy)


def to_row(values: np.ndarray, dtype: DType) -> np.ndarray:
    return (values.astype(np.float32).view(np.uint32) if dtype.is_float else values).astype(np.int64)


def compute(opcode: Opcode, form: Form, rows: list[np.ndarray]) -> np.ndarray:
    """The result's row, by the record's meaning."""
    sources = zip(sources_of(opcode), rows, strict=False)
    with np.errstate(all="ignore"):
        values = {each.name: from_row(row, type_of(each, opcode, form)) for each, row in sources}
        o = Operands(**dict(zip(opcode.suffixes, form, strict=True)), **values)
        return to_row(opcode.meaning(o), result_type(opcode, form))


@cache
def _sources_key() -> str:
    folder = Path(kernels.__file__).parent
    return source_key(__file__, Path(__file__).with_name("lane_kernels.py"), folder / "code.py", folder / "elements.py")


def lane_kernel(opcode: Opcode, form: Form) -> int:
    """The address of `i64 f(i64* arguments)`, or 0."""
    makes_float8 = opcode.mnemonic != "tunpack" and any(suffix in _FLOAT8 for suffix in form)
    return _compiled(opcode, form) if native_enabled() and not makes_float8 else 0


@cache
def _compiled(opcode: Opcode, form: Form) -> int:
    def make_ir() -> object:
        from backend_sim.simt.lane_kernels import module  # imports llvmlite

        return module(name, opcode, form)

    name = spell_mnemonic(opcode, form).replace(".", "_")
    return load_library(name, _sources_key(), make_ir, [name], opt_level=1)[name]
