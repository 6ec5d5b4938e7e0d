"""The findings that stop a run. The engine says only where it stopped; the reason is worked out here."""

from collections.abc import Iterator
from itertools import islice

from backend_sim.decode.sites import Region, Site
from backend_sim.engine.codes import SCALAR_PIPE
from backend_sim.findings import Finding, FindingKind
from backend_sim.grid import Execution, Grid, HostCore
from isa_spec.footprint import Footprint, Use
from isa_spec.instructions.simd import LONGEST_CALL
from isa_spec.machine import CROSS_COUNTER_MAX, PIPES, Memory, Pipe
from isa_spec.record import Effect

_MOST_LISTED = 4


def explain_fault(grid: Grid, site: Site) -> Finding:
    """Why a guard of `site` failed. An estimate that lacks a tensor raises `ValueError` instead."""
    execution = grid.current.about_to_run(site)
    kind, message = next(_faults(grid, execution))
    return Finding.of(kind, f"{message} ({grid.current.describe()})", site.location)


def _faults(grid: Grid, execution: Execution) -> Iterator[tuple[str, str]]:
    site, o = execution
    operands = {operand.name: operand for operand in site.instruction.opcode.operands}
    for name, operand in operands.items():
        if operand.limits and not operand.limits[0] <= getattr(o, name) <= operand.limits[1]:
            low, high = operand.limits
            yield FindingKind.FIELD_LIMIT, f"{name} of {site.name} is {getattr(o, name)}; it holds {low} to {high}"
        if getattr(o, name) in operand.reserved:
            yield FindingKind.FIELD_LIMIT, f"{name} of {site.name} is {getattr(o, name)}, which is reserved"
    if site.effect is Effect.REQUIRE:
        yield o.fault.replace("_", "-"), o.message
    if (routine := site.instruction.opcode.routine) and routine.length(o) > LONGEST_CALL:
        yield FindingKind.FIELD_LIMIT, f"{site.name} would run over {LONGEST_CALL:,} instructions; split its loops"
    used = [footprint for footprint in execution.footprints if footprint.span > 0]
    for footprint in used:
        region, address = site.regions[footprint.operand], getattr(o, footprint.operand)
        start = address - region.address + footprint.offset
        binding = grid.arguments.tensors[region.name] if region.memory is Memory.GM else None
        size = binding.size if binding else region.size
        if start < 0 or start + footprint.span > size:
            yield FindingKind.OUT_OF_BOUNDS, _outside(grid, site, footprint, region, start, size)
        if address % (alignment := site.alignment(operands[footprint.operand])):
            where = "" if binding else f", which is {region.memory.name} address {address:#x}"
            place = f"byte {address - region.address} of {region.name}{where}"
            yield FindingKind.MISALIGNED, f"{site.name} needs a multiple of {alignment} bytes, and starts at {place}"
        if binding and Use.WRITE in footprint.use and not binding.is_writable:
            yield FindingKind.READ_ONLY, f"{site.name} writes to {region.name}, whose array is read-only"
    for region in (site.regions[footprint.operand] for footprint in used):
        if region.memory is Memory.GM and grid.arguments.tensors[region.name].data is None:
            raise ValueError(
                f"the estimate needs the values of the tensor {region.name}: "
                f"control flow or addresses depend on what {site} does with it"
            )
    raise AssertionError(f"a guard of {site} failed for no known reason")


def _outside(grid: Grid, site: Site, footprint: Footprint, region: Region, start: int, size: int) -> str:
    verb, stop = "writes" if Use.WRITE in footprint.use else "reads", start + footprint.span
    message = f"{site.name} {verb} bytes {start} to {stop - 1} of {region.name}, which has {size}"
    declared = grid.executable.numbering.declaration(region)
    if declared is None:
        return message
    element = declared.dtype.size
    index = start // element if start < 0 else (stop - 1) // element
    return f"{message}: index {index} of {size // element} {declared.dtype.long_name} elements"


def explain_hang(grid: Grid, site: Site) -> Finding:
    message = (
        f"{grid.current.describe()} has run more than {grid.current.state.budget:,} instructions, "
        f"the last of them {site}. If this loop does end, raise the instruction budget"
    )
    return Finding.of(FindingKind.DEADLOCK, message, site.location)


def explain_deadlock(grid: Grid) -> Finding:
    """Starts from a core that is stuck by itself if there is one, since the others are then waiting for it."""
    stuck = {core: _heads(grid, core) for core in grid.cores[: grid.machine.resident] if core.state.queued}

    def effects(core: HostCore) -> set[Effect]:
        return {execution.site.effect for execution in stuck[core]}

    cores = sorted(stuck, key=lambda core: (Effect.SET_CROSS not in effects(core), core.state.block))
    cores.sort(key=lambda core: bool(effects(core) & {Effect.SET_CROSS, Effect.WAIT_CROSS}))
    if Effect.SET_CROSS in effects(cores[0]):
        site, o = next(execution for execution in stuck[cores[0]] if execution.site.effect is Effect.SET_CROSS)
        message = (
            f"{cores[0].describe()} signals cross-core flag {o.id} at {site.location} while {CROSS_COUNTER_MAX} "
            "signals are pending, which is all that a counter holds. Make it wait for a flag in the other direction"
        )
        return Finding.of(FindingKind.FLAG_OVERFLOW, message, site.location)
    distinct = {tuple(execution.site for execution in stuck[core]): core for core in reversed(cores)}
    shown = [core for core in cores if core in distinct.values()][:_MOST_LISTED]
    lines = [line for core in shown for line in _waits(grid, core, stuck[core])]
    if len(cores) > len(shown):
        lines.append(f"{len(cores) - len(shown)} more {'core waits' if len(cores) == len(shown) + 1 else 'cores wait'}")
    locations = (execution.site.location for core in shown for execution in stuck[core])
    return Finding.of(FindingKind.DEADLOCK, "; ".join(lines), *locations)


def _heads(grid: Grid, core: HostCore) -> list[Execution]:
    """What holds each pipe, in the order of issue. A `barrier.all` only waits for the others."""
    pipes = [pipe for pipe in range(len(PIPES[core.kind])) if core.state.lengths[pipe]]
    pipes.sort(key=lambda pipe: grid.stamp_of_first(core, pipe))
    heads = (grid.first_in_queue(core, pipe) for pipe in pipes)
    return [execution for execution in heads if execution.site.effect is not Effect.BARRIER]


def _waits(grid: Grid, core: HostCore, heads: list[Execution]) -> Iterator[str]:
    for site, o in heads:
        if site.effect is Effect.WAIT_FLAG:
            flag = f"flag {o.id} from {o.src.name} to {o.dst.name}"
            sets = (each for each in core.program.body.sites if each.instruction.form == site.instruction.form)
            expected = _expected([each for each in sets if each.effect is Effect.SET_FLAG], o.id)
            yield f"{core.describe()} waits at {site.location} for {flag}, {expected}"
        elif site.effect is Effect.WAIT_CROSS:
            expected = _expected_signal(grid, core, o.id)
            yield f"{core.describe()} waits at {site.location} for cross-core flag {o.id}, {expected}"
        elif site.may_use_unit_flag:
            change, other = ("clear", "copy out of L0C") if site.pipe is Pipe.M else ("set", "multiply")
            yield (
                f"{core.describe()} waits at {site.location} for unit flags that nothing will {change}: "
                f"a {other} with unit_flag=3 must cover the same region"
            )
    for number, pipe in enumerate(PIPES[core.kind]):
        if number != SCALAR_PIPE and core.state.lengths[number] > grid.queue_depth:
            yield _full_queue(pipe, grid.queue_depth)


def _full_queue(pipe: Pipe, depth: int) -> str:
    return f"its {pipe.name} queue is full ({depth} instructions), so nothing later can be issued"


def _expected_signal(grid: Grid, core: HostCore, counter: int) -> str:
    sites = (site for program in dict.fromkeys(grid.plan.programs) for site in program.body.sites)
    signals = [
        site for site in sites if site.effect is Effect.SET_CROSS and site.arguments[0].constant in (counter, None)
    ]
    own_kind = [site for site in signals if site.function.core is core.kind]
    if grid.plan.blocks > grid.plan.capacity and any(site.arguments[1].constant == 0 for site in own_kind):
        return (
            f"a barrier of all cores (mode 0) that cannot be met: the launch has {grid.plan.blocks} blocks, "
            f"and only {grid.plan.capacity} run at once"
        )
    return _expected([site for site in signals if site not in own_kind or site.arguments[1].constant != 2], counter)


def _expected(sets: list[Site], flag_id: int) -> str:
    places = dict.fromkeys(str(site.location) for site in sets if site.arguments[0].constant in (flag_id, None))
    if not places:
        return "which nothing sets"
    return f"which is set at {', '.join(islice(places, _MOST_LISTED))}, but too late or too few times"
