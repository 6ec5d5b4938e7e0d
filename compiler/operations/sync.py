"""Ordering between pipes and between cores. Pipes are lower-case names."""

from enum import StrEnum
from typing import Any

from compiler.ir.nodes import Op
from compiler.operations.record import operation


@operation("set_flag")
def SET_FLAG(core: Any, op: Op) -> None:
    """Raise the author's event `id` from pipe `src` to pipe `dst`. Ids may pass the chip's 7."""


@operation("wait_flag")
def WAIT_FLAG(core: Any, op: Op) -> None:
    """Wait for the author's event `id` from pipe `src` to pipe `dst`."""


@operation("barrier")
def BARRIER(core: Any, op: Op) -> None:
    """Finish earlier work on `pipe`, which may be "all", before later work starts."""


@operation("fence")
def FENCE(core: Any, op: Op) -> None:
    """Later work on pipe `dst` follows earlier work on pipe `src`. Sync insertion finds the flag."""


@operation("set_cross")
def SET_CROSS(core: Any, op: Op) -> None:
    """Signal the cross-core counter `id` in `mode`, once earlier work on `pipe` is done."""


@operation("wait_cross")
def WAIT_CROSS(core: Any, op: Op) -> None:
    """Wait for the cross-core counter `id`."""


@operation("sync_all")
def SYNC_ALL(core: Any, op: Op) -> None:
    """Every core of the launch meets here, with its earlier work done."""


class Step(StrEnum):
    """The writer does ACQUIRE, writes, and does PUBLISH. The reader does AWAIT, reads, and does RELEASE."""

    ACQUIRE = "acquire"
    PUBLISH = "publish"
    AWAIT = "await"
    RELEASE = "release"


@operation("handoff")
def HANDOFF(core: Any, op: Op) -> None:
    """One `step` of passing the GM `buffer` (a name) through the numbered `channel` between a block's cores.

    The n-th AWAIT waits for the n-th PUBLISH, and the n-th ACQUIRE for RELEASE number n - `capacity`. The
    cube core waits for all the block's vector cores.
    """
