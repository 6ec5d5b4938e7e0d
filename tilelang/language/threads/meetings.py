"""Barriers, fences and what the lanes of a warp exchange."""

from collections.abc import Callable
from typing import Any

from compiler.errors import CompileError
from isa_spec.dtypes import DType
from isa_spec.simt import BARRIERS, WARP
from tilelang.language.builder import Instruction
from tilelang.language.errors import CompileTypeError
from tilelang.language.scalars import Scalar, as_expr, convert, index, static_int, truth
from tilelang.language.threads.scope import Effect, act, effect, threads_for

_ALL_LANES = (1 << WARP) - 1


def sync_threads(barrier_id: Any = None, arrive_count: Any = None) -> Instruction:
    """Wait for all the block's threads, or with both arguments for `arrive_count` of them."""
    count, number = threads_for("sync_threads").count, static_int(barrier_id or 0, "barrier_id")
    arrivals = count if arrive_count is None else static_int(arrive_count, "arrive_count")
    if not 0 <= number < BARRIERS:
        raise CompileError(f"barrier_id must be from 0 to {BARRIERS - 1}, not {number}")
    if arrivals == count:
        return act("sync_threads", "sync_threads")
    if not 0 < arrivals < count or arrivals % WARP:
        raise CompileError(f"arrive_count must be whole warps of the block's {count} threads, not {arrivals}")
    return act("sync_threads", "sync_some", number, arrivals)


def sync_warp(mask: Any = None) -> Instruction:
    return act("sync_warp", "sync_warp")


def sync_grid() -> Instruction:
    """Wait for all threads of the launch, which can have no more blocks than the chip has vector cores."""
    return act("sync_grid", "sync_grid")


def _count(name: str, predicate: Any) -> Scalar:
    return Scalar(effect(name, "sync_count", [truth(predicate)]))


def syncthreads_count(predicate: Any) -> Scalar:
    """A barrier that gives the number of threads for which `predicate` holds."""
    return Effect(_count("syncthreads_count", predicate).expr)


def syncthreads_and(predicate: Any) -> Scalar:
    everyone = _count("syncthreads_and", predicate) == threads_for("syncthreads_and").count
    return Effect(convert(everyone, DType.I32))


def syncthreads_or(predicate: Any) -> Scalar:
    return Effect(convert(_count("syncthreads_or", predicate) != 0, DType.I32))


def threadfence() -> Instruction:
    """Complete this thread's earlier accesses for the whole device. It waits for no other thread."""
    return act("threadfence", "fence_device")


def threadfence_block() -> Instruction:
    return act("threadfence_block", "fence_block")


def nanosleep(nanoseconds: Any) -> Instruction:
    """Leave this warp idle, as a lock's back-off does."""
    return act("nanosleep", "sleep", index(nanoseconds, "nanoseconds"))


def _shuffle(name: str, mode: str, value: Any, operand: Any, width: Any) -> Scalar:
    size, own = static_int(width, "width"), as_expr(value)
    if not 0 < size <= WARP or size & size - 1:
        raise CompileError(f"width must be a power of two up to {WARP}, not {size}")
    return Scalar(effect(name, f"shuffle_{mode}", [own, index(operand, "a lane"), size], own.type))


def shfl_sync(value: Any, srcLane: Any, width: int = WARP, mask: Any = _ALL_LANES) -> Scalar:
    """`value` as lane `srcLane` of this lane's group has it."""
    return _shuffle("shfl_sync", "idx", value, srcLane, width)


def _shuffle_by(mode: str) -> Callable[..., Scalar]:
    def shuffle(value: Any, delta: Any, width: int = WARP, mask: Any = _ALL_LANES) -> Scalar:
        return _shuffle(f"shfl_{mode}", mode, value, delta, width)

    return shuffle


shfl_xor, shfl_down, shfl_up = map(_shuffle_by, ("xor", "down", "up"))


def _ballot(name: str, predicate: Any, mask: Any) -> Scalar:
    lanes = Scalar(effect(name, "ballot", [truth(predicate)], DType.U32))
    return lanes if isinstance(mask, int) and mask == _ALL_LANES else lanes & Scalar(convert(mask, DType.U32))


def ballot_sync(predicate: Any, mask: Any = _ALL_LANES) -> Scalar:
    """A uint32 with a bit for each active lane in `mask` for which `predicate` holds."""
    return _ballot("ballot_sync", predicate, mask)


def ballot(predicate: Any) -> Scalar:
    return _ballot("ballot", predicate, _ALL_LANES)


def activemask() -> Scalar:
    return _ballot("activemask", True, _ALL_LANES)


def any_sync(predicate: Any, mask: Any = _ALL_LANES) -> Scalar:
    return (_ballot("any_sync", predicate, mask) != 0).astype("int32")


def all_sync(predicate: Any, mask: Any = _ALL_LANES) -> Scalar:
    return (_ballot("all_sync", ~Scalar(truth(predicate)), mask) == 0).astype("int32")


def _reduction(name: str, how: str) -> Callable[[Any], Scalar]:
    def reduce(value: Any) -> Scalar:
        own = as_expr(value)
        if own.type.is_float and how in ("and", "or"):
            raise CompileTypeError(f"T.warp_reduce_{name} needs an integer, not {own.type.long_name}")
        dtype = DType.I32 if own.type is DType.BOOL and how == "add" else own.type
        return Scalar(effect(f"warp_reduce_{name}", f"warp_{how}", [own], dtype))

    return reduce


warp_reduce_sum, warp_reduce_max, warp_reduce_min = map(_reduction, ("sum", "max", "min"), ("add", "max", "min"))
warp_reduce_bitand, warp_reduce_bitor = map(_reduction, ("bitand", "bitor"), ("and", "or"))
