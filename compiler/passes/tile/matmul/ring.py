"""A ring of slots in GM for each block, through which its cube core and its vector cores pass matrices."""

from dataclasses import replace

from compiler.ir.build import TRUE, view
from compiler.ir.nodes import Expr, If, Rotate, Scope, Stmt, Var, View
from compiler.operations.sync import HANDOFF, Step
from compiler.passes.tile.grid import Tiler
from compiler.passes.tile.matmul.transfers import scratch_pitch
from isa_spec.dtypes import DType
from isa_spec.machine import Core, Memory

_CHANNELS = {"a": 100, "b": 101, "c": 102}  # clear of those that `assign-cores` numbers from 0


class Ring:
    """For the matrix "a", "b" or "c". TileLang-Ascend has no rings, so for it `assign-cores` pairs the copies."""

    def __init__(
        self, matrix: str, name: str, dtype: DType, shape: tuple[int, int], slots: int, blocks: int, tiler: Tiler
    ) -> None:
        self.channel, self.shape, self.slots, self.tiler = _CHANNELS[matrix], shape, slots, tiler
        self.writer = Core.CUBE if matrix == "c" else Core.VECTOR
        self.is_paired = tiler.context.options.portable
        pitch = scratch_pitch(shape[1] * dtype.size, tiler.context.platform) // dtype.size
        extents = (blocks, *shape) if self.is_paired else (blocks, slots, shape[0], pitch)
        self.buffer = replace(tiler.buffer(name, dtype, extents, Memory.GM), handoff=self.is_paired)
        self._slot = {core: Var(tiler.context.names.fresh("slot"), mutable=True) for core in Core}

    def slot(self, core: Core) -> View:
        """The one that a core holds."""
        lead = (self.tiler.block,) if self.is_paired else (self.tiler.block, self._slot[core])
        return view(self.buffer, (*lead, 0, 0), (*(1 for _ in lead), *self.shape))

    def holding(self, core: Core, *work: Stmt, takes: Expr = TRUE, gives: Expr = TRUE) -> tuple[Stmt, ...]:
        """A core's work on a slot. It first takes the next one, and then gives that up, unless it is told not to."""
        if self.is_paired:
            return work
        loc, name = self.tiler.loc, self.buffer.name
        steps = (Step.ACQUIRE, Step.PUBLISH) if core is self.writer else (Step.AWAIT, Step.RELEASE)
        take, give = (
            HANDOFF(step=str(step), buffer=name, channel=self.channel, capacity=self.slots, loc=loc) for step in steps
        )
        taking = If(takes, (take, Rotate(self._slot[core], self.slots, loc=loc)), loc=loc)
        return Scope(core, (taking,), loc=loc), *work, Scope(core, (If(gives, (give,), loc=loc),), loc=loc)
