"""Looking inside a run: what `RunOptions.on_break` is given."""

import math
import sys
from typing import TYPE_CHECKING

import numpy as np

from isa_spec.formula import round_up
from isa_spec.listing import Buffer, Location, Register
from isa_spec.machine import BLOCK, FRACTAL_ROWS, Core, Memory

if TYPE_CHECKING:
    from backend_sim.decode.sites import Site
    from backend_sim.grid import Grid


class Stop:
    """A core that is about to issue an instruction. The run goes on when the callback returns."""

    def __init__(self, grid: "Grid", site: "Site") -> None:
        self._grid, self._core, self._site = grid, grid.current, site
        self.location: Location | None = site.location
        self.core: Core = self._core.kind
        self.block: int = self._core.state.block
        self.sub_block: int = self._core.sub_block
        self._core.state.stepping = False
        self._core.line_to_leave = None

    @property
    def instruction(self) -> str:
        from isa_spec.printer import format_instruction

        return format_instruction(self._site.instruction).strip()

    @property
    def names(self) -> list[str]:
        """What `read` takes: this core's buffers, and the tensors."""
        return [*(buffer.name for buffer in self._buffers), *self._grid.arguments.tensors]

    @property
    def _buffers(self) -> list[Buffer]:
        """A function of the 950 also declares those that it fills in another core."""
        return [buffer for buffer in self._site.function.buffers if buffer.memory.core is self.core]

    def register(self, index: int) -> int:
        return self._core.read(Register(index))

    def read(self, name: str) -> np.ndarray:
        """A copy of a buffer or tensor, in its declared type and shape. Fractal layouts come back as rows."""
        for buffer in self._buffers:
            if buffer.name == name:
                return _contents(buffer, self._core.memories[buffer.memory])
        if name not in self._grid.arguments.tensors:
            raise KeyError(f"{self._core.describe()} has no buffer or tensor {name!r}; it has {', '.join(self.names)}")
        numbering = self._grid.executable.numbering
        param, data = numbering.params[name], self._core.memory_of(numbering.tensors[name])
        return _shaped(_elements(data, param.dtype.numpy), self._grid.arguments.shape(param))

    def step(self) -> None:
        """Stop again before this core's next instruction."""
        self._core.state.stepping = True

    def next_line(self) -> None:
        """Stop again before this core's next instruction from another line."""
        self.step()
        self._core.line_to_leave = self.location

    def __str__(self) -> str:
        return f"{self.location}: {self._core.describe()} is about to issue `{self.instruction}`"


def enter_pdb(stop: Stop) -> None:
    print(f"{stop}\nTry stop.names, stop.read(NAME), stop.step() or stop.next_line(); `c` goes on.", file=sys.stderr)
    breakpoint()


def _elements(data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return data[: data.size - data.size % dtype.itemsize].view(dtype).copy()


def _shaped(elements: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return elements[: math.prod(shape)].reshape(shape) if elements.size >= math.prod(shape) else elements


def _contents(buffer: Buffer, memory: np.ndarray) -> np.ndarray:
    elements = _elements(memory[buffer.address : buffer.address + buffer.size], buffer.dtype.numpy)
    if buffer.layout == "nd" or len(buffer.shape) < 2:
        return _shaped(elements, buffer.shape)
    *batch, rows, columns = buffer.shape
    c0 = FRACTAL_ROWS if buffer.memory is Memory.L0C else BLOCK // buffer.dtype.size
    r, c = np.ogrid[:rows, :columns]
    if buffer.layout == "nz":  # the zN of the transpose
        r, c, rows, columns = c, r, columns, rows
    height, width = round_up(rows, FRACTAL_ROWS), round_up(columns, c0)
    if buffer.layout == "zz":
        index = (r // FRACTAL_ROWS * width + c // c0 * c0) * FRACTAL_ROWS + r % FRACTAL_ROWS * c0 + c % c0
    else:
        index = (c // c0 * height + r) * c0 + c % c0
    matrices = _shaped(elements, (*batch, height * width))
    return matrices[..., index] if matrices.shape[-1] == height * width else elements
