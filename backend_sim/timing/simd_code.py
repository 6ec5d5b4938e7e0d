"""A `simd` function with a platform's costs, as the table that `backend_sim.timing.simd` schedules."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np

from backend_sim.timing.ticks import ticks_of
from isa_spec.dtypes import DType
from isa_spec.instructions import simd
from isa_spec.machine import BLOCK
from isa_spec.platform import Platform
from isa_spec.platform_keys import COST_PREFIX
from isa_spec.simd.routine import Node, Routine, Step, steps_in


class Header:
    """The words before the first row. Times are in ticks."""

    HASH, COLUMNS, ADDRESSES, START, LOOP_ENTRY, ITERATION, WIDTH, WINDOW = range(8)
    GROUPS, BANKS, BANK_BLOCKS = range(8, 11)
    PERIOD = 11
    """An address that moves by so many bytes keeps its bank."""


HEADER = Header.PERIOD + 1


class Does:
    COMPUTE, LOAD, STORE, BARRIER, LOOP, END = range(6)


class Row:
    """The words of one instruction. Times are in whole cycles, and registers count from 1."""

    DOES, UNIT, CYCLES, LATENCY, RESULT = range(5)
    COLUMN = 5
    """Of the event: the one with its address or its trips."""
    OFFSET = 6
    """From its address; or a loop's trips, if they have no column."""
    BYTES, BLOCK_STRIDE, LEVEL = range(7, 10)
    PARTNER = 10
    """The row at the other end of a loop."""
    SOURCES, MOST_SOURCES = 11, 3
    STRIDES = SOURCES + MOST_SOURCES
    SIZE = STRIDES + simd.LOOP_LEVELS


_UNITS = {"simd_exp": 2, "simd_divide": 4, "simd_mask": 8, "simd_load": 0, "simd_store": 0, "simd_indexed": 0}
"""A bit for each unit that works beside the ALU, which does all else. The banks of UB limit loads and stores."""
_ALU = 1


def timed_parameters(routine: Routine) -> list[str]:
    """The columns of a call's event, after its amount: the addresses, and then the trips."""
    trips = {loop.trips for step in routine.steps for loop in step.loops}
    return [name for name in routine.parameters if name in simd.ADDRESSES or name in trips]


def timing_table(routine: Routine, platform: Platform) -> np.ndarray:
    columns = ["", *timed_parameters(routine)]
    header = [0] * HEADER
    header[Header.COLUMNS], header[Header.ADDRESSES] = len(columns), len(set(columns) & set(simd.ADDRESSES))
    header[Header.START] = ticks_of(platform, f"{COST_PREFIX}simd_call.overhead")
    header[Header.LOOP_ENTRY], header[Header.ITERATION] = (
        ticks_of(platform, f"simd.{key}") for key in ("loop_entry", "iteration")
    )
    for word, key in (
        (Header.WIDTH, "simd.issue_width"),
        (Header.WINDOW, "simd.window"),
        (Header.GROUPS, "ub.groups"),
        (Header.BANKS, "ub.banks"),
    ):
        header[word] = int(platform.value(key))
    header[Header.BANK_BLOCKS] = int(platform.value("ub.bank_stride")) // BLOCK
    header[Header.PERIOD] = BLOCK * math.lcm(header[Header.GROUPS], header[Header.BANK_BLOCKS] * header[Header.BANKS])
    rows: list[list[int]] = []
    _add_rows(routine.body, rows, columns, platform)
    table = np.array([*header, *(word for row in rows for word in row)], np.int64)
    table[Header.HASH] = int.from_bytes(hashlib.sha256(table.tobytes()).digest()[:7])
    return table


def _add_rows(body: Sequence[Node], rows: list[list[int]], columns: list[str], platform: Platform) -> None:
    for node in body:
        if isinstance(node, Step):
            rows.append(_row(node, columns, platform))
        elif any(steps_in(node.body)):
            start, opening = len(rows), [0] * Row.SIZE
            opening[Row.DOES], opening[Row.LEVEL] = Does.LOOP, node.level
            if isinstance(node.trips, str):
                opening[Row.COLUMN] = columns.index(node.trips)
            else:
                opening[Row.OFFSET] = node.trips
            rows.append(opening)
            _add_rows(node.body, rows, columns, platform)
            rows.append(closing := list(opening))
            closing[Row.DOES], closing[Row.PARTNER] = Does.END, HEADER + start * Row.SIZE
            opening[Row.PARTNER] = HEADER + (len(rows) - 1) * Row.SIZE


def _register(name: str | None) -> int:
    return 1 + int(name[1:]) + simd.VECTOR_REGISTERS * name.startswith("m") if name else 0


def _row(step: Step, columns: list[str], platform: Platform) -> list[int]:
    cost, row = step.opcode.cost.key, [0] * Row.SIZE
    dtypes: list[DType | None] = [suffix for suffix in step.instruction.form if isinstance(suffix, DType)]
    row[Row.UNIT], row[Row.RESULT] = _UNITS.get(cost, _ALU), _register(step.result)
    row[Row.CYCLES] = math.ceil(1 / min(platform.rate(cost, dtype) for dtype in dtypes or [None]) - 1e-9)
    row[Row.LATENCY] = round(platform.value(f"{COST_PREFIX}{cost}.latency"))
    row[Row.SOURCES : Row.SOURCES + len(step.sources)] = map(_register, step.sources)
    if step.opcode is simd.BARRIER:
        row[Row.DOES] = Does.BARRIER
    elif hasattr(step.o, "place"):
        row[Row.DOES] = Does.STORE if step.stores else Does.LOAD
        row[Row.COLUMN], row[Row.OFFSET] = columns.index(step.o.place.base), step.o.place.offset
        is_one = step.opcode is simd.LOAD_ONE or step.is_indexed
        row[Row.BYTES], row[Row.BLOCK_STRIDE] = (
            step.dtype.size * (1 if is_one else step.width),
            getattr(step.o, "blk", 1),
        )
        row[Row.STRIDES : Row.STRIDES + len(step.strides)] = step.strides
    return row
