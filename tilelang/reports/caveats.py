"""Ways in which a kernel is unlike those that the cost model was calibrated on. docs/cost-model.md lists those."""

from collections.abc import Iterator

import numpy as np

from backend_sim.timing.actions import ATOMIC, Step
from isa_spec.dtypes import DType
from tilelang.reports import words
from tilelang.reports.detail import Detail

_MEASURED_CHIPS = ("910B1", "950PR")
_MEASURED_PRODUCTS = (DType.F16, DType.BF16)
_UNMEASURED_COSTS = {"vector_sort": "sorts", "vector_gather": "gathers", "vector_gather_block": "gathers"}
_NOTICEABLE = 0.1
"""The share of the duration from which an unmeasured mechanism is worth a word."""


def caveats(detail: Detail) -> Iterator[str]:
    platform = detail.events.platform
    if unmeasured := list(_unmeasured(detail)):
        yield f"No kernel that the model was calibrated on has {words.listed(unmeasured)}"
    launching = sum(launch.start_us for launch in detail.launches)
    if launching > _NOTICEABLE * detail.timing.duration_us and not detail.timing.threads:  # theirs are measured
        share = launching / detail.timing.duration_us
        yield f"This is shorter than any calibrated kernel: {share:.0%} of it is launch cost, which is an estimate"
    if platform.name not in _MEASURED_CHIPS:
        yield f"The built-in constants were calibrated on the {words.listed(_MEASURED_CHIPS)}, not on {platform.name}"


def _unmeasured(detail: Detail) -> Iterator[str]:
    events, path = detail.events, detail.path
    on_path, busy = events.by_site(path.work), events.by_site(events.busy)
    least = _NOTICEABLE * events.total
    shares: dict[str, float] = {}
    for site in events.sites:
        cost, form = site.instruction.opcode.cost.key, site.instruction.form
        if cost == "mmad" and busy[site.number] and form[0] not in _MEASURED_PRODUCTS:
            yield f"{form[0].long_name} products"
        if name := _UNMEASURED_COSTS.get(cost):
            shares[name] = shares.get(name, 0) + on_path[site.number]
    yield from (name for name, ticks in shares.items() if ticks > least)
    if np.any(events.column(ATOMIC, events.transfers)):
        yield "atomics"
    if path.signalling[events.step == Step.WAIT_CROSS].sum() > least / 2:
        yield "hand-offs between cores that are this fine-grained"
    if path.work[events.step == Step.ELEMENT].sum() > least:
        yield "scalar accesses to GM"
    if threads := detail.timing.threads:
        if threads.total("barrier_wait_cycles") > _NOTICEABLE * threads.total("load_wait_cycles"):
            yield "threads that wait this long at barriers"
        if threads.total("divisions"):
            yield "threads that divide by a run-time value"
        if np.any(events.step == Step.TRANSFER):
            yield "threads beside DMA transfers"
