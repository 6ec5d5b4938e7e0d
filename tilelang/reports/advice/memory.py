"""Advice on traffic with GM: rows that are misaligned, loads that repeat, and data that L2 need not keep."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backend_sim.timing.actions import ADDRESS, BYPASS, PLANES, ROW_STRIDE, ROWS, RUN
from backend_sim.timing.chip import CUBE, VECTOR
from compiler.ir.build import constant
from compiler.ir.nodes import Buffer
from isa_spec.formula import round_up
from isa_spec.instructions.dma import L2_BYPASS
from isa_spec.listing import Address, Instruction, Label, Tensor
from isa_spec.machine import BLOCK, Memory
from isa_spec.platform import Platform
from tilelang.reports import words
from tilelang.reports.advice import rewrites
from tilelang.reports.advice.case import LEAST_GAIN, Advice, Case
from tilelang.reports.detail import LaunchDetail

_READ_ONCE = 1.1
_LEAST_GAIN_ACROSS_BLOCKS = 0.2


def misaligned_rows(case: Case) -> Iterator[Advice]:
    events, rows, sector = case.events, case.events.transfers, int(case.platform.value("gm.sector"))
    address, run, count, stride = (events.column(each, rows) for each in (ADDRESS, RUN, ROWS, ROW_STRIDE))
    is_one_burst = (count == 1) | ((stride == run) & (run % BLOCK == 0))
    wrong = rows[(address % sector != 0) | (~is_one_burst & (stride % sector != 0))]
    if events.busy[wrong].sum() <= LEAST_GAIN * events.busy[rows].sum():
        return
    names = _tensors_of(case, wrong)
    place = case.detail.location(case.detail.costliest(wrong, events.busy[wrong]))
    problem = (
        f"Misaligned rows: copies of {words.listed(names)} at {words.lines(place)} start off a {sector} B boundary"
    )
    change = f"Start every row that is copied at a multiple of {sector} B"
    advice = case.predicted("misaligned-rows", problem, change, place, case.replayed(scale=aligned(case.platform)))
    padded = _with_padded_rows(case, advice, names, sector)
    yield padded if padded and padded.gain_us > advice.gain_us / 2 else advice


def aligned(platform: Platform) -> dict[str, float]:
    """Factors for the constants that make a misaligned burst cost what any other does."""
    return {
        "gm.misaligned_cost": 0,
        "gm.misaligned_request": platform.value("gm.request") / platform.value("gm.misaligned_request"),
    }


def _with_padded_rows(case: Case, advice: Advice, names: list[str], sector: int) -> Advice | None:
    if case.source is None:
        return None
    kernel, widths = case.source.kernel, {}
    for param in kernel.params:
        if isinstance(param, Buffer) and param.name in names and len(param.shape) > 1:
            width, step = constant(param.shape[-1]) or 0, sector * 8 // param.dtype.bits
            if width % step and 2 * width > step:  # padding a narrower row would more than double it
                widths[param.name] = round_up(width, step)
    if not widths:
        return None
    change = f"Pad the rows of {words.listed(f'{name} to {width}' for name, width in widths.items())} elements"
    duration = case.with_ir(rewrites.with_padded_rows(kernel, widths, tiles_too=False))
    if case.gains(
        wide := case.with_ir(rewrites.with_padded_rows(kernel, widths, tiles_too=True)), duration, least=0.02
    ):
        change, duration = f"{change}, and work on the padding too", wide
    return case.tried(advice.kind, advice.problem, change, advice.location, duration)


def _tensors_of(case: Case, rows: np.ndarray) -> list[str]:
    names = [param.name for param in case.listing.params if isinstance(param, Tensor)]
    return [names[number] for number in np.unique(case.events.of_action("tensor", rows))]


def repeated_loads(case: Case) -> Iterator[Advice]:
    """A core loads again what it could have kept."""
    events = case.events
    for launch in case.launches:
        rows, earlier = _repeats(case, launch)
        in_block = events.stream[rows] == events.stream[earlier]
        for again, least in ((rows[in_block], LEAST_GAIN), (rows, _LEAST_GAIN_ACROSS_BLOCKS)):
            if events.busy[again].sum() < LEAST_GAIN * events.busy[launch.loads[0]].sum() or not len(again):
                continue
            skipped = np.zeros(len(events), bool)
            skipped[again] = True
            place = case.detail.location(case.detail.costliest(again, events.busy[again]))
            share = events.transfer_bytes[skipped[events.transfers]].sum() / launch.loads[1].sum()
            names = words.listed(_tensors_of(case, again))
            problem = (
                f"Repeated loads: {share:.0%} of the bytes that cores load are parts of {names} that they had before"
            )
            change = f"Hoist the copy at {words.lines(place)} out of its loop, and keep what it loads on chip"
            if least != LEAST_GAIN:
                change = f"Let each core loop over its blocks, and keep on chip what {words.lines(place)} loads"
            duration = case.replayed(skipped=skipped)
            if case.gains(duration, least=least):
                yield case.predicted("repeated-loads", case.starvation(launch) + problem, change, place, duration)
                break


def _repeats(case: Case, launch: LaunchDetail) -> tuple[np.ndarray, np.ndarray]:
    """Loads of what the core has loaded so lately that it would still fit, and for each the last such load."""
    events, (rows, sizes) = case.events, launch.loads
    names = [param.name for param in case.listing.params if isinstance(param, Tensor)]
    tensor = events.of_action("tensor", rows)
    is_constant = np.array([name not in launch.timing.written_bytes for name in names], bool)[tensor]
    order = np.flatnonzero(is_constant)[np.lexsort((tensor[is_constant], events.core[rows[is_constant]]))]
    rows, sizes, tensor = rows[order], sizes[order], tensor[order]
    keys = np.stack([*(events.column(each, rows) for each in (PLANES, ROWS, RUN, ADDRESS)), tensor, events.core[rows]])
    alike = np.lexsort(keys)
    is_repeat = (keys[:, alike[1:]] == keys[:, alike[:-1]]).all(axis=0)
    later, earlier, loaded = alike[1:][is_repeat], alike[:-1][is_repeat], np.cumsum(sizes)
    spare = np.zeros(2, np.int64)
    for kind, memory in ((CUBE, Memory.L1), (VECTOR, Memory.UB)):
        spare[kind] = case.platform.capacity[memory] - launch.used_bytes(memory)
    fits = loaded[later] - loaded[earlier] <= spare[events.kind[rows[later]]] + 2 * sizes[later]
    return rows[later[fits]], rows[earlier[fits]]


def l2_bypass(case: Case) -> Iterator[Advice]:
    """Inputs that are read once push the output out of L2, and writing that back costs HBM time."""
    events, timing = case.events, case.profile.timing
    if sum(size for _, size in timing.placement.values()) <= case.platform.l2_bytes:
        return
    written = {name for launch in timing.launches for name in launch.written_bytes}
    read = {name: sum(each.read_bytes.get(name, 0) for each in timing.launches) for name in timing.placement}
    once = {name for name, size in read.items() if 0 < size <= _READ_ONCE * timing.placement[name][1]} - written
    rows = events.transfers[events.column(BYPASS, events.transfers) == 0]
    sites = [events.sites[number] for number in np.unique(events.site[rows])]
    sites = [site for site in sites if _bypassing(site.instruction, once) is not site.instruction]
    if not sites:
        return
    functions = (
        replace(each, body=tuple(_bypassing(line, once) for line in each.body)) for each in case.listing.functions
    )
    duration = case.with_listing(replace(case.listing, functions=tuple(functions)))
    names = words.listed(region.name for site in sites for region in site.regions.values() if region.name in once)
    problem = f"What is read once ({names}) pushes the output out of L2, which costs write-backs to HBM"
    change = f'Bypass L2 with l2="bypass" in the copies at {words.lines(*(site.location for site in sites))}'
    yield case.tried("bypass-l2", problem, change, sites[0].location, duration)


def _bypassing(line: Instruction | Label, tensors: set[str]) -> Instruction | Label:
    if isinstance(line, Label) or L2_BYPASS not in line.opcode.operands:
        return line
    if not any(isinstance(value, Address) and value.base in tensors for value in line.operands):
        return line
    pairs = zip(line.opcode.operands, line.operands, strict=True)
    return replace(line, operands=tuple(1 if operand == L2_BYPASS else value for operand, value in pairs))
