"""Ordering between pipes and between cores. Pipes are lower-case names."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING

from compiler.ir.nodes import Op
from compiler.operations.record import operation

if TYPE_CHECKING:
    from compiler.interpreter.core import CoreState

ACROSS_BLOCKS, VECTOR_PAIR, WITHIN_BLOCK = 0, 1, 2
"""The modes of a cross-core signal: among all cores of a kind, a block's vector cores, and its two kinds of core."""


@operation("set_flag")
def SET_FLAG(core: CoreState, op: Op) -> None:
    """Raise the author's event `id` from pipe `src` to pipe `dst`. Ids may pass the chip's 7."""


@operation("wait_flag")
def WAIT_FLAG(core: CoreState, op: Op) -> None:
    """Wait for the author's event `id` from pipe `src` to pipe `dst`."""


@operation("barrier")
def BARRIER(core: CoreState, op: Op) -> None:
    """Finish earlier work on `pipe`, which may be "all", before later work starts."""


@operation("fence")
def FENCE(core: CoreState, op: Op) -> None:
    """Later work on pipe `dst` follows earlier work on pipe `src`. Sync insertion finds the flag."""


@operation("set_cross")
def SET_CROSS(core: CoreState, op: Op) -> None:
    """Signal the cross-core counter `id` in `mode`, once earlier work on `pipe` is done."""
    core.signal(core.scalar(op["id"]), core.scalar(op["mode"]) if "mode" in op.args else None)


@operation("wait_cross")
def WAIT_CROSS(core: CoreState, op: Op) -> None:
    """Wait for the cross-core counter `id`, of `mode` if that is 4. Only `pipe` need wait, if given."""
    core.await_signal(core.scalar(op["id"]))


@operation("sync_all")
def SYNC_ALL(core: CoreState, op: Op) -> None:
    """Every core of the launch meets here, with its earlier work done."""
    meeting = core.count(op.operation)
    core.wait_until(
        "all other cores",
        lambda: all(other.counts[op.operation] >= meeting or other.finished for other in core.launch_cores),
    )


class Step(StrEnum):
    """The writer does ACQUIRE, writes, and does PUBLISH. The reader does AWAIT, reads, and does RELEASE."""

    ACQUIRE = "acquire"
    PUBLISH = "publish"
    AWAIT = "await"
    RELEASE = "release"


@operation("handoff")
def HANDOFF(core: CoreState, op: Op) -> None:
    """One `step` of passing `buffer` (a name) through the numbered `channel` between a block's cores.

    The n-th AWAIT waits for the n-th PUBLISH, and the n-th ACQUIRE for RELEASE number n - `capacity`. The
    cube core waits for all the block's vector cores. The buffer is in GM, or on the 950 in the reader's own memory;
    then `renews` says that every hand-off writes the same elements.
    """
    channel, step = core.scalar(op["channel"]), Step(op["step"])
    needed = core.count((channel, step))
    if step is Step.ACQUIRE:
        needed -= core.scalar(op["capacity"])
    if awaited := {Step.AWAIT: Step.PUBLISH, Step.ACQUIRE: Step.RELEASE}.get(step):
        core.wait_until(
            f"{awaited} number {needed} on channel {channel}",
            lambda: all(partner.counts[channel, awaited] >= needed for partner in core.partners),
        )
