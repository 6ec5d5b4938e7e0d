"""Names from TileLang's dialects that this one refuses, and the error for names that nobody has."""

from collections.abc import Iterable

from tilelang.language.errors import CompileAttributeError, did_you_mean

_MULTI_DEVICE = "shmem_put_nbi shmem_get_nbi shmem_ub_get_nbi shmem_ub_put_nbi".split()
_THREAD_LEVEL = """
    alloc_local get_thread_binding get_thread_bindings get_thread_extent get_block_binding get_block_extent
    get_lane_idx get_warp_idx sync_threads sync_warp sync_grid syncthreads_count syncthreads_and syncthreads_or
    atomic_max atomic_min atomic_addx2 atomic_addx4 atomic_or atomic_load atomic_store
    shfl_xor shfl_down shfl_up shfl_sync any_sync all_sync ballot_sync ballot
    warp_reduce_sum warp_reduce_max warp_reduce_min warp_reduce_bitand warp_reduce_bitor SimtVF SimdVF
""".split()


def missing(prefix: str, name: str, known: Iterable[str]) -> CompileAttributeError:
    """The error for `prefix.name`."""
    if name in _MULTI_DEVICE:
        return CompileAttributeError(f"{prefix}.{name} moves data between devices, and only one device is simulated")
    if name in _THREAD_LEVEL:
        return CompileAttributeError(
            f"{prefix}.{name} is thread-level code, which is not supported",
            hint="write it with tile statements: T.copy, T.gemm, T.Parallel and the reductions",
        )
    return CompileAttributeError(f"{prefix}.{name} does not exist", hint=did_you_mean(name, known))
