"""A grid of blocks: their cores, and the order in which those take turns."""

from dataclasses import dataclass

import numpy as np

from compiler.interpreter.core import CoreState
from compiler.interpreter.errors import Deadlock
from compiler.interpreter.memory import Space
from compiler.interpreter.ownership import placement_of
from compiler.interpreter.stream import Position, Steps, Stream
from compiler.ir.nodes import Launch, Stmt
from isa_spec.machine import Core


@dataclass
class _Coroutine:
    core: CoreState
    steps: Steps
    position: Position = ()
    stmt: Stmt | None = None

    @property
    def can_run(self) -> bool:
        return not self.core.finished and (self.core.waiting is None or self.core.waiting[1]())

    def step(self) -> None:
        self.core.waiting = None
        try:
            self.position, self.stmt = next(self.steps)
        except StopIteration:
            self.core.finished = True


def run_launch(host: CoreState, launch: Launch) -> None:
    """Run each block in ascending order as far as it can go, and then again while that gets anywhere."""
    launch_cores: list[CoreState] = []
    blocks = []
    for index in range(host.scalar(launch.blocks)):
        cores = _cores_of_block(host, launch, index, launch_cores)
        launch_cores += cores
        blocks.append([_Coroutine(core, Stream(core, launch).run(launch.body)) for core in cores])
    while blocks:
        if not [block for block in blocks if _advance(block)]:
            raise Deadlock("\n".join(["no core can go on:", *(line for block in blocks for line in _waits(block))]))
        blocks = [block for block in blocks if not all(each.core.finished for each in block)]


def _cores_of_block(host: CoreState, launch: Launch, index: int, launch_cores: list[CoreState]) -> list[CoreState]:
    roles: list[tuple[Core | None, int]] = [(None, 0)]
    if not launch.mainline:
        vector_cores = 1 if launch.whole_tiles else launch.vector_cores
        roles = [(Core.CUBE, 0), *((Core.VECTOR, sub_block) for sub_block in range(vector_cores))]
    cores: list[CoreState] = []
    cube_memories = Space()
    placement = launch_cores[0].placement if launch_cores else placement_of(launch)
    for kind, sub_block in roles:
        indices = {launch.block: index, launch.sub_block: sub_block}
        core = CoreState(
            {None: "the core", Core.CUBE: "the cube core"}.get(kind, f"vector core {sub_block}") + f" of block {index}",
            kind,
            host.arch,
            {None: host.spaces[None], Core.CUBE: cube_memories, Core.VECTOR: Space()},
            host.variables | {var: np.array([value], var.dtype.numpy) for var, value in indices.items()},
            placement,
            guarded=launch.mainline,
            block_cores=cores,
            launch_cores=launch_cores,
        )
        cores.append(core)
    return cores


def _advance(block: list[_Coroutine]) -> bool:
    """Of the cores that are not waiting, always run the one earliest in the text. Returns whether any ran.

    So cores that share their text keep in step, and each separate stream runs as far ahead as it is allowed to.
    """
    ran = False
    while ready := [each for each in block if each.can_run]:
        min(ready, key=lambda each: each.position).step()
        ran = True
    if all(each.core.finished for each in block):
        for each in block:
            for kind in Core:
                each.core.spaces[kind].release()
    return ran


def _waits(block: list[_Coroutine]) -> list[str]:
    return [
        f"  {each.core.name} waits for {each.core.waiting[0]}"
        + (f" at {each.stmt.loc}" if each.stmt and each.stmt.loc else "")
        for each in block
        if each.core.waiting
    ]
