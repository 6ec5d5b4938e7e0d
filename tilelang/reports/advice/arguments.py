"""Other arguments for the kernel's factory that leave the problem as it is.

No argument is known by its name. One counts as a choice if changing it keeps the tensors and the source's work.
"""

import io
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cached_property

from compiler.bound import bound_of
from compiler.ir.arithmetic import bounds, product
from compiler.ir.build import const, constant
from compiler.ir.fold import fold
from compiler.ir.nodes import Buffer, Kernel, Launch, Op, Var
from compiler.ir.traverse import buffers_in, find, substitute
from compiler.operations.copy import COPY
from isa_spec.listing import Role
from isa_spec.machine import Memory
from tilelang.log import logger
from tilelang.reports import words
from tilelang.reports.advice.case import Advice, Case

_MOST_TRIALS = 4
_WORK_TOLERANCE = 0.25
"""Other tiles change the work a little: they visit more of a causal mask, or rescale less often."""


@dataclass(frozen=True)
class Variant:
    changes: Mapping[str, int]
    kernel: Kernel
    blocks: int
    tile: int
    """The elements that its copies to and from GM move, each counted once."""


class Arguments:
    def __init__(self, case: Case) -> None:
        self._case, self._recipe = case, case.subject.kernel.recipe
        self.values = self._recipe.integers if self._recipe and case.source else {}

    @cached_property
    def own(self) -> Variant:
        assert self._case.source is not None
        return self._measured({}, self._case.source.kernel)

    def variant(self, changes: Mapping[str, int]) -> Variant | None:
        """None if the factory refuses them, or makes a kernel for another problem."""
        assert self._recipe is not None
        try:
            with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
                kernel = self._recipe.source_with(changes).kernel
        except Exception as error:  # the factory is the user's, and may refuse in any way
            logger.debug("the factory refuses %s: %s", changes, error)
            return None
        is_same = _interface(kernel) == _interface(self.own.kernel) and self._does_same_work(kernel)
        return self._measured(changes, kernel) if is_same else None

    def _does_same_work(self, kernel: Kernel) -> bool:
        case, own = self._case, self._case.profile.bound
        assert own is not None
        other = bound_of(
            kernel, case.platform, case.subject.scalars, case.subject.tensors, case.profile.timing.placement
        )
        works = [(own.cube_operations, other.cube_operations), (own.vector_operations, other.vector_operations)]
        same_bytes = (own.input_bytes, own.output_bytes) == (other.input_bytes, other.output_bytes)
        return same_bytes and all(math.isclose(*pair, rel_tol=_WORK_TOLERANCE) for pair in works)

    def _measured(self, changes: Mapping[str, int], kernel: Kernel) -> Variant:
        scalars = self._case.subject.scalars
        sizes = {var: const(scalars[var.name], var.dtype) for var in find(kernel, Var) if var.name in scalars}
        blocks = sum(constant(fold(substitute(each.blocks, sizes), {})) or 0 for each in find(kernel, Launch))
        tile = 0
        for op in find(kernel, Op):
            on_chip = [
                op[side] for side in ("src", "dst") if op.operation is COPY and op[side].buffer.memory != Memory.GM
            ]
            if len(on_chip) == 1:
                tile += min(bounds(product(on_chip[0].extents))[1], math.prod(on_chip[0].buffer.dims))
        return Variant(changes, kernel, blocks, tile)

    def larger_tiles(self, growth: float) -> list[Variant]:
        """A chain that doubles the least argument that it can, the largest tiles first."""
        names = [name for name in self.values if self._grows_tiles(name, 2 * self.values[name])]
        chain, factor = [self.own] if names else [], 1
        while names and factor < growth:
            values = {**self.values, **chain[-1].changes}
            name = min(names, key=values.__getitem__)
            step = self.variant({**chain[-1].changes, name: 2 * values[name]})
            if step and step.tile > chain[-1].tile and self._may_fit(step):
                chain, factor = [*chain, step], 2 * factor
            else:
                names.remove(name)
        return chain[:0:-1]

    def _grows_tiles(self, name: str, value: int) -> bool:
        variant = self.variant({name: value})
        return variant is not None and variant.tile > self.own.tile

    def _may_fit(self, variant: Variant) -> bool:
        """A quick test that spares compilations. Buffers may share addresses, so it looks at each alone."""
        capacity = self._case.platform.capacity
        on_chip = (each for each in buffers_in(variant.kernel) if each.memory is not Memory.GM)
        return all(
            each.bytes <= capacity[each.memory if isinstance(each.memory, Memory) else Memory.L1] for each in on_chip
        )

    def other_grids(self, targets: Iterable[int], capacity: int) -> list[Variant]:
        """One argument changed so that there are about so many blocks, those that fill their waves best first."""
        found = {}
        for changes in self._aiming_at(list(targets)):
            if (variant := self.variant(changes)) and variant.blocks not in (0, self.own.blocks):
                found[tuple(changes.items())] = variant
        return sorted(found.values(), key=lambda each: (-round(fill(each.blocks, capacity), 1), each.blocks))

    def _aiming_at(self, targets: list[int]) -> Iterator[dict[str, int]]:
        for name, value in self.values.items():
            probes = (self.variant({name: each}) for each in (value // 2, 2 * value) if each)
            probe = next((each for each in probes if each and each.blocks != self.own.blocks), None)
            if probe is None:
                continue
            ratios = [target / self.own.blocks for target in targets]
            if (probe.blocks > self.own.blocks) == (probe.changes[name] > value):
                wanted = {round(value * ratio) for ratio in ratios}
            else:  # it is a block's share, which often has to be a whole number of tiles
                shares = [value / ratio for ratio in ratios]
                wanted = {step * math.ceil(share / step) for share in shares for step in (1, 16)}
                wanted |= {value >> shift for shift in range(1, math.ceil(math.log2(max(*ratios, 1))) + 3)}
            yield from ({name: each} for each in sorted(wanted - {0, value}))

    def realised(self, advice: Advice, variants: Iterable[Variant], verb: str) -> Advice | None:
        """`advice` as a change of arguments, with its true gain. None if no variant could be timed."""
        case, timed, refused = self._case, [], 0
        for variant in variants:
            if (duration := case.with_ir(variant.kernel)) is None:
                refused += 1
            else:
                timed.append((duration, variant.changes))
            if len(timed) == _MOST_TRIALS or refused == 2 * _MOST_TRIALS:
                break
        if not timed:
            return None
        duration, changes = min(timed, key=lambda pair: pair[0])
        change = f"{verb} with {words.listed(f'{name}={value}' for name, value in changes.items())}"
        return replace(advice, change=change, predicted_us=duration, tried=True, arguments=changes)


def fill(blocks: int, capacity: int) -> float:
    """The share of their waves that blocks take up."""
    return blocks / (math.ceil(blocks / capacity) * capacity)


def _interface(kernel: Kernel) -> list[object]:
    roles = dict(kernel.roles)
    passed = (each for each in kernel.params if roles.get(each.name) is not Role.WORKSPACE)
    return [(each.name, each.dtype, each.shape if isinstance(each, Buffer) else None) for each in passed]
