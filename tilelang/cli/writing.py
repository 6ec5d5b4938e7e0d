"""Writes a command's files so that a failure leaves the old ones as they were."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from tilelang.errors import ArgumentError

_SOURCES = {".py": "a program", ".aic": "a listing", ".onnx": "a model", ".toml": "a platform", ".sqlite": "a store"}


def require_destinations(paths: Iterable[Path], used: Iterable[str | Path | None], kind: str = "") -> None:
    """A file must not take the place of another, of one that the command uses, or of a source of another `kind`."""
    taken = {Path(name).expanduser().resolve() for name in used if name}
    for path in paths:
        require_writable(path)
        if path.resolve() in taken:
            raise ArgumentError(f"cannot write {path}: the command uses that file already")
        if (suffix := path.suffix.lower()) in _SOURCES and suffix != kind:
            wanted = f"; give one that ends in {kind}" if kind else ""
            raise ArgumentError(f"cannot write {path}: that is the name of {_SOURCES[suffix]}{wanted}")
        taken.add(path.resolve())


def require_writable(path: Path) -> None:
    """Refuse a destination before the work that would fill it is done."""
    folder = path.resolve().parent
    if path.is_dir():
        raise ArgumentError(f"cannot write {path}: it is a folder")
    if not folder.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else folder, os.W_OK):
        raise ArgumentError(f"cannot write {path}: permission denied")


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """Write every file in full under another name, and only then put each in its place."""
    drafts: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            if path.exists() and not path.is_file():  # a pipe or a device, which must not be renamed over
                path.write_bytes(data)
                continue
            final = path.resolve()
            drafts[final] = final.with_name(f".{final.name}.{os.getpid()}.tmp")
            try:
                drafts[final].write_bytes(data)
            except OSError as error:
                raise ArgumentError(f"cannot write {path}: {error.strerror}") from None
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(final, drafts[final])
        for final, draft in drafts.items():
            draft.replace(final)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
