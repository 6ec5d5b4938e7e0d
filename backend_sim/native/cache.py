"""Object code on disk. An entry is a SHA-256 of its name and code, then the code."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

_CHECKSUM_BYTES = 32


def source_key(*paths: str | os.PathLike[str]) -> str:
    """A cache key that changes whenever one of the files does."""
    digests = (hashlib.sha256(Path(path).read_bytes()).digest() for path in paths)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def root() -> Path:
    """The folder that holds every cache of the project."""
    if chosen := os.environ.get("TL_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tilelang-aicore")


def directory() -> Path:
    return root() / "native"


def read(entry: str, locate: Callable[[], Path] = directory) -> bytes | None:
    """The entry's code, or None if it is missing or damaged."""
    try:
        stored = (locate() / entry).read_bytes()
    except (OSError, RuntimeError):  # RuntimeError: the user has no home
        return None
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(entry, code) else None


def write(entry: str, code: bytes, locate: Callable[[], Path] = directory) -> None:
    """Store the entry whole or not at all. Failing only costs the next process a compilation."""
    with contextlib.suppress(OSError, RuntimeError):
        folder = locate()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = folder / f"{entry}.{os.getpid()}.{threading.get_ident()}.tmp"
        try:
            draft.write_bytes(_checksum(entry, code) + code)
            draft.replace(folder / entry)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(entry: str, code: bytes) -> bytes:
    return hashlib.sha256(entry.encode() + code).digest()
