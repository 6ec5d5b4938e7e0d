"""Compiles each kernel when it is first asked for, as a library of its own in the on-disk cache."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import isa_spec
from backend_sim.kernels import convolution, cross_lane, direct, lanewise, mmad, rearrange, sorting, transfers  # noqa: F401  (they fill KERNELS)
from backend_sim.kernels.code import Code
from backend_sim.kernels.frame import KERNELS, Frame
from backend_sim.kernels.simd import KernelWriter, has_kernel, kernel_name
from backend_sim.native import load_library, source_key
from isa_spec.machine import Arch
from isa_spec.record import Form, Opcode
from isa_spec.spelling import spell_mnemonic

_OPT_LEVEL = 1
"""The kernels are written in vectors already; a higher level only takes longer."""


@cache
def _sources_key() -> str:
    """Kernels are made from the records' footprints as well as from this package."""
    folders = Path(__file__).parent, Path(isa_spec.__file__).parent
    return source_key(*(path for folder in folders for path in sorted(folder.rglob("*.py"))))


def compile_function(name: str, write: Callable[[Code], None]) -> int:
    """The address of `i64 f(i64* args)`. `name` must tell apart everything that `write` could produce."""

    def make_ir() -> object:
        code = Code(name)
        write(code)
        return code.module

    return load_library(name, _sources_key(), make_ir, [name], opt_level=_OPT_LEVEL)[name]


def routine_kernel(call: Opcode) -> int | None:
    """For the record of a `simd` function."""
    if not has_kernel(call.routine):
        return None
    return compile_function(kernel_name(call.routine), lambda code: KernelWriter(code, call).write())


@cache
def instruction_kernel(opcode: Opcode, form: Form, arch: Arch) -> int | None:
    kernel = KERNELS.get(opcode.mnemonic)
    if kernel is None or not opcode.supports(arch, *form) or not kernel.covers(*form):
        return None
    name = f"{spell_mnemonic(opcode, form)}.{arch}".replace(".", "_")
    return compile_function(name, lambda code: Frame(code, opcode, form, arch).write(kernel.emit))
