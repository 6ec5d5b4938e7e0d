"""The compile cache: listings, in memory and on disk, keyed on everything that affects them.

Entries on disk are checksummed and appear whole or not at all, so processes share the folder without locks.
"""

import contextlib
import functools
import hashlib
import io
import os
import pickle
import re
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any

import backend_sim
import compiler
import isa_spec
from backend_sim.native import cache as store
from compiler.ir.nodes import Kernel
from compiler.ir.text import format_kernel
from compiler.options import Options
from isa_spec.instructions import OPCODES
from isa_spec.listing import Listing
from isa_spec.record import Opcode

__all__ = ["clear_cache", "disable_cache", "enable_cache", "get_cache_dir", "is_cache_enabled", "set_cache_dir"]

_ENTRY = re.compile(r"[0-9a-f]{64}\.listing")
_MOST_IN_MEMORY = 512

_in_memory: dict[str, Listing] = {}
_enabled = True
_chosen_root: Path | None = None


def enable_cache() -> None:
    global _enabled
    _enabled = True


def disable_cache() -> None:
    """Compile every kernel afresh, and store none."""
    global _enabled
    _enabled = False


def is_cache_enabled() -> bool:
    return _enabled


def set_cache_dir(cache_dir: str | os.PathLike[str]) -> None:
    """Keep compiled kernels under `cache_dir` from now on."""
    global _chosen_root
    _chosen_root = Path(cache_dir).expanduser().absolute()


def get_cache_dir() -> str:
    return str(_chosen_root or store.root())


def clear_cache() -> None:
    """Forget every compiled kernel. Native code, and files that are not this cache's, stay."""
    _in_memory.clear()
    with contextlib.suppress(OSError, RuntimeError):  # RuntimeError: the user has no home
        for path in _folder().iterdir():
            if _ENTRY.fullmatch(path.name):
                path.unlink(missing_ok=True)


def fetch(kernel: Kernel, options: Options, compile_afresh: Callable[[], Listing]) -> Listing:
    """The listing of `kernel`: a stored one if there is one, else a new one, which is stored."""
    if not _enabled:
        return compile_afresh()
    entry = _entry_name(kernel, options)
    listing = _in_memory.get(entry) or _read(entry)
    if listing is None:
        listing = compile_afresh()
        _write(entry, listing)
    if len(_in_memory) >= _MOST_IN_MEMORY:
        _in_memory.clear()
    _in_memory[entry] = listing
    return listing


def _folder() -> Path:
    return Path(get_cache_dir(), "kernels")


def _entry_name(kernel: Kernel, options: Options) -> str:
    identity = repr((_compiler_digest(), options.identity(), format_kernel(kernel)))
    return f"{hashlib.sha256(identity.encode()).hexdigest()}.listing"


@functools.cache
def _compiler_digest() -> str:
    """Of the compiler's own source and of the simulator that ranks its choices, so that an edit outdates entries."""
    folders = [
        *(Path(each.__path__[0]) for each in (compiler, isa_spec, backend_sim)),
        Path(__file__).parent / "engine",
    ]
    return store.source_key(__file__, *(path for folder in folders for path in sorted(folder.rglob("*.py"))))


# Entries are pickles, not text, so that a cached kernel does not pay for importing and running the assembler.
class _ListingPickler(pickle.Pickler):
    def persistent_id(self, value: object) -> str | None:
        return value.mnemonic if isinstance(value, Opcode) else None


class _ListingUnpickler(pickle.Unpickler):
    """Builds the parts of a listing and nothing else."""

    def persistent_load(self, mnemonic: Any) -> Opcode:
        return OPCODES[mnemonic]

    def find_class(self, module: str, name: str) -> type:
        found = super().find_class(module, name) if module.startswith("isa_spec.") and name.isidentifier() else None
        if not (isinstance(found, type) and (issubclass(found, Enum) or found.__module__ == Listing.__module__)):
            raise pickle.UnpicklingError(f"{module}.{name} is no part of a listing")
        return found


def _read(entry: str) -> Listing | None:
    stored = store.read(entry, _folder)
    try:
        return None if stored is None else _ListingUnpickler(io.BytesIO(stored)).load()
    except pickle.UnpicklingError:
        return None


def _write(entry: str, listing: Listing) -> None:
    stream = io.BytesIO()
    _ListingPickler(stream).dump(listing)
    store.write(entry, stream.getvalue(), _folder)
