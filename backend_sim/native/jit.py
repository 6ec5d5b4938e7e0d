"""From LLVM IR text to addresses of machine code for this CPU. llvmlite is imported on first use."""

import contextlib
import ctypes
import functools
import hashlib
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterable
from typing import Any

from backend_sim.native import cache
from backend_sim.native.errors import NativeError

# LLVM lowers some operations to calls into these, such as `exp` or a double-to-half conversion.
_RUNTIME_LIBRARIES = ("libm.so.6", "libgcc_s.so.1")

_lock = threading.RLock()
_libraries: dict[str, Any] = {}  # never dropped: that would unmap code whose address a caller holds
_link_numbers = itertools.count()  # a library's name stays taken even if linking fails


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # so that no child inherits LLVM halfway through a compilation
    os.register_at_fork(
        before=lambda: _lock.acquire(), after_in_parent=lambda: _lock.release(), after_in_child=_renew_lock
    )


def native_enabled() -> bool:
    """False under TL_NATIVE=0."""
    return os.environ.get("TL_NATIVE") != "0"


def host_features() -> frozenset[str]:
    """The CPU features that generated code may use, by LLVM's names: "avx2", "f16c", "neon"..."""
    with _lock:
        return frozenset(flag[1:] for flag in _host()[2].split(",") if flag.startswith("+"))


def load_library(
    name: str, key: str, make_ir: Callable[[], object], symbols: Iterable[str], *, opt_level: int = 2
) -> dict[str, int]:
    """The addresses of `symbols` in the module `str(make_ir())`, valid until the process ends.

    `key` must change whenever the IR would, since a cached library is loaded without calling `make_ir`.
    The CPU, the llvmlite version and `opt_level` are added to it here. `name` labels the cache file.
    """
    symbols = sorted(set(symbols))
    with _lock:
        identity = repr((key, symbols, opt_level, _host(), _toolchain()))
        label = re.sub(r"[^\w.]", "_", name)[:64]
        entry = f"{label}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}.bin"
        if entry not in _libraries:
            cached = cache.read(entry)
            code = cached or _compile(name, str(make_ir()), opt_level)
            _libraries[entry] = _link(name, code, symbols)
            if not cached:
                cache.write(entry, code)
        return {symbol: _libraries[entry][symbol] for symbol in symbols}


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def _toolchain() -> tuple[object, ...]:
    import llvmlite

    return llvmlite.__version__, _llvm().llvm_version_info, cache.source_key(__file__)


@functools.cache
def _host() -> tuple[str, str, str]:
    llvm = _llvm()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask every system
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def _target_machine(opt_level: int) -> Any:
    triple, cpu, features = _host()
    target = _llvm().Target.from_triple(triple)
    return target.create_target_machine(cpu=cpu, features=features, opt=opt_level, jit=True)


def _compile(name: str, ir: str, opt_level: int) -> bytes:
    llvm = _llvm()
    machine = _target_machine(opt_level)
    try:
        module = llvm.parse_assembly(ir, llvm.create_context())
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise NativeError(f"the LLVM IR of {name} is invalid: {error}") from None
    with module:
        tuning = llvm.create_pipeline_tuning_options(speed_level=opt_level)
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return machine.emit_object(module)


@functools.cache
def _linker() -> Any:
    for library in _RUNTIME_LIBRARIES:
        with contextlib.suppress(OSError):  # other systems keep these symbols in the C library
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    return _llvm().create_lljit_compiler(_target_machine(2))


def _link(name: str, code: bytes, symbols: list[str]) -> Any:
    builder = _llvm().JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    try:
        return builder.link(_linker(), f"library{next(_link_numbers)}")
    except RuntimeError as error:
        raise NativeError(f"cannot link {name} (TL_NATIVE=0 runs without native code): {error}") from None
