"""Names from TileLang's dialects that this one refuses, and the error for names that nobody has."""

from collections.abc import Iterable

from tilelang.language.errors import CompileAttributeError, did_you_mean

_MULTI_DEVICE = "shmem_put_nbi shmem_get_nbi shmem_ub_get_nbi shmem_ub_put_nbi".split()


def missing(prefix: str, name: str, known: Iterable[str]) -> CompileAttributeError:
    """The error for `prefix.name`."""
    if name in _MULTI_DEVICE:
        return CompileAttributeError(f"{prefix}.{name} moves data between devices, and only one device is simulated")
    return CompileAttributeError(f"{prefix}.{name} does not exist", hint=did_you_mean(name, known))
