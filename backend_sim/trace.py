"""What the executor records for the timing model: each core's instructions in the order that it issued them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from backend_sim.simt.function import ThreadFunction
from isa_spec.formula import Number
from isa_spec.listing import Function, Instruction
from isa_spec.record import Operands


class Probe(Protocol):
    """Says what to record. The executor asks once per instruction of the listing, and never per execution."""

    def scalar_cycles(self, function: Function, instruction: Instruction) -> int:
        """How long the scalar unit takes to run this instruction, or to issue it."""

    def columns(self, function: Function, instruction: Instruction, o: Operands) -> Sequence[Number] | None:
        """Formulas over `o` to record at each execution; None if the instruction makes no event."""


@dataclass(frozen=True)
class FunctionTrace:
    """Every execution of one function in a launch.

    A stream is a run of int64 events, each `index, cycles, *values`. `index` counts the function's
    instructions, labels aside. `cycles` is the scalar time since the previous event, this instruction's
    included. `values` are the columns that did not fold to constants. The last event of a stream has the
    index -1 and no values.
    """

    function: Function
    constants: np.ndarray
    """(instructions, columns) int64: the columns that are constants."""
    varying: np.ndarray
    """(instructions,) int64: bit c is set if column c is in the stream instead."""
    streams: Sequence[np.ndarray]
    """One for each block, or for the vector function, for each vector core of each block in turn."""


@dataclass(frozen=True)
class ThreadTrace:
    """Every call of threads in a launch. `backend_sim.simt.events` lays out the events."""

    functions: Mapping[int, ThreadFunction]
    """By the index of the call in the vector function."""
    events: np.ndarray
    streams: np.ndarray
    """For each call, in order: its stream of the vector function."""
    headers: np.ndarray
    """For each call: where it starts in `events`."""
    executions: np.ndarray
    active_lanes: np.ndarray
    """By the number of each thread instruction."""
    arithmetic_latency: float
    """That of the platform whose times of arithmetic the events hold."""
    is_whole_launch: bool
    """The blocks do nothing else."""


@dataclass(frozen=True)
class LaunchTrace:
    blocks: int
    vector_cores: int
    cube: FunctionTrace | None
    vector: FunctionTrace | None
    threads: ThreadTrace | None = None
